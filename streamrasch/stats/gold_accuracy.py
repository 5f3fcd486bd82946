"""How often the labels are right, as random gold shows it."""

import math
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from streamrasch.core.events import Sample
from streamrasch.core.slices import finished
from streamrasch.core.tables import Table
from streamrasch.engine import Engine, Grouped, Sums, Turn
from streamrasch.model.calibration import cross_calibrate
from streamrasch.stats.gold_sample import TAKEN_AS_RANDOM, Z, is_rated_alike, random_gold, wilson
from streamrasch.stats.items import By, sums_of
from streamrasch.stats.strata import MOST_UNCHECKED, Strata, stratifying

_BANDS = np.array([0, 0.5, 0.6, 0.7, 0.8, 0.9, 1])  # of confidence
_UNCHECKED = "No random gold has checked the probabilities; `streamrasch review` lists items for an expert."


class Accuracy(NamedTuple):
    """The labels of the random gold items, each made without its own gold. "Off the scale" counts as a label.

    `low` and `high` bound the accuracy, and `confidence` is what the labels claimed on average. Without such gold
    these are NaN. `calibration` has a row for each band of confidence that holds an item, and the columns
    `from,to,n_gold,confidence,accuracy,low,high`.
    """

    n_gold: int
    accuracy: float
    low: float
    high: float
    confidence: float
    calibration: Table
    has_labels: bool = True  # scores have none
    has_unmarked: bool = False  # whether some gold counts only because it looks random
    baseline: float = math.nan  # the accuracy of always giving the gold's commonest answer
    obstacle: str = ""  # why the random gold that there is says nothing of the other labels

    def summary(self) -> str:
        if not self.has_labels:
            return "Scores have no true level, so gold cannot check them."
        if not self.n_gold:
            return self.obstacle or _UNCHECKED
        return (
            f"Checked on {self.n_gold:,} random gold item{'s' * (self.n_gold != 1)}, each held out: "
            f"{self.accuracy:.0%} right (95% interval {self.low:.0%} to {self.high:.0%}), "
            f"at a mean confidence of {self.confidence:.0%}."
        ) + f" {TAKEN_AS_RANDOM}" * self.has_unmarked


def accuracy(engines: Sequence[Engine], by: By = None, turn: Turn | None = None) -> Accuracy:
    """It passes over all items, and refits the calibration ten times. A caller that polls wants `LiveAccuracy`.

    It allows for gold that is out of proportion to the tags, or to the groups of `by`. With `turn`, it reads the
    engines in brief turns, and fits between them.
    """
    model, (confidence, is_right, weights) = engines[0].model, np.zeros((3, 0))
    has_unmarked, baseline, obstacle = False, math.nan, ""
    with (turn or nullcontext)():
        has_gold = model.has_levels and any(engine.gold_stamp() for engine in engines)
    if has_gold:
        tables, gold = Sums.merged(sums_of(engines, by, turn, has_features=False)[1])
        sample, has_unmarked = random_gold(gold)
        strata = finished(stratifying(tables[()], sample, np.zeros(len(sample))))
        if len(sample) and not (obstacle := _obstacle(tables[()], gold["n_votes"][sample], strata)):
            gold, weights = gold[sample][strata.weights > 0], strata.weights[strata.weights > 0]
            confidence, is_right = _held_out_labels(engines[0], gold)
            baseline = float(np.bincount(gold["case"]["truth"], weights).max() / weights.sum())
    bands, band = np.unique(np.digitize(confidence, _BANDS[1:-1]), return_inverse=True)
    table = {"from": _BANDS[bands], "to": _BANDS[bands + 1], **_scores(band, confidence, is_right, weights)}
    whole = _scores(np.zeros_like(band), confidence, is_right, weights)
    right, low, high, claimed = (
        float(whole[name][0]) if len(band) else math.nan for name in ("accuracy", "low", "high", "confidence")
    )
    return Accuracy(
        len(band), right, low, high, claimed, table, model.has_levels, has_unmarked, baseline, obstacle
    )


def _obstacle(whole: Grouped, n_votes: np.ndarray, strata: Strata) -> str:
    n_items = whole.n_items.sum()
    if (n_unchecked := n_items - strata.n_items.sum()) > MOST_UNCHECKED * n_items:
        return (
            f"The random gold is no sample of {n_unchecked:,.0f} of the job's {n_items:,.0f} items, so it cannot "
            "check their labels. `streamrasch review` lists more."
        )
    if not is_rated_alike(n_votes, strata, whole):
        others = (whole.n_votes.sum() - n_votes.sum()) / (whole.cells.n.sum() - len(n_votes))
        return (
            f"The random gold items have {n_votes.mean():.1f} votes each and the others {others:.1f}, so they "
            "cannot check the others' labels. Have them rated as the others were."
        )
    return ""


def _held_out_labels(engine: Engine, gold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each label's confidence, and whether it is right."""
    cases, off_scale = gold["case"].copy(), 1 - gold["on_scale"]
    cases["sample"] = Sample.RANDOM
    probs = cross_calibrate(cases, engine.calibration)[1] if engine.model.is_calibrated else cases["probs"]
    labels = np.where(off_scale > 0.5, engine.scale.size, probs.argmax(axis=1))
    return np.where(off_scale > 0.5, off_scale, probs.max(axis=1)), labels == cases["truth"]


def _scores(band: np.ndarray, confidence: np.ndarray, is_right: np.ndarray, weights: np.ndarray) -> Table:
    total = np.bincount(band, weights)
    claimed, right = (np.bincount(band, weights * values) / total for values in (confidence, is_right))
    # Unequal weights make a sample worth fewer items (Kish, 1965).
    low, high = wilson(right, Z**2 * np.bincount(band, weights**2) / total**2)
    return {"n_gold": np.bincount(band), "confidence": claimed, "accuracy": right, "low": low, "high": high}


class LiveAccuracy:
    """Keeps the `Accuracy` of a job that another thread is changing, and measures it anew when the gold may say more.

    Threads may share it: while one of them measures,
    the others get the last result. A call that finds that current costs the same for a job of any size.
    """

    def __init__(self) -> None:
        self._last: Accuracy | None = None
        self._stamps: list[tuple] = []
        self._measuring = threading.Lock()

    def latest(self, engines: Sequence[Engine], turn: Turn = nullcontext) -> Accuracy | None:
        """None until the first measurement is done."""
        if self._measuring.acquire(blocking=False):
            try:
                with turn():
                    stamps = [engine.gold_stamp() for engine in engines]
                if stamps != self._stamps:
                    self._stamps, self._last = stamps, accuracy(engines, turn=turn)
            finally:
                self._measuring.release()
        return self._last
