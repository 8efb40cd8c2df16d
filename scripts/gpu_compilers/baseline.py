"""The committed counts, which may not slip, and the known uses of scratch memory, which may not grow."""

from __future__ import annotations

import json
from pathlib import Path

from scripts.gpu_compilers.workloads import Measure

_PATH = Path(__file__).with_name("baseline.json")
_SLACK = 1.03  # an unrelated edit moves a few instructions


class Baseline:
    """Of one stack. A workload's entries are its measure, by the name of its unit, and its bytes of scratch memory."""

    def __init__(self, stack: str) -> None:
        self._stack = stack
        self._entries: dict[str, dict[str, float]] = json.loads(_PATH.read_text()).get(stack, {})

    def slips(self, workload: str, scratch: int, measure: Measure | None, value: float) -> list[str]:
        known, slips = dict(self._entries.get(workload, {})), []
        if scratch > (allowed := known.pop("scratch", 0)) * _SLACK:
            slips.append(f"it uses {scratch} bytes of scratch memory, and the baseline {allowed}")
        if list(known) != ([measure.unit] if measure else []):
            slips.append(f"it has {f'{value} {measure.unit}' if measure else 'no count'}, and the baseline {known}")
        elif measure:
            before = known[measure.unit]
            if value * _SLACK < before if measure.more_is_better else value > before * _SLACK:
                slips.append(f"it has {value} {measure.unit}, and the baseline {before}")
        return slips

    def record(self, workload: str, scratch: int, measure: Measure | None, value: float) -> None:
        self._entries[workload] = ({measure.unit: value} if measure else {}) | ({"scratch": scratch} if scratch else {})

    def save(self, workloads: list[str]) -> None:
        """Keeps the entries of `workloads`, in their order and one to a line, so that edits merge."""
        stacks = json.loads(_PATH.read_text())
        stacks[self._stack] = {name: self._entries[name] for name in workloads if self._entries.get(name)}
        parts = []
        for stack, entries in sorted(stacks.items()):
            lines = ",\n".join(f"    {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
            parts.append(f'  "{stack}": {{\n{lines}\n  }}')
        _PATH.write_text("{\n" + ",\n".join(parts) + "\n}\n")
