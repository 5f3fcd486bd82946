"""Checks that the ratings have the right items and workers, do not wrongly replace each other, and share a scale."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from math import ceil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamrasch.core.errors import InputError, quote
from streamrasch.core.events import Events, Op
from streamrasch.core.ids import Ids
from streamrasch.io.answers import Answers
from streamrasch.io.arrow import CodedColumn, from_ids, from_numpy, to_numpy
from streamrasch.io.layouts.layout import Cells, Layout
from streamrasch.io.layouts.schema import ROW_NUMBER
from streamrasch.io.names import BARE_ID, INDEX, PERSON, as_flag, is_named, listing, names_an_id
from streamrasch.records.naming import NO_WORKER
from streamrasch.records.paths import Fan

_ITEMS_FOLLOWED = 2000  # of the first block, whose repeats are looked for all through the files
_FEW, _MANY = 0.1, 0.2  # as fractions
_BEYOND_CHANCE = 5  # If chance should give this many of something, it is no chance that there are hardly any.
_MAX_TELLING = 3  # how many columns together may tell rows apart
_USUAL_TOPS = (3, 4, 5, 7, 10)  # of a scale
_SAMPLED = _WORKERS_SHOWN = 20


class Votes:
    """The ratings of some blocks that have the same columns, with a number for each item, worker and question."""

    def __init__(self, parts: list[Cells], layout: Layout) -> None:
        self._parts, self.layout = parts, layout
        self.item, self.worker = _codes([p.item for p in parts]), _codes([p.worker for p in parts])
        self.answer = CodedColumn.concat([part.answer for part in parts])
        self.question = CodedColumn.concat(
            [p.question or CodedColumn.repeat("", len(p.row)) for p in parts]
        ).index
        if layout.slots[0].raters == NO_WORKER:  # A rating's place in its row stands in for its worker.
            self.worker = np.concatenate(
                [np.arange(len(p.row)) - np.searchsorted(p.row, p.row) for p in parts]
            )

    @cached_property
    def meet(self) -> bool:
        """Whether any item has two workers."""
        return n_distinct(self.item, self.worker) > n_distinct(self.item)

    def spare(self) -> dict[str, CodedColumn]:
        """The columns that have no role, but for any that is too large to unpack."""
        found = {}
        for path in self.layout.spare:
            with suppress(InputError):
                found[path.text] = CodedColumn.concat([part.coded(path) for part in self._parts]).compact()
        return found

    def varies_within_items(self, cells: CodedColumn) -> bool:
        filled = cells.where(bool)
        return n_distinct(self.item[filled], cells.index[filled]) > n_distinct(self.item[filled])


class Validator:
    """Checks each block beside the first one that had the same columns, so that all the files count as one."""

    def __init__(self, is_order_given: bool) -> None:
        self._is_order_given = is_order_given
        self._first: dict[tuple[str, ...], Cells] = {}
        self._followed: dict[
            tuple[str, ...], tuple[pa.Array, Cells, np.ndarray]
        ] = {}  # items, and their votes

    def check(self, layout: Layout, cells: Cells, ts: np.ndarray, starts_file: bool) -> None:
        if not layout.spare:
            return
        key = (layout.slots[0].name, *(path.text for path in layout.spare))
        first = self._first.setdefault(key, cells)
        if starts_file and {"item", "worker"} & set(layout.guessed):
            _check_ids(Votes([cells] if cells is first else [first, cells], layout))
        if layout.slots[0].raters == NO_WORKER or self._is_order_given:
            return
        all_items = from_ids(cells.item)
        if cells is first:
            items = pc.unique(all_items)
            self._followed[key] = (
                items[:: len(items) // _ITEMS_FOLLOWED + 1],
                cells.take(np.arange(0)),
                ts[:0],
            )
        items, earlier, earlier_ts = self._followed[key]
        if (is_followed := to_numpy(pc.is_in(all_items, items), bool)).any():
            cells, ts = cells.take(is_followed), ts[is_followed]
            _check_repeats(Votes([earlier, cells], layout), np.concatenate([earlier_ts, ts]))
            if not len(earlier_ts):
                self._followed[key] = items, cells, ts


def _check_ids(votes: Votes) -> None:
    """A column that was chosen by its name must group the ratings as well as any other does."""
    rivals = sorted(votes.spare().items(), key=lambda rival: not names_an_id(rival[0]))
    for role, find_fault in (("worker", _fault_of_worker), ("item", _fault_of_item)):
        for name, rival in rivals if role in votes.layout.guessed else ():
            if fault := find_fault(votes, name, rival):
                chosen = votes.layout.paths(role)[0].text
                raise InputError(
                    f"{quote(chosen)} is taken for the {role}, but {fault}, unlike {quote(name)}. Pass "
                    f"{as_flag(role, [name])}, or {as_flag(role, [chosen])} if that is right"
                )


def _fault_of_worker(votes: Votes, name: str, rival: CodedColumn) -> str:
    is_better = is_named(name, f".*{PERSON}(id|name|email)?") and votes.varies_within_items(rival)
    return "it is the same in all rows of an item" if is_better and not votes.meet else ""


def _fault_of_item(votes: Votes, name: str, rival: CodedColumn) -> str:
    columns, chosen = votes.layout.columns, votes.layout.paths("item")[0]
    n_items, n_rivals, n = int(votes.item.max()) + 1, len(rival.texts), len(votes.item)
    is_id = names_an_id(name) or is_named(name, BARE_ID)
    is_key = is_id or not any(map(columns.answers.could_be_answer, rival.texts[:_SAMPLED]))  # or a text
    is_row_number = is_key and (chosen == ROW_NUMBER or is_named(chosen.text, BARE_ID, INDEX))
    n_both = n_distinct(votes.item, rival.index)
    if votes.meet and (n_rivals < n_items or n_both == n_items):
        return ""
    # A rival must itself be like an item: with several workers, and each only once, as a batch has not.
    n_votes = n_distinct(rival.index, votes.worker, votes.question)
    is_once_each = n_votes >= (1 - _FEW) * n_distinct(votes.item, rival.index, votes.worker, votes.question)
    if not is_once_each or n_distinct(rival.index, votes.worker) < (1 + _MANY) * n_rivals:
        return ""
    if n_both == n_items:
        # Where few workers come twice, any column has each only once.
        is_clear = is_id or (is_row_number and n_distinct(votes.worker) <= (1 - _MANY) * n)
        return "it gives no item two workers" if is_clear else ""
    is_alike = n_rivals < (1 + _MANY) * n_items
    if n_both > n_rivals:  # It cuts across the items, as real ids do where each file numbers its own rows.
        return "it puts different items together" if is_row_number and is_alike else ""
    # It splits items. But one item may well be in two HITs, so only a text or lost votes show a fault.
    is_prose = (is_key or is_alike) and any(
        " " in cell for cell in columns.sample(chosen.root).texts[:_SAMPLED]
    )
    loses_votes = n_distinct(votes.item, votes.worker, votes.question) < n_votes
    return "it puts different items together" if is_prose or loses_votes else ""


def _check_repeats(votes: Votes, ts: np.ndarray) -> None:
    """Rows that replace each other are no corrections if other columns tell them apart, and no time does."""
    key = _combined(votes.item, votes.worker, votes.question, ts)
    n, n_keys = len(key), n_distinct(key)
    if n_distinct(key, votes.answer.index) == n_keys:  # No answer would be lost.
        return
    n_repeats, is_repeat = n - n_keys, np.bincount(key)[key] > 1
    # A column such as a row's number tells any rows apart, so it says something only if nearly all are repeats.
    most_texts = n if is_repeat.mean() > 1 - _FEW else n // 2
    spare = {name: c for name, c in votes.spare().items() if len(c.texts) <= most_texts}
    spare = {name: cells for name, cells in spare.items() if cells.where(bool)[is_repeat].all()}
    names, n_left, n_by_chance = list[str](), n_repeats, float(n_repeats)
    while spare and len(names) < _MAX_TELLING and n_left > _FEW * n_repeats:
        gains = {
            name: (n_distinct(key, cells.index) + n_left - n) / len(cells.texts)
            for name, cells in spare.items()
        }
        names.append(max(gains, key=gains.__getitem__))
        key = _combined(key, index := spare[names[-1]].index)
        n_left, n_by_chance = n - n_distinct(key), n_by_chance * ((np.bincount(index) / n) ** 2).sum()
    is_beyond_chance = n_by_chance >= _BEYOND_CHANCE and n_left <= _FEW * n_by_chance
    if is_beyond_chance or (n_repeats >= _MANY * n and n_left <= _FEW * n_repeats):
        one = as_flag("where", [f"{names[0]}={spare[names[0]].texts[0]}"])
        raise InputError(
            "a worker has several rows for one item, of which only the last would count. No time tells them "
            f"apart, but {listing(names)} does. Pass {', or '.join(_ways_apart(votes.layout, names))}. {one} takes "
            "only some, --worker none counts each row as a vote, and --time none takes later rows for corrections"
        )


def _ways_apart(layout: Layout, names: list[str]) -> list[str]:
    roles = {"worker": "runs or raters", "item": "different items", "question": "questions"}
    # A role cannot take another column if it differs from slot to slot, or if the files name the workers.
    return [
        f"{as_flag(role, [*(path.text for path in layout.paths(role)), *names])} if they are {what}"
        for role, what in roles.items()
        if len({getattr(slot, role) for slot in layout.slots}) == 1
        and not (role == "worker" and layout.slots[0].raters)
    ]


def check_one_scale(workers: list[Ids], cells: list[CodedColumn], answers: Answers, layout: Layout) -> None:
    """An inferred scale must be every worker's, and not widen to fit some who answer on a longer one."""
    by_text = [np.array([answers.top(cell) for cell in part.texts], np.float64) for part in cells]
    if not (np.concatenate(by_text) >= 2 * _USUAL_TOPS[0]).any() or layout.slots[0].raters == NO_WORKER:
        return
    values = np.concatenate([own[part.index] for own, part in zip(by_text, cells, strict=True)])
    named = CodedColumn.of(pa.concat_arrays(list(map(from_ids, workers))))
    values, who = values[~np.isnan(values)], named.index[~np.isnan(values)]
    tops = np.full(len(named.texts), -np.inf)
    np.maximum.at(tops, who, values)
    for top in (top for top in _USUAL_TOPS if top in tops):
        n_above, n_all = (np.bincount(own, minlength=len(tops)) for own in (who[values > top], who))
        is_long = (tops >= max(1.5 * top, top + 3)) & (n_above >= np.maximum(2, _MANY * n_all))
        is_apart = is_long.any() and n_above[~is_long].sum() <= _FEW * n_above.sum()
        if is_apart and n_all[tops <= top].sum() >= max(_BEYOND_CHANCE, _MANY * len(who)):
            odd, low = [named.texts[at] for at in np.flatnonzero(is_long)], min(values.min(), 1)
            raise InputError(
                f"the answers of {listing(odd, _WORKERS_SHOWN)} run up to {tops.max():g}, and the others' to {top}, "
                "so they seem to be on two scales. Put them on one, or read the others alone with --levels "
                f"{min(values[~is_long[who]].min(), 1):g}..{top} {_without(layout, odd)}. If it is one scale, pass "
                f"--levels {low:g}..{ceil(tops.max())}. --missing leaves out a code for no answer"
            )


