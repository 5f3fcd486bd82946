"""How often the labels are right, as random gold shows it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamrasch.engine import Engine, gold
from streamrasch.engine.state import State
from streamrasch.engine.tables import Table
from streamrasch.events import Sample
from streamrasch.experts.holding_out import cross_calibrate, held_out_views
from streamrasch.experts.intervals import Z, wilson
from streamrasch.experts.items import Items
from streamrasch.experts.sampling import (
    TAKEN_AS_RANDOM,
    cases_of,
    is_in_proportion,
    is_rated_alike,
    random_gold,
)
from streamrasch.model.base import ANY_GOLD
from streamrasch.model.calibration import typicality
from streamrasch.model.worker_kernels import ONE_VOTE

_BANDS = np.array([0, 0.5, 0.6, 0.7, 0.8, 0.9, 1])  # of confidence
_GROWTH_TO_CHECK_AGAIN = 1.05
_UNCHECKED = "No random gold has checked the probabilities; `streamrasch review` lists items for an expert."


class Check(NamedTuple):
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
    has_labels: bool = True  # `rasch` has none to check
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


def check(engines: Sequence[Engine]) -> Check:
    """It passes over all items, and refits the calibration ten times. A caller that polls wants a `Checker`."""
    return check_of(Items(engines), frozen_cases(engines))


def check_of(items: Items, frozen: np.ndarray) -> Check:
    """The check on these items' random gold, and on the `frozen_cases`."""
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
    accuracy, low, high, claimed = (
        float(whole[name][0]) if len(band) else math.nan for name in ("accuracy", "low", "high", "confidence")
    )
    return Check(
        len(band),
        accuracy,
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
    if not is_rated_alike(n_votes := items.n_votes(), sample):
        return (
            f"The random gold items have {n_votes[sample].mean():.1f} votes each and the others "
            f"{np.delete(n_votes, sample).mean():.1f}, so they cannot check the others' labels. "
            "Have them rated as the others were."
        )
    return ""


def _held_out_labels(items: Items, sample: np.ndarray, frozen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each label's confidence, and whether it is right."""
    views = held_out_views(items, sample)
    cases = np.concatenate([cases_of(views, items.truth[sample]), frozen])
    cases["sample"] = Sample.RANDOM
    probs = cross_calibrate(items.states[0], cases)[1] if items.model.adapts else cases["probs"]
    off_scale = np.append(1 - views["on_scale"], np.zeros(len(frozen)))
    labels = np.where(off_scale > 0.5, items.scale.size, probs.argmax(axis=1))
    return np.where(off_scale > 0.5, off_scale, probs.max(axis=1)), labels == cases["truth"]


def frozen_cases(engines: Sequence[Engine]) -> np.ndarray:
    """Their votes are gone, so these can be held out of the calibration, but not out of the workers' fit."""
    states = [engine.state for engine in engines]
    parts = [gold.unpacked(s, s.frozen.cases if s.frozen else np.zeros(0, np.uint8)) for s in states]
    return np.concatenate([cases[typicality(cases) == 1] for cases in parts])


def _scores(band: np.ndarray, confidence: np.ndarray, is_right: np.ndarray) -> Table:
    n = np.bincount(band)
    claimed, accuracy = np.bincount(band, confidence) / n, np.bincount(band, is_right) / n
    low, high = wilson(accuracy, Z**2 / n)
    return {"n_gold": n, "confidence": claimed, "accuracy": accuracy, "low": low, "high": high}


class Checker:
    """Keeps one job's `Check` up to date. A call that finds it current costs the same for a job of any size.

    It checks again when gold has come or gone, after a whole settling, and when the job has grown by 5%.
    """

    def __init__(self) -> None:
        self._last: tuple[list[tuple], Check] | None = None

    def check(self, engines: Sequence[Engine]) -> Check:
        stamps = [stamp(engine.state) for engine in engines]
        if self._last is None or self._last[0] != stamps:
            self._last = stamps, check(engines)
        return self._last[1]


def stamp(state: State) -> tuple:
    """It changes when the job should be checked again."""
    schedule = state.schedule
    gold_by_level = np.rint(state.fit.totals[ANY_GOLD].sum(axis=1) / ONE_VOTE).tolist()
    if not (any(gold_by_level) or schedule.has_new_gold):
        return ()
    size = int(math.log(schedule.n_changes + 1, _GROWTH_TO_CHECK_AGAIN))
    # Gold that is only marked anew leaves the totals as they are, but always sets off a whole settling.
    return gold_by_level, bool(schedule.has_new_gold), schedule.full_settles, size
