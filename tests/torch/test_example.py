"""The example, and the manual's samples that need PyTorch."""

import shutil
import subprocess
import wave

import numpy as np
import pytest
import torch

from examples import transformers_on_opencl as example
from tests.test_docs import PAGES, samples
from tests.torch.support import assert_same


@pytest.mark.parametrize("page", [page for page in PAGES if samples(page, torch=True)], ids=lambda page: page.name)
def test_the_samples_of_a_page_run_in_order(page):
    names = {}
    for sample in samples(page, torch=True):
        exec(compile(sample, str(page), "exec"), names)
    assert any(isinstance(value, torch.Tensor) and value.device.type == "opencl" for value in names.values())


def test_speech_is_mixed_down_and_resampled(tmp_path):
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate) / rate) / 2

    with wave.open(str(tmp_path / "tone.wav"), "wb") as file:
        file.setparams((2, 2, 44_100, 0, "NONE", ""))
        file.writeframes((tone(44_100).repeat(2) * 2**15).astype("<i2").tobytes())
    np.testing.assert_allclose(example.read_speech(tmp_path / "tone.wav"), tone(16_000), atol=1e-4)


@pytest.mark.slow
def test_embeddings_match_the_cpus():
    sentences = ["A cat sleeps.", "The kitten is napping on the sofa.", "Rates rose."]
    assert_same(example.embed(sentences), example.embed(sentences, device="cpu"))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng to make speech")
def test_a_transcript_matches_the_cpus(tmp_path):
    subprocess.run(["espeak-ng", "-s", "140", "-w", tmp_path / "speech.wav", "The weather is nice today."], check=True)
    speech = example.read_speech(tmp_path / "speech.wav")
    text = example.transcribe(speech)
    assert "today" in text  # the tiny model mishears the rest of this voice, on the CPU too
    assert text == example.transcribe(speech, device="cpu")
