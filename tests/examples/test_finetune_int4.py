import re

import numpy as np
import pytest

from clkern import to_device, to_host
from clkern.reference.adamw import adamw_step
from examples import finetune_int4
from tests.support import assert_close


def rounded(latent, scales):
    """What 4-bit codes hold of `latent`, with a scale for each element."""
    return np.clip(np.rint(latent / scales), -8, 7).astype(np.float64) * scales


def scales_of(latent):
    groups = np.split(latent, range(32, latent.shape[1], 32), axis=1)
    peaks = [np.take_along_axis(group, np.abs(group).argmax(axis=1, keepdims=True), axis=1) for group in groups]
    return np.repeat(np.hstack(peaks) / np.float32(-8), 32, axis=1)[:, : latent.shape[1]]


def test_one_step_against_numpy(queue, rng):
    latents = [rng.normal(0, 0.2, shape).astype(np.float32) for shape in [(40, 64), (10, 40)]]
    biases = [rng.normal(0, 0.2, len(latent)).astype(np.float32) for latent in latents]
    x, labels = rng.random((23, 64), np.float32), rng.integers(0, 10, 23)
    pairs = [(to_device(latent, queue), to_device(bias, queue)) for latent, bias in zip(latents, biases, strict=True)]
    network = finetune_int4.Network(pairs, four_bit=True)

    loss = network.step(to_device(x, queue), to_device(labels, queue), lr=0.02)

    first, second = (rounded(latent, scales_of(latent)) for latent in latents)
    hidden = np.maximum(x @ first.T + biases[0], 0)
    chances = np.exp(hidden @ second.T + biases[1])
    chances /= chances.sum(axis=1, keepdims=True)
    assert_close(loss, -np.log(chances[np.arange(23), labels]).mean())
    dlogits = (chances - np.eye(10)[labels]) / 23
    dhidden = dlogits @ second * (hidden > 0)

    for layer, latent, bias, seen, dy in zip(
        network.layers, latents, biases, [x, hidden], [dhidden, dlogits], strict=True
    ):
        for parameter, before, grad in [(layer.latent, latent, dy.T @ seen), (layer.bias, bias, dy.sum(axis=0))]:
            assert_close(parameter.grad, grad)
            expected = adamw_step(before, grad, 0 * grad, 0 * grad, step=1, lr=0.02)
            for got, wanted in zip((parameter.value, parameter.m, parameter.v), expected, strict=True):
                assert_close(got, wanted)
        # The codes follow the new latent, under the old scales.
        held = rounded(to_host(layer.latent.value), scales_of(latent))
        assert (held != rounded(latent, scales_of(latent))).any()
        assert_close(layer.weight.dequantize(), held)


@pytest.mark.slow
def test_training_through_four_bits_recovers_what_rounding_lost(tmp_path, capsys):
    pytest.importorskip("sklearn")
    pytest.importorskip("matplotlib")
    finetune_int4.main(["--plot", str(tmp_path / "loss.png")])
    rows = re.findall(r"([\d.]+)% +([\d.]+)$", capsys.readouterr().out, re.MULTILINE)
    (in_float, _), (_, rounded_loss), (trained, trained_loss) = np.array(rows, float)
    assert min(in_float, trained) > 95
    assert trained_loss < rounded_loss
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")
