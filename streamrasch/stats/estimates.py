"""The mean level and the levels' shares, by prediction-powered inference.

The crowd's predictions are averaged over all of a group's items, and then corrected by their mean error on the
random gold of each stratum. Without gold, the figures are the average worker's.
A *figure* is the mean level or one level's share. Inside this file each runs from 0 to 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamrasch.core.errors import InputError, quote
from streamrasch.core.events import Sample
from streamrasch.core.scale import Scale
from streamrasch.core.slices import Slices, finished
from streamrasch.core.tables import Table, take
from streamrasch.engine import Engine, Grouped, Sums, summed
from streamrasch.settings import Grouping
from streamrasch.stats.gold_sample import TAKEN_AS_RANDOM, is_rated_alike, random_gold, student_t, wilson
from streamrasch.stats.items import By, sums_of
from streamrasch.stats.strata import MOST_UNCHECKED, Strata, stratifying

_LEAST_GOLD_IN_A_GROUP, _LEAST_FREEDOM = 2, 4
_POOLED_ITEMS = 10  # a stratum's variance is drawn toward that of all strata, as if by so many items
_GROUPS_SHOWN = 10
_AMPLE_GOLD = 20  # items; fewer make a doubtful interval, and correct no group but their own
_SPREAD = 0.3  # how far a weight of the regression may be from its start, over the size of an error
_UNCHECKED_ERROR = 0.5  # how far off, on average, the items that no gold stands for are allowed to be
UNFREEZE = "Use the ratings' files, or a state that `streamrasch replay` has made anew."


class Estimate(NamedTuple):
    """`table` has `group,n_items,n_gold,mean,low,high`, `share_L,share_L_low,share_L_high` for each level L, `needs`.

    `n_gold` counts random gold only, and `needs` says what a group lacks for an interval. `notes` are lines for
    the user: why an interval is empty, and what was left out.
    """

    table: Table
    notes: list[str]


def estimate(engines: Sequence[Engine], by: By = None) -> Estimate:
    """Figures for the rated items that are on the scale, with 95% intervals."""
    grouping, sums = sums_of(engines, by)
    return finished(estimating(sums, engines[0].scale, grouping))


def overall_estimate(engines: Sequence[Engine], by: By) -> Estimate:
    """The estimate of all items, which allows for gold that is out of proportion to these groups."""
    return finished(estimating(sums_of(engines, by)[1], engines[0].scale, ()))


def ranked(estimates: Table) -> Table:
    """The highest mean comes first, and a group with no mean last."""
    return take(estimates, np.argsort(-estimates["mean"], kind="stable").tolist())


def with_baseline(estimates: Table, baseline: str) -> Table:
    """Adds `diff,diff_low,diff_high`: each group's mean less that group's.

    Groups have samples of their own, so their errors add in squares (Newcombe, 1998).
    """
    if baseline not in estimates["group"]:
        some = ", ".join(map(quote, estimates["group"][:_GROUPS_SHOWN]))
        raise InputError(f"the baseline {quote(baseline)} is not one of the groups, such as {some}")
    at = estimates["group"].index(baseline)
    mean, low, high = (np.asarray(estimates[name], np.float64) for name in ("mean", "low", "high"))
    diff, is_other = mean - mean[at], np.arange(len(mean)) != at
    return estimates | {
        "diff": diff,
        "diff_low": diff - np.hypot(mean - low, high[at] - mean[at]) * is_other,
        "diff_high": diff + np.hypot(high - mean, mean[at] - low[at]) * is_other,
    }


def estimating(parts: Sequence[Sums], scale: Scale, by: Grouping) -> Slices[Estimate]:
    """From each shard's sums. A group with too little random gold gets its figures, and empty intervals."""
    tables, gold = Sums.merged([Sums({g: part.tables[g] for g in ((), by)}, part.gold) for part in parts])
    table, (sample, has_unmarked), truth = tables[by], random_gold(gold), gold["case"]["truth"]
    lowest, span = scale.values.min(), np.ptp(scale.values)
    to_figures = np.column_stack([(scale.values - lowest) / span, np.eye(scale.size)])
    known = np.eye(scale.size + 1, scale.size)[truth]  # an item off the scale has no level
    yield

    predict = yield from _regressing(tables[()], gold, sample, known, to_figures[:, 0])
    errors = known[sample] - predict.held_out
    strata = yield from stratifying(table, sample, errors @ to_figures[:, 0])
    n_checked = np.bincount(strata.group, strata.n_items, len(table.groups))[:, None]
    mean_errors = _within(strata, errors) / strata.n_gold[:, None]
    correction = _ratio(
        summed(strata.group, strata.n_items[:, None] * mean_errors, len(n_checked)), n_checked
    )
    n_items = table.n_items[:, None]
    totals = table.features @ predict.weights + n_items * (predict.offset + correction)

    figures, unchecked = _figures(totals, to_figures), 1 - _ratio(n_checked, n_items)
    half_width = _half_widths(strata, errors, figures, to_figures) * _ratio(
        n_items, totals.sum(axis=1)[:, None]
    )
    n_gold = table.of_gold(sample, np.ones((len(sample), 1)))
    is_enough = (n_gold >= _LEAST_GOLD_IN_A_GROUP) & (unchecked <= MOST_UNCHECKED)
    low, high = _ends(figures, np.where(is_enough, half_width, np.nan), n_gold)
    # Where all of a group's sample lies at an end, the whole group may.
    seen = table.of_gold(sample, known[sample])
    low = low * (seen @ to_figures > 0) - _UNCHECKED_ERROR * unchecked
    high = np.maximum(high, seen @ (1 - to_figures) == 0) + _UNCHECKED_ERROR * unchecked
    figures = np.where(np.isnan(low), _figures(_uncorrected(table, gold, sample, known), to_figures), figures)
    least, most = _possible(table, known, to_figures)
    low, high = (np.where(least == most, least, end) for end in (low, high))  # every item has gold
    columns = np.clip([figures, low, high], least, most)
    columns[:, table.n_missing > 0] = np.nan

    names = [",".join(group) or "all" for group in table.groups]
    found: Table = {"group": names, "n_items": table.n_items.astype(int), "n_gold": n_gold[:, 0].astype(int)}
    found |= dict(zip(["mean", "low", "high"], lowest + span * columns[:, :, 0], strict=True))
    for at, level in enumerate(scale.names, 1):
        found |= {f"share_{level}{end}": columns[k, :, at] for k, end in enumerate(["", "_low", "_high"])}
    lacks = found["n_items"], found["n_gold"], unchecked[:, 0], table.n_in_memory, table.n_missing
    found["needs"] = [
        _needs(*own) if np.isnan(end) else None for end, *own in zip(found["low"], *lacks, strict=True)
    ]
    notes = _notes(found, table, gold, sample, tables[()].n_items.sum())
    return Estimate(found, [TAKEN_AS_RANDOM] * has_unmarked + notes)


