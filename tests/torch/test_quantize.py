"""`clkern.torch.quantize`, against float layers that hold the same rounded weights."""

import copy
import gc
import io
import json
import pickle

import pytest
import torch
from torch import nn

import clkern as ck
from clkern.torch import quantize
from clkern.torch.quantization import packed
from clkern.torch.quantization.layers import QuantizedExperts, QuantizedLinear
from tests.support import run_python
from tests.torch import models
from tests.torch.support import assert_same, gradients, on_device
from tests.torch.test_models import without_dropout


def network():
    return nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 32, bias=False))


def rounded(model, quantized):
    """A CPU copy of `model` with the weights that `quantized` has."""
    model = copy.deepcopy(model)
    for name, layer in quantized.named_modules():
        if isinstance(layer, QuantizedLinear | QuantizedExperts):
            values = torch.from_numpy(ck.to_host(layer.packed.dequantize()))
            if isinstance(layer, QuantizedExperts):
                own, stack = model.get_submodule(name.rpartition(".")[0]), model.get_parameter(name).data
                matrix = stack.mT if own.is_transposed else stack
            else:
                own = model.get_submodule(name)
                matrix = own.weight.data if isinstance(own, nn.Linear) else own.weight.data.t()
            assert (values - matrix).norm() < 0.15 * matrix.norm()
            matrix.copy_(values)
    return model


def running(model, mode):
    torch.compiler.reset()
    return torch.compile(model, backend="clkern") if mode == "compiled" else model


@pytest.mark.parametrize("mode", ["eager", "compiled"])
@pytest.mark.parametrize("architecture", [models.gpt2, models.llama], ids=lambda make: make.__name__)
def test_outputs_and_gradients(architecture, mode):
    model, inputs = architecture()
    ours = quantize(on_device(without_dropout(model)))
    expected_model, run = rounded(model, ours), running(ours, mode)
    assert not [name for name, value in ours.named_parameters() if value.ndim == 2 and "wpe" not in name][1:]
    for _ in range(2):
        found, expected = run(**on_device(inputs)), expected_model(**inputs)
        found.loss.backward()
        expected.loss.backward()
        assert_same(found.logits, expected.logits)
        assert_same(own := gradients(ours), {name: gradients(expected_model)[name] for name in own})


def test_a_tied_table_is_packed_once_as_int8_and_the_floats_are_freed():
    gc.collect()
    others = torch.opencl.memory_allocated()
    model = on_device(models.gpt2()[0])
    floats = torch.opencl.memory_allocated() - others
    quantize(model, skip=["mlp.c_fc"])
    assert model.lm_head.weight is model.transformer.wte.weight and model.lm_head.packed.format == "int8"
    block = model.transformer.h[0]
    assert (block.attn.c_attn.packed.format, block.mlp.c_fc.weight.dtype) == ("int4", torch.float32)
    assert torch.opencl.memory_allocated() - others < 0.6 * floats
    with pytest.raises(IndexError):
        model.transformer.wte(torch.tensor([models.WORDS]).to("opencl"))


@pytest.mark.parametrize("format", ["int4", "int8", "float8_e4m3fn", "nf4", "mxfp4"])
def test_a_state_dict_restores_every_bit(format):
    first, second = (quantize(on_device(network()), format) for _ in range(2))
    fast, x = running(second, "compiled"), torch.randn(5, 64).to("opencl")
    fast(x)
    torch.save(first.state_dict(), file := io.BytesIO())
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), map_location="cpu"))
    assert_same([second(x), fast(x), copy.deepcopy(first)(x)], [first(x)] * 3, 0)


@pytest.mark.parametrize("format", ["nf4", "mxfp4"])
def test_formats_with_a_table_of_values(format):
    model, x = network(), torch.randn(5, 64)
    ours = quantize(on_device(model), format)
    assert ours[0].packed.format == format
    assert_same(ours(x.to("opencl")), rounded(model, ours)(x))


