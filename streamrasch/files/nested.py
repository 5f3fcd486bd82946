"""Paths and lists in a table: its rows are unfolded into a plain table, with a row for each rating.

Each path becomes one more column, named as the path was typed, and the other columns repeat. So the later steps
need to know nothing of paths.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamrasch.errors import InputError, Rejected, quote
from streamrasch.files.answers import is_blank
from streamrasch.files.arrow import CodedColumn, from_numpy, to_ids
from streamrasch.files.names import find_named, find_usual, flag_parts, listing
from streamrasch.files.raw_table import Block, RawTable, block_rows, check_text_size, id_cells, text_cells
from streamrasch.files.read_options import ReadOptions
from streamrasch.records.mapping import Binding
from streamrasch.records.paths import Fan, Path, paths_in
from streamrasch.records.selection import Selection, may_be_decimal, may_be_list
from streamrasch.records.values import ABSENT, opened
from streamrasch.scale import Scale

_ROW_NUMBER = "(row number)"
_ROWS_PROBED = 200
_ROWS_LISTED, _COLUMNS_LISTED, _PATHS_LISTED = 30, 100, 100
_MAX_RATINGS_IN_BLOCK = 1 << 22  # Parquet can pack far more into a few bytes than memory holds.


def rooted(text: str, names: Sequence[str]) -> Path | None:
    """The path whose first step is the column that the text starts with, or None if there is no such column."""
    if text == "*" and "" in names:
        return Path(text, ("",))
    # A document's outer list or map is already taken apart, and the keys of a map are in the column "".
    inner = text if text in names else text.removeprefix("[].").removeprefix("*.")
    starts = [inner[:at] for at, mark in enumerate(f"{inner}.") if mark in ".[" and at][::-1]
    # An exact name comes first, so `task.id` steps into the column `task` sooner than it means `task_id`.
    columns = [(start, start) for start in starts if start in names] or [
        (start, names[found[0]])
        for start in starts
        if start[-1] not in "]*" and len(found := find_named(names, start)) == 1
    ]
    for start, name in columns:
        with suppress(InputError):
            return Path(text, (name, *Path.parse(f"x{inner.removeprefix(start)}").steps[1:]))
    with suppress(InputError):
        if (path := Path.parse(inner)).steps[0] in names:
            return Path(text, path.steps)
    return None


@dataclass
class Columns:
    """The schema of a table, for `Mapping.bind`."""

    names: Sequence[str]
    has_label: bool = True  # False where no one column holds the answers, as in a wide table

    def has(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.names)

    def find(self, role: str, flag: str | None) -> list[Path]:
        if role == "label" and not self.has_label:
            return []
        if flag:  # What is no path is left to the layout, which may know it as a platform's question.
            return [rooted(text, self.names) or Path(text, (text,)) for text in flag_parts(self.names, flag)]
        usual = [self.names[at] for at in find_usual(self.names, role)]
        return [Path(usual[0], (usual[0],))] if len(usual) == 1 else []


def path_listing(table: RawTable, first: Block) -> str:
    """A line for an error that lists the table's paths, or "" if it has only plain columns."""
    head, paths = first.head(_ROWS_LISTED), list[str]()
    for at, name in enumerate(table.names[:_COLUMNS_LISTED]):
        paths += islice(paths_in(head.values(at)[:_ROWS_LISTED], name or "*", 1), _PATHS_LISTED)
    if set(paths) <= set(table.names):
        return ""
    return f"\n--item, --worker and --label take paths. Its paths are: {listing(paths, _PATHS_LISTED, 200)}"