class _Regression(NamedTuple):
    """An item's predicted level is `features @ weights + offset`."""

    weights: np.ndarray
    offset: np.ndarray
    held_out: np.ndarray  # for each item of the sample, from a fit to the others


def _regressing(
    whole: Grouped, gold: np.ndarray, sample: np.ndarray, known: np.ndarray, heights: np.ndarray
) -> Slices[_Regression]:
    """Ridge regression of the gold on its features. It is linear, so it holds for items that froze long before."""
    n_levels, features = len(heights), gold["features"][sample].astype(np.float64)
    if len(sample) < 2:
        return _Regression(np.eye(2 * n_levels, n_levels), np.zeros(n_levels), features[:, :n_levels])
    # A posterior's error depends on the number of votes, and an average's does not.
    strata = yield from stratifying(whole, sample, np.zeros(len(sample)))
    is_alike = is_rated_alike(gold["n_votes"][sample], strata, whole)
    start = np.kron([[0.5], [0.5]] if is_alike else [[1], [0]], np.eye(n_levels))
    # Besides each level's own feature, a prediction's mean level is an input.
    slope = (heights - heights.mean()) / heights.std()
    basis = _SPREAD * np.kron(np.diag([1, is_alike]), np.column_stack([slope, np.eye(n_levels)]))

    centre, errors = features.mean(axis=0), known[sample] - features @ start
    inputs, errors = (features - centre) @ basis, errors - errors.mean(axis=0)
    solved = np.linalg.solve(inputs.T @ inputs + np.eye(basis.shape[1]), inputs.T)
    change, leverage = solved @ errors, np.einsum("ij,ji->i", inputs, solved)[:, None]
    held_out = features @ start + (inputs @ change - leverage * errors) / (1 - leverage)
    return _Regression(start + basis @ change, -centre @ basis @ change, held_out)


