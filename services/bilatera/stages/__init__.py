"""One file a stage, and `screen_study`."""
