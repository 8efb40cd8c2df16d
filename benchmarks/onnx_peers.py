"""A PyTorch model in ONNX Runtime and OpenVINO. Its file has the inputs' exact sizes, which lets both do their best."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

Inputs = dict[str, Any]


def exported(model: Any, inputs: Inputs, folder: Path) -> Path:
    import torch

    path = folder / "float32.onnx"
    torch.onnx.export(model, (), path, kwargs=inputs, input_names=[*inputs], external_data=False, verbose=False)
    return path


def dynamically_quantized(path: Path) -> Path:
    """Its products have int8 weights, and quantize their activations on each call."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(path)
    del model.graph.value_info[:]  # the quantizer transposes some weights, and then finds their shapes wrong
    quantized = path.with_stem("int8")
    quantize_dynamic(model, quantized, op_types_to_quantize=["MatMul"], per_channel=True)
    return quantized


def onnx_runtime(path: Path, inputs: Inputs) -> Callable[[], Any]:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = os.cpu_count() or 0
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    return lambda: session.run(None, arrays)[0]


def open_vino(path: Path, inputs: Inputs) -> Callable[[], Any]:
    """Without the hint on precision, it would compute in bfloat16 wherever the processor can."""
    import openvino

    hints = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": os.cpu_count()}
    request = openvino.Core().compile_model(path, "CPU", hints).create_infer_request()
    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    return lambda: request.infer(arrays, share_inputs=True, share_outputs=True)[0]
