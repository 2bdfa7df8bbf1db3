import sys

from gpu_stack.cli import main

sys.exit(main())
