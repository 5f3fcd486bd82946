"""Checks that the ratings have the right items and workers, do not wrongly replace each other, and share a scale."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import filterfalse
from math import ceil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamrasch.core.errors import InputError, Rejected, quote
from streamrasch.core.events import Events, Op
from streamrasch.core.ids import Ids
from streamrasch.io.answers import Answers
from streamrasch.io.arrow import CodedColumn, combined, encoded, from_ids, from_numpy, n_distinct, to_numpy
from streamrasch.io.layouts.layout import Cells, Layout
from streamrasch.io.layouts.schema import ROW_NUMBER
from streamrasch.io.names import BARE_ID, INDEX, PERSON, RUN, as_flag, is_named, listing, names_an_id
from streamrasch.records.naming import NO_WORKER
from streamrasch.records.paths import Fan, Path

_FIRST_FOLLOWED, _LATER_FOLLOWED = 2000, 100  # how many items of a block are watched for repeats
_FEW, _MANY = 0.1, 0.2  # as fractions
BEYOND_CHANCE = 5  # If chance should give this many of something, it is no chance that there are hardly any.
_MAX_TELLING = 3  # how many columns together may tell rows apart
_USUAL_TOPS = (3, 4, 5, 7, 10)  # of a scale
_CLOSER = 0.75  # One account of some answers beats another if it misses them by this much of what that does.
_SAMPLED = _WORKERS_SHOWN = 20


class Votes:
    """The ratings of some blocks that have the same columns, with a number for each item, worker and question."""

    def __init__(self, parts: list[Cells], layout: Layout) -> None:
        self._parts, self.layout = parts, layout
        self.item, self.worker = _codes([p.item for p in parts]), _codes([p.worker for p in parts])
        self.answer = CodedColumn.concat([part.answer for part in parts])
        self.question = CodedColumn.concat([part.asked for part in parts]).index
        if layout.slots[0].raters == NO_WORKER:  # A rating's place in its row stands in for its worker.
            self.worker = np.concatenate([np.arange(len(p.row)) - p.row.searchsorted(p.row) for p in parts])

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


class _Repeats:
    """The ratings of some items from every block, which are followed from there to the end of the files.

    Runs may lie side by side or far apart, and may concern only the last of the judges. The rows are copied
    out, since holding them would hold their blocks.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout, self._items = layout, pa.nulls(0, pa.large_string())
        self._votes: list[list[pa.Array]] = []  # for each block: the item, worker, question, time and answer
        self._spare: dict[Path, list[pa.Array]] = {path: [] for path in layout.spare_fields}

    def add(self, cells: Cells, ts: np.ndarray) -> None:
        items = from_ids(cells.item)
        own = pc.unique(items)
        step = len(own) // (_LATER_FOLLOWED if self._votes else _FIRST_FOLLOWED) + 1
        self._items = pa.concat_arrays([self._items, own[::step]])
        is_followed = to_numpy(pc.is_in(items, self._items), bool)
        cells = cells.take(is_followed)
        ids = from_ids(cells.item), from_ids(cells.worker), cells.asked.to_arrow()
        self._votes.append([*ids, from_numpy(ts[is_followed]), cells.answer.to_arrow()])
        for path in list(self._spare):
            try:
                self._spare[path].append(cells.sparse_text(path))
            except (InputError, Rejected):  # It is too large to unpack.
                del self._spare[path]
        if len(self._votes).bit_count() == 1:  # Stop early if possible, at a cost that stays linear.
            list(self.check())

    def check(self) -> Iterator[str]:
        """Rows that replace each other are no corrections if other columns tell them apart, and no time does.

        With times they are, as in a second round, and get a warning. But a judge's log times its runs too.
        """
        *ids, ts, answer = (encoded(pa.concat_arrays(parts)) for parts in zip(*self._votes, strict=True))
        key, layout = combined(*ids), self._layout
        if n_distinct(key) == len(key):
            return
        spare = {path.text: CodedColumn.of(pa.concat_arrays(parts)) for path, parts in self._spare.items()}
        runs = {n: spare[n] for n in spare if is_named(n, RUN) and not layout.columns.options.time}
        for why, names in (
            ("No time tells them apart, but {} does", _telling_apart(combined(key, ts), answer, spare)),
            ("Their times differ, but {} shows them to be runs", _telling_apart(key, answer, runs)),
        ):
            if names:
                one = as_flag("where", [f"{names[0]}={spare[names[0]].texts[0]}"])
                raise InputError(
                    "a worker has several rows for one item, of which only the last would count. "
                    f"{why.format(listing(names))}. Pass {_ways_apart(layout, names)}. {one} takes only some, "
                    "--worker none counts each row as a vote, and --time none takes later rows for corrections"
                )
        if names := _telling_apart(key, answer, spare):
            yield (
                f"Warning: rows that differ in {listing(names)} are taken for corrections, so only the latest "
                f"counts. To count them all, pass {_ways_apart(layout, names)}"
            )


