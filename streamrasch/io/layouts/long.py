"""Long tables, which have a row for each rating, or for each slot or list of ratings."""

from dataclasses import replace
from itertools import groupby

from streamrasch.core.errors import InputError, quote
from streamrasch.core.timestamps import MIN_EPOCH_SECONDS
from streamrasch.io.answers import is_blank, number
from streamrasch.io.arrow import n_distinct
from streamrasch.io.layouts.layout import Layout
from streamrasch.io.layouts.schema import QUESTIONS_SHOWN, ROW_NUMBER, Columns
from streamrasch.io.names import INDEX, find_first, find_usual, fold, is_named, listing
from streamrasch.io.options import ReadOptions
from streamrasch.io.times import could_be_excel_day
from streamrasch.io.validate.rows import Votes
from streamrasch.records.mapping import Binding
from streamrasch.records.paths import NO_PATH, Path

_ROWS_SAMPLED = 100
_REPEATS_BEYOND_CHANCE = 6  # With fewer second ratings of an item, raters may well agree on them all.
_QUESTION = Path.of("question")  # as the product's own tables name it
_WITHOUT_WORKERS = ", or pass --worker none if the raters have no names, or --worker @file if each has a file"


class MissingColumn(InputError):
    """The table lacks a column that a long table needs, so the reader may try it as a wide one."""


def long_layouts(columns: Columns, options: ReadOptions) -> list[Layout]:
    """A layout for each question of `--label`. A flag comes first, then the preset, then the usual names."""
    if not columns.table.has_header and not (options.worker and options.label):
        raise MissingColumn(
            f"it has {len(columns.names)} columns and no header. Number them, as in --item 1 --worker 2 --label 3"
        )
    labels = [options.label] if options.label else _label_names(columns, options)
    flags = replace(options, label=labels[0] if len(labels) == 1 else None)
    if columns.preset.where and not any(columns.preset.where.startswith(f"{text}=") for text in flags.texts):
        columns.table.notes.append(f"took only the tasks that were accepted (--where {columns.preset.where})")
        flags = replace(flags, where=(*flags.where, columns.preset.where))
    questions = groupby(flags.bind(columns), lambda slot: slot.name)
    layouts = [_layout(columns, options, list(slots)) for _, slots in questions]
    if len(labels) > 1 and columns.titles():
        raise InputError(
            f"it has several questions. Pick one with --label: {listing(labels, QUESTIONS_SHOWN)}. If they are one "
            "question about several items, list them, with those items' columns in --item, and pass --slots"
        )
    # An export has no answers if all its work was cancelled.
    if labels or columns.preset.answer_prefix is None:
        _check_one(columns, labels, "label")
    if len(layouts) == 1 and not options.question and (better := _reconsidered(layouts[0], options)):
        return long_layouts(columns, better)
    return layouts


def _label_names(columns: Columns, options: ReadOptions) -> list[str]:
    """The columns or questions that may hold the answers. Several are a tie."""
    if titles := columns.titles():
        if len(titles) == 1 or titles[0] not in columns.names:
            return titles
        # The answers are mixed in with the task's data, so look for their name, or for cells that fit the scale.
        found = find_usual(titles, "label") or [title for title in titles if _is_on_scale(columns, title)]
        return found if len(found) == 1 else titles
    # Potato names its one-hot columns `question:::option`, so a lone question there needs no flag.
    asked = list({name.partition(":::")[0] for name in columns.names if ":::" in name})
    roles = {path.root for role in ("item", "worker", "time") for path in columns.find(role, None)}
    others = [name for name in columns.free if name not in roles and not is_named(name, INDEX)]
    # Numbers for `--bins` are often named for what they measure, such as `years`.
    lone = asked if len(asked) == 1 else others if options.bins and len(others) == 1 else []
    return columns.usual("label") or lone


def _is_on_scale(columns: Columns, name: str) -> bool:
    """Whether most of the column's filled cells are answers on the scale."""
    counts = {cell: n for cell, n in columns.sample(name).counts().items() if not is_blank(cell)}
    return 2 * sum(n for cell, n in counts.items() if columns.answers.can_code(cell)) > sum(counts.values())


def _check_one(columns: Columns, found: list[str], role: str) -> None:
    if len(found) > 1:
        advice = f"Pick one with --{role}, or list them and pass --slots if a row holds several ratings"
        raise InputError(f"several columns could be the {role}: {listing(found)}. {advice}")
    if not found:
        raise MissingColumn(
            f"it has no {role} column. {columns.listing()}. Name one with --{role}"
            + (_WITHOUT_WORKERS if role == "worker" else "")
        )


