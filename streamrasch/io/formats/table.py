"""What every format is read into: named columns of text, a block of rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamrasch.core.errors import InputError, Rejected
from streamrasch.core.events import Event
from streamrasch.io.arrow import from_numpy, from_texts
from streamrasch.io.formats.limits import MAX_UNPACKED_BYTES
from streamrasch.records.values import unwrap

_MAX_BLOCK_ROWS = 1 << 17
_MAX_BLOCK_CELLS = 1 << 21


def block_rows(width: int) -> int:
    """How many rows to put in a block. A wider table gets fewer, as all its cells may be in memory at once."""
    return max(1, min(_MAX_BLOCK_ROWS, _MAX_BLOCK_CELLS // max(width, 1)))


def check_text_size(size: int) -> None:
    """Refuse a block's column before it is built, if a few long texts are repeated into this many bytes."""
    if size > MAX_UNPACKED_BYTES:
        raise InputError("a column repeats texts that are too long for ids or answers; leave it out")


def text_cells(values: Sequence[Any]) -> pa.Array:
    """A column of text from decoded values of any type. A whole number has no decimals, as in a message."""
    plain = (int(v) if type(v) is float and v.is_integer() else v for v in values)
    cells = [v if type(v) is str else str(v) if type(v) is int else unwrap(v) for v in plain]
    check_text_size(sum(map(len, cells)))
    # A JSON escape can spell a lone surrogate, which is not valid UTF-8.
    return from_texts([c if c.isascii() else c.encode(errors="backslashreplace").decode() for c in cells])


@dataclass
class Block:
    """Consecutive rows of a table.

    Attributes:
        lines: Where in the file each row starts, for messages.
        column: Gives the column at a position, as Arrow large strings with no nulls. It is a function so
            that columns which nobody asks for are never converted.
        faults: The rows that could not be read, by their position in the block.
        events: The rows that are events other than ratings, by their position. Only JSON holds such.
        written: Those events as they are written, by their line, since to check a prediction takes the scale.
        start: How many rows came before this block.
        late_names: Keys of JSON Lines that have no column, because the first records lacked them.
        value_column: Serves `values`, in a format that has lists and maps or can convert just some rows.
        holds_ids: Whether a column's text will do for ids. In JSON it may not: a list is no id, and 7.0 is 7.
    """

    lines: np.ndarray
    column: Callable[[int], pa.Array]
    faults: dict[int, Rejected] = field(default_factory=dict)
    events: dict[int, Event] = field(default_factory=dict)
    written: dict[int, dict[str, Any]] = field(default_factory=dict)
    start: int = 0
    late_names: Sequence[str] = ()
    value_column: Callable[[int, np.ndarray], list[Any]] | None = None
    holds_ids: Callable[[int], bool] = lambda _: True

    def values(self, index: int, rows: np.ndarray) -> list[Any]:
        """A column's decoded values in some rows. The whole of it may be vast."""
        if self.value_column:
            return self.value_column(index, rows)
        return self.column(index).take(from_numpy(rows)).to_pylist()

    @classmethod
    def of_rows(cls, rows: Sequence[Sequence[str]], lines: Sequence[int], width: int) -> "Block":
        """A block from rows of text.

        Short rows are padded, because MTurk omits empty cells at the end. A row with too many cells is
        rejected, because its cells may have shifted into the wrong columns.
        """

        def column(index: int) -> pa.Array:
            return pc.utf8_trim_whitespace(from_texts([r[index] if index < len(r) else "" for r in rows]))

        faults = {
            at: Rejected("extra_cells", f"the row has {len(row)} cells for {width} columns")
            for at, row in enumerate(rows)
            if len(row) > width and "".join(row[width:]).strip()
        }
        return cls(np.array(lines, np.int64), column, faults)


@dataclass
class RawTable:
    """A file as columns of text, before any column has been given a meaning. It can be read only once."""

    names: list[str]  # "1", "2", ... where there is no header
    blocks: Iterator[Block]
    has_header: bool = True
    is_json: bool = False
    unit: str = "line"  # what `Block.lines` counts: "line", "row" or "record"
    notes: list[str] = field(default_factory=list)  # remarks for the user, which go into the summary
    lines_above: int = 0  # the line or row of the header, in a file that has it among its rows
