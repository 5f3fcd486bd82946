"""Scores of predictions against truth, with bootstrap intervals over the items."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamrasch.stats.baselines import Prediction

SCORES = ("error", "mae", "log_loss", "ece")
ERROR, MAE, LOG_LOSS, ECE = range(len(SCORES))  # where each lies in a list of scores
N_BINS = 10  # of confidence, for the calibration table and the expected calibration error (ECE)
_LEAST_PROBABILITY = 1e-6  # so that one label that was called impossible does not make the log loss infinite


class Scored:
    """A prediction compared with the truth, item by item, so that any weighting of the items can be scored.

    An item with no label is an error. The other scores go by its most probable level.
    """

    def __init__(
        self, prediction: Prediction, truth: np.ndarray, has_label: np.ndarray | bool = True
    ) -> None:
        choice, probs = prediction
        rows = np.arange(len(truth))
        self.right, self.has_label = choice[rows, truth], has_label
        self.distance = (choice * np.abs(np.arange(choice.shape[1]) - truth[:, None])).sum(axis=1)
        self.has_probs = probs is not None
        if probs is not None:
            self.loss = -np.log(probs[rows, truth].clip(_LEAST_PROBABILITY))
            self.confidence = probs.max(axis=1).astype(np.float64)
            self.bin = (self.confidence * N_BINS - 1e-6).astype(np.intp)  # a bin includes its upper edge

    def scores(self, weights: np.ndarray) -> list[float]:
        """The SCORES, under item weights that sum to 1. Without probabilities, the last two are NaN."""
        of_labels = [max(0.0, 1 - weights @ (self.right * self.has_label)), weights @ self.distance]
        if not self.has_probs:
            return [*of_labels, np.nan, np.nan]
        gaps = np.bincount(self.bin, weights * (self.confidence - self.right))
        return [*of_labels, weights @ self.loss, np.abs(gaps).sum()]

    def calibration(self) -> dict[str, np.ndarray]:
        """For each bin of confidence that has items: what was claimed, and how often it held."""
        n = np.bincount(self.bin)
        bins = np.flatnonzero(n)
        return {
            "from": bins / N_BINS,
            "to": (bins + 1) / N_BINS,
            "items": n[bins],
            "confidence": np.bincount(self.bin, self.confidence)[bins] / n[bins],
            "accuracy": np.bincount(self.bin, self.right)[bins] / n[bins],
        }


def score_table(methods: Mapping[str, Scored]) -> dict[str, Any]:
    """A row for each method, with 95% intervals.

    `error_gap` is a method's error less the first method's. All methods are scored on the same resamples of the
    items, so its interval is that of a paired comparison.
    """
    n = len(next(iter(methods.values())).right)
    random = np.random.default_rng(0)

    def measure(weights: np.ndarray) -> np.ndarray:
        scores = np.array([method.scores(weights / n) for method in methods.values()])
        return np.column_stack([scores, scores[:, ERROR] - scores[0, ERROR]])

    resamples = 1000 if n <= 50_000 else 200
    draws = [measure(np.bincount(random.integers(n, size=n), minlength=n)) for _ in range(resamples)]
    value, (low, high) = measure(np.ones(n)), np.percentile(draws, [2.5, 97.5], axis=0)
    table: dict[str, Any] = {"method": list(methods), "items": np.full(len(methods), n)}
    for at, name in enumerate((*SCORES, "error_gap")):
        table |= {name: value[:, at], f"{name}_low": low[:, at], f"{name}_high": high[:, at]}
    return table
