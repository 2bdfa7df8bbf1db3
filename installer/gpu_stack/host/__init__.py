"""Calls that differ by operating system. The only package that reads sys.platform."""