class Unfolding:
    """Unfolds a table's blocks for one question. `table` and `options` describe the result.

    Args:
        source: The table as the file has it.
        first: Its first block, which shows whether columns hold lists.
        options: The flags, with one question at most in `label`.
        binding: Their paths in the source.
        scale: The answers' scale, if it is known.
    """

    def __init__(
        self,
        source: RawTable,
        first: Block,
        options: ReadOptions,
        binding: Binding,
        scale: Scale | None,
    ) -> None:
        self.table, self.options = source, options
        self._source, self._n_rows, self._scales = source, 0, [scale] if scale else []
        self._selection: Selection | None = None
        label, lists = binding.label, self._cells_like_lists(first, binding.label)
        has_paths = any(map(self._leads_inside, binding.paths))
        # A filter may ask that a field be absent, and a status need not be there. The other paths must lead somewhere.
        self._n_required = len(binding.paths) - len(binding.filters)
        self._binding = replace(binding, kept=binding.kept + self._status_beside(label))
        self._slots = self._binding.paths
        if not (has_paths or lists):
            return
        selection = self._binding.selection(
            splits_text=not options.pattern and not self._is_decimal_comma(first, label, lists),
            splits_decimals=bool(lists),  # The column has then shown what its commas mean.
        )
        if has_paths or self._holds_lists(first, selection):
            self._selection = selection
            self._name_columns()
            if not options.item and (label.fans_out or not has_paths):
                self._choose_item(first)

    def blocks(self, block: Block) -> Iterator[Block]:
        """The rows of a block of the source, unfolded. There may be several blocks of them."""
        if self._selection is None:
            yield block
            return
        rows: list[list[Any]] = []
        origins: list[int] = []
        faults: dict[int, Rejected] = {}
        passes: dict[int, bool] = {}
        limit, n_ratings = block_rows(len(self._slots)), 0
        for at, record in enumerate(self._records(block)):
            try:
                if at in block.faults:
                    raise block.faults[at]
                found = self._selection.rows(record, self._scales)
                if found[0][0] is ABSENT:
                    self._refuse_prose(record)
            except Rejected as fault:
                faults[len(rows)] = fault.with_traceback(None)
                passes[len(rows)] = not self._binding.is_left_out(record)
                found = [[ABSENT] * len(self._slots)]
            rows += found
            origins += [at] * len(found)
            if (n_ratings := n_ratings + len(found)) > _MAX_RATINGS_IN_BLOCK + 64 * len(block.lines):
                raise InputError("its lists hold too many ratings for its rows; save it as a long table")
            if len(rows) >= limit or at == len(block.lines) - 1:
                yield replace(self._block(block, rows, np.array(origins), faults), passes=passes)
                rows, origins, faults, passes = [], [], {}, {}
        self._n_rows += len(block.lines)

    def _leads_inside(self, path: Path) -> bool:
        return bool(path.text) and path.steps != (path.text,) and not self._is_column(path)

    def _status_beside(self, label: Path) -> list[Path]:
        """The path of each listed answer's status, which `doubts.unfinished_work` looks at."""
        # Argilla's tables keep the statuses in a list of their own, named after the list of answers.
        if (parallel := f"{label.steps[0]}.status") in self._source.names:
            text = parallel + "[]" * label.fans_out
        elif label.fans_out and label.text.endswith((".value", ".rating", ".label")):
            text = label.text.rpartition(".")[0] + ".status"
        else:
            return []
        return [path] if (path := rooted(text, self._source.names)) else []

    def _is_rooted(self, path: Path) -> bool:
        return path.steps[0] in self._source.names

    def _is_column(self, path: Path) -> bool:
        names = self._source.names
        return len(path.steps) == 1 and [names[at] for at in find_named(names, path.text)] == [path.steps[0]]

    def _column(self, block: Block, path: Path) -> CodedColumn:
        return CodedColumn.of(block.column(self._source.names.index(str(path.steps[0]))))

    def _cells_like_lists(self, block: Block, label: Path) -> list[str]:
        if not self._is_rooted(label) or len(label.steps) > 1:
            return []
        return list(filter(may_be_list, self._column(block, label).texts))

    def _is_decimal_comma(self, first: Block, label: Path, lists: list[str]) -> bool:
        """Whether `4,5` is a decimal, as it is unless longer lists or lists of workers show otherwise."""
        if not lists or not all(map(may_be_decimal, lists)):
            return False
        # A column of workers shows it even where `--worker none` leaves their names out.
        workers = self._binding.worker or Columns(self._source.names).find("worker", None)
        if len(workers) != 1 or not self._is_rooted(workers[0]):
            return True
        is_pair = self._column(first, workers[0]).where(lambda cell: "," in cell)
        return bool((is_pair != self._column(first, label).where(may_be_decimal)).any())

    def _holds_lists(self, first: Block, selection: Selection) -> bool:
        records = list(self._records(first))
        for at in np.flatnonzero(self._column(first, self._slots[0]).where(may_be_list))[:_ROWS_PROBED]:
            try:
                if len(selection.rows(records[at], self._scales)) > 1:
                    return True
            except Rejected:
                return True
        return False

    def _name_columns(self) -> None:
        names, self._slot_of = list(self._source.names), dict[int, int]()
        for slot, path in enumerate(self._slots):
            if self._is_rooted(path):
                name = str(path.steps[0]) if self._is_column(path) else path.text
                names += [] if name in names else [name]
                self._slot_of.setdefault(names.index(name), slot)
        self.table = replace(self._source, names=names, is_unfolded=True)
        for role in ("item", "worker", "question"):
            if any(Fan.KEYS in path.steps for path in getattr(self._binding, role)):
                flag: Any = ",".join(path.text for path in getattr(self._binding, role))
                self.options = replace(self.options, **{role: flag})

    def _choose_item(self, first: Block) -> None:
        """A row with a list holds a whole item. So its key or its number will do where no column names it."""
        names = self._source.names
        if self._source.is_json and "" in names:
            names = self.table.names
            names[names.index("")] = "(key)"
            self.options = replace(self.options, item="(key)")
        elif not find_usual(names, "item") and len(first.lines) > 1 and self._source.unit != "element":
            self.table.names.append(_ROW_NUMBER)
            self.options = replace(self.options, item=_ROW_NUMBER)
        elif not self.options.question and not self.options.where:
            for at in find_usual(names, "item")[:1]:
                if len(CodedColumn.of(first.column(at)).texts) < len(first.lines):
                    self.table.notes.append(
                        f"Warning: rows with the same {quote(names[at])} are taken for one item. "
                        "If they are not, list more columns in --item"
                    )

    def _records(self, block: Block) -> Iterator[dict[Any, Any]]:
        roots = list({path.steps[0] for path in self._slots if self._is_rooted(path)})
        columns = [block.values(self._source.names.index(str(root))) for root in roots]
        return (dict(zip(roots, row, strict=True)) for row in zip(*columns, strict=True))

    def _refuse_prose(self, record: dict[Any, Any]) -> None:
        """A judge's refusal, where JSON was asked for, is a fault and not a blank."""
        label = self._slots[0]
        if (
            isinstance(text := record.get(label.steps[0]), str)
            and not is_blank(text)
            and opened(text) is text
        ):
            raise Rejected("missing_field", f"there is no {quote(label.text)} in the text {quote(text)}")

    def _block(
        self, source: Block, rows: list[list[Any]], origins: np.ndarray, faults: dict[int, Rejected]
    ) -> Block:
        columns = list(zip(*rows, strict=True))
        if not self._n_rows and not origins[0] and len(faults) < len(rows):
            for path, values in zip(self._slots[: self._n_required], columns, strict=False):
                if self._is_rooted(path) and all(value is ABSENT for value in values):
                    raise InputError(f"it has nothing at the path {quote(path.text)}")
        numbers = self._n_rows + origins + 1

        def column(index: int) -> pa.Array:
            if index in self._slot_of:
                return text_cells(columns[self._slot_of[index]])
            if index >= len(self._source.names):
                return from_numpy(numbers).cast(pa.large_string())
            outer = source.column(index)
            cells = to_ids(outer)
            check_text_size(int((cells.stops - cells.starts)[origins].sum()))
            return pc.take(outer, from_numpy(origins))

        def id_column(index: int) -> pa.Array:
            if index not in self._slot_of:
                return column(index)
            return id_cells(columns[self._slot_of[index]], self.table.names[index], faults)

        block = Block(source.lines[origins], column, faults, id_column)
        if source.op is not None and source.since is not None and source.sample is not None:
            block.op, block.since, block.sample = (
                source.op[origins],
                source.since[origins],
                source.sample[origins],
            )
        return block
