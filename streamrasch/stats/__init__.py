"""Statistics for a job that experts check. The manual has the methods, and how well they do.

Each function takes a job's engines: one, or one for each partition of a group. None changes them, and they should
be settled first. A table is a dict of columns, in which NaN is an empty cell.

| Call | Result |
|---|---|
| `review(engines, n, sample=None)` | The table `item,label,sample` of the items for an expert |
| `estimate(engines, by=None)` | `Estimate`: a table of each group's mean level and shares, and notes for the user |
| `estimating(sums, scale, grouping)` | The same in slices, from each shard's `Engine.summing` |
| `accuracy(engines)` | `Accuracy`: the labels' on random gold, its `summary()` line, and a calibration table |
| `LiveAccuracy().latest(engines, turn)` | The same, remembered until the gold or the fit has changed |
| `alpha(engines)` | `Alpha`: Krippendorff's ordinal alpha, with its interval |
| `level_order(engines)` | `LevelOrder`: whether the votes have the levels in order, and tell them apart |
"""

from streamrasch.stats.agreement import alpha
from streamrasch.stats.estimates import (
    UNFREEZE,
    Estimate,
    estimate,
    estimating,
    overall_estimate,
    ranked,
    with_baseline,
)
from streamrasch.stats.gold_accuracy import LiveAccuracy, accuracy
from streamrasch.stats.gold_sample import TAKEN_AS_RANDOM
from streamrasch.stats.items import By, n_frozen, tag_names
from streamrasch.stats.levels import level_order
from streamrasch.stats.review_list import review

__all__ = [
    "TAKEN_AS_RANDOM",
    "UNFREEZE",
    "By",
    "Estimate",
    "LiveAccuracy",
    "accuracy",
    "alpha",
    "estimate",
    "estimating",
    "level_order",
    "n_frozen",
    "overall_estimate",
    "ranked",
    "review",
    "tag_names",
    "with_baseline",
]
