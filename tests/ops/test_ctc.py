import itertools

import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference.ctc import ctc_loss as reference
from tests.support import assert_close, bfloat16, reports, scattered


def inputs(rng, frames=40, labels=18, dtype=np.float32):
    """The second sequence is short, and the third has no labels."""
    log_probs, targets = np.log(rng.dirichlet(np.ones(4), (frames, 3))).astype(dtype), rng.integers(1, 4, (3, labels))
    return [log_probs, targets, np.array([frames, frames // 2, frames]), np.array([labels, labels // 4, 0])]


def test_the_reference_sums_every_path(rng):
    log_probs, targets, *_ = arrays = inputs(rng, 5, 2)
    total = sum(
        np.exp(log_probs[range(5), 0, path].sum())
        for path in itertools.product(range(4), repeat=5)
        if [label for label, _ in itertools.groupby(path) if label] == [*targets[0]]
    )
    np.testing.assert_allclose(reference(*arrays)[0][0], -np.log(total), rtol=1e-5)


@pytest.mark.parametrize(
    ("on", "dtype"),
    [("queue", np.float32), ("gpu_queue", np.float32), pytest.param("queue", bfloat16, marks=pytest.mark.slow)],
)
def test_losses_and_gradients_of_views(request, rng, on, dtype):
    queue, arrays, dloss = request.getfixturevalue(on), inputs(rng, dtype=dtype), np.float32([1, -2, 0.5])
    loss, log_alpha, gradient = reference(*arrays)
    arrays[0][20:, 1], arrays[1][2] = np.nan, -100  # padding is never read
    given = [scattered(queue, array, rng) for array in arrays]
    found = ck.ctc_loss(*given)
    assert_close(found[0], loss)
    assert_close(found[1], log_alpha)
    tolerance = 5e-5 if dtype is np.float32 else None  # an exponential magnifies the rounding of sums near 50
    assert_close(ck.ctc_loss_backward(to_device(dloss, queue), *given, *found), gradient * dloss[:, None], tolerance)


def test_a_target_that_no_path_spells(queue, rng):
    given = [to_device(array, queue) for array in (*inputs(rng)[:2], np.array([3, 0, 0]), np.array([18, 1, 0]))]
    loss, log_alpha = ck.ctc_loss(*given)
    assert to_host(loss).tolist() == [np.inf, np.inf, 0]
    for dloss, expected in (1, np.nan), (0, 0):
        gradient = to_host(ck.ctc_loss_backward(to_device(np.float32([dloss] * 3), queue), *given, loss, log_alpha))
        np.testing.assert_array_equal(gradient[:3, 0], expected)
        assert not gradient[3:].any()


@pytest.mark.parametrize(("position", "value"), [(1, 4), (1, -1), (2, 41), (3, 19)])
def test_a_bad_label_or_length_is_reported(queue, rng, position, value):
    arrays = inputs(rng)
    expected = reference(*arrays)[0]
    arrays[position].flat[0] = value
    with reports(queue, "ctc_loss: a label or a length"):
        loss, _ = ck.ctc_loss(*(to_device(array, queue) for array in arrays))
    assert_close(loss, [np.nan, *expected[1:]] if position == 1 else expected)


def test_bad_arguments_are_named(queue, rng):
    log_probs, targets, *lengths = (to_device(array, queue) for array in inputs(rng))
    with pytest.raises(ck.InvalidProblemError, match="blank is 4"):
        ck.ctc_loss(log_probs, targets, *lengths, blank=4)
    with pytest.raises(ck.InvalidProblemError, match="targets has shape"):
        ck.ctc_loss(log_probs, targets[0], *lengths)
    with pytest.raises(ck.InvalidProblemError, match="target_lengths has shape"):
        ck.ctc_loss(log_probs, targets, lengths[0], lengths[1][1:])
