"""Wide tables, which have a cell for each rating, and tables of counts, which have a cell for each level."""

import re
from dataclasses import replace
from functools import cache

from streamrasch.errors import InputError, quote
from streamrasch.files.answers import Answers, is_blank, number
from streamrasch.files.layout import Layout, check_size
from streamrasch.files.long import described, spare_paths
from streamrasch.files.names import (
    BARE_ID,
    INDEX,
    find_first,
    find_usual,
    is_named,
    is_not_a_rater,
    listing,
    names_an_id,
)
from streamrasch.files.one_hot import option_labels
from streamrasch.files.read_options import ReadOptions
from streamrasch.files.schema import ROW_NUMBER, Columns
from streamrasch.records.mapping import Binding
from streamrasch.records.naming import NO_WORKER
from streamrasch.records.paths import Path
from streamrasch.scale import MAX_LEVELS

# Headings like `rater1` show that the rows are items, and headings like `q1` that they are workers.
_NUMBERED_HEADINGS = {
    "item": r"(worker|rater|annotator|judge|coder|reviewer|grader|rating|label|w|r)(\d+|(?<=..)[a-z])",
    "worker": r"(item|task|question|q|i)\d+",
}
_OTHER = {"item": "worker", "worker": "item"}
_ASKS_WHO = re.compile(r"\b(name|e-?mail|id)\b", re.I)
_RESPONDENT_IDS = ("responseid", "username", "emailaddress", "email")
_MAX_USUAL_LEVELS = 12  # A column with more distinct values than this is unlikely to be on a scale.
_MAX_USUAL_SCORE = 100  # Many distinct values may still be answers, if they are scores from 0 to this.
_MIN_COLUMNS = 2
_MIN_COLUMNS_WITHOUT_HEADER = 4  # Three columns with no header are more likely a long table.
_TEXT_CELLS_PER_ANSWER = 5  # A column is text if fewer than one in this many cells could be an answer.

#: How often each text that is not blank occurs in a column.
Counts = dict[str, int]


def wide_layout(columns: Columns, options: ReadOptions) -> Layout | None:
    """Without `--wide` this is a guess, so the result is None unless the table can hardly be anything else."""
    (base,) = replace(options, label=None, time="none").bind(columns)
    table, forced = columns.table, bool(options.wide)
    # A column named just `id` may number the workers as well as the items.
    has_bare_id = not options.item and any(is_named(path.root, BARE_ID) for path in base.item)
    is_survey = columns.preset.is_survey and options.wide != "items" and (has_bare_id or not base.item)
    is_long = not is_survey and ((base.item and base.worker) or find_usual(table.names, "label"))
    if not forced and (options.label or is_long):
        return None
    check_size(columns.first, len(columns.names))
    blank = cache(is_blank)
    counts = {name: columns.cells(columns.first, name).counts() for name in columns.names}
    counts = {name: {cell: n for cell, n in own.items() if not blank(cell)} for name, own in counts.items()}
    taken = {path.root for path in replace(base, item=(), worker=()).paths}
    taken |= {path.root for role in _OTHER if getattr(options, role) for path in getattr(base, role)}

    headed = _orientation(columns, taken | {path.root for path in base.paths})
    down = (options.wide or "")[:-1] or ("item" if base.item else "worker" if base.worker else headed)
    if not forced and (is_survey or (has_bare_id and headed == "worker")):
        down = "worker"
    if not down:
        return None
    named = base.item if down == "item" or (has_bare_id and not base.worker) else base.worker
    key = named or _row_names(columns, {n: c for n, c in counts.items() if n not in taken}, down, is_survey)
    taken |= {path.root for path in key}
    if options.label:
        labels = columns.find("label", options.label)
    else:
        free = {name: own for name, own in counts.items() if name not in taken}
        labels = _answer_columns(columns, free, is_survey, forced or bool(key))
    if not forced:
        is_unique = (
            len(taken) != 2 or is_survey or not key or max(counts[key[0].root].values(), default=0) == 1
        )
        if not (is_unique and _look_like_answers(columns, [counts[path.root] for path in labels])):
            return None
    if not labels:
        raise InputError(
            f"none of its columns holds answers on the scale. Its columns are: {listing(columns.names)}. "
            "If their cells are numbers of votes, pass --wide counts"
        )

    across = _OTHER[down]
    base = replace(base, **{down: key or (ROW_NUMBER,)} | ({} if getattr(options, across) else {across: ()}))  # type: ignore[arg-type]
    headings = [path.text if table.has_header else str(at) for at, path in enumerate(labels, 1)]
    layout = _layout(columns, options, base, labels, across, headings)
    layout.description = f"wide table, rows = {down}s ({_describe(key)}), columns = {len(labels)} {across}s"
    if not (forced or named):
        layout.description += f" (--wide {across}s turns it round)"
    if not forced and has_bare_id and not (headed or is_survey):
        table.notes.append(
            f"Warning: {quote(key[0].text)} does not say what a row is, and each is taken for an item. "
            "If each is a rater, pass --wide workers; if not, --wide items"
        )
    if table.has_header and all(number(heading) is not None for heading in headings):
        table.notes.append("its first row is taken as the header, though it holds numbers")
    if not set(headings) <= set(table.names) and not options.label:
        table.notes.append(f"columns with one heading are numbered, as separate {across}s")
    return layout


