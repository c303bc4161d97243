"""Audits of the generative models and of the shortcuts that a model may take."""
