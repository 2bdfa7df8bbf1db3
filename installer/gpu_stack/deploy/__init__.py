"""Turns archives into the operations that make one classic CUDA tree."""
