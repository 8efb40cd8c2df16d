"""Runs PyTorch's own operator samples on the device, against the CPU, and prints the counts.

python -m tests.torch.samples [--samples N] [--gradients] [--dtype float32] [--log FILE] [PATTERN ...]
"""

import argparse
import fnmatch
import json
import random
import re
import warnings
from collections import Counter
from itertools import islice
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

import clkern.torch

# An operator gets the outcome of its worst sample. It is untried if it has no sample that the CPU accepts.
OUTCOMES = ["untried", "no fallback", "fallback", "unlisted fallback", "raises", "wrong", "crashes"]
PASSING = ("no fallback", "fallback")
# The ATen operators that may run on the CPU for a sample that has elements. Any other that does has a broken lowering.
MAY_FALL_BACK = """_batch_norm_with_update _histogramdd_bin_edges _histogramdd_from_bin_cts
    _histogramdd_from_bin_tensors _pdist_forward adaptive_max_pool2d adaptive_max_pool3d avg_pool2d avg_pool3d
    fractional_max_pool2d fractional_max_pool3d frexp hash_tensor histc histogram mode multilabel_margin_loss_forward
    nextafter nonzero_static rrelu_with_noise searchsorted segment_reduce unique_consecutive unique_dim"""
MAY_FALL_BACK += " native_layer_norm _fused_rms_norm"  # for a negative eps; test_models runs both with no fallback

# Linear algebra, FFT, sparse, complex and special functions, and what only CUDA has.
LEFT_OUT = re.compile(
    r"(linalg|fft|sparse|special|jiterator|cholesky|lu|svd|polygamma)(\b|_).*|bmm\.triton.*|to_sparse|geqrf|ormqr|qr"
    r"|pinverse|logdet|matrix_exp|triangular_solve|pca_lowrank|norm\.nuc|stft|complex|polar|view_as_complex|cfloat"
    r"|cdouble|chalf|digamma|igammac?|i0|erfinv|signal\.windows\.kaiser"
)
# Only their types and shapes are compared.
UNSET_OR_RANDOM = re.compile(
    r".*empty.*|resize_.*|rand.*|normal.*|uniform|cauchy|exponential|geometric|log_normal|bernoulli|multinomial"
    r"|.*dropout(\dd|\.with_train)?|.*\.rrelu|.*fractional_max_pool.*"
)
TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float32: 1e-4, torch.float64: 1e-7}


def operators(dtype=torch.float32):
    return [op for op in op_db if dtype in op.supported_dtypes("cpu") and not LEFT_OUT.fullmatch(op.full_name)]


def copied(arguments, device):
    """With each tensor's whole storage, so that its strides and its offset are tried too."""

    def copy(value):
        if isinstance(value, (str, torch.device)) and str(value) == "cpu":
            return device
        if not isinstance(value, torch.Tensor):
            return value
        whole = torch.empty(0, dtype=value.dtype).set_(value.untyped_storage()).to(device, copy=True)
        view = whole.as_strided(value.shape, value.stride(), value.storage_offset())
        return view.detach().requires_grad_(value.requires_grad)

    return tree_map(copy, arguments)


def results(op, sample, device):
    """Its results, then the gradients of a weighted sum of them."""
    first, args, kwargs = copied((sample.input, sample.args, sample.kwargs), device)
    if op.name == "tensor_split":
        args = sample.args  # PyTorch wants these indices on the CPU
    values = tree_leaves(op(first, *args, **kwargs))
    outputs = [value for value in values if isinstance(value, torch.Tensor) and value.requires_grad]
    inputs = [leaf for leaf in tree_leaves((first, args, kwargs)) if getattr(leaf, "requires_grad", False)]
    if outputs and inputs:
        weights = [torch.arange(y.numel()).cos().view(y.shape).to(y.dtype).to(y.device) for y in outputs]
        values += torch.autograd.grad(outputs, inputs, weights, allow_unused=True)
    return tree_map(lambda value: value.detach().cpu() if isinstance(value, torch.Tensor) else value, values)


