"""Sharing groups with peers. It runs beside training, which never waits for it."""
