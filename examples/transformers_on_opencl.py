"""Runs unchanged `transformers` models on the OpenCL device: only `.to("opencl")` differs from a script for the CPU.

python examples/transformers_on_opencl.py embed "A cat sleeps." "The kitten is napping on the sofa." "Rates rose."
python examples/transformers_on_opencl.py transcribe speech.wav
"""

from __future__ import annotations

import argparse
import sys
import wave
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoProcessor, AutoTokenizer, WhisperForConditionalGeneration

import clkern.torch

EMBEDDER, TRANSCRIBER = "sentence-transformers/all-MiniLM-L6-v2", "openai/whisper-tiny"
SAMPLE_RATE, MAX_SECONDS = 16_000, 30  # of what Whisper hears at once


@torch.inference_mode()
def embed(sentences: Sequence[str], model: str = EMBEDDER, device: str = "opencl") -> torch.Tensor:
    """A unit vector for each sentence: the mean over its tokens, without the padding."""
    batch = AutoTokenizer.from_pretrained(model)(list(sentences), padding=True, truncation=True, return_tensors="pt")
    batch = batch.to(device)
    states = AutoModel.from_pretrained(model).to(device)(**batch).last_hidden_state
    return torch.nn.functional.normalize((states * batch.attention_mask[..., None]).sum(1))


@torch.inference_mode()
def transcribe(samples: np.ndarray, model: str = TRANSCRIBER, device: str = "opencl") -> str:
    processor = AutoProcessor.from_pretrained(model)
    features = processor(samples, sampling_rate=SAMPLE_RATE, return_attention_mask=True, return_tensors="pt").to(device)
    tokens = WhisperForConditionalGeneration.from_pretrained(model).to(device).generate(**features)
    return processor.decode(tokens[0], skip_special_tokens=True).strip()


def read_speech(path: Path) -> np.ndarray:
    """One channel of floats at SAMPLE_RATE, from a 16-bit WAV file."""
    with wave.open(str(path)) as file:
        channels, width, rate, count, *_ = file.getparams()
        if width != 2 or not 0 < count <= MAX_SECONDS * rate:
            raise ValueError(
                f"{path} has {count / rate:.1f} s of {8 * width} bits; expected up to {MAX_SECONDS} s of 16"
            )
        samples = np.frombuffer(file.readframes(count), "<i2").reshape(-1, channels).mean(1) / 2**15
    length = round(len(samples) * SAMPLE_RATE / rate)
    return np.fft.irfft(np.fft.rfft(samples, norm="forward"), length, norm="forward").astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    embedding = commands.add_parser("embed", help="print how alike each two sentences are")
    embedding.add_argument("sentences", nargs="+")
    transcription = commands.add_parser("transcribe", help="print what is said in a WAV file")
    transcription.add_argument("file", type=Path)
    for command, model in ((embedding, EMBEDDER), (transcription, TRANSCRIBER)):
        command.add_argument("--model", default=model, help="a folder, or a name on the Hugging Face hub")
    options = parser.parse_args()
    try:
        if options.command == "embed":
            vectors = embed(options.sentences, options.model)
            for sentence, cosines in zip(options.sentences, (vectors @ vectors.T).tolist(), strict=True):
                print(*(f"{cosine:5.2f}" for cosine in cosines), sentence)
        else:
            print(transcribe(read_speech(options.file), options.model))
    except (OSError, EOFError, ValueError, wave.Error) as error:
        sys.exit(f"error: {str(error) or 'the file ends too early'}")
    print(f"ran on {torch.opencl.get_device_name()}; operators left to the CPU: {len(clkern.torch.fallbacks())}")


if __name__ == "__main__":
    main()
