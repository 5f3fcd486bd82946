"""Long tables, which have a row for each rating: finding the item, worker, answer and time columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from streamrasch.errors import InputError, quote
from streamrasch.files import doubts, platforms
from streamrasch.files.answers import Answers, is_blank, number
from streamrasch.files.arrow import CodedColumn, text_scalar
from streamrasch.files.layout import Candidates, MissingColumn, find_flagged, joined_ids, no_ids
from streamrasch.files.names import (
    USUAL,
    column_names,
    find_named,
    find_usual,
    first_of,
    fold,
    is_index,
    listing,
)
from streamrasch.files.one_hot import Question, column_question, find_one_hot
from streamrasch.files.raw_table import Block, RawTable
from streamrasch.files.read_options import ReadOptions
from streamrasch.files.times import could_be_excel_day
from streamrasch.timestamps import MIN_EPOCH_SECONDS

_ROWS_SAMPLED = 100
_ROWS_COMPARED = 12  # So few rows of any column fit in memory.
_REPEATS_BEYOND_CHANCE = 6  # With fewer second ratings of an item, raters may well agree on them all.
_QUESTIONS_SHOWN = 300  # in an error message
_WITHOUT_WORKERS = ", or pass --worker none if the raters have no names, or --worker @file if each has a file"


@dataclass
class LongLayout:
    """Where a long table's columns are, by position."""

    item: list[int]
    worker: list[int]  # none if the file names no workers
    question: Question
    description: str  # tells the user which columns were taken
    time: list[int] = field(default_factory=list)  # two columns if the date and the time of day are apart
    month_first: bool = False
    settled: list[int] = field(default_factory=list)  # the columns whose meaning is known

    def cells(self, block: Block) -> Candidates:
        n = len(block.lines)
        item = joined_ids(block, self.item)
        worker = joined_ids(block, self.worker) if self.worker else no_ids(n)
        time = block.column(self.time[0]) if self.time else None
        if len(self.time) == 2:
            time = pc.utf8_trim_whitespace(
                pc.binary_join_element_wise(time, block.column(self.time[1]), text_scalar(" "))
            )
        return Candidates(np.arange(n), item, worker, self.question(block), time)


def long_layout(
    table: RawTable,
    first: Block,
    options: ReadOptions,
    answers: Answers,
    has_workers: bool,
    questions: list[int],
) -> LongLayout:
    """Choose the columns by the flags, then by the platform's names, then by the usual names.

    `first` is the table's first block, whose cells decide where the names alone cannot. `questions` are
    the columns of `--question`, which can have no other role.
    """
    names = table.names
    if not table.has_header and not (options.item and (options.worker or not has_workers) and options.label):
        raise MissingColumn(
            f"it has {len(names)} columns and no header. Number them, as in --item 1 --worker 2 --label 3"
        )
    platform = platforms.recognise(names)
    item = _id_columns(names, "item", options.item, platform, questions)
    worker = _id_columns(names, "worker", options.worker, platform, questions + item) if has_workers else []
    time = _time_columns(table, first, options, platform)
    roles = item + worker + time + questions
    label, question = _question(names, first, options, answers, platform, roles)
    if not options.label and not questions:
        others = _other_answers(names, first, answers, platform, roles + find_named(names, label))
        likelier = (
            doubts.likelier_answers(joined_ids(first, item), question(first), others, first) if others else []
        )
        doubt = f"Warning: {quote(label)} is the same in all rows of an item, so it"
        # A platform's export mixes a task's inputs with its answers, so there the cells outweigh the name.
        fitting = [name for name in likelier if platform and _may_be_answers(others[name](first), answers)]
        if len(fitting) == 1 and _n_repeats(first, item) >= _REPEATS_BEYOND_CHANCE:
            table.notes.append(f"{doubt} is taken for an input. If it holds the answers, pass it as --label")
            label, question = fitting[0], others[fitting[0]]
        elif likelier:
            table.notes.append(
                f"{doubt} may be an input and not an answer. These do vary: {listing(likelier)}. "
                "Pick the answers with --label"
            )
    if item == worker:
        raise InputError(f"the column {quote(names[item[0]])} cannot be both the item and the worker")

    taken = {
        "item": column_names(names, item),
        "worker": column_names(names, worker),
        "label": listing([label], longest=200),
    }
    if time and not (table.is_json and names[time[0]] == "ts" and not first.column(time[0])[0].as_py()):
        taken["time"] = column_names(names, time)
    description = ", ".join(f"{role} = {name}" for role, name in taken.items() if name)
    if platform:
        description = f"{platform.name} export, {description}"
    verdicts = [at for at, name in enumerate(names) if fold(name) in platforms.LEFT_OUT]
    settled = roles + find_named(names, label) + verdicts
    return LongLayout(
        item, worker, question, description, time, bool(platform and platform.month_first), settled
    )


def _exactly_one(names: Sequence[str], found: list[int], role: str) -> list[int]:
    if len(found) > 1:
        options = listing([names[at] for at in found])
        raise InputError(f"several columns could be the {role}: {options}. Pick one with --{role}")
    if not found:
        raise MissingColumn(
            f"it has no {role} column. Its columns are: {listing(names)}. Name one with --{role}"
            + (_WITHOUT_WORKERS if role == "worker" else "")
        )
    return found


def _id_columns(
    names: Sequence[str], role: str, wanted: str | None, platform: platforms.Platform | None, taken: list[int]
) -> list[int]:
    if wanted:
        return find_flagged(names, wanted, f"--{role}")
    if platform and (found := first_of(names, getattr(platform, role))):
        return found
    free = ["" if at in taken else name for at, name in enumerate(names)]
    inputs = [at for at, name in enumerate(names) if name.lower().startswith("input:")]
    return inputs if role == "item" and inputs else _exactly_one(names, find_usual(free, role), role)


