"""Reading JSON Lines and JSON documents.

Each JSON object is a record, and its keys are the columns. Unlike a row of CSV, a record may be an event
other than a rating, such as a ban.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from streamrasch.core.errors import InputError, Rejected, quote
from streamrasch.core.events import Op, parse_event
from streamrasch.core.scale import Scale
from streamrasch.io.arrow import text_scalar
from streamrasch.io.formats import label_studio
from streamrasch.io.formats.table import Block, RawTable, block_rows, text_cells
from streamrasch.io.formats.text import Lines
from streamrasch.io.formats.typed import as_text
from streamrasch.io.names import find_usual
from streamrasch.io.options import ReadOptions
from streamrasch.records.paths import Fan, Path, Step

MAX_DOCUMENT_CHARS = 1 << 29
_SAMPLE_LINES = 2000  # The columns of JSON Lines, and their types, are taken from this many lines.
_OUTER_FIELDS = 20  # how many plain fields of a document are repeated for the members of its list
_SNIFF_CHARS = 4096  # enough to tell JSON from CSV
_SNIFF_LINES = 20  # enough to tell JSON Lines from one document
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64()}
# A Markdown code fence or a comment. No line of JSON starts like these, so they can be skipped.
_FENCE_OR_COMMENT = re.compile(r"^(```|//|#).*", re.M)
# `parse_event` requires a scale. Labels are removed before it is called here, so any scale will do.
_ANY_SCALE = Scale("0..1")


def looks_like_json(start: str) -> bool:
    return bool(re.match(r"\s*(\{\s*[\"'}]|\[\s*[\[{\]])", _FENCE_OR_COMMENT.sub("", start[:_SNIFF_CHARS])))


def read_json(lines: Lines, options: ReadOptions) -> RawTable:
    """Read the text as JSON Lines if one of its first lines is a whole object, and else as one document."""
    start = _FENCE_OR_COMMENT.sub("", lines.peek()).strip().split("\n", _SNIFF_LINES)
    has_record = any(line.startswith("{") and isinstance(_loads(line), dict) for line in start[:_SNIFF_LINES])
    is_lines = len(start) > 1 and has_record and not start[0].startswith("[")
    paths = _paths(options)
    return _json_lines(lines, paths) if is_lines else _document(lines, paths)


def _paths(options: ReadOptions) -> list[Path]:
    """The paths in the flags that go inside a field. They say what the records are, so nothing is guessed."""
    paths = []
    for text in options.texts:
        with suppress(InputError):  # It may be the name of a column.
            paths.append(Path.parse(text))
    return [path for path in paths if len(path.steps) > 1]


def _is_label_studio(records: list[Any], paths: list[Path]) -> bool:
    return label_studio.is_export(records) and not any(path.fans_out for path in paths)


def _loads(line: str) -> Any:
    """The line's value. A fault is returned, not raised, so that it costs only its own row."""
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return Rejected("bad_json", f"the line is not valid JSON: {quote(line)}")


