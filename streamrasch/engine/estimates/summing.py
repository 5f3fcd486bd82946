"""From the state to `Sums`: for a caller, in slices, and for good when items freeze."""

from collections.abc import Callable, Sequence

import numpy as np

from streamrasch.core.events import Sample
from streamrasch.core.ids import Ids
from streamrasch.core.slices import Slices, T, finished
from streamrasch.engine.estimates.averaging import averaging
from streamrasch.engine.estimates.draw import Draw, groups_of, pooling, rated_rows
from streamrasch.engine.items.posterior import evidence_from_other_items, evidence_of, posterior
from streamrasch.engine.items.tags import Column, crossed, tag_codes, tag_columns, tag_hashes
from streamrasch.engine.state.descriptions import MOST_TAGS, value_hashes
from streamrasch.engine.state.ids import hash_ids
from streamrasch.engine.state.parts import FROZEN
from streamrasch.engine.state.state import IsBrief, State, never
from streamrasch.engine.state.sums import (
    FEATURES,
    LISTED,
    MEMBER,
    MOST_CELLS,
    N_IN_MEMORY,
    N_ITEMS,
    N_MISSING,
    N_VOTES,
    OTHER,
    Cells,
    FrozenSums,
    Grouped,
    Sums,
    gold_type,
    hashed,
    merged,
    summed,
)
from streamrasch.model.base import ANY_GOLD, FIRST_GOLD, LEAST_PROBABILITY, NO_GOLD, Posteriors
from streamrasch.model.calibration import UNCALIBRATED, folds, new_cases, rank_cases
from streamrasch.settings import Grouping

_ITEMS_AT_ONCE = 16_384
_RUNS = 2_048  # of items by arrival; within one, items with the same tags are added as one *bundle*
_BRIEF_CELLS, _CELLS = 100_000, 1_000_000  # items times states, to be read out in one slice
_BRIEF_HELD_OUT, _HELD_OUT = 400, 50_000  # votes in one slice; each may have a worker to refit
_MEMBERS_KEPT = 32  # so a group that has lost 4 in 5 of its items goes too soon once in 1,000 times
_ITEMS_TO_RANK_AMONG = 2_000
_ITEMS_TO_AVERAGE_WITH = 20_000  # of those that stay, so that a few freezing items are well corrected too


def unless_renumbered(state: State, start: Callable[[], Slices[T]]) -> Slices[T]:
    """Work that holds rows from slice to slice begins again after a freeze."""
    while True:
        numbering, slices = state.numbering, start()
        while state.numbering == numbering:
            try:
                next(slices)
            except StopIteration as end:
                return end.value
            yield


def summing(
    state: State, groupings: Sequence[Grouping], is_brief: IsBrief, listed: Column | None, has_features: bool
) -> Slices[Sums]:
    """All rated items, frozen ones too. A cell's `time` runs from 0 to 1, so that those of two shards compare."""
    rows, n_levels = rated_rows(state), state.scale.size
    answers, origin = np.broadcast_to(np.float32(0), (len(rows), n_levels)), np.zeros(n_levels)
    if has_features:
        answers, origin, _ = yield from averaging(state, rows)
    adder = _Adder(state, [*dict.fromkeys([(), *groupings])], is_brief, listed)
    # Only gold can make use of the posterior.
    adder.reads_out = has_features and bool(state.fit.totals[ANY_GOLD].any() or state.items["gold"].any())
    tables, gold = yield from adder.adding(rows, answers, groupings)

    gold["features"][:, :n_levels] += origin
    n_ever = state.ledger.n_items + (state.frozen_sums.n_gone if state.frozen_sums else 0)
    for _, totals, cells, _ in tables.values():
        totals[:, FEATURES][:, :n_levels] += np.outer(totals[:, N_ITEMS], origin)
        cells.time[:] /= max(n_ever, 1)
    return Sums(tables, gold)


