"""How a call becomes a plan: its arguments, their checks, the plan cache, and calls stored as JSON."""
