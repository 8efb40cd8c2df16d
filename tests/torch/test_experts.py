"""`_grouped_mm`, alone and in Transformers' mixtures of experts."""

import pytest
import torch

import clkern as ck
from tests.torch.support import assert_same, compiled, gradients, on_device, with_gradients

ENDS = torch.tensor([8, 8, 12, 24], dtype=torch.int32)  # the second expert has no rows
FORMS = {
    "rows by experts": ((24, 16), (4, 16, 8), ENDS),
    "experts by columns": ((4, 8, 16), (16, 24), ENDS),
    "runs of K": ((8, 24), (24, 16), ENDS),
    "two stacks": ((4, 8, 16), (4, 16, 8), None),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_and_its_gradients(form):
    *shapes, ends = FORMS[form]
    inputs = *(torch.randn(shape, requires_grad=True) for shape in shapes), ends
    assert_same(with_gradients(torch._grouped_mm, *on_device(inputs)), with_gradients(torch._grouped_mm, *inputs))


def test_compiled_in_bfloat16_with_transposed_weights():
    def layer(x, weight, ends):
        return torch._grouped_mm(x, weight.mT, ends)

    inputs = *(torch.randn(shape).bfloat16().requires_grad_() for shape in ((24, 16), (4, 8, 16))), ENDS
    assert_same(with_gradients(compiled(layer), *on_device(inputs)), with_gradients(layer, *inputs), 2e-2)


def test_a_graph_follows_the_routing_and_rows_past_the_last_end_are_zero():
    host = torch.randn(24, 16), torch.randn(4, 16, 8), ENDS
    x, weight, ends = on_device(host)
    with ck.capture() as step:
        y = torch._grouped_mm(x, weight, ends)
    ends.copy_(fewer := torch.tensor([0, 5, 9, 20], dtype=torch.int32))
    step()
    assert_same(y[:20], torch._grouped_mm(*host[:2], fewer)[:20])
    assert not y[20:].any()
    assert torch._grouped_mm(x[:0], weight, ends * 0).shape == (0, 8)


@pytest.mark.parametrize(("ends", "message"), [(ENDS[:3], "batch sizes"), (ENDS.long(), "int32"), (None, "offsets")])
def test_errors_are_pytorchs(ends, message):
    with pytest.raises(RuntimeError, match=message):
        torch._grouped_mm(*on_device((torch.ones(24, 16), torch.ones(4, 16, 8), ends)))


@pytest.mark.slow
def test_a_mixture_trains():
    hf = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = hf.MixtralConfig(vocab_size=64, num_hidden_layers=1, experts_implementation="grouped_mm", **sizes)
    model, ids = hf.MixtralForCausalLM(config), torch.randint(64, (2, 9))
    results = []
    for each, tokens in (on_device(model), on_device(ids)), (model, ids):
        (loss := each(tokens, labels=tokens).loss).backward()
        results.append([loss, gradients(each)])
    assert_same(*results)
