"""A layout says where a table's ratings are, and takes them out of each block."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamrasch.core.errors import InputError, Rejected, quote
from streamrasch.core.ids import Ids
from streamrasch.io.answers import is_blank, number
from streamrasch.io.arrow import CodedColumn, from_ids, from_numpy, from_texts, text_scalar, to_ids
from streamrasch.io.formats.table import Block, block_rows, check_text_size, text_cells
from streamrasch.io.layouts.schema import Columns
from streamrasch.io.names import listing
from streamrasch.records.mapping import Binding, Mapper, Row, Skipped
from streamrasch.records.paths import NO_PATH, Path
from streamrasch.records.selection import follow, may_be_decimal, may_be_list

#: The most votes in one table of counts. Each becomes an event, however few bytes counted it.
MAX_VOTES = 5_000_000
_MAX_CELLS = 1 << 25
_MAX_RATINGS_IN_BLOCK = 1 << 22  # Parquet can pack far more into a few bytes than memory holds.
_ROWS_PROBED = 200
_MAX_SPARE = 50


@dataclass
class Cells:
    """The ratings that a layout finds in a block, before any check. Each array has an entry for each."""

    columns: Columns
    block: Block
    row: np.ndarray  # in the block
    slot: np.ndarray
    item: Ids
    worker: Ids
    answer: CodedColumn
    question: CodedColumn | None
    is_left_out: np.ndarray  # by `--where`
    faults: np.ndarray | None = None  # each a `Rejected`, or None
    kept: dict[Path, np.ndarray] = field(default_factory=dict)  # what the mapper found at other paths

    @property
    def asked(self) -> CodedColumn:
        return self.question or CodedColumn.repeat("", len(self.row))

    def text(self, path: Path) -> pa.Array:
        if path in self.kept:
            return text_cells(self.kept[path].tolist())
        return self.columns.texts(self.block, path.root).take(from_numpy(self.row))

    def sparse_text(self, path: Path) -> pa.Array:
        """Like `text`, and quicker where the ratings are few of the block's."""
        if path in self.kept:
            return self.text(path)
        rows, places = np.unique(self.row, return_inverse=True)
        values = follow(self.columns.values(self.block, path.root, rows), path.steps[1:])
        return text_cells(values).take(from_numpy(places))

    def coded(self, *paths: Path) -> CodedColumn:
        """The values at a path, or at several joined."""
        if len(paths) == 1 and paths[0] not in self.kept:
            return self.columns.cells(self.block, paths[0].root).take(self.row)
        return CodedColumn.of(_joined([self.text(path) for path in paths]))

    def take(self, which: np.ndarray) -> "Cells":
        arrays = self.row[which], self.slot[which], self.item.take(which), self.worker.take(which)
        answer, question = self.answer.take(which), self.question and self.question.take(which)
        faults = None if self.faults is None else self.faults[which]
        kept = {path: values[which] for path, values in self.kept.items()}
        rest = self.is_left_out[which], faults, kept
        return Cells(self.columns, self.block, *arrays, answer, question, *rest)


