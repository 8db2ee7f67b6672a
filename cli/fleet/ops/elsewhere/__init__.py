"""`fleet --on HOST`: the same commands, run on a machine that stays on."""
