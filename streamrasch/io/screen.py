"""One file, from its bytes to screened rows: all the checks on a row that can be made without the scale."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow.compute as pc

from streamrasch.core.errors import InputError, quote
from streamrasch.core.events import NO_TS, Events, Op, have_field, sample_or_unmarked
from streamrasch.core.ids import MAX_ID_BYTES, Ids
from streamrasch.io.answers import Answers
from streamrasch.io.arrow import CodedColumn, text_scalar
from streamrasch.io.formats.detect import open_table
from streamrasch.io.layouts.layout import Cells, Layout
from streamrasch.io.layouts.schema import Columns
from streamrasch.io.names import SUMMARIES, display_name, fold, is_named, listing
from streamrasch.io.options import ReadOptions
from streamrasch.io.progress import progress
from streamrasch.io.summary import Summary
from streamrasch.io.times import BAD_TS, TimeReader
from streamrasch.io.validate.columns import check_columns
from streamrasch.io.validate.rows import Validator
from streamrasch.io.validate.warnings import about_reading, odd_ids
from streamrasch.records.naming import NO_WORKER, unnamed_worker
from streamrasch.records.paths import Path

_TOLERATED_BAD_ROWS = 2
_VALUES_SHOWN = 10


@dataclass
class InputFile:
    """One file, and how many of its rows have been found good and bad so far."""

    path: str
    summary: Summary
    op: Op = Op.RATE  # what its rows are, unless they are events and say so themselves
    name: str = ""  # short, but unlike that of any other file in the run
    good: int = 0
    bad: int = 0
    layout: Layout = None  # type: ignore[assignment]  # `scan` sets it before it gives a row.

    @property
    def unit(self) -> str:
        return self.layout.columns.table.unit

    @property
    def is_unnamed(self) -> bool:
        return self.layout.slots[0].raters == NO_WORKER

    def drop(self, fate: str, reason: str, lines: np.ndarray, example: str = "") -> None:
        self.summary.drop(fate, reason, display_name(self.path), self.unit, lines, example)
        self.bad += len(lines) if fate == "rejected" else 0

    def check(self, warnings: Iterable[str] = ()) -> None:
        """Stop if most rows so far are bad. One or two prove nothing, unless there is no good one."""
        if self.bad > self.good and (self.bad > _TOLERATED_BAD_ROWS or not self.good):
            details = "\n".join([*self.summary.notes, *warnings, *self.summary.details()])
            raise InputError(
                f"{display_name(self.path)}: {self.bad} of {self.bad + self.good} rows are bad, so the options are "
                f"probably wrong; check --levels, the columns and --pattern.\n{details}"
                + self.layout.columns.path_listing()
            )


@dataclass
class Screened:
    """The rows of a block that passed screening. Their answers stay text until the scale is known."""

    file: InputFile
    events: Events
    answer: CodedColumn
    lines: np.ndarray
    question: CodedColumn | None
    fields: Mapping[str, CodedColumn]  # those of `Layout.kept`
    written: Mapping[int, dict[str, Any]]  # as `Block` has them

    def take(self, rows: np.ndarray) -> "Screened":
        question = self.question and self.question.take(rows)
        fields = {name: column.take(rows) for name, column in self.fields.items()}
        events, answer = self.events.take(rows), self.answer.take(rows).compact()
        return Screened(self.file, events, answer, self.lines[rows], question, fields, self.written)


def rows_of(question: str, batches: list[Screened]) -> list[Screened]:
    """Each question counts its own good and bad rows, so that one with the wrong levels cannot hide."""
    files = {id(batch.file): replace(batch.file, good=0, bad=0) for batch in batches}
    own = []
    for batch in batches:
        if batch.question is not None:
            batch = batch.take(np.flatnonzero(batch.question.where({question, ""}.__contains__)))
        own.append(replace(batch, file=files[id(batch.file)]))
        own[-1].file.good += len(batch.lines)
    return own


def scan(
    file: InputFile,
    options: ReadOptions,
    answers: Answers,
    choose_layouts: Callable[[Columns, ReadOptions], list[Layout]],
    validator: Validator | None = None,
) -> Iterator[Screened]:
    """Open a file, choose its layouts from its first block, and screen each of its blocks."""
    name, notes = display_name(file.path), file.summary.notes
    with open_table(file.path, options, answers) as (table, done), progress(f"Reading {name}") as show:
        file.summary.files.append(name)
        blocks = (block for block in table.blocks if len(block.lines))
        if (first := next(blocks, None)) is None:
            raise InputError(
                f"it is empty: it has no row under its columns ({listing(table.names) or 'none'})"
            )
        columns = Columns(table, first, options, answers)
        try:
            layouts = choose_layouts(columns, options)
            check_columns(layouts[0])
        except InputError as error:
            raise InputError(f"{error}{columns.path_listing()}") from None
        file.layout, screens = layouts[0], [_Screen(file, layout, validator) for layout in layouts]
        raters = f", worker = {'none' if file.is_unnamed else listing([file.name])}"
        notes += [f"{name}: {one.description}{raters if one.slots[0].raters else ''}" for one in layouts]
        n_rows = 0
        for block in chain([first], blocks):
            block.start, n_rows = n_rows, n_rows + len(block.lines)
            for batch in (screen.rows(cells) for screen in screens for cells in screen.layout.cells(block)):
                notes += [f"  {note}" for note in dict.fromkeys(table.notes)]
                table.notes.clear()
                show(done())
                yield batch
        for path, _ in () if any(screen.is_any_taken for screen in screens) else layouts[0].slots[0].filters:
            values = f"{quote(path.text)} include: {listing(columns.values_at(path), _VALUES_SHOWN)}"
            notes.append(f"  Warning: --where leaves out every row. The values of {values}")


class _Screen:
    """Counts and drops what is empty, is left out by a filter or the tool, or has a bad id or time."""

    def __init__(self, file: InputFile, layout: Layout, validator: Validator | None) -> None:
        self.layout, self._file, self._validator = layout, file, validator
        self.is_any_taken, self._has_begun, self._has_odd_ids = False, False, False
        self._n_rated: Counter[str] = Counter()  # by item, where the raters have no names
        columns, time, table = layout.columns, layout.describe("time"), layout.columns.table
        self._left_out = columns.left_out() if file.op != Op.REGISTER else {}
        self._notes, dates, is_event_ts = table.notes, columns.options.dates, table.is_json and time == "ts"
        self._times = TimeReader(fold(time), dates, columns.preset.month_first, is_event_ts, table.notes)

    def rows(self, cells: Cells) -> Screened:
        self._lines = cells.block.lines[cells.row]
        self._keep = keep = np.ones(len(cells.row), bool)
        op, since, sample = _kinds(cells, self._file.op)
        self._drop_unwanted(cells, op)
        if self.layout.slots[0].raters:
            cells = replace(cells, worker=self._raters(cells.item))
        item = self._checked(cells.item, "item", have_field(op, "item"))
        worker = self._checked(cells.worker, "worker", have_field(op, "worker"))
        if cells.question is not None:
            is_missing = np.isin(op, [Op.RATE, Op.RETRACT, Op.GOLD]) & ~cells.question.where(bool)
            self._drop(is_missing, "rejected", "missing_field", "the question is missing")
        ts = self._read_times(cells)
        self._validate(cells, ts, keep & cells.answer.where(bool) & (op == Op.RATE))

        fields = {name: cells.coded(*paths) for name, paths in self.layout.kept[0].items()}
        if marks := fields.get("sample"):
            sample = np.array([*map(sample_or_unmarked, marks.texts)], np.uint8)[marks.index]
        events = Events(op, item, worker, np.zeros(len(keep), np.int8), ts, since, sample)
        self._file.good += int(keep.sum())
        rest = cells.question, fields, cells.block.written
        batch = Screened(self._file, events, cells.answer, self._lines, *rest)
        return batch if keep.all() else batch.take(keep)

    def _drop(self, which: np.ndarray, fate: str, reason: str = "", example: str = "") -> None:
        self._file.drop(fate, reason, self._lines[which & self._keep], example)
        self._keep &= ~which

    def _drop_unwanted(self, cells: Cells, op: np.ndarray) -> None:
        layout, is_sheet = self.layout, not cells.columns.table.is_json
        # A line that is no record is a fault whatever the filter, but an unknown `op` may be another tool's.
        for reason, (failed, example) in _faults(cells).items():
            which = np.bincount(failed, minlength=len(op)) > 0
            self._drop(which & ~(cells.is_left_out & (reason == "unknown_op")), "rejected", reason, example)
        self.is_any_taken |= not cells.is_left_out.all()
        self._drop(cells.is_left_out, "left out", "by --where")
        no_answer = ~cells.answer.where(bool)
        no_item, no_worker = (ids.stops == ids.starts for ids in (cells.item, cells.worker))
        if is_sheet:
            self._drop(no_answer & no_item & no_worker, "empty")
            self._drop(_repeats_header(cells), "left out", "a repeated header")
        # An export may list tasks that nobody has done yet, a list may be empty, and so may a slot.
        if len(layout.slots) > 1 or cells.columns.preset.roles or layout.is_nested:
            self._drop(no_answer & (no_worker | (len(layout.slots) > 1)) & (op == Op.RATE), "blank")
        if is_sheet and not cells.columns.options.is_list and _ends_in_totals(cells, layout):
            self._drop(cells.row == cells.row[-1], "left out", "a row of totals")
        for name, reasons in self._left_out.items():
            status = cells.coded(Path.of(name))
            for cell in (cell for cell in status.texts if cell.lower() in reasons):
                self._drop(status.where(cell.__eq__), "left out", reasons[cell.lower()])

    def _checked(self, ids: Ids, role: str, is_needed: np.ndarray) -> Ids:
        """The ids, emptied where an event does not use them, as a ban does not an item."""
        sizes = ids.stops - ids.starts
        too_long = f"the {role} is longer than {MAX_ID_BYTES} bytes; pick a shorter column with --{role}"
        self._drop(is_needed & (sizes == 0), "rejected", "missing_field", f"the {role} is missing")
        self._drop(is_needed & (sizes > MAX_ID_BYTES), "rejected", "bad_id", too_long)
        if not self._has_odd_ids and (warnings := list(odd_ids(ids))):
            self._has_odd_ids = True
            self._notes += warnings
        return ids._replace(stops=np.where(is_needed, ids.stops, ids.starts))

    def _read_times(self, cells: Cells) -> np.ndarray:
        if not (parts := [cells.text(path) for path in self.layout.slots[0].time]):
            return np.full(len(cells.row), NO_TS, np.int64)
        if len(parts) > 1:  # a date, and its time of day
            parts = [pc.utf8_trim_whitespace(pc.binary_join_element_wise(*parts, text_scalar(" ")))]
        ts = self._times.read(parts[0])
        if (bad := self._keep & (ts == BAD_TS)).any():
            example = quote(parts[0][int(bad.argmax())].as_py())
            self._drop(bad, "rejected", "bad_ts", f"{example} is not a time; --time none reads rows in order")
        return ts

    def _validate(self, cells: Cells, ts: np.ndarray, is_vote: np.ndarray) -> None:
        if self._validator and is_vote.any() and (self.layout.spare or not self._has_begun):
            votes, ts = (cells, ts) if is_vote.all() else (cells.take(is_vote), ts[is_vote])
            self._validator.check(self.layout, votes, ts, starts_file=not self._has_begun)
            self._notes += () if self._has_begun else about_reading(self.layout, votes)
            self._has_begun = True

    def _raters(self, items: Ids) -> Ids:
        """The file's name or, for unnamed raters, one made up from that and the rating's place among its item's."""
        if not self._file.is_unnamed:
            return Ids.of([self._file.name]).take(np.zeros(len(items.starts), np.intp))
        workers = []
        for item in items.texts():
            self._n_rated[item] += 1
            workers.append(unnamed_worker(item, self._file.name, self._n_rated[item]))
        return Ids.of(workers)


