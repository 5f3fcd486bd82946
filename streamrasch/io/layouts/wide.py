"""Wide tables, which have a cell for each rating, and tables of counts, which have a cell for each level."""

import re
from dataclasses import replace
from itertools import islice
from typing import Any

from streamrasch.core.errors import InputError
from streamrasch.core.scale import MAX_LEVELS
from streamrasch.io.answers import Answers, is_blank, number
from streamrasch.io.arrow import n_distinct
from streamrasch.io.layouts.layout import Layout, check_size
from streamrasch.io.layouts.one_hot import option_labels
from streamrasch.io.layouts.schema import ROW_NUMBER, Columns
from streamrasch.io.names import BARE_ID, INDEX, USUAL, is_named, is_not_a_rater, listing, names_an_id
from streamrasch.io.options import ReadOptions
from streamrasch.records.mapping import Binding
from streamrasch.records.naming import NO_WORKER
from streamrasch.records.paths import Path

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
_MIN_REPEATS = 4  # In fewer repeated rows, a rater's answers may all differ by chance.
_MIN_COLUMNS_WITHOUT_HEADER = 4  # Three columns with no header are more likely a long table.
_CELLS_JUDGED = 1000  # A column with more distinct cells is judged by its first.
_TEXT_CELLS_PER_ANSWER = 5  # A column is text if fewer than one in this many cells could be an answer.

#: How often each text that is not blank occurs in a column.
Counts = dict[str, int]


def wide_layout(columns: Columns, options: ReadOptions) -> Layout | None:
    """Without `--wide` this is a guess, so the result is None unless the table can hardly be anything else."""
    base, others = _base(columns, options)
    table, forced = columns.table, bool(options.wide)
    # A column named just `id` may number the workers as well as the items.
    has_bare_id = not options.item and any(is_named(path.root, BARE_ID) for path in base.item)
    is_survey = columns.preset.is_survey and options.wide != "items" and (has_bare_id or not base.item)
    is_long = not is_survey and ((base.item and base.worker) or columns.usual("label"))
    if not forced and (options.label or is_long):
        return None
    check_size(columns.first, len(columns.names))
    counts = {name: _filled(columns.sample(name).counts()) for name in columns.names}
    taken = {path.root for role in _OTHER if getattr(options, role) for path in getattr(base, role)}
    taken |= others | columns.describing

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
        taken |= _run_numbers(columns, key)
        free = {name: own for name, own in counts.items() if name not in taken}
        labels = _answer_columns(columns, free, is_survey, forced or bool(key))
    # Names that repeat are a sign of a long table, unless a filter or a question explains them.
    may_repeat = others or is_survey or len(key) != 1
    is_unique = may_repeat or max(counts[key[0].root].values(), default=0) == 1
    if not (forced or (is_unique and _look_like_answers(columns, [counts[path.root] for path in labels]))):
        return None
    if not labels:
        raise InputError(
            f"none of its columns holds answers on the scale. {columns.listing()}. "
            "If their cells are numbers of votes, pass --wide counts"
        )

    across = _OTHER[down]
    roles: Any = {down: key or (ROW_NUMBER,)}
    roles[across] = getattr(base, across) if getattr(options, across) else ()
    headings = [path.text if table.has_header else str(at) for at, path in enumerate(labels, 1)]
    layout = _layout(columns, replace(base, **roles), labels, across, headings)
    layout.description += f", columns = {len(labels)} {across}s"
    if not (forced or named):
        layout.description += f" (--wide {across}s turns it round)"
    if not forced and has_bare_id and not (headed or is_survey):
        table.notes.append(
            f"Warning: {layout.describe(down)!r} does not say what a row is, and each is taken for an item. "
            "If each is a rater, pass --wide workers; if not, --wide items"
        )
    if table.has_header and all(number(heading) is not None for heading in headings):
        table.notes.append("its first row is taken as the header, though it holds numbers")
    return layout


def counts_layout(columns: Columns, options: ReadOptions) -> Layout:
    """The columns are those that `--label` lists, or those headed by a level, or else all that hold numbers."""
    base, _ = _base(columns, options)
    labels, taken = columns.find("label", options.label), {path.root for path in base.paths}
    if not labels:
        free = [name for name in columns.names if name not in taken and not is_named(name, INDEX)]
        names = [name for name in free if columns.answers.could_be_answer(name)]
        if len(names) < 2:
            free = [name for name in free if not is_named(name, *USUAL["label"])]  # Such a one holds a class.
            free = [name for name in free if name[-1].isdecimal() or not is_not_a_rater(name)]
            names = [name for name in free[: MAX_LEVELS + 2] if _holds_numbers(columns, name)]
            numbered = [name for name in names if name[-1].isdecimal()]
            names = numbered if len(numbered) > 1 else names
        labels = [Path.of(name) for name in names]
    if not 2 <= len(labels) <= MAX_LEVELS + 1:
        raise InputError(f"--label has to list its columns of counts. {columns.listing()}")
    first = Path.of(columns.names[0])
    key = base.item or (() if first in labels or first.root in taken else (first,))
    base = replace(base, item=key or (ROW_NUMBER,), worker=(), raters=NO_WORKER)
    levels = option_labels([path.text for path in labels], columns.answers)
    layout = _layout(columns, base, labels, "label", levels)
    layout.description += f", columns = {listing(levels)}"
    return layout


