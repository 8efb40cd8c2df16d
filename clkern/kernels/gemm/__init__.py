"""The GEMM family: out[batch, row, col] = sum over k of lhs[batch, row, k] * rhs[batch, k, col].

Loaders (`lhs`, `rhs`) say where the numbers are, a `dot` says how they are multiplied, and a schedule
(`registers`, `staged`, `thin`) says who does which part. Any of each goes with any of the others.
In the schedule `mma`, a GPU's tensor cores take the place of the dot.
"""
