"""Screens mammogram studies for what readers miss."""

__version__ = "0.4.0"

RESEARCH_NOTICE = "For research use only. Bilatera is not a medical device."
