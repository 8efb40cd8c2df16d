import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import recurrent as reference
from tests.support import assert_close, bfloat16, reports, scattered

GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}
SLOW = pytest.mark.slow


def inputs(rng, cell, steps=5, batch=7, width=13, dtype=np.float32):
    """x, the weight, the state and the bias; then dy and the last state's gradient."""
    rows, state = GATES[cell] * width, (1 + (cell == "lstm"), batch, width)
    shapes = (steps, batch, rows), (rows, width), state, (rows,), (steps, batch, width), state
    return [(rng.standard_normal(shape) * (0.3 if len(shape) == 2 else 1)).astype(dtype) for shape in shapes]


def check(upload, cell, arrays, config=None, **options):
    own = {name: upload(value) if name == "lengths" else value for name, value in options.items()} | {"config": config}
    x, weight, state, bias, dy, dlast = map(upload, arrays)
    *found, saved = ck.recurrent(cell, x, weight, state, bias, return_saved=True, **own)
    found += ck.recurrent_backward(cell, dy, dlast, weight, saved, **own)
    expected = reference.recurrent(cell, *arrays[:4], **options)
    expected += reference.recurrent_backward(cell, *arrays[4:], *arrays[:4], **options)
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("on", "cell"),
    [
        ("queue", "lstm"),
        ("gpu_queue", "gru"),
        *(pytest.param("queue", cell, marks=SLOW) for cell in ("gru", "tanh", "relu")),
        pytest.param("gpu_queue", "lstm", marks=SLOW),
    ],
)
def test_padded_sequences_in_reverse(request, rng, on, cell):
    arrays, lengths = inputs(rng, cell), np.array([5, 0, 3, 5, 1, 4, 2])
    check(lambda array: to_device(array, request.getfixturevalue(on)), cell, arrays, lengths=lengths, reverse=True)


@SLOW
@pytest.mark.parametrize("on", ["queue", "gpu_queue"])
@pytest.mark.parametrize("config", [None, {"schedule": "persistent"}])
def test_a_few_steps_of_many_sequences(request, rng, on, config):
    queue, arrays = request.getfixturevalue(on), inputs(rng, "lstm", steps=3, batch=19, width=37)
    default = ck.plan(ck.recurrent, "lstm", *(to_device(array, queue) for array in arrays[:4])).config
    assert default["schedule"].startswith("stepwise_")
    check(lambda array: to_device(array, queue), "lstm", arrays, config)


@SLOW
@pytest.mark.parametrize(("dtype", "steps"), [(bfloat16, 5), (np.float16, 1)])
def test_views_of_narrow_floats(queue, rng, dtype, steps):
    check(lambda array: scattered(queue, array, rng), "gru", inputs(rng, "gru", steps, dtype=dtype))


def test_padding_is_never_read_and_a_bad_length_is_reported(queue, rng):
    arrays, lengths = inputs(rng, "lstm")[:4], np.array([-1, 2**40, 2, 2, 2, 2, 2])
    expected = reference.recurrent("lstm", *arrays, lengths=lengths, reverse=True)[0]
    arrays[0][2:, 2:] = np.nan
    given, options = (to_device(array, queue) for array in arrays), {"reverse": True, "return_saved": True}
    with reports(queue, "recurrent: a length"):
        y, _, saved = ck.recurrent("lstm", *given, lengths=to_device(lengths, queue), **options)
    assert_close(y, expected)
    assert np.isfinite(to_host(saved)).all()


def test_a_sequence_in_two_parts_with_the_state_in_place(queue, rng):
    arrays = inputs(rng, "tanh", steps=10)[:4]
    x, weight, state, bias = (to_device(array, queue) for array in arrays)
    for part in x[:5], x[5:]:
        ck.recurrent("tanh", part, weight, state, bias, out=(None, state))
    assert_close(state, reference.recurrent("tanh", *arrays)[1])


@pytest.mark.parametrize("empty", ["steps", "batch", "width"])
def test_empty_axes(queue, rng, empty):
    check(lambda array: to_device(array, queue), "tanh", inputs(rng, "tanh", **{empty: 0}))


@pytest.mark.parametrize(
    ("position", "spoil", "message"),
    [
        (0, lambda x: x[0], "x has shape"),
        (0, lambda x: x[..., :13], "x has shape"),
        (1, lambda weight: weight.T, "weight has shape"),
        (2, lambda state: state[:1], "state has shape"),
        (3, lambda bias: bias[1:], "bias has shape"),
        (0, lambda x: x.astype(np.int32), "the dtype of x"),
    ],
)
def test_bad_arguments_are_named(queue, rng, position, spoil, message):
    arrays = inputs(rng, "lstm")[:4]
    arrays[position] = spoil(arrays[position])
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.recurrent("lstm", *(to_device(array, queue) for array in arrays))