def _base(columns: Columns, options: ReadOptions) -> tuple[Binding, set[str]]:
    """What all slots share, and the columns that its filters and `--question` have, which name no rows."""
    options = replace(options, label=None, time="none")
    (base,) = options.bind(columns)
    others = {path.root for path in (*base.question, *(path for path, _ in base.filters))}
    columns.free = [name for name in columns.free if name not in others]
    return options.bind(columns)[0], others


def _layout(columns: Columns, base: Binding, labels: list[Path], across: str, headings: list[str]) -> Layout:
    layout = Layout(columns, [replace(base, label=one) for one in labels], across, headings)
    options, down = columns.options, _OTHER.get(across, "item")
    layout.guessed = [role for role in {down, "label"} - {"worker"} if not getattr(options, role)]
    rows = "numbered from 1" if layout.paths(down) == [ROW_NUMBER] else f"named by {layout.describe(down)}"
    layout.description = f"{'vote counts' if across == 'label' else 'wide table'}, rows = {down}s ({rows})"
    used = {path.root for path in (*base.paths, *labels)} | columns.describing
    if not options.label and (left := listing([name for name in columns.names if name and name not in used])):
        columns.table.notes.append(f"columns not taken as answers: {left} (--label lists those to take)")
    return layout


def _filled(counts: Counts) -> Counts:
    blanks = set(filter(is_blank, islice(counts, _CELLS_JUDGED)))
    return {cell: n for cell, n in counts.items() if cell and cell not in blanks}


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
        own = [name for pattern in _RESPONDENT_IDS for name in columns.find_all(list(counts), [pattern])]
        found = [name for name in own if len(counts[name]) > 1]
    elif first not in counts or not _holds_row_ids(first, counts[first], answers):
        found = list(filter(names_an_id, distinct))
    elif down == "worker" and is_named(first, *USUAL["time"]) and max(counts[first].values()) > 1:
        found = list(filter(_ASKS_WHO.search, distinct))  # Two people may answer a form in the same second.
    elif is_named(first, INDEX) and len(others) > 1:  # Another column may hold the real names.
        beside = [name for name in others[:1] if _is_text(counts.get(name, {}), answers)]
        found = [*filter(names_an_id, distinct), *beside, first]
    else:
        found = [first]
    return tuple(map(Path.of, found[:1]))


def _run_numbers(columns: Columns, key: tuple[Path, ...]) -> set[str]:
    """Where the rows' names repeat, the columns with just the values that it takes to tell the repeats apart."""
    ids, n_rows = [columns.sample(path.root).index for path in key], len(columns.first.lines)
    if not key or n_rows - (n_named := n_distinct(*ids)) < _MIN_REPEATS:
        return set()
    few = [name for name in columns.names if n_named * (len(columns.sample(name).texts) - 1) < n_rows]
    return {name for name in few if n_distinct(*ids, columns.sample(name).index) == n_rows}


def _holds_row_ids(name: str, counts: Counts, answers: Answers) -> bool:
    """Whether a first column names the rows."""
    if is_named(name, *_NUMBERED_HEADINGS.values()) or not counts:
        return False
    if is_named(name, INDEX) or _is_text(counts, answers):
        return True
    is_off_scale = answers.scale and not all(map(answers.can_code, counts))
    counts_up = any(list(counts) == [str(n + at) for at in range(max(len(counts), 3))] for n in (0, 1))
    return max(counts.values()) == 1 and bool(len(counts) > _MAX_USUAL_LEVELS or is_off_scale or counts_up)


def _answer_columns(columns: Columns, counts: dict[str, Counts], is_survey: bool, sure: bool) -> list[Path]:
    """`sure` says whether the table is known to be wide."""

    def is_named_well(name: str) -> bool:
        heading = columns.heading(name)
        is_padding = heading in ("", "ts") and not counts[name]  # `json_rows` adds a `ts` for later lines.
        is_index = name == columns.names[0] and is_named(heading, INDEX, *USUAL["time"])
        is_tools = is_survey and columns.preset.owns(heading)
        return not (is_padding or is_index or is_tools or is_not_a_rater(heading))

    named_well = list(filter(is_named_well, counts))
    names = [name for name in named_well if not _is_text(counts[name], columns.answers)]
    if not any(counts[name] for name in names) and columns.answers.scale is None and sure:
        names = named_well  # All the answers are words. Take them, so that the error asks for `--levels`.
    if sure and not all(map(columns.heading, names)):
        raise InputError("a column of answers has no name; give it one, or number the columns in --label")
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
    are_scores = all(0 <= (number(value) or 0) <= _MAX_USUAL_SCORE for value in values)
    return are_scores or bool(columns.answers.scale)


def _is_text(counts: Counts, answers: Answers) -> bool:
    """Whether a column holds ids or comments rather than answers."""
    judged = dict(islice(counts.items(), _CELLS_JUDGED))
    n_answers = sum(n for cell, n in judged.items() if answers.could_be_answer(cell))
    return n_answers * _TEXT_CELLS_PER_ANSWER < sum(judged.values())


def _holds_numbers(columns: Columns, name: str) -> bool:
    return all(is_blank(cell) or number(cell) is not None for cell in columns.sample(name).texts)
