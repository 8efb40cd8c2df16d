"""The other libraries, each set up to do its best."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np


def matmul_nbits(
    data: np.ndarray, scales: np.ndarray, k: int, group_size: int, *, int8: bool = False, threads: int = 0
) -> Callable[[np.ndarray], np.ndarray]:
    """ONNX Runtime's MatMulNBits on a weight in the `nibbles` layout. It packs the weight once, here."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    n, groups = scales.shape
    # It stores a short last group at full length.
    blocks = np.pad(data, ((0, 0), (0, groups * group_size // 2 - data.shape[1])), constant_values=0x88)
    options = {"K": k, "N": n, "bits": 4, "block_size": group_size, "accuracy_level": 4 if int8 else 0}
    graph = helper.make_graph(
        [helper.make_node("MatMulNBits", ["x", "w", "scales"], ["y"], domain="com.microsoft", **options)],
        "int4 linear",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, k])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, n])],
        [
            numpy_helper.from_array(blocks.reshape(n, groups, -1), "w"),
            numpy_helper.from_array(scales.ravel(), "scales"),
        ],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})[0]
