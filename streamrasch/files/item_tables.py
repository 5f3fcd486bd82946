"""Tables keyed by item: gold, truth, the items' groups, and the items to register."""

import csv
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from streamrasch.errors import InputError, quote
from streamrasch.events import Op
from streamrasch.files.answers import Answers
from streamrasch.files.arrow import CodedColumn
from streamrasch.files.delimited import read_delimited, read_one_column
from streamrasch.files.layout import Candidates, find_flagged, joined_ids, no_ids, numbers_as_ids
from streamrasch.files.names import (
    column_names,
    find_named,
    find_usual,
    first_of,
    flag_parts,
    fold,
    has_column_for,
    is_index,
    listing,
)
from streamrasch.files.nested import Columns, rooted
from streamrasch.files.raw_table import Block, RawTable
from streamrasch.files.read_options import ReadOptions
from streamrasch.files.scanning import Reading, scan
from streamrasch.files.screening import InputFile, Screened, rows_of
from streamrasch.files.summary import Summary
from streamrasch.files.text import Lines
from streamrasch.records.rules import Filter
from streamrasch.scale import Scale

#: The columns that are found by their role, under any usual name. Only the label must be there.
LABEL, SAMPLE, QUESTION = "label", "sample", "question"


@dataclass
class ItemTable:
    """The rows of some files. Their cells are still text, which `Ratings.code_gold` puts on a scale."""

    batches: list[Screened]
    summary: Summary

    @property
    def has_labels(self) -> bool:
        return any(any(batch.answer.counts()) for batch in self.batches)

    def by_item(self, column: str = LABEL) -> dict[str, str]:
        """Each item's cell in a column, if it is filled. Raises `InputError` if two rows disagree."""
        found: dict[str, str] = {}
        for batch in self.batches:
            cells = batch.answer if column == LABEL else batch.fields[column]
            for item, at in zip(batch.events.item.texts(), cells.index.tolist(), strict=True):
                if (cell := cells.texts[at]) and found.setdefault(item, cell) != cell:
                    raise InputError(
                        f"{batch.file.path}: the item {quote(item)} is in both {quote(found[item])} and {quote(cell)}"
                    )
        return found

    def by_question(self, questions: Sequence[str]) -> dict[str, list[Screened]]:
        """The rows for each of these questions. Those for any other are counted as left out."""
        for batch in self.batches:
            if batch.question and (other := batch.question.where(lambda q: q not in questions)).any():
                example = f"{quote(batch.question.texts[batch.question.index[other][0]])} has no ratings"
                batch.file.drop("left out", "another question", batch.lines[other], example)
        if self.batches and self.batches[0].question is None and len(questions) > 1:
            self.summary.notes.append(
                "  Warning: it has no question column, so each of its labels counts for every question"
            )
        return {name: rows_of(name, self.batches) for name in questions}


def read_item_table(
    paths: Iterable[str | os.PathLike[str]],
    options: ReadOptions,
    columns: Sequence[str] = (LABEL,),
    scale: Scale | None = None,
) -> ItemTable:
    """Read files that have a row for each item. A row that cannot be read raises `InputError`.

    Args:
        paths: The files, which count as one.
        options: The ratings' flags. Each applies only to a file that has the columns that it names.
        columns: What to read beside the item: `LABEL`, `SAMPLE`, `QUESTION`, or any column by its own name.
        scale: The labels' scale, if it is known. It helps to tell a header from a first row.
    """
    options, summary = replace(options, pattern=None, wide=None, worker=None), Summary(is_item_table=True)
    answers, read_text = Answers.of(scale, options), read_delimited if columns else _read_list
    batches: list[Screened] = []
    for path in paths:
        file = InputFile(os.fspath(path), summary, Op.GOLD if LABEL in columns else Op.REGISTER)
        batches += scan(file, options, answers, partial(_readings, columns), read_text)
        # A row with no item, such as the header of a saved pandas Series, says nothing that could be lost.
        if any(fate == "rejected" and why != "missing_field" for fate, why in summary.reasons):
            lines = ["some rows cannot be read. Leaving out their items would bias the rest, so correct them"]
            raise InputError("\n".join(lines + summary.notes + summary.details()))
        file.check()
    return ItemTable(batches, summary)


def _read_list(lines: Lines, options: ReadOptions, answers: Answers) -> RawTable:
    """The first line decides. Under a single heading or none, an id may hold spaces and separators."""
    first = lines.peek().strip().partition("\n")[0]
    is_one_cell = not re.search(r"[,;\t]", re.sub(r'"[^"]*"', "", first)) and not first.startswith("sep=")
    if not is_one_cell:
        return read_delimited(lines, options, answers)
    cell = next(csv.reader([first]))[0].strip()
    return read_one_column(lines, cell if has_column_for([cell], "item", options.item) else None)


