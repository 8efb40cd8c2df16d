"""Fine-tunes a language model on a text file, through 4-bit weights.

python examples/lora.py book.txt --out adapter
python examples/lora.py book.txt --method qat
"""

from __future__ import annotations

import argparse
import copy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

try:
    import peft
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    import clkern.torch
except ImportError as error:
    sys.exit(f"{error}; install clkern's 'lora' extra")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 16  # of the passages
LEARNING_RATES = {"lora": 5e-4, "qat": 5e-5}

Loss = Callable[[torch.Tensor], torch.Tensor]


def passages(path: Path, model: str, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The text's tokens in rows of `length`: those to train on, and those from its end that are held out."""
    ids = AutoTokenizer.from_pretrained(model)(path.read_text("utf-8-sig"), verbose=False).input_ids
    if len(ids) < 2 * length:
        raise ValueError(f"{path} has {len(ids)} tokens; expected {2 * length} or more, or a smaller --length")
    rows = torch.tensor(ids[: len(ids) // length * length]).view(-1, 1, length)
    held = min(MOST_HELD_OUT, max(1, int(HELD_OUT_SHARE * len(rows))))
    return rows[:-held], rows[-held:]


def with_adapters(model: torch.nn.Module, rank: int) -> torch.nn.Module:
    clkern.torch.quantize(model, "int4")
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
    return peft.get_peft_model(model, config)


def text_loss(model: torch.nn.Module) -> Loss:
    return lambda ids: model(input_ids=ids, labels=ids, use_cache=False).loss


def imitation_loss(model: torch.nn.Module, teacher: torch.nn.Module) -> Loss:
    """The KL divergence from the float model. It teaches nothing new, so what it gains is what rounding lost."""

    def loss(ids: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            wanted = teacher(input_ids=ids, use_cache=False).logits[0].log_softmax(-1)
        found = model(input_ids=ids, use_cache=False).logits[0].log_softmax(-1)
        return (wanted.exp() * (wanted - found)).sum(-1).mean()

    return loss


@torch.no_grad()
def mean_loss(model: torch.nn.Module, rows: torch.Tensor) -> float:
    return sum(text_loss(model.eval())(ids.to("opencl")).item() for ids in rows) / len(rows)


def train(
    model: torch.nn.Module, objective: Callable[..., Loss], rows: torch.Tensor, options: argparse.Namespace
) -> None:
    moving = [parameter for parameter in model.train().parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(moving, options.lr or LEARNING_RATES[options.method], weight_decay=0)
    loss_of = objective(model if options.eager else torch.compile(model))
    order, losses = torch.randperm(len(rows)), []
    for step in range(1, options.steps + 1):
        loss = loss_of(rows[order[step % len(rows)]].to("opencl"))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        if step % 10 == 0 or step == options.steps:
            print(f"step {step}: training loss {sum(losses) / len(losses):.4g}", flush=True)
            losses.clear()


def positive(kind: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < float("inf"):
            raise argparse.ArgumentTypeError(f"{text} is not a positive number")
        return value

    return number


def parsed_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("text", type=Path, help="a UTF-8 text file; its end is held out")
    parser.add_argument("--model", default=MODEL, help="a name on the Hugging Face hub, or a folder (%(default)s)")
    parser.add_argument(
        "--method",
        choices=LEARNING_RATES,
        default="lora",
        help="train adapters on the text, or the 4-bit weights themselves to imitate the float model on it",
    )
    parser.add_argument("--out", type=Path, default=Path("adapter"), help="the folder to save in (%(default)s)")
    parser.add_argument("--steps", type=positive(int), default=60, help="(%(default)s)")
    parser.add_argument("--length", type=positive(int), default=128, help="the tokens in a step (%(default)s)")
    parser.add_argument("--rank", type=positive(int), default=8, help="of the adapters (%(default)s)")
    parser.add_argument("--lr", type=positive(float), help=f"the learning rate ({LEARNING_RATES})")
    parser.add_argument("--eager", action="store_true", help="skip torch.compile: a quicker start, and slower steps")
    options = parser.parse_args()
    if options.length < 2:
        parser.error("--length is 1; expected 2 or more")
    return options


def main() -> None:
    options = parsed_options()
    torch.manual_seed(0)
    try:
        training, held_out = passages(options.text, options.model, options.length)
        options.out.mkdir(parents=True, exist_ok=True)
        model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to("opencl")
    except UnicodeDecodeError as error:
        sys.exit(f"{options.text} is not UTF-8: {error}")
    except (OSError, ValueError) as error:
        sys.exit(str(error))

    print(f"held-out loss in float32: {mean_loss(model, held_out):.3f}", flush=True)
    if options.method == "lora":
        model, objective = with_adapters(model, options.rank), text_loss
    else:
        objective = partial(imitation_loss, teacher=copy.deepcopy(model))
        clkern.torch.quantize(model, "int4", trainable=True)
    torch.opencl.reset_peak_memory_stats()
    print(f"held-out loss in int4: {mean_loss(model, held_out):.3f}", flush=True)
    train(model, objective, training, options)
    print(f"held-out loss after training: {mean_loss(model, held_out):.3f}")
    print(f"peak device memory since packing: {torch.opencl.max_memory_allocated() / 1e6:.0f} MB")
    if options.method == "lora":
        model.save_pretrained(options.out)
    else:
        torch.save(model.state_dict(), options.out / "model.pt")
    print(f"saved in {options.out}")


if __name__ == "__main__":
    main()
