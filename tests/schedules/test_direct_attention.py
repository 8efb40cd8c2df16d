"""Decoding attention on a described GPU. Its teams wait in sub-groups on a runtime that has them."""

import numpy as np
import pytest

import clkern as ck
from clkern import to_device
from clkern.reference import transformer as reference
from clkern.runtime.devices import probe
from clkern.runtime.target import state_of
from tests.ops.attention_inputs import inputs, moved, sparse_bias
from tests.support import GPU_FACTS, assert_close, bfloat16, queue_as, scattered

slow = pytest.mark.slow


def check(queue, arrays, config=None, on_device=None, **options):
    """`on_device` stands in for `arrays` there."""
    arguments = on_device or [to_device(array, queue) for array in arrays]
    config = {"schedule": "direct", "splits": 1, **(config or {})}
    results = ck.attention(*arguments, **moved(queue, options), return_stats=True, config=config)
    for result, expected in zip(results, reference.attention(*arrays, **options, return_stats=True), strict=True):
        assert_close(result, expected)


@pytest.mark.parametrize(
    ("heads", "depth", "dtype"),
    [
        (8, 128, np.float16),
        pytest.param(16, 128, bfloat16, marks=slow),
        pytest.param(2, 80, np.float32, marks=slow),
        pytest.param(6, 64, np.float64, marks=slow),
    ],
)
def test_one_token_around_the_blocks(gpu_queue, rng, heads, depth, dtype):
    for s in 1, 31, 32, 33, 64, 65, 300:
        q, k, v = inputs(rng, heads, t=1, s=s, depth=depth)
        arrays = q.astype(np.result_type(dtype, np.float32)), k.astype(dtype), v.astype(dtype)
        assert ck.plan(ck.attention, *(to_device(array, gpu_queue) for array in arrays)).config["schedule"] == "direct"
        check(gpu_queue, arrays, causal=True)


def test_a_cache_at_any_offset_hides_what_no_row_sees(gpu_queue, rng):
    q, k, v = inputs(rng, t=3, s=300, depth=32, value_depth=24, batch=(3,))
    options = {"lengths": np.int32([300, 170, 0]), "causal": True, "window": 150}
    k, v = k.astype(np.float16), v.astype(np.float16)
    for offset in 0, 1:
        caches = [np.full((3, 2, 300, 40), np.nan, np.float16) for _ in "kv"]
        for cache, array in zip(caches, (k, v), strict=True):
            for n, seen in enumerate([slice(148, 300), slice(18, 170)]):
                cache[n, :, seen, offset : offset + array.shape[-1]] = array[n, :, seen]
        views = [to_device(c, gpu_queue)[..., offset : offset + n] for c, n in zip(caches, (32, 24), strict=True)]
        check(gpu_queue, (q, k, v), {"splits": 2}, [to_device(q, gpu_queue), *views], **options)


def test_an_infinite_value_reaches_only_the_rows_that_see_it(gpu_queue, rng):
    q, k, v = inputs(rng, t=3, s=129, depth=32)
    expected = reference.attention(q, k, v, causal=True)
    v[:, -1, 5], expected[:, -1, 5] = np.inf, np.inf
    arguments = [to_device(array, gpu_queue) for array in (q, k, v)]
    assert_close(ck.attention(*arguments, causal=True, config={"schedule": "direct", "splits": 1}), expected)


@pytest.mark.parametrize("shape", [(4, 5, 150), pytest.param((2, 1, 1, 150), marks=slow)], ids=str)
def test_masks_on_ragged_views(gpu_queue, rng, shape):
    arrays = inputs(rng, t=5, s=150, depth=21, value_depth=11, batch=(2,))
    mask = sparse_bias(rng, *shape) if len(shape) == 3 else np.isfinite(sparse_bias(rng, *shape))
    q, k, v = (array.copy() for array in arrays)
    k[..., 30:100, :], v[..., 30:100, :] = np.nan, np.inf
    check(gpu_queue, arrays, None, [scattered(gpu_queue, array, rng) for array in (q, k, v)], mask=mask, causal=True)


@slow
@pytest.mark.parametrize("members", [4, 32])
def test_a_sub_group_may_be_smaller_than_was_thought(queue, rng, members):
    queue = queue_as(queue, **{**GPU_FACTS, "vendor": "amd"})
    check(queue, inputs(rng, t=2, s=200, depth=64), {"members": members, "teams": 4}, causal=True)


def test_the_probe_passes_only_sub_groups_that_work(queue, monkeypatch):
    device = state_of(queue).target.device
    if device.has_sound_groups:
        assert probe._has_sound_sub_groups(queue, device) == bool(device.sub_group_extension)
        link = probe.link
        monkeypatch.setattr(probe, "link", lambda *arguments: link(*arguments).replace("2 * place", "place"))
        assert not probe._has_sound_sub_groups(queue, device)