def _document(lines: Lines, paths: list[Path]) -> RawTable:
    try:
        document = json.loads(_FENCE_OR_COMMENT.sub("", lines.rest(MAX_DOCUMENT_CHARS)))
    except RecursionError:
        raise InputError("its JSON is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise InputError(f"its JSON is cut off or not valid: {error}") from None
    records, own = document, []
    if isinstance(document, dict):
        own = [path for path in paths if path.steps[0] in document]
        records = _records_along(document, own) if own else _records_in_object(document)
    numbers: Sequence[int] = range(1, len(records) + 1)
    if _is_label_studio(records, paths):
        records, numbers = label_studio.annotations(records, numbers)
    names = _names(records)
    step = block_rows(len(names))
    blocks = (
        _block(records[at : at + step], numbers[at : at + step], names, bool(paths))
        for at in range(0, len(records), step)
    )
    return RawTable(names, blocks, is_json=True, unit="element" if own else "record")


def _records_along(document: dict[str, Any], paths: list[Path]) -> list[Any]:
    """The document, once for each member of the list that its paths go through, with that member alone in it.

    So the paths still hold, and a fault or a limit concerns one member and not the whole document.
    """

    def copies(value: Any, steps: tuple[Step, ...]) -> list[Any]:
        if steps[0] is Fan.ELEMENTS and isinstance(value, list):
            return [[member] for member in value]
        if steps[0] is Fan.VALUES and isinstance(value, dict):
            return [{key: member} for key, member in value.items()]
        if isinstance(value, dict) and steps[0] in value:
            outer = {key: value[key] for key in wanted if key in value}
            return [outer | {steps[0]: inner} for inner in copies(value[steps[0]], steps[1:])]
        return [value]

    scalars = [key for key, value in document.items() if not isinstance(value, list | dict)][:_OUTER_FIELDS]
    wanted = scalars + [step for path in paths for step in path.steps]
    heads = {path.head for path in paths if path.head}
    return copies(document, heads.pop()) if len(heads) == 1 else [document]


def _records_in_object(document: dict[str, Any]) -> list[Any]:
    """The records in a document that is one object: a table from pandas, a list under a key, or itself."""
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        names = [str(name) for name in document["columns"]]
        return [dict(zip(names, r, strict=False)) if isinstance(r, list) else r for r in document["data"]]
    if document and all(isinstance(column, dict) for column in document.values()):
        return _map_of_maps(document)
    is_flat = not any(isinstance(value, list | dict) for value in document.values())
    if is_flat and not _names_columns(document):
        # A plain map from items to labels, which is how gold is often saved.
        return [{"item": item, "label": label} for item, label in document.items()]
    lists = [value for value in document.values() if isinstance(value, list)]
    if len(lists) == len(document) > 1 and len(set(map(len, lists))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*lists, strict=True)]
    is_wrapper = len(lists) == 1 and not find_usual(list(document), "item")
    return lists[0] if is_wrapper else [document]


def _names_columns(document: dict[str, Any]) -> bool:
    """Whether the object's keys look like column names rather than ids."""
    return any(find_usual(list(document), role) for role in ("item", "worker", "gold"))


def _map_of_maps(document: dict[str, dict[str, Any]]) -> list[Any]:
    """Records from an object of objects. The outer keys name the rows, unless pandas wrote columns there."""
    rows, inner = document, list(next(iter(document.values())))
    if _names_columns(document) or inner == [str(at) for at in range(len(inner))]:
        rows = {}
        for name, column in document.items():
            for row, value in column.items():
                rows.setdefault(row, {})[name] = value
    return [{"": key} | row for key, row in rows.items()]


def _json_lines(lines: Lines, paths: list[Path]) -> RawTable:
    start = lines.block()
    sample, _ = _parse(start, 1, most=_SAMPLE_LINES)
    from_label_studio = _is_label_studio(sample, paths)
    names = _names(label_studio.annotations(*_parse(start, 1))[0] if from_label_studio else sample)
    # The columns are fixed now, so keep one for a `ts` that only lines after the sample may have.
    if start.count("\n") >= _SAMPLE_LINES or lines.peek():
        names += [] if find_usual(names, "time") else ["ts"]
    types = {} if from_label_studio else _flat_types(sample)

    def records(run: str, first: int) -> tuple[list[Any], list[int]]:
        return label_studio.annotations(*_parse(run, first)) if from_label_studio else _parse(run, first)

    def blocks() -> Iterator[Block]:
        run, first = start, 1
        while run:
            yield _flat_block(run, first, names, types) or _block(*records(run, first), names, bool(paths))
            first = lines.next_line
            run = lines.block()

    return RawTable(names, blocks(), is_json=True)


def _parse(run: str, first: int, most: int = -1) -> tuple[list[Any], list[int]]:
    """The values on the lines of `run`, and their line numbers. It reads `most` lines, or all by default."""
    records, numbers = [], []
    texts = run.split("\n", most)
    if len(texts) > most > 0:
        texts[-1] = ""
    for at, line in enumerate(texts):
        if line.strip() and not _FENCE_OR_COMMENT.match(line):
            records.append(_loads(line))
            numbers.append(first + at)
    if texts[-1].lstrip().startswith("{") and isinstance(records[-1], Rejected):
        raise InputError(f"it is cut off: line {numbers[-1]} ends inside its JSON")
    return records, numbers


