"""What a model computes, whichever kind of file it came from. Its tensors go by GGUF's names."""

from __future__ import annotations

from dataclasses import dataclass, field

from clkern.llm.rope import Rope
from clkern.llm.settings import BadInput

QKV = "attn_q", "attn_k", "attn_v"
ATTENTION = *QKV, "attn_output"
MLP = "ffn_gate", "ffn_up", "ffn_down"
MIXTURE = "ffn_gate_inp", *(f"{name}_exps" for name in MLP)  # the router, and the stacks of experts

# Each joins the gate projection, `gate`, with the up projection, `y`. The last is gpt-oss's clamped SwiGLU.
GLUS = {
    "silu": "silu(gate) * y",
    "gelu": "gelu_tanh(gate) * y",
    "clamped": "minimum(gate, limit) * sigmoid(alpha * minimum(gate, limit)) * (clip(y, -limit, limit) + 1)",
}

# A damaged file could otherwise make us fill the memory with tables before any tensor contradicts it.
MOST_LAYERS, MOST_EXPERTS, MOST_TAPS, WIDEST_HEAD = 1024, 4096, 64, 1024

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Mixture:
    """A mixture of experts, which takes the place of the MLP."""

    experts: int
    chosen: int  # for each token
    width: int  # of one expert
    is_normalized: bool = True  # the chosen experts' shares add up to 1
    shared_width: int = 0  # of one more expert, which every token takes
    dense_layers: list[int] = field(default_factory=list)  # these keep their MLP

    def __post_init__(self) -> None:
        if self.chosen > self.experts:
            raise BadInput(f"the model chooses {self.chosen} of its {self.experts} experts")


@dataclass(frozen=True)
class DeltaNet:
    """Gated DeltaNet, the linear attention that takes attention's place in some layers of a hybrid."""

    layers: list[int]
    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    taps: int  # of the causal convolution over Q, K and V
    is_tiled: bool = False  # value head h uses key head `h % key_heads`, as in GGUF; otherwise neighbours share one

    def __post_init__(self) -> None:
        if self.value_heads % self.key_heads:
            raise BadInput(
                f"the model has {self.value_heads} value heads, which {self.key_heads} key heads do not divide"
            )

    @property
    def channels(self) -> int:
        """The width of Q, K and V together."""
        return 2 * self.key_heads * self.key_size + self.value_heads * self.value_size


