"""clkern beside its peers. `python -m benchmarks --help` lists the rows; docs/performance.md has the method."""
