"""Runs the quick tests. Arguments go to pytest."""

import os
import sys

from private_environment import CHECKOUT, hand_over, prepare

programs = prepare(".venv-test", "[test]")
os.chdir(CHECKOUT)
hand_over(programs / "pytest", ["--numprocesses", "auto", "--maxprocesses", "8", "--quiet", *sys.argv[1:]])
