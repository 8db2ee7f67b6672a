"""Real hosts in containers, and simulators for what cannot be reached."""
