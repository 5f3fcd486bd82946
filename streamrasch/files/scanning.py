"""One file, from its bytes to screened rows. None of this needs the scale."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from streamrasch.errors import InputError, quote
from streamrasch.events import Op
from streamrasch.files import doubts, platforms
from streamrasch.files.answers import Answers
from streamrasch.files.arrow import CodedColumn
from streamrasch.files.counts import counts_layout
from streamrasch.files.delimited import read_delimited
from streamrasch.files.layout import Layout, MissingColumn, find_flagged, joined_ids
from streamrasch.files.long import LongLayout, long_layout
from streamrasch.files.names import (
    column_names,
    display_name,
    fold,
    listing,
)
from streamrasch.files.nested import Columns, Unfolding, path_listing
from streamrasch.files.opening import TextReader, open_table
from streamrasch.files.progress_bar import progress
from streamrasch.files.raw_table import Block, RawTable
from streamrasch.files.read_options import ReadOptions
from streamrasch.files.screening import InputFile, Screened, id_warnings, screen
from streamrasch.files.times import TimeReader
from streamrasch.files.wide import wide_layout
from streamrasch.ids import Ids
from streamrasch.records.mapping import Binding
from streamrasch.records.naming import NO_WORKER, unnamed_worker
from streamrasch.records.paths import Path
from streamrasch.records.rules import Filter

_VALUES_SHOWN = 10

#: Says how a table is read, from its first block.
Planner = Callable[[InputFile, RawTable, Block, ReadOptions, Answers], list["Reading"]]
#: Chooses a table's layout from its first block. The last argument lists the columns with other roles.
LayoutChooser = Callable[[RawTable, Block, ReadOptions, list[int]], Layout]


def short_names(paths: Sequence[str]) -> list[str]:
    """Each file's name without its ending or, where that confuses two files, with what tells them apart."""
    real = [os.path.abspath(path) if path != "-" else "stdin" for path in paths]
    folder = os.path.commonpath([os.path.dirname(path) or os.getcwd() for path in real]) if real else ""
    whole = [path.removeprefix(folder).lstrip(os.sep).replace(os.sep, "/") for path in real]
    bare = [os.path.splitext(name.removesuffix(".gz"))[0] for name in whole]
    spellings = ([name.rpartition("/")[2] for name in bare], bare, whole)
    return next(names for names in spellings if len(set(names)) == len(set(whole)))


def scan(
    file: InputFile,
    options: ReadOptions,
    answers: Answers,
    plan: Planner,
    read_text: TextReader = read_delimited,
) -> Iterator[Screened]:
    """Open a file, choose its layout, and screen each of its blocks."""
    name = display_name(file.path)
    with (
        open_table(file.path, options, answers.without_pattern(), read_text) as (table, fraction_read),
        progress(f"Reading {name}") as show,
    ):
        file.unit = table.unit
        file.summary.files.append(name)
        first = next((block for block in table.blocks if len(block.lines)), None)
        if first is None:
            raise InputError(
                f"it is empty below its header ({listing(table.names)})"
                if table.has_header and not table.is_json
                else "it is empty"
            )
        if file.op == Op.RATE:
            file.list_paths = partial(path_listing, table, first)
        try:
            readings = plan(file, table, first, options, answers)
        except InputError as error:
            raise InputError(f"{error}{file.list_paths()}") from None
        file.summary.notes += [f"{name}: {reading.description}" for reading in readings]
        warnings: list[str] = []
        for block in chain([first], table.blocks):
            for reading in readings if len(block.lines) else ():
                for batch in reading.batches(block):
                    if not warnings:
                        warnings = id_warnings(batch.events.item) + id_warnings(batch.events.worker)
                        table.notes += warnings
                    file.summary.notes += [f"  {note}" for note in dict.fromkeys(table.notes)]
                    table.notes.clear()
                    show(fraction_read())
                    yield batch
        file.summary.notes += [f"  {warning}" for warning in readings[0].unmet_filters()]


def rating_readings(
    file: InputFile, table: RawTable, first: Block, options: ReadOptions, answers: Answers
) -> list["Reading"]:
    """One reading of the table for each of the questions that `--label` lists, or just one."""
    bindings = options.bind(Columns(table.names, has_label=not options.wide))
    return [Reading(file, table, first, options, answers, binding) for binding in bindings]