def counts_layout(columns: Columns, options: ReadOptions) -> Layout:
    """The columns are those that `--label` lists, or those headed by a level, or else all that hold numbers."""
    (base,) = replace(options, label=None, time="none").bind(columns)
    labels, taken = columns.find("label", options.label), {path.root for path in base.paths}
    if not labels:
        free = [name for name in columns.names if name not in taken and not is_named(name, INDEX)]
        names = [name for name in free if columns.answers.could_be_answer(name)]
        if len(names) < 2:
            free = [
                n for n in free if n[-1].isdecimal() or not (is_not_a_rater(n) or find_usual([n], "label"))
            ]
            names = [name for name in free[: MAX_LEVELS + 2] if _holds_numbers(columns, name)]
            numbered = [name for name in names if name[-1].isdecimal()]
            names = numbered if len(numbered) > 1 else names
        labels = [Path.of(name) for name in names]
    if not 2 <= len(labels) <= MAX_LEVELS + 1:
        raise InputError(
            f"--label has to list its columns of counts. Its columns are: {listing(columns.names)}"
        )
    first = Path.of(columns.names[0])
    key = base.item or (() if first in labels or first.root in taken else (first,))
    base = replace(base, item=key or (ROW_NUMBER,), worker=(), raters=NO_WORKER)
    levels = option_labels([path.text for path in labels], columns.answers)
    layout = _layout(columns, options, base, labels, "label", levels)
    layout.description = f"vote counts, rows = items ({_describe(key)}), columns = {listing(levels)}"
    return layout


def _layout(
    columns: Columns,
    options: ReadOptions,
    base: Binding,
    labels: list[Path],
    across: str,
    headings: list[str],
) -> Layout:
    layout = Layout(
        columns, [replace(base, label=label) for label in labels], across=across, headings=headings
    )
    layout.fields, layout.spare = {"by": base.kept} if base.kept else {}, spare_paths(layout)
    layout.guessed = ["item"] * (across != "item" and not options.item) + ["label"] * (not options.label)
    used = {path.root for slot in layout.slots for path in slot.paths}
    if not options.label and (left := [name for name in columns.names if name and name not in used]):
        columns.table.notes.append(
            f"columns not taken as answers: {listing(left)} (--label lists those to take)"
        )
    return layout


def _describe(key: tuple[Path, ...]) -> str:
    return f"named by {described(list(key))}" if key else "numbered from 1"


def _orientation(columns: Columns, taken: set[str]) -> str | None:
    """What the rows are, going by the headings, or None if they do not show it."""
    if not columns.table.has_header:  # The aggregation tool MACE uses such tables, with a row for each item.
        return "item"
    names = [name for name in columns.names[1:] if name and name not in taken and not is_not_a_rater(name)]
    found = (down for down, pattern in _NUMBERED_HEADINGS.items() if all(is_named(n, pattern) for n in names))
    return next(found, None)


