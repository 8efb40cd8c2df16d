"""Tiny models with random weights, and their inputs. They share their sizes, and so their programs."""

import torch
import transformers as hf
from torch import nn
from torch.nn import functional as F

WIDTH, HEADS, WORDS = 32, 2, 64
ENCODER = {"hidden_size": WIDTH, "num_attention_heads": HEADS, "num_hidden_layers": 1, "intermediate_size": 2 * WIDTH}
TOKENS = {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
GPT2 = {"n_embd": WIDTH, "n_head": HEADS, "n_layer": 1, "n_positions": 32, **TOKENS}


def text(side="right"):
    ids, mask = torch.randint(3, WORDS, (2, 8)), torch.ones(2, 8, dtype=torch.int64)
    mask[1, slice(5, None) if side == "right" else slice(3)] = 0
    return {"input_ids": ids * mask, "attention_mask": mask}


def labelled_text():
    inputs = text()
    return {**inputs, "labels": inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)}


def labelled_images():
    return {"pixel_values": torch.randn(2, 3, 32, 32), "labels": torch.tensor([0, 1])}


def bert():
    return hf.BertForMaskedLM(hf.BertConfig(**ENCODER, **TOKENS)), labelled_text()


def gpt2():
    return hf.GPT2LMHeadModel(hf.GPT2Config(**GPT2)), labelled_text()


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(**ENCODER, **TOKENS, num_key_value_heads=1)), labelled_text()


def mixtral():
    config = hf.MixtralConfig(**ENCODER, **TOKENS, num_key_value_heads=1, num_local_experts=4)
    return hf.MixtralForCausalLM(config), labelled_text()


def gpt_oss():
    """Its stacks of experts are transposed, and have biases and a gate of their own."""
    sizes = {"num_key_value_heads": 1, "head_dim": WIDTH // HEADS, "num_local_experts": 4, "num_experts_per_tok": 2}
    model = hf.GptOssForCausalLM(hf.GptOssConfig(**ENCODER, **TOKENS, **sizes))
    for bias in (value for name, value in model.named_parameters() if name.endswith("_bias")):
        nn.init.normal_(bias, std=0.1)
    return model, labelled_text()


def mamba():
    config = hf.MambaConfig(hidden_size=WIDTH, num_hidden_layers=1, state_size=14, time_step_rank=4, **TOKENS)
    return hf.MambaForCausalLM(config), labelled_text()


def t5():
    sizes = {"d_model": WIDTH, "d_kv": WIDTH // HEADS, "d_ff": 2 * WIDTH, "num_layers": 1, "num_heads": HEADS}
    return hf.T5ForConditionalGeneration(hf.T5Config(**sizes, **TOKENS, decoder_start_token_id=0)), labelled_text()


def whisper():
    sizes = {"layers": 1, "attention_heads": HEADS, "ffn_dim": 2 * WIDTH}
    halves = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    options = {"d_model": WIDTH, "num_mel_bins": 8, "max_source_positions": 8, "decoder_start_token_id": 1}
    model = hf.WhisperForConditionalGeneration(hf.WhisperConfig(**halves, **TOKENS, **options))
    return model, {"input_features": torch.randn(2, 8, 16), "labels": labelled_text()["labels"]}


def vit():
    return hf.ViTForImageClassification(hf.ViTConfig(**ENCODER, image_size=32, patch_size=16)), labelled_images()


def resnet():
    config = hf.ResNetConfig(embedding_size=16, hidden_sizes=[16, 32], depths=[1, 1], layer_type="basic")
    return hf.ResNetForImageClassification(config), labelled_images()


class MobileNet(nn.Module):
    """Version 3's parts: an inverted residual with a depthwise filter, squeeze and excitation, and hard activations."""

    def __init__(self, width=16):
        super().__init__()

        def unit(*sizes, activation, **options):
            return nn.Sequential(nn.Conv2d(*sizes, bias=False, **options), nn.BatchNorm2d(sizes[1]), activation)

        wide = 2 * width
        self.stem = unit(3, width, 3, stride=2, padding=1, activation=nn.Hardswish())
        self.expand = unit(width, wide, 1, activation=nn.ReLU6(inplace=True))
        self.depthwise = unit(wide, wide, 3, padding=1, groups=wide, activation=nn.Hardswish(inplace=True))
        self.excite = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, wide, 1), nn.Hardsigmoid())
        self.project = unit(wide, width, 1, activation=nn.Identity())
        self.head = nn.Linear(width, 2)

    def forward(self, pixel_values, labels):
        x = self.stem(pixel_values)
        wide = self.depthwise(self.expand(x))
        logits = self.head((x + self.project(wide * self.excite(wide))).mean((2, 3)))
        return {"loss": F.cross_entropy(logits, labels), "logits": logits}


class UNet(nn.Module):
    """A diffusion model's parts: a time embedding, group norms, attention, and a skip around two resamplings."""

    def __init__(self, width=16):
        super().__init__()

        def block(inputs, outputs):
            return nn.Sequential(nn.GroupNorm(4, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1))

        self.time, self.qkv = nn.Linear(width, width), nn.Linear(width, 3 * width)
        self.first, self.down = nn.Conv2d(3, width, 3, padding=1), nn.Conv2d(width, width, 3, stride=2)
        self.middle, self.last = block(width, width), block(2 * width, 3)

    def forward(self, images, steps, noise):
        angles = steps[:, None] * torch.exp(-torch.arange(8, device=steps.device))
        skip = self.first(images) + self.time(torch.cat([angles.sin(), angles.cos()], -1))[..., None, None]
        x = self.middle(self.down(F.pad(skip, (0, 1, 0, 1))))
        q, k, v = self.qkv(x.flatten(2).mT[:, None]).chunk(3, -1)
        x = x + F.scaled_dot_product_attention(q, k, v).mT.reshape(x.shape)
        predicted = self.last(torch.cat([F.interpolate(x, scale_factor=2.0), skip], 1))
        return {"loss": F.mse_loss(predicted, noise), "logits": predicted}


def mobilenet():
    return MobileNet(), labelled_images()


def unet():
    images, noise = torch.randn(2, 2, 3, 16, 16)
    return UNet(), {"images": images, "steps": torch.tensor([3, 20]), "noise": noise}


ARCHITECTURES = [bert, gpt2, llama, t5, whisper, vit, resnet, mobilenet, unet]