def _readings(
    columns: Sequence[str],
    file: InputFile,
    table: RawTable,
    first: Block,
    options: ReadOptions,
    answers: Answers,
) -> list[Reading]:
    """One reading for each question of `--label` that the table has a column for, or else just one."""
    names = table.names

    def has(flag: str | None) -> bool:
        return table.has_header and all(rooted(part, names) for part in flag_parts(names, flag or "\0"))

    def applies(condition: str) -> bool:
        (test,) = Filter.parse([condition])
        return has(test.path) and find_named(names, test.path) != find_usual(names, "gold")

    where, item = tuple(filter(applies, options.where)), options.item if has(options.item) else None
    labels = flag_parts(names, options.label or "") if LABEL in columns else []
    has_own = len(labels) > 1 and any(map(has, labels))
    asking = [name for name in (options.question, QUESTION) if name and name != item and has(name)]
    question = asking[0] if columns and asking and len(names) > 2 and not has_own else None
    if question and QUESTION not in columns:
        # One question is being read, and the file may serve others too. The flags tell which one it is.
        asked = {options.label, *(value for test in Filter.parse(options.where) for value in test.wanted)}
        found = {
            cell for at in find_named(names, question) for cell in CodedColumn.of(first.column(at)).texts
        }
        where += tuple(f"{question}={name}" for name in found & asked)
        question = None
    label = options.label if has_own or (len(labels) == 1 and find_named(names, labels[0] or "\0")) else None
    options = ReadOptions(item=item, label=label, question=question, where=where)
    return [
        Reading(file, table, first, options, answers, binding, partial(_item_layout, columns))
        for binding in options.bind(Columns(names, has_label=LABEL in columns))
        if not binding.name or has(binding.label.text)
    ]


@dataclass
class _ItemLayout:
    item: list[int]  # With none, the items are numbered by their lines, so that a blank line skips one.
    label: list[int]  # one column, or none
    fields: dict[str, int]
    description: str
    lines_above: int = 0

    def cells(self, block: Block) -> Candidates:
        n = len(block.lines)
        item = joined_ids(block, self.item) if self.item else numbers_as_ids(block.lines - self.lines_above)
        label = CodedColumn.of(block.column(self.label[0])) if self.label else CodedColumn.repeat("", n)
        fields = {name: CodedColumn.of(block.column(at)) for name, at in self.fields.items()}
        return Candidates(np.arange(n), item, no_ids(n), label, None, fields)


def _item_layout(
    columns: Sequence[str], table: RawTable, first: Block, options: ReadOptions, taken: list[int]
) -> _ItemLayout:
    if LABEL in columns and len(table.names) == 1 and not find_usual(table.names, "item"):
        return _ItemLayout([], [0], {}, "one label a line, for items numbered from 1", table.lines_above)
    if not columns and len(table.names) == 1 and not table.has_header:
        return _ItemLayout(
            [0], [], {}, f"no header, and the first item is {quote(first.column(0)[0].as_py())}"
        )
    named = [name for name in columns if name not in (LABEL, SAMPLE, QUESTION)]
    fields = {name: find_flagged(table.names, name, "each item")[0] for name in named}
    # A column named `sample` may hold the items, or something else again, so its cells decide what it is.
    samples = first_of(table.names, [SAMPLE])
    marks = [at for at in samples if _holds_marks(first.column(at))]
    names = ["" if at in (*marks, *taken, *fields.values()) else n for at, n in enumerate(table.names)]

    item = _flagged(names, options.item, "--item") or find_usual(names, "item")
    label: list[int] = []
    if LABEL in columns:
        label = find_usual(names, "gold")
        # No column has a name like `gold` or `truth`, so the ratings' own label column may be meant.
        if table.has_header and label == find_usual(names, "label"):
            label = _flagged(names, options.label, "--label") or label
        # With just two columns, the names do not matter. One may be an index, as in a saved pandas Series.
        own = [at for at, name in enumerate(names) if not is_index(name)]
        pair = own if len(own) == 2 else range(2) if len(names) == 2 else ()
        item = item or [at for at in pair if at not in label][:1]
        label = label or [at for at in pair if at not in item][:1]
    if not item or (len(item) > 1 and not options.item) or len(label) != (LABEL in columns):
        needed = "and one label column" if LABEL in columns else "headed `item` or named with --item"
        raise InputError(f"it needs one item column {needed}. Its columns are: {listing(table.names)}")

    for at in set(samples) - {*item, *label, *taken} if SAMPLE in columns else ():
        fields |= {SAMPLE: at} if marks else {}
        if odd := sorted(set(map(fold, CodedColumn.of(first.column(at)).texts)) - {"", "random", "picked"}):
            table.notes.append(
                f"the sample {quote(odd[0])} is not random or picked, so that gold is unmarked"
            )
    roles = {"item": item, LABEL: label} | {name: [at] for name, at in fields.items()}
    description = ", ".join(f"{role} = {column_names(table.names, at)}" for role, at in roles.items() if at)
    return _ItemLayout(item, label, fields, description)


def _flagged(names: list[str], wanted: str | None, flag: str) -> list[int]:
    """The columns that a flag names, or none unless all are there."""
    is_there = wanted and all(find_named(names, part) for part in flag_parts(names, wanted))
    return find_flagged(names, wanted, flag) if wanted and is_there else []


def _holds_marks(column: pa.Array) -> bool:
    """Whether the column is empty, or says of some item that it is random or picked."""
    cells = set(map(fold, CodedColumn.of(column).texts))
    return cells == {""} or bool(cells & {"random", "picked"})
