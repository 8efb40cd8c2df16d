#!/usr/bin/env python3
"""`clkern tune`, runnable from a checkout."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    from clkern.cli import main

    sys.exit(main(["tune", *sys.argv[1:]]))
