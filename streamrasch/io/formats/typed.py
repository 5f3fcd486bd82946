"""Reading Parquet and Excel. Their cells have types, and are turned into text like those of other formats."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamrasch.core.errors import InputError, quote
from streamrasch.io.answers import Answers
from streamrasch.io.arrow import from_numpy, text_scalar
from streamrasch.io.formats.header import SAMPLE_ROWS, find_header
from streamrasch.io.formats.limits import read_sheets
from streamrasch.io.formats.table import Block, RawTable, block_rows, check_text_size, text_cells
from streamrasch.io.formats.text import MAX_LINE_CHARS
from streamrasch.io.names import find_named, listing
from streamrasch.io.options import ReadOptions

_PARQUET_BLOCK_BYTES = 64 << 20


def as_text(column: pa.Array) -> pa.Array:
    """An Arrow column of any type as large strings, with "" for null and NaN."""
    if pa.types.is_dictionary(column.type):
        # A dictionary holds each distinct value once, so a few long ones can stand for any amount of text.
        values = as_text(column.dictionary)
        check_text_size(pc.sum(pc.binary_length(values).take(column.indices)).as_py() or 0)
        return pc.coalesce(values.take(column.indices), text_scalar(""))
    if pa.types.is_nested(column.type):
        return text_cells(column.to_pylist())
    if pa.types.is_timestamp(column.type):
        # Dropping the zone leaves the time in UTC.
        column = column.cast(pa.timestamp(column.type.unit))
    texts = column.cast(pa.large_string())
    if pa.types.is_floating(column.type):
        # pandas turns integer ids into floats as soon as one is missing. So write whole numbers as
        # integers: 10000000000, not 1e+10.
        column = column.cast(pa.float64())
        whole = column.cast(pa.int64(), safe=False)
        is_whole = pc.equal(whole.cast(column.type, safe=False), column)
        texts = pc.if_else(is_whole, whole.cast(pa.large_string()), texts)
        texts = pc.if_else(pc.is_nan(column), text_scalar(""), texts)
    return pc.coalesce(texts, text_scalar(""))


def block_of(batch: pa.RecordBatch, first: int) -> Block:
    def values(index: int, rows: np.ndarray) -> list[Any]:
        column = batch.column(index).take(from_numpy(rows))
        return (column if pa.types.is_nested(column.type) else as_text(column)).to_pylist()

    lines = np.arange(first, first + len(batch))
    return Block(lines, lambda index: as_text(batch.column(index)), value_column=values)


def read_parquet(stream: BinaryIO) -> RawTable:
    import pyarrow.parquet as pq

    def blocks(file: pq.ParquetFile) -> Iterator[Block]:
        first = 1
        n_rows = min(block_rows(len(file.schema_arrow)), _PARQUET_BLOCK_BYTES // row_bytes)
        for batch in file.iter_batches(n_rows, use_threads=False):
            yield block_of(batch, first)
            first += len(batch)

    try:
        metadata = pq.read_metadata(stream)
        # Repeated texts stay in their dictionaries until `as_text` is asked for them.
        file = pq.ParquetFile(stream, metadata=metadata, read_dictionary=range(metadata.num_columns))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"the Parquet file is cut off or damaged ({error})") from None
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    row_bytes = max([1, *(group.total_byte_size // group.num_rows for group in groups if group.num_rows)])
    if row_bytes > MAX_LINE_CHARS:
        raise InputError(f"its rows unpack to more than the limit of {MAX_LINE_CHARS} bytes each")
    return RawTable(file.schema_arrow.names, blocks(file), unit="row")


def read_workbook(stream: BinaryIO, options: ReadOptions, answers: Answers) -> RawTable:
    """Read the sheet that `--sheet` names, or else the one whose header names the most roles."""
    content, titles = stream.read(), None
    if options.sheet:
        known = list(read_sheets(content, []))
        if not (titles := [known[at] for at in find_named(known, options.sheet)]):
            raise InputError(f"there is no sheet {quote(options.sheet)}, only {listing(known)}")
    tables = {
        title: (rows, find_header(rows[:SAMPLE_ROWS], options, answers))
        for title, rows in read_sheets(content, titles).items()
        if rows
    }
    if not tables:
        raise InputError("it is empty")
    most = max(header.roles for _, header in tables.values())
    best = [title for title, (_, header) in tables.items() if header.roles == most]
    if len(best) > 1:
        raise InputError(f"it has several sheets: {listing(best)}. Pick one with --sheet")

    rows, header = tables[best[0]]
    step = block_rows(len(rows[0]))
    blocks = (
        Block.of_rows(rows[at : at + step], range(1, len(rows) + 1)[at : at + step], len(rows[0]))
        for at in range(header.start, len(rows), step)
    )
    above = header.start * header.present
    notes = [f"took the sheet {quote(best[0])} (--sheet picks another)"] if len(tables) > 1 else []
    notes += [f"skipped {header.skipped} row(s) above the table"] if header.skipped else []
    return RawTable(header.names, blocks, header.present, unit="row", notes=notes, lines_above=above)