def fold(state: State, freezing: np.ndarray, outliving: np.ndarray, groupings: Sequence[Grouping]) -> None:
    """Add the items of one mask to the frozen sums, and pin those of the other. The former must leave next."""
    before, rated, items = frozen_sums(state), rated_rows(state), state.items
    part = state.frozen_sums = state.frozen_sums or FrozenSums(state.lengths())
    gone_after = part.gone_after[: len(items)] + np.cumsum(freezing[::-1])[::-1]
    outliving = outliving & ~freezing & (gone_after > 0)
    outliving[part.pinned_rows] = ~freezing[part.pinned_rows]

    is_used = (freezing | outliving)[rated]
    is_used[np.flatnonzero(~is_used)[:_ITEMS_TO_AVERAGE_WITH]] = True
    rows = rated[is_used]
    answers, _, raters = finished(averaging(state, rows, freezing[rows]))
    leaves, stays = freezing[rows], outliving[rows]
    singles = [(name,) for name in tag_hashes(state, rows[leaves])]
    kept = [*dict.fromkeys([*before.tables, *singles])]
    adder = _Adder(state, [*dict.fromkeys([*kept[: max(MOST_TAGS, len(before.tables))], *groupings])], never)
    sums = finished(adder.adding(rows[leaves], answers[leaves], groupings))
    for table in sums.tables.values():
        table.n_in_memory[:] = 0

    part.pin(np.cumsum(~freezing)[rows[stays]] - 1, finished(adder.recording(rows[stays], answers[stays])))
    part.keep(sums.thinned(), _members(state, part.members, sums, rows[leaves]))
    part.raters, part.n_raters = raters, len(raters)
    part.gone_after[: len(items)], part.n_gone = gone_after, part.n_gone + int(freezing.sum())


def _members(state: State, before: np.ndarray, sums: Sums, freezing: np.ndarray) -> np.ndarray:
    """For each named group, the frozen items with the lowest hashes, which are as good as drawn by chance."""
    found, hashes = [], state.item_ids.hashes(freezing)
    columns = tag_columns(state, freezing, [name for by in sums.tables for name in by])
    for by in filter(None, sums.tables):
        codes, values = crossed([columns[name] for name in by], len(freezing))
        groups = _group_hashes(by, values)[codes]
        members = np.append(before, np.rec.fromarrays([groups, hashes], MEMBER))
        found.append(members[np.isin(members["group"], _group_hashes(by, sums.tables[by].groups))])
    members = np.concatenate([before[:0], *found])
    members = members[np.lexsort((members["item"], members["group"]))]
    rank = np.arange(len(members)) - np.searchsorted(members["group"], members["group"])
    return members[rank < _MEMBERS_KEPT]


def _group_hashes(by: Grouping, groups: list[tuple[str, ...]]) -> np.ndarray:
    return hash_ids(Ids.of([repr((by, group)) for group in groups]))


def forget_frozen(state: State, hashes: np.ndarray) -> None:
    """These items were forgotten. A frozen one stays in the sums, but for groups that it leaves with no member."""
    part = state.frozen_sums
    assert part
    if not (is_forgotten := np.isin(part.members["item"], hashes)).any():
        return
    members, (tables, gold) = part.members[~is_forgotten], frozen_sums(state)
    gone = np.setdiff1d(part.members["group"], members["group"])
    tables = {
        by: table.without(np.isin(_group_hashes(by, table.groups), gone)) for by, table in tables.items()
    }
    part.keep(Sums(tables, gold), members)


def unpin_forgotten(state: State) -> None:
    if part := state.frozen_sums:
        is_kept = state.ledger.answers[part.pinned_rows].any(axis=1)
        part.pin(part.pinned_rows[is_kept], part.pinned[is_kept])


def frozen_sums(state: State) -> Sums:
    n_levels = state.scale.size
    if state.frozen_sums and state.frozen_sums.n_bytes:
        return Sums.from_bytes(state.frozen_sums.sums.tobytes(), n_levels)
    # An earlier release kept no sums, but its frozen gold can still check the labels.
    n_items = state.ledger.n_frozen - state.ledger.n_frozen_unlisted
    table, cases = Grouped.missing([()], np.array([n_items]), n_levels), state.cases_from(FROZEN)
    if not n_items:
        return Sums({(): table}, np.zeros(0, gold_type(n_levels)))
    gold, n_votes = np.zeros(len(cases), gold_type(n_levels)), cases["votes"].sum(axis=1)
    gold["case"], gold["label"], gold["n_votes"] = cases, cases["probs"].argmax(axis=1), n_votes
    gold["features"] = np.hstack([cases["votes"] / np.maximum(n_votes, 1e-6)[:, None], cases["probs"]])
    gold["on_scale"], table.n_votes[:] = 1, state.ledger.n_frozen_votes
    cells = Cells(np.zeros(1, np.intp), np.zeros(1), table.n_items.copy(), {})
    return Sums({(): table._replace(cells=cells, gold_cells=np.zeros(len(gold), np.intp))}, gold)


