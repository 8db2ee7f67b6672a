"""The watcher: one background process for each fleet."""
