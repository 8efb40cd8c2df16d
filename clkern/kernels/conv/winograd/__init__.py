"""Winograd's schedules for CPUs. They trade multiplications for transforms, which they make patch by patch."""
