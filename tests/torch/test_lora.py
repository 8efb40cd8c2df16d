"""examples/lora.py, on a tiny model that learns a short text by heart."""

import re
import runpy
import sys

import peft
import pytest
import tokenizers
import torch
import transformers as hf

import clkern.torch
from tests.support import ROOT
from tests.torch import models


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    models.llama()[0].save_pretrained(tmp_path / "model")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(models.WORDS)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    hf.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path / "model")
    (tmp_path / "text").write_text("w3 w9 w4 w20\r\n" * 40, "utf-8-sig")
    monkeypatch.chdir(tmp_path)

    def run(*flags, kind="held-out"):
        monkeypatch.setattr(sys, "argv", ["lora.py", "--model", "model", "--length", "16", "--steps", "10", *flags])
        runpy.run_path(str(ROOT / "examples" / "lora.py"), run_name="__main__")
        return [float(loss) for loss in re.findall(rf"{kind} loss.* (\S+)", capsys.readouterr().out)]

    return run


def test_adapters_lower_the_held_out_loss_and_open_again(run):
    _, rounded, trained = run("text", "--lr", "0.02", "--eager")
    base = clkern.torch.quantize(hf.AutoModelForCausalLM.from_pretrained("model").to("opencl"))
    ids = hf.AutoTokenizer.from_pretrained("model")("w3 w9 w4 w20 " * 4, return_tensors="pt").input_ids.to("opencl")
    loss = peft.PeftModel.from_pretrained(base, "adapter")(input_ids=ids, labels=ids).loss
    assert loss.item() == pytest.approx(trained, abs=1e-3) and trained < rounded - 0.1


@pytest.mark.parametrize("flags", [["--eager"], pytest.param([], marks=pytest.mark.slow)])
def test_the_rounded_weights_learn_to_imitate_the_floats(run, flags):
    first, *_, last = run("text", "--method", "qat", "--lr", "0.0001", "--steps", "40", *flags, kind="training")
    assert last < 0.7 * first
    assert "lm_head.codes" in torch.load("adapter/model.pt", map_location="cpu")


@pytest.mark.parametrize(("flags", "message"), [(["none"], "none"), (["text", "--length", "99"], "has 160 tokens")])
def test_a_bad_text_is_named(run, flags, message):
    with pytest.raises(SystemExit, match=message):
        run(*flags)
