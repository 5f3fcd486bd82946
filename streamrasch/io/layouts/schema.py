"""A table's columns by name, among which `Mapping.bind` looks up the flags."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from streamrasch.core.errors import InputError, Rejected, quote
from streamrasch.io.answers import Answers
from streamrasch.io.arrow import CodedColumn, from_numpy
from streamrasch.io.formats.table import Block, RawTable
from streamrasch.io.layouts.one_hot import Question, find_one_hot, unpacked_questions
from streamrasch.io.names import INDEX, USUAL, find_first, find_named, flag_parts, fold, is_named, listing
from streamrasch.io.options import ReadOptions
from streamrasch.io.presets import LEFT_OUT, recognise
from streamrasch.records.mapping import first_value
from streamrasch.records.paths import NO_PATH, Path, paths_in
from streamrasch.records.values import ABSENT, unwrap

#: A column that every table has. It counts the rows from 1.
ROW_NUMBER = Path.of("(row number)")
QUESTIONS_SHOWN = 300

_ROWS_LISTED, _COLUMNS_LISTED, _PATHS_LISTED = 30, 100, 100


class Columns:
    """The columns of a table, and those that are worked out from them, such as a one-hot question's answer.

    Attributes:
        names: The headings, made distinct by numbering any that several columns have.
        first: The table's first block, whose cells decide where the names alone cannot.
        describing: The columns in which tags, texts and groups lie.
        free: The columns that no flag has taken for those or for an id.
        derived: Reads each column that the table itself lacks.
    """

    def __init__(self, table: RawTable, first: Block, options: ReadOptions, answers: Answers) -> None:
        self.table, self.first, self.answers, self.options = table, first, answers, options
        self.preset, self.names = recognise(table.names), list(_numbered(table.names))
        self._positions = {name: at for at, name in enumerate(self.names)}
        self.derived: dict[str, Question] = {
            NO_PATH.root: lambda block: CodedColumn.repeat("", len(block.lines)),
            ROW_NUMBER.root: lambda block: numbers(block.start + 1 + np.arange(len(block.lines))),
        }
        self.sample = cache(lambda name: self.cells(first, name))  # a column of the first block
        self.describing = {path.root for path in self._located(*options.describing) if len(path.steps) == 1}
        self.describing -= {"item", "worker"}  # These names leave no doubt of their roles.
        ids = {path.root for path in self._located(options.item, options.worker, options.question)}
        self.free = [name for name in self.names if name not in ids | self.describing]
        # A text may still name its item, and a tag may still be the time, if no other column does.
        texts = [path.text for path in self._located(options.text) if path.text in self.describing]
        self._fallback = {"item": texts, "time": sorted(self.describing)}

    def _located(self, *flags: str | None) -> list[Path]:
        parts = (part for flag in filter(None, flags) for part in flag_parts(self.table.names, flag))
        return [path for part in parts for path in self.locate(part)]

    def has(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.names)

    def find(self, role: str, flag: str | None) -> list[Path]:
        """Without a flag, the label is left to the layout. Raises `InputError` if a flag leads nowhere."""
        if not flag:
            usual = [] if role == "label" else self.known(role) or self.usual(role)[:1]
            return [Path.of(name) for name in usual]
        return [path for text in flag_parts(self.table.names, flag) for path in self._flagged(role, text)]

    def known(self, role: str) -> list[str]:
        """The columns that the preset gives a role. An item may be Toloka's inputs, joined."""
        inputs = [name for name in self.names if role == "item" and name.lower().startswith("input:")]
        return self.find_all(self.names, self.preset.roles.get(role, ()))[:1] or inputs

    def usual(self, role: str) -> list[str]:
        """The free columns with the most telling name for a role. Several are a tie."""
        patterns = USUAL[role]
        return self.find_all(self.free, patterns) or find_first(self._fallback.get(role, []), patterns)

    def find_all(self, names: list[str], patterns: Sequence[str]) -> list[str]:
        headings = find_first(list(map(self.heading, names)), patterns)
        return [name for name in names if self.heading(name) in headings]

    def heading(self, name: str) -> str:
        return self.table.names[self._positions[name]]

    def locate(self, text: str) -> list[Path]:
        """The columns with this heading or this number, or else the path that starts at one."""
        if text in self._positions or text in self.derived:
            return [Path.of(text)]
        if text == "*" and "" in self._positions:  # The keys of a document's outer map are in the column "".
            return [Path(text, ("",))]
        # A document's outer list or map is already taken apart.
        inner = text.removeprefix("[].").removeprefix("*.")
        starts = [inner[:at] for at, mark in enumerate(f"{inner}.") if mark in ".[" and at][::-1]
        # An exact name comes first, so `task.id` steps into the column `task` sooner than it means `task_id`.
        starts = [start for start in starts if start in self._positions] or starts
        for start in (start for start in starts if start in self._positions or start[-1] not in "]*"):
            with suppress(InputError):
                steps = Path.parse(f"x{inner.removeprefix(start)}").steps[1:]
                if names := [self.names[at] for at in find_named(self.table.names, start)]:
                    return [Path(text if steps else name, (name, *steps)) for name in names]
        with suppress(InputError):
            if (path := Path.parse(inner)).root in self._positions:
                return [Path(text, path.steps)]
        is_position = text.isdecimal() and len(text) < 9 and 0 < int(text) <= len(self.names)
        return [Path.of(self.names[int(text) - 1])] if is_position else []

    def _flagged(self, role: str, text: str) -> list[Path]:
        paths = self.locate(text)
        if role == "label" and (question := self._packed(text, paths)):
            self.derived[text] = question
            return [Path.of(text)]
        if not paths and role == "label" and (titles := listing(self.titles(), QUESTIONS_SHOWN)):
            raise InputError(f"it has no question {quote(text)}. Pick one with --label: {titles}")
        if not paths and role in ("tag", "text", "by") and self.first.events:
            return [NO_PATH]  # A file of events describes its items with events.
        if not paths:
            raise InputError(f"it has no column {quote(text)} for --{role}. {self.listing()}")
        if len(paths) > 1 and not (self.options.slots or (self.options.wide and role == "label")):
            places = " and ".join(str(self._positions[path.root] + 1) for path in paths)
            raise InputError(f"the columns {places} are each named {quote(text)}. Give --{role} a number")
        # A filter may ask that a field be absent. Any other path must lead somewhere.
        is_required = len(paths[0].steps) > 1 and role != "where"
        if is_required and all(value is ABSENT for value in self._values(paths[0])):
            raise InputError(f"it has nothing at the path {quote(text)}")
        return paths

    def _packed(self, text: str, paths: list[Path]) -> Question | None:
        """The question of this name, if it is a tool's or has a column for each option."""
        titles = list(self._questions)
        prefixed = [] if paths else [f"{self.preset.answer_prefix}{title}" for title in titles]
        found = find_named(titles, text) or find_named(prefixed, text)
        if len(found) == 1:
            return self._questions[titles[found[0]]]
        return None if paths else find_one_hot(self.names, text, self.first, self.answers)

    @cached_property
    def _questions(self) -> dict[str, Question]:
        prefix = self.preset.answer_prefix or "\0"
        marked = {n[len(prefix) :]: at for at, n in enumerate(self.names) if n.lower().startswith(prefix)}
        return unpacked_questions(marked, self.first, self.answers)

    def titles(self) -> list[str]:
        """A tool's questions. Where it marks none, the answers are mixed in with the task's own data."""
        if self._questions or self.preset.answer_prefix is None:
            return list(self._questions)
        own = {name for role in self.preset.roles for name in self.known(role)}
        names = (name for name in self.free if name not in own and not self.preset.owns(name))
        return [name for name in names if not is_named(name, INDEX, *LEFT_OUT)]

    def left_out(self) -> dict[str, dict[str, str]]:
        """For each column that marks work as thrown out, the reason that goes with each mark."""
        marks = LEFT_OUT | self.preset.left_out if self.preset.is_survey else LEFT_OUT
        return {name: marks[fold(name)] for name in self.names if fold(name) in marks}

    def cells(self, block: Block, name: str) -> CodedColumn:
        return self.derived[name](block) if name in self.derived else CodedColumn.of(self.texts(block, name))

    def texts(self, block: Block, name: str) -> pa.Array:
        read = self.derived.get(name)
        return read(block).to_arrow() if read else block.column(self._positions[name])

    def holds_ids(self, block: Block, name: str) -> bool:
        return name in self.derived or block.holds_ids(self._positions[name])

    def records(self, block: Block, paths: Iterable[Path]) -> Iterator[dict[str, Any]]:
        """The block's rows as records, with only the columns at which these paths start."""
        names = list({path.root for path in paths})
        rows = zip(*(self.values(block, name, np.arange(len(block.lines))) for name in names), strict=True)
        return (dict(zip(names, row, strict=True)) for row in rows)

    def values(self, block: Block, name: str, rows: np.ndarray) -> list[Any]:
        if name in self.derived:
            return self.texts(block, name).take(from_numpy(rows)).to_pylist()
        return block.values(self._positions[name], rows)

    def _values(self, path: Path) -> Iterator[Any]:
        for record in self.records(self.first, [path]):
            try:
                yield first_value(path, record)
            except Rejected:
                yield None

    def values_at(self, path: Path) -> list[str]:
        """The distinct values that the first block has at a path."""
        return list(dict.fromkeys(map(unwrap, self._values(path))))

    def listing(self) -> str:
        return f"Its columns are: {listing(self.names)}"

    def paths_in(self, name: str) -> list[str]:
        """The paths into a column's first cells."""
        values = self.values(self.first, name, np.arange(len(self.first.lines))[:_ROWS_LISTED])
        return list(islice(paths_in(values, name or "*", 1), _PATHS_LISTED))

    def path_listing(self) -> str:
        """A line for an error that lists the table's paths, or "" if it has only plain columns."""
        paths = [path for name in self.names[:_COLUMNS_LISTED] for path in self.paths_in(name)]
        advice = "--item, --worker and --label take paths. Its paths are"
        return "" if set(paths) <= {*self.names, "*"} else f"\n{advice}: {listing(paths, _PATHS_LISTED, 200)}"


def numbers(values: np.ndarray) -> CodedColumn:
    return CodedColumn(list(map(str, values.tolist())), np.arange(len(values)))


def _numbered(headings: list[str]) -> Iterator[str]:
    n_columns, n_seen = Counter(headings), Counter[str]()
    for heading in headings:
        name = heading
        while n_columns[heading] > 1 and name in n_columns:
            n_seen[heading] += 1
            name = f"{heading} ({n_seen[heading]})"
        yield name
