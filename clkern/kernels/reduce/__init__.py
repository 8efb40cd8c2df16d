"""Reductions. `reduce`, softmax, the norms and cross entropy are all chains of them, under the same schedules."""
