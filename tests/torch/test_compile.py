"""`torch.compile(backend="clkern")` against the eager device, and against the CPU."""

import gc

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import clkern as ck
from clkern.cli import main
from clkern.torch import as_array, compiler
from clkern.torch.aten import dispatch
from clkern.torch.compiler.segment import MAX_GRAPHS, Segment
from tests.torch import models
from tests.torch.support import assert_same, compiled, gradients, on_device, random
from tests.torch.test_models import without_dropout


@pytest.fixture(autouse=True)
def programs(monkeypatch):
    """Those that the test compiles."""
    torch.compiler.reset()
    made, program = [], compiler.Program
    monkeypatch.setattr(compiler, "Program", lambda *given: made.append(program(*given)) or made[-1])
    return made


def graphs(program):
    return [each.replay for step in program.steps if isinstance(step, Segment) for each in step.graphs.values()]


@pytest.mark.parametrize("chains", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("architecture", models.ARCHITECTURES, ids=lambda make: make.__name__)
def test_every_architecture(architecture, chains, programs, monkeypatch):
    if not chains:  # a chain is a program that no other test has built
        monkeypatch.setattr("clkern.graphs.assembly.chained", lambda commands, *others: commands)
    model, _ = architecture()
    ours = on_device(without_dropout(model))
    fast = compiled(ours)
    for _ in range(2):  # the second pass is a replay, on other inputs
        inputs = architecture()[1]
        found, expected = fast(**on_device(inputs)), model(**inputs)
        found["loss"].backward()
        expected["loss"].backward()
        assert_same([found["loss"], found["logits"]], [expected["loss"], expected["logits"]])
        assert_same(gradients(ours), gradients(model))
    assert_same(ours.state_dict(), model.state_dict())
    ours.eval(), model.eval()
    with torch.no_grad():
        for _ in range(2):
            inputs = architecture()[1]
            assert_same(fast(**on_device(inputs))["logits"], model(**inputs)["logits"])
    assert all(map(graphs, programs))


def test_neighbours_fuse_through_views(programs):
    layer, x = on_device(nn.Linear(32, 32)), random(2, 5, 32)

    def block(x):
        return (F.gelu(layer(x)) * 2 + x).square().sum(-1).sqrt()

    with torch.no_grad():
        fast = compiled(block)
        fast(x)
        x = random(2, 5, 32)
        assert_same(fast(x), block(x))
    assert [graph.launches for graph in graphs(*programs)] == [2]


def test_a_batch_norm_joins_the_convolution(programs):
    model = on_device(nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU()).eval())
    fast, x = compiled(model), random(1, 3, 8, 8)
    with torch.no_grad():
        for _ in range(2):
            found, expected = fast(x), model(x)
            assert_same(found, expected)
            assert found.stride() == expected.stride()
            model.train()(x), model.eval()  # moves the running statistics
    assert [graph.launches for graph in graphs(programs[-1])] == [1]


@pytest.mark.parametrize(
    ("widths", "value", "joins"),
    [((0, 1, 2, 0), 0, True), ((3, 0), 0, True), ((1, 1), 2, False), ((-1, 1), 0, False), ((0,) * 5 + (1,), 0, False)],
)
def test_padding_with_zeros_joins_the_convolution(programs, widths, value, joins):
    layer, x = nn.Conv2d(3 + sum(widths[4:]), 16, 3, 2, (1, 0)), torch.randn(1, 3, 8, 9)
    ours = on_device(layer)
    with torch.no_grad():
        found = compiled(lambda x: ours(F.pad(x, widths, value=value)))(on_device(x))
        assert_same(found, layer(F.pad(x, widths, value=value)))
    assert any("pad" in node.name for node in programs[0].steps[0].nodes) != joins


def load(layer):
    layer.load_state_dict({name: torch.randn(value.shape) for name, value in layer.state_dict().items()})


def stepped(optimizer):
    def step(layer):
        layer.weight.grad = torch.ones_like(layer.weight)
        optimizer([layer.weight]).step()

    return step


CHANGES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "through data": lambda layer: layer.weight.data.add_(1),
    "a slice": lambda layer: layer.weight[0].fill_(3),
    "new data": lambda layer: setattr(layer.weight, "data", layer.weight + 1),
    "loaded": load,
    "drawn again": lambda layer: layer.reset_parameters(),
    "AdamW": stepped(lambda weights: torch.optim.AdamW(weights, 0.5)),
    "compiled": lambda layer: [compiled(lambda w: w.sub_(1))(layer.weight) for _ in range(2)],
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", ["linear", "conv"])
def test_a_changed_weight_is_packed_again(kind, change):
    layer, x = (nn.Linear(32, 32), random(5, 32)) if kind == "linear" else (nn.Conv2d(3, 16, 3), random(1, 3, 8, 8))
    fast = compiled(layer := on_device(layer))
    with torch.no_grad():
        for _ in range(3):
            assert_same(fast(x), layer(x))
            CHANGES[change](layer)


def test_results_and_saved_activations_outlive_later_calls():
    model, inputs = nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32)), torch.randn(4, 5, 32)
    fast = compiled(ours := on_device(model))
    found, expected = [fast(x) for x in on_device(inputs).unbind()], [model(x) for x in inputs]
    for results in found, expected:
        for n in (1, 0, 3, 2):
            results[n].square().sum().backward()
    assert_same([found, gradients(ours)], [expected, gradients(model)])


