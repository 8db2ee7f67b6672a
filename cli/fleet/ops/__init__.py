"""The sequences behind the commands."""
