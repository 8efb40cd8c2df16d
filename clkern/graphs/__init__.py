"""Graphs: calls are recorded once, fused, given memory, and replayed."""
