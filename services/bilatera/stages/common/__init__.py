"""The stage protocol, and what the stages share."""
