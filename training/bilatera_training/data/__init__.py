"""Labelled images: importers, the manifest, the split, and inserted findings."""
