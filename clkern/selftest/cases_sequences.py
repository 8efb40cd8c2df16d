"""The ops whose steps each need the one before."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

import clkern as ck
from clkern.reference.ctc import ctc_loss
from clkern.reference.recurrent import recurrent, recurrent_backward
from clkern.reference.triangular import solve_triangular
from clkern.selftest.case import Case


def sequences_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """Recurrent layers, CTC and triangular systems."""

    def normal(*shape: int) -> NDArray[Any]:
        return rng.standard_normal(shape, np.float32)

    x, weight, state, bias = normal(4, 3, 44), normal(44, 11) / 4, normal(2, 3, 11), normal(44)
    options: dict[str, Any] = {"lengths": np.array([4, 0, 2], np.int32), "reverse": True}
    expected = recurrent("lstm", x, weight, state, bias, **options)
    yield Case("an LSTM on padded sequences", ck.recurrent, ["lstm", x, weight, state, bias], options, expected)

    x, weight, state, dy, dstate = x[..., :33], weight[:33], state[:1], normal(4, 3, 11), normal(1, 3, 11)
    saved = ck.recurrent("gru", *(ck.to_device(array, queue) for array in (x, weight, state)), return_saved=True)[2]
    expected = recurrent_backward("gru", dy, dstate, x, weight, state)
    yield Case("a GRU's gradient", ck.recurrent_backward, ["gru", dy, dstate, weight, saved], {}, expected)

    log_probs, dloss = np.log(rng.dirichlet(np.ones(5), (7, 3))).astype(np.float32), normal(3)
    given: list[Any] = [
        log_probs,
        np.array([[1, 1, 4], [2, -9, -9], [3, 2, 9]]),
        np.array([7, 3, 5]),
        np.array([3, 1, 2]),
    ]
    loss, log_alpha, gradient = ctc_loss(*given)
    yield Case("ctc_loss", ck.ctc_loss, given, {}, [loss, log_alpha])
    arguments = [dloss, *given, loss.astype(np.float32), log_alpha.astype(np.float32)]
    yield Case("ctc_loss_backward", ck.ctc_loss_backward, arguments, {}, [gradient * dloss[:, None]])

    a, b = normal(2, 7, 7) + np.float32(5) * np.eye(7, dtype=np.float32), normal(7, 19)
    yield Case("solve_triangular", ck.solve_triangular, [a, b], {"upper": True}, [solve_triangular(a, b, upper=True)])
