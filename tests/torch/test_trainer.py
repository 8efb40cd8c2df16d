"""Transformers' `Trainer`, with no variable set."""

import sys
from concurrent.futures import ThreadPoolExecutor

import peft
import pytest
import torch
import transformers as hf

from clkern.device import POCL
from clkern.torch import QuantizationConfig, quantize
from tests.support import run_python
from tests.torch import models

slow = pytest.mark.slow


def trained(model, folder, resume=None, **options):
    """The trainer, and the loss of each of six steps."""
    rows = torch.randint(3, models.WORDS, (8, 8), generator=torch.Generator().manual_seed(0))
    steps = {"max_steps": 6, "save_steps": 3, "logging_steps": 1, "per_device_train_batch_size": 2}
    arguments = hf.TrainingArguments(folder, learning_rate=0.003, disable_tqdm=True, **steps, **options)
    data = [{"input_ids": row, "labels": row} for row in rows]
    trainer = hf.Trainer(model, arguments, train_dataset=data, eval_dataset=data)
    trainer.train(resume_from_checkpoint=resume)
    return trainer, [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def gpt2(dropout=0.1):
    torch.manual_seed(0)
    rates = dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], dropout)
    return hf.GPT2LMHeadModel(hf.GPT2Config(**models.GPT2, **rates))


@pytest.mark.parametrize("options", [{}, pytest.param({"torch_compile": True}, marks=slow)])
def test_it_trains_on_the_device_as_on_the_cpu(options, tmp_path):
    on_cpu, expected = trained(gpt2(dropout=0), tmp_path, use_cpu=True)
    cpu_loss = on_cpu.evaluate()["eval_loss"]
    ours, found = trained(gpt2(dropout=0), tmp_path, **options)
    assert (on_cpu.model.device.type, ours.model.device.type) == ("cpu", "opencl")
    assert [*found, ours.evaluate()["eval_loss"]] == pytest.approx([*expected, cpu_loss], rel=1e-4)


@pytest.mark.parametrize(
    ("precision", "dtype"), [("bf16", torch.bfloat16), pytest.param("fp16", torch.float16, marks=slow)]
)
def test_a_resume_in_16_bits_repeats_the_whole_run(precision, dtype, tmp_path):
    model, seen = gpt2(), set()
    model.lm_head.register_forward_hook(lambda layer, inputs, y: seen.add(y.dtype))
    _, whole = trained(model, tmp_path, **{precision: True})
    _, resumed = trained(gpt2(), tmp_path, str(tmp_path / "checkpoint-3"), **{precision: True})
    assert resumed == whole and len(whole) == 6 and seen == {dtype}


def with_adapters(folder):
    gpt2().save_pretrained(folder)
    model = hf.AutoModelForCausalLM.from_pretrained(folder, quantization_config=QuantizationConfig())
    return peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules="all-linear", task_type="CAUSAL_LM"))


@pytest.mark.parametrize("make", [with_adapters, lambda _: quantize(gpt2().to("opencl"), trainable=True)])
def test_a_quantized_model_resumes(make, tmp_path):
    _, whole = trained(make(tmp_path / "floats"), tmp_path)
    _, resumed = trained(make(tmp_path / "floats"), tmp_path, str(tmp_path / "checkpoint-3"))
    assert resumed == whole and len(whole) == 6


@slow
@pytest.mark.parametrize("imports", ["{0}; {1}", "{1}; {0}"])
def test_the_order_of_imports_does_not_matter(imports, tmp_path):
    imports = imports.format("import clkern.torch", "from transformers import Trainer, TrainingArguments")
    done = run_python(f"{imports}; print(TrainingArguments({str(tmp_path)!r}, bf16=True).device)")
    assert done.stdout.strip() == "opencl:0", done.stderr


@slow
def test_two_processes_train_one_model(queue, tmp_path):
    """They meet through a file and talk on the loopback address. The variables are those that torchrun sets."""
    if queue.device.platform.name != POCL:
        pytest.skip("only PoCL can be told to list two devices")
    code = f"""
        import os
        from tests.torch.test_lightning import fitted
        from tests.torch.test_trainer import *

        rank, folder = int(os.environ["RANK"]), {str(tmp_path)!r}
        torch.distributed.init_process_group("gloo", f"file://{{folder}}/meeting", rank=rank, world_size=2)
        trainer, losses = trained(gpt2(), folder)
        assert trainer.model.device == torch.device("opencl", rank) and trainer.args.world_size == 2
        assert trained(gpt2(), folder, f"{{folder}}/checkpoint-3")[1] == losses
        module, _ = fitted(folder, devices=2)
        assert module.seen == {{("opencl", torch.float32)}}
        print("sums:", trainer.model.lm_head.weight.sum().item(), module.network[0].weight.sum().item())
    """
    shared = {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "OMP_NUM_THREADS": 1}
    shared |= {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "POCL_DEVICES": "pthread pthread"}
    with ThreadPoolExecutor(2) as threads:
        both = [*threads.map(lambda n: run_python(code, timeout=900, RANK=n, LOCAL_RANK=n, **shared), (0, 1))]
    assert [done.returncode for done in both] == [0, 0], "\n".join(done.stderr for done in both)
    assert len({done.stdout.rpartition("sums:")[2] for done in both}) == 1
