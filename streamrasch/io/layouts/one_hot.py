"""Answers that are not one plain column: one-hot columns such as `clarity.1` to `clarity.5`, and MTurk's."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from streamrasch.io.answers import Answers, is_blank, number
from streamrasch.io.arrow import CodedColumn
from streamrasch.io.formats.table import Block
from streamrasch.io.names import fold
from streamrasch.io.presets import TRUE
from streamrasch.records.values import opened_or_whole, unwrap

# Reads the answers to one question from a block. They may lie in one column, in several, or inside JSON.
Question = Callable[[Block], CodedColumn]

_FALSE = ("false", "f", "0", "0.0", "no", "off", "unchecked")
_AFTER_QUESTION = r"(?::::|___|\s*[\[(]|[._:/= ])\s*(.+?)[\])]?"


def column_question(index: int) -> Question:
    return lambda block: CodedColumn.of(block.column(index))


def holds_flags(block: Block, index: int, *own: str, strays: int = 0) -> bool:
    """Whether all the column's cells but `strays` are blank, spell true or false, or are an `own` text."""
    counts = CodedColumn.of(block.column(index)).counts()
    return sum(n for cell, n in counts.items() if not (_is_flag(cell) or _bare(cell) in own)) <= strays


def _is_flag(cell: str) -> bool:
    return cell.lower() in TRUE + _FALSE or is_blank(cell)


def option_labels(options: list[str], answers: Answers) -> list[str]:
    """`option_1`, `option_2`, ... stand for their numbers, unless the levels use those very names."""
    parts = [match for option in options if (match := re.fullmatch(r"(\D*[^\d-]-?)(\d+)", option))]
    is_numbered = len(parts) == len(options) and len({part[1] for part in parts}) == 1
    return [part[2] for part in parts] if is_numbered and not any(map(answers.can_code, options)) else options


def one_hot(options: dict[str, Question], answers: Answers) -> Question:
    """The question whose answer is the option that is ticked."""
    return partial(_ticked_option, option_labels(list(options), answers), options)


