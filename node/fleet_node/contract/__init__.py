"""What the controller and a node agree on. Nothing here imports torch."""
