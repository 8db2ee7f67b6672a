"""What runs on a host: one node of the swarm."""
