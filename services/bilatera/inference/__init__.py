"""The model bundle and what runs it."""