def _names(records: list[Any]) -> list[str]:
    names = list(dict.fromkeys(chain.from_iterable(r for r in records if isinstance(r, dict))))
    if records and not names:
        raise InputError("its records have no named fields; save them as JSON objects, or as CSV")
    # Events leave out the fields that they do not need, so later lines may bring these.
    roles = ("item", "worker", "label") if "op" in names and any(map(_is_event, records)) else ()
    return names + [role for role in roles if not find_usual(names, role)]


def _is_event(record: Any) -> bool:
    return isinstance(record, dict) and str(record.get("op")).upper() in Op.__members__


def _flat_types(sample: list[Any]) -> dict[str, pa.DataType]:
    """Each field's Arrow type, or nothing if the records are not all flat ratings with the same types.

    Arrow must be told the types, or it would take an id like 2024-01-01 for a time.
    """
    kinds = {(key, type(value)) for r in sample if isinstance(r, dict) for key, value in r.items()}
    types = {key: _ARROW_TYPES[kind] for key, kind in kinds if kind in _ARROW_TYPES}
    is_flat = len(types) == sum(kind is not type(None) for _, kind in kinds)
    return types if is_flat and "op" not in types and all(key.isprintable() for key in types) else {}


def _flat_block(run: str, first: int, names: list[str], types: dict[str, pa.DataType]) -> Block | None:
    """The fast path through Arrow. None unless each line is a rating with the sample's fields and types."""
    import pyarrow.json as arrow_json

    data = run.rstrip("\n").encode()
    n_lines = data.count(b"\n") + 1
    if not types or not data.startswith(b"{") or data.count(b"}\n{") != n_lines - 1:
        return None
    try:
        table = arrow_json.read_json(
            pa.BufferReader(data),
            arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            arrow_json.ParseOptions(explicit_schema=pa.schema(types), unexpected_field_behavior="error"),
        )
        # A JSON escape can spell a lone surrogate, which is not valid UTF-8.
        table.validate(full=True)
    except pa.ArrowInvalid:
        return None
    if len(table) != n_lines:
        return None

    def column(index: int) -> pa.Array:
        if names[index] not in types:
            return pa.repeat(text_scalar(""), n_lines)
        return as_text(pa.concat_arrays(table[names[index]].chunks))

    return Block(np.arange(first, first + n_lines), column)


def _block(values: list[Any], numbers: Sequence[int], names: list[str], is_foreign: bool) -> Block:
    """The general path, which takes any JSON values and notes the fault of each that is not an event.

    `is_foreign` is for another tool's records, whose `op` may mean something else, as Debezium's does.
    """
    records = [value if isinstance(value, dict) else {} for value in values]

    def column(index: int) -> list[Any]:
        return [record.get(names[index]) for record in records]

    block = Block(
        np.array(numbers, np.int64),
        lambda index: text_cells(column(index)),
        late_names=sorted(set().union(*records).difference(names)),
        value_column=lambda index, rows: [records[at].get(names[index]) for at in rows.tolist()],
        holds_ids=lambda at: all(type(v) is int or (type(v) is str and v.isascii()) for v in column(at)),
    )
    for at, value in enumerate(values):
        if isinstance(value, Rejected):
            block.faults[at] = value
            continue
        if isinstance(value, dict):
            if value.get("op") in (None, "rate") or (is_foreign and not _is_event(value)):
                continue
            block.written[numbers[at]] = value
            # These are checked later: the label and the time in the same way as those of ratings.
            value = value | dict.fromkeys(value.keys() & {"label", "ts", "prediction"})
        try:
            block.events[at] = parse_event(value, _ANY_SCALE)
        except Rejected as fault:
            block.faults[at] = fault
    return block
