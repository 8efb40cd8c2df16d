"""Winograd's schedules for CPUs. They trade multiplications for transforms, which they make tile by tile."""
