"""Trains a small network through 4-bit weights on scikit-learn's digits, wholly on the device.

python examples/finetune_int4.py --plot loss.png
"""

from __future__ import annotations

import argparse
import sys
from itertools import pairwise

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

import clkern as ck

GROUP_SIZE = 32
BATCH = 64
HELD_OUT = 450


class Parameter:
    """A float32 array with its AdamW moments."""

    def __init__(self, value: cla.Array):
        self.value, self.m, self.v = value, cla.zeros_like(value), cla.zeros_like(value)
        self.grad = cla.empty_like(value)


class Layer:
    """`weight` is what the products read: the float `latent` itself, or its 4-bit rounding."""

    def __init__(self, latent: cla.Array, bias: cla.Array, four_bit: bool):
        self.latent, self.bias = Parameter(ck.copy(latent)), Parameter(ck.copy(bias))
        self.weight = ck.pack_weight(latent, "int4", group_size=GROUP_SIZE) if four_bit else self.latent.value


class Network:
    """Linear layers with ReLU between them."""

    def __init__(self, weights_and_biases: list[tuple[cla.Array, cla.Array]], four_bit: bool):
        self.layers = [Layer(weight, bias, four_bit) for weight, bias in weights_and_biases]
        self.four_bit = four_bit
        self.steps = cla.zeros(self.layers[0].bias.value.queue, (), np.int32)  # on the device, where a graph can count

    @staticmethod
    def random(queue: cl.CommandQueue, widths: list[int], rng: np.random.Generator) -> Network:
        weights = [rng.normal(0, (2 / k) ** 0.5, (n, k)).astype(np.float32) for k, n in pairwise(widths)]
        return Network([(ck.to_device(w, queue), cla.zeros(queue, len(w), np.float32)) for w in weights], False)

    def rounded(self) -> Network:
        """A copy with 4-bit weights. Its scales are chosen here and stay fixed."""
        return Network([(layer.latent.value, layer.bias.value) for layer in self.layers], four_bit=True)

    def forward(self, x: cla.Array) -> list[cla.Array]:
        """The input of each layer, and then the logits."""
        values = [x]
        for layer in self.layers:
            epilogue = None if layer is self.layers[-1] else "relu(y)"
            values.append(ck.linear(values[-1], layer.weight, layer.bias.value, epilogue=epilogue))
        return values

    def step(self, x: cla.Array, labels: cla.Array, lr: float | cla.Array) -> cla.Array:
        """One step of training. It returns the loss on the device, so it waits for nothing."""
        *inputs, logits = self.forward(x)
        loss, dy = ck.cross_entropy(logits, labels)
        ck.elementwise("steps + 1", {"steps": self.steps}, out=self.steps)
        for layer, x in zip(reversed(self.layers), reversed(inputs), strict=True):
            # The straight-through estimator: the rounded weight's gradient serves as the latent's.
            ck.matmul(dy.T, x, out=layer.latent.grad)
            ck.reduce("sum", dy, axis=0, out=layer.bias.grad)
            if layer is not self.layers[0]:
                dy = ck.linear_backward_input(dy, layer.weight, epilogue="y if x > 0 else 0", operands={"x": x})
            for p in layer.latent, layer.bias:
                ck.adamw_step(p.value, p.grad, p.m, p.v, step=self.steps, lr=lr)
            if self.four_bit:
                ck.requantize(layer.latent.value, layer.weight)
        return loss

    def evaluate(self, x: cla.Array, labels: cla.Array) -> tuple[float, float]:
        """The accuracy and the loss."""
        logits = self.forward(x)[-1]
        operands = {"guess": ck.reduce("argmax", logits, axis=-1), "label": labels}
        accuracy = ck.reduce("mean", "float32(guess == label)", operands=operands)
        return accuracy.get().item(), ck.cross_entropy(logits, labels)[0].get().item()


def train(name: str, network: Network, x: cla.Array, labels: cla.Array, epochs: int, lr: float) -> list[float]:
    """The mean loss of each epoch. The rate falls to zero, which lets the 4-bit codes stop flipping."""
    batches = [(x[start : start + BATCH], labels[start : start + BATCH]) for start in range(0, len(x), BATCH)]
    rate = ck.to_device(np.float32(lr), x.queue)
    with ck.capture(x.queue) as one_epoch:
        batch_losses = [network.step(*batch, rate) for batch in batches]
    losses = []
    for epoch in range(epochs):
        if epoch:  # capturing ran the first
            rate.fill(lr * (1 - epoch / epochs))
            one_epoch()
        losses.append(float(np.mean([ck.to_host(loss) for loss in batch_losses])))
        if epoch % 5 == 0 or epoch == epochs - 1:
            print(f"{name}, epoch {epoch + 1:3}: loss {losses[-1]:.4f}")
    return losses


def digits(queue: cl.CommandQueue, rng: np.random.Generator) -> list[tuple[cla.Array, cla.Array]]:
    """Images and labels to train on, and those held out."""
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    parts = np.split(rng.permutation(len(labels)), [-HELD_OUT])
    images = (images / 16).astype(np.float32)
    return [(ck.to_device(images[part], queue), ck.to_device(labels[part], queue)) for part in parts]


def plot(path: str, float_losses: list[float], int4_losses: list[float]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="epoch", ylabel="training loss", yscale="log")
    epochs = np.arange(1, len(float_losses) + len(int4_losses) + 1)
    axes.plot(epochs[: len(float_losses)], float_losses, label="float")
    axes.plot(epochs[len(float_losses) :], int4_losses, label="through 4-bit weights")
    axes.legend()
    figure.savefig(path)


def run(options: argparse.Namespace) -> None:
    queue, rng = ck.default_queue(), np.random.default_rng(0)
    training, held_out = digits(queue, rng)

    network = Network.random(queue, [64, options.hidden, 10], rng)
    float_losses = train("float", network, *training, options.epochs, lr=1e-2)
    results = {"float": network.evaluate(*held_out)}

    network = network.rounded()
    results["rounded after training"] = network.evaluate(*held_out)
    int4_losses = train("4-bit", network, *training, options.epochs, lr=3e-3)
    results["trained through 4-bit"] = network.evaluate(*held_out)

    print(f"\n{f'On {HELD_OUT} held-out digits':24} accuracy    loss")
    for name, (accuracy, loss) in results.items():
        print(f"{name:24} {accuracy:8.1%} {loss:7.4f}")
    plot(options.plot, float_losses, int4_losses)
    print(f"\nThe loss is plotted in {options.plot}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=30, help="in float, and as many again through 4 bits")
    parser.add_argument("--hidden", type=int, default=16, help="the width of the hidden layer")
    parser.add_argument("--plot", default="finetune_int4.png", help="where to save the plot of the loss")
    options = parser.parse_args(arguments)
    if min(options.epochs, options.hidden) < 1:
        parser.error("--epochs and --hidden must be 1 or more")
    try:
        run(options)
    except (ck.ClkernError, OSError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}; it comes with the extra clkern[examples]")


if __name__ == "__main__":
    main()
