"""Choosing the items for an expert."""

from collections.abc import Sequence

import numpy as np

from streamrasch.core.errors import InputError
from streamrasch.core.events import Sample, parse_sample
from streamrasch.core.tables import Table
from streamrasch.engine import Engine
from streamrasch.stats.gold_sample import random_gold
from streamrasch.stats.items import Items

_ENOUGH_TO_CALIBRATE = 50
_ONE_RANDOM_IN = 10  # after that, so that the sample keeps growing, and takes in newer items


def review(
    engines: Sequence[Engine], n: int, sample: str | None = None, among: Sequence[np.ndarray] | None = None
) -> Table:
    """Up to `n` rated items without gold, as the table `item,label,sample` with `label` empty.

    They are `random` until there is enough gold to calibrate, and then mostly `picked`: those whose labels are
    likeliest to be wrong. `sample` asks for one kind. The same job always gives the same table. `among` has
    the only rows of each engine to look at, for a caller that cannot wait for a pass over them all.
    """
    kind = parse_sample(sample)
    if n < 0:
        raise InputError(f"n must not be negative, and is {n}")
    items = Items(engines, among)
    candidates = np.flatnonzero(~items.has_gold)
    n = min(n, len(candidates))
    drawn = items.first_drawn(candidates, _n_random(items, n, kind))
    picked = _most_doubtful(items, np.setdiff1d(candidates, drawn, assume_unique=True), n - len(drawn))
    chosen = np.append(drawn, picked)
    # The sampling keys' low bits mix the two kinds, so that an item's place in the list tells the expert nothing.
    order = np.argsort(items.keys[chosen].astype(np.uint32), kind="stable")
    kinds = ["random" if at < len(drawn) else "picked" for at in order]
    return {"item": items.ids(chosen[order]), "label": [None] * n, "sample": kinds}


def _n_random(items: Items, n: int, kind: Sample) -> int:
    if kind == Sample.PICKED:
        return 0
    if kind == Sample.RANDOM or not items.model.has_levels:  # gold cannot mend a score
        return n
    n_gold = int(items.has_gold.sum())
    regular = (n_gold + n) // _ONE_RANDOM_IN - n_gold // _ONE_RANDOM_IN  # this suits rounds of any size
    return min(max(_ENOUGH_TO_CALIBRATE - len(random_gold(items).places), regular), n)


def _most_doubtful(items: Items, among: np.ndarray, n: int) -> np.ndarray:
    if not n:
        return among[:0]
    believed = items.posteriors(among)
    confidence = believed["probs"].max(axis=1) * believed["on_scale"]
    if items.model.has_off_scale:  # an item may also be rightly taken as off the scale
        confidence = np.maximum(confidence, 1 - believed["on_scale"])
    return among[np.lexsort((items.keys[among], confidence))[:n]]
