"""Measurements of a bundle, through the serving path."""
