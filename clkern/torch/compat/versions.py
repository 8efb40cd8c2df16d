"""Which releases of PyTorch the device takes. Importing this refuses a missing or unsuitable one."""

from __future__ import annotations

from pkgutil import resolve_name

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ImportError("clkern.torch needs PyTorch, from the extra `torch`: pip install 'clkern[torch]'") from error

OLDEST, NEWEST_TESTED = (2, 11), (2, 14)
RELEASE = tuple(int(part) for part in torch.__version__.split(".")[:2])

# The private names under `torch` that the device uses or replaces. A test finds those that are yet to be listed.
PRIVATE_NAMES = """
    _C.DispatchKey _C.DispatchKeySet _C.StorageBase._byteswap _C.StorageBase._swap_data_ptr_
    _C._ExcludeDispatchKeyGuard _C._ImperativeEngine _C._acc.DeviceGuard _C._acc.create_empty_tensor
    _C._are_functorch_transforms_active _C._autograd.DeviceType.PrivateUse1 _C._construct_storage_from_data_pointer
    _C._disabled_torch_function_impl _C._dispatch_get_all_op_names _C._dispatch_has_kernel_for_dispatch_key
    _C._dynamo.eval_frame._FrameAction _C._dynamo.eval_frame._FrameExecStrategy
    _C._dynamo.eval_frame.set_code_exec_strategy _C._get_privateuse1_backend_name _C._set_multithreading_enabled
    _TorchCompileInductorWrapper
    _C._accelerator_emptyCache _C._accelerator_emptyHostCache _C._accelerator_exchangeDevice
    _C._accelerator_getDeviceIndex _C._accelerator_getDeviceStats _C._accelerator_getMemoryInfo
    _C._accelerator_getStream _C._accelerator_isAllocatorInitialized _C._accelerator_maybeExchangeDevice
    _C._accelerator_resetAccumulatedStats _C._accelerator_resetPeakStats _C._accelerator_setDeviceIndex
    _C._accelerator_setStream _C._accelerator_synchronizeDevice
    _decomp.decomposition_table _dynamo.backends.common.aot_autograd _dynamo.backends.registry.register_backend
    _functorch.partitioners.default_partition _guards.TracingContext.get _ops.HigherOrderOperator
    _prims_common.compute_elementwise_output_strides _prims_common.suggest_memory_format
    Tensor._make_wrapper_subclass autograd.Variable._execution_engine autograd.graph.Node._input_metadata
    ops.aten.alias.default._handle.redispatch_boxed ops.aten.alias.default._op_dk ops.aten.alias.default._schema
    optim.adam._multi_tensor_adam optim.sgd._multi_tensor_sgd
    utils.backend_registration._privateuse1_backend_name
    utils.backend_registration._setup_privateuseone_for_python_backend
"""


def missing_names() -> list[str]:
    missing = []
    for name in PRIVATE_NAMES.split():
        try:
            resolve_name(f"torch.{name}")
        except (AttributeError, ImportError):
            missing.append(f"torch.{name}")
    return missing


def _refuse(reason: str) -> None:
    oldest, newest = (".".join(map(str, release)) for release in (OLDEST, NEWEST_TESTED))
    raise ImportError(
        f"clkern.torch cannot use PyTorch {torch.__version__}, which {reason}. "
        f"It is tested with {oldest} to {newest}: pip install 'torch=={newest}.*'"
    )


if RELEASE < OLDEST:
    _refuse("is too old")
if RELEASE > NEWEST_TESTED and (_missing := missing_names()):
    _refuse(f"lacks {', '.join(_missing)}")