def _uncorrected(table: Grouped, gold: np.ndarray, sample: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each group's number of items at each level, for one that has no sample to stand for it.

    The raters' answers are moved by their mean error on the job's random gold, so that groups with gold and groups
    without can be compared. The regression would draw them all toward the middle.
    """
    n_levels = known.shape[1]
    errors = known - gold["features"][:, :n_levels]
    shift = errors[sample].mean(axis=0) if len(sample) >= _AMPLE_GOLD else np.zeros(n_levels)
    mended = table.of_gold(np.arange(len(gold)), errors - shift)
    return table.features[:, :n_levels] + np.outer(table.n_items, shift) + mended


def _figures(totals: np.ndarray, to_figures: np.ndarray) -> np.ndarray:
    """From each group's number of items at each level, which a correction may have taken below 0."""
    figures = _shares(np.maximum(totals, 0)) @ to_figures
    # Raising a share to 0 would bias the mean.
    figures[:, 0] = np.clip(_shares(totals) @ to_figures[:, 0], 0, 1)
    return figures


def _shares(totals: np.ndarray) -> np.ndarray:
    return _ratio(totals, totals.sum(axis=1, keepdims=True))


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below > 0, below, np.nan)


def _within(strata: Strata, values: np.ndarray) -> np.ndarray:
    """From a row for each item of the sample to their sum in each stratum."""
    return summed(strata.of_gold + 1, values, len(strata.group) + 1)[1:]


def _half_widths(
    strata: Strata, errors: np.ndarray, figures: np.ndarray, to_figures: np.ndarray
) -> np.ndarray:
    """The half width of each figure's symmetric interval. It is NaN where gold is too scarce."""
    n_items, n, (n_groups, n_figures) = strata.n_items[:, None], strata.n_gold[:, None], figures.shape
    # A figure is a ratio to the number of items on the scale, which is itself estimated.
    of_gold = np.vstack([figures[strata.group], np.zeros(n_figures)])[strata.of_gold]
    residuals = errors @ to_figures - errors.sum(axis=1, keepdims=True) * np.nan_to_num(of_gold)
    squares, own = _within(strata, residuals**2) - _within(strata, residuals) ** 2 / n, n - 1
    if own.sum() < _LEAST_FREEDOM:
        return np.full(figures.shape, np.nan)
    shrunk = (squares + _POOLED_ITEMS * squares.sum(axis=0) / own.sum()) / (own + _POOLED_ITEMS)
    # Pooling never lowers a variance, since one group may fool the raters where the others do not.
    variance = np.maximum(shrunk, squares / np.maximum(own, 1))
    # A sample that shows no error does not prove that there is none, so one error of one level is imagined.
    variance += np.append(1 / (len(to_figures) - 1), np.ones(len(to_figures))) ** 2 / n
    parts = variance * n_items * (n_items - n) / n
    total = summed(strata.group, parts, n_groups)
    # Satterthwaite's degrees of freedom.
    looseness = summed(strata.group, parts**2 / np.minimum(own + _POOLED_ITEMS, own.sum()), n_groups)
    freedom = np.fmax(_ratio(total**2, looseness), _LEAST_FREEDOM)
    return student_t(freedom) * _ratio(np.sqrt(total), summed(strata.group, n_items, n_groups))


