"""A program that reads a workbook from standard input, and writes its sheets as rows of text, pickled.

`limits` runs it by its path. It imports nothing of the package, so that it starts at once.
"""

import gc
import io
import pickle
import sys
from datetime import timedelta
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook


def _rows(sheet: Any) -> list[list[str]]:
    """The rows from the first on, without the empty columns on the left. Empty rows all share one list.

    A cell that is merged down a column is repeated in each row that it covers.
    """
    rows = sheet.to_python()  # only the rectangle that has cells, whose corner is `sheet.start`
    if not rows:
        return []
    above, beside = sheet.start
    width = len(rows[0])
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        top, bottom, column = top - above, bottom - above, left - beside
        if left == right and 0 <= top < len(rows) and 0 <= column < width:
            for row in rows[top + 1 : bottom + 1]:
                row[column] = rows[top][column]
    filled = [row for row in rows if row.count("") < width]
    if not filled:
        return []
    margin = next(at for at in range(width) if any(row[at] != "" for row in filled))
    for row in filled:
        row[:] = map(_text, row[margin:])
    empty = [""] * (width - margin)
    return [empty] * above + [row if any(row) else empty for row in rows]


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value.total_seconds() if isinstance(value, timedelta) else value)


def main() -> None:
    """Takes the workbook's bytes, and the titles of the sheets to read. Gives the sheets, or an error's text."""
    gc.disable()  # It would walk the rows again and again, and none of them is garbage.
    content, wanted = pickle.load(sys.stdin.buffer)
    answer: dict[str, list[list[str]]] | str
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        answer = {
            title: _rows(book.get_sheet_by_name(title)) if wanted is None or title in wanted else []
            for title in book.sheet_names
        }
    except CalamineError as error:
        answer = str(error)
    pickle.dump(answer, sys.stdout.buffer)


if __name__ == "__main__":
    main()
