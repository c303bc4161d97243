"""A study: its files and views, its identity, and the rules for which of its results count."""
