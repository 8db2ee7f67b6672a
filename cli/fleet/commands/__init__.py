"""Each command parses, calls one operation and hands the result to a view. Imports wait until it runs."""
