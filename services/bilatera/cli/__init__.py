"""The `bilatera` command: one file a command."""
