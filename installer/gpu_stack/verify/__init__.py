"""Proves that an installed stack works. What cannot be checked is reported as skipped."""
