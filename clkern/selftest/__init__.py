"""Small calls of every op with their right answers. `clkern selftest` and the device tests run them."""