def test_dynamic_shapes_keep_a_bounded_number_of_graphs(programs):
    def function(x):
        return (x * len(x)).softmax(0).view(-1), x.shape[0] + 1

    fast = compiled(function, dynamic=True)
    for rows in range(3, 6 + MAX_GRAPHS):
        for _ in range(3):
            assert_same(fast(x := random(rows, 32)), function(x))
    assert len(graphs(*programs)) == MAX_GRAPHS


def test_mutated_inputs_views_and_aliases():
    def function(cache, place, row, a, b):
        cache.index_copy_(0, place, row)
        a.mul_(2)
        return cache.sum(0) + b, a.t(), b[1:]

    fast, host = compiled(function), [torch.zeros(4, 32), torch.randn(2, 32), torch.randn(2, 32)]
    ours = on_device(host)
    for n in range(6):
        step = torch.tensor([n % 4]), torch.randn(1, 32)
        b = 1 if n > 2 else 2  # then the two are one tensor
        found = fast(ours[0], *on_device(step), ours[1], ours[b])
        assert_same([found, ours], [function(host[0], *step, host[1], host[b]), host])
        assert found[1].data_ptr() == ours[1].data_ptr()


def test_what_needs_the_host_runs_eagerly_between_graphs(programs, fallbacks):
    def function(x, shift):
        q, _ = torch.linalg.qr(x * 2)
        y = (q.abs() + shift.to(x.device)).cpu().exp().to(x.device) + 1
        return y * 2 if y.sum() > 0 else y

    fast = compiled(function)
    with pytest.warns(match="linalg_qr"):
        for _ in range(4):
            x, shift = torch.randn(2, 4, 4)
            assert_same(fast(x.to("opencl"), shift), function(x, shift))
    assert fallbacks == {"aten.linalg_qr.default": 4} and len(graphs(programs[0])) > 1


def test_a_model_on_the_cpu_runs_as_it_is():
    model, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).eval(), torch.randn(1, 3, 8, 8)
    with torch.no_grad():
        assert_same(compiled(model)(x), model(x))


def test_a_seed_gives_the_eager_numbers_at_every_replay():
    def function(x):
        return F.dropout(x, 0.5) + torch.rand_like(x)

    x, draws = random(5, 32), []
    for each in (function, compiled(function)):
        torch.manual_seed(3)
        draws.append([each(x) for _ in range(3)])
    assert_same(*draws)


def test_an_index_out_of_range_raises_and_the_graph_goes_on():
    table = on_device(nn.Embedding(10, 32))
    fast = compiled(table)
    for ids in ([1, 2], [3, 10], [4, 5], [-1, 0]):
        given = torch.tensor(ids).to("opencl")
        if max(ids) < 10 and min(ids) >= 0:
            assert_same(fast(given), table(given))
        else:
            with pytest.raises(IndexError, match="out of range"):
                fast(given)


def test_generate_with_a_static_cache(programs):
    model, inputs = models.llama()[0].eval(), models.text("left")
    expected, ours = model.generate(**inputs, max_new_tokens=5), on_device(model)
    ours.forward = compiled(ours.forward)
    for _ in range(2):
        found = ours.generate(**on_device(inputs), max_new_tokens=5, cache_implementation="static")
        assert found.tolist() == expected.tolist()
    calls = [str(node.target) for step in programs[-1].steps for node in getattr(step, "nodes", [step])]
    assert "aten.index_put_.default" in calls and "aten.index_copy.default" not in calls


def test_tuning_and_clear_caches_reach_eager_and_compiled_calls(programs, tuning_dir):
    fast, x = compiled(lambda x: x.softmax(0) + 1), random(5, 32)
    for drop in (ck.clear_caches, lambda: ck.tune(ck.copy, as_array(x.clone()), budget_s=0)):
        assert_same(fast(x), x.softmax(0) + 1)
        assert graphs(*programs) and len(dispatch._recipes)
        drop()
        assert not graphs(*programs) and not len(dispatch._recipes)


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_memory_is_freed_without_the_garbage_collector(wrap):
    function = wrap(lambda x: (x * 3).cumsum(0))
    function(random(1000, 3))
    gc.collect()
    before = torch.opencl.memory_allocated()
    ck.clear_caches()
    gc.disable()
    try:
        for _ in range(2):  # a recording, and a replay
            function(random(1000, 3))
            assert torch.opencl.memory_allocated() == before
    finally:
        gc.enable()


def test_a_profile_sees_eager_and_compiled_calls(tmp_path):
    layer, x = on_device(nn.Linear(32, 32)), random(5, 32)
    fast = compiled(lambda x: layer(x).relu())
    with torch.no_grad():
        fast(x), x.softmax(0)
        with ck.profile() as run:
            found = [fast(x), fast(x), x.softmax(0)]
        assert_same(found, [layer(x).relu()] * 2 + [x.softmax(0)])
    assert sorted((row.op, row.calls) for row in run.rows) == [("linear", 2), ("softmax", 1)]
    run.save_workloads(tmp_path / "calls.json")
    assert main(["tune", "--list", "--workloads", str(tmp_path / "calls.json")]) == 0
