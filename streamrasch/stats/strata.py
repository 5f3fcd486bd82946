"""Whom a group's random gold stands for.

An expert may work in bursts, or label one version more than another, and the raters' shared bias may differ
between those. So a group is cut in two wherever its gold is spread unevenly or its errors differ, by time or by
a tag, and so on with each side. Within a part that is left, a *stratum*, the gold is a simple random sample.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamrasch.core.slices import Slices
from streamrasch.engine import Grouped

#: The share of a group that may lie in strata without enough gold, as its newest items always do.
MOST_UNCHECKED = 0.2

_LEAST_GOLD_IN_A_PART, _LEAST_GOLD_IN_A_BUNCH = 3, 5  # of a group that is cut
_LEAST_GOLD_TO_COMPARE = 10  # on each side of a cut, for their errors to count
_MOST_EDGES = 64
_SURPRISE = 6  # the chi-square that a cut needs, beyond what the best of so many reaches by chance


class Strata(NamedTuple):
    """Those that have enough gold. The rest of a group's items are *unchecked*."""

    group: np.ndarray
    n_items: np.ndarray
    n_gold: np.ndarray
    of_gold: np.ndarray  # each gold item's stratum, or -1

    @property
    def weights(self) -> np.ndarray:
        """How many items each gold item stands for."""
        return np.append(self.n_items / self.n_gold, 0)[self.of_gold]


def stratifying(table: Grouped, sample: np.ndarray, errors: np.ndarray) -> Slices[Strata]:
    """`sample` indexes the random gold, and `errors` are those of its predicted levels."""
    cells, gold_cells = table.cells, table.gold_cells[sample]
    by_cell = [np.bincount(gold_cells + 1, errors**power, len(cells.n) + 1)[1:] for power in range(3)]
    sums = np.column_stack([cells.n, *by_cell])
    order = np.argsort(cells.group, kind="stable")
    starts = np.searchsorted(cells.group[order], np.arange(len(table.groups) + 1))
    found: list[tuple[int, float, float]] = []
    of_cell = np.full(len(cells.n) + 1, -1)  # the last is for gold in no group
    for group in np.flatnonzero(np.bincount(cells.group, by_cell[0])).tolist():
        parts, least = [order[starts[group] : starts[group + 1]]], 1
        while parts:
            yield
            own = parts.pop()
            tags = [values[own] for values in cells.tags.values()]
            if (inside := _best_cut(sums[own], cells.time[own], tags)) is not None:
                parts, least = [*parts, own[inside], own[~inside]], _LEAST_GOLD_IN_A_PART
                continue
            n_items, n_gold = sums[own, :2].sum(axis=0)
            if n_gold >= min(least, n_items):
                of_cell[own] = len(found)
                found.append((group, n_items, n_gold))
    groups, sizes, counts = np.reshape(found, (-1, 3)).T
    return Strata(groups.astype(np.intp), sizes, counts, of_cell[gold_cells])


def _best_cut(sums: np.ndarray, time: np.ndarray, tags: list[np.ndarray]) -> np.ndarray | None:
    """A mask of the cells on one side. For each cell, `sums` has its items, gold, errors and squared errors."""
    whole, best, inside = sums.sum(axis=0), _SURPRISE, None
    if whole[1] < 2:
        return None
    axes = [(np.unique(time, return_inverse=True)[1], False), *((_by_size(tag, sums), True) for tag in tags)]
    for place, is_tag in axes:
        running = np.column_stack([np.bincount(place + 1, column) for column in sums.T]).cumsum(axis=0)
        for starts, stops in _runs(running[:, 1], is_tag):
            scores = _scores(running[stops] - running[starts], whole) - 2 * np.log(max(len(starts), 1))
            if scores.max(initial=0) > best:
                at = scores.argmax()
                best, inside = scores[at], (place >= starts[at]) & (place < stops[at])
    return inside


def _by_size(tag: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Each value's rank by its number of items. As much gold for each value favours the small ones together."""
    value = np.unique(tag, return_inverse=True)[1]
    return np.argsort(np.argsort(np.bincount(value, sums[:, 0]), kind="stable"))[value]


def _runs(gold_before: np.ndarray, is_tag: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Families of runs of places along an axis: from its start, within it, and for a tag each single value."""
    n_places, has_gold = len(gold_before) - 1, np.diff(gold_before) > 0
    edges = 1 + np.flatnonzero(has_gold[:-1] | has_gold[1:])
    if len(edges) > _MOST_EDGES:
        edges = edges[np.linspace(0, len(edges) - 1, _MOST_EDGES).astype(np.intp)]
    if len(edges):
        yield np.zeros_like(edges), edges
        first, last = np.nonzero(edges[:, None] < edges)
        yield edges[first], edges[last]
    if is_tag and n_places > 1:
        yield np.arange(n_places), np.arange(n_places) + 1


def _scores(inside: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """The chi-square of each cut: the deviance of the gold's spread, and the gap between the sides' errors."""
    n_items, n_gold, errors, _ = np.stack([inside.T, (whole - inside).T], axis=1)
    excess = np.maximum(n_gold, 1e-9) / (whole[1] * n_items / whole[0])
    deviance = 2 * np.sum(n_gold * np.log(excess), axis=0)
    # A few gold items that happen to lie close together do not make a stratum.
    is_bunch = (excess > 1) & (n_gold < min(_LEAST_GOLD_IN_A_BUNCH, whole[1]))
    explained = np.sum(errors**2 / np.maximum(n_gold, 1), axis=0)
    variance = np.maximum(whole[3] - explained, 1e-6) / whole[1]
    gap = (explained - whole[2] ** 2 / whole[1]) / variance
    return (deviance + gap * (n_gold.min(axis=0) >= _LEAST_GOLD_TO_COMPARE)) * ~is_bunch.any(axis=0)
