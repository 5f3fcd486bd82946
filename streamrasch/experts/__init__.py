"""Statistics for a job that experts check. docs/experts.md has the methods, and how well they do.

Each function takes a job's engines: one, or one for each partition of a group. None changes them, and they should
be settled first. A table is a dict of columns, in which NaN is an empty cell.

| Call | Result |
|---|---|
| `review(engines, n, sample=None)` | The table `item,label,sample` of the items for an expert |
| `estimate(engines, by=None)` | `Estimate`: a table of each group's mean level and shares, and notes for the user |
| `check(engines)` | `Check`: the accuracy on random gold, its `summary()` line, and a calibration table |
| `Checker().check(engines)` | The same, remembered until the gold or the fit has changed, for a caller that polls |
| `alpha(engines, metric="ordinal")` | `Alpha`: Krippendorff's alpha, with its interval |
"""

from typing import Any

from streamrasch.experts.agreement import Alpha, alpha
from streamrasch.experts.checking import Check, Checker, check
from streamrasch.experts.choosing import review
from streamrasch.experts.estimating import UNFREEZE, Estimate, estimate, overall_estimate
from streamrasch.experts.items import n_frozen
from streamrasch.experts.live_checking import LiveChecker as LiveAccuracy
from streamrasch.experts.ranking import ranked
from streamrasch.experts.sampling import TAKEN_AS_RANDOM

Accuracy, accuracy = Check, check


def severities(engines: Any) -> dict:
    return engines[0].severities()


__all__ = [
    "TAKEN_AS_RANDOM",
    "UNFREEZE",
    "Accuracy",
    "Alpha",
    "Checker",
    "Estimate",
    "LiveAccuracy",
    "accuracy",
    "alpha",
    "estimate",
    "n_frozen",
    "overall_estimate",
    "ranked",
    "review",
]
