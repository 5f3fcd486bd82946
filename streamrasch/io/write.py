"""Writing a table as CSV, TSV, JSON Lines, JSON, Parquet or Excel, whole or not at all."""

import gzip
import io
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamrasch.core.errors import InputError
from streamrasch.io.arrow import from_numpy, from_texts, text_scalar, to_ids
from streamrasch.storage.atomic import replacing

Columns = Mapping[str, Any]  # each a list of text, with None for an empty cell, or a one-dimensional array

# Text formats round to this many decimals. That is about all that float32 holds, and rounded probabilities
# still sum to 1 within about 1e-6.
DECIMALS = 7
_BLOCK_ROWS, _BLOCKS_AT_ONCE = 1 << 14, 8
_EMPTY = text_scalar("")
_MAX_SHEET_ROWS = 1_048_575  # Excel's limit, less the header
_GUARD = re.compile(r"^'(?=\s*[=+\-@])")
_GZIP_LEVEL = 6  # the default of the gzip command, and much faster than Python's 9
_FORMATS = {".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json", ".parquet": "parquet"}
_FORMATS |= {".pq": "parquet", ".xlsx": "xlsx", ".csv": "csv", ".txt": "csv", "": "csv"}


def check_output(path: str | os.PathLike[str] | None) -> None:
    """Refuse a path that cannot be written, before the work that would fill it."""
    if path is None or os.fspath(path) == "-":
        return
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{path} is a folder; give a file's name")
    if _format(target) is None:
        raise InputError(f"{path}: end the name in .csv, .tsv, .jsonl, .json, .parquet or .xlsx")
    if not target.resolve().parent.is_dir() and not target.exists():
        raise InputError(f"{path}: the folder {target.parent} does not exist")


def write_table(table: Columns, path: str | os.PathLike[str] | None = None) -> None:
    """Write the columns in the format that the path's ending names, or as CSV to standard output.

    Text is written as bytes, so it is UTF-8 with LF line ends on every system.
    """
    check_output(path)
    if path is None or os.fspath(path) == "-":
        sys.stdout.flush()
        _write(table, "csv", sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    with ExitStack() as stack:
        file = stack.enter_context(atomic(Path(path)))
        if Path(path).suffix.lower() == ".gz":
            file = stack.enter_context(gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0))
        _write(table, _format(Path(path)), file)


def csv_bytes(table: Columns, header: bool = True) -> bytes:
    """What `write_table` would put in a CSV file. Without the header, it continues an earlier table."""
    file = io.BytesIO()
    _write(table, "csv", file, header)
    return file.getvalue()


@contextmanager
def atomic(path: Path) -> Iterator[Any]:
    """A file that appears at `path` only once it is whole."""
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with path.open("wb") as stream:
            yield stream
        return
    try:
        with replacing(path.resolve()) as file:
            yield file
    except OSError as error:
        raise OSError(f"{path} could not be written: {error.strerror or error}") from None


def _format(path: Path) -> str | None:
    return _FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def _write(table: Columns, form: str | None, file: Any, header: bool = True) -> None:
    if form == "parquet":
        import pyarrow.parquet as pq

        arrays = [_arrow(column) for column in table.values()]
        pq.write_table(pa.Table.from_arrays(arrays, list(table)), file)
        return
    if form == "xlsx":
        file.write(_workbook(table))
        return
    separator = "\t" if form == "tsv" else ","
    # A row is each column's prefix followed by its cell, and then the ending.
    if form in ("json", "jsonl"):
        cells_of, ending = _json_cells, "},\n" if form == "json" else "}\n"
        prefixes = [f"{', ' if at else '{'}{json.dumps(name)}: " for at, name in enumerate(table)]
        file.write(b"[\n" if form == "json" else b"")
    else:
        cells_of, ending = _csv_cells, "\n"
        prefixes = [separator if at else "" for at in range(len(table))]
        if header:
            file.write(f"{separator.join(_csv_cells(list(table)).to_pylist())}\n".encode())
    n_rows = len(next(iter(table.values()), ()))

    def block(start: int) -> memoryview:
        cells = (cells_of(column[start : start + _BLOCK_ROWS]) for column in table.values())
        parts = chain.from_iterable(zip(map(text_scalar, prefixes), cells, strict=True))
        rows = to_ids(pc.binary_join_element_wise(*parts, text_scalar(ending), _EMPTY))
        last_comma = len(",\n") if form == "json" and start + _BLOCK_ROWS >= n_rows else 0
        return rows.data[: rows.stops[-1] - last_comma].data

    # Turning numbers into text is most of the work. Arrow releases the GIL for it, so threads help.
    starts = range(0, n_rows, _BLOCK_ROWS)
    with ThreadPoolExecutor(2) as pool:
        for at in range(0, len(starts), _BLOCKS_AT_ONCE):
            for text in pool.map(block, starts[at : at + _BLOCKS_AT_ONCE]):
                file.write(text)
    file.write(b"\n]\n" if form == "json" else b"")


