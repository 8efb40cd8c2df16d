"""`python -m clkern` is the `clkern` command."""

import sys

from clkern.cli import main

if __name__ == "__main__":
    sys.exit(main())