def compare(op, sample, found, expected):
    drops = sample.kwargs.get("dropout_p") or (op.name.endswith("multi_head_attention_forward") and sample.args[9])
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs, f"{ours} is not {theirs}"
        elif drops or UNSET_OR_RANDOM.fullmatch(op.full_name):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        elif tolerance := TOLERANCES.get(theirs.dtype):
            typical = theirs[theirs.isfinite()].double().abs().mean().nan_to_num().item()
            torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance * max(typical, 0.1), equal_nan=True)
        else:
            torch.testing.assert_close(ours, theirs)


def try_sample(op, sample):
    """An outcome and its reason. A sample that the CPU refuses is untried."""
    try:
        expected = results(op, sample, "cpu")
    except Exception:
        return "untried", ""
    clkern.torch.fallbacks().clear()
    try:
        for _ in range(2):  # the second call replays the first one's launches
            found = results(op, sample, "opencl")
            try:
                compare(op, sample, found, expected)
            except AssertionError as error:
                return "wrong", f"{error} for {sample.summary()}"
    except Exception as error:
        return "raises", f"{error!r} for {sample.summary()}"
    names = sorted(name.removeprefix("aten.") for name in clkern.torch.fallbacks())
    unlisted = [name for name in names if {name, name.split(".")[0]}.isdisjoint(MAY_FALL_BACK.split())]
    tensors = [leaf for leaf in tree_leaves((sample.input, sample.args)) if isinstance(leaf, torch.Tensor)]
    if unlisted and all(tensor.numel() for tensor in tensors):
        return "unlisted fallback", " ".join(unlisted)
    return "fallback" if names else "no fallback", " ".join(names)


def try_operator(op, count, dtype=torch.float32, gradients=False, seed=0):
    torch.manual_seed(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = list(op.sample_inputs("cpu", dtype, requires_grad=gradients and op.supports_autograd))
        random.Random(seed).shuffle(samples)
        tried = (try_sample(op, sample) for sample in samples)
        outcomes = list(islice((outcome for outcome in tried if outcome[0] != "untried"), count))
    return max(
        outcomes, key=lambda outcome: OUTCOMES.index(outcome[0]), default=("untried", "no sample runs on the CPU")
    )


def main():
    parser = argparse.ArgumentParser("python -m tests.torch.samples", description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"], help="operators, such as 'nn.functional.*'")
    parser.add_argument("--samples", type=int, default=4, help="for each operator, drawn from all that it has")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name), default=torch.float32)
    parser.add_argument("--gradients", action="store_true", help="also compare the gradients")
    parser.add_argument("--log", type=Path, help="keeps the outcomes, so that a run that was cut off goes on")
    options = parser.parse_args()
    torch.set_num_threads(1)
    log = json.loads(options.log.read_text()) if options.log and options.log.exists() else {}

    def note(name, outcome):
        log[name] = outcome
        if options.log:
            options.log.write_text(json.dumps(log, indent=0))

    chosen = [op for op in operators(options.dtype) if any(fnmatch.fnmatch(op.full_name, p) for p in options.patterns)]
    for op in chosen:
        if op.full_name not in log:
            note(op.full_name, ("crashes", "the process ended here"))
            note(op.full_name, try_operator(op, options.samples, options.dtype, options.gradients, options.seed))
        outcome, reason = log[op.full_name]
        if reason:
            print(f"{op.full_name}: {outcome}: {' '.join(reason.split())[:500]}", flush=True)
    counts = Counter(log[op.full_name][0] for op in chosen)
    print(f"\n{len(chosen)} operators")
    for outcome in OUTCOMES:
        print(f"{outcome:18}{counts[outcome]:5}{counts[outcome] / max(1, len(chosen)):8.1%}")
    return int(any(count for outcome, count in counts.items() if outcome not in (*PASSING, "untried")))


if __name__ == "__main__":
    raise SystemExit(main())
