"""Gives each operator its kernel, which tries a lowering, then a decomposition, and last the CPU."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from clkern import InvalidProblemError, UnsupportedError
from clkern.torch.aten import decompositions, factories, foreach, indexed_writes, optimizers, random, tensors
from clkern.torch.aten.fallback import on_cpu
from clkern.torch.aten.lowerings.table import LOWERINGS, Declined, lower, results_of
from clkern.torch.aten.schemas import changed, forms, functional, mapped, named, outs, tensors_in, written
from clkern.torch.compat.private_api import (
    NAME,
    Op,
    aten,
    every_namespace,
    is_composite,
    is_ours,
    library,
    operators_that_need_kernels,
    own_library,
    schema,
    untraced,
    without_autocast,
)
from clkern.torch.core import BoundedCache, current_recorder, recorders
from clkern.torch.runtime.memory import (
    OFFSET_BITS,
    Layout,
    drop_packed,
    locate,
    new_tensor,
    overlaps_itself,
)
from clkern.torch.runtime.pools import pool, using
from clkern.torch.runtime.recipes import Recipe, replay_cache, signature
from clkern.torch.runtime.transfer import upload

MAX_RECIPES = 4096
_recipes: BoundedCache[Hashable, Recipe] = replay_cache(MAX_RECIPES)
_recipes.emptied_by_fork()


class Kernel:
    """Serves one form of an operator, functional, in-place or `out=`, by the entries of its functional form."""

    def __init__(self, op: Op) -> None:
        self.op = op
        self.functional = functional(op)
        self.lowering = LOWERINGS.get(self.functional)
        self._takes_complex = bool(self.lowering and self.lowering.takes_complex)
        self.outs = outs(op) if self.functional is not op else ()
        self.is_in_place = self.functional is not op and not self.outs
        self.result_count = len(schema(op).returns)
        self.makes_one = self.functional is op and self.result_count == 1

    @untraced
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        key = recipe = None
        lowering = self.lowering
        if lowering is not None and (not lowering.check or lowering.check(*self._inputs(args, kwargs))):
            addresses: list[int] = []
            key = signature((*args, *kwargs.values()) if kwargs else args, [id(self.op), *kwargs], addresses)
            recipe = _recipes.get(key)
            if recipe and not (recorders and current_recorder()) and (made := recipe(addresses)) is not None:
                return made[0] if self.makes_one else self._returned(self._targets(args, kwargs) or made)
        with without_autocast(), using(_device_of(self.op, args, kwargs)):
            return self._first_call(key, recipe, args, kwargs)

    def _inputs(self, args: Any, kwargs: Any) -> list[Any]:
        return [value for name, value in named(self.op, args, kwargs).items() if name not in self.outs]

    def _targets(self, args: Any, kwargs: Any) -> Sequence[Any]:
        """The tensors that stand where the functional form makes new ones."""
        return args[:1] if self.is_in_place else [kwargs[name] for name in self.outs] if self.outs else ()

    def _returned(self, results: Sequence[Any]) -> Any:
        return results[0] if self.result_count == 1 else tuple(results) if self.result_count else None

    def _first_call(self, key: Hashable, recipe: Recipe | None, args: Any, kwargs: Any) -> Any:
        given = tensors_in((args, kwargs))
        if any(tensor.is_cpu for tensor in given) and (moved := self._on_one_device(args, kwargs)):
            return self(*moved[0], **moved[1])
        if key is not None and self._takes_complex:
            given = [tensor.real for tensor in given]
        reason = tensors.why_not_computed(given)
        if not reason and self.op in indexed_writes.FILLS and overlaps_itself(args[0]):
            return indexed_writes.fill_overlapping(*args)
        if reason := reason or tensors.why_not_computed((), tensors_in(self._targets(args, kwargs))):
            return on_cpu(self.op, args, kwargs, reason)
        if key is not None:
            try:
                return self._lowered(key, recipe, args, kwargs)
            except (Declined, InvalidProblemError, UnsupportedError) as error:
                if isinstance(error, UnsupportedError) and error.__cause__:  # the driver's refusal, not a known limit
                    raise
                reason = str(error)
        if self.functional in decompositions.DECOMPOSITIONS:
            try:
                return self._decomposed(args, kwargs)
            except Declined as error:
                reason = reason or str(error)
        elif not self.lowering:
            reason = "clkern does not implement this operator"
        return on_cpu(self.op, args, kwargs, reason)

    def _on_one_device(self, args: Any, kwargs: Any) -> Any:
        """The arguments with the CPU's indices and 0-d tensors moved over, or None if they can stay as they are."""
        arguments = named(self.op, args, kwargs)
        strays = [
            tensor
            for name, value in arguments.items()
            if not (name.endswith("_lengths") or (name == "indices" and isinstance(value, list)))  # as CUDA allows
            for tensor in tensors_in(value)
            if tensor.is_cpu and tensor.ndim and (self.lowering or (self.op.namespace == "aten" and tensor.numel()))
        ]
        stays = tensors_in([arguments[name] for name in written(self.op)])
        if strays or any(tensor.is_cpu for tensor in stays):
            raise _two_devices(self.op, pool().device, "cpu")
        if not self.lowering or self.lowering.is_pointwise:
            return None
        return mapped(lambda tensor: upload(tensor) if tensor.is_cpu else tensor, (args, kwargs))

    def _lowered(self, key: Hashable, recipe: Recipe | None, args: Any, kwargs: Any) -> Any:
        inputs, targets = self._inputs(args, kwargs), self._targets(args, kwargs)
        layouts = recipe.layouts if recipe and not targets else results_of(self.functional, inputs)
        types = (layout.dtype.to_real() if self._takes_complex else layout.dtype for layout in layouts if layout)
        if not all(map(tensors.is_computed, types)):
            raise Declined
        if self._fit(targets, layouts):
            return self(*args, **kwargs)
        is_direct = bool(targets) and self._can_write(targets, layouts, inputs)
        if is_direct:
            layouts = []
        made = [layout and new_tensor(layout) for layout in layouts]

        def run() -> None:
            lower(self.functional, targets if is_direct else made, inputs)
            for target, result in zip(targets, made, strict=False):
                lower(aten.copy.default, [target], [target, result, False])

        given = [tensor for tensor in tensors_in((args, kwargs)) if not tensor.is_cpu]
        if current_recorder() or any(locate(tensor)[0].events is not None for tensor in given):
            run()
            return self._returned(targets or made)
        recipe = _recipes.add(key, Recipe(run, addresses := [tensor.data_ptr() for tensor in given], made))
        made.clear()  # the replay takes the same memory again
        results = recipe(addresses)
        return self._returned(targets or results or [])

    def _fit(self, targets: Sequence[torch.Tensor], layouts: Sequence[Layout | None]) -> bool:
        """Declines targets that do not suit the results. Resizes the empty `out`s, and says whether there were any."""
        casts = bool(self.lowering and self.lowering.is_pointwise)
        resized = []
        for target, layout in zip(targets, layouts, strict=False):
            if not layout or not (
                target.dtype == layout.dtype or (casts and torch.can_cast(layout.dtype, target.dtype))
            ):
                raise Declined
            if target.shape != layout.shape:
                if self.is_in_place or target.numel():
                    raise Declined
                resized.append((target, layout))
        for target, layout in resized:
            target.resize_(layout.nbytes // target.itemsize).as_strided_(layout.shape, layout.strides)
        return bool(resized)

    def _can_write(self, targets: Sequence[Any], layouts: Sequence[Any], inputs: Sequence[Any]) -> bool:
        """Whether the lowering may write straight to the targets."""
        assert self.lowering
        for target, layout in zip(targets, layouts, strict=True):
            address = target.data_ptr()
            if target.dtype != layout.dtype:
                return False
            for position, tensor in enumerate(tensors_in(inputs)):
                if position and self.lowering.in_place:  # it copies any other input that the target holds
                    break
                if address and not tensor.is_cpu and tensor.data_ptr() >> OFFSET_BITS == address >> OFFSET_BITS:
                    may_be_it = self.lowering.is_pointwise or self.lowering.in_place
                    if not (may_be_it and tensor.data_ptr() == address and Layout.of(tensor) == Layout.of(target)):
                        return False
        return True

    def _decomposed(self, args: Any, kwargs: Any) -> Any:
        if self.is_in_place and self.functional in indexed_writes.IN_PLACE:
            decompositions.decomposed(indexed_writes.IN_PLACE[self.functional], args, kwargs)
            return args[0]
        inputs = {name: value for name, value in kwargs.items() if name not in self.outs}
        result = decompositions.decomposed(decompositions.DECOMPOSITIONS[self.functional], args, inputs)
        if not (targets := self._targets(args, kwargs)):
            return result
        results = tensors_in(result)
        self._fit(targets, [Layout.of(tensor) for tensor in results])
        return self._returned([target.copy_(tensor) for target, tensor in zip(targets, results, strict=True)])


def _two_devices(op: Op, first: object, second: object) -> RuntimeError:
    return RuntimeError(
        f"Expected all tensors to be on the same device, but {op} found two devices, {first} and {second}"
    )


def _device_of(op: Op, args: Any, kwargs: Any) -> torch.device | None:
    """Where a call runs. While it does, that is the current device, so all that its kernel makes is there too."""
    devices = [*{device: None for tensor in tensors_in((args, kwargs)) if (device := tensor.device).type == NAME}]
    if len(devices) > 1 and op.namespace in ("aten", "clkern"):
        raise _two_devices(op, *devices[:2])
    asked = kwargs.get("device")
    return asked if is_ours(asked) else devices[0] if devices else None


def _on_its_device(op: Op, kernel: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        with using(_device_of(op, args, kwargs)):
            return kernel(*args, **kwargs)

    return run


def _dropping_packed(op: Op, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """A tensor's version would miss a write through `.data`, so writes are noticed here."""
    names = [argument.name for argument in schema(op).arguments]
    places = [(names.index(name), name) for name in changed(op)]

    @untraced
    def run(*args: Any, **kwargs: Any) -> Any:
        for place, name in places:
            value = args[place] if place < len(args) else kwargs.get(name)
            for tensor in value if isinstance(value, list) else (value,):
                if isinstance(tensor, torch.Tensor):
                    drop_packed(tensor)
        return kernel(*args, **kwargs)

    return run


def register() -> None:
    kernels: dict[Op, Callable[..., Any]] = {op: Kernel(op) for op in operators_that_need_kernels()}
    for op in [*LOWERINGS, *decompositions.DECOMPOSITIONS]:
        kernels.update({f: Kernel(f) for f in forms(op) if f is op or not is_composite(f)})
    kernels.update(tensors.kernels(dict(kernels)))
    others: dict[Op, Any] = factories.KERNELS | random.KERNELS | optimizers.KERNELS
    kernels.update({op: _on_its_device(op, kernel) for op, kernel in others.items()})
    on_lists = foreach.KERNELS | optimizers.FUSED_STEPS  # these choose their device and drop packed weights themselves
    for op, kernel in (kernels | on_lists).items():
        if hasattr(kernel, "__code__"):
            untraced(kernel)
        elif isinstance(kernel, Kernel):
            kernel = kernel.__call__  # C++ calls a method sooner than an object
        kernel = _dropping_packed(op, kernel) if changed(op) and op not in on_lists else kernel
        (library if op.namespace == "aten" else own_library).impl(op, kernel, "PrivateUse1")
    every_namespace.fallback(untraced(lambda op, *args, **kwargs: Kernel(op)(*args, **kwargs)), "PrivateUse1")
