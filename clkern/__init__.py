"""Tuned machine-learning kernels for any OpenCL device, on plain pyopencl arrays."""

from clkern.calls.arithmetic import arithmetic
from clkern.calls.cache import clear_caches
from clkern.calls.custom import define_op
from clkern.calls.plan import Plan, plan
from clkern.calls.tuning import autotune, import_records, tune
from clkern.errors import BuildError, ClkernError, InvalidProblemError, NoDeviceError, UnsupportedError
from clkern.graphs.graph import Graph, capture
from clkern.ops.adamw import adamw_step
from clkern.ops.attention import attention, attention_backward
from clkern.ops.batch_norm import batch_norm, batch_norm_backward
from clkern.ops.conv import conv, conv_backward_input, conv_transpose, pack_filter
from clkern.ops.conv_weight_gradient import conv_backward_weight
from clkern.ops.ctc import ctc_loss, ctc_loss_backward
from clkern.ops.cumsum import cumsum
from clkern.ops.delta_rule import gated_delta_rule
from clkern.ops.elementwise import copy, elementwise
from clkern.ops.embedding import embedding
from clkern.ops.exchange import export_weight, import_weight
from clkern.ops.experts import expert_linear, expert_linear_backward_input
from clkern.ops.grid_sample import grid_sample, grid_sample_backward_grid, grid_sample_backward_input
from clkern.ops.indexing import put_along_axis, take, take_along_axis
from clkern.ops.norm import group_norm, instance_norm, layer_norm, rms_norm
from clkern.ops.norm_backward import group_norm_backward, layer_norm_backward, rms_norm_backward
from clkern.ops.pack import pack_weight, q4gsw_requant, requantize
from clkern.ops.pool import avg_pool, avg_pool_backward, max_pool, max_pool_backward
from clkern.ops.products import linear, linear_backward_input, matmul, quantized_matmul
from clkern.ops.quantization import dequantize, quantize
from clkern.ops.recurrent import recurrent, recurrent_backward
from clkern.ops.reduce import reduce
from clkern.ops.resize import resize, resize_backward
from clkern.ops.rope import rope
from clkern.ops.softmax import cross_entropy, log_softmax, softmax
from clkern.ops.sorting import sample, sort, top_k
from clkern.ops.triangular import solve_triangular
from clkern.profiling.profile import Profile, profile
from clkern.runtime.devices.listing import default_queue
from clkern.runtime.transfer import synchronize, to_device, to_host
from clkern.tuner.search import TuneResult
from clkern.weights.files import load_weights, save_weights
from clkern.weights.filter import PackedFilter
from clkern.weights.gguf import GgufReader, load_gguf
from clkern.weights.weight import PackedWeight

__version__ = "0.1.0"

__all__ = [
    "BuildError",
    "ClkernError",
    "GgufReader",
    "Graph",
    "InvalidProblemError",
    "NoDeviceError",
    "PackedFilter",
    "PackedWeight",
    "Plan",
    "Profile",
    "TuneResult",
    "UnsupportedError",
    "adamw_step",
    "arithmetic",
    "attention",
    "attention_backward",
    "autotune",
    "avg_pool",
    "avg_pool_backward",
    "batch_norm",
    "batch_norm_backward",
    "capture",
    "clear_caches",
    "conv",
    "conv_backward_input",
    "conv_backward_weight",
    "conv_transpose",
    "copy",
    "cross_entropy",
    "ctc_loss",
    "ctc_loss_backward",
    "cumsum",
    "default_queue",
    "define_op",
    "dequantize",
    "elementwise",
    "embedding",
    "expert_linear",
    "expert_linear_backward_input",
    "export_weight",
    "gated_delta_rule",
    "grid_sample",
    "grid_sample_backward_grid",
    "grid_sample_backward_input",
    "group_norm",
    "group_norm_backward",
    "import_records",
    "import_weight",
    "instance_norm",
    "layer_norm",
    "layer_norm_backward",
    "linear",
    "linear_backward_input",
    "load_gguf",
    "load_weights",
    "log_softmax",
    "matmul",
    "max_pool",
    "max_pool_backward",
    "pack_filter",
    "pack_weight",
    "plan",
    "profile",
    "put_along_axis",
    "q4gsw_requant",
    "quantize",
    "quantized_matmul",
    "recurrent",
    "recurrent_backward",
    "reduce",
    "requantize",
    "resize",
    "resize_backward",
    "rms_norm",
    "rms_norm_backward",
    "rope",
    "sample",
    "save_weights",
    "softmax",
    "solve_triangular",
    "sort",
    "synchronize",
    "take",
    "take_along_axis",
    "to_device",
    "to_host",
    "top_k",
    "tune",
]
