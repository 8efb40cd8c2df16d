"""What a model computes, whichever kind of file it came from. Its tensors go by GGUF's names."""

from __future__ import annotations

from dataclasses import dataclass

from clkern.llm.rope import Rope
from clkern.llm.settings import BadInput

FAMILIES = "llama", "qwen2", "qwen3"
QKV = "attn_q", "attn_k", "attn_v"
ATTENTION = *QKV, "attn_output"
MLP = "ffn_gate", "ffn_up", "ffn_down"


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    layers: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_size: int
    context: int
    eps: float
    rope: Rope
    is_tied: bool  # the table of embeddings also gives the logits
    biased: list[str]  # the matrices of a layer that have a bias
    has_head_norms: bool  # queries and keys are normed before they are rotated
    windows: list[int | None] | None = None  # for each layer, how many keys a query sees

    def __post_init__(self) -> None:
        if self.heads % self.kv_heads:
            raise BadInput(f"the model has {self.heads} heads, which its {self.kv_heads} key heads do not divide")
        if self.head_size % 2:
            raise BadInput(f"the model's heads have the size {self.head_size}; rope needs an even one")

    def shapes(self, layer: int | None) -> dict[str, tuple[int, ...]]:
        """The tensors of a layer, or for None those outside the layers."""
        if layer is None:
            head = {} if self.is_tied else {"output.weight": (self.vocabulary, self.width)}
            return {"token_embd.weight": (self.vocabulary, self.width), "output_norm.weight": (self.width,), **head}
        q_rows, kv_rows = self.heads * self.head_size, self.kv_heads * self.head_size
        shapes = {
            "attn_norm": (self.width,),
            "attn_q": (q_rows, self.width),
            "attn_k": (kv_rows, self.width),
            "attn_v": (kv_rows, self.width),
            "attn_output": (self.width, q_rows),
            "ffn_norm": (self.width,),
            "ffn_gate": (self.mlp_width, self.width),
            "ffn_up": (self.mlp_width, self.width),
            "ffn_down": (self.width, self.mlp_width),
        }
        if self.has_head_norms:
            shapes |= dict.fromkeys(["attn_q_norm", "attn_k_norm"], (self.head_size,))
        biases = {f"{name}.bias": shapes[name][:1] for name in self.biased}
        return {f"{name}.weight": shape for name, shape in shapes.items()} | biases


def prefix_of(layer: int | None) -> str:
    return "" if layer is None else f"blk.{layer}."