def _frozen_table(frozen: Sums, by: Grouping, n_levels: int) -> Grouped:
    """For a cross that was not kept, the frozen items can only be counted."""
    if by in frozen.tables:
        return frozen.tables[by]
    cells = frozen.tables[()].cells
    if not all((name,) in frozen.tables and name in cells.tags for name in by):
        return Grouped.missing([], np.zeros(0), n_levels, len(frozen.gold))
    columns = []
    for name in by:
        values = frozen.tables[name,].groups
        names = dict(zip(_hashes(values).tolist(), values, strict=True)) | {0: ("",)}
        columns.append([names.get(code, OTHER)[0] for code in cells.tags[name].tolist()])
    groups = list(zip(*columns, strict=True))
    has_tags = np.array([all(group) for group in groups], bool)
    return Grouped.missing(list(filter(all, groups)), cells.n[has_tags], n_levels, len(frozen.gold))


def _hashes(values: list[tuple[str, ...]]) -> np.ndarray:
    return value_hashes([text for (text,) in values]).astype(np.uint32)


class _Adder:
    """Adds items in memory to the frozen sums, for these groupings. It changes nothing in the state."""

    def __init__(
        self, state: State, groupings: list[Grouping], is_brief: IsBrief, listed: Column | None = None
    ) -> None:
        self._state, self._groupings, self._is_brief, self._listed = state, groupings, is_brief, listed
        self.reads_out = True

    def adding(self, rows: np.ndarray, answers: np.ndarray, drawn_by: Sequence[Grouping]) -> Slices[Sums]:
        state, frozen = self._state, frozen_sums(self._state)
        truth, marks = state.items["gold"][rows] - FIRST_GOLD, state.items["sample"][rows]
        has_gold = truth >= 0
        pinned = state.frozen_sums.pinned_rows if state.frozen_sums else rows[:0]
        recorded = np.flatnonzero(has_gold | np.isin(rows, pinned))
        records = yield from self.recording(rows[recorded], answers[recorded])
        gold = records[has_gold[recorded]]
        gold["case"]["truth"], gold["case"]["sample"] = truth[has_gold], marks[has_gold]
        yield from self._marking(gold["case"], rows[has_gold], drawn_by)

        parts = {by: [_frozen_table(frozen, by, state.scale.size)] for by in self._groupings}
        for start in range(0, len(rows), _ITEMS_AT_ONCE):
            some = slice(start, start + _ITEMS_AT_ONCE)
            totals = yield from self._reading(rows[some], answers[some])
            own = slice(*np.searchsorted(recorded, [some.start, some.stop]))
            totals[recorded[own] - start, N_VOTES] = records["n_votes"][own]
            totals[recorded[own] - start, FEATURES] = records["features"][own]
            yield from self._tabulating(parts, rows[some], totals, has_gold[some], max(len(rows) // _RUNS, 1))
        tables = {}
        for by, own_parts in parts.items():
            yield
            tables[by] = merged(by, own_parts)
        if len(frozen.tables) >= MOST_TAGS:  # then frozen items may have had tags that were not kept
            for by in tables.keys() - {*frozen.tables, LISTED}:
                tables[by].totals[:, N_MISSING] += 1
        return Sums(tables, np.concatenate([frozen.gold, gold]))

    def recording(self, rows: np.ndarray, answers: np.ndarray) -> Slices[np.ndarray]:
        """A record of `gold_type` for each. A gold item's workers are first refitted without it."""
        state, part = self._state, self._state.frozen_sums
        records, is_pinned = np.zeros(len(rows), gold_type(state.scale.size)), np.zeros(len(rows), bool)
        if part:
            is_pinned = np.isin(rows, part.pinned_rows)
            records[is_pinned] = part.pinned[np.searchsorted(part.pinned_rows, rows[is_pinned])]
        n_votes = state.ledger.answers[rows].sum(axis=1)
        has_taught = (state.items["gold"][rows] != NO_GOLD) & state.model.has_levels
        taught, others = (np.flatnonzero(~is_pinned & which) for which in (has_taught, ~has_taught))
        runs = [(taught[fold], evidence_from_other_items) for fold in folds(len(taught))]
        for run, evidence in [*runs, (others, evidence_of)]:
            slices = np.cumsum(n_votes[run]) // (_BRIEF_HELD_OUT if self._is_brief() else _HELD_OUT)
            for at in np.split(run, np.flatnonzero(np.diff(slices)) + 1):
                yield
                crowd = posterior(state, evidence(state, rows[at]), UNCALIBRATED)
                probs, on_scale = np.maximum(crowd.probs, LEAST_PROBABILITY), self._on_scale(crowd)
                records["case"][at] = new_cases(probs, crowd.votes, np.zeros(len(at)), Sample.UNMARKED)
                records["on_scale"][at], records["n_votes"][at] = on_scale, n_votes[at]
                records["features"][at] = np.hstack([answers[at], crowd.probs * on_scale[:, None]])
                records["label"][at] = self._crowd(rows[at]).probs.argmax(axis=1)
        return records

    def _crowd(self, rows: np.ndarray) -> Posteriors:
        return posterior(self._state, evidence_of(self._state, rows), UNCALIBRATED)

    def _on_scale(self, crowd: Posteriors) -> np.ndarray:
        return 1 - crowd.p_off_scale if self._state.model.has_off_scale else np.sign(crowd.votes.sum(axis=1))

    def _marking(self, cases: np.ndarray, rows: np.ndarray, drawn_by: Sequence[Grouping]) -> Slices[None]:
        """Note what only the other items can show of the gold that is not marked as random."""
        state = self._state
        if (cases["sample"] != Sample.RANDOM).any() and (state.items["sample"] == Sample.RANDOM).any():
            pool = yield from pooling(state, drawn_by, self._listed)
            cases["sample"][np.isin(rows, pool.rows[Draw(pool).reached()])] = Sample.RANDOM
            yield
        if (cases["sample"] == Sample.UNMARKED).any():
            usual = np.append(rows[:1], state.spread_rows(_ITEMS_TO_RANK_AMONG))
            usual = usual[state.ledger.answers[usual].any(axis=1) | (usual == rows[0])]
            rank_cases(cases, self._crowd(usual).probs)

    def _reading(self, rows: np.ndarray, answers: np.ndarray) -> Slices[np.ndarray]:
        """Each item's row of totals. Where there is no need to read it out, its average answer serves twice."""
        state, start = self._state, 0
        totals = np.zeros((len(rows), FEATURES.start + 2 * state.scale.size))
        totals[:, [N_ITEMS, N_IN_MEMORY]], totals[:, N_VOTES] = 1, state.ledger.answers[rows].sum(axis=1)
        totals[:, FEATURES] = np.tile(answers, 2)
        while self.reads_out and start < len(rows):
            yield
            step = max((_BRIEF_CELLS if self._is_brief() else _CELLS) // state.model.n_states, 1)
            crowd = self._crowd(rows[start : start + step])
            totals[start : start + step, -state.scale.size :] = crowd.probs * self._on_scale(crowd)[:, None]
            start += step
        return totals

    def _tabulating(
        self,
        parts: dict[Grouping, list[Grouped]],
        rows: np.ndarray,
        totals: np.ndarray,
        has_gold: np.ndarray,
        run_length: int,
    ) -> Slices[None]:
        """Give each grouping a part for these items."""
        yield
        state, part = self._state, self._state.frozen_sums
        time = rows + (part.n_gone - part.gone_after[rows] if part else 0)
        listed = [self._listed[0][rows]] if self._listed else []
        bundle, first = _numbered(hashed([time // run_length, *tag_codes(state, rows), *listed]))
        rows, totals, gold = rows[first], summed(bundle, totals, len(first)), bundle[has_gold]
        time = np.bincount(bundle, time + 0.5) / totals[:, N_ITEMS]

        tags = {name: hashes.astype(np.uint32) for name, hashes in tag_hashes(state, rows).items()}
        columns = tag_columns(state, rows, [name for by in parts for name in by])
        if self._listed:
            columns[LISTED[0]] = groups_of(state, rows, LISTED, self._listed)
        tags |= {name: _hashes(values)[codes] for name, (codes, values) in columns.items()}
        for by, own_parts in parts.items():
            yield
            codes, values = crossed([columns[name] for name in by], len(rows))
            # The groups go in order of first appearance. An item that lacks a tag is in none.
            order = [code for code in dict.fromkeys(codes.tolist()) if all(values[code])]
            number = np.full(len(values), -1)
            number[order] = np.arange(len(order))
            inside = (group := number[codes]) >= 0
            others = {name: column[inside] for name, column in tags.items() if name not in by}
            own_parts.append(
                Grouped(
                    [values[code] for code in order],
                    summed(codes, totals, len(values))[order],
                    Cells(group[inside], time[inside], totals[inside, N_ITEMS], others),
                    np.where(inside, np.cumsum(inside) - 1, -1)[gold],
                )
            )
            if sum(len(own.cells.n) for own in own_parts) > 2 * MOST_CELLS:
                own_parts[:] = [merged(by, own_parts)]


def _numbered(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A number for each key, in order of first appearance, and where each number first appears."""
    _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return np.argsort(order)[codes], first[order]
