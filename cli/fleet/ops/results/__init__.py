"""What becomes of a run: pulling, judging, exporting, publishing and talking to it."""
