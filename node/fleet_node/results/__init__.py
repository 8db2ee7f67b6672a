"""What the user's own machine runs on a trained model. Each module is a program that `jobs.serve` drives."""
