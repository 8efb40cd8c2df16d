"""Inputs that the tests of attention share."""

import numpy as np

from clkern import to_device
from clkern.reference import transformer as reference

# Each broadcasts to the scores of `inputs(rng, batch=(2,))`.
MASK_SHAPES = [(), (77,), (19, 1), (4, 1, 77), (2, 1, 1, 77), (4, 19, 77), (2, 4, 19, 77)]


def inputs(rng, heads=4, kv_heads=2, t=19, s=77, depth=20, batch=(), value_depth=None):
    k, v = (rng.standard_normal((*batch, kv_heads, s, n), np.float32) for n in (depth, value_depth or depth))
    return rng.standard_normal((*batch, heads, t, depth), np.float32), k, v[..., :value_depth]


def sparse_bias(rng, *shape):
    """A float mask that hides scattered scores, and the keys 30 to 99 from every row."""
    bias = np.where(rng.random(shape) < 0.3, -np.inf, rng.standard_normal(shape)).astype(np.float32)
    np.atleast_1d(bias)[..., 30:100] = -np.inf
    return bias


def backward_arguments(rng, q, k, v, **options):
    y, lse = reference.attention(q, k, v, return_stats=True, **options)
    real = np.float64 if q.dtype == np.float64 else np.float32
    return rng.standard_normal(y.shape).astype(q.dtype), q, k, v, y.astype(real), lse.astype(real)


def moved(queue, options):
    return {key: to_device(value, queue) if isinstance(value, np.ndarray) else value for key, value in options.items()}
