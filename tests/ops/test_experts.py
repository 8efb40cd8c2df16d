"""`expert_linear` and its input gradient."""

import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference.checkpoints import GGUF_LAYOUTS, random_checkpoint
from clkern.reference.experts import expert_linear
from clkern.reference.quantization import packed_values
from tests.support import (
    GPU_FACTS,
    assert_close,
    each_matrix_unit,
    one_of_each_schedule,
    queue_as,
    queue_with_stand_in,
    reports,
    scattered,
    slow_but,
)

E, N, K = 5, 37, 74


@pytest.fixture
def stack(rng):
    return rng.standard_normal((E, N, K), np.float32)


def rounded(array, format, group_size=32):
    return packed_values(array.reshape(-1, array.shape[-1]), format, group_size).reshape(array.shape)


def uneven(rng, *shape):
    """Most choose one expert, and nobody chooses another."""
    return rng.choice(E, shape, p=[0.05, 0.7, 0, 0.2, 0.05])


def assert_every_schedule(expected, op, *args, **kwargs):
    for config in one_of_each_schedule(ck.plan(op, *args, **kwargs)):
        assert_close(op(*args, **kwargs, config=config), expected)


@pytest.mark.parametrize("device", ["queue", "gpu_queue"])
def test_plain_views_with_a_bias_and_an_epilogue(request, rng, stack, device):
    queue = request.getfixturevalue(device)
    x, bias, gates = (rng.standard_normal(shape, np.float32) for shape in ((2, 6, 3, K), (E, N), (2, 6, 3, 1)))
    experts = uneven(rng, 2, 6, 3)
    expected = expert_linear(x, stack, experts, bias) * gates + np.arange(6)[:, None, None]
    arrays = scattered(queue, x, rng), to_device(stack, queue), *(scattered(queue, a, rng) for a in (experts, bias))
    options = {"epilogue": "y * g + float32(index(1))", "operands": {"g": scattered(queue, gates, rng)}}
    assert_every_schedule(expected, ck.expert_linear, *arrays, **options)


@pytest.mark.parametrize("device", ["queue", "gpu_queue"])
def test_int8_activations_that_a_tokens_experts_share(request, rng, stack, device):
    queue = request.getfixturevalue(device)
    x, experts = rng.standard_normal((13, 1, K), np.float32), uneven(rng, 13, 3).astype(np.int32)
    expected = expert_linear(rounded(x, "int8"), rounded(stack, "int4"), experts)
    arrays = to_device(x, queue), ck.pack_weight(to_device(stack, queue), "int4"), to_device(experts, queue)
    assert_every_schedule(expected, ck.expert_linear, *arrays, activations="int8")


@each_matrix_unit("mma.sync")
@pytest.mark.parametrize("activations", [None, "int8"])
def test_on_a_matrix_unit(queue, rng, stack, architecture, activations):
    queue = queue_with_stand_in(queue, architecture)
    x, experts = rng.standard_normal((40, 1, K)).astype(np.float16), uneven(rng, 40, 3)
    expected = expert_linear(rounded(x, "int8") if activations else x, rounded(stack, "int4"), experts)
    arrays = to_device(x, queue), ck.pack_weight(to_device(stack, queue), "int4"), to_device(experts, queue)
    options = {"activations": activations, "dtype": np.float32, "config": {"schedule": "mma"}}
    assert_close(ck.expert_linear(*arrays, **options), expected)


@pytest.mark.parametrize("tokens", [1, 300])
@pytest.mark.parametrize("layout", slow_but(GGUF_LAYOUTS, "gguf_q4_k"))
def test_a_stack_of_gguf_blocks(queue, rng, layout, tokens):
    rows = random_checkpoint(layout, E * N, 256, rng)
    weight = ck.import_weight(layout, to_device(rows.data.reshape(E, N, -1), queue), None, (E, N, 256), None)
    x, experts = rng.standard_normal((tokens, 2, 256), np.float32), uneven(rng, tokens, 2)
    got = ck.expert_linear(to_device(x, queue), weight, to_device(experts, queue), activations="int8")
    assert_close(got, expert_linear(rounded(x, "int8", rows.group_size), rows.values.reshape(E, N, -1), experts))


def test_half_arithmetic(queue, rng):
    queue = queue_as(queue, **{**GPU_FACTS, "compute_units": 1, "half_arithmetic": "stand-in"})
    x, w = ((rng.integers(-8, 9, shape) / 8).astype(np.float16) for shape in ((40, 1, K), (E, N, K)))  # exact in half
    experts = uneven(rng, 40, 3)
    arrays = [to_device(array, queue) for array in (x, w, experts)]
    with ck.arithmetic("float16"):
        assert ck.plan(ck.expert_linear, *arrays).precision["arithmetic"] == "float16"
        assert_close(ck.expert_linear(*arrays, dtype=np.float32), expert_linear(x, w, experts), 0)


@pytest.mark.slow
def test_a_tuned_config_is_used_and_right(queue, rng, stack, tuning_dir):
    x, experts = rng.standard_normal((9, 1, K), np.float32), uneven(rng, 9, 2)
    arrays = to_device(x, queue), ck.pack_weight(to_device(stack, queue), "int4"), to_device(experts, queue)
    assert ck.tune(ck.expert_linear, *arrays, budget_s=3).config == ck.plan(ck.expert_linear, *arrays).config
    assert_close(ck.expert_linear(*arrays), expert_linear(x, rounded(stack, "int4"), experts))


