"""Runs install-gpu-stack from this checkout, with the arguments given."""

import sys

from private_environment import hand_over, prepare

hand_over(prepare(".venv") / "install-gpu-stack", sys.argv[1:])