def _without(layout: Layout, workers: list[str]) -> str:
    """The flags that leave out these workers."""
    if layout.across == "worker":
        slots = zip(layout.slots, layout.headings, strict=True)
        return f"--wide items {as_flag('label', [slot.label.text for slot, name in slots if name not in workers])}"
    if len(paths := layout.paths("worker")) != 1 or Fan.KEYS in paths[0].steps:
        return "from a copy without them"
    return " ".join(as_flag("where", [f"{paths[0].text}!={worker}"]) for worker in workers[:_WORKERS_SHOWN])


def count_replaced(batches: list[Events]) -> int:
    """How many ratings change a worker's answer on an item, for a command that has no engine to tell it."""
    if not (ratings := [events.take(events.op == Op.RATE) for events in batches]):
        return 0
    pairs = _codes([r.item for r in ratings]) << 32 | _codes([r.worker for r in ratings])
    order = np.argsort(pairs, kind="stable")
    answers = np.concatenate([r.answer for r in ratings])[order]
    return int(((np.diff(pairs[order]) == 0) & (np.diff(answers) != 0)).sum())


def n_distinct(*columns: np.ndarray) -> int:
    return int(_combined(*columns).max(initial=-1)) + 1


def _combined(*columns: np.ndarray) -> np.ndarray:
    """A number from 0 up for each distinct row of the columns, which hold integers."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        own = (
            column
            if 0 <= column.min(initial=0) <= column.max(initial=0) < 1 << 31
            else _encoded(from_numpy(column))
        )
        codes = _encoded(from_numpy(codes << 31 | own))
    return codes


def _codes(parts: Sequence[Ids]) -> np.ndarray:
    """A number for each id, which is the same for equal ids."""
    return _encoded(pa.concat_arrays(list(map(from_ids, parts))))


def _encoded(values: pa.Array) -> np.ndarray:
    return to_numpy(pc.dictionary_encode(values).indices, np.int64)
