"""The private names of PyTorch that the device uses. `versions.py` lists them, to check a new release.

PyTorch has no public way to write a device in Python. Each function here says what it needs a private name for.
"""

from __future__ import annotations

import ctypes
import importlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from importlib import metadata
from types import ModuleType
from typing import Any, TypeVar

import torch

NAME = "opencl"

Op = Any  # one overload of an operator, such as aten.add.Tensor
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

aten = torch.ops.aten
library = torch.library.Library("aten", "IMPL")
every_namespace = torch.library.Library("_", "IMPL")
own_library = torch.library.Library("clkern", "FRAGMENT")

_Key = torch._C.DispatchKey
_CPU = torch._C.DispatchKeySet(_Key.CPU)
_AUTOCAST = torch._C.DispatchKeySet(_Key.AutocastPrivateUse1) | torch._C.DispatchKeySet(_Key.AutocastCPU)
_set_storage = aten.set_.source_Storage_storage_offset._handle.redispatch_boxed
_alias = aten.alias.default._handle.redispatch_boxed
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
_FOR_ANY_DEVICE = ("CompositeImplicitAutograd", "CompositeExplicitAutograd")
_create_tensor = torch._C._acc.create_empty_tensor
_CAN_SWAP = hasattr(torch.UntypedStorage, "_swap_data_ptr_")
DEVICE_TYPE = int(torch._C._autograd.DeviceType.PrivateUse1)
# A storage that owns nothing, from an address, a device and a size. The public constructor needs a C++ allocator.
storage_at = torch._C._construct_storage_from_data_pointer
# Under `torch.func`, a composite operator cannot read elements or use a custom gradient.
is_transformed = torch._C._are_functorch_transforms_active


def register_device(module: ModuleType, guard: Any) -> None:
    """Gives PyTorch's one spare device type, PrivateUse1, our name, the module `torch.opencl` and a device guard."""
    if (taken := torch._C._get_privateuse1_backend_name()) != "privateuseone":
        raise ImportError(f"PyTorch has room for one added device, and {taken!r} has taken it")
    registration = torch.utils.backend_registration
    registration._setup_privateuseone_for_python_backend(NAME, module, device_guard=guard)
    # Under the device's own name, torch.nn's transformer layers would take their path through nested tensors.
    registration._privateuse1_backend_name = "privateuseone"


def is_ours(device: Any) -> bool:
    """A bare index stands for the current accelerator, which is this device."""
    return type(device) is int or (isinstance(device, (str, torch.device)) and str(device).partition(":")[0] == NAME)


def define(signature: str, meta_kernel: Callable[..., Any]) -> Op:
    """A new operator in the namespace `clkern`."""
    name = own_library.define(signature)
    own_library.impl(name, meta_kernel, "Meta")
    return getattr(torch.ops.clkern, name).default


def untraced(function: F) -> F:
    """Keeps Dynamo out of `function` and all that it calls. Unlike a wrapper, this costs a call nothing."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def tensor_on(storage: torch.UntypedStorage, dtype: torch.dtype, shape: Any, strides: Any, offset: int = 0) -> Any:
    """A tensor on `storage`. Every public factory would dispatch back to the device's own `empty`."""
    if (device := storage.device).index:
        tensor = _alias(_CPU, _placeholder(device, dtype, torch.is_inference_mode_enabled()))
    else:
        tensor = _create_tensor((), dtype)
    return _set_storage(_CPU, tensor, storage, offset, shape, strides)


def tensor_maker(device: torch.device, layout: Any) -> Callable[[int, Any], torch.Tensor]:
    """Makes tensors of one layout, each from an address and a lease, which its storage keeps alive."""
    dtype, shape, strides, nbytes = layout

    def on_a_new_storage(address: int, lease: Any) -> torch.Tensor:
        storage = storage_at(address, device, nbytes)
        storage.lease = lease
        return tensor_on(storage, dtype, shape, strides)

    def on_its_own_storage(address: int, lease: Any) -> torch.Tensor:
        """It takes a third of the time, since nothing goes through the dispatcher."""
        tensor = _create_tensor(shape, dtype)
        storage = tensor.untyped_storage()
        storage._swap_data_ptr_(storage_at(address, device, nbytes))
        storage.lease = lease
        return tensor

    is_plain = _CAN_SWAP and not device.index and _create_tensor(shape, dtype).stride() == tuple(strides)
    return on_its_own_storage if is_plain else on_a_new_storage


