"""Runs code that a model wrote. All of it is written on the standard library, which is all that the code gets."""