def find_one_hot(names: Sequence[str], question: str, first: Block, answers: Answers) -> Question | None:
    """The question, if the table has no column of that name but one for each of its options."""
    heading = re.compile(re.escape(question) + _AFTER_QUESTION, re.I)
    columns = {match[1]: at for at, name in enumerate(names) if (match := heading.fullmatch(name))}
    # A column such as `clarity_comment` may stand beside those of the options.
    digits = {option: re.sub(r"^\D*?(?=-?\d)", "", option) for option in columns}
    options = {
        o: column_question(at)
        for o, at in columns.items()
        if holds_flags(first, at, o, digits[o], strays=len(first.lines) // 10)
    }
    return one_hot(options, answers) if len(options) > 1 and 2 * len(options) > len(columns) else None


def _bare(cell: str) -> str:
    """pandas writes the numbers of a column with gaps as floats."""
    return cell if (value := number(cell)) is None else f"{value:g}"


def _ticked_option(labels: list[str], options: dict[str, Question], block: Block) -> CodedColumn:
    columns = [read(block) for read in options.values()]
    ticks = np.array([column.where(lambda cell: cell.lower() in TRUE) for column in columns])
    # Some tools repeat the option in its cell, and leave the others empty. Only then is a 0 a tick.
    is_alone = sum(column.where(lambda cell: not is_blank(cell)).astype(int) for column in columns) == 1
    has_stray = np.zeros(len(block.lines), bool)
    for tick, column, *own in zip(ticks, columns, options, labels, strict=True):
        is_own = np.array([_bare(cell) in own for cell in column.texts], bool)[column.index]
        tick |= is_own & (is_alone | ~column.where(lambda cell: cell.lower() in _FALSE))
        has_stray |= ~(is_own | column.where(_is_flag))
    n_ticks = ticks.sum(axis=0)
    faults = {
        "(a cell that is no tick)": has_stray,
        "": n_ticks == 0,
        "(several options ticked)": n_ticks > 1,
    }
    index = np.select(list(faults.values()), list(len(labels) + np.arange(len(faults))), ticks.argmax(axis=0))
    return CodedColumn([*labels, *faults], index, lists_all_options=True)


def unpacked_questions(columns: dict[str, int], first: Block, answers: Answers) -> dict[str, Question]:
    """The questions in an export's columns of answers, which are given without the tool's prefix.

    MTurk packs answers in three ways: as JSON in `taskAnswers`, as a true-or-false column for each option
    (`quality.1`, `quality.2`), or as a column for each radio button (`good.on`).
    """
    groups: dict[str, dict[str, int]] = {}
    for name, at in columns.items():
        question, dot, option = name.partition(".")
        groups.setdefault(question, {})[option if dot else ""] = at
    found: dict[str, Question] = {}
    buttons: dict[str, Question] = {}
    for question, options in groups.items():
        if fold(question) == "taskanswers" and "" in options:
            maps = [_task_answers(cell) for cell in CodedColumn.of(first.column(options[""])).texts]
            for key in dict.fromkeys(key for answered in maps for key in answered):
                read = partial(_from_task_answers, options[""], key, answers)
                is_button = all(_is_button(answered[key]) for answered in maps if key in answered)
                (buttons if is_button else found)[key] = read
        elif len(options) > 1 and all(holds_flags(first, at) for at in options.values()):
            found[question] = one_hot({o: column_question(at) for o, at in options.items()}, answers)
        elif list(options) == ["on"] and holds_flags(first, options["on"]):
            buttons[question] = column_question(options["on"])
        else:
            found |= {f"{question}.{o}".rstrip("."): column_question(at) for o, at in options.items()}
    return _radio_groups(buttons, answers) | found


def _is_button(answer: object) -> bool:
    return isinstance(answer, dict) and list(answer) == ["on"]


def _radio_groups(buttons: dict[str, Question], answers: Answers) -> dict[str, Question]:
    """Put radio buttons back together into questions.

    MTurk exports a button that has a name but no value as an answer of its own, `NAME.on`, and does not say
    which buttons belong together. Those whose names do not show it form a question called `on`.
    """
    groups: dict[str, dict[str, str]] = {}  # question -> option -> button
    has_levels = answers.scale is not None and any(map(answers.can_code, buttons))
    for name in buttons:
        if answers.can_code(name):
            question, option = "on", name
        elif numbered := re.fullmatch(r"(.*[^\d_-])[_-]?(\d+)", name):  # quality_1 is an option of quality
            question, option = numbered.groups()
        # If other buttons are named for levels and this one is not, it is an unrelated tick box.
        else:
            question, option = name if has_levels else "on", name
        groups.setdefault(question, {})[option] = name
    found = {}
    for question, names in groups.items():
        if len(names) > 1:
            found[question] = one_hot({option: buttons[name] for option, name in names.items()}, answers)
        else:
            found |= {name: buttons[name] for name in names.values()}
    return found


def _task_answers(cell: str) -> dict[str, object]:
    """The answers by question in a cell of MTurk's `taskAnswers`, or nothing if it cannot be read."""
    value = opened_or_whole(cell)
    value = value[0] if isinstance(value, list) and value else value
    return value if isinstance(value, dict) else {}


def _from_task_answers(index: int, key: str, answers: Answers, block: Block) -> CodedColumn:
    cells = CodedColumn.of(block.column(index))
    # A cell that cannot be read is passed on whole, to be rejected and shown.
    texts = [_ticked(found.get(key), answers) if (found := _task_answers(c)) else c for c in cells.texts]
    return CodedColumn(texts, cells.index)


def _ticked(answer: object, answers: Answers) -> str:
    if isinstance(answer, dict) and all(isinstance(flag, bool) for flag in answer.values()):
        answer = dict(zip(option_labels(list(answer), answers), answer.values(), strict=True))
    return unwrap(answer)