def _workbook(table: Columns) -> bytes:
    """Text stays text, so `007` keeps its zeros and `=1+1` is no formula."""
    from xlsxwriter import Workbook

    if (n_rows := len(next(iter(table.values()), ()))) > _MAX_SHEET_ROWS:
        raise InputError(f"a sheet holds {_MAX_SHEET_ROWS} rows, not {n_rows}; write .csv or .parquet")
    columns = [column if _is_text(column) else _rounded(column).tolist() for column in table.values()]
    with Workbook(file := io.BytesIO(), {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(chain([table], zip(*columns, strict=True))):
            for at, cell in enumerate(row):
                if not isinstance(cell, str):
                    sheet.write(number, at, cell if cell == cell else None)
                # XlsxWriter would take this for its own markup, and not escape it.
                elif cell.startswith("<r>"):
                    sheet.write_rich_string(number, at, cell[0], cell[1], cell[2:])
                else:
                    sheet.write_string(number, at, cell)
    return file.getvalue()


def _is_text(column: Any) -> bool:
    return not isinstance(column, np.ndarray) or column.dtype.kind in "OU"


def _texts(column: Any) -> pa.Array:
    """None becomes null."""
    if None not in column:
        return from_texts(column)
    is_given = from_numpy(np.array([cell is not None for cell in column]))
    texts = from_texts([cell or "" for cell in column])
    return pc.if_else(is_given, texts, pa.nulls(1, texts.type)[0])


def _arrow(column: Any) -> pa.Array:
    return _texts(list(column)).cast(pa.string()) if _is_text(column) else from_numpy(column)


def _rounded(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind != "f":
        return column
    # Adding 0.0 turns -0.0 into 0.0.
    return np.where(np.isfinite(column), column.astype(np.float64).round(DECIMALS) + 0.0, np.nan)


def _numbers(column: np.ndarray, missing: str) -> pa.Array:
    return pc.coalesce(from_numpy(_rounded(column)).cast(pa.large_string()), text_scalar(missing))


def _csv_cells(column: Any) -> pa.Array:
    if not _is_text(column):
        return _numbers(column, "")
    cells = pc.coalesce(_texts(column), _EMPTY)
    data = to_ids(cells).data.tobytes()
    if any(mark in data for mark in b"=+-@\t\r"):
        # A leading apostrophe keeps a spreadsheet from running the cell as a formula. Numbers need none.
        is_formula = pc.and_not(
            pc.match_substring_regex(cells, r"^(\s*[=+\-@]|[\t\r])"),
            pc.match_substring_regex(cells, r"^[+-]\d+(\.\d+)?$"),
        )
        guarded = pc.binary_join_element_wise(text_scalar("'"), cells, _EMPTY)
        cells = pc.if_else(is_formula, guarded, cells)
    # Semicolons and tabs are quoted too, because spreadsheets in some locales split on them.
    if any(mark in data for mark in b'",;\t\r\n'):
        quote = text_scalar('"')
        quoted = pc.binary_join_element_wise(quote, pc.replace_substring(cells, '"', '""'), quote, _EMPTY)
        cells = pc.if_else(pc.match_substring_regex(cells, r'[",;\t\r\n]'), quoted, cells)
    return cells


def _json_cells(column: Any) -> pa.Array:
    if not _is_text(column):
        return _numbers(column, "null")
    cells = _texts(column)
    if pc.any(pc.match_substring_regex(cells, r'["\\\x00-\x1f\x{85}\x{2028}\x{2029}]')).as_py():
        return from_texts([json.dumps(cell) for cell in column])
    quoted = pc.binary_join_element_wise(text_scalar('"'), cells, text_scalar('"'), _EMPTY)
    return pc.coalesce(quoted, text_scalar("null"))


def unguarded(cell: str) -> str:
    """Without the apostrophe that `_csv_cells` put before it."""
    return _GUARD.sub("", cell)
