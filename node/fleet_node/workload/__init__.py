"""Keeps one copy of the user's own program running. Nothing here needs torch."""
