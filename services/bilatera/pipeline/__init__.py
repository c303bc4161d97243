"""`screen_study`: decode a study, run the stages on it, and conclude."""
