"""Opening a file as a table. Its first bytes tell the format, so standard input needs no flag."""

import gzip
import io
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa

from streamrasch.core.errors import InputError, quote
from streamrasch.io.answers import Answers
from streamrasch.io.formats.delimited import read_delimited
from streamrasch.io.formats.json_rows import looks_like_json, read_json
from streamrasch.io.formats.limits import gunzip
from streamrasch.io.formats.table import RawTable
from streamrasch.io.formats.text import Lines
from streamrasch.io.formats.typed import read_parquet, read_workbook
from streamrasch.io.names import display_name, listing
from streamrasch.io.options import ReadOptions

# The bytes with which each binary format starts.
_GZIP = b"\x1f\x8b"
_PARQUET = b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx and .ods, and the older .xls
_MAGIC_BYTES = 4
_TABLE_ENDINGS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xls", ".ods")


@contextmanager
def open_table(
    path: str, options: ReadOptions, answers: Answers
) -> Iterator[tuple[RawTable, Callable[[], float | None]]]:
    """Gives the table, and a function for the fraction of the file read so far (None if unknown).

    Any failure to read, even inside the `with` block, becomes an `InputError` that names the file.
    """
    try:
        with ExitStack() as stack:
            if path == "-":
                file: Any = io.BufferedReader(sys.stdin.buffer)
            else:
                file = stack.enter_context(open(path, "rb"))
            # Only a regular file has a size. `seekable` cannot tell, since on Windows a pipe claims to be.
            size = os.path.getsize(path) if path != "-" and os.path.isfile(path) else 0
            table = _table(file, size, options, answers, stack)
            yield table, lambda: file.tell() / size if size else None
        return
    except InputError as error:
        cause = str(error)
    except UnicodeError:
        cause = (
            f"it is binary, or its text is not {options.encoding or 'UTF-8'}. Save it as UTF-8, or name "
            "its encoding, as in --encoding cp1252 or --encoding utf-16"
        )
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, pa.ArrowInvalid) as error:
        cause = f"it is cut off or damaged ({error})"
    except OSError as error:
        cause = error.strerror or f"it is cut off or damaged ({error})"
    raise InputError(f"{display_name(path)}: {cause}")


def _table(file: Any, size: int | None, options: ReadOptions, answers: Answers, stack: ExitStack) -> RawTable:
    """Hand the file to the reader of its format. `size` is 0 for a pipe, and None inside a zip file."""
    is_gzip = file.peek(_MAGIC_BYTES).startswith(_GZIP)
    stream: Any = gzip.GzipFile(fileobj=file) if is_gzip else file
    magic = stream.peek(_MAGIC_BYTES)[:_MAGIC_BYTES]
    if magic == _PARQUET or magic in _WORKBOOKS:
        if is_gzip or not size:  # These formats are read from the end, which needs a real file or memory.
            stream = io.BytesIO(gunzip(stream) if is_gzip or size is None else stream.read())
        if magic == _PARQUET:
            return read_parquet(stream)
        if size is not None and (member := _table_in_zip(stream)):
            return _table(stack.enter_context(member), None, options, answers, stack)
        stream.seek(0)
        return read_workbook(stream, options, answers)
    try:
        decoded = io.TextIOWrapper(stream, options.encoding or "utf-8-sig")
    except LookupError:
        raise InputError(f"--encoding {quote(options.encoding)} is not a known text encoding") from None
    stack.enter_context(decoded)
    lines = Lines(decoded)
    if not lines.peek().strip(" \t\n,;"):
        raise InputError("it is empty")
    is_json = looks_like_json(lines.peek())
    return read_json(lines, options) if is_json else read_delimited(lines, options, answers)


def _table_in_zip(stream: Any) -> Any:
    """The one table in a zip file, opened. None for a workbook, which is a zip file too."""
    try:
        archive = zipfile.ZipFile(stream)
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return None
    names = archive.namelist()
    if any(name in ("[Content_Types].xml", "mimetype") or name.startswith("xl/") for name in names):
        return None
    # macOS adds a hidden file for each one that it packs.
    files = [name for name in names if name.rpartition("/")[2][:1] not in ("", ".")]
    tables = [name for name in files if name.lower().removesuffix(".gz").endswith(_TABLE_ENDINGS)] or files
    if len(tables) != 1:
        raise InputError(f"it is an archive of {len(tables)} files ({listing(tables)}); unpack it first")
    try:
        return io.BufferedReader(archive.open(tables[0]))
    except (RuntimeError, NotImplementedError) as error:
        raise InputError(f"it is an archive that cannot be opened ({error}); unpack it first") from None
