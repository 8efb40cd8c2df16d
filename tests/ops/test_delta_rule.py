import ml_dtypes
import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference.transformer import gated_delta_rule as reference
from tests.support import assert_close, reports, scattered


def inputs(rng, batch=2, key_heads=2, heads=4, tokens=9, depth=16, cols=32, dtype=np.float32):
    q, k = rng.standard_normal((2, batch, key_heads, tokens, depth)) / max(1, depth) ** 0.5
    log_decay, beta = rng.random((2, batch, heads, tokens))
    arrays = q, k, rng.standard_normal((batch, heads, tokens, cols)), -log_decay, beta
    return [*(array.astype(dtype) for array in arrays), rng.standard_normal((batch, heads, depth, cols), np.float32)]


def test_the_reference_is_the_published_recurrence(rng):
    """As the paper writes it: S = a (I - b k k') S + b k v'."""
    q, k, v, log_decay, beta, state = arrays = inputs(rng, 1, 1, 1, 3, 4, 5)
    matrix = state[0, 0].astype(np.float64)
    for key, value, a, b in zip(k[0, 0], v[0, 0], np.exp(log_decay[0, 0]), beta[0, 0], strict=True):
        matrix = a * (np.eye(4) - b * np.outer(key, key)) @ matrix + b * np.outer(key, value)
    y, final = reference(*arrays)
    np.testing.assert_allclose([*final[0, 0], y[0, 0, -1]], [*matrix, q[0, 0, -1] @ matrix], atol=1e-6)


@pytest.mark.parametrize("on", ["queue", "gpu_queue"])
@pytest.mark.parametrize(
    "sizes",
    [
        {"depth": 128, "cols": 128, "tokens": 70},
        {"depth": 37, "cols": 43, "dtype": ml_dtypes.bfloat16},
        {"depth": 3, "cols": 1, "heads": 2, "tokens": 1, "dtype": np.float16},
    ],
    ids=["whole", "ragged", "tiny"],
)
def test_outputs_and_state(request, rng, on, sizes):
    queue, arrays = request.getfixturevalue(on), inputs(rng, **sizes)
    lengths = np.array([arrays[0].shape[2], arrays[0].shape[2] // 2], np.int32)
    y, final = reference(*arrays, lengths=lengths)
    arrays[2][1, :, lengths[1] :] = np.nan  # padding is never read
    given = [to_device(array, queue) for array in arrays]
    assert_close(ck.gated_delta_rule(*given, lengths=to_device(lengths, queue)), y)
    assert_close(given[-1], final)


def test_views_and_a_prompt_then_tokens_in_a_graph(queue, rng):
    arrays = inputs(rng, depth=10, cols=21)
    y, final = reference(*arrays)
    *given, state = (scattered(queue, array, rng) for array in arrays)
    assert_close(ck.gated_delta_rule(*(array[:, :, :7] for array in given), state), y[:, :, :7])
    token = [ck.copy(array[:, :, 7:8]) for array in given]
    with ck.capture(queue) as step:
        last = ck.gated_delta_rule(*token, state)
    for array, own in zip(given, token, strict=True):
        ck.copy(array[:, :, 8:], out=own)
    step()
    assert_close(last, y[:, :, 8:])
    assert_close(state, final)


@pytest.mark.parametrize("empty", ["batch", "tokens", "depth", "cols"])
def test_empty_axes(queue, rng, empty):
    arrays = inputs(rng, **{empty: 0})
    given = [to_device(array, queue) for array in arrays]
    y, final = reference(*arrays)
    np.testing.assert_array_equal(to_host(ck.gated_delta_rule(*given)), y)
    np.testing.assert_array_equal(to_host(given[-1]), final)


def test_a_bad_length_is_reported_and_clamped(queue, rng):
    arrays, lengths = inputs(rng), to_device(np.array([-1, 2**40]), queue)
    with reports(queue, "gated_delta_rule: a length"):
        y = ck.gated_delta_rule(*(to_device(array, queue) for array in arrays), lengths=lengths)
    assert_close(y, reference(*arrays, lengths=np.array([0, 9]))[0])


@pytest.mark.parametrize(
    ("position", "spoil", "message"),
    [
        (0, lambda q: q[0], "q has shape"),
        (1, lambda k: k[:, :, :-1], "k has shape"),
        (2, lambda v: v[:, :3], "v has 3 heads"),
        (2, lambda v: v[:1], "v has shape"),
        (4, lambda beta: beta[:, :2], "beta has shape"),
        (5, lambda state: state.transpose(0, 1, 3, 2), "state has shape"),
        (5, lambda state: state.astype(np.float16), "the dtype of state"),
    ],
)
def test_bad_arguments_are_named(queue, rng, position, spoil, message):
    arrays = inputs(rng)
    arrays[position] = spoil(arrays[position])
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.gated_delta_rule(*(to_device(array, queue) for array in arrays))
