"""The self-test on emulated Arm processors: `make test-arm`."""
