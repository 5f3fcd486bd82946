"""Finding the ratings in any record, for files and topics alike.

A record is one decoded value: maps, lists and scalars. This package does no I/O.

>>> mapping = Mapping(item="task.id", worker="votes[].by", label="votes[].value", missing=("-1",))
>>> mapping.rows({"task": {"id": 7}, "votes": [{"by": "ann", "value": 4}, {"by": "bob", "value": -1}]})
[Row(question='', item='7', worker='ann', answer='4', time=None, kept=()), <Skipped.BLANK: 'blank'>]

`Mapping` holds the flags that say where things are. `Mapping.bind` gives the paths that they stand for, in a record
or in a file's table. A `Mapper` follows them, and gives a `Row` for each rating in a record, and a `Skipped` or a
`Rejected` for each place that yields none. It is built from these parts:

- `paths` parses a `Path`, such as `votes[].value`.
- `values` steps into JSON within text, and turns a value into text. It states the limits of size and depth.
- `selection` follows several paths through a record together, so that lists become rows.
- `rules` has `Filter` for `--where`, and `AnswerRules` for `--missing` and `--pattern`.
- `descriptions` turns the values at `--tag`, `--text` and `--prediction` into what a `describe` event says.
- `naming` makes up ids for raters who have none (`is_unnamed` tells them), and names questions and their
  topics (`question_topic`).

An answer stays text, as written. `Scale.code` reads `4/5` and `4 - Agree`, since only a scale can tell whether
they fit. So a command with no `--levels` passes them on, and the daemon judges them.
"""

from streamrasch.records.mapping import Mapping, Row, Skipped
from streamrasch.records.naming import MAX_QUESTIONS, is_unnamed, question_topic

__all__ = ["MAX_QUESTIONS", "Mapping", "Row", "Skipped", "is_unnamed", "question_topic"]