def test_a_state_dict_that_does_not_name_its_format_is_one_of_version_0_1():
    model, x = quantize(on_device(network())), torch.randn(5, 64).to("opencl")
    state = {name: value for name, value in model.state_dict().items() if not name.endswith("format")}
    (other := quantize(on_device(network()))).load_state_dict(state)
    assert other(x).equal(model(x))
    for given, named in [(state, "absent"), (model.state_dict(), "'int4'")]:
        with pytest.raises(RuntimeError, match=f"0.format is {named}; a layer of .* expects 'nf4'"):
            quantize(on_device(network()), "nf4").load_state_dict(given, strict=False)


def test_a_state_dict_of_another_kind_is_refused():
    model = quantize(on_device(network()))
    with pytest.raises(RuntimeError, match=r"0.scales is torch.float32 \(32, 4\).*group_size=32"):
        model.load_state_dict(quantize(on_device(network()), group_size=16).state_dict())
    with pytest.raises(RuntimeError, match=r'(?s)Missing.*"0.codes".*Unexpected.*"0.weight"'):
        model.load_state_dict(network().state_dict())


def test_calibration_keeps_the_outputs_closer(monkeypatch):
    monkeypatch.setattr("clkern.torch.quantization.quantize._MOMENTS_BYTES", 1)  # a pass for each layer
    model, x = network(), torch.randn(512, 8) @ torch.randn(8, 64) / 4
    plain, calibrated = quantize(on_device(model)), quantize(on_device(model), calibration=iter(x.split(256)))
    errors = [(each(x.to("opencl")).cpu() - model(x)).norm() for each in (plain, calibrated)]
    assert errors[1] < 0.7 * errors[0] and calibrated.training


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_training_moves_the_latent_and_rounds_it_by_the_first_scales(mode):
    model, x = network(), torch.randn(5, 64)
    ours = copy.deepcopy(quantize(on_device(model), trainable=True))
    scales, run = ck.to_host(ours[0].packed.scales), running(ours, mode)
    optimizer = torch.optim.SGD(ours.parameters(), 0.002)
    for _ in range(3):
        model[0].bias.data = ours[0].bias.detach().cpu()
        expected = rounded(model, ours)
        expected(x).sum().backward()
        optimizer.zero_grad()
        run(x.to("opencl")).sum().backward()
        assert_same([ours[n].latent.grad for n in (0, 2)], [expected[n].weight.grad for n in (0, 2)])
        optimizer.step()
        latent, steps = ours[0].latent.detach().cpu().numpy(), scales.repeat(32, 1)
        codes = (latent / steps).round().clip(-8, 7)
        assert (ck.to_host(ours[0].packed.dequantize()) == codes * steps).all()
        model[0].weight.data, model[2].weight.data = (ours[n].latent.detach().cpu() for n in (0, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quantize(network()), r"0 is on cpu; call model.to\('opencl'\)"),
        (lambda: quantize(on_device(network()), "int3"), "format is 'int3'"),
        (lambda: quantize(on_device(network()), group_size=6), "group_size is 6"),
        (lambda: quantize(on_device(network()), skip="head"), "skip has 'head'"),
        (lambda: quantize(on_device(network()), calibration=[]), "calibration is empty"),
        (lambda: quantize(on_device(network()[0])), "a lone layer"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ck.InvalidProblemError, match=message):
        call()


def test_bad_inputs_of_a_layer_are_named():
    model = quantize(on_device(network()))
    with pytest.raises(RuntimeError, match=r"expected floats, \[..., 64\]"):
        model(torch.ones(2, 63).to("opencl"))
    with pytest.raises(RuntimeError, match="runs only on 'opencl'"):
        model.cpu()(torch.ones(2, 64))


def test_hooks_and_attributes_are_kept():
    model, x, seen = on_device(network()), torch.randn(5, 64).to("opencl").requires_grad_(), []
    model[2].register_buffer("shift", torch.tensor(10.0))
    model[2].note = "mine"
    handles = [
        model[2].register_forward_hook(lambda layer, inputs, y: y + layer.shift),
        model[0].register_forward_pre_hook(lambda *_: seen.append("before"), with_kwargs=True),
        model[0].register_full_backward_hook(lambda *_: seen.append("backward")),
        model[0].register_load_state_dict_pre_hook(lambda layer, *_: seen.append(type(layer))),
    ]
    hooked = quantize(model)(x)
    hooked.sum().backward()
    model.load_state_dict(model.state_dict())
    for handle in handles:
        handle.remove()
    assert_same(hooked, model(x) + 10)
    assert (seen, model[2].note) == (["before", "backward", QuantizedLinear], "mine")


def test_a_layer_whose_forward_was_replaced_is_left():
    model = on_device(network())
    model[0].forward = torch.neg
    assert [type(layer) for layer in quantize(model)[::2]] == [nn.Linear, QuantizedLinear]


@pytest.mark.parametrize(
    ("format", "start"),
    [
        ("int4", 0),
        ("int4", 1e-7),
        ("int8", 0),
        *(pytest.param(name, 0, marks=pytest.mark.slow) for name in ("nf4", "mxfp4")),
    ],
)
def test_weights_that_start_at_zero_learn(format, start):
    model, x = nn.Sequential(nn.Linear(64, 32, bias=False)), torch.randn(256, 64).to("opencl")
    target = x @ model[0].weight.detach().T.to("opencl")
    model[0].weight.data[1:] *= start
    ours = quantize(on_device(model), format, trainable=True)
    scales, optimizer, losses = ck.to_host(ours[0].packed.scales), torch.optim.SGD(ours.parameters(), 4), []
    for _ in range(15):
        optimizer.zero_grad()
        losses.append(nn.functional.mse_loss(ours(x), target))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.05 * losses[0]
    assert (ck.to_host(ours[0].packed.scales)[0] == scales[0]).all()


def test_a_model_pickled_by_version_0_1_opens(tmp_path):
    model, x = quantize(on_device(network()), trainable=True), torch.randn(5, 64).to("opencl")
    y = model(x).detach()
    for layer in model[::2]:
        layer._buffers = {"weight": layer.data}
        layer.layout = json.dumps(packed.description(layer.layout))
        del layer.shape
    data = pickle.dumps((model, x, y, torch.Generator("opencl").manual_seed(3)), protocol=2)
    data = data.replace(b"torch.quantization.layers", b"torch.layers")
    assert data.count(b"ctorch\nGenerator") == data.count(b"clkern.torch.layers") == 1
    (path := tmp_path / "old.pkl").write_bytes(data.replace(b"ctorch\nGenerator", b"cclkern.torch.patches\nGenerator"))
    done = run_python(f"""
        import pickle
        model, x, y, generator = pickle.load(open({str(path)!r}, "rb"))
        assert model(x).equal(y) and generator.initial_seed() == 3 and generator.device == x.device
    """)
    assert done.returncode == 0, done.stderr


def test_a_layer_from_a_device_that_packs_in_another_order_is_packed_again(monkeypatch):
    model, x = quantize(on_device(network())), torch.randn(5, 64).to("opencl")
    expected, state, own = model(x), model.state_dict(), packed._layout
    with monkeypatch.context() as patch:
        patch.setattr(packed, "_layout", lambda *given: own(*given)._replace(lanes=4, panel=16))
        model.load_state_dict(state)
    with pytest.raises(RuntimeError, match="packed for another device"):
        model(x)
    assert_same(model.state_dict(), state, 0)
    assert_same([pickle.loads(pickle.dumps(model))(x), model.to("opencl")(x)], [expected] * 2, 0)


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_a_latent_that_is_changed_by_hand_is_rounded_again(mode):
    model, x = quantize(on_device(network()), trainable=True), torch.randn(5, 64).to("opencl")
    run = running(model, mode)
    assert run(x).any()
    model[2].latent.data.zero_()
    assert not run(x).any()
    model[2].latent.data = torch.ones(32, 32, device="opencl")
    assert model.state_dict()["2.codes"].ne(0x88).all()  # 8 is the code of zero
