"""`QuantizationConfig`, and the quantizer through which Transformers loads and saves a packed model.

Until a model is loaded it keeps its float layers, each with a bundle (see `stored.py`) in place of its weight. Then
the layers are replaced. So Transformers ties, places and reports the weights just as it does any others.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers import modeling_utils
from transformers.core_model_loading import ConversionOps, WeightConverter
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

import clkern as ck
from clkern.torch.compat.private_api import NAME, is_ours
from clkern.torch.integrations import around
from clkern.torch.quantization import experts, packed, stored
from clkern.torch.quantization.layers import PackedLayer, QuantizedExperts, TrainableQuantizedLinear
from clkern.torch.quantization.quantize import Settings, pack_all
from clkern.torch.quantization.weights import Weight, weights_of

METHOD = "clkern"

ALL_EXPERTS_FUNCTIONS.register(experts.IMPLEMENTATION, experts.forward)


@register_quantization_config(METHOD)
class QuantizationConfig(QuantizationConfigMixin):
    """For `from_pretrained`, which then packs each layer as it loads. It takes the arguments of `quantize`."""

    def __init__(
        self,
        format: str = "int4",
        group_size: int | None = 32,
        calibration: Iterable[Any] | None = None,
        skip: Iterable[str] = (),
        *,
        activations: str | None = None,
        trainable: bool = False,
    ) -> None:
        self.quant_method = METHOD
        self.__dict__.update(vars(Settings(format, group_size, calibration, skip, activations, trainable)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, QuantizationConfig) and self.to_dict() == other.to_dict()

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "calibration": None, "version": stored.VERSION}

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], return_unused_kwargs: bool = False, **kwargs: Any) -> Any:
        stored.require_version(config_dict.get("version", stored.VERSION), "quantization_config")
        arguments = {name: value for name, value in config_dict.items() if name not in ("quant_method", "version")}
        return super().from_dict(arguments, return_unused_kwargs, **kwargs)


@register_quantizer(METHOD)
class Quantizer(HfQuantizer):
    is_trainable = is_compileable = True
    is_qat_trainable = False

    def __init__(self, quantization_config: QuantizationConfig, **kwargs: Any) -> None:
        super().__init__(QuantizationConfig.from_dict(quantization_config.to_dict()), **kwargs)  # without calibration
        self.settings = Settings(*(getattr(quantization_config, field.name) for field in fields(Settings)))
        self.is_qat_trainable = self.settings.trainable
        self.expected: dict[str, tuple[Weight, Tensor]] = {}  # by name, with the meta tensor that the model began with
        self.sizes: dict[str, float] = {}

    def is_serializable(self) -> bool:
        return True

    def update_device_map(self, device_map: Any) -> Any:
        return {"": torch.device(NAME)} if device_map is None else device_map

    def validate_environment(self, device_map: Any = None, **kwargs: Any) -> None:
        if isinstance(device_map, dict) and not any(map(is_ours, device_map.values())):
            raise ck.InvalidProblemError(f"device_map is {device_map}; quantized layers run only on {NAME!r}")

    def update_weight_conversions(self, conversions: list[Any], model: nn.Module) -> list[Any]:
        """A saved model has the tensors as its modules hold them, so there are none to merge or to split."""
        return [each for each in conversions if not (self.pre_quantized and isinstance(each, WeightConverter))]

    def _process_model_before_weight_loading(self, model: Any, checkpoint_files: Any = None, **kwargs: Any) -> None:
        model.config.quantization_config = self.quantization_config
        ties, prefix = model.all_tied_weights_keys, f"{model.base_model_prefix}."
        saved = _bundle_sizes(checkpoint_files or [], prefix) if self.pre_quantized else {}
        size: float
        for weight in weights_of(model, [], ties) if self.pre_quantized else self.settings.chosen(model, ties):
            if self.pre_quantized:
                size = max(saved.get(name.removeprefix(prefix), 0) for name in weight.holders)
            else:
                size = self._packed_size(weight)
            if size:
                self.expected |= dict.fromkeys(weight.holders, (weight, weight.tensor))
                self.sizes |= dict.fromkeys(weight.holders, size)

    def _first_settings(self, weight: Weight) -> Settings:
        """Calibration needs a model that runs, so the layers first load as int8, which hardly rounds them."""
        return Settings("int8") if self.settings.calibration and weight.layers else self.settings

    def _packed_size(self, weight: Weight) -> float:
        settings = self._first_settings(weight)
        code = 1 if "8" in settings.format_of(weight) else 0.5
        return weight.tensor.numel() * (code + 4 / (settings.group_size or 32) + 4 * settings.trainable)

    def param_needs_quantization(self, model: nn.Module, param_name: str, **kwargs: Any) -> bool:
        return param_name in self.expected

    def param_element_size(self, model: nn.Module, param_name: str, param: Tensor) -> float:
        return self.sizes[param_name] / param.numel() if param_name in self.sizes else param.element_size()

    def get_quantize_ops(self) -> ConversionOps:
        return _EachTensor(self._bundled)

    def _bundled(self, name: str, floats: Tensor) -> Tensor:
        """What is offloaded stays floats. So does a tensor of the wrong shape, which Transformers then reports."""
        if name not in self.expected:  # One tensor of a checkpoint may be split into several.
            return floats
        weight, meta = self.expected[name]
        if floats.device.type != NAME or floats.shape != meta.shape:
            del self.expected[name]
            return floats
        torch.opencl.empty_cache()  # The floats of the layers before lie idle in the pool.
        settings = self._first_settings(weight)
        data, layout, latent = settings.pack(weight, floats)
        parts = packed.to_parts(data, layout) | ({} if latent is None else {"latent": latent})
        return stored.Bundle(parts, layout, settings.activations).as_tensor().to(floats.device)

    def _process_model_after_weight_loading(self, model: Any, **kwargs: Any) -> Any:
        loaded: dict[int, Weight] = {}
        for name, (weight, _) in self.expected.items():
            if stored.is_bundle(model.get_parameter(name)):  # It holds new floats if the checkpoint lacked it.
                loaded.setdefault(id(model.get_parameter(name)), Weight({})).holders[name] = weight.holders[name]
        metas = {name: meta for name, (_, meta) in self.expected.items()}
        calibrated = [[*each.holders] for each in loaded.values() if each.layers and self.settings.calibration]
        self.expected, self.sizes = {}, {}
        while loaded:
            weight = loaded.popitem()[1]
            _unbundle(model, weight, metas[weight.name])
        weights = [Weight({n: model.get_submodule(n.removesuffix(".weight")) for n in names}) for names in calibrated]
        pack_all(model, weights, self.settings)
        self.settings.calibration = None
        return model

    def get_state_dict_and_metadata(self, model: nn.Module) -> tuple[dict[str, Tensor], dict[str, str]]:
        state, bundles = model.state_dict(), {}
        layers = [
            (path, each) for path, each in model.named_modules(remove_duplicate=False) if isinstance(each, PackedLayer)
        ]
        for path, layer in sorted(layers, key=lambda entry: not hasattr(entry[1], "activations")):
            names = [name for name in ("format", "codes", "scales", "values", "latent") if f"{path}.{name}" in state]
            parts = {name: state.pop(f"{path}.{name}") for name in names}
            if id(layer.data) not in bundles:  # Tied layers share one, which Transformers then saves once.
                del parts["format"]
                bundle = stored.Bundle(parts, layer.layout, getattr(layer, "activations", None))
                bundles[id(layer.data)] = bundle.as_tensor()
            state[path if isinstance(layer, QuantizedExperts) else f"{path}.weight"] = bundles[id(layer.data)]
        return state, {}


class _EachTensor(ConversionOps):
    def __init__(self, function: Callable[[str, Tensor], Tensor]) -> None:
        self.function = function

    def convert(self, input_dict: dict[str, Any], *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        return {name: self.function(name, t[0] if isinstance(t, list) else t) for name, t in input_dict.items()}


def _bundle_sizes(files: Iterable[str], prefix: str) -> dict[str, int]:
    """By their names without `prefix`, which a model with another head adds or drops."""
    sizes = {}
    for path in files:
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118
                if (entry := file.get_slice(name)).get_dtype() == "U8" and len(entry.get_shape()) == 1:
                    sizes[name.removeprefix(prefix)] = entry.get_shape()[0]
    return sizes


def _unbundle(model: Any, weight: Weight, meta: Tensor) -> None:
    name, device, shape = weight.name, weight.tensor.device, weight.upright(meta).shape
    if device.type != NAME:
        raise ck.InvalidProblemError(f"{name} is packed, and cannot be offloaded; expected {NAME!r} in device_map")
    parts, layout, activations = stored.Bundle.of(weight.tensor, name)
    weight.tensor.data = torch.empty(0, dtype=torch.uint8, device=device)
    torch.opencl.empty_cache()
    floats = [parts[part].shape for part in ("values", "latent") if part in parts]
    if wrong := [found for found in (tuple(json.loads(layout)["shape"]), *floats) if found != shape]:
        raise ck.InvalidProblemError(f"{name} has shape {tuple(wrong[0])}; the model's config expects {tuple(shape)}")
    for layer in weight.layers:
        if layer.bias is not None:  # Tying pads a bias to the length of its weight, which was the bundle's.
            layer.bias.data = layer.bias.data[: shape[0]].clone()
    kept_wide = model._get_dtype_plan(meta.dtype).items()
    dtype = next((dtype for pattern, dtype in kept_wide if re.search(pattern.replace("*", ".*"), name)), meta.dtype)
    latent = parts["latent"].to(device) if "latent" in parts else None
    weight.replace(model, *packed.from_parts(parts, layout, device), dtype, activations, latent)


@around(modeling_utils.PreTrainedModel, "save_pretrained")
def _save_packed(save: Callable[..., None], model: Any, *args: Any, **kwargs: Any) -> None:
    """A model has no quantizer if `quantize` packed it or any part of it, so it gets one while it is saved."""
    layers = [module for module in model.modules() if isinstance(module, PackedLayer)]
    if not layers:
        return save(model, *args, **kwargs)
    kwargs["save_original_format"] = False  # A bundle cannot be split as the floats of the first checkpoint were.
    if isinstance(getattr(model, "hf_quantizer", None), Quantizer):
        return save(model, *args, **kwargs)
    model.config.quantization_config = _config_of(layers)
    model.hf_quantizer = Quantizer(model.config.quantization_config)
    try:
        return save(model, *args, **kwargs)
    finally:
        del model.config.quantization_config, model.hf_quantizer


def _config_of(layers: list[PackedLayer]) -> QuantizationConfig:
    """It names the commonest format, for readers. Each bundle describes itself."""
    layouts = (json.loads(layer.layout) for layer in layers if packed.is_rounded(layer.layout))
    common = Counter((layout["format"], layout["group_size"]) for layout in layouts).most_common(1)
    trainable = any(isinstance(layer, TrainableQuantizedLinear) for layer in layers)
    return QuantizationConfig(*common[0][0] if common else (), trainable=trainable)


@around(modeling_utils.PreTrainedModel, "_adjust_missing_and_unexpected_keys")
def _refuse_loose_codes(adjust: Callable[..., None], model: Any, report: Any) -> None:
    """Transformers would only warn, and give those layers random weights."""
    adjust(model, report)
    keys = report.unexpected_keys if getattr(model, "quantization_method", METHOD) == METHOD else ()
    layers = [key.removesuffix(".codes") for key in sorted(keys) if key.endswith(".codes")]
    if report.missing_keys and any(f"{layer}.scales" in keys or f"{layer}.format" in keys for layer in layers):
        raise ck.InvalidProblemError(
            f"this checkpoint is the state dict of a quantized model: it has {layers[0]}.codes. Build the model, "
            "quantize it as before and call load_state_dict; its save_pretrained then writes a folder that opens"
        )