@dataclass
class Layout:
    """Where a table holds one question of `--label`, or the only one.

    Attributes:
        slots: A binding for each rating in a row. A long table has one, and a wide table one for each column.
        across: The role that a wide table's headings give. With "label", its cells are numbers of votes.
        headings: What each slot stands for in that role.
        fields: Columns that are kept beside each rating, by name.
        guessed: The roles whose columns were chosen only by their names, and not by a flag or a preset.
    """

    columns: Columns
    slots: list[Binding]
    across: str = ""
    headings: Sequence[str] = ()
    description: str = ""
    fields: dict[str, tuple[Path, ...]] = field(default_factory=dict)
    guessed: Sequence[str] = ()
    _n_votes: int = 0

    def paths(self, role: str) -> list[Path]:
        """Those of a role in any slot."""
        found = ([slot.label] if role == "label" else getattr(slot, role) for slot in self.slots)
        return list(dict.fromkeys(chain.from_iterable(found)))

    def describe(self, role: str) -> str:
        return " + ".join(listing([path.text], longest=200) for path in self.paths(role))

    @cached_property
    def kept(self) -> list[dict[str, tuple[Path, ...]]]:
        """For each slot, `fields` and what describes the item, which is named after its flag."""
        options = self.columns.options
        tags = zip(options.tags, self.slots[0].tag, strict=True)
        shared = self.fields | {f"--tag {name}": (path,) for name, path in tags}
        shared |= {"--by": tuple(self.columns.find("by", options.grouping))} if options.by else {}
        return [shared | {f"--text {at}": (p,) for at, p in enumerate(slot.text)} for slot in self.slots]

    @cached_property
    def spare(self) -> list[Path]:
        """What has no role, and so may show that the reading is wrong: columns, and paths beside the answers'."""
        columns, label = self.columns, self.slots[0].label
        roles = ("item", "worker", "label", "time", "question")
        taken = {path.steps for role in roles for path in self.paths(role)}
        roots = {steps[0] for steps in taken} | columns.left_out().keys() | columns.describing
        taken |= {path.steps for path in (*self.paths("tag"), *self.paths("text"))}
        spare = [Path.of(name) for name in columns.names if not (name in roots or columns.preset.owns(name))]
        for text in columns.paths_in(label.root) if len(label.steps) > 1 and len(self.slots) == 1 else ():
            beside = (p for p in columns.locate(text) if p.steps[1:] and p.steps not in taken)
            spare += [path for path in beside if path.lists == label.steps[: len(path.lists)]]
        # Argilla's tables keep the statuses in a list of their own, named after the list of answers.
        if (statuses := Path.of(f"{label.root}.status")) in spare:
            spare[spare.index(statuses)] = columns.locate(statuses.text + "[]" * label.fans_out)[0]
        return spare[-_MAX_SPARE:]

    @cached_property
    def spare_fields(self) -> list[Path]:
        """`spare`, with each column of maps, such as a log's `metadata`, taken apart. A map can be no id."""
        columns, found = self.columns, list[Path]()
        for path in self.spare:
            texts = columns.paths_in(path.root) if len(path.steps) == 1 else []
            found += [one for text in texts for one in columns.locate(text) if not one.fans_out] or [path]
        return found[-_MAX_SPARE:]

    def cells(self, block: Block) -> Iterator[Cells]:
        """Plain columns are taken whole. Anything else goes through the mapper, a record at a time."""
        check_size(block, len(self.slots))
        if self.across and (late := listing(block.late_names)):
            raise InputError(f"only its later lines have {late}; save it as a long table")
        ids = (path.root for role in ("item", "worker", "question") for path in self.paths(role))
        if self.is_nested or block.events or not all(self.columns.holds_ids(block, name) for name in ids):
            found = self._from_records(block)
        else:
            found = iter([self._from_columns(block)])
        return map(self._votes if self.across == "label" else self._headed, found) if self.across else found

    @cached_property
    def is_nested(self) -> bool:
        paths = chain(*(slot.paths for slot in self.slots), *self.kept[0].values())
        has_own_texts = self.slots[0].text != self.slots[-1].text
        return any(len(path.steps) > 1 for path in paths) or has_own_texts or self.holds_lists

    @cached_property
    def holds_lists(self) -> bool:
        """Whether a plain column of answers has several in some cell."""
        if not self._like_lists:
            return False
        slot, found = self.slots[0], list[Any]()
        is_like_list = self.columns.sample(slot.label.root).where(may_be_list)
        mapper = self._mapper(replace(slot, filters=()))
        records = compress(self.columns.records(self.columns.first, slot.paths), is_like_list)
        for record in islice(records, _ROWS_PROBED):
            mapper.read(record, "", self.columns.answers.scales, found := [])
            if len(found) > 1 or isinstance(found[0], Rejected):
                return True
        return False

    @cached_property
    def _like_lists(self) -> list[str]:
        label = self.slots[0].label
        if self.across or len(label.steps) > 1 or label.root in self.columns.derived:
            return []
        return list(filter(may_be_list, self.columns.sample(label.root).texts))

    @cached_property
    def _has_decimal_commas(self) -> bool:
        """Whether `4,5` is a decimal, as it is unless longer lists or lists of workers show otherwise."""
        if not self._like_lists or not all(map(may_be_decimal, self._like_lists)):
            return False
        slot, columns = self.slots[0], self.columns
        # A column of workers shows it even where `--worker none` leaves their names out.
        if len(workers := slot.worker or columns.find("worker", None)) != 1:
            return True
        is_pair = columns.sample(workers[0].root).where(lambda cell: "," in cell)
        return bool((is_pair != columns.sample(slot.label.root).where(may_be_decimal)).any())

    def _mapper(self, slot: Binding) -> Mapper:
        splits_text = not (self.columns.options.pattern or self._has_decimal_commas)
        return Mapper(slot, None, splits_text, splits_decimals=bool(self._like_lists))

    def _from_columns(self, block: Block) -> Cells:
        n, width, columns, first = len(block.lines), len(self.slots), self.columns, self.slots[0]
        row, slot = np.indices((n, width)).reshape(2, -1)

        def ids(role: str) -> Ids:
            """Each distinct column is read once, however many slots it serves."""
            distinct: dict[tuple[Path, ...], int] = {}
            places = np.array([distinct.setdefault(getattr(one, role), len(distinct)) for one in self.slots])
            parts = [_joined([columns.texts(block, p.root) for p in own or [NO_PATH]]) for own in distinct]
            # pandas writes the ids of a column with gaps as floats, and another's as integers.
            if len(parts) > 1:
                parts = [pc.replace_substring_regex(pa.concat_arrays(parts), r"^(\d+)\.0$", r"\1")]
            return to_ids(parts[0]).take(places[slot] * n + row)

        labels = [one.label.root for one in self.slots]
        if width == 1 or labels[0] in columns.derived:
            answer = CodedColumn.concat([columns.cells(block, name) for name in labels])
        else:  # Thousands of columns are much quicker to encode as one.
            answer = CodedColumn.of(pa.concat_arrays([columns.texts(block, name) for name in labels]))
        answer = answer.take(slot * n + row)
        question = CodedColumn.repeat(first.name, len(row)) if first.name else None
        if first.question:
            question = CodedColumn.of_ids(ids("question"))
        passes = np.ones(len(row), bool)
        for path, test in first.filters:
            passes &= columns.cells(block, path.root).where(test.passes)[row]
        return Cells(columns, block, row, slot, ids("item"), ids("worker"), answer, question, ~passes)

    def _from_records(self, block: Block) -> Iterator[Cells]:
        inner = [path for path in self.spare if len(path.steps) > 1 or path.root.endswith(".status")]
        # JSON Lines always has a column for the time, and to carry an empty one along would slow every row.
        rows = np.arange(len(block.lines))
        times = [path for path in self.slots[0].time if any(self.columns.values(block, path.root, rows))]
        kept = ((*times, *chain(*own.values()), *inner) for own in self.kept)
        slots = [replace(slot, time=(), kept=own) for slot, own in zip(self.slots, kept, strict=True)]
        mappers, scales = [self._mapper(slot) for slot in slots], self.columns.answers.scales
        # An event such as a ban has none of the fields that a filter looks at.
        unfiltered = [self._mapper(replace(slot, filters=())) for slot in slots if block.events]
        limit, start, n_ratings = block_rows(len(slots[0].paths)), 0, 0
        found, ends = list[Row | Skipped | Rejected](), [0]
        for at, record in enumerate(self.columns.records(block, [p for slot in slots for p in slot.paths])):
            for mapper in unfiltered if at in block.events else mappers:
                mapper.read(record, "", scales, found)
                ends.append(len(found))
            if len(found) >= limit or at == len(block.lines) - 1:
                if (n_ratings := n_ratings + len(found)) > _MAX_RATINGS_IN_BLOCK + 64 * len(block.lines):
                    raise InputError("its lists hold too many ratings for its rows; save it as a long table")
                row, slot = np.divmod(np.repeat(np.arange(len(ends) - 1), np.diff(ends)), len(slots))
                yield _gathered(self.columns, block, (start + row, slot), found, slots[0])
                found, ends, start = [], [0], at + 1

    def _headed(self, cells: Cells) -> Cells:
        """A wide table's headings are ids. A column that a flag gives for that role is joined to them."""
        ids: Any = to_ids(from_texts(self.headings)).take(cells.slot)
        if getattr(self.slots[0], self.across):
            check_text_size(int((ids.stops - ids.starts).sum()))
            ids = to_ids(_joined([from_ids(ids), from_ids(getattr(cells, self.across))]))
        return replace(cells, **{self.across: ids})

    def _votes(self, cells: Cells) -> Cells:
        """An entry for each vote that the cells count."""
        counts = vote_counts(cells.answer)
        for at in np.flatnonzero(np.isnan(counts))[:1]:
            cell, line = quote(cells.answer.texts[cells.answer.index[at]]), cells.block.lines[cells.row[at]]
            raise InputError(f"{self.columns.table.unit} {line}: {cell} is not a number of votes")
        self._n_votes += int(np.minimum(counts, MAX_VOTES + 1).sum())
        if self._n_votes > MAX_VOTES:
            raise InputError(f"it counts more than {MAX_VOTES} votes, the limit for --wide counts")
        # A row with no vote gives one blank, so that the summary accounts for it.
        is_blank_row = (cells.slot == 0) & (np.bincount(cells.row, counts)[cells.row] == 0)
        level = np.where(is_blank_row, len(self.headings), cells.slot)
        cells = replace(cells, answer=CodedColumn([*self.headings, ""], level, lists_all_options=True))
        return cells.take(np.repeat(np.arange(len(counts)), counts.astype(int) + is_blank_row))


