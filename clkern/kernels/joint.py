"""Several launches as one. Each kernel becomes a function, and a template of templates/joint says how they are run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from clkern.device import Device
from clkern.dtypes import INT32
from clkern.kernels.launch import Launch, Param, Pointer, sizes
from clkern.render import render, with_distinct_names

_LOCAL_ARRAY = re.compile(r"^ *local (\w+) (\w+)(\[\d+\])((?:\[\d+\])*)( __attribute__\S+)?;", re.MULTILINE)


class Part(NamedTuple):
    """What a template knows of one of the kernels."""

    name: str
    text: str
    arguments: str
    group_size: int
    local_arrays: list[str]  # their declarations


class Joint(Launch):
    """Its parameters are those of each part in turn. Its last constants count each part's work-groups along x."""

    def __init__(self, template: str, name: str, parts: Sequence[Launch], items: tuple[int, ...], group: int) -> None:
        self.parts = parts
        groups = {f"part{n}_groups": part.global_size[0] // part.local_size[0] for n, part in enumerate(parts)}
        super().__init__(
            f"joint/{template}",
            name,
            {},
            [*(param for n, part in enumerate(parts) for param in _renamed(part, n)), *sizes(INT32, **groups)],
            items=items,
            local_size=(group, 1, 1)[: len(items)],
            local_bytes=max(part.local_bytes for part in parts),
            private_bytes=sum(part.private_bytes for part in parts),
            needs_opencl2=any(part.needs_opencl2 for part in parts),
        )

    @property
    def program(self) -> tuple[Any, ...]:
        return *super().program, [part.program for part in self.parts]

    def _rendered(self, opening: str, device: Device, *more: str) -> str:
        parts = [_as_part(part, n, device) for n, part in enumerate(self.parts)]
        texts = with_distinct_names(part.text for part in parts)
        parts = [part._replace(text=text) for part, text in zip(parts, texts, strict=True)]
        return render(self.template, parts=parts, signature=self._signature(opening), group_size=self.local_size[0])


def _renamed(part: Launch, n: int) -> list[Param]:
    return [replace(param, name=f"part{n}_{param.name}") for param in part.params]


def _as_part(launch: Launch, n: int, device: Device) -> Part:
    """Only a kernel may declare local arrays, so a part's become pointers into a struct that it is given."""
    name = f"part{n}"
    own = "size_t part_group, size_t part_item"
    text = launch._rendered(f"INLINE void {name}(", device, own)
    if arrays := [f"{scalar} {''.join(rest)};" for scalar, *rest in _LOCAL_ARRAY.findall(text)]:
        text = _LOCAL_ARRAY.sub(r"local \1 (*\2)\4 = arrays->\2;", text)
        text = text.replace(own, f"{own}, local struct {name}_arrays *arrays")
    arguments = (param.argument if isinstance(param, Pointer) else param.name for param in _renamed(launch, n))
    return Part(name, text, ",\n".join(arguments), launch.local_size[0], arrays)