def _time_columns(
    table: RawTable, first: Block, options: ReadOptions, platform: platforms.Platform | None
) -> list[int]:
    """No column, one, or a `date` column with the `time` column that holds its time of day."""
    names = table.names
    if options.time:
        return [] if options.time.lower() == "none" else find_flagged(names, options.time, "--time")[:2]
    found = (platform and first_of(names, platform.time)) or find_usual(names, "time")[:1]
    time_column = first_of(names, ["time"])
    sample = [cell for at in time_column for cell in first.column(at)[:_ROWS_SAMPLED].to_pylist() if cell]
    if found and fold(names[found[0]]) == "date" and sample and all(":" in cell[:3] for cell in sample):
        return found + time_column
    values = [value for cell in sample if (value := number(cell)) is not None]
    is_excel_days = all(map(could_be_excel_day, values)) and any(value % 1 for value in values)
    if found == time_column and values and max(values) < MIN_EPOCH_SECONDS and not is_excel_days:
        table.notes.append(
            f"{quote(names[time_column[0]])} looks like a duration and is not used (--time takes it)"
        )
        return []
    return found


def _is_on_scale(cells: CodedColumn, answers: Answers) -> bool:
    """Whether most of the column's filled cells are answers on the scale."""
    counts = {cell: n for cell, n in cells.counts().items() if not is_blank(cell)}
    return 2 * sum(n for cell, n in counts.items() if answers.can_code(cell)) > sum(counts.values())


def _may_be_answers(cells: CodedColumn, answers: Answers) -> bool:
    """Whether all the cells are on the scale or, if that is not known, small whole numbers."""
    return all(
        answers.can_code(cell) or (answers.scale is None and answers.number(cell) in range(-10, 11))
        for cell in cells.texts
    )


def _n_repeats(block: Block, item: list[int]) -> int:
    return len(block.lines) - len(CodedColumn.of_ids(joined_ids(block, item)).texts)


def _other_answers(
    names: Sequence[str],
    first: Block,
    answers: Answers,
    platform: platforms.Platform | None,
    taken: list[int],
) -> dict[str, Question]:
    """The columns beside the chosen one that might hold the answers, going by their names or their cells."""
    free = {name: at for at, name in enumerate(names) if at not in taken and not is_index(name)}
    if platform:
        questions = platforms.questions(platform, names, first, answers)
        return {name: read for name, read in questions.items() if name in free}

    def is_likely(name: str, at: int) -> bool:
        is_named = any(fold(word) in tier for word in (name, *name.split("_")) for tier in USUAL["label"])
        return is_named or all(
            map(answers.could_be_answer, first.head(_ROWS_COMPARED).column(at)[:_ROWS_COMPARED].to_pylist())
        )

    return {
        name: column_question(at) for name, at in list(free.items())[:_QUESTIONS_SHOWN] if is_likely(name, at)
    }


def _question(
    names: Sequence[str],
    first: Block,
    options: ReadOptions,
    answers: Answers,
    platform: platforms.Platform | None,
    taken: list[int],
) -> tuple[str, Question]:
    """The name of the question to read, and its reader. `taken` lists the columns with other roles."""
    # Potato names its one-hot columns `question:::option`, so a lone question there needs no flag.
    asked = {name.partition(":::")[0] for name in names if ":::" in name}
    wanted = options.label or (asked.pop() if len(asked) == 1 and not find_usual(names, "label") else None)
    one_hot = wanted and not find_named(names, wanted) and find_one_hot(names, wanted, first, answers)
    if platform:
        questions = platforms.questions(platform, names, first, answers)
        titles = [title for title in questions if title not in {names[at] for at in taken}]
        if options.label:
            found = find_named(titles, options.label)
            found = found or find_named([platform.answer_prefix + title for title in titles], options.label)
        else:
            # Without a prefix to mark them, the answers are mixed in with the columns of the task's own data.
            is_mixed = not any(n.lower().startswith(platform.answer_prefix or "\0") for n in names)
            found = find_usual(titles, "label") if is_mixed and len(titles) > 1 else list(range(len(titles)))
            # No name tells which is the answer, so look for the columns whose cells fit the scale.
            if not found and answers.scale:
                found = [
                    at for at, title in enumerate(titles) if _is_on_scale(questions[title](first), answers)
                ]
        if len(found) == 1:
            return titles[found[0]], questions[titles[found[0]]]
        if titles and not (options.label and find_named(names, options.label)) and not one_hot:
            problem = f"no question {quote(options.label)}" if options.label else "several questions"
            raise InputError(f"it has {problem}. Pick one with --label: {listing(titles, _QUESTIONS_SHOWN)}")
        if not options.label and platform.name == "Label Studio" and "wascancelled" in map(fold, names):
            # The export holds no answer at all, as when every annotation was cancelled. Read it as blanks.
            return "(none)", lambda block: CodedColumn.repeat("", len(block.lines))

    if wanted and one_hot:
        return wanted, one_hot
    if options.label:
        found = find_flagged(names, options.label, "--label")
    else:
        found = [at for at in find_usual(names, "label") if at not in taken]
        others = [at for at, name in enumerate(names) if at not in taken and not is_index(name)]
        # Numbers for `--bins` are often named for what they measure, such as `years`.
        if not found and options.bins and len(others) == 1:
            found = others
    (index,) = _exactly_one(names, found, "label")
    if index in taken:
        raise InputError(f"the column {quote(names[index])} cannot be both the label and an id or the time")
    return names[index], column_question(index)
