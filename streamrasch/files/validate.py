"""Checks that a reading makes sense. Each looks only at what the reader chose, and never overrules a flag.

A reading that would give wrong labels stops, with the cause and the flags that read the file. What is merely
doubtful gets a warning.
"""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamrasch.errors import InputError, quote
from streamrasch.events import Events, Op
from streamrasch.files.answers import Answers
from streamrasch.files.arrow import CodedColumn, from_ids, is_filled, to_numpy
from streamrasch.files.layout import Cells, Layout, vote_counts
from streamrasch.files.names import BARE_ID, INDEX, find_usual, is_named, listing, names_an_id
from streamrasch.files.schema import ROW_NUMBER
from streamrasch.ids import Ids
from streamrasch.records.naming import NO_WORKER
from streamrasch.records.paths import Fan
from streamrasch.scale import MAX_LEVELS

_ITEMS_FOLLOWED = (
    2000  # Repeats are looked for among this many items of the first block, all through the files.
)
_NEARLY_ALL = 0.9
_MANY = 0.2  # as a fraction of the ratings
_CHANCE = 0.01
_USUAL_TOPS = (3, 4, 5, 7, 10)  # of a scale
_RIVALRY = 3  # Columns compete if their sum varies this many times less than that of unrelated ones would.
_USUAL_CODES = {0, 7, 8, 9, 77, 88, 97, 98, 99, 100}  # for no answer, beside the negative numbers
_ENOUGH_TO_SHOW_A_GAP = 50  # With this many answers, an unused level is no longer chance.
_SHOWN = 5
_NAMES_A_PERSON = (
    ".*(worker|rater|annotator|judge|coder|labell?er|grader|reviewer|author|user)(id|name|email)?"
)
_STATUS = "status|state|answer|action|decision|reviewstatus|annotationstatus"
_UNFINISHED = "ignored?|skip|skipped|discarded|rejected|cancell?ed|draft"
# Where a heading may be cut in two: at a mark, beside a number, or before a capital.
_JOINT = re.compile(r"[\W_]+|(?<=\d)(?=[^\W\d])|(?<=[^\W\d]{2})(?=\d)|(?<=[a-z])(?=[A-Z])|$")
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d\d")  # as a spreadsheet writes a long number: 1.23457E+11
# In UTF-8: a no-break space, a space of no width, a byte-order mark, and the commonest combining accents.
_INVISIBLE = re.compile(rb"\xc2\xa0|\xe2\x80\x8b|\xef\xbb\xbf|\xcc")


class Part(NamedTuple):
    """The ratings of one block."""

    layout: Layout
    cells: Cells
    ts: np.ndarray

    def take(self, which: np.ndarray) -> "Part":
        return Part(self.layout, self.cells.take(which), self.ts[which])


class Votes:
    """The ratings of some blocks that have the same columns, with a number for each item, worker and question."""

    def __init__(self, parts: list[Part]) -> None:
        self._parts, self.layout, cells = parts, parts[-1].layout, [part.cells for part in parts]
        self.item, self.worker = _codes([c.item for c in cells]), _codes([c.worker for c in cells])
        self.answer, self.ts = (
            CodedColumn.concat([c.answer for c in cells]),
            np.concatenate([p.ts for p in parts]),
        )
        asked = [c.question or CodedColumn.repeat("", len(c.row)) for c in cells]
        self.question = CodedColumn.concat(asked).index
        if self.layout.slots[0].raters == NO_WORKER:  # A rating's place in its row stands in for its worker.
            self.worker = np.concatenate(
                [np.arange(len(c.row)) - np.searchsorted(c.row, c.row) for c in cells]
            )

    def column(self, name: str) -> CodedColumn | None:
        """A spare column, unless it is not there or is too large to unpack."""
        with suppress(InputError):
            for path in (path for path in self.layout.spare if path.text == name):
                return CodedColumn.concat([part.cells.coded(path) for part in self._parts])
        return None

    def varies_within_items(self, cells: CodedColumn) -> bool:
        filled = cells.where(bool)
        return n_distinct(self.item[filled], cells.index[filled]) > n_distinct(self.item[filled])


