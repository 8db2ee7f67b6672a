"""The model under training: sampling, the GRPO update and checkpoints."""
