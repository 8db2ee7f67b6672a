"""What fleet keeps on the user's machine: the ledger, identities and checkpoints."""