class _Placeholder(torch.Tensor):
    """Only a wrapper subclass can be made on a later device without a kernel. An alias of one is a plain tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    __torch_dispatch__ = classmethod(lambda *call: NotImplemented)


@cache
def _placeholder(device: torch.device, dtype: torch.dtype, is_for_inference: bool) -> torch.Tensor:
    return torch.Tensor._make_wrapper_subclass(_Placeholder, (), dtype=dtype, device=device)


def tensor_without_memory(kind: type[T], like: torch.Tensor, device: torch.device) -> T:
    """A tensor of the subclass `kind`, whose `__torch_dispatch__` serves every operator on it."""
    layout = {"strides": like.stride(), "storage_offset": like.storage_offset(), "dtype": like.dtype}
    return torch.Tensor._make_wrapper_subclass(kind, like.shape, **layout, device=device)


def move_storage(source: torch.UntypedStorage, target: torch.UntypedStorage) -> None:
    """Gives `target` the address and size of `source`. PyTorch swaps only with an equal or an empty storage."""
    if _CAN_SWAP:
        target._swap_data_ptr_(storage_at(0, target.device, 0))
        target._swap_data_ptr_(source)
        return
    # PyTorch 2.11 has no call for this. So the two words are written into its C++ object, where a sample has them.
    marks = 0x5EED_ADD2_0000, 0x5EED_512E
    sample = storage_at(marks[0], target.device, marks[1])
    sampled, words = ((ctypes.c_uint64 * 8).from_address(storage._cdata) for storage in (sample, target))
    address_at, size_at = map(sampled[:].index, marks)
    words[address_at], words[size_at] = source.data_ptr(), source.nbytes()


def without_sign_bits(tensor: torch.Tensor) -> torch.Tensor:
    """The stored elements of a view that is lazily negated or conjugated."""
    return tensor_on(tensor.untyped_storage(), tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset())


def cpu_kernel(op: Op) -> Callable[..., Any]:
    """The CPU's kernel of `op`. One that touches no elements, as a view's does, serves the device's tensors too."""
    return partial(op._handle.redispatch_boxed, _CPU)


def composite_kernel(op: Op) -> Callable[..., Any]:
    """PyTorch's own implementation of `op` by other operators, bypassing the kernel that the device registers."""
    return partial(op._op_dk, _Key.CompositeImplicitAutograd)


def without_autocast() -> Any:
    """Turns autocast off for a block. `torch.autocast(enabled=False)` is too slow to enter on every operator."""
    return torch._C._ExcludeDispatchKeyGuard(_AUTOCAST)


def is_composite(op: Op) -> bool:
    """Whether it only calls other operators, and has its gradient through them."""
    return _has_kernel(op.name(), "CompositeImplicitAutograd") and not _has_kernel(op.name(), "CPU")


def schema(op: Op) -> Any:
    return op._schema


def overloads(name: str) -> list[Op]:
    """The overloads of `aten.<name>` that the dispatcher knows. The public list adds TorchScript's, for numbers."""
    return [getattr(getattr(aten, name), overload) for overload in _overload_names().get(name, ())]


def operators_that_need_kernels() -> Iterator[Op]:
    """The ATen operators that have a CPU kernel, and no composite kernel that would serve any device."""
    for name, names in _overload_names().items():
        for overload in names:
            full = f"aten::{name}.{overload}".removesuffix(".default")
            if _has_kernel(full, "CPU") and not any(_has_kernel(full, key) for key in _FOR_ANY_DEVICE):
                yield getattr(getattr(aten, name), overload)


def collectives() -> Iterator[Op]:
    """The operators behind `torch.distributed` that would give gloo the device's tensors."""
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("c10d::") and _has_kernel(name, "PrivateUse1"):
            yield getattr(torch.ops.c10d, name.removeprefix("c10d::")).default


@cache
def _overload_names() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for full in sorted(torch._C._dispatch_get_all_op_names()):
        if full.startswith("aten::"):
            name, _, overload = full.removeprefix("aten::").partition(".")
            found.setdefault(name, []).append(overload or "default")
    return found


