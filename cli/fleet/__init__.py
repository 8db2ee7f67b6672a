"""The controller: rents hosts, prepares them, and starts, watches and stops nodes."""
