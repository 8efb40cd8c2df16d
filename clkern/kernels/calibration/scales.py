"""Searches each group's scale for the least squared error, weighted by the importance of the inputs."""

from __future__ import annotations

import numpy as np

from clkern.device import Device
from clkern.dtypes import FLOAT32
from clkern.formats.table import Format
from clkern.kernels.calibration.layer import MEAN_DAMPING, NOT_FINITE, OWN_DAMPING, Layer
from clkern.kernels.launch import Launch
from clkern.kernels.pack.storage import scale_flags
from clkern.kernels.stream import Stream


def weigh_inputs(layer: Layer) -> Launch:
    diagonal = layer.diagonal
    results = layer.importance(True), layer.damping(True), layer.unit(True)
    return Launch(
        "calibration/importance",
        f"calibrate_importance_{diagonal.type.tag}",
        {"moments": diagonal.accessor, "own_damping": OWN_DAMPING, "mean_damping": MEAN_DAMPING},
        [*diagonal.params(), *results, NOT_FINITE, *layer.extents],
        items=(1,),
        local_size=(1,),
    )


def search_scales(layer: Layer, stream: Stream, device: Device) -> Launch:
    latent, scales, layout = layer.latent, layer.scales_view, layer.layout
    arguments = {
        **layer.rounding,
        "latent": latent.accessor,
        "scales": scales.accessor,
        "factors": _factors(layout.format),
        "v": FLOAT32.vector(device.vector_width),
    }
    params = [*latent.params(), *scales.params(writes=True), layer.importance(), *layer.extents]
    params += scale_flags(layout.scale_type)
    name = f"calibrate_{latent.type.tag}_{layout.format.tag}_scales"
    return stream.launch((layout.n, layout.groups), "calibration/scales", name, arguments, params)


def _factors(format: Format) -> tuple[float, ...]:
    """The multiples of plain rounding's scale to try. The first wins a tie."""
    if format.has_exponents:
        factors = np.resize([2, 0.5], 15)  # repeated to fill a vector
    elif format.values:
        # The table is lopsided, so its mirror image may fit better.
        factors = np.concatenate([np.geomspace(0.75, 1.15, 23), -np.geomspace(0.75, 1.15, 24)])
    elif format.element is None:
        # Where the extreme weight lands. Beyond -8 or 7 it is clipped, which buys the others finer steps.
        factors = -8 / np.concatenate([np.arange(-64, -104, -1.25), np.arange(60, 90, 2)]) * 10
    elif format.is_integer:
        factors = np.geomspace(0.85, 1.1, 31)
    else:
        factors = np.geomspace(0.95, 1.9, 31)  # a float's steps repeat with each doubling
    return (1.0, *map(float, factors))
