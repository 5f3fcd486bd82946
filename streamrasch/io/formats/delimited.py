"""Reading CSV, and text with other separators.

Arrow is fast, but needs each line to be one row with as many cells as the header. A block of lines that is
not so regular goes to Python's `csv` module instead.
"""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from streamrasch.core.errors import InputError
from streamrasch.io.answers import Answers
from streamrasch.io.arrow import from_numpy
from streamrasch.io.formats.header import ROLES, SAMPLE_ROWS, Header, find_header
from streamrasch.io.formats.table import Block, RawTable
from streamrasch.io.formats.text import MAX_LINE_CHARS, Lines
from streamrasch.io.names import has_column_for
from streamrasch.io.options import ReadOptions

MAX_COLUMNS = 100_000
_SEPARATORS = ",\t;| "
_NO_SEPARATOR = "\x1f"  # a character that no text holds
_SAMPLE_CHARS = 1 << 18


class _Score(NamedTuple):
    """How well a separator splits the first rows. Scores compare field by field, and the highest wins."""

    roles: int  # how many of item, worker and label the header then names
    regularity: float  # the fraction of rows as long as the header; negative if the split is hardly a table
    is_not_comma: bool  # If commas and another separator do equally well, the commas are decimal commas.


def read_delimited(lines: Lines, options: ReadOptions, answers: Answers) -> RawTable:
    """Try each separator on the first rows, and read the file with the one that scores best."""
    csv.field_size_limit(MAX_LINE_CHARS)
    text = lines.block()
    first = text.strip().partition("\n")[0]
    if options.is_list and not re.search(r"[,;\t]|^sep=", re.sub(r'"[^"]*"', "", first)):
        return _one_column(text, next(csv.reader([first]))[0].strip(), lines, options)
    declared = re.match(r'"?sep=(.)"?\n', text)  # a line that tells Excel the separator
    sep_lines = int(bool(declared))
    start = io.StringIO(text[: text.find("\n", _SAMPLE_CHARS) + 1 or None]).readlines()[sep_lines:]

    best, rival = None, None
    for separator in declared[1] if declared else _SEPARATORS:
        reader = csv.reader(start, delimiter=separator, skipinitialspace=True)
        sample, ends = [], [0]
        for row in islice(reader, SAMPLE_ROWS):
            if len(row) > MAX_COLUMNS:
                if separator == " ":
                    break
                raise InputError(f"it has {len(row)} columns, and the limit is {MAX_COLUMNS}")
            sample.append(row)
            ends.append(reader.line_num)
        header = find_header(sample, options, answers)
        score = _score_separator(header, sample, separator)
        # Prose in a well-formed table may split on spaces into words that look like the names of columns.
        is_prose = separator == " " and rival is not None and rival in "".join(header.names)
        if best is None or (score > best and not is_prose):
            best, rival = score, separator if score.regularity > 0.5 else None
            chosen = separator, header, sep_lines + ends[header.start]
        if score.roles == len(ROLES) and score.regularity == 1:
            break
    separator, header, above = chosen  # `above` counts the lines before the first row of data.

    body = "".join(text.split("\n", above)[above:])
    blocks = _blocks(body, above + 1, lines, separator, len(header.names))
    notes = [f"skipped {header.skipped} line(s) above the table"] if header.skipped else []
    return RawTable(header.names, blocks, header.present, notes=notes, lines_above=above * header.present)


def _one_column(text: str, first: str, lines: Lines, options: ReadOptions) -> RawTable:
    """Under a single heading or none, each line is one cell, which may hold spaces and separators."""
    has_header = has_column_for([first], "item", options.item)
    above = text.count("\n", 0, len(text) - len(text.lstrip())) + 1 if has_header else 0
    blocks = _blocks("".join(text.split("\n", above)[above:]), above + 1, lines, _NO_SEPARATOR, 1)
    return RawTable([first if has_header else "1"], blocks, has_header)


def _score_separator(header: Header, sample: list[list[str]], separator: str) -> _Score:
    """The right separator gives a header with known names, and rows as long as that header."""
    width = len(header.names)
    rows = [row for row in sample[header.start :] if row]
    regularity = sum(len(row) == width for row in rows) / max(len(rows), 1) if width > 1 else -1
    if separator == " " and header.roles < 2:
        # Any prose splits on spaces, so without known names this beats only a split into one column.
        return _Score(0, min(regularity, 0) - 0.5, False)
    return _Score(header.roles, regularity, separator != ",")


def _blocks(text: str, first: int, lines: Lines, separator: str, width: int) -> Iterator[Block]:
    """The rows of `text`, which starts on line `first`, and then those of the rest of the file."""
    while True:
        if text.strip("\n"):
            block = _parse_with_arrow(text, first, separator, width)
            yield block or _parse_with_csv(text, first, lines, separator, width)
        first = lines.next_line
        if not (text := lines.block()):
            return


def _parse_with_arrow(text: str, first: int, separator: str, width: int) -> Block | None:
    """The block, or None if Arrow might read it otherwise than `csv` would, or lose its line numbers."""
    data = text.rstrip("\n").encode()
    last = data[data.rfind(b"\n") + 1 :].decode()
    # Columns may be lined up with runs of spaces, which Arrow would read as empty cells.
    if separator == " " or ('"' in text and (f'{separator} "' in text or _ends_in_quotes(last, separator))):
        return None
    names = [str(at) for at in range(width)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != data.count(b"\n") + 1:
        return None

    def trimmed(cells: pa.ChunkedArray) -> pa.Array:
        return pc.utf8_trim_whitespace(pa.concat_arrays(cells.chunks))

    return Block(
        np.arange(first, first + len(table)),
        lambda index: trimmed(table[index]),
        value_column=lambda index, rows: trimmed(table[index].take(from_numpy(rows))).to_pylist(),
    )


def _ends_in_quotes(line: str, separator: str) -> bool:
    """Whether a quoted cell is still open at the end of the line."""
    return "\n" in "".join(next(csv.reader([line + "\n"], delimiter=separator)))


def _parse_with_csv(text: str, first: int, lines: Lines, separator: str, width: int) -> Block:
    own = io.StringIO(text).readlines()
    # A quoted cell may run on past the block's end.
    source = chain(own, iter(lines.line, ""))
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
    rows, starts = [], []
    while (at := reader.line_num) < len(own):
        try:
            row = next(reader)
        except csv.Error:
            if reader.line_num > at + 1 or _ends_in_quotes(own[at].rstrip("\n"), separator):
                raise InputError(
                    f"a quote opens on line {first + at} and is not closed: the file is cut off, "
                    "or the quote is stray"
                ) from None
            # The quote closes in the middle of a cell, as in `"Hi" he said`. The lenient reader accepts that.
            row = next(csv.reader([own[at]], delimiter=separator, skipinitialspace=True))
        if len(row) > 1 or (row and row[0].strip() not in ("", "```")):
            rows.append(row)
            starts.append(first + at)
    # A file was probably cut off if its last row has no line break and is shorter than the row before.
    ends_early = rows and not text.endswith("\n") and starts[-1] == first + len(own) - 1
    if ends_early and len(rows[-1]) < min([width, *map(len, rows[-2:-1])]):
        raise InputError(
            f"it looks cut off: line {starts[-1]} stops after {len(rows[-1])} of {width} cells. "
            "If the file is whole, end that line with a line break"
        )
    return Block.of_rows(rows, starts, width)
