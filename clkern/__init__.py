"""Tuned machine-learning kernels for any OpenCL device, on plain pyopencl arrays."""

from clkern.errors import BuildError, ClkernError, InvalidProblemError, NoDeviceError, UnsupportedError
from clkern.ops.adamw import adamw_step
from clkern.ops.conv import conv
from clkern.ops.dispatch import clear_caches
from clkern.ops.elementwise import copy, elementwise
from clkern.ops.exchange import export_weight, import_weight
from clkern.ops.filter import PackedFilter, pack_filter
from clkern.ops.norm import group_norm, instance_norm, layer_norm, rms_norm
from clkern.ops.norm_backward import group_norm_backward, layer_norm_backward, rms_norm_backward
from clkern.ops.packing import pack_weight, q4gsw_requant, requantize
from clkern.ops.plan import Plan, plan
from clkern.ops.pool import avg_pool, max_pool
from clkern.ops.products import linear, linear_backward_input, matmul, quantized_matmul
from clkern.ops.quantization import dequantize, quantize
from clkern.ops.reduce import reduce
from clkern.ops.softmax import cross_entropy, softmax
from clkern.ops.transformer import attention, rope
from clkern.ops.tuning import autotune, tune
from clkern.ops.weight import PackedWeight, embedding
from clkern.ops.weight_files import load_weights, save_weights
from clkern.runtime.devices import default_queue
from clkern.tuner.search import TuneResult

__version__ = "0.1.0"

__all__ = [
    "BuildError",
    "ClkernError",
    "InvalidProblemError",
    "NoDeviceError",
    "PackedFilter",
    "PackedWeight",
    "Plan",
    "TuneResult",
    "UnsupportedError",
    "adamw_step",
    "attention",
    "autotune",
    "avg_pool",
    "clear_caches",
    "conv",
    "copy",
    "cross_entropy",
    "default_queue",
    "dequantize",
    "elementwise",
    "embedding",
    "export_weight",
    "group_norm",
    "group_norm_backward",
    "import_weight",
    "instance_norm",
    "layer_norm",
    "layer_norm_backward",
    "linear",
    "linear_backward_input",
    "load_weights",
    "matmul",
    "max_pool",
    "pack_filter",
    "pack_weight",
    "plan",
    "q4gsw_requant",
    "quantize",
    "quantized_matmul",
    "reduce",
    "requantize",
    "rms_norm",
    "rms_norm_backward",
    "rope",
    "save_weights",
    "softmax",
    "tune",
]
