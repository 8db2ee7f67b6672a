"""Decisions, as pure functions over frozen values."""
