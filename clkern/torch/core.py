"""All that the PyTorch device uses of clkern beyond its public names. No other file in this folder reaches past it."""

from clkern.calls.arithmetic import current_arithmetic
from clkern.calls.cache import dependents
from clkern.calls.packed import Packed
from clkern.dtypes import ALL_TYPES
from clkern.errors import CaptureError
from clkern.formats.panels import PackedLayout
from clkern.graphs.assembly import assembled, fused_for_many_runs, planned
from clkern.graphs.guard import watch
from clkern.graphs.recording import Recorder, current_recorder
from clkern.kernels.recurrent.problem import CELLS
from clkern.ops.checks.common import integer, one_of
from clkern.runtime.bounded import BoundedCache
from clkern.runtime.devices.listing import working_devices
from clkern.runtime.faults import Fault
from clkern.runtime.fork import after_fork
from clkern.runtime.order import has_passed, in_flight, launching
from clkern.runtime.private_api import new_array
from clkern.runtime.recorders import recorded_by, recorders, refuse_if_recording
from clkern.runtime.replay import Replay
from clkern.runtime.target import QueueState, state_of
from clkern.runtime.transfer import read, write
from clkern.settings import switch
from clkern.tuner.timing import tick_seconds
from clkern.weights.exchange import _from_codes, _to_codes
from clkern.weights.weight import _weight_values, described_layout

__all__ = [  # noqa: RUF022
    # Memory and queues.
    "ALL_TYPES", "QueueState", "state_of", "new_array", "read", "write", "in_flight", "launching", "Fault",
    "working_devices", "has_passed", "tick_seconds",
    # Recording and replaying.
    "Recorder", "current_recorder", "recorded_by", "recorders", "refuse_if_recording", "watch",
    "CaptureError", "planned", "assembled", "fused_for_many_runs", "Replay", "dependents", "current_arithmetic",
    # Packed weights.
    "Packed", "PackedLayout", "described_layout", "_from_codes", "_to_codes", "_weight_values",
    # The sizes of recurrent cells.
    "CELLS",
    # Plumbing.
    "BoundedCache", "after_fork", "integer", "one_of", "switch",
]  # fmt: skip