def _faults(cells: Cells) -> dict[str, tuple[list[int], str]]:
    """For each reason why a row or the mapper failed, the ratings and the first one's message."""
    found: dict[str, tuple[list[int], str]] = {}
    if cells.block.faults or cells.faults is not None:
        faults = np.full(len(cells.row), None) if cells.faults is None else cells.faults
        for row, fault in cells.block.faults.items():
            faults[slice(*np.searchsorted(cells.row, [row, row + 1]))] = fault
        for at in np.flatnonzero(faults).tolist():
            found.setdefault(faults[at].reason, ([], faults[at].detail))[0].append(at)
    return found


def _kinds(cells: Cells, usual: Op) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's `op`, `since` and `sample`."""
    n = len(cells.row)
    op, since, sample = np.full(n, usual, np.uint8), np.zeros(n, np.int64), np.zeros(n, np.uint8)
    for row, event in cells.block.events.items():
        at = slice(*np.searchsorted(cells.row, [row, row + 1]))
        op[at], since[at], sample[at] = event.op if usual == Op.RATE else usual, event.since, event.sample
    return op, since, sample


def _ends_in_totals(cells: Cells, layout: Layout) -> bool:
    """In a long table, a row that names its worker is a rating, even of an item such as the word `mean`."""
    columns, last = cells.columns, cells.row[-1:]
    name = str(cells.block.values(0, last)[0])
    # A pandas pivot table calls both its last row and its last column `All`.
    is_total = is_named(name, SUMMARIES) or fold(name) == fold(columns.names[-1]) == "all"
    workers = (columns.values(cells.block, path.root, last)[0] for path in layout.paths("worker"))
    has_workers = layout.slots[0].raters or layout.paths("worker")
    is_long = len(layout.slots) == 1 and not layout.across and has_workers
    return is_total and not (is_long and all(workers))


def _repeats_header(cells: Cells) -> np.ndarray:
    """A mask of the rows that repeat the header, as happens where files were joined end to end."""
    table, block = cells.columns.table, cells.block
    may_repeat = table.has_header and not set(table.names).isdisjoint(filter(None, cells.answer.texts))
    repeats = np.full(len(cells.row), may_repeat)
    for at, title in enumerate(table.names):
        if title and repeats.any():
            is_title = CodedColumn.of(block.column(at)).where({title, f"\ufeff{title}"}.__contains__)
            repeats &= is_title[cells.row]
    return repeats
