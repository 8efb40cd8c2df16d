"""Reads a GPU's assembly: what kind each instruction is, and where the loops are. All counts are static."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

KINDS = ("multiply-adds", "dots", "matrix", "global", "local", "barriers")


@dataclass(frozen=True)
class Syntax:
    """Patterns for one instruction set."""

    instruction: str  # its group is the text, without address or comment
    label: str
    target: str  # its group is the label that an instruction may branch to
    stop: str  # the next instruction never follows this one
    wait: str  # it only waits, so it is not counted
    kinds: Mapping[str, str]  # an instruction counts once for each match
    matrix: str = ""  # the matrix instruction, given the names of its operands' types
    types: Mapping[str, str] | None = None
    twice: str = "(?!)"  # it does two multiply-adds, on a pair of halves


class Loop(NamedTuple):
    label: str
    counts: Counter[str]  # of each kind, and of all "instructions"


@dataclass
class _Block:
    label: str
    counts: Counter[str]
    targets: list[str]
    falls_through: bool = True


def counted(assembly: str, syntax: Syntax) -> Counter[str]:
    return _total(_blocks(assembly, syntax))


def loops(assembly: str, syntax: Syntax) -> list[Loop]:
    """The natural loops, each with those inside it."""
    blocks = _blocks(assembly, syntax)
    numbers = {block.label: number for number, block in enumerate(blocks)}
    sources: list[list[int]] = [[] for _ in blocks]
    reached, waiting = {0}, [0]
    while waiting:
        block = blocks[number := waiting.pop()]
        following = [number + 1] if block.falls_through and number + 1 < len(blocks) else []
        for successor in following + [numbers[label] for label in block.targets if label in numbers]:
            sources[successor].append(number)
            if successor not in reached:
                reached.add(successor)
                waiting.append(successor)
    dominators, found = _dominators(sources), []
    for header in sorted(reached):
        if waiting := [source for source in sources[header] if dominators[source] >> header & 1]:
            body = {header}
            while waiting:
                if (number := waiting.pop()) not in body:
                    body.add(number)
                    waiting += sources[number]
            found.append(Loop(blocks[header].label, _total(blocks[number] for number in body)))
    return found


def hot_loop(found: list[Loop], kind: str) -> Loop | None:
    """The shortest loop that has more than half as many of `kind` as any."""
    most = max((loop.counts[kind] for loop in found), default=0)
    busy = [loop for loop in found if 2 * loop.counts[kind] > most]
    return min(busy, key=lambda loop: loop.counts["instructions"], default=None)


def _dominators(sources: list[list[int]]) -> list[int]:
    """For each block, a bit for each that lies on every way to it."""
    dominators, before = [1] + [-1] * (len(sources) - 1), None
    while dominators != before:
        before = list(dominators)
        for number in range(1, len(sources)):
            for source in sources[number]:
                dominators[number] &= dominators[source] | 1 << number
    return dominators


def _blocks(assembly: str, syntax: Syntax) -> list[_Block]:
    blocks = [_Block("", Counter(), [])]
    kinds = {kind: re.compile(pattern) for kind, pattern in syntax.kinds.items()}
    for line in assembly.splitlines():
        if label := re.match(syntax.label, line):
            blocks.append(_Block(label[1], Counter(), []))
        elif (match := re.match(syntax.instruction, line)) and not re.search(syntax.wait, text := match[1]):
            block, repeats = blocks[-1], re.search(r"\(rpt(\d)\)", text)  # Adreno repeats an instruction in place
            times = 1 + int(repeats[1]) if repeats else 1
            block.counts["instructions"] += times + text.count(" :: v_dual")  # RDNA3 issues these in pairs
            for kind, pattern in kinds.items():
                is_pair = kind == "multiply-adds" and bool(re.search(syntax.twice, text))
                block.counts[kind] += len(pattern.findall(text)) * times * (1 + is_pair)
            block.targets += re.findall(syntax.target, text)
            block.falls_through = not re.search(syntax.stop, text)
            if block.targets or not block.falls_through:
                blocks.append(_Block("", Counter(), []))
    return blocks


def _total(blocks: Iterable[_Block]) -> Counter[str]:
    return sum((block.counts for block in blocks), Counter())
