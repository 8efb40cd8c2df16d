"""Connectionist temporal classification in float64, with a matrix of the moves between states."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]


def ctc_loss(
    log_probs: Values, targets: Values, input_lengths: Values, target_lengths: Values, blank: int = 0
) -> tuple[Values, Values, Values]:
    """The losses, `log_alpha`, and each loss's gradient for the logits. No sequence may be empty."""
    frames, batch, classes = log_probs.shape
    alpha, gradient = np.zeros((batch, frames, 2 * targets.shape[1] + 1)), np.zeros(log_probs.shape)
    totals = np.zeros(batch)
    for n, (length, count) in enumerate(zip(input_lengths, target_lengths, strict=True)):
        labels, probabilities = np.full(2 * count + 1, blank), np.exp(log_probs[:length, n].astype(np.float64))
        labels[1::2], states = targets[n, :count], np.arange(len(labels))
        moves = np.eye(len(labels)) + np.eye(len(labels), k=1) + np.eye(len(labels), k=2) * (labels[:, None] != labels)
        own, scores = alpha[n, :length, : len(labels)], probabilities[:, labels]
        for frame in range(length):
            own[frame] = scores[frame] * (own[frame - 1] @ moves if frame else states < 2)
        onward = states >= len(labels) - 2
        totals[n] = own[-1] @ onward
        for frame in reversed(range(length)):
            with np.errstate(invalid="ignore"):
                gradient[frame, n] = probabilities[frame] - own[frame] * onward / totals[n] @ np.eye(classes)[labels]
            onward = moves @ (scores[frame] * onward)
    with np.errstate(divide="ignore"):
        return -np.log(totals), np.log(alpha), gradient
