"""Choosing the items for an expert."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import numpy as np

from streamrasch.core.errors import InputError
from streamrasch.core.events import Sample, parse_sample
from streamrasch.core.ids import Ids
from streamrasch.core.slices import finished
from streamrasch.core.tables import Table
from streamrasch.engine import Draw, Engine, Pool, Turn
from streamrasch.settings import Grouping
from streamrasch.stats.items import By, Listing, grouping_of

_ENOUGH_TO_CALIBRATE = 50
_ONE_RANDOM_IN = 10  # after that, so that the sample keeps growing
_FEW_VALUES = 50
_SHORTLIST, _ITEMS_AT_ONCE = 1_000, 16_384


def review(
    engines: Sequence[Engine],
    n: int,
    sample: str | None = None,
    by: Sequence[Grouping] | By = None,
    group: str | None = None,
    held: np.ndarray | Sequence[int] = (),
    turn: Turn | None = None,
) -> Table:
    """Up to `n` rated items without gold, as the table `item,label,sample` with `label` empty.

    They are `random` until enough gold is spread over the items, and then mostly `picked`: those whose labels are
    likeliest to be wrong. `sample` asks for one kind. The groups with least gold come first: those of `by`, which
    may also list groupings, or else those of each tag with few values. `group` asks for one group of `by`. `held`
    are the hashes of ids to pass over. The same job always gives the same table.

    With `turn`, another thread may be changing the engines, and picks come from the items as last published.
    """
    kind, listing = parse_sample(sample), Listing(by) if isinstance(by, Mapping) else None
    if by is None:
        groupings: list[Grouping] = [(name,) for name in sorted({n for e in engines for n in e.tag_names()})]
    else:
        groupings = [grouping_of(engines, by)] if isinstance(by, str | Mapping) else list(by)
    if n < 0:
        raise InputError(f"n must not be negative, and is {n}")
    if group is not None and (by is None or len(groupings) != 1):
        raise InputError("to ask for one group, say by which tag")
    items = _Items(engines, groupings, listing, turn)
    pool = items.pool
    draw = Draw(
        pool._replace(groups=[own for own in pool.groups if by is not None or len(own[1]) <= _FEW_VALUES])
    )
    is_open = ~pool.has_gold & ~np.isin(pool.hashes, np.asarray(held, np.uint64))
    if group is not None:
        codes, values = pool.groups[0]
        is_open &= np.array([all(value) and ",".join(value) == group for value in values], bool)[codes]
    candidates = np.flatnonzero(is_open)

    n = n_random = min(n, len(candidates))
    if kind == Sample.PICKED:
        n_random = 0
    elif kind != Sample.RANDOM and engines[0].model.has_levels:  # gold cannot mend a score
        n_gold = int(pool.has_gold.sum())
        regular = (n_gold + n) // _ONE_RANDOM_IN - n_gold // _ONE_RANDOM_IN  # this suits rounds of any size
        n_random = min(max(draw.shortfall(_ENOUGH_TO_CALIBRATE), regular), n)
    drawn = draw.next(n_random, candidates)
    picked = items.most_doubtful(np.setdiff1d(candidates, drawn, assume_unique=True), n - n_random)
    chosen = np.append(drawn, picked)
    # The hashes' low bits mix the two kinds, so that an item's place in the list tells the expert nothing.
    order = np.argsort(pool.hashes[chosen].astype(np.uint32), kind="stable")
    kinds = ["random" if at < n_random else "picked" for at in order]
    return {"item": items.names(chosen[order]), "label": [None] * len(kinds), "sample": kinds}


class _Items:
    """The engines' pools as one. Items go by id, since a freeze may move their rows between two turns."""

    def __init__(
        self, engines: Sequence[Engine], groupings: list[Grouping], listing: Listing | None, turn: Turn | None
    ) -> None:
        self._engines, self._turn, self._is_live = engines, turn or nullcontext, bool(turn)
        pools, self._ids = zip(
            *(
                finished(e.pooling(groupings, listing.column(e) if listing else None), self._turn)
                for e in engines
            ),
            strict=True,
        )
        self.pool = Pool.joined(pools)
        self._engine_of = np.repeat(np.arange(len(engines)), [len(pool.rows) for pool in pools])

    def _ids_of(self, place: np.ndarray) -> Ids:
        return self._ids[self._engine_of[place[0]]].take(self.pool.rows[place])

    def names(self, places: np.ndarray) -> list[str]:
        return [self._ids_of(place).texts()[0] for place in places[:, None]]

    def most_doubtful(self, among: np.ndarray, n: int) -> np.ndarray:
        if not n:
            return among[:0]
        if self._is_live and len(among) > (most := max(n, _SHORTLIST)):
            among = np.sort(among[np.argpartition(-self.pool.doubt[among], most)[:most]])
        confidence = np.full(len(among), np.inf)
        for number, engine in enumerate(self._engines):
            own = np.flatnonzero(self._engine_of[among] == number)
            for start in range(0, len(own), _ITEMS_AT_ONCE):
                at = own[start : start + _ITEMS_AT_ONCE]
                with self._turn():
                    ids = self._ids_of(among[at])
                    found, at = engine.posteriors(engine.listed_rows(ids)), at[engine.are_listed(ids)]
                sure = found.probs.max(axis=1)
                if engine.model.has_off_scale:  # an item may also be rightly taken as off the scale
                    confidence[at] = np.maximum(sure * (1 - found.p_off_scale), found.p_off_scale)
                else:
                    confidence[at] = sure * found.votes.any(axis=1)
        return among[np.lexsort((self.pool.hashes[among], confidence))[:n]]
