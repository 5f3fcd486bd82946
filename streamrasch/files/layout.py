"""What the layouts have in common. A layout says where a table's items, workers, answers and times are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamrasch.errors import InputError, quote
from streamrasch.files.arrow import CodedColumn, from_numpy, text_scalar, to_ids
from streamrasch.files.names import find_named, flag_parts, listing
from streamrasch.files.raw_table import Block
from streamrasch.ids import Ids


class Candidates(NamedTuple):
    """The ratings that a layout finds in a block, before any check. Each array has an entry for each."""

    row: np.ndarray  # the row of the block that it came from; a wide table has several ratings in a row
    item: Ids
    worker: Ids
    answer: CodedColumn
    time: pa.Array | None
    fields: Mapping[str, CodedColumn] = {}  # any other columns that are kept, by name
    is_wide: bool = False


class Layout(Protocol):
    description: str  # tells the user which columns were taken

    def cells(self, block: Block) -> Candidates: ...


class MissingColumn(InputError):
    """The table lacks a column that a long table needs, so the reader may try it as a wide one."""


def find_flagged(names: Sequence[str], wanted: str, flag: str) -> list[int]:
    """The columns that a flag names: one, or several with commas between."""
    columns = []
    for part in flag_parts(names, wanted):
        found = find_named(names, part)
        if len(found) != 1:
            how_many = "several columns" if found else "no column"
            raise InputError(f"it has {how_many} {quote(part)} for {flag}. Its columns are: {listing(names)}")
        columns += found
    return columns


def joined_ids(block: Block, columns: list[int]) -> Ids:
    """Ids from one column, or from several joined as `records.naming.joined_id` joins them."""
    if len(columns) == 1:
        return to_ids(block.ids(columns[0]))
    parts = [pc.replace_substring_regex(block.ids(at), r"([|\\])", r"\\\1") for at in columns]
    joined = pc.binary_join_element_wise(*parts, text_scalar("|"))
    return to_ids(pc.replace_substring_regex(joined, r"(^|[^\\])\|+$", r"\1"))


def no_ids(n: int) -> Ids:
    return to_ids(pa.repeat(text_scalar(""), n))


def numbers_as_ids(numbers: np.ndarray) -> Ids:
    return to_ids(from_numpy(numbers).cast(pa.large_string()))


@dataclass
class RowNames:
    """What names the rows of a wide table: some columns or, with none, the rows' numbers from 1."""

    columns: list[int]
    n_rows: int = 0  # read so far, so that the numbering runs on from block to block

    def of(self, block: Block) -> Ids:
        if self.columns:
            return joined_ids(block, self.columns)
        positions = np.arange(self.n_rows, self.n_rows + len(block.lines))
        self.n_rows += len(block.lines)
        return numbers_as_ids(1 + positions)

    def describe(self, names: Sequence[str]) -> str:
        return (
            f"named by {listing([names[at] for at in self.columns])}" if self.columns else "numbered from 1"
        )
