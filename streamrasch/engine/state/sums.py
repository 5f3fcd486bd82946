"""All that estimates need of a job's items: sums by group, and a record of each gold item.

Sums add, so slices of items, frozen items and other shards each give their part. A *grouping* is a tuple of tag
names, and a *group* the items with the same values for them. The grouping () has one group, of all items.

An item's *features* are two predictions of its level: the average answer, and then the crowd's posterior. Each
has a value for every level, and what it lacks of 1 is "off the scale".
"""

import zlib
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import msgspec
import numpy as np

from streamrasch.core.descriptions import WINDOW
from streamrasch.core.errors import InputError
from streamrasch.engine.state.descriptions import MOST_TAGS
from streamrasch.engine.state.parts import Part, array, number
from streamrasch.model.calibration import are_sound, case_type
from streamrasch.settings import Grouping

MOST_GROUPS, MOST_CELLS = 1_000, 8_192
OTHER = ("other",)
#: The grouping by a list that the caller gives. No tag has this name, and it may have any number of groups.
LISTED = ("",)
#: The columns of a group's totals. `N_MISSING` is above 0 if some of its frozen items are not in the rest.
N_ITEMS, N_IN_MEMORY, N_MISSING, N_VOTES, FEATURES = 0, 1, 2, 3, slice(4, None)

_MOST_MIXES = 2_048  # a mix is a group with a value for each other tag
_LEAST_PERIODS, _MOST_PERIODS = 4, 128  # for each mix
_VALUES_SPARED = 16  # of a tag that makes too many mixes
_MOST_GOLD_CELLS = 100_000  # gold items times levels
_MOST_BYTES = 1 << 28  # unpacked; the limits above keep sums far below it
_ODD = np.uint64(0x9E3779B97F4A7C15)


def gold_type(n_levels: int) -> np.dtype:
    """The crowd's view of an item, made without its own gold. The case's `truth` is K if it is off the scale.

    `label` alone is from the workers as they are, since that is what an expert may have been shown.
    """
    fields = [("on_scale", "<f4"), ("n_votes", "<f4"), ("features", "<f4", 2 * n_levels)]
    return np.dtype([("case", case_type(n_levels)), ("label", "u1"), *fields])


