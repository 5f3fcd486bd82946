"""Reading the files that people have, and writing tables.

`reader` offers the functions that commands call. `scanning` takes each file through these steps:

1. `opening` tells the format from the first bytes. `delimited` (CSV), `json_rows` or `typed` (Parquet and
   Excel) reads it into a `RawTable`: named columns, which come in blocks of rows.
2. `Mapping.bind` turns the flags into paths, as it does for a topic. If a path leads inside a column, or a column
   holds lists, `nested` unfolds the table into one with a row for each rating.
3. A `layout` is worked out, that is, where the items, workers, answers and times are. A `long` table has a row
   for each rating, a `wide` one has a cell for each, and one of `counts` has a cell for each level.
   `names` knows the usual column names, and `platforms` those of annotation tools.
4. `screening` drops the rows with a bad id or time, and those that a filter or the platform leaves out. `times`
   reads the times for it.

`reader` then sorts the rows by question. For each one, `ratings` finds the scale, `answers` turns each answer into
one of its levels, and the result is `Events` for the engine.

`summary` counts what became of every row along the way. `doubts` warns of guesses that may be wrong.
`writer` stands apart, and writes the results.
`item_tables` reads tables keyed by item, such as gold, through the same steps and with a layout of its own.
"""

from streamrasch.files.item_tables import read_item_table
from streamrasch.files.ratings import Ratings
from streamrasch.files.read_options import ReadOptions
from streamrasch.files.reader import read_events, read_questions
from streamrasch.files.summary import Summary
from streamrasch.files.writer import check_output, write_table

__all__ = [
    "Ratings",
    "ReadOptions",
    "Summary",
    "check_output",
    "read_events",
    "read_item_table",
    "read_questions",
    "write_table",
]
