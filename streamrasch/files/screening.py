"""Screening: the checks on a block's rows that can be made before the scale is known."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from streamrasch.errors import InputError, quote
from streamrasch.events import NO_TS, Events, Op, sample_or_unmarked
from streamrasch.files.arrow import CodedColumn
from streamrasch.files.layout import Candidates
from streamrasch.files.names import SUMMARIES, display_name, fold
from streamrasch.files.platforms import LEFT_OUT, recognise
from streamrasch.files.raw_table import Block, RawTable
from streamrasch.files.summary import Summary
from streamrasch.files.times import BAD_TS, TimeReader
from streamrasch.ids import MAX_ID_BYTES, Ids

_TOLERATED_BAD_ROWS = 2
_UNREADABLE = ("bad_json", "not_a_map", "extra_cells")
_IDS_SAMPLED = 200  # how many of a block's ids are checked for rounding
_ID_CHARS_SHOWN = 60
_MAX_ASCII = 127
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d\d")  # as a spreadsheet writes a long number: 1.23457E+11
# In UTF-8: a no-break space, a space of no width, a byte-order mark, and the commonest combining accents.
_INVISIBLE = re.compile(rb"\xc2\xa0|\xe2\x80\x8b|\xef\xbb\xbf|\xcc")


@dataclass
class InputFile:
    """One file, and how many of its rows have been found good and bad so far."""

    path: str
    summary: Summary
    op: Op = Op.RATE  # what its rows are, unless they are events and say so themselves
    unit: str = "line"
    good: int = 0
    bad: int = 0
    name: str = ""  # short, but unlike that of any other file in the run
    is_unnamed: bool = False  # whether its workers are made up
    list_paths: Callable[[], str] = str  # gives a line to add to an error
    authors: list[tuple[str, str, str, str]] = field(default_factory=list)  # see `platforms.authors`

    @property
    def is_gold(self) -> bool:
        return self.op == Op.GOLD

    def drop(self, fate: str, reason: str, lines: np.ndarray, example: str = "") -> None:
        self.summary.drop(fate, reason, display_name(self.path), self.unit, lines, example)
        self.bad += len(lines) if fate == "rejected" else 0

    def check(self, warnings: Iterable[str] = ()) -> None:
        """Stop if most rows so far are bad, as the options are then probably wrong.

        One or two bad rows prove nothing, unless there is no good one.
        """
        if self.bad > self.good and (self.bad > _TOLERATED_BAD_ROWS or not self.good):
            details = "\n".join([*self.summary.notes, *warnings, *self.summary.details()])
            raise InputError(
                f"{display_name(self.path)}: {self.bad} of {self.bad + self.good} rows are bad, so the "
                f"options are probably wrong; check --levels, the columns and --pattern.\n{details}{self.list_paths()}"
            )


@dataclass
class Screened:
    """The rows of a block that passed screening. Their answers stay text until the scale is known."""

    file: InputFile
    events: Events
    answer: CodedColumn
    lines: np.ndarray
    question: CodedColumn | None = None
    fields: Mapping[str, CodedColumn] = field(default_factory=dict)  # see `Candidates`

    def take(self, rows: np.ndarray) -> "Screened":
        question = self.question and self.question.take(rows)
        fields = {name: column.take(rows) for name, column in self.fields.items()}
        answer = self.answer.take(rows).compact()
        return Screened(self.file, self.events.take(rows), answer, self.lines[rows], question, fields)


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


def screen(
    file: InputFile,
    table: RawTable,
    block: Block,
    cells: Candidates,
    time_reader: TimeReader | None,
    passes: np.ndarray | None,
    raters: Callable[[Ids], Ids] | None,
    question: CodedColumn | None,
) -> Screened:
    """Count and drop what is empty, is left out by a filter or the platform, or has a bad id or time.

    `passes` marks the block's rows that the filters take. `raters` gives the workers from the items, for a
    file that names none. `question` has an entry for each of the cells.
    """
    lines, n = block.lines[cells.row], len(cells.row)
    keep = np.ones(n, bool)

    def drop(which: np.ndarray, fate: str, reason: str, example: str = "") -> None:
        if (which := which & keep).any():
            file.drop(fate, reason, lines[which], example)
            keep[which] = False

    if passes is not None:
        passes[list(block.passes)] = list(block.passes.values())
        # A line that is no record at all is a fault, whatever the filter. Events such as bans have no such fields.
        passes[[row for row, fault in block.faults.items() if fault.reason in _UNREADABLE]] = True
        drop(
            ~(passes if block.op is None else passes | (block.op != Op.RATE))[cells.row],
            "left out",
            "by --where",
        )
    for reason in dict.fromkeys(fault.reason for fault in block.faults.values()):
        rows = sorted(row for row, fault in block.faults.items() if fault.reason == reason)
        drop(np.isin(cells.row, rows), "rejected", reason, block.faults[rows[0]].detail)

    op = np.full(n, file.op, np.uint8)
    if block.op is not None and file.op == Op.RATE:
        op = block.op[cells.row]
    item_size, worker_size = cells.item.stops - cells.item.starts, cells.worker.stops - cells.worker.starts
    no_answer = cells.answer.where(lambda cell: not cell)
    is_wide = cells.is_wide
    if not table.is_json:
        drop(no_answer & (item_size == 0) & (worker_size == 0), "empty", "")
        drop(_repeats_header(table, block, cells.answer)[cells.row], "left out", "a repeated header")
    if is_wide:
        drop(no_answer, "blank", "")
    # A platform's export may list tasks that nobody has done yet. They are blank, as an empty list is.
    elif table.is_unfolded or recognise(table.names):
        drop(no_answer & (worker_size == 0) & (op == Op.RATE), "blank", "")
    if not table.is_json and (is_wide or file.is_gold) and _ends_in_totals(table, block):
        drop(cells.row == cells.row[-1], "left out", "a row of totals")
    for at, title in enumerate(table.names if file.op != Op.REGISTER else ()):
        if verdicts := LEFT_OUT.get(fold(title)):
            status = CodedColumn.of(block.column(at))
            why = np.array([verdicts.get(cell.lower(), "") for cell in status.texts])
            for reason in dict.fromkeys(verdicts.values()):
                drop((why == reason)[status.index][cells.row], "left out", f"{reason} work")

    if raters:
        cells = cells._replace(worker=raters(cells.item))
        worker_size = cells.worker.stops - cells.worker.starts
    if question is not None:
        is_needed = np.isin(op, [Op.RATE, Op.RETRACT, Op.GOLD])
        drop(is_needed & ~question.where(bool), "rejected", "missing_field", "the question is missing")
    has_item = (op != Op.BAN) & (op != Op.UNBAN)
    has_worker = (op != Op.GOLD) & (op != Op.FORGET) & (op != Op.REGISTER)
    for role, size, needed in (("item", item_size, has_item), ("worker", worker_size, has_worker)):
        drop(needed & (size == 0), "rejected", "missing_field", f"the {role} is missing")
        advice = f"the {role} is longer than {MAX_ID_BYTES} bytes; pick a shorter column with --{role}"
        drop(needed & (size > MAX_ID_BYTES), "rejected", "bad_id", advice)

    ts = np.full(n, NO_TS, np.int64)
    if time_reader and cells.time is not None:
        ts = time_reader.read(cells.time)
        if (bad := keep & (ts == BAD_TS)).any():
            example = quote(cells.time[int(bad.argmax())].as_py())
            drop(bad, "rejected", "bad_ts", f"{example} is not a time; --time none reads rows in order")

    item, worker = cells.item, cells.worker
    # Empty the ids that an event does not use, such as the item of a ban.
    if block.op is not None:
        item = item._replace(stops=np.where(has_item, item.stops, item.starts))
        worker = worker._replace(stops=np.where(has_worker, worker.stops, worker.starts))
    since = np.zeros(n, np.int64) if block.since is None else block.since[cells.row]
    sample = np.zeros(n, np.uint8) if block.sample is None else block.sample[cells.row]
    if marks := cells.fields.get("sample"):
        sample = np.array([*map(sample_or_unmarked, marks.texts)], np.uint8)[marks.index]
    events = Events(op, item, worker, np.zeros(n, np.int8), ts, since, sample)
    file.good += int(keep.sum())
    batch = Screened(file, events, cells.answer, lines, question, cells.fields)
    return batch if keep.all() else batch.take(keep)


def _ends_in_totals(table: RawTable, block: Block) -> bool:
    name = fold(block.column(0)[-1].as_py())
    # A pandas pivot table calls both its last row and its last column `All`.
    return name in SUMMARIES or name == fold(table.names[-1]) == "all"


def _repeats_header(table: RawTable, block: Block, answer: CodedColumn) -> np.ndarray:
    """A mask of the rows that repeat the header, as happens where files were joined end to end."""
    repeats = np.full(len(block.lines), table.has_header and any(t in table.names for t in answer.texts if t))
    for at, title in enumerate(table.names):
        if title and repeats.any():
            repeats &= CodedColumn.of(block.column(at)).where({title, f"\ufeff{title}"}.__contains__)
    return repeats


def id_warnings(ids: Ids) -> list[str]:
    """Warnings about ids that may not be what they look like. The ids themselves are never altered."""
    warnings = []
    if found := next(filter(_ROUNDED_ID.fullmatch, ids.take(slice(_IDS_SAMPLED)).texts()), None):
        warnings.append(f"Warning: a spreadsheet has rounded ids such as {found}, so some may have merged")
    if ids.data.max(initial=0) > _MAX_ASCII and (match := _INVISIBLE.search(ids.data.tobytes())):
        for found in (
            ids.take((ids.starts <= match.start()) & (match.start() < ids.stops)).take(slice(1)).texts()
        ):
            warnings.append(
                f"Warning: the id {found[:_ID_CHARS_SHOWN]!a} has an unusual space or a separate accent, "
                "so it differs from an id that looks the same"
            )
    return warnings
