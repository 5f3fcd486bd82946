"""What a job's engines hold between them."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from streamrasch.core.errors import InputError, quote
from streamrasch.core.ids import Ids, clean_id
from streamrasch.core.slices import finished
from streamrasch.engine import LISTED, Column, Engine, Grouped, Sums, Turn
from streamrasch.settings import Grouping
from streamrasch.settings import grouping_of as parse_grouping

#: A tag's name, several joined by commas, or a mapping from items to their groups.
By = Mapping[Any, Any] | str | None


def n_frozen(engines: Sequence[Engine]) -> int:
    """The job's items that have left memory, without those that were forgotten first."""
    return sum(engine.n_frozen for engine in engines)


def tag_names(engines: Sequence[Engine]) -> list[str]:
    """Those of frozen items too."""
    return sorted({name for engine in engines for name in (*engine.tag_names(), *engine.frozen_tag_names())})


def grouping_of(engines: Sequence[Engine], by: By) -> Grouping:
    if not isinstance(by, str):
        return () if by is None else LISTED
    names = tag_names(engines)
    grouping = (by,) if by in names else parse_grouping(by)
    if unknown := [name for name in grouping if name not in names]:
        known = f"the tags are {', '.join(map(quote, names[:20]))}" if names else "no item has any"
        raise InputError(f"no item has the tag {quote(unknown[0])}; {known}")
    return grouping


def sums_of(
    engines: Sequence[Engine], by: By, turn: Turn | None = None, has_features: bool = True
) -> tuple[Grouping, list[Sums]]:
    """With `turn`, the engines are read in brief turns."""
    grouping, listing = grouping_of(engines, by), Listing(by) if isinstance(by, Mapping) else None
    parts = []
    for engine in engines:
        slices = engine.summing(
            [grouping], lambda: bool(turn), listing.column(engine) if listing else None, has_features
        )
        parts.append(finished(slices, turn or nullcontext))
    if (
        listing
    ):  # a frozen item cannot be put into a listed group, since only its tags were known when it froze
        n_levels = engines[0].scale.size
        missing = Grouped.missing(listing.groups, listing.n_frozen(engines), n_levels)
        parts.insert(
            0, Sums({LISTED: missing, (): Grouped.missing([], np.zeros(0), n_levels)}, parts[0].gold[:0])
        )
    return grouping, parts


class Listing:
    """Groups that the user lists, in order of first appearance. None, NaN and empty text stand for no group."""

    def __init__(self, by: Mapping[Any, Any]) -> None:
        named = {
            clean_id(item, "item"): str(name)
            for item, name in by.items()
            if name is not None and name == name
        }
        numbers = {name: number for number, name in enumerate(dict.fromkeys(["", *named.values()]))}
        self._ids, self._codes = (
            Ids.of(list(named)),
            np.array([numbers[name] for name in named.values()], np.intp),
        )
        self._values: list[tuple[str, ...]] = [(name,) for name in numbers]
        self.groups = self._values[1:]

    def column(self, engine: Engine) -> Column:
        codes = np.zeros(len(engine.item_ids.starts), np.intp)
        codes[engine.listed_rows(self._ids)] = self._codes[engine.are_listed(self._ids)]
        return codes, self._values

    def n_frozen(self, engines: Sequence[Engine]) -> np.ndarray:
        is_frozen = np.any([engine.are_frozen(self._ids) for engine in engines], axis=0)
        return np.bincount(self._codes[is_frozen & (n_frozen(engines) > 0)], minlength=len(self._values))[1:]
