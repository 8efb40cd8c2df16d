"""`torch.autocast("opencl")`, by the rules that PyTorch has for CUDA."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

from clkern.torch.aten.schemas import mapped, named, tensors_in, written
from clkern.torch.compat.private_api import NAME, Op, every_namespace, library, overloads, untraced, without_autocast

# As in ATen/autocast_mode.h. A name stands for all its overloads.
NARROW = """_convolution _scaled_dot_product_flash_attention _thnn_fused_gru_cell _thnn_fused_lstm_cell addbmm addmm
    addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d
    convolution einsum gru_cell linalg_multi_dot linalg_vecdot linear lstm_cell matmul mm mv prelu rnn_relu_cell
    rnn_tanh_cell scaled_dot_product_attention"""
FLOAT32 = """_upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss
    cosine_similarity cumprod cumsum dist erfinv exp expm1 frobenius_norm group_norm hinge_embedding_loss huber_loss
    kl_div l1_loss layer_norm linalg_matrix_norm linalg_vector_norm log log10 log1p log2 log_softmax logsumexp
    margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss native_layer_norm nll_loss nll_loss2d norm
    nuclear_norm pdist poisson_nll_loss pow prod reciprocal renorm rms_norm rsqrt sinh smooth_l1_loss soft_margin_loss
    softmax softplus sum tan triplet_margin_loss upsample_bicubic2d upsample_bilinear2d upsample_linear1d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d"""
WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"
# CUDA refuses the first under autocast, and reaches float32 in the second through its pieces, which are fused here.
_ALSO_FLOAT32 = "binary_cross_entropy cross_entropy_loss"
_ALSO_NARROW = "gru lstm rnn_relu rnn_tanh"  # CUDA narrows these on their way to cuDNN


def _is_eligible(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.dtype is not torch.float64 and tensor.device.type == NAME


def _widest(arguments: Any) -> torch.dtype:
    types = [tensor.dtype for tensor in tensors_in(arguments) if _is_eligible(tensor)]
    return reduce(torch.promote_types, types, torch.get_autocast_dtype(NAME))


def _casting(op: Op, choose: Callable[[Any], torch.dtype]) -> Callable[..., Any]:
    @untraced
    def kernel(*args: Any, **kwargs: Any) -> Any:
        with without_autocast():
            if named(op, args, kwargs).get("dtype") is None:
                dtype = choose((args, kwargs))
                args, kwargs = mapped(lambda t: t.to(dtype) if _is_eligible(t) else t, (args, kwargs))
            return op(*args, **kwargs)

    return kernel


def register() -> None:
    rules: dict[str, Callable[[Any], torch.dtype]] = {
        f"{NARROW} {_ALSO_NARROW}": lambda arguments: torch.get_autocast_dtype(NAME),
        f"{FLOAT32} {_ALSO_FLOAT32}": lambda arguments: torch.float32,
        WIDEST: _widest,
    }
    every_namespace.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for names, choose in rules.items():
        for op in (op for name in names.split() for op in overloads(name) if not written(op)):
            library.impl(op, _casting(op, choose), "AutocastPrivateUse1")