@dataclass(frozen=True)
class Architecture:
    """The defaults are Llama's."""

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
    has_head_norms: bool = False  # queries and keys are normed before they are rotated
    windows: list[int | None] | None = None  # for each layer, how many keys a query sees
    window_rope: Rope | None = None  # replaces `rope` in the layers that have a window
    has_post_norms: bool = False  # attention's and the MLP's results are normed before they join the residual
    has_sinks: bool = False
    has_output_gate: bool = False  # a sigmoid gate multiplies attention's result
    glu: str = "silu"
    glu_constants: dict[str, float] = field(default_factory=dict)  # the other names in its expression
    embedding_scale: float = 1.0
    attention_scale: float | None = None  # replaces 1 / sqrt(head_size)
    residual_scale: float = 1.0  # multiplies what each layer adds
    logit_scale: float = 1.0
    logit_cap: float | None = None  # a logit x becomes `cap * tanh(x / cap)`
    mixture: Mixture | None = None
    delta_net: DeltaNet | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.layers <= MOST_LAYERS or len(self.windows or range(self.layers)) != self.layers:
            raise BadInput(
                f"the model has {self.layers} layers; expected 1 to {MOST_LAYERS}, and as many as its windows"
            )
        if self.heads % self.kv_heads:
            raise BadInput(f"the model has {self.heads} heads, which its {self.kv_heads} key heads do not divide")
        if self.head_size % 2:
            raise BadInput(f"the model's heads have the size {self.head_size}; rope needs an even one")
        if self.glu not in GLUS:
            raise BadInput(f"the model's MLP is of the kind {self.glu!r:.80}; expected {' or '.join(GLUS)}")

    def window(self, layer: int) -> int | None:
        return self.windows[layer] if self.windows else None

    def mixture_of(self, layer: int) -> Mixture | None:
        return self.mixture if self.mixture and layer not in self.mixture.dense_layers else None

    def delta_net_of(self, layer: int) -> DeltaNet | None:
        return self.delta_net if self.delta_net and layer in self.delta_net.layers else None

    def parts(self) -> list[int | None]:
        """None, which stands for the tensors outside the layers, and then each layer."""
        return [None, *range(self.layers)]

    def shapes(self, layer: int | None, is_joined: bool = False) -> Shapes:
        """The tensors of a layer, or for None those outside the layers. Q, K and V may be joined as one matrix."""
        if layer is None:
            head = {} if self.is_tied else {"output.weight": (self.vocabulary, self.width)}
            return {"token_embd.weight": (self.vocabulary, self.width), "output_norm.weight": (self.width,), **head}
        net, mixture = self.delta_net_of(layer), self.mixture_of(layer)
        norms = ["attn_norm", "ffn_norm", *(["post_attention_norm", "post_ffw_norm"] if self.has_post_norms else [])]
        weights: Shapes = dict.fromkeys(norms, (self.width,))
        weights |= self._delta_net_shapes(net) if net else self._attention_shapes(is_joined)
        weights |= self._mixture_shapes(mixture) if mixture else self._mlp_shapes(self.mlp_width)
        beside_q = ["attn_qkv", "attn_gate"] if "attn_q" in self.biased and not net else []
        shapes = {f"{name}.weight": shape for name, shape in weights.items()}
        shapes |= {f"{name}.bias": shape[:-1] for name, shape in weights.items() if name in self.biased + beside_q}
        return shapes | (dict.fromkeys(["ssm_a", "ssm_dt.bias"], (net.value_heads,)) if net else {})

    def _attention_shapes(self, is_joined: bool) -> Shapes:
        q_rows, kv_rows = self.heads * self.head_size, self.kv_heads * self.head_size
        rows = (
            {"attn_qkv": q_rows + 2 * kv_rows}
            if is_joined
            else {"attn_q": q_rows, "attn_k": kv_rows, "attn_v": kv_rows}
        )
        shapes: Shapes = {name: (count, self.width) for name, count in rows.items()}
        if self.has_output_gate:
            shapes["attn_gate"] = q_rows, self.width
        if self.has_head_norms:
            shapes |= dict.fromkeys(["attn_q_norm", "attn_k_norm"], (self.head_size,))
        if self.has_sinks:
            shapes["attn_sinks"] = (self.heads,)
        return shapes | {"attn_output": (self.width, q_rows)}

    def _delta_net_shapes(self, net: DeltaNet) -> Shapes:
        return {
            "attn_qkv": (net.channels, self.width),
            "attn_gate": (net.value_heads * net.value_size, self.width),
            "ssm_conv1d": (net.channels, net.taps),
            "ssm_alpha": (net.value_heads, self.width),
            "ssm_beta": (net.value_heads, self.width),
            "ssm_norm": (net.value_size,),
            "ssm_out": (self.width, net.value_heads * net.value_size),
        }

    def _mlp_shapes(self, hidden: int, suffix: str = "", *stack: int) -> Shapes:
        matrices = (hidden, self.width), (hidden, self.width), (self.width, hidden)
        return {name + suffix: (*stack, *shape) for name, shape in zip(MLP, matrices, strict=True)}

    def _mixture_shapes(self, mixture: Mixture) -> Shapes:
        shapes = self._mlp_shapes(mixture.width, "_exps", mixture.experts)
        if mixture.shared_width:
            shapes |= self._mlp_shapes(mixture.shared_width, "_shexp") | {"ffn_gate_inp_shexp": (1, self.width)}
        return shapes | {"ffn_gate_inp": (mixture.experts, self.width)}


def prefix_of(layer: int | None) -> str:
    return "" if layer is None else f"blk.{layer}."
