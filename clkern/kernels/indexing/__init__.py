"""Reads and writes at places that an array of indices names."""
