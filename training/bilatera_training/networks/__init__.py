"""The networks, at any size."""
