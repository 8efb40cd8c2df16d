"""The other libraries, each set up to do its best."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_DOMAIN = "com.microsoft"


def matmul_nbits(
    weights: Sequence[Sequence[np.ndarray]], k: int, group_size: int, *, int8: bool = False, threads: int = 0
) -> Callable[[np.ndarray], np.ndarray]:
    """ONNX Runtime's MatMulNBits on each (data, scales), or (data, scales, zeros), in the `nibbles` layout.

    A call returns the last product. They share one session, because each session has its own spinning threads.
    It packs the weights once, here.
    """
    from onnx import TensorProto, helper, numpy_helper

    nodes, outputs, constants = [], [], []
    for i, (data, scales, *zeros) in enumerate(weights):
        n, groups = scales.shape
        # It stores a short last group at full length.
        blocks = np.pad(data, ((0, 0), (0, groups * group_size // 2 - data.shape[1])), constant_values=0x88)
        options = {"K": k, "N": n, "bits": 4, "block_size": group_size, "accuracy_level": 4 if int8 else 0}
        arrays = [blocks.reshape(n, groups, -1), scales.ravel(), *(each.ravel() for each in zeros)]
        named = {f"{name}{i}": array for name, array in zip("wsz", arrays, strict=False)}
        nodes.append(helper.make_node("MatMulNBits", ["x", *named], [f"y{i}"], domain=_DOMAIN, **options))
        outputs.append(helper.make_tensor_value_info(f"y{i}", TensorProto.FLOAT, [None, n]))
        constants += [numpy_helper.from_array(array, name) for name, array in named.items()]
    return _session(nodes, k, outputs, constants, threads)


def dynamic_int8_matmul(codes: np.ndarray, scales: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """ONNX Runtime's product with int8 `codes[N, K]`. It quantizes its input on each call, with one scale for all rows.

    The weights are unsigned, since its signed kernel saturates on a processor without VNNI.
    """
    from onnx import TensorProto, helper, numpy_helper

    (n, k), unsigned = codes.shape, (codes.T.astype(np.int16) + 128).astype(np.uint8)
    named = {"w": unsigned, "s": scales.ravel(), "z": np.full(n, 128, np.uint8)}
    node = helper.make_node("DynamicQuantizeMatMul", ["x", *named], ["y"], domain=_DOMAIN)
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, n])
    return _session([node], k, [output], [numpy_helper.from_array(array, name) for name, array in named.items()])


def _session(
    nodes: list[Any], k: int, outputs: list[Any], constants: list[Any], threads: int = 0
) -> Callable[[np.ndarray], np.ndarray]:
    import onnxruntime
    from onnx import TensorProto, helper

    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, k])
    graph = helper.make_graph(nodes, "linear", [x], outputs, constants)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_DOMAIN, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})[-1]
