"""Runs inside the Arm system: `worker DOTS FAMILY` checks one family, on a device that must have those dots."""

from __future__ import annotations

import sys
from collections import Counter
from typing import Any

import clkern as ck
from clkern.runtime.target import state_of
from clkern.selftest.worker import check_family
from scripts.arm.cases import LAYERS, dot_cases


def main(dots: str, family: str) -> int:
    queue, counts = ck.default_queue(), Counter[str]()

    def say(event: str, case: str, config: object, detail: object = None, **_: Any) -> None:
        if event != "running":
            counts[event] += 1
        if event not in ("running", "passed"):
            print(f"{event.upper()}: {case}, {config}: {detail}")

    if (proved := ",".join(state_of(queue).target.device.integer_dots)) != dots:
        say("wrong", "the probe", None, f"it proved {proved}; expected {dots}")
    if family == "dots":
        for case, config in (each for layer in LAYERS for each in dot_cases(queue, *layer)):
            fault = case.fault(config)
            say("wrong" if fault else "passed", case.label, config, fault)
    else:
        check_family(family, queue, 1, 0, say)
    print(f"{counts['passed']} passed, {counts['wrong']} failed, {counts['skipped']} skipped")
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