class Validator:
    """Checks the ratings of all files that have the same columns together."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, ...], Cells] = {}
        self._repeats: dict[tuple[str, ...], _Repeats] = {}

    def check(self, layout: Layout, cells: Cells, ts: np.ndarray, starts_file: bool) -> None:
        if not layout.spare:
            return
        key = (layout.slots[0].name, *(path.text for path in layout.spare))
        if starts_file and {"item", "worker"} & set(layout.guessed):
            first = self._first.setdefault(key, cells)
            _check_ids(Votes([cells] if cells is first else [first, cells], layout))
        if layout.slots[0].raters != NO_WORKER and (layout.columns.options.time or "").lower() != "none":
            self._repeats.setdefault(key, _Repeats(layout)).add(cells, ts)

    def finish(self) -> list[str]:
        """The last checks, and their warnings."""
        return list(dict.fromkeys(note for repeats in self._repeats.values() for note in repeats.check()))


def _check_ids(votes: Votes) -> None:
    """A column that was chosen by its name must group the ratings as well as any other does."""
    rivals = sorted(votes.spare().items(), key=lambda rival: not names_an_id(rival[0]))
    of_item = "it puts different items together" if votes.meet else "it gives no item two workers"
    of_worker = "it is the same in all rows of an item"
    for role, is_better, fault in (("worker", _is_the_worker, of_worker), ("item", _is_the_item, of_item)):
        for name, rival in rivals:
            if role in votes.layout.guessed and is_better(votes, name, rival):
                chosen = votes.layout.paths(role)[0].text
                raise InputError(
                    f"{quote(chosen)} is taken for the {role}, but {fault}, unlike {quote(name)}. Pass "
                    f"{as_flag(role, [name])}, or {as_flag(role, [chosen])} if that is right"
                )


def _is_the_worker(votes: Votes, name: str, rival: CodedColumn) -> bool:
    is_person = is_named(name, f".*{PERSON}(id|name|email)?")
    return is_person and not votes.meet and votes.varies_within_items(rival)


def _is_the_item(votes: Votes, name: str, rival: CodedColumn) -> bool:
    columns, chosen = votes.layout.columns, votes.layout.paths("item")[0]
    n_items, n_rivals, n = int(votes.item.max()) + 1, len(rival.texts), len(votes.item)
    is_id = names_an_id(name) or is_named(name, BARE_ID)
    plain = filterfalse(
        columns.answers.is_worded, rival.texts[:_SAMPLED]
    )  # `1.jpg` only looks like `1. Bad`.
    is_key = is_id or not any(map(columns.answers.could_be_answer, plain))  # or a text
    is_row_number = is_key and (chosen == ROW_NUMBER or is_named(chosen.text, BARE_ID, INDEX))
    n_both = n_distinct(votes.item, rival.index)
    if votes.meet and (n_rivals < n_items or n_both == n_items):
        return False
    # A rival must itself be like an item: with several workers, and each only once, as a batch has not.
    n_votes = n_distinct(rival.index, votes.worker, votes.question)
    is_once_each = n_votes >= (1 - _FEW) * n_distinct(votes.item, rival.index, votes.worker, votes.question)
    if not is_once_each or n_distinct(rival.index, votes.worker) < (1 + _MANY) * n_rivals:
        return False
    is_alike = n_rivals < (1 + _MANY) * n_items
    if n_both == n_items:  # It joins items. But where few workers come twice, any column has each only once.
        return is_id or (is_row_number and n_distinct(votes.worker) <= (1 - _MANY) * n)
    if n_both > n_rivals:  # It cuts across the items, as real ids do where each file numbers its own rows.
        return is_row_number and is_alike
    # It splits items. But one item may well be in two HITs, so only a text or lost votes show a fault.
    has_words = any(" " in cell for cell in columns.sample(chosen.root).texts[:_SAMPLED])
    is_prose = (is_key or is_alike) and (has_words or is_named(chosen.text, "text|prompt"))
    return is_prose or n_distinct(votes.item, votes.worker, votes.question) < n_votes


def _telling_apart(key: np.ndarray, answer: np.ndarray, spare: dict[str, CodedColumn]) -> list[str]:
    """The few columns, if any, that tell apart nearly all the rows with equal keys."""
    if n_distinct(key, answer) == n_distinct(key):  # No answer would be lost.
        return []
    n, is_repeat = len(key), np.bincount(key)[key] > 1
    n_repeats = n - n_distinct(key)
    # A column such as a row's number tells any rows apart, so it says something only if nearly all are repeats.
    most_texts = n if is_repeat.mean() > 1 - _FEW else n // 2
    spare = {k: c for k, c in spare.items() if len(c.texts) <= most_texts and c.where(bool)[is_repeat].all()}
    names, n_left, n_by_chance = list[str](), n_repeats, float(n_repeats)
    while spare and len(names) < _MAX_TELLING and n_left > _FEW * n_repeats:
        gains = {name: (n_distinct(key, c.index) + n_left - n) / len(c.texts) for name, c in spare.items()}
        names.append(max(gains, key=gains.__getitem__))
        key = combined(key, index := spare[names[-1]].index)
        n_left, n_by_chance = n - n_distinct(key), n_by_chance * ((np.bincount(index) / n) ** 2).sum()
    is_beyond_chance = n_by_chance >= BEYOND_CHANCE and n_left <= _FEW * n_by_chance
    is_told_apart = is_beyond_chance or (n_repeats >= _MANY * n and n_left <= _FEW * n_repeats)
    return names if is_told_apart else []


def _ways_apart(layout: Layout, names: list[str]) -> str:
    roles = {"worker": "runs or raters", "item": "different items", "question": "questions"}
    # A role cannot take another column if it differs from slot to slot, or if the files name the workers.
    return ", or ".join(
        f"{as_flag(role, [*(path.text for path in layout.paths(role)), *names])} if they are {what}"
        for role, what in roles.items()
        if len({getattr(slot, role) for slot in layout.slots}) == 1
        and not (role == "worker" and layout.slots[0].raters)
    )


def check_one_scale(events: list[Events], cells: list[CodedColumn], answers: Answers, layout: Layout) -> None:
    """An inferred scale must be every worker's, and not widen to fit some who answer on a longer one."""
    by_text = [np.array([answers.top(cell) for cell in part.texts], np.float64) for part in cells]
    if not (np.concatenate(by_text) >= 2 * _USUAL_TOPS[0]).any() or layout.slots[0].raters == NO_WORKER:
        return
    values = np.concatenate([own[part.index] for own, part in zip(by_text, cells, strict=True)])
    named = CodedColumn.of(pa.concat_arrays([from_ids(part.worker) for part in events]))
    is_number = ~np.isnan(values)
    values, who = values[is_number], named.index[is_number]
    tops = np.full(len(named.texts), -np.inf)
    np.maximum.at(tops, who, values)
    for top in (top for top in _USUAL_TOPS if top + 3 <= tops.max() and top in values):
        n_above, n_all = (np.bincount(own, minlength=len(tops)) for own in (who[values > top], who))
        is_long = (tops >= max(1.5 * top, top + 3)) & (n_above >= _MANY * n_all)
        is_long &= (n_above > 1) | (n_all >= BEYOND_CHANCE)  # A lone answer may be a code for none.
        short = values[~is_long[who]]
        # A scale ends at a cliff, though a slip may land far beyond it. Low answers merely thin out.
        is_cliff = ((short > top) & (short <= top + 2)).sum() < _FEW * (short == top).sum()
        is_many = len(short) >= max(BEYOND_CHANCE, _MANY * len(who))
        if not (is_long.any() and is_many and is_cliff and (short > top).mean() <= _FEW):
            continue
        items = _codes([part.item for part in events])[is_number]
        long = values[is_long[who] & np.isin(items, items[~is_long[who]])]
        # Workers who never see the high items have no call to answer high. And a few may just be harsh.
        if (long > top).any() and (2 * len(short) >= len(who) or _is_scaled_down(short, long, top)):
            odd, low = [named.texts[at] for at in np.flatnonzero(is_long)], min(values.min(), 1)
            raise InputError(
                f"the answers of {listing(odd, _WORKERS_SHOWN)} run up to {tops.max():g}, and the others' to {top}, "
                "so they seem to be on two scales. Put them on one, or read the others alone with --levels "
                f"{min(short.min(), 1):g}..{top} {_without(layout, odd)}. If it is one scale, pass "
                f"--levels {low:g}..{ceil(tops.max())}. --missing leaves out a code for no answer"
            )


def _is_scaled_down(short: np.ndarray, long: np.ndarray, top: int) -> bool:
    """Whether the short answers spread as the long ones would if shrunk, and not as if lowered or capped."""
    short, long = (np.quantile(own, np.linspace(0.01, 0.99, 50), method="nearest") for own in (short, long))
    low, high = min(short[0], 1), 10 if long[-1] <= 10 else 100
    shrunk = np.round(low + (long - low) * (top - low) / (high - low))
    lowered = np.clip(long - np.arange(high)[:, None], low, top)
    return np.abs(shrunk - short).mean() < _CLOSER * np.abs(lowered - short).mean(axis=1).min()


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
    ratings = [events.take(events.op == Op.RATE) for events in [Events.of([]), *batches]]
    pairs = combined(_codes([r.item for r in ratings]), _codes([r.worker for r in ratings]))
    return n_distinct(pairs, np.concatenate([r.answer for r in ratings])) - n_distinct(pairs)


def _codes(parts: Sequence[Ids]) -> np.ndarray:
    """A number for each id, which is the same for equal ids."""
    return encoded(pa.concat_arrays(list(map(from_ids, parts))))
