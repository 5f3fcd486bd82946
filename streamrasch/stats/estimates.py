"""The mean level and the levels' shares, by prediction-powered inference.

The crowd's predictions are averaged over all the items, and then corrected by their mean error on random gold.
Without gold, the figures are the average worker's, from `averaging.py`.
A *figure* is the mean level or one level's share. Inside this file each runs from 0 to 1.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamrasch.core.events import Sample
from streamrasch.core.ids import Ids, clean_id
from streamrasch.core.tables import Table, take
from streamrasch.engine import Engine
from streamrasch.model.calibration import cross_calibrate
from streamrasch.stats.averaging import average_answers
from streamrasch.stats.gold_sample import is_in_proportion, is_rated_alike, random_gold, student_t, wilson
from streamrasch.stats.items import Items

_LEAST_GOLD_IN_A_GROUP, _LEAST_FREEDOM = 2, 4
_POOLED_ITEMS = 10  # a group's variance is drawn toward that of all groups, which counts for this many items
_AMPLE_GOLD_IN_A_GROUP = 20
_GOLD_TO_MEND_THE_READOUT = 20  # items; a calibration from fewer leaves the pull to the middle in the labels
_HOW_TO_GET_ONE = (
    "run `streamrasch review` on the same ratings and gold with `--sample random`, and add an expert's labels for "
    "its items as gold"
)
UNFREEZE = "Use the ratings' files, or a state that `streamrasch replay` has made anew."


class Estimate(NamedTuple):
    """`table` has `group,n_items,n_gold,mean,low,high`, then `share_L,share_L_low,share_L_high` for each level L.

    `n_gold` counts random gold only. `notes` are lines for the user: why an interval is empty, and what was left out.
    """

    table: Table
    notes: list[str]


class _Groups(NamedTuple):
    size: int
    of: np.ndarray  # each item's group, or -1
    n_frozen: np.ndarray  # each group's frozen items

    def sums(self, places: np.ndarray, values: np.ndarray) -> np.ndarray:
        """From the values [n, columns] of the items at these places, to [groups, columns]."""
        bins = self.of[places] + 1
        return np.column_stack([np.bincount(bins, column, self.size + 1)[1:] for column in values.T])

    def counts(self, places: np.ndarray) -> np.ndarray:
        """[groups, 1]"""
        return np.bincount(self.of[places] + 1, minlength=self.size + 1)[1:, None]


def estimate(engines: Sequence[Engine], by: Mapping[Any, Any] | None = None) -> Estimate:
    """Figures for the rated items that are on the scale, with 95% intervals. `by` maps items to their groups.

    A group with too little random gold gets the raters' figures, and empty intervals. One with frozen items gets
    no figure, since the items still in memory are only its latest.
    """
    items = Items(engines)
    names, groups = _groups_of(items, by)
    sample = random_gold(items, groups.of)
    return _estimate(items, names, groups, sample.places, sample.notes())


def overall_estimate(engines: Sequence[Engine], by: Mapping[Any, Any] | None) -> tuple[Estimate, bool]:
    """The estimate of all items, and whether the gold is in proportion to the groups. If not, it has no interval."""
    items = Items(engines)
    groups, (names, whole) = _groups_of(items, by)[1], _groups_of(items, None)
    drawn = random_gold(items, groups.of).places
    counts = (np.bincount(of + 1, minlength=groups.size + 1) for of in (groups.of[drawn], groups.of))
    if is_in_proportion(*counts):
        sample = random_gold(items)
        return _estimate(items, names, whole, sample.places, sample.notes()), True
    note = "The gold is not in proportion to the groups' sizes, so it is no random sample of all the items."
    return _estimate(items, names, whole, drawn[:0], [note]), False


def ranked(estimates: Table) -> Table:
    """The highest mean comes first, and a group with no mean last."""
    return take(estimates, np.argsort(-estimates["mean"], kind="stable").tolist())


def _estimate(
    items: Items, names: list[str], groups: _Groups, sample: np.ndarray, notes: list[str]
) -> Estimate:
    everything = np.arange(len(items))
    scale = items.scale
    lowest, span = scale.values.min(), np.ptp(scale.values)
    to_figures = np.column_stack([(scale.values - lowest) / span, np.eye(scale.size)])

    figures = _figures(groups.sums(everything, _uncorrected(items)), to_figures)
    low, high = np.full((2, *figures.shape), np.nan)
    if len(sample):
        corrected, errors, n_on_scale = _corrected(items, sample, groups, to_figures)
        half_width = _half_widths(groups, sample, corrected, errors, n_on_scale, to_figures)
        low, high = _ends(corrected, half_width, groups.counts(sample))
        figures = np.where(np.isnan(low), figures, corrected)
    least, most = _possible(items, groups, to_figures)
    low, high = (np.where(least == most, least, end) for end in (low, high))  # every item has gold
    columns = np.clip([figures, low, high], least, most)
    columns[:, groups.n_frozen > 0] = np.nan

    n_items = groups.counts(everything)[:, 0] + groups.n_frozen
    n_gold = np.where(groups.n_frozen > 0, 0, groups.counts(sample)[:, 0])
    table: Table = {"group": names, "n_items": n_items, "n_gold": n_gold}
    table |= dict(zip(["mean", "low", "high"], lowest + span * columns[:, :, 0], strict=True))
    for at, level in enumerate(scale.names, 1):
        table |= {f"share_{level}{end}": columns[k, :, at] for k, end in enumerate(["", "_low", "_high"])}
    return Estimate(table, notes + _notes(items, groups, sample, np.isnan(table["low"])))


def _groups_of(items: Items, by: Mapping[Any, Any] | None) -> tuple[list[str], _Groups]:
    """The groups come in order of first appearance. None, NaN and empty text stand for no group."""
    if by is None:
        return ["all"], _Groups(1, np.zeros(len(items), np.intp), np.array([items.n_frozen]))
    named = {
        clean_id(item, "item"): str(name) for item, name in by.items() if name is not None and name == name
    }
    numbers = {name: number for number, name in enumerate(filter(None, dict.fromkeys(named.values())))}
    values = np.array([numbers.get(name, -1) for name in named.values()], np.intp)
    ids = Ids.of(list(named))
    n_frozen = np.bincount(values[items.are_frozen(ids)] + 1, minlength=len(numbers) + 1)[1:]
    return list(numbers), _Groups(len(numbers), items.values_of(ids, values), n_frozen)


def _known(items: Items, places: np.ndarray) -> np.ndarray:
    """Gold as probabilities [n, K]. Those of an item off the scale are all 0."""
    return np.eye(items.scale.size + 1, items.scale.size)[items.truth[places]]


def _on_scale(believed: np.ndarray) -> np.ndarray:
    return believed["probs"] * believed["on_scale"][:, None]


def _uncorrected(items: Items) -> np.ndarray:
    """What stands for each item in a group that has no random sample to correct it."""
    n_teaching = np.sum(items.has_gold & (items.marks != Sample.PICKED))
    if items.engines[0].calibration.any() and n_teaching >= _GOLD_TO_MEND_THE_READOUT:
        probs = _on_scale(items.posteriors(np.arange(len(items))))
    else:
        probs = average_answers(items)
    probs[items.has_gold] = _known(items, np.flatnonzero(items.has_gold))
    return probs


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


def _corrected(
    items: Items, sample: np.ndarray, groups: _Groups, to_figures: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's figures, the predictions' errors on the sample, and each group's number of items on the scale.

    Gold outside the sample is predicted like any other item. Putting in its truth would count its corrections
    twice, as the sample's errors already stand for them.
    """
    everything, predicted = np.arange(len(items)), _predicted(items, sample)
    errors = _known(items, sample) - predicted[sample]
    n_items, n = groups.counts(everything), groups.counts(sample)
    totals = groups.sums(everything, predicted) + n_items * _ratio(groups.sums(sample, errors), n)
    return _figures(totals, to_figures), errors, totals.sum(axis=1, keepdims=True)