class Reading:
    """How a table's blocks become screened rows, for one question of `--label` or for the only one."""

    def __init__(
        self,
        file: InputFile,
        source: RawTable,
        first: Block,
        options: ReadOptions,
        answers: Answers,
        binding: Binding,
        choose_layout: LayoutChooser | None = None,
    ) -> None:
        self._file, self._question = file, binding.name
        if binding.name:
            options = replace(options, label=binding.label.text)
        raters = NO_WORKER if options.wide == "counts" else binding.raters
        self._raters: Callable[[Ids], Ids] | None = None
        if raters:
            self._raters = _Unnamed(file.name) if raters == NO_WORKER else partial(_all_by, file.name)
            options = replace(options, worker=None)
        file.is_unnamed = raters == NO_WORKER
        if not any(test.path == "answer" for _, test in binding.filters):
            usual = [(Path.parse(t.path), t) for t in Filter.parse(platforms.usual_filters(source, options))]
            binding = replace(binding, filters=binding.filters + usual)
        self._unfolding = Unfolding(source, first, options, binding, answers.scale)
        # The first block is unfolded only once, since that takes time.
        self._first, self._first_unfolded = first, list(self._unfolding.blocks(first))
        table, options, first = self._unfolding.table, self._unfolding.options, self._first_unfolded[0]
        self._table, names = table, table.names

        self._filters = [(find_flagged(names, test.path, "--where")[0], test) for _, test in binding.filters]
        self._unmet: dict[int, dict[str, None]] = {at: {} for at, _ in self._filters}  # and the values seen
        self._questions = find_flagged(names, options.question, "--question") if options.question else []
        self._groups = find_flagged(names, options.by, "--by") if options.by else []
        taken = [*self._unmet, *self._questions, *self._groups]
        self._layout = (choose_layout or partial(self._rating_layout, answers))(table, first, options, taken)
        self.description = self._layout.description
        if self._raters:
            self.description += f", worker = {'none' if file.is_unnamed else listing([file.name])}"
        if self._questions:
            self.description += f", question = {column_names(names, self._questions)}"

        platform = platforms.recognise(names)
        self._notes_authors = bool(platform and platform.name == "Label Studio" and not options.worker)
        self._time_reader = None
        if isinstance(layout := self._layout, LongLayout):
            table.notes += doubts.unfinished_work(names, first, taken + layout.settled)
            if layout.time:
                title = names[layout.time[0]]
                is_event_ts = table.is_json and title == "ts"
                self._time_reader = TimeReader(
                    fold(title), options.dates, layout.month_first, is_event_ts, table.notes
                )

    def batches(self, source: Block) -> Iterator[Screened]:
        is_first = source is self._first
        for block in self._first_unfolded if is_first else self._unfolding.blocks(source):
            cells = self._layout.cells(block)
            if self._notes_authors:
                self._file.authors += platforms.authors(self._table.names, block)
            question = self._texts(block, self._questions, cells.row)
            if self._question:
                question = CodedColumn.repeat(self._question, len(cells.row))
            if groups := self._texts(block, self._groups, cells.row):
                cells = cells._replace(fields={"by": groups})
            yield screen(
                self._file,
                self._table,
                block,
                cells,
                self._time_reader,
                self._passes(block),
                self._raters,
                question,
            )
        self._first_unfolded = []

    def unmet_filters(self) -> Iterator[str]:
        for at, seen in self._unmet.items():
            name, values = quote(self._table.names[at]), listing(list(seen), _VALUES_SHOWN)
            yield f"Warning: --where leaves out every row. The values of {name} include: {values}"

    def _rating_layout(
        self, answers: Answers, table: RawTable, first: Block, options: ReadOptions, taken: list[int]
    ) -> Layout:
        """Try the table as a long one, and as a wide one if a column is missing or `--wide` says so."""
        has_workers = self._raters is None
        if options.wide == "counts":
            return counts_layout(table, first, options, answers, taken)
        try:
            if not options.wide:
                return long_layout(table, first, options, answers, has_workers, self._questions)
            missing = ""
        except MissingColumn as error:
            missing = str(error)
        if wide := wide_layout(table, first, options, answers, taken):
            return wide
        raise InputError(
            f"{missing}. If it is a wide table, say what its rows are: --wide items or --wide workers, or "
            "--wide counts if its cells are numbers of votes"
        )

    def _passes(self, block: Block) -> np.ndarray | None:
        """A mask of the rows that the filters take, or None if there are no filters."""
        masks = []
        for at, condition in self._filters:
            cells = CodedColumn.of(block.column(at))
            masks.append(cells.where(condition.passes))
            if masks[-1].any():
                self._unmet.pop(at, None)
            elif at in self._unmet and len(self._unmet[at]) <= _VALUES_SHOWN:
                self._unmet[at] |= dict.fromkeys(cells.texts[:_VALUES_SHOWN])
        return np.logical_and.reduce(masks) if masks else None

    @staticmethod
    def _texts(block: Block, columns: list[int], rows: np.ndarray) -> CodedColumn | None:
        return CodedColumn.of_ids(joined_ids(block, columns)).take(rows) if columns else None


def _all_by(worker: str, items: Ids) -> Ids:
    return Ids.of([worker]).take(np.zeros(len(items.starts), np.intp))


class _Unnamed:
    """Makes up a worker for each rating, from the file's name and the rating's place among its item's."""

    def __init__(self, origin: str) -> None:
        self._origin, self._seen = origin, Counter[str]()

    def __call__(self, items: Ids) -> Ids:
        workers = []
        for item in items.texts():
            self._seen[item] += 1
            workers.append(unnamed_worker(item, self._origin, self._seen[item]))
        return Ids.of(workers)
