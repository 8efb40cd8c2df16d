"""Measuring and searching. The tuner knows no op: it sees only problems and their schedules."""
