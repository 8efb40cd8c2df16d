import numpy as np
import pytest

import clkern as ck
from clkern import to_device
from clkern.reference import adamw as reference
from tests.support import assert_close, bfloat16, scattered


def state(rng, shape=(5, 37), types=("float32",) * 4):
    param, grad, m, root = rng.standard_normal((4, *shape))
    return [np.asarray(array, dtype) for array, dtype in zip((param, grad, m, root**2), types, strict=True)]


def assert_stepped(arrays, before, **options):
    param, grad, m, v = arrays
    for got, expected in zip((param, m, v), reference.adamw_step(*before, **options), strict=True):
        assert_close(got, expected)
    assert_close(grad, before[1], 0)


def test_the_first_step_by_hand(queue):
    # Bias correction makes it lr against the gradient's sign, after the decay. No gradient, no move.
    param, grad, m, v = (to_device(np.float32(a), queue) for a in ([2, 2, 2], [5, -0.5, 0], [0, 0, 0], [0, 0, 0]))
    assert ck.adamw_step(param, grad, m, v, step=1, lr=0.1, weight_decay=0.5) is None
    assert_close(param, [1.8, 2.0, 1.9])
    assert_close(m, [0.5, -0.05, 0])
    assert_close(v, [0.025, 0.00025, 0])


@pytest.mark.parametrize(
    "types", [["float32"] * 4, ["float64"] * 4, ["float16"] * 4, ["float32", "float16", bfloat16, "float32"]]
)
def test_types_and_options_under_one_plan(queue, rng, types):
    plan = ck.plan(ck.adamw_step, *(to_device(array, queue) for array in state(rng, types=types)), step=1)
    for options in (
        {"step": 1},
        {"step": np.int64(7), "lr": 1, "betas": [0.5, 0], "eps": 0.1, "weight_decay": 0},
        {"step": 10**12, "lr": np.float32(0.25), "weight_decay": 0.3},
    ):
        before = state(rng, types=types)
        arrays = [to_device(array, queue) for array in before]
        plan(*arrays, **options)
        assert_stepped(arrays, before, **options)


@pytest.mark.parametrize("shape", [(0, 3), (3, 4, 19)])
def test_views(queue, rng, shape):
    before = state(rng, shape)
    arrays = [scattered(queue, array, rng) if array.size else to_device(array, queue) for array in before]
    ck.adamw_step(*arrays, step=2, lr=0.1)
    assert_stepped(arrays, before, step=2, lr=0.1)


def test_a_0_d_parameter(queue):
    before = [np.float32(value) for value in (2, -1, 0.5, 0.25)]
    arrays = [to_device(value, queue) for value in before]
    ck.adamw_step(*arrays, step=2, lr=0.1)
    assert_stepped(arrays, before, step=2, lr=0.1)


def test_on_a_gpu(gpu_queue, rng):
    before = state(rng, (33, 65))
    arrays = [to_device(array, gpu_queue) for array in before]
    ck.adamw_step(*arrays, step=2, lr=0.1, config={"schedule": "stream", "vectors": 4})
    assert_stepped(arrays, before, step=2, lr=0.1)


def test_tuning_does_not_repeat_the_update(queue, rng, tuning_dir):
    before = state(rng)
    arrays = [to_device(array, queue) for array in before]
    with ck.autotune(budget_s=0.05):
        ck.adamw_step(*arrays, step=1, lr=0.1)
    assert ck.plan(ck.adamw_step, *arrays, step=1).origin == "tuned"
    ck.tune(ck.adamw_step, *arrays, step=1, lr=0.1, budget_s=0.05)
    assert_stepped(arrays, before, step=1, lr=0.1)


@pytest.mark.slow
def test_twenty_steps_follow_pytorch(queue, rng):
    torch = pytest.importorskip("torch")
    start = rng.standard_normal((5, 37), np.float32)
    param, m, v = (to_device(array, queue) for array in (start, 0 * start, 0 * start))
    theirs = torch.tensor(start, dtype=torch.float64)
    optimizer = torch.optim.AdamW([theirs], lr=0.05)
    for step, grad in enumerate(rng.standard_normal((20, 5, 37), np.float32), 1):
        ck.adamw_step(param, to_device(grad, queue), m, v, step=step, lr=0.05)
        theirs.grad = torch.tensor(grad, dtype=torch.float64)
        optimizer.step()
    assert_close(param, theirs.numpy())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("step", 0),
        ("step", 1.0),
        ("lr", -1),
        ("lr", float("nan")),
        ("betas", 0.9),
        ("betas", (0.9, 1)),
        ("eps", None),
        ("weight_decay", float("inf")),
    ],
)
def test_bad_numbers(queue, rng, name, value):
    with pytest.raises(ck.InvalidProblemError, match=rf"{name}(\[1\])? is"):
        ck.adamw_step(*(to_device(array, queue) for array in state(rng)), **{"step": 1, name: value})


def test_bad_arrays_change_nothing(queue, rng):
    before = state(rng)
    param, grad, m, v = arrays = [to_device(array, queue) for array in before]
    repeated = type(m)(queue, m.shape, m.dtype, data=m.base_data, strides=(0, 4))
    for wrong, message in [
        ((param, grad[0], m, v), "grad has shape"),
        ((param, grad, m, v.view(np.int32)), "dtype of v is"),
        ((param, grad, m, m), "overlaps"),
        ((param, param, m, v), "overlaps"),
        ((param, grad, repeated, v), "may overlap"),
    ]:
        with pytest.raises(ck.InvalidProblemError, match=message):
            ck.adamw_step(*wrong, step=1)
    for array, expected in zip(arrays, before, strict=True):
        assert_close(array, expected, 0)


@pytest.mark.parametrize(("step", "betas"), [(1, (0.9, 0.999)), (7, (0.0, 0.5)), (100_000, (0.9, 0.999))])
@pytest.mark.parametrize("on_device", [("step",), ("lr",), ("step", "lr")])
def test_step_and_lr_on_the_device(queue, rng, step, betas, on_device):
    host = [*rng.standard_normal((3, 5, 21), np.float32), rng.random((5, 21), np.float32)]
    arrays, numbers = [to_device(array, queue) for array in host], {"step": step, "lr": 0.25}
    uploaded = {"step": to_device(np.array([step], np.int32), queue), "lr": to_device(np.float32(0.25), queue)}
    ck.adamw_step(*arrays, **numbers | {name: uploaded[name] for name in on_device}, betas=betas)
    for got, expected in zip(
        (arrays[0], *arrays[2:]), reference.adamw_step(*host, **numbers, betas=betas), strict=True
    ):
        assert_close(got, expected)
    with pytest.raises(ck.InvalidProblemError, match=r"lr has shape \(21,\); expected one element"):
        ck.adamw_step(*arrays, step=1, lr=arrays[1][0])
