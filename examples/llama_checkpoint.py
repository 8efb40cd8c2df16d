"""Finds a Llama checkpoint in Hugging Face's format, checks it, and reads its tensors and its tokenizer."""

from __future__ import annotations

import json
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy, and so safetensors, bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open

# The settings that would change the computation, and the value of each that llama.py implements.
IMPLEMENTED = {
    "model_type": "llama",
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_type": "default",
    "rope_interleaved": False,
    "partial_rotary_factor": 1,
    "quantization_config": None,
}


class BadInput(Exception):
    """A model or a prompt that cannot be run. The message is one line."""


class Checkpoint:
    """`model` is a folder, or a name on the Hugging Face hub."""

    def __init__(self, model: str) -> None:
        self.folder = find(model)
        config = self._json("config.json")
        rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        rope = rope if isinstance(rope, dict) else {"rope_type": rope}
        config = {"model_type": None, **config, "rope_type": rope.get("type", "default"), **rope}
        for key, implemented in IMPLEMENTED.items():
            if config.get(key, implemented) != implemented:
                raise BadInput(f"config.json has {key} {config[key]!r}; this example implements only {implemented!r}")

        def setting(key, default=None, kind=int):
            value = default if config.get(key) is None else config[key]
            if not isinstance(value, (int, kind)) or not value > 0:
                raise BadInput(f"config.json has {key} {value!r}; expected a positive {kind.__name__}")
            return value

        self.vocabulary = setting("vocab_size")
        self.layers = setting("num_hidden_layers")
        self.width = setting("hidden_size")
        self.mlp_width = setting("intermediate_size")
        self.heads = setting("num_attention_heads")
        self.kv_heads = setting("num_key_value_heads", self.heads)
        self.head_size = setting("head_dim", self.width // self.heads)
        self.context = setting("max_position_embeddings", 2048)
        self.eps = setting("rms_norm_eps", 1e-6, float)
        self.theta = setting("rope_theta", 10000.0, float)
        self.is_tied = config.get("tie_word_embeddings", False)
        self.stop_tokens = set(np.ravel(config.get("eos_token_id")).tolist())

        self._files = {}
        for path in sorted(self.folder.glob("model*.safetensors")) or [self._file("model.safetensors")]:
            try:
                file = safe_open(path, "numpy")
            except (SafetensorError, OSError) as error:
                raise BadInput(f"cannot read {path}: {error}") from None
            self._files.update(dict.fromkeys(file.keys(), file))

    def tensor(self, name: str, *shape: int) -> np.ndarray:
        if name not in self._files:
            raise BadInput(f"{self.folder} has no tensor {name}")
        tensor = self._files[name].get_tensor(name)
        if tensor.shape != shape:
            raise BadInput(f"{name} has shape {tensor.shape}; config.json implies {shape}")
        return tensor

    def layer(self, index: int) -> dict[str, np.ndarray]:
        """The tensors of one layer, by the last part of their names."""
        q_rows, kv_rows = self.heads * self.head_size, self.kv_heads * self.head_size
        shapes = {
            "input_layernorm": [self.width],
            "self_attn.q_proj": [q_rows, self.width],
            "self_attn.k_proj": [kv_rows, self.width],
            "self_attn.v_proj": [kv_rows, self.width],
            "self_attn.o_proj": [self.width, q_rows],
            "post_attention_layernorm": [self.width],
            "mlp.gate_proj": [self.mlp_width, self.width],
            "mlp.up_proj": [self.mlp_width, self.width],
            "mlp.down_proj": [self.width, self.mlp_width],
        }
        return {
            name.split(".")[-1]: self.tensor(f"model.layers.{index}.{name}.weight", *shape)
            for name, shape in shapes.items()
        }

    def tokenizer(self):
        from tokenizers import Tokenizer

        path = self._file("tokenizer.json")
        try:
            return Tokenizer.from_file(str(path))
        except Exception as error:  # it raises nothing narrower
            raise BadInput(f"cannot read {path}: {error}") from None

    def encode(self, tokenizer, prompt: str, chat: bool = False) -> list[int]:
        """The prompt's tokens. With `chat`, it is the user's turn in the model's own template."""
        if prompt != prompt.encode(errors="replace").decode():
            raise BadInput("the prompt is not valid UTF-8")
        ids = prompt and tokenizer.encode(self._as_chat(prompt) if chat else prompt, add_special_tokens=not chat).ids
        if not ids:
            raise BadInput("the prompt is empty")
        if len(ids) > self.context:
            raise BadInput(f"the prompt has {len(ids)} tokens; the model's context holds {self.context}")
        if max(ids) >= self.vocabulary:
            raise BadInput(f"the tokenizer gave the id {max(ids)}; the model has {self.vocabulary} tokens")
        return ids

    def _as_chat(self, prompt: str) -> str:
        from jinja2 import TemplateError
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        settings, own_file = self._json("tokenizer_config.json"), self.folder / "chat_template.jinja"
        template = own_file.read_text("utf-8") if own_file.is_file() else settings.get("chat_template")
        if not isinstance(template, str):
            raise BadInput(f"{self.folder} has no chat template; leave out --chat")
        tokens = {key: settings.get(key) or "" for key in ("bos_token", "eos_token")}
        tokens = {key: token["content"] if isinstance(token, dict) else token for key, token in tokens.items()}
        try:
            compiled = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(template)
            return compiled.render(messages=[{"role": "user", "content": prompt}], add_generation_prompt=True, **tokens)
        except TemplateError as error:
            raise BadInput(f"cannot apply the chat template: {error}") from None

    def _file(self, name: str) -> Path:
        if not (self.folder / name).is_file():
            raise BadInput(f"{self.folder} has no {name}")
        return self.folder / name

    def _json(self, name: str) -> dict:
        try:
            content = json.loads(self._file(name).read_bytes())
        except (ValueError, OSError) as error:
            raise BadInput(f"cannot read {self.folder / name}: {error}") from None
        if not isinstance(content, dict):
            raise BadInput(f"{self.folder / name} does not hold a JSON object")
        return content


def find(model: str) -> Path:
    """The model's folder. A hub model is downloaded once."""
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    if path.exists() or path.is_absolute() or model.startswith("."):
        raise BadInput(f"{model} is not a folder")
    from huggingface_hub.constants import HF_HUB_CACHE

    # Reading the cache's documented layout spares importing the hub's client, a tenth of a warm start.
    cache = Path(HF_HUB_CACHE, "--".join(["models", *model.split("/")]))
    try:
        if (main := cache / "refs" / "main").is_file():
            snapshot = cache / "snapshots" / main.read_text().strip()
            needed = "config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"
            if all((snapshot / name).is_file() for name in needed):
                return snapshot
        from huggingface_hub import snapshot_download

        wanted = ["config.json", "tokenizer*.json", "chat_template.jinja", "model*.safetensors"]
        return Path(snapshot_download(model, allow_patterns=wanted))
    except Exception as error:  # the hub's errors and its HTTP library's share no base
        reason = str(error).strip().partition("\n")[0]
        raise BadInput(f"{model} is not a folder, and the hub did not supply it: {reason}") from None
