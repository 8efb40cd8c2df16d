"""Adds the device's random state to a checkpoint of Transformers' `Trainer`, so that a resume repeats its dropout."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from clkern.torch.compat.private_api import NAME
from clkern.torch.integrations import around

# A callback could save it, but none is told which checkpoint is resumed, or runs once the skipped batches are past.
_Trainer = sys.modules["transformers.trainer"].Trainer


def _state_file(trainer: Any, folder: str) -> Path:
    return Path(folder, f"{NAME}_rng_state_{trainer.args.process_index}.pth")


@around(_Trainer, "_save_rng_state")
def _save(save: Callable[..., None], trainer: Any, output_dir: str) -> None:
    save(trainer, output_dir)
    if trainer.args.device.type == NAME:
        torch.save(torch.opencl.get_rng_state(trainer.args.device), _state_file(trainer, output_dir))


@around(_Trainer, "_load_rng_state")
def _load(load: Callable[..., None], trainer: Any, checkpoint: str | None) -> None:
    load(trainer, checkpoint)
    if checkpoint is not None and trainer.args.device.type == NAME and _state_file(trainer, checkpoint).is_file():
        torch.opencl.set_rng_state(torch.load(_state_file(trainer, checkpoint)), trainer.args.device)
