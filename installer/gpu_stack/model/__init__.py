"""Frozen values that the stages of the pipeline hand to each other. Versions are strings throughout."""
