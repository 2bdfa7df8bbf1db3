"""Installs the CUDA and cuDNN that fit a machine. The public functions are in `gpu_stack.api`."""

__version__ = "0.1.0"
