"""The PyTorch models that the rows run. Their sizes are real, and their weights random."""

from __future__ import annotations

from typing import Any

TITLES = {
    "minilm": "MiniLM, 8 x 128 padded tokens",
    "query": "MiniLM, one query of 16 tokens",
    "distilbert": "DistilBERT, 3 x 90 padded tokens",
    "dinov2": "DINOv2-small, one image",
    "vit": "ViT-B/16, one image",
    "resnet50": "ResNet-50, one image",
    "mobilenet": "MobileNetV2, one image",
    "convnext": "ConvNeXt-T, one image",
}


def model_and_inputs(name: str) -> tuple[Any, dict[str, Any]]:
    """The model gives one tensor: its last hidden state."""
    import torch
    import transformers as hf

    class Features(torch.nn.Module):
        def __init__(self, model: Any) -> None:
            super().__init__()
            self.model = model

        def forward(self, x: Any, mask: Any = None) -> Any:
            return (self.model(x) if mask is None else self.model(x, attention_mask=mask)).last_hidden_state

    def text(*lengths: int) -> dict[str, Any]:
        mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
        return {"x": torch.randint(30_000, mask.shape), "mask": mask.long()}

    torch.manual_seed(0)
    image = {"x": torch.randn(1, 3, 224, 224)}
    minilm = hf.BertConfig(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
    config, inputs = {
        "minilm": (minilm, text(*range(128, 64, -8))),
        "query": (minilm, text(16)),
        "distilbert": (hf.DistilBertConfig(), text(90, 70, 50)),
        "dinov2": (hf.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14), image),
        "vit": (hf.ViTConfig(), image),
        "resnet50": (hf.ResNetConfig(), image),
        "mobilenet": (hf.MobileNetV2Config(), image),
        "convnext": (hf.ConvNextConfig(), image),
    }[name]
    model = hf.AutoModel.from_config(config)
    if norms := [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]:
        for norm in norms:
            norm.momentum = 1.0
        with torch.no_grad():  # This sets their statistics, without which the activations would die away.
            model(*inputs.values())
    return Features(model).eval(), inputs
