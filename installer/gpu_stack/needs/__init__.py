"""Reads what a --for argument needs, from its files and without running it."""
