"""Results as tables for people and JSON for scripts."""
