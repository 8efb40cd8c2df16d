"""Calls whose moves to and from global memory must be wide."""

from tests.devices.described import array


def call(op, /, **arguments):
    return {"op": op, "arguments": arguments}


def packed(format, k=256):
    return {"PackedWeight": {"shape": [16384, k], "format": format}}


def halves(*shape):
    return array(*shape, dtype="float16")


# Each call, and the arrays that are its traffic.
CALLS = {
    "copy": (call("copy", x=array(1 << 20)), ["x", "out"]),
    "copy of float16": (call("copy", x=halves(1 << 20)), ["x", "out"]),
    "row sums": (call("reduce", op="sum", x=array(2048, 4096), axis=1), ["x"]),
    "column sums": (call("reduce", op="sum", x=array(64, 65536), axis=0), ["x"]),
    "rms_norm of float16": (call("rms_norm", x=halves(2048, 4096)), ["x", "out"]),
    "one row by float32": (call("linear", x=array(1, 1024), weight=array(4096, 1024)), ["weight"]),
    "one row by float16": (call("linear", x=array(1, 2048), weight=halves(4096, 2048)), ["weight"]),
    "one row by packed float16": (call("linear", x=array(1, 256), weight=packed("float16")), ["weight"]),
    "one row by int4": (call("linear", x=array(1, 256), weight=packed("int4")), ["weight"]),
    "many rows by packed float16": (call("linear", x=array(128, 32), weight=packed("float16", 32)), ["x", "weight"]),
    "matmul": (call("matmul", a=array(1024, 32), b=array(32, 1024)), ["a", "b", "out"]),
    "conv": (
        call("conv", x=array(8, 56, 56, 16), weight=array(64, 1, 2, 16), channels_last=True),
        ["x", "weight", "out"],
    ),
}
ON_THE_MATRIX_UNIT = {
    "matmul of float16": (call("matmul", a=halves(512, 32), b=halves(32, 512)), ["a", "b"]),
    "float16 by int4": (call("linear", x=halves(128, 64), weight=packed("int4", 64)), ["x", "weight"]),
}