def is_higher_order(target: Any) -> bool:
    """Whether it takes graphs as arguments, as `torch.cond` does."""
    return isinstance(target, torch._ops.HigherOrderOperator)


def register_backend(name: str, backend: Callable[..., Any]) -> None:
    """Names a backend for `torch.compile`. Importing Dynamo takes seconds, so an installed entry point is preferred."""
    if not metadata.entry_points(group="torch_dynamo_backends", name=name):
        from torch._dynamo.backends import registry

        registry.register_backend(backend, name)


def aot_autograd(**options: Any) -> Callable[..., Any]:
    """A compiler of Dynamo's graphs, from compilers of graphs of ATen operators."""
    from torch._dynamo.backends import common

    return common.aot_autograd(**options)


def default_partition(*args: Any, **kwargs: Any) -> Any:
    """Splits a joint graph into its forward and backward halves."""
    from torch._functorch import partitioners

    return partitioners.default_partition(*args, **kwargs)


def traced_roles() -> tuple[list[int], int]:
    """Of the forward graph being compiled: the places of the model's tensors, and how many results are the user's."""
    roles = torch._guards.TracingContext.get().fw_metadata
    return roles.static_input_indices, roles.num_forward


def traced_sizes(sizes: Sequence[Any]) -> tuple[Any, ...]:
    """They can be compared without adding a guard. Two symbols are equal only if they are the same."""
    return tuple(size.node.expr if isinstance(size, torch.SymInt) else size for size in sizes)


def traced_order(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """Its axes, from the slowest in memory to the fastest. None unless its elements fill a run of memory."""
    sizes, strides = (
        [n.node.hint or 0 if isinstance(n, torch.SymInt) else n for n in numbers]
        for numbers in (tensor.shape, tensor.stride())
    )
    if not is_dense(torch.empty_strided(sizes, strides, device="meta")):
        return None
    return tuple(sorted(range(tensor.ndim), key=lambda axis: (-strides[axis], sizes[axis] == 1)))


def pytorchs_decomposition(op: Op) -> Any:
    """The Python function that spells `op` in simpler operators, or None."""
    return torch._decomp.decomposition_table.get(op)


def inherit_module_state(new: torch.nn.Module, old: torch.nn.Module) -> None:
    """Gives a module's replacement its hooks, mode and attributes, and whatever it holds beside its weight."""
    own, others = vars(new), vars(old)
    for name, value in others.items():
        if name in ("_parameters", "_buffers", "_modules"):
            own[name] |= {key: held for key, held in value.items() if key != "weight" and key not in own[name]}
        elif name == "_non_persistent_buffers_set":
            own[name] |= value
        elif name == "training" or "_hook" in name or name not in (*own, "_compiled_call_impl"):
            own[name] = value  # the very dicts of hooks, so that their handles can still remove them
    for hook in new._load_state_dict_pre_hooks.values():
        hook.module = weakref.ref(new)


def elementwise_strides(*tensors: torch.Tensor) -> tuple[int, ...]:
    """The strides that PyTorch gives the result of an elementwise operator on tensors of one shape."""
    return torch._prims_common.compute_elementwise_output_strides(*tensors)


def memory_format(tensor: torch.Tensor) -> torch.memory_format:
    """NCHW or NHWC, as PyTorch's own kernels judge it from the strides."""
    return torch._prims_common.suggest_memory_format(tensor)


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements fill a run of memory, in whatever order."""
    return tensor.is_contiguous() or aten.is_non_overlapping_and_dense.default(tensor)


def replace_foreach_step(optimizer: str, step: Callable[..., bool]) -> None:
    """Tries `step` ahead of PyTorch's, which runs if that returns False. A device has no other way to fuse it."""
    module = importlib.import_module(f"torch.optim.{optimizer}")  # `torch.optim` hides the module behind its class
    pytorchs = getattr(module, name := f"_multi_tensor_{optimizer}")

    def either(*args: Any, **options: Any) -> None:
        if torch.compiler.is_compiling() or not step(*args, **options):
            pytorchs(*args, **options)

    setattr(module, name, either)