def _layout(columns: Columns, options: ReadOptions, slots: list[Binding]) -> Layout:
    layout, first, table = Layout(columns, slots), slots[0], columns.table
    item, time = None, first.time[:2] if options.time else _time(columns, first.time)
    if not options.item and (first.label.fans_out or layout.holds_lists):
        # A row with a list holds a whole item. So its key or its number will do where no column names it.
        if table.is_json and "" in columns.names:
            item = Path("(key)", ("",))
        elif not first.item and len(columns.first.lines) > 1 and table.unit != "element":
            item = ROW_NUMBER
    is_given = {"item": options.item or item, "worker": options.worker or first.label.up_to_last_star()}
    guessed = [role for role in is_given if not (is_given[role] or columns.known(role))]
    for role in guessed:
        _check_one(columns, columns.usual(role), role)
    layout.slots = [replace(slot, item=(item,) if item else slot.item, time=time) for slot in slots]
    layout.guessed = guessed if options.label else [*guessed, "label"]
    layout.fields = {fold(n): (Path.of(n),) for n in columns.names if fold(n) in columns.preset.kept}

    if layout.paths("item") == layout.paths("worker"):
        raise InputError(f"the column {layout.describe('item')} cannot be both the item and the worker")
    if first.label in (*first.item, *first.worker, *time, *first.question):
        raise InputError(f"the column {layout.describe('label')} cannot be both the label and an id or time")
    # `json_rows` adds a `ts` in case later lines have a time.
    has_time = time and (time[0].text != "ts" or columns.texts(columns.first, "ts")[0].as_py())
    roles = ["item", "worker", "label", *(["time"] if has_time else []), "question"]
    parts = [f"{role} = {layout.describe(role)}" for role in roles if layout.paths(role)]
    export = [f"{columns.preset.name} export"] if columns.preset.roles else []
    layout.description = ", ".join(export + parts)
    return layout


def _time(columns: Columns, found: tuple[Path, ...]) -> tuple[Path, ...]:
    """No column, one, or a `date` column with the `time` column that holds its time of day."""
    for name in find_first(columns.names, ["time"])[:1] if found else ():
        sample = [cell for cell in columns.texts(columns.first, name)[:_ROWS_SAMPLED].to_pylist() if cell]
        if fold(found[0].root) == "date" and sample and all(":" in cell[:3] for cell in sample):
            return (*found, Path.of(name))
        values = [value for cell in sample if (value := number(cell)) is not None]
        is_excel_days = all(map(could_be_excel_day, values)) and any(value % 1 for value in values)
        if found[0].root == name and values and max(values) < MIN_EPOCH_SECONDS and not is_excel_days:
            note = f"{quote(name)} looks like a duration and is not used (--time takes it)"
            columns.table.notes.append(note)
            return ()
    return found


def _reconsidered(layout: Layout, options: ReadOptions) -> ReadOptions | None:
    """Other flags, if the first block's cells speak against the reading and leave just one other."""
    columns, label, answers = layout.columns, layout.slots[0].label, layout.columns.answers
    notes = columns.table.notes
    if not layout.spare or label is NO_PATH or (options.label and _QUESTION not in layout.spare):
        return None
    rated = next(layout.cells(columns.first))
    votes = Votes([rated.take(~rated.is_left_out)], layout)
    if _QUESTION in layout.spare and layout.slots[0].worker:
        asked = rated.coded(_QUESTION).index[~rated.is_left_out]
        if n_distinct(votes.item, votes.worker, asked) > n_distinct(votes.item, votes.worker):
            return replace(options, question="question")
    if options.label or votes.varies_within_items(votes.answer):
        return None
    titles = columns.titles()
    varying = {name: cells.texts for name, cells in votes.spare().items() if votes.varies_within_items(cells)}
    fitting = [name for name in varying if name in titles and all(map(answers.is_small_level, varying[name]))]
    likelier = [
        name
        for name, cells in varying.items()
        if name in titles or find_usual(name.split("_"), "label") or all(map(answers.could_be_answer, cells))
    ]
    doubt = f"Warning: {quote(label.text)} is the same in all rows of an item, so it"
    # A tool's export mixes a task's inputs with its answers, so there the cells outweigh the name.
    if len(fitting) == 1 and len(votes.item) - n_distinct(votes.item) >= _REPEATS_BEYOND_CHANCE:
        notes.append(f"{doubt} is taken for an input. If it holds the answers, pass it as --label")
        return replace(options, label=fitting[0])
    if likelier:
        notes.append(
            f"{doubt} may be an input and not an answer. These do vary: {listing(likelier)}. "
            "Pick the answers with --label"
        )
    return None