def _predicted(items: Items, sample: np.ndarray) -> np.ndarray:
    """Predictions [items, K] that err on the sample as they do elsewhere."""
    # A posterior's error depends on the number of votes, and an average's does not.
    if not is_rated_alike(items.n_votes, sample):
        return average_answers(items)
    unseen = items.held_out(sample)
    weights, unseen_probs = cross_calibrate(items.cases(sample, unseen), items.engines[0].calibration)
    predicted = _on_scale(items.posteriors(np.arange(len(items)), weights)).astype(np.float64)
    predicted[sample] = unseen_probs * unseen["on_scale"][:, None]
    return predicted


def _half_widths(
    groups: _Groups,
    sample: np.ndarray,
    figures: np.ndarray,
    errors: np.ndarray,
    n_on_scale: np.ndarray,
    to_figures: np.ndarray,
) -> np.ndarray:
    """The half width of each figure's symmetric interval. It is NaN where gold is too scarce."""
    n_items, n, n_levels = groups.counts(np.arange(len(groups.of))), groups.counts(sample), len(to_figures)
    # A figure is a ratio to the number of items on the scale, which is itself estimated.
    of_group = np.vstack([figures, np.zeros(figures.shape[1])])[groups.of[sample]]
    residuals = errors @ to_figures - errors.sum(axis=1, keepdims=True) * np.nan_to_num(of_group)
    variance, freedom = _variances(groups, sample, residuals)
    # A sample that shows no error does not prove that there is none, so one error of one level is imagined.
    one_level = np.append(1 / (n_levels - 1), np.ones(n_levels))
    variance = _ratio(variance + _ratio(one_level**2, n), n) * _ratio(n_items - n, n_items)
    return student_t(freedom) * np.sqrt(variance) * _ratio(n_items, n_on_scale)