def _row_names(columns: Columns, counts: dict[str, Counts], down: str, is_survey: bool) -> tuple[Path, ...]:
    """The column that names the rows, where none has a usual name. With none, the rows are numbered."""
    (first, *others), answers = columns.names, columns.answers
    distinct = [name for name, own in counts.items() if len(own) == len(columns.first.lines) > 1]
    if is_survey:
        own = [name for pattern in _RESPONDENT_IDS for name in find_first(list(counts), [pattern])]
        found = [name for name in own if len(counts[name]) > 1]
    elif first not in counts or not _holds_row_ids(first, counts[first], answers):
        found = list(filter(names_an_id, distinct))
    elif down == "worker" and find_usual([first], "time") and max(counts[first].values()) > 1:
        found = list(filter(_ASKS_WHO.search, distinct))  # Two people may answer a form in the same second.
    elif is_named(first, INDEX) and len(others) > 1:  # Another column may hold the real names.
        beside = [name for name in others[:1] if _is_text(counts.get(name, {}), answers)]
        found = [*filter(names_an_id, distinct), *beside, first]
    else:
        found = [first]
    return tuple(map(Path.of, found[:1]))


def _holds_row_ids(name: str, counts: Counts, answers: Answers) -> bool:
    """Whether a first column names the rows."""
    if is_named(name, *_NUMBERED_HEADINGS.values()) or not counts:
        return False
    is_off_scale = len(counts) > _MAX_USUAL_LEVELS or (
        answers.scale and not all(map(answers.can_code, counts))
    )
    counts_up = any(list(counts) == [str(n + at) for at in range(max(len(counts), 3))] for n in (0, 1))
    is_distinct = max(counts.values()) == 1
    return (
        is_named(name, INDEX)
        or _is_text(counts, answers)
        or bool(is_distinct and (is_off_scale or counts_up))
    )


def _answer_columns(
    columns: Columns, counts: dict[str, Counts], is_survey: bool, is_sure: bool
) -> list[Path]:
    def is_named_well(name: str) -> bool:
        heading, is_first = columns.heading(name), name == columns.names[0]
        if (
            heading in ("", "ts") and not counts[name]
        ):  # `json_rows` adds a `ts` in case later lines have one.
            return False
        is_own = is_named(heading, INDEX) or find_usual([heading], "time") if is_first else False
        return not (
            is_own
            or is_not_a_rater(heading)
            or is_named(heading, BARE_ID)
            or (is_survey and columns.preset.owns(heading))
        )

    named_well = list(filter(is_named_well, counts))
    names = [name for name in named_well if not _is_text(counts[name], columns.answers)]
    if not any(counts[name] for name in names) and columns.answers.scale is None and is_sure:
        names = named_well  # All the answers are words. Take them, so that the error asks for `--levels`.
    if is_sure and not all(map(columns.heading, names)):
        raise InputError(
            "a column of answers has no name; give it one, or list the columns by number in --label"
        )
    return [Path.of(name) for name in names]


def _look_like_answers(columns: Columns, counts: list[Counts]) -> bool:
    """Whether there are enough columns, with cells enough like a scale's, to take the table for wide unasked."""
    values, has_header = {cell for column in counts for cell in column}, columns.table.has_header
    if not values or len(counts) < (_MIN_COLUMNS if has_header else _MIN_COLUMNS_WITHOUT_HEADER):
        return False
    if len(values) <= _MAX_USUAL_LEVELS:
        return True
    if not has_header:
        return all(map(columns.answers.can_code, values))
    return bool(columns.answers.scale) or all(
        0 <= (number(value) or 0) <= _MAX_USUAL_SCORE for value in values
    )


def _is_text(counts: Counts, answers: Answers) -> bool:
    """Whether a column holds ids or comments rather than answers."""
    n_answers = sum(n for cell, n in counts.items() if answers.could_be_answer(cell))
    return n_answers * _TEXT_CELLS_PER_ANSWER < sum(counts.values())


def _holds_numbers(columns: Columns, name: str) -> bool:
    return all(
        is_blank(cell) or number(cell) is not None for cell in columns.cells(columns.first, name).texts
    )
