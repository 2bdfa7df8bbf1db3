"""Finds the GPUs, driver and CUDA trees of this machine, or reads a description of another."""
