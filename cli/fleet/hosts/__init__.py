"""Reaching a host, looking at it, preparing it and running processes on it."""