def summed(index: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    """[size, columns]: the sum of the rows with each index."""
    return np.column_stack([np.bincount(index, column, size) for column in rows.T]).astype(np.float64)


def hashed(columns: Sequence[np.ndarray]) -> np.ndarray:
    """One number for each row of these columns of integers."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = hashes * _ODD + column.astype(np.uint64)
    return hashes


class Cells(NamedTuple):
    """A group's items, counted by their other tags and by when they came. This shows whom its gold stands for."""

    group: np.ndarray
    time: np.ndarray  # the items' mean place in the order of arrival
    n: np.ndarray
    tags: dict[str, np.ndarray]  # a hash of the value, or 0


class Grouped(NamedTuple):
    """The sums for one grouping."""

    groups: list[tuple[str, ...]]  # their values, in order of first appearance
    totals: np.ndarray  # [groups, columns]
    cells: Cells
    gold_cells: np.ndarray  # the cell of each of `Sums.gold`, or -1

    @classmethod
    def missing(
        cls, groups: list[tuple[str, ...]], n_items: np.ndarray, n_levels: int, n_gold: int = 0
    ) -> "Grouped":
        """Of frozen items that can only be counted. Their gold is in no cell."""
        totals = np.zeros((len(groups), FEATURES.start + 2 * n_levels))
        totals[:, N_ITEMS] = totals[:, N_MISSING] = n_items
        return cls(
            groups, totals, Cells(np.zeros(0, np.intp), np.zeros(0), np.zeros(0), {}), np.full(n_gold, -1)
        )

    @property
    def n_items(self) -> np.ndarray:
        return self.totals[:, N_ITEMS]

    @property
    def n_in_memory(self) -> np.ndarray:
        return self.totals[:, N_IN_MEMORY]

    @property
    def n_missing(self) -> np.ndarray:
        return self.totals[:, N_MISSING]

    @property
    def n_votes(self) -> np.ndarray:
        return self.totals[:, N_VOTES]

    @property
    def features(self) -> np.ndarray:
        return self.totals[:, FEATURES]

    def without(self, is_gone: np.ndarray) -> "Grouped":
        """A mask of the groups."""
        group, time, n, tags = self.cells
        stays = ~is_gone[group]
        own = {name: values[stays] for name, values in tags.items()}
        cells = Cells((np.cumsum(~is_gone) - 1)[group[stays]], time[stays], n[stays], own)
        gold_cells = np.append(np.where(stays, np.cumsum(stays) - 1, -1), -1)[self.gold_cells]
        return Grouped(list(compress(self.groups, ~is_gone)), self.totals[~is_gone], cells, gold_cells)

    def of_gold(self, places: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """From a row for each of these gold items to their sum in each group."""
        group = np.append(self.cells.group, -1)[self.gold_cells[places]]
        return summed(group + 1, rows, len(self.groups) + 1)[1:]


def merged(by: Grouping, parts: Sequence[Grouped]) -> Grouped:
    """Their sum, within the limits on groups and cells."""
    every = [group for part in parts for group in part.groups]
    kept = _keeping_names(by, [part.groups for part in parts])
    numbers = {group: number for number, group in enumerate(kept)}
    new = np.array([numbers.get(group, len(kept) - 1) for group in every], np.intp)
    totals = summed(new, np.concatenate([part.totals for part in parts]), len(kept))

    group, gold_cells, n_groups, n_cells = [], [], 0, 0
    for part in parts:
        group.append(new[n_groups + part.cells.group])
        gold_cells.append(np.where(part.gold_cells < 0, -1, n_cells + part.gold_cells))
        n_groups, n_cells = n_groups + len(part.groups), n_cells + len(part.cells.n)
    own = [part.cells for part in parts]
    tags = {
        name: np.concatenate([cells.tags.get(name, np.zeros(len(cells.n), np.uint32)) for cells in own])
        for name in sorted({name for cells in own for name in cells.tags})
    }
    time, n = (np.concatenate(columns) for columns in zip(*((c.time, c.n) for c in own), strict=True))
    return Grouped(
        kept, totals, *_coarsened(Cells(np.concatenate(group), time, n, tags), np.concatenate(gold_cells))
    )


def _keeping_names(by: Grouping, parts: list[list[tuple[str, ...]]]) -> list[tuple[str, ...]]:
    """Of these parts' groups, those that keep their names, and then `OTHER` if it is needed.

    The first to come keep theirs, so that a name stands for all of its items. But an old window gets no more
    items, and gives way to a new one.
    """
    groups = list(dict.fromkeys(group for part in parts for group in part))
    named = [group for group in groups if group != OTHER]
    if by == LISTED or len(named) <= MOST_GROUPS:
        return groups
    if WINDOW in by:
        whole = set(sorted(named, key=lambda group: group[by.index(WINDOW)], reverse=True)[:MOST_GROUPS])
    else:  # a part that is full may have put some of any other group's items in `OTHER`
        whole = set(named).intersection(
            *(part for part in parts if len(part) > MOST_GROUPS and OTHER in part)
        )
    return [*[group for group in named if group in whole][:MOST_GROUPS], OTHER]


def _coarsened(cells: Cells, gold_cells: np.ndarray) -> tuple[Cells, np.ndarray]:
    """Each mix is cut into periods of about equal size, so a young group is seen as sharply as an old one."""
    if not len(cells.n):
        return cells, gold_cells
    mix, tags = _mixes(cells, gold_cells[gold_cells >= 0])
    order = np.lexsort((cells.time, mix.astype(np.min_scalar_type(mix.max()))))
    mix, n, sizes = mix[order], cells.n[order], np.bincount(mix, cells.n)
    n_periods = np.clip(MOST_CELLS // len(sizes), _LEAST_PERIODS, _MOST_PERIODS)
    fraction = (np.cumsum(n) - n / 2 - (np.cumsum(sizes) - sizes)[mix]) / sizes[mix]
    is_first = np.diff(mix * n_periods + (fraction * n_periods).astype(np.intp), prepend=-1) > 0
    new, first = np.empty(len(order), np.intp), order[is_first]
    new[order] = np.cumsum(is_first) - 1
    n = np.bincount(new, cells.n)
    time = np.bincount(new, cells.n * cells.time) / n
    coarse = Cells(cells.group[first], time, n, {name: values[first] for name, values in tags.items()})
    return coarse, np.append(new, -1)[gold_cells]


def _mixes(cells: Cells, gold_cells: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each cell's mix, and the tags that still tell mixes apart.

    While there are too many, the tag with most values loses all but those with most gold, and then those too.
    """
    tags = dict(cells.tags)
    while True:
        distinct, mix = np.unique(hashed([cells.group, *tags.values()]), return_inverse=True)
        if (len(distinct) <= _MOST_MIXES and len(tags) <= MOST_TAGS + 1) or not tags:
            return mix, tags
        n_values, name = max((len(np.unique(values)), name) for name, values in tags.items())
        values = tags.pop(name)
        with_gold, n_gold = np.unique(values[gold_cells], return_counts=True)
        if n_values > _VALUES_SPARED + 1 and len(with_gold):
            tags[name] = values * np.isin(
                values, with_gold[np.argsort(-n_gold, kind="stable")[:_VALUES_SPARED]]
            )


class Sums(NamedTuple):
    tables: dict[Grouping, Grouped]
    gold: np.ndarray  # of `gold_type`

    @classmethod
    def merged(cls, parts: Sequence["Sums"]) -> "Sums":
        """For the groupings that they all have."""
        shared = [by for by in parts[0].tables if all(by in part.tables for part in parts)]
        tables = {by: merged(by, [part.tables[by] for part in parts]) for by in shared}
        return cls(tables, np.concatenate([part.gold for part in parts]))

    def thinned(self, most: int | None = None) -> "Sums":
        """With no more gold than is worth keeping. The cells with most give it up, and what is left weighs more."""
        most = most or _MOST_GOLD_CELLS // self.gold["case"]["probs"].shape[1]
        if len(self.gold) <= most:
            return self
        order = np.random.default_rng(len(self.gold)).permutation(len(self.gold))
        rank = np.arange(len(order))
        for table in self.tables.values():
            within = np.argsort(cells := table.gold_cells[order], kind="stable")
            own = np.arange(len(order)) - np.searchsorted(cells[within], cells[within])
            rank[within] = np.minimum(rank[within], own)
        kept = np.sort(order[np.argsort(rank, kind="stable")[:most]])
        tables = {by: table._replace(gold_cells=table.gold_cells[kept]) for by, table in self.tables.items()}
        return Sums(tables, self.gold[kept])

    def to_bytes(self) -> bytes:
        tables = [
            _Saved(
                by,
                groups,
                totals.astype("<f8").tobytes(),
                np.array([cells.group, cells.time.astype(np.float32), cells.n], "<f8").tobytes(),
                {name: values.astype("<u4").tobytes() for name, values in cells.tags.items()},
                gold_cells.astype("<i4").tobytes(),
            )
            for by, (groups, totals, cells, gold_cells) in self.tables.items()
        ]
        return zlib.compress(msgspec.msgpack.encode((tables, self.gold.tobytes())), 1)

    @classmethod
    def from_bytes(cls, data: bytes, n_levels: int) -> "Sums":
        try:
            data = zlib.decompressobj().decompress(data, _MOST_BYTES)
            tables, gold = msgspec.msgpack.decode(data, type=tuple[list[_Saved], bytes])
            sums = cls(
                {saved.by: saved.table(n_levels) for saved in tables},
                np.frombuffer(gold, gold_type(n_levels)),
            )
            if not sums._are_sound(n_levels):
                raise ValueError("they do not hold together")
        except (zlib.error, msgspec.DecodeError, ValueError) as error:
            raise InputError(f"the sums for the estimates cannot be read: {error}") from None
        return sums

    def _are_sound(self, n_levels: int) -> bool:
        cases = self.gold["case"].copy()
        cases["truth"][cases["truth"] == n_levels] = 0
        return (
            are_sound(cases)
            and () in self.tables
            and all(np.isfinite(self.gold[name]).all() for name in ("on_scale", "n_votes", "features"))
            and all(
                np.isfinite(totals).all()
                and np.isfinite(cells[:3]).all()
                and all(len(group) == len(by) or group == OTHER for group in groups)
                and ((cells.group >= 0) & (cells.group < len(groups)) & (cells.n > 0)).all()
                and all(len(values) == len(cells.n) for values in cells.tags.values())
                and len(gold_cells) == len(cases)
                and ((gold_cells >= -1) & (gold_cells < len(cells.n))).all()
                for by, (groups, totals, cells, gold_cells) in self.tables.items()
            )
        )


class _Saved(msgspec.Struct):
    by: Grouping
    groups: list[tuple[str, ...]]
    totals: bytes
    cells: bytes
    tags: dict[str, bytes]
    gold_cells: bytes

    def table(self, n_levels: int) -> Grouped:
        totals = np.frombuffer(self.totals, "<f8").reshape(len(self.groups), FEATURES.start + 2 * n_levels)
        group, time, n = np.frombuffer(self.cells, "<f8").reshape(3, -1)
        tags = {name: np.frombuffer(values, "<u4") for name, values in self.tags.items()}
        cells = Cells(group.astype(np.intp), time, n, tags)
        return Grouped(self.groups, totals, cells, np.frombuffer(self.gold_cells, "<i4"))


def rater_type(n_levels: int) -> np.dtype:
    """What frozen votes showed of one worker in one era. See estimates/averaging.py."""
    return np.dtype(
        [("worker", "<i4"), ("era", "<i4"), ("load", "<f8"), ("weight", "<f8"), ("pull", "<f8", n_levels)]
    )


#: One of the few frozen items by which a group is remembered. Both fields are hashes.
MEMBER = np.dtype([("group", "<u8"), ("item", "<u8")])


class FrozenSums(Part):
    """What the estimates keep of frozen items. Its owner is estimates/summing.py."""

    sums = array(np.uint8, "bytes")  # as `Sums.to_bytes` gives them
    raters = array(rater_type, "raters")
    # A tag's value may name a person, so a group must go when all its items are forgotten. No list of those is
    # kept, but a random sample is, and the group goes with the last of that.
    members = array(MEMBER, "members")
    # Some items outlive their neighbours, to await gold or because they got it. They must stand for those
    # neighbours, so they keep the features that they had then, and their place in the order of arrival.
    pinned = array(gold_type, "pinned")
    pinned_rows = array(np.int32, "pinned")
    gone_after = array(np.int64, "items")  # how many later items have frozen

    n_bytes = number(0)
    n_raters = number(0)
    n_members = number(0)
    n_pinned = number(0)
    n_gone = number(0)

    def layout(self, name: str, lengths: Mapping[str, int]) -> tuple[tuple[int, ...], np.dtype]:
        own = {
            "bytes": self.n_bytes,
            "raters": self.n_raters,
            "members": self.n_members,
            "pinned": self.n_pinned,
        }
        return super().layout(name, {**lengths, **own})

    def keep(self, sums: Sums, members: np.ndarray) -> None:
        self.sums, self.members = np.frombuffer(sums.to_bytes(), np.uint8), members
        self.n_bytes, self.n_members = len(self.sums), len(members)

    def pin(self, rows: np.ndarray, records: np.ndarray) -> None:
        self.pinned_rows, self.pinned, self.n_pinned = rows.astype(np.int32), records, len(rows)
