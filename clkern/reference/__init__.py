"""Plain NumPy for each op, in float64 where it rounds. It shares nothing with the kernels."""
