"""What the tests of pools, resizing and batch norm share."""

from dataclasses import dataclass, field

import numpy as np

from clkern import to_device
from tests.geometry import arranged
from tests.support import assert_close, scattered


@dataclass
class Layout:
    """Takes and compares arrays with their channels first, whichever way the device has them."""

    queue: object
    channels_last: bool = False
    dtype: object = np.float32
    is_scattered: bool = False
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    @staticmethod
    def random(queue, gpu_queue, rng):
        dtype = np.dtype(str(rng.choice(["float32"] * 4 + ["float16", "bfloat16", "float64"])))
        return Layout(gpu_queue if rng.random() < 0.25 else queue, rng.random() < 0.5, dtype, rng.random() < 0.25, rng)

    def normal(self, *shape):
        return self.rng.standard_normal(shape).astype(self.dtype)

    def shape(self, shape):
        return self._arranged(np.empty(shape)).shape

    def put(self, array):
        array = self._arranged(array)
        return scattered(self.queue, array, self.rng) if self.is_scattered else to_device(array, self.queue)

    def check(self, op, arguments, *expected, types=None, tolerance=None, **options):
        """Runs into buffers of -77, so that an output left unwritten shows."""
        outs = [self.put(np.full(e.shape, -77, t)) for e, t in zip(expected, types or [self.dtype] * 3, strict=False)]
        sent = [self.put(value) if isinstance(value, np.ndarray) else value for value in arguments]
        op(*sent, **options, channels_last=self.channels_last, out=tuple(outs) if len(outs) > 1 else outs[0])
        for out, wanted in zip(outs, expected, strict=True):
            assert_close(out, self._arranged(wanted), tolerance)

    def _arranged(self, array):
        return arranged(array, self.channels_last and array.ndim > 1)
