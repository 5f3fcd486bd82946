"""Warnings for what was read as given, but may not be what the user meant. Each names the way out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamrasch.errors import quote
from streamrasch.events import Events, Op
from streamrasch.files.arrow import CodedColumn, from_ids, to_numpy
from streamrasch.files.names import fold, listing
from streamrasch.files.one_hot import Question
from streamrasch.files.raw_table import Block
from streamrasch.ids import Ids

_USUAL_CODES = {0, 7, 8, 9, 77, 88, 97, 98, 99, 100}  # for no answer, beside the negative numbers
_ENOUGH_TO_SHOW_A_GAP = 50  # With this many answers, an unused level is no longer chance.
_MAX_USUAL_LEVELS = 12
_COLUMNS_COMPARED = 50
_WORKERS_SHOWN = 5
_STATUS_NAMES = {"status", "state", "answer", "action", "decision", "reviewstatus", "annotationstatus"}
_UNFINISHED = {
    "ignore",
    "ignored",
    "skip",
    "skipped",
    "discarded",
    "rejected",
    "cancelled",
    "canceled",
    "draft",
}


def missing_codes(counts: Mapping[float, int]) -> Iterator[str]:
    """The lowest or the highest of the numbers in an inferred scale, if it looks like a code for no answer."""
    values = sorted(counts)
    if len(values) < 3:
        return
    is_ample = sum(counts.values()) >= _ENOUGH_TO_SHOW_A_GAP and len(values) <= _MAX_USUAL_LEVELS
    for end, inner, next_inner in (values[:3], values[:-4:-1]):
        gap = abs(end - inner)
        is_apart = gap > 1 and (gap > abs(inner - next_inner) or inner in _USUAL_CODES - {0, 7, 8, 9, 100})
        is_lone_negative = end < 0 <= inner and values[-1] > -end
        if is_lone_negative or (is_apart and (is_ample or end < 0 or end in _USUAL_CODES)):
            yield (
                f"Warning: {end:g} is taken as a level, but looks like a code for no answer. "
                f"If it is one, pass --missing {end:g}; if not, give --levels"
            )


def likelier_answers(
    item: Ids, answer: CodedColumn, others: Mapping[str, Question], first: Block
) -> list[str]:
    """Those of the `others` that vary within an item, if the column taken for the answers never does."""
    if not others:
        return []
    items = _codes([item])

    def varies(cells: CodedColumn) -> bool:
        one_of_each = np.zeros(len(items), cells.index.dtype)
        filled = cells.where(bool)
        one_of_each[items[filled]] = cells.index[filled]
        return bool((one_of_each[items] != cells.index)[filled].any())

    if varies(answer):
        return []
    columns = ((title, read(first)) for title, read in list(others.items())[:_COLUMNS_COMPARED])
    return [title for title, cells in columns if len(cells.texts) <= 101 and varies(cells)]


def _codes(parts: list[Ids]) -> np.ndarray:
    """A number for each id, which is the same for equal ids."""
    return to_numpy(pc.dictionary_encode(pa.concat_arrays(list(map(from_ids, parts)))).indices, np.int32)


def count_replaced(batches: list[Events]) -> int:
    """How many ratings change a worker's answer on an item, for a command that has no engine to tell it."""
    if not (ratings := [events.take(events.op == Op.RATE) for events in batches]):
        return 0
    pairs = _codes([r.item for r in ratings]).astype(np.int64) << 32 | _codes([r.worker for r in ratings])
    order = np.argsort(pairs, kind="stable")
    answers = np.concatenate([r.answer for r in ratings])[order]
    return int(((np.diff(pairs[order]) == 0) & (np.diff(answers) != 0)).sum())


def unused_levels(sections: Iterable[str], questions: list[str]) -> Iterator[str]:
    """The config file's `[questions.NAME]` sections that match none of the questions."""
    if unused := [name for name in sections if name not in questions]:
        found = (
            f"The questions are: {listing(questions)}" if questions else "--question or --label names them"
        )
        yield f"Warning: the config file has levels for {listing(unused)}, but there is no such question. {found}"


def unfinished_work(names: list[str], first: Block, taken: list[int]) -> Iterator[str]:
    """A column of states that says some rows were skipped or thrown out, though they are read as votes."""
    for at, name in enumerate(names):
        if at not in taken and fold(name.rpartition(".")[2]) in _STATUS_NAMES:
            for cell in CodedColumn.of(first.column(at)).texts:
                if cell.lower() in _UNFINISHED:
                    yield (
                        f"Warning: rows whose {quote(name)} is {quote(cell)} count as votes. "
                        f"Leave them out with --where {quote(f'{name}!={cell}')}"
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
            shown = ", ".join(f"{quote(w)} ({n} of {totals[w]:.0f})" for w, n in lost[:_WORKERS_SHOWN])
            more = f" and {len(lost) - _WORKERS_SHOWN} more" if len(lost) > _WORKERS_SHOWN else ""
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