def _ends(figures: np.ndarray, half_width: np.ndarray, n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's interval, for as many trials as would give this half width. It leans away from the ends of the scale."""
    smoothed = (figures * n + 1) / (n + 2)
    low, high = wilson(figures, half_width**2 / (smoothed * (1 - smoothed)))
    # It never reaches an end, though a whole group may well lie there.
    return np.where(figures < half_width, 0, low), np.where(figures + half_width > 1, 1, high)


def _possible(table: Grouped, known: np.ndarray, to_figures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that each figure can be, given all the gold, however it was chosen."""
    sums = table.of_gold(np.arange(len(known)), np.column_stack([np.ones(len(known)), known]))
    known, n_unknown = sums[:, 1:], table.n_items[:, None] - sums[:, :1]
    n = known.sum(axis=1, keepdims=True) + n_unknown
    return _ratio(known @ to_figures, n), _ratio(known @ to_figures + n_unknown, n)


def _needs(n_items: int, n_gold: int, unchecked: float, n_in_memory: float, n_missing: float) -> str:
    if n_missing:
        return "a replay, since some of its frozen items cannot be counted"
    if not n_items:
        return "rated items"
    if not n_in_memory:
        return "a replay and then more random gold, since all its items are frozen"
    if n_gold > _LEAST_FREEDOM and unchecked > MOST_UNCHECKED:
        return f"random gold from the {unchecked:.0%} of its items that its sample has missed"
    # So many give an interval whatever gold the other groups have.
    least, ample = (max(min(n, n_items) - n_gold, 1) for n in (_LEAST_FREEDOM + 1, _AMPLE_GOLD))
    needed = f"{least} more random gold item{'' if least == 1 else 's'}"
    return f"{needed}, or better {ample}" if ample > least else needed


def _notes(found: Table, table: Grouped, gold: np.ndarray, sample: np.ndarray, n_items: float) -> list[str]:
    def where(mask: np.ndarray) -> str:
        return f" in {mask.sum():,} of {len(mask):,} groups" if len(mask) > 1 else ""

    notes, is_partial = [], table.n_missing > 0
    if is_partial.any():
        notes.append(
            f"There is no estimate{where(is_partial)}, as it would leave out {table.n_missing.sum():,.0f} frozen "
            f"items. They count only by the tags and the crosses that were kept when they froze. {UNFREEZE}"
        )
    if (is_empty := np.isnan(found["low"]) & ~is_partial).any():
        source = (
            "come from the ratings and the gold that there is, and may be biased"
            if len(gold)
            else "are the raters' own, with any bias that they share"
        )
        notes.append(
            f"There is {'too little' if len(sample) else 'no'} random gold{where(is_empty)}, so the figures "
            f"{source}. Gold speaks only for the items that it was drawn from. For an interval, run `streamrasch "
            "review` on the same ratings and gold with `--sample random`, and add an expert's labels as gold."
        )
    is_thin = (found["low"] < found["high"]) & (found["n_gold"] < _AMPLE_GOLD)
    if len(is_thin) > 1 and is_thin.any():
        notes.append(
            f"There are under {_AMPLE_GOLD} random gold items{where(is_thin)}. "
            "Such a group's interval may be too narrow if the raters misjudge that group alone."
        )
    n_picked = int(np.sum(gold["case"]["sample"] == Sample.PICKED))
    left_out = {
        "Picked gold items, which mend labels but are not meant for the intervals": n_picked,
        "Gold items not taken as random": len(gold) - len(sample) - n_picked,
        "Items left out for having no group": int(n_items - table.n_items.sum()),
    }
    return notes + [f"{what}: {count:,}." for what, count in left_out.items() if count > 0]
