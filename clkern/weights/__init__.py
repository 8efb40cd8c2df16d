"""Packed weights and filters: the objects, the layouts of other programs, and weight files."""
