"""Finding the header among the first rows of a sheet or a delimited file."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from streamrasch.core.scale import Worded
from streamrasch.io.answers import Answers, is_blank, number
from streamrasch.io.names import fold, has_column_for
from streamrasch.io.options import ReadOptions
from streamrasch.records.naming import FILE_WORKER, NO_WORKER

#: How many rows are searched for the header.
SAMPLE_ROWS = 60
#: What the columns of a long table must supply. Each is called a role.
ROLES = ("item", "worker", "label")
_MAX_QUALTRICS_ROWS = 12  # its three rows of header, and any that were put above or between them
_LIST = re.compile(r"[\[{].*|[\d\s,;|.-]+", re.S)
_MAX_LONG_WIDTH = 4  # A long table with no header is taken to have those three and a time at most.


class Header(NamedTuple):
    names: list[str]
    start: int  # the index of the first row of data
    present: bool  # If False, the names are the columns' numbers.
    roles: int  # how many of item, worker and label it names
    skipped: int  # how many rows with text, such as titles, lie above it


def find_header(sample: Sequence[Sequence[str]], options: ReadOptions, answers: Answers) -> Header:
    """The header is the row that names the most roles, or failing that the first full row.

    If the first full row looks like data, the table has no header.
    """
    rows = [[cell.strip() for cell in row] for row in sample]
    filled, plain = [sum(map(bool, row)) for row in rows], answers.without_pattern()
    wanted = {"item": options.item, "worker": options.worker, "label": options.label}
    if wanted["worker"] in (NO_WORKER, FILE_WORKER):
        wanted["worker"] = None
    if survey := _qualtrics_header(rows[:_MAX_QUALTRICS_ROWS]):
        return survey
    widths = Counter(len(row) for row, n in zip(rows, filled, strict=True) if n)
    if not widths:
        return Header([], len(rows), False, 0, 0)
    width = max(widths, key=lambda size: (widths[size], size))

    def is_full(at: int) -> bool:
        """Whether the row fills as many cells as any other, less one: a header's first may be empty."""
        return filled[at] >= max(max(filled) - 1, min(2, max(filled)))

    def roles(at: int) -> int:
        count = sum(has_column_for(rows[at], role, name) for role, name in wanted.items())
        return count if filled[at] > 1 and (count > 1 or is_full(at)) else 0

    def has_corner(at: int) -> bool:
        """Whether the row heads a wide table: an empty first cell, with distinct ids beside and below it."""
        across, down = rows[at], [row[0] for row in rows[at:] if any(row)]
        if across[0] or not all(len(set(ids)) == len(ids) > 2 for ids in (across, down)):
            return False
        # A row of answers may start with a blank too. But then all those ids lie among the answers.
        body = [value for row in rows[at + 1 :] for cell in row[1:] if (value := number(cell)) is not None]
        low, high = min(body, default=0) - 1, max(body, default=0) + 1
        ids = [number(cell) for cell in across[1:] + down[1:]]
        is_sorted = across[1:] == sorted(across[1:]) and down[1:] == sorted(down[1:])
        may_be_mace = options.wide != "workers" and not is_sorted  # That tool's rows are items.
        return not may_be_mace or not all(value is not None and low <= value <= high for value in ids)

    def is_answer(cell: str) -> bool:
        # `1. How clear is it?` is a heading, and `1. Poor` an answer. Only the answer comes up again.
        worded = Worded.of(cell)
        is_heading = worded and worded.caption and sum(row.count(cell) for row in rows) < 2
        return not is_heading and plain.could_be_answer(cell)

    def is_data(at: int) -> bool:
        row = rows[at]
        if max(widths) == 1:
            return filled[at] == 1 and is_answer(row[0])
        is_numbering = _counts_up(row) and (row[0] or all(below[0] for below in rows[at + 1 :] if any(below)))
        if len(row) < max(2, width) or not filled[at] or is_numbering or options.wide == "counts":
            return False
        if not row[0] and has_corner(at):
            return False
        cells = [cell for cell in row if not is_blank(cell)]
        known = list(map(is_answer, cells))
        # The cells that are not answers should be ids. A long table's row has two, and a wide one's has one.
        return any(known) and known.count(False) <= (2 if is_full(at) and width <= _MAX_LONG_WIDTH else 1)

    best = max(range(len(rows)), key=lambda at: (roles(at), -at))
    first_data = next((at for at in range(len(rows)) if is_data(at)), len(rows))
    count, present = roles(best), True
    flags = ",".join(filter(None, wanted.values()))
    is_numbered = options.wide != "counts" and re.fullmatch(r"\d{1,6}(,\d{1,6})*", flags)
    if count < 2 and (count == 0 or first_data < best or is_numbered):
        best = next(at for at in range(len(rows)) if at == first_data or is_full(at))
        count, present = 0, best != first_data
        # The flags say where the cells are, so only the answers' columns can show that the row heads them.
        if is_numbered and options.label:
            numbers = map(int, options.label.split(","))
            present = not all(_may_be_data(rows[best:], at - 1, answers) for at in numbers)
        elif is_numbered:
            present = not any(answers.could_be_answer(cell) for cell in rows[best] if cell)
    skipped = sum(map(bool, filled[:best]))
    if not present:
        return Header([str(at + 1) for at in range(max(widths))], best, False, 0, skipped)
    names = rows[best]
    if _has_row_names(names, [row for row in rows[best + 1 :] if any(row)]):
        names = ["", *names]
    # numpy's `savetxt` writes `# ` before the header, which spaces split off as a cell of its own.
    elif names[0] == "#" and len(names) == width + 1:
        names = names[1:]
    return Header(names, best + 1, True, count, skipped)


def _qualtrics_header(rows: list[list[str]]) -> Header | None:
    """Below the names, Qualtrics puts a row with each question's wording, and in CSV one of JSON."""
    full = [at for at, row in enumerate(rows) if sum(map(bool, row)) > 2]
    for names, wording, *below in (full[at : at + 3] for at in range(len(full) - 1)):
        has_json = bool(below) and any(cell.startswith('{"ImportId"') for cell in rows[below[0]])
        pairs = zip(rows[names], rows[wording], strict=False)
        respelled = {fold(name) for name, words in pairs if name != words and fold(name) == fold(words)}
        if has_json or respelled & {"startdate", "responseid"}:
            start = 1 + (below[0] if has_json else wording)
            return Header(rows[names], start, True, len(ROLES), sum(map(any, rows[:names])))
    return None


def _may_be_data(rows: list[list[str]], column: int, answers: Answers) -> bool:
    """Whether the first cell of a column of answers is like those below it, and so no heading."""
    first, *below = (row[column] if column < len(row) else "" for row in rows)
    return first in below or answers.could_be_answer(first) or bool(_LIST.fullmatch(first))


def _counts_up(row: list[str]) -> bool:
    """Whether the row is pandas' default header: 0,1,2,... or, after an index column, also 1,2,3,..."""
    numbers = [str(at) for at in range(len(row))]
    return len(row) > 2 and row in (numbers, ["", *numbers[:-1]], ["", *numbers[1:]])


def _has_row_names(names: list[str], rows: list[list[str]]) -> bool:
    """R's `write.table` starts each row with its number, and gives that column no cell in the header."""
    are_numbered = all(len(row) == len(names) + 1 and row[0].isdecimal() for row in rows)
    return are_numbered and any(row[-1] for row in rows) and len({row[0] for row in rows}) == len(rows)
