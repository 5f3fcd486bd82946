"""How often the labels are right, as random gold shows it."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from streamrasch.core.events import Sample
from streamrasch.core.tables import Table
from streamrasch.engine import Engine, Turn
from streamrasch.model.calibration import cross_calibrate, typicality
from streamrasch.stats.gold_sample import (
    TAKEN_AS_RANDOM,
    Z,
    is_in_proportion,
    is_rated_alike,
    random_gold,
    wilson,
)
from streamrasch.stats.items import Items

_BANDS = np.array([0, 0.5, 0.6, 0.7, 0.8, 0.9, 1])  # of confidence
_VOTES_IN_A_TURN = 400  # each may have a worker to refit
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
    n_frozen: int = 0  # of `n_gold`; these are held out of the calibration only
    baseline: float = math.nan  # the accuracy of always giving the gold's commonest answer
    obstacle: str = ""  # why the random gold that there is says nothing of the other labels

    def summary(self) -> str:
        if not self.has_labels:
            return "Scores have no true level, so gold cannot check them."
        if not self.n_gold:
            return self.obstacle or _UNCHECKED
        held_out = (
            f"{self.n_frozen:,} frozen and so only partly held out" if self.n_frozen else "each held out"
        )
        return (
            f"Checked on {self.n_gold:,} random gold item{'s' * (self.n_gold != 1)}, {held_out}: "
            f"{self.accuracy:.0%} right (95% interval {self.low:.0%} to {self.high:.0%}), "
            f"at a mean confidence of {self.confidence:.0%}."
        ) + f" {TAKEN_AS_RANDOM}" * self.has_unmarked


def accuracy(engines: Sequence[Engine]) -> Accuracy:
    """It passes over all items, and refits the calibration ten times. A caller that polls wants `LiveAccuracy`."""
    return _measure(Items(engines), _frozen_cases(engines))


def _measure(items: Items, frozen: np.ndarray) -> Accuracy:
    """On these items' random gold, and on the `_frozen_cases`."""
    confidence, is_right = np.zeros((2, 0))
    has_unmarked, baseline, obstacle = False, math.nan, ""
    if (
        items.model.has_levels
        and len((sample := random_gold(items)).places) + len(frozen)
        and not (obstacle := _obstacle(items, sample.places, len(frozen)))
    ):
        confidence, is_right = _held_out_labels(items, sample.places, frozen)
        truth = np.append(items.truth[sample.places], frozen["truth"])
        baseline = float(np.bincount(truth).max() / len(truth))
        has_unmarked = sample.has_unmarked or bool(np.any(frozen["sample"] == Sample.UNMARKED))
    bands, band = np.unique(np.digitize(confidence, _BANDS[1:-1]), return_inverse=True)
    table = {"from": _BANDS[bands], "to": _BANDS[bands + 1], **_scores(band, confidence, is_right)}
    whole = _scores(np.zeros_like(band), confidence, is_right)
    right, low, high, claimed = (
        float(whole[name][0]) if len(band) else math.nan for name in ("accuracy", "low", "high", "confidence")
    )
    return Accuracy(
        len(band),
        right,
        low,
        high,
        claimed,
        table,
        items.model.has_levels,
        has_unmarked,
        len(frozen),
        baseline,
        obstacle,
    )


def _obstacle(items: Items, sample: np.ndarray, n_frozen_gold: int) -> str:
    n_gold, n_items = np.array([[len(sample), n_frozen_gold], [len(items), items.n_frozen]])
    if not is_in_proportion(n_gold, n_items):
        return (
            f"The job has {items.n_frozen:,} frozen items and {len(items):,} others, with {n_frozen_gold:,} and "
            f"{len(sample):,} random gold items. That is no sample of them all, so it cannot check their labels."
        )
    if not is_rated_alike(n_votes := items.n_votes, sample):
        return (
            f"The random gold items have {n_votes[sample].mean():.1f} votes each and the others "
            f"{np.delete(n_votes, sample).mean():.1f}, so they cannot check the others' labels. "
            "Have them rated as the others were."
        )
    return ""


def _held_out_labels(items: Items, sample: np.ndarray, frozen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each label's confidence, and whether it is right."""
    crowd = items.held_out(sample)
    cases = np.append(items.cases(sample, crowd), frozen)
    cases["sample"] = Sample.RANDOM
    probs = (
        cross_calibrate(cases, items.engines[0].calibration)[1]
        if items.model.is_calibrated
        else cases["probs"]
    )
    off_scale = np.append(1 - crowd["on_scale"], np.zeros(len(frozen)))
    labels = np.where(off_scale > 0.5, items.scale.size, probs.argmax(axis=1))
    return np.where(off_scale > 0.5, off_scale, probs.max(axis=1)), labels == cases["truth"]


def _frozen_cases(engines: Sequence[Engine]) -> np.ndarray:
    """Their votes are gone, so these can be held out of the calibration, but not out of the workers' fit."""
    parts = [engine.frozen_cases() for engine in engines]
    return np.concatenate([cases[typicality(cases) == 1] for cases in parts])


def _scores(band: np.ndarray, confidence: np.ndarray, is_right: np.ndarray) -> Table:
    n = np.bincount(band)
    claimed, right = np.bincount(band, confidence) / n, np.bincount(band, is_right) / n
    low, high = wilson(right, Z**2 / n)
    return {"n_gold": n, "confidence": claimed, "accuracy": right, "low": low, "high": high}


class LiveAccuracy:
    """Keeps the `Accuracy` of a job that another thread is changing, and measures it anew when the gold may say more.

    It reads the engines in brief turns, and fits between them. Threads may share it: while one of them measures,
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
                if stamps != self._stamps and (found := _measure_in_turns(engines, turn)) is not None:
                    self._stamps, self._last = stamps, found
            finally:
                self._measuring.release()
        return self._last


class _RenumberedError(Exception):
    """Freezing has numbered the items anew."""


class _ItemsInTurns(Items):
    """Only the kernels need a turn. The passes over all items are numpy's, and a late value does them no harm."""

    def __init__(self, engines: Sequence[Engine], turn: Turn, is_renumbered: Callable[[], bool]) -> None:
        super().__init__(engines)
        self._turn, self._is_renumbered = turn, is_renumbered

    def posteriors(
        self, places: np.ndarray, calibration: np.ndarray | None = None, held_out: bool = False
    ) -> np.ndarray:
        turns = np.cumsum(self.n_votes[places]) // _VOTES_IN_A_TURN
        parts = []
        for part in np.split(places, np.flatnonzero(np.diff(turns)) + 1):
            with self._turn():
                if self._is_renumbered():
                    raise _RenumberedError
                parts.append(super().posteriors(part, calibration, held_out))
        return np.concatenate(parts)


def _measure_in_turns(engines: Sequence[Engine], turn: Turn) -> Accuracy | None:
    """None if freezing got in the way."""
    with turn():
        numberings, frozen = [engine.numbering for engine in engines], _frozen_cases(engines)

    def is_renumbered() -> bool:
        return numberings != [engine.numbering for engine in engines]

    try:
        return _measure(_ItemsInTurns(engines, turn, is_renumbered), frozen)
    except (_RenumberedError, IndexError):  # a pass between turns may run off the shortened arrays
        with turn():
            if is_renumbered():
                return None
        raise