def _gathered(columns: Columns, block: Block, places: tuple[Any, Any], found: list, slot: Binding) -> Cells:
    """The mapper's entries as columns. `places` has the row and the slot of each."""
    blank = Row("", "", "", "", None, (None,) * len(slot.kept))
    rows = [entry if type(entry) is Row else blank for entry in found]
    item = to_ids(from_texts([row.item for row in rows]))
    worker = to_ids(from_texts([row.worker for row in rows]))
    answer = CodedColumn.of(text_cells([row.answer for row in rows]))
    question = CodedColumn.of(from_texts([r.question for r in rows])) if slot.name or slot.question else None
    is_left_out = np.array([entry is Skipped.LEFT_OUT for entry in found])
    faults = np.fromiter((entry if type(entry) is Rejected else None for entry in found), object)
    kept = {path: np.fromiter((row.kept[at] for row in rows), object) for at, path in enumerate(slot.kept)}
    return Cells(columns, block, *places, item, worker, answer, question, is_left_out, faults, kept)


def vote_counts(cells: CodedColumn) -> np.ndarray:
    """Each cell as a number of votes, or NaN if it is none."""
    values = np.array([0 if is_blank(cell) else number(cell) for cell in cells.texts], np.float64)
    return np.where((values >= 0) & (values % 1 == 0), values, np.nan)[cells.index]


def check_size(block: Block, width: int) -> None:
    """Refuse a block that would take vast memory once its short rows are padded to the header's width."""
    if len(block.lines) * width > _MAX_CELLS:
        raise InputError(f"its rows fill very few of its {width} columns; save it as a long table")


def _joined(parts: list[pa.Array]) -> pa.Array:
    """Ids from one column, or from several joined as `records.naming.joined_id` joins them."""
    if len(parts) == 1:
        return parts[0]
    parts = [pc.replace_substring_regex(part, r"([|\\])", r"\\\1") for part in parts]
    joined = pc.binary_join_element_wise(*parts, text_scalar("|"))
    return pc.replace_substring_regex(joined, r"(^|[^\\])\|+$", r"\1")