def _ends(figures: np.ndarray, half_width: np.ndarray, n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's interval, for as many trials as would give this half width. It leans away from the ends of the scale."""
    smoothed = (figures * n + 1) / (n + 2)
    low, high = wilson(figures, half_width**2 / (smoothed * (1 - smoothed)))
    # It never reaches an end, though a whole group may well lie there.
    return np.where(figures < half_width, 0, low), np.where(figures + half_width > 1, 1, high)


def _variances(groups: _Groups, sample: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The residuals' variance within each group, and its degrees of freedom, which are NaN if too few."""
    n = groups.counts(sample)
    squares = groups.sums(sample, residuals**2) - groups.sums(sample, residuals) ** 2 / np.maximum(n, 1)
    own = np.maximum(n - 1, 0)
    pooled = squares.sum(axis=0) / max(own.sum(), 1)
    freedom = np.minimum(own + _POOLED_ITEMS, own.sum())
    is_enough = (n >= _LEAST_GOLD_IN_A_GROUP) & (freedom >= _LEAST_FREEDOM)
    shrunk = (squares + _POOLED_ITEMS * pooled) / (own + _POOLED_ITEMS)
    # Pooling never lowers a variance, since one group may fool the raters where the others do not.
    return np.maximum(shrunk, squares / np.maximum(own, 1)), np.where(is_enough, freedom, np.nan)


def _possible(items: Items, groups: _Groups, to_figures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that each figure can be, given all the gold, however it was chosen."""
    places = np.flatnonzero(items.has_gold)
    known, n_unknown = (
        groups.sums(places, _known(items, places)),
        groups.counts(np.flatnonzero(~items.has_gold)),
    )
    n = known.sum(axis=1, keepdims=True) + n_unknown
    return _ratio(known @ to_figures, n), _ratio(known @ to_figures + n_unknown, n)


def _notes(items: Items, groups: _Groups, sample: np.ndarray, is_empty: np.ndarray) -> list[str]:
    notes, is_whole = [], groups.n_frozen == 0
    if not is_whole.all():
        where = f" for {np.sum(~is_whole):,} of {groups.size:,} groups" if groups.size > 1 else ""
        notes.append(
            f"There is no estimate{where}, as it would leave out {groups.n_frozen.sum():,} frozen items. {UNFREEZE}"
        )
    is_open = groups.counts(np.flatnonzero(~items.has_gold))[:, 0] > 0
    is_thin = ~is_empty & is_open & (groups.counts(sample)[:, 0] < _AMPLE_GOLD_IN_A_GROUP)
    if (is_empty := is_empty & is_whole).any():
        where = f" in {is_empty.sum():,} of {groups.size:,} groups" if groups.size > 1 else ""
        source = (
            "come from the ratings and the gold that there is, and may be biased"
            if items.has_gold.any() or items.engines[0].calibration.any()
            else "are the raters' own, with any bias that they share"
        )
        notes.append(
            f"There is {'too little' if len(sample) else 'no'} random gold{where}, so the figures {source}. "
            f"For an interval, {_HOW_TO_GET_ONE}."
        )
    if groups.size > 1 and is_thin.any():
        notes.append(
            f"There are under {_AMPLE_GOLD_IN_A_GROUP} random gold items in {is_thin.sum():,} of {groups.size:,} "
            "groups. Such a group's interval may be too narrow if the raters misjudge that group alone."
        )
    others = np.setdiff1d(np.flatnonzero(items.has_gold), sample)
    n_picked = int(np.sum(items.marks[others] == Sample.PICKED))
    left_out = {
        "Picked gold items, which mend labels but are not meant for the intervals": n_picked,
        "Gold items not taken as random": len(others) - n_picked,
        "Items left out for having no group": int(np.sum(groups.of < 0)),
    }
    return notes + [f"{what}: {count:,}." for what, count in left_out.items() if count]