@pytest.mark.parametrize(("format", "tokens"), [(None, 1), (None, 30), ("int4", 1), ("int4", 30)])
def test_the_input_gradient(queue, rng, stack, format, tokens):
    dy, experts = rng.standard_normal((tokens, 2, N), np.float32), uneven(rng, tokens, 2)
    weight = ck.pack_weight(to_device(stack, queue), format) if format else to_device(stack, queue)
    got = ck.expert_linear_backward_input(to_device(dy, queue), weight, to_device(experts, queue))
    assert_close(got, expert_linear(dy, (rounded(stack, format) if format else stack).swapaxes(1, 2), experts))


def test_a_graph_follows_any_routing_with_the_same_bits(queue, rng, stack):
    x, experts = rng.standard_normal((600, 1, K), np.float32), to_device(np.zeros((600, 2), np.int32), queue)
    arrays = to_device(x, queue), ck.pack_weight(to_device(stack, queue)), experts
    with ck.capture(queue) as graph:
        y = ck.elementwise("relu(a)", {"a": ck.expert_linear(*arrays)})
    for chosen in np.full((600, 2), E - 1), np.arange(1200).reshape(600, 2) % E, uneven(rng, 600, 2):
        experts.set(chosen.astype(np.int32))
        graph()
        assert_close(y, np.maximum(expert_linear(x, stack, chosen), 0))
        np.testing.assert_array_equal(to_host(y), np.maximum(to_host(ck.expert_linear(*arrays)), 0))


@pytest.mark.parametrize(("shape", "out_of_range"), [((1, 8), "raise"), ((4, 2), "raise"), ((4, 2), "ignore")])
def test_a_bad_id_spoils_only_its_row(queue, rng, stack, shape, out_of_range):
    x = rng.standard_normal((*shape, K), np.float32)
    experts = np.array([0, E, -1, 4, 2**32 + 1, -(2**63), 2**62, 1]).reshape(shape)
    arrays = to_device(x, queue), to_device(stack, queue), to_device(experts, queue)
    with reports(queue, "expert_linear: an id in experts is out of range" if out_of_range == "raise" else None):
        y = ck.expert_linear(*arrays, out_of_range=out_of_range)
    assert_close(y, expert_linear(x, stack, experts))


@pytest.mark.parametrize(
    ("tokens", "chosen", "count", "n", "k"),
    [(0, 2, 3, 4, 5), (3, 0, 3, 4, 5), (3, 2, 3, 0, 5), (3, 2, 3, 4, 0), (30, 1, 1, 1, 1), (200, 3, 300, 3, 2)],
)
def test_odd_sizes(queue, rng, tokens, chosen, count, n, k):
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in ((tokens, 1, k), (count, n, k), (count, n)))
    arrays = x, w, rng.integers(0, count, (tokens, chosen), np.uint16), bias
    assert_close(ck.expert_linear(*(to_device(array, queue) for array in arrays)), expert_linear(*arrays))


def test_one_token_is_one_launch_and_a_prompts_workspace_holds_only_tables(cpu_queue, stack):
    weight = ck.pack_weight(to_device(stack, cpu_queue), "int4")

    def plan(tokens, **options):
        x, experts = np.ones((tokens, 1, K), np.float32), np.zeros((tokens, 2), np.int32)
        return ck.plan(ck.expert_linear, to_device(x, cpu_queue), weight, to_device(experts, cpu_queue), **options)

    one = plan(1, activations="int8")
    assert (one.config["schedule"], one.workspace_bytes) == ("pairwise_thin", 0)
    assert plan(500).workspace_bytes < 10 * 1000
    assert ck.Plan.from_json(one.to_json(), cpu_queue).source == one.source


def test_bad_input_is_named(queue, stack):
    w, x = to_device(stack, queue), to_device(np.ones((4, 2, K), np.float32), queue)
    experts = to_device(np.zeros((4, 2), np.int32), queue)
    for call, message in (
        (lambda: ck.expert_linear(x, w[0], experts), r"weight has shape \(37, 74\); expected \[E, N, K\]"),
        (lambda: ck.expert_linear(x, ck.pack_weight(w[0]), experts), r"weight has shape \(37, 74\)"),
        (lambda: ck.expert_linear(x, to_device(stack[:0], queue), experts), "one expert or more"),
        (
            lambda: ck.expert_linear(x[:, 0], w, experts),
            r"x has shape \(4, 74\); expected \(4, 2, 74\) or \(4, 1, 74\)",
        ),
        (lambda: ck.expert_linear(x, w, experts[0, 0]), r"experts has shape \(\)"),
        (lambda: ck.expert_linear(x, w, x[:, :, 0]), "experts"),
        (lambda: ck.expert_linear(x, w, experts, w[0, :, 0]), r"bias has shape \(37,\); expected \(5, 37\)"),
        (lambda: ck.expert_linear(x, w, experts, activations="int8"), "activations is int8"),
        (lambda: ck.expert_linear(x, w, experts, out_of_range="clip"), "out_of_range is 'clip'"),
        (lambda: ck.expert_linear_backward_input(x, w, experts), r"dy has shape \(4, 2, 74\)"),
    ):
        with pytest.raises(ck.InvalidProblemError, match=message):
            call()
