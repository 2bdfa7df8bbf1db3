"""Examines this machine, and changes nothing."""
