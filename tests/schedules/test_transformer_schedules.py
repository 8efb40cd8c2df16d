import numpy as np
import pytest

import clkern as ck
from clkern import to_device
from clkern.reference import transformer as reference
from tests.ops.attention_inputs import backward_arguments, inputs, moved, sparse_bias
from tests.support import GPU_FACTS, assert_close, queue_as, slow_but

# Around the tiles of rows and of keys.
LENGTHS = [(2, 2), (2, 31), (7, 32), (8, 33), (9, 63), (11, 64), (16, 65), (17, 17), (33, 130), (70, 70)]
DEVICES = {
    "gpu": GPU_FACTS,
    "one item": {**GPU_FACTS, "max_group_size": 1, "max_item_sizes": (1, 1, 1)},
    "flat groups": {**GPU_FACTS, "max_group_size": 1024, "max_item_sizes": (1024, 1, 1), "has_float64": False},
    "wide cpu": {"vector_width": 16, "vector_registers": 32, "isa": "", "compute_units": 64},
    "narrow cpu": {"vector_width": 4, "vector_registers": 32, "isa": ""},
}
each_config = pytest.mark.parametrize(
    "config",
    [
        {"schedule": "thin", "rows": 4, "step": 2, "width": 4, "keys": 16, "splits": 1},
        {"schedule": "thin", "rows": 1, "step": 8, "width": 1, "keys": 32, "splits": 4},
        {"schedule": "registers", "vectors": 3, "step": 4, "width": 4, "keys": 32, "splits": 1},
        {"schedule": "registers", "vectors": 2, "step": 8, "width": 2, "keys": 16, "splits": 64},
        {"schedule": "staged", "down": 4, "across": 4, "rows": 2, "keys": 4, "width": 4, "splits": 1},
        {"schedule": "staged", "down": 2, "across": 32, "rows": 1, "keys": 1, "width": 1, "splits": 2},
    ],
    ids=lambda config: "-".join(map(str, config.values())),
)


def attention_inputs(queue, rng, t, s, depth):
    q, (k, v) = rng.standard_normal((6, t, depth), np.float32), rng.standard_normal((2, 2, s, depth)).astype("float16")
    return [to_device(array, queue) for array in (q, k, v)], (q, k, v)


def check_attention(queue, rng, config, lengths, depth=22):
    for t, s in lengths:
        arrays, host = attention_inputs(queue, rng, t, s, depth)
        for causal in False, True:
            out = to_device(np.full_like(host[0], np.nan), queue)
            ck.attention(*arrays, causal=causal, out=out, config=config)
            assert_close(out, reference.attention(*host, causal))


def check_every_option(queue, rng, config, backward_config, lengths=LENGTHS, depth=22):
    for t, s in lengths:
        q, k, v = inputs(rng, 6, 2, t, s, depth, value_depth=depth // 2 + 1, batch=(2,))
        for causal, window in (False, 40), (True, 9):
            mask = sparse_bias(rng, 6, t, s)
            options = {"causal": causal, "window": window, "mask": mask, "lengths": np.array([s, s // 2])}
            dy, *_, y, lse = host = backward_arguments(rng, q, k, v, **options)
            arrays, keywords = [to_device(array, queue) for array in host], moved(queue, options)
            results = ck.attention(*arrays[1:4], **keywords, return_stats=True, config=config)
            results += ck.attention_backward(*arrays, **keywords, mask_grad=True, config=backward_config)
            expected = y, lse, *reference.attention_backward(dy, q, k, v, **options, mask_grad=True)
            for result, right in zip(results, expected, strict=True):
                assert_close(result, right)


def check_rope(queue, rng, config):
    x = rng.standard_normal((11, 37, 166), np.float32)
    for interleaved in False, True:
        on_device = to_device(x, queue)
        ck.rope(on_device, 10**6, interleaved=interleaved, out=on_device, config=config)
        assert_close(on_device, reference.rope(x, 10**6, interleaved=interleaved))


@each_config
def test_attention_around_the_tiles(request, rng, config):
    queue = request.getfixturevalue("cpu_queue" if config["schedule"] == "registers" else "queue")
    check_attention(queue, rng, config, LENGTHS)


@pytest.mark.slow
@each_config
def test_masks_and_gradients_around_the_tiles(queue, rng, config):
    check_every_option(queue, rng, config, None if config["schedule"] == "thin" else config)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_masks_and_gradients_on_other_devices(queue, rng, device):
    check_every_option(queue_as(queue, **DEVICES[device]), rng, None, None, [(40, 70)], depth=40)


@pytest.mark.slow
@pytest.mark.parametrize("depth", [3, 256, 1001])
def test_masks_and_gradients_at_other_head_sizes(queue, gpu_queue, rng, depth):
    for each in queue, gpu_queue:
        check_every_option(each, rng, None, None, [(20, 40)], depth)


@pytest.mark.slow
def test_tuning_the_gradients_finds_no_config_wrong(queue, rng, tuning_dir):
    options = {"causal": True, "mask": sparse_bias(rng, 19, 77), "lengths": np.array([60, 9], np.int8)}
    arrays = [to_device(array, queue) for array in backward_arguments(rng, *inputs(rng, batch=(2,)), **options)]
    trials = ck.tune(ck.attention_backward, *arrays, **moved(queue, options), mask_grad=True, budget_s=20).trials
    assert len(trials) > 1
    assert all(seconds is not None for _, seconds in trials)


@pytest.mark.parametrize("device", slow_but(DEVICES, "gpu", "wide cpu"))
def test_the_heuristic_on_other_devices(queue, rng, device):
    queue = queue_as(queue, **DEVICES[device])
    check_attention(queue, rng, None, [(1, 150), (40, 70)], depth=40)
    check_rope(queue, rng, None)


@pytest.mark.parametrize("depth", [pytest.param(d, marks=pytest.mark.slow) for d in (1, 3, 96, 256)] + [1001])
def test_head_sizes(queue, gpu_queue, rng, depth):
    for each in queue, gpu_queue:
        check_attention(each, rng, None, [(1, 40), (20, 40)], depth)


def test_a_winner_of_attention_serves_a_longer_cache(queue, rng, tuning_dir):
    arrays, _ = attention_inputs(queue, rng, 1, 100, 22)
    result = ck.tune(ck.attention, *arrays, budget_s=1)
    assert all(seconds is not None for _, seconds in result.trials)
    arrays, host = attention_inputs(queue, rng, 1, 111, 22)
    assert ck.plan(ck.attention, *arrays).origin == ("tuned" if result.best_s < result.default_s else "heuristic")
    assert_close(ck.attention(*arrays), reference.attention(*host))


@pytest.mark.slow
@pytest.mark.parametrize("t", [1, 40])
@pytest.mark.parametrize("device", ["queue", "gpu_queue"])
def test_every_attention_candidate(request, rng, device, t):
    queue = request.getfixturevalue(device)
    for config in ck.plan(ck.attention, *attention_inputs(queue, rng, t, 70, 22)[0]).candidates:
        check_attention(queue, rng, config, [(t, 70), (t, 301)])


@pytest.mark.slow
@pytest.mark.parametrize("device", ["queue", "gpu_queue"])
def test_rope_at_every_width_and_length_of_item(request, rng, device):
    queue = request.getfixturevalue(device)
    candidates = ck.plan(ck.rope, to_device(np.zeros((11, 37, 166), np.float32), queue)).candidates
    for config in {(config["width"], config["vectors"]): config for config in candidates}.values():
        check_rope(queue, rng, config)
