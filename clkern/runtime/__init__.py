"""Everything that talks to OpenCL: devices, programs, launches, and the choice of a config."""