class Validator:
    """Checks each block beside the first one that had the same columns, so that all the files count as one."""

    def __init__(self, is_order_given: bool) -> None:
        self._is_order_given = is_order_given
        self._first: dict[tuple[str, ...], tuple[Part, pa.Array]] = {}

    def check(self, part: Part, is_vote: np.ndarray, starts_file: bool) -> None:
        layout, slot = part.layout, part.layout.slots[0]
        if starts_file and layout.across in ("item", "worker") and "label" in layout.guessed:
            _check_columns(layout)
        if not (layout.spare and is_vote.any()):
            return
        part = part if is_vote.all() else part.take(is_vote)
        key = (slot.name, *(path.text for path in layout.spare))
        if key not in self._first:
            items = pc.unique(from_ids(part.cells.item))
            self._first[key] = part, items[:: len(items) // _ITEMS_FOLLOWED + 1]
        first, followed = self._first[key]
        parts = [part] if part is first else [first, part]
        if starts_file:
            _check_ids(parts)
            layout.columns.table.notes += _doubts_of_rows(part)
        if slot.raters != NO_WORKER and not self._is_order_given:
            _check_repeats(
                Votes([p.take(to_numpy(pc.is_in(from_ids(p.cells.item), followed), bool)) for p in parts])
            )


def _check_ids(parts: list[Part]) -> None:
    """A column that was chosen by its name must group the ratings as well as any other with such a name."""
    layout = parts[-1].layout
    for role in (role for role in ("item", "worker") if role in layout.guessed):
        chosen, names = layout.paths(role)[0].text, [path.text for path in layout.spare]
        if role == "worker":
            rivals = [name for name in names if is_named(name, _NAMES_A_PERSON)]
        else:  # Two items may share a text, so a text is a rival only to what may be a row's number.
            is_weak = chosen == ROW_NUMBER.text or is_named(chosen, BARE_ID, INDEX)
            rivals = [
                n
                for n in names
                if names_an_id(n) or is_named(n, BARE_ID) or (is_weak and find_usual([n], role))
            ]
        votes = Votes(parts) if rivals else None
        for name in rivals:
            if votes and (rival := votes.column(name)) and (fault := _fault_beside(votes, role, rival.index)):
                raise InputError(
                    f"{quote(chosen)} is taken for the {role}, but {fault}, unlike {quote(name)}. Pass "
                    f"{_flag(role, [name])}, or {_flag(role, [chosen])} if that is right"
                )


def _fault_beside(votes: Votes, role: str, rival: np.ndarray) -> str:
    item, worker = votes.item, votes.worker
    if role == "worker":
        is_better = n_distinct(item, worker) == n_distinct(item) < n_distinct(item, rival)
        return "it is the same in all rows of an item" if is_better else ""
    # An item has each worker's vote only once, which a batch or a system has not, and has several workers.
    is_once_each = n_distinct(rival, worker, votes.question) >= _NEARLY_ALL * n_distinct(
        item, rival, worker, votes.question
    )
    if not is_once_each or n_distinct(rival, worker) == n_distinct(rival):
        return ""
    if n_distinct(item, rival) > n_distinct(item):
        return "it puts different items together"
    return "it gives no item two workers" if n_distinct(item, worker) == n_distinct(item) else ""


def _check_repeats(votes: Votes) -> None:
    """Rows that replace each other are no corrections if other columns tell them apart, and no time does."""
    key = _combined(votes.item, votes.worker, votes.question, votes.ts)
    n_keys = n_distinct(key)
    n_repeats, is_repeat = len(key) - n_keys, np.bincount(key)[key] > 1
    if n_distinct(key, votes.answer.index) == n_keys:  # No answer would be lost.
        return
    found = ((path.text, votes.column(path.text)) for path in votes.layout.spare)
    # A column such as a row's number tells any rows apart, so only one whose values recur says anything.
    columns = {
        n: c for n, c in found if c and 2 * len(c.counts()) <= len(key) and c.where(bool)[is_repeat].all()
    }
    names, chance = list[str](), 1.0
    while columns and len(names) < 3 and len(key) - n_distinct(key) > (1 - _NEARLY_ALL) * n_repeats:
        names.append(max(columns, key=lambda n: (n_distinct(key, columns[n].index), -len(columns[n].texts))))
        key = _combined(key, index := columns[names[-1]].index)
        chance *= float(((np.bincount(index) / len(key)) ** 2).sum())  # that two rows agree in all of them
    is_told_apart = len(key) - n_distinct(key) <= (1 - _NEARLY_ALL) * n_repeats
    if not is_told_apart or (n_repeats < _MANY * len(key) and (1 - chance) ** n_repeats > _CHANCE):
        return
    layout, value = votes.layout, next(iter(columns[names[0]].counts()))
    ways = [f"{_flag('question', [p.text for p in layout.paths('question')] + names)} if they are questions"]
    for role, what in (("worker", "runs or raters"), ("item", "different items")):
        if len({getattr(slot, role) for slot in layout.slots}) == 1 and not (
            role == "worker" and layout.slots[0].raters
        ):
            ways.insert(-1, f"{_flag(role, [p.text for p in layout.paths(role)] + names)} if they are {what}")
    raise InputError(
        f"a worker has several rows for one item, of which only the last would count. No time tells them apart, "
        f"but {listing(names)} does. Pass {', or '.join(ways)}. {_flag('where', [f'{names[0]}={value}'])} takes "
        "only some, and --time none takes later rows for corrections"
    )


def _check_columns(layout: Layout) -> None:
    """The columns of a wide table must be answers to one question, and differ only in who or what they are."""
    columns, names = layout.columns, [slot.label.root for slot in layout.slots]
    every = (
        f"--wide {'items' if layout.across == 'worker' else 'workers'} {_flag('label', names[:MAX_LEVELS])}"
    )
    otherwise = f"If each column is one {layout.across}, pass {every}"
    if len(names) > MAX_LEVELS * MAX_LEVELS:
        return
    for groups in _crossings([*names, *(path.root for path in layout.spare)], columns.names):
        answers = [group for group in groups.values() if set(group) <= set(names)]
        for (word, ids), role in product(groups.items(), ("worker", "item")):
            others = [group for group in answers if group is not ids and len(group) == len(ids)]
            if others and (
                find_usual([word], role) or (role == layout.across and is_named(word, "id|name|"))
            ):
                if is_named(word, BARE_ID, "name|") and (
                    role != layout.across or (ids in answers and not word)
                ):
                    continue
                raise InputError(
                    f"its columns come in pairs of a {role} and an answer, such as {listing([ids[0], others[0][0]])}. "
                    f"Pass {_flag(role, ids)} {_flag('label', others[0])} --slots. {otherwise}"
                )
    if layout.across == "item":
        return
    if ways := list(_crossings(names, columns.names)):
        questions = min(ways, key=lambda groups: _unlikeness(layout, groups))
        flags = ", or ".join(
            f"--wide items {_flag('label', group)}" for group in list(questions.values())[:_SHOWN]
        )
        raise InputError(
            "its headings cross raters with questions, so its columns are not the raters of one question. "
            f"Read a question at a time, with {flags}. {otherwise}"
        )
    if levels := _columns_of_counts(layout, names):
        are_words = not all(name[-1].isdecimal() or columns.answers.could_be_answer(name) for name in levels)
        flags = _flag("label", levels) + (f" {_flag('levels', levels)} (lowest first)" if are_words else "")
        flags = flags if columns.table.has_header else "with a first row that names the levels"
        raise InputError(
            f"the columns {listing(levels)} look like vote counts and not like raters, since one rises as the "
            f"others fall. Pass --wide counts {flags}. {otherwise}"
        )
    columns.table.notes += _doubts_of_columns(layout, names)


def _crossings(names: list[str], order: list[str]) -> Iterator[dict[str, list[str]]]:
    """If most headings pair each of some words with each of some others, their groups by the one and the other."""
    cuts = {
        (n[: joint.start()], n[joint.end() :].rstrip(")]")): n for n in names for joint in _JOINT.finditer(n)
    }
    ends, starts = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for start, end in cuts:
        ends[start].add(end)
        starts[end].add(start)
    crossed: dict[str, tuple[str, str]] = {}
    for (start, end), name in cuts.items():
        if (
            start
            and len(ends[start]) > 1
            and any(len(ends[start] & ends[s]) > 1 for s in starts[end] - {start})
        ):
            crossed.setdefault(name, (start, end))
    for side in (1, 0) if 2 * len(crossed) >= len(names) else ():
        groups = defaultdict[str, list[str]](list)
        for name in filter(crossed.__contains__, order):
            groups[crossed[name][side]].append(name)
        yield groups


def _unlikeness(layout: Layout, groups: dict[str, list[str]]) -> tuple[bool, float]:
    """How unlike questions the groups are: whether they are numbered as raters are, and how little each agrees."""
    first = layout.columns.first
    cells = [
        np.array([layout.columns.texts(first, name).to_pylist() for name in own]) for own in groups.values()
    ]
    disagreement = np.concatenate([(own[1:] != own[0]).ravel() for own in cells]).mean()
    is_numbered = all(re.fullmatch(rf"(\d+|{_NAMES_A_PERSON}.?\w?\d*|r\d+)", word, re.I) for word in groups)
    return is_numbered, float(disagreement)


def _columns_of_counts(layout: Layout, names: list[str]) -> list[str]:
    """Raters rise and fall together from item to item, but a vote for one level is lost to the others."""
    columns, n_rows = layout.columns, len(layout.columns.first.lines)
    if len(names) > MAX_LEVELS or n_rows < 4:
        return []
    cells = {
        name: columns.cells(columns.first, name) for name in [*names, *(path.root for path in layout.spare)]
    }
    counts = {name: vote_counts(own) for name, own in cells.items()}
    # A total or a class may stand at either end.
    for run in (names[a : len(names) - b] for a, b in ((0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (2, 0))):
        votes = np.array([counts[name] for name in run])
        if len(run) < 2 or not votes.max() > 1 or not all(cells[name].where(bool).any() for name in run):
            continue
        sums, is_top = votes.sum(axis=0), votes == votes.max(axis=0)
        rivalry = votes.var(axis=1).sum() / max(sums.var(), 1e-9)
        has_zeros = any(
            cells[name].where(lambda cell: columns.answers.number(cell) == 0).any() for name in run
        )
        others = [name for name in cells if name not in run]
        has_total = sums.var() == 0 or any((counts[name] == sums).all() for name in others)
        has_class = any(_names_the_top(cells[name], is_top) for name in others)
        is_clear = rivalry > _RIVALRY * (1 + 5 / n_rows)  # Few rows may seem to compete by chance.
        if has_zeros and (is_clear or (rivalry > 1 and (has_total or has_class))):
            # Of two readings that fit, the one without the total or the class is right.
            return [
                name for name in run if not _names_the_top(cells[name], np.delete(is_top, run.index(name), 0))
            ]
    return []


def _names_the_top(cells: CodedColumn, is_top: np.ndarray) -> bool:
    """Whether each value of a column goes with one other column's having the most votes."""
    if not 2 <= len(cells.texts) <= min(len(is_top), len(cells.index) - 1):
        return False
    tops = [is_top[:, cells.index == value].all(axis=1) for value in range(len(cells.texts))]
    return all(top.any() for top in tops) and np.any(tops, axis=0).sum() >= len(tops)


def _doubts_of_columns(layout: Layout, names: list[str]) -> Iterator[str]:
    columns, first = layout.columns, layout.columns.first
    if columns.table.has_header:
        stems = [match[1] if (match := re.fullmatch(r"(\D*)\d.*", name)) else None for name in names]
        n_numbered = sum(n for stem, n in Counter(stems).items() if stem is not None and n > 1)
        if 2 * n_numbered >= len(names) and (
            odd := [n for n, s in zip(names, stems, strict=True) if s is None]
        ):
            yield (
                f"Warning: these columns are taken for workers, but are unlike the others: {listing(odd)}. "
                "--label lists those to take"
            )
        if all(
            columns.answers.could_be_answer(n) or n.lower().startswith(("count", "votes", "num"))
            for n in names
        ):
            yield "Warning: the columns are taken for workers. If they are levels with vote counts, pass --wide counts"
    elif layout.slots[0].item == (ROW_NUMBER,):
        # Tests of video quality (ITU-R BT.500) rate the same items again in each block. But an empty row may
        # as well be an item that nobody rated, and to take the blocks for rounds would then lose votes.
        filled = first.lines[np.any([is_filled(columns.texts(first, name)) for name in names], axis=0)]
        sizes = {len(run) for run in np.split(filled, np.flatnonzero(np.diff(filled) > 1) + 1)}
        if len(sizes) == 1 and 1 < (size := sizes.pop()) < len(filled):
            yield (
                f"Warning: empty rows cut it into {len(filled) // size} blocks of {size} rows, and the rows are "
                "numbered on. If the blocks repeat the same items, add a column that names them, and pass it as --item"
            )


def check_one_scale(parts: list[tuple[Ids, CodedColumn]], answers: Answers, layout: Layout) -> None:
    """An inferred scale must be every worker's, and not widen to fit some who answer on a longer one."""
    cells = CodedColumn.concat([answer for _, answer in parts])
    by_text = np.array([answers.top(cell) for cell in cells.texts], np.float64)
    if not (by_text >= 2 * _USUAL_TOPS[0]).any() or layout.slots[0].raters == NO_WORKER:
        return
    is_number = ~np.isnan(by_text)[cells.index]
    workers = CodedColumn.of(pa.concat_arrays([from_ids(ids) for ids, _ in parts])).take(is_number)
    values, who = by_text[cells.index[is_number]], workers.index
    tops = np.full(len(workers.texts), -np.inf)
    np.maximum.at(tops, who, values)
    for top in (top for top in _USUAL_TOPS if top in tops):
        n_above, n_all = (np.bincount(w, minlength=len(tops)) for w in (who[values > top], who))
        is_long = (tops >= max(1.5 * top, top + 3)) & (n_above >= np.maximum(2, _MANY * n_all))
        is_apart = is_long.any() and n_above[is_long].sum() >= _NEARLY_ALL * n_above.sum()
        if is_apart and n_all[tops <= top].sum() >= max(6, _MANY * len(who)):
            odd, low = [workers.texts[at] for at in np.flatnonzero(is_long)], values[~is_long[who]].min()
            raise InputError(
                f"the answers of {listing(odd, _SHOWN)} run up to {tops.max():g}, and the others' to {top}, so they "
                f"seem to be on two scales. Put them on one, or read the others alone with "
                f"--levels {min(low, 1):g}..{top} {_without(layout, odd)}. If it is one scale, pass --levels "
                f"{min(values.min(), 1):g}..{tops.max():g}. --missing leaves out a code for no answer"
            )


def _without(layout: Layout, workers: list[str]) -> str:
    """The flags that leave out these workers."""
    if layout.across == "worker":
        kept = [
            s.label.text for s, name in zip(layout.slots, layout.headings, strict=True) if name not in workers
        ]
        return f"--wide items {_flag('label', kept)}"
    paths = layout.paths("worker")
    if len(paths) != 1 or Fan.KEYS in paths[0].steps:
        return "from a copy without them"
    return " ".join(_flag("where", [f"{paths[0].text}!={worker}"]) for worker in workers[:MAX_LEVELS])


def _flag(name: str, values: Iterable[str]) -> str:
    return f"--{name} {shlex.quote(','.join(values))}"


def _codes(parts: Sequence[Ids]) -> np.ndarray:
    """A number for each id, which is the same for equal ids."""
    return to_numpy(pc.dictionary_encode(pa.concat_arrays(list(map(from_ids, parts)))).indices, np.int32)


def _combined(*columns: np.ndarray) -> np.ndarray:
    """A number from 0 up for each distinct row of the columns."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        own = np.unique(column, return_inverse=True)[1]
        codes = np.unique(codes * len(codes) + own, return_inverse=True)[1] if codes.any() else own
    return codes


def n_distinct(*columns: np.ndarray) -> int:
    return int(_combined(*columns).max(initial=-1)) + 1


def count_replaced(batches: list[Events]) -> int:
    """How many ratings change a worker's answer on an item, for a command that has no engine to tell it."""
    if not (ratings := [events.take(events.op == Op.RATE) for events in batches]):
        return 0
    pairs = _codes([r.item for r in ratings]).astype(np.int64) << 32 | _codes([r.worker for r in ratings])
    order = np.argsort(pairs, kind="stable")
    answers = np.concatenate([r.answer for r in ratings])[order]
    return int(((np.diff(pairs[order]) == 0) & (np.diff(answers) != 0)).sum())


def _doubts_of_rows(part: Part) -> Iterator[str]:
    layout, cells = part.layout, part.cells
    is_listed = layout.is_nested and "item" in layout.guessed and cells.question is None
    if is_listed and n_distinct(_codes([cells.item])) < n_distinct(cells.row) < len(cells.row):
        yield (
            f"Warning: rows with the same {quote(layout.paths('item')[0].text)} are taken for one item. "
            "If they are not, list more columns in --item"
        )
    for path in (path for path in part.layout.spare if is_named(path.text.rpartition(".")[2], _STATUS)):
        for cell in (cell for cell in part.cells.coded(path).counts() if is_named(cell, _UNFINISHED)):
            yield (
                f"Warning: rows whose {quote(path.text)} is {quote(cell)} count as votes. "
                f"Leave them out with --where {quote(f'{path.text}!={cell}')}"
            )


def missing_codes(counts: Mapping[float, int]) -> Iterator[str]:
    """The lowest or the highest of the numbers in an inferred scale, if it looks like a code for no answer."""
    values = sorted(counts)
    is_ample = sum(counts.values()) >= _ENOUGH_TO_SHOW_A_GAP and len(values) <= 12
    for end, inner, next_inner in (values[:3], values[:-4:-1]) if len(values) > 2 else ():
        gap = abs(end - inner)
        is_apart = gap > 1 and (gap > abs(inner - next_inner) or inner in _USUAL_CODES - {0, 7, 8, 9, 100})
        is_lone_negative = end < 0 <= inner and values[-1] > -end
        if is_lone_negative or (is_apart and (is_ample or end < 0 or end in _USUAL_CODES)):
            yield (
                f"Warning: {end:g} is taken as a level, but looks like a code for no answer. "
                f"If it is one, pass --missing {end:g}; if not, give --levels"
            )


def odd_ids(ids: Ids) -> Iterator[str]:
    """Warnings about ids that may not be what they look like. The ids themselves are never altered."""
    if found := next(filter(_ROUNDED_ID.fullmatch, ids.take(slice(200)).texts()), None):
        yield f"Warning: a spreadsheet has rounded ids such as {found}, so some may have merged"
    if ids.data.max(initial=0) > 0x7F and (match := _INVISIBLE.search(ids.data.tobytes())):
        for found in (
            ids.take((ids.starts <= match.start()) & (match.start() < ids.stops)).take(slice(1)).texts()
        ):
            yield (
                f"Warning: the id {found[:60]!a} has an unusual space or a separate accent, "
                "so it differs from an id that looks the same"
            )


class WorkerCounts:
    """How many answers each worker gave, and how many of those were rejected."""

    def __init__(self) -> None:
        self._answered: list[pa.StructArray] = []  # These stay in Arrow, since they are made for every block.
        self._rejected: Counter[str] = Counter()

    def add(self, answered: Ids, rejected: np.ndarray) -> None:
        self._answered.append(pc.value_counts(from_ids(answered)))
        if rejected.any():
            self._rejected.update(CodedColumn.of(from_ids(answered.take(rejected))).counts())

    def warnings(self) -> Iterator[str]:
        if not self._answered:
            return
        names, counts = pa.concat_arrays(self._answered).flatten()
        workers = CodedColumn.of(names)
        totals = dict(zip(workers.texts, np.bincount(workers.index, to_numpy(counts, np.int64)), strict=True))
        lost = [(w, n) for w, n in self._rejected.most_common() if w and 2 * n > totals[w] and n > 1]
        if lost:
            shown = ", ".join(f"{quote(w)} ({n} of {totals[w]:.0f})" for w, n in lost[:_SHOWN])
            more = f" and {len(lost) - _SHOWN} more" if len(lost) > _SHOWN else ""
            yield (
                f"Warning: most answers of {shown}{more} are rejected. If they are written in another way, "
                "--pattern finds the level in a text"
            )
        first_spelling: dict[str, str] = {}
        twins = [(one, w) for w in totals if (one := first_spelling.setdefault(w.strip().casefold(), w)) != w]
        if twins:
            more = f", as do {len(twins) - 1} more pair(s)" if len(twins) > 1 else ""
            yield (
                f"Warning: the workers {quote(twins[0][0])} and {quote(twins[0][1])} differ only in letter case "
                f"or spaces{more}, and count as two. Spell them alike, or pick a column of ids with --worker"
            )
