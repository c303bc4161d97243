"""Measurements of single models and of their inputs, which `evaluate` cannot make from results."""
