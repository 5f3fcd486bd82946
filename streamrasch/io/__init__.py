"""Reading the files that people have, and writing tables.

`read` offers the functions that commands call. `screen.scan` takes each file through these steps:

1. `formats.detect` tells the format from the first bytes. `delimited` (CSV), `json_rows` or `typed` (Parquet and
   Excel) reads it into a `RawTable`: named columns, which come in blocks of rows.
2. `Mapping.bind` turns the flags into paths, as it does for a topic. `schema` looks them up among the columns,
   with the tool's preset (`presets`) and the usual `names` where there is no flag.
3. `long`, `wide` or `item_tables` makes a `Layout` of them: a binding for each rating in a row. It takes plain
   columns whole, and gives any other record to the `Mapper` that serves topics too.
4. `screen` drops the rows with a bad id or time, and those that a filter or the tool leaves out.
5. `validate` stops a reading that makes no sense.

`read` then sorts the rows by question. For each one, `ratings` finds the scale, `answers` turns each answer into
one of its levels, and the result is `Events`, among which `descriptions` puts the items' tags and texts.
`summary` counts what became of every row. `predictions` reads a classifier's table, and `write` writes results.
"""

from streamrasch.io.item_tables import read_item_table
from streamrasch.io.options import ReadOptions
from streamrasch.io.ratings import Ratings
from streamrasch.io.read import read_questions
from streamrasch.io.summary import Summary
from streamrasch.io.write import check_output, write_table

__all__ = [
    "Ratings",
    "ReadOptions",
    "Summary",
    "check_output",
    "read_item_table",
    "read_questions",
    "write_table",
]
