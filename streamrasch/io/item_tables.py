"""Tables keyed by item: gold, truth, predictions, the items' groups, and the items to register."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from streamrasch.core.errors import InputError, quote
from streamrasch.core.events import Op
from streamrasch.core.scale import Scale
from streamrasch.io.answers import Answers
from streamrasch.io.layouts.layout import Layout
from streamrasch.io.layouts.schema import Columns, numbers
from streamrasch.io.names import INDEX, USUAL, find_usual, flag_parts, fold, is_named, listing
from streamrasch.io.options import ReadOptions
from streamrasch.io.screen import InputFile, Screened, rows_of, scan
from streamrasch.io.summary import Summary
from streamrasch.records.mapping import Binding, Mapping
from streamrasch.records.naming import question_names
from streamrasch.records.paths import NO_PATH, Path
from streamrasch.records.rules import Filter

#: The columns that are found by their role, under any usual name. The sample and the question need not be there.
LABEL, SAMPLE, QUESTION, PROBABILITIES = "label", "sample", "question", "probabilities"

_PROBABILITY = re.compile(r"p[_ .](?!off.?scale$)(.+)", re.I)


@dataclass
class ItemTable:
    """The rows of some files. Their cells are still text, which `Ratings.code_gold` puts on a scale."""

    batches: list[Screened]
    summary: Summary

    @property
    def has_labels(self) -> bool:
        return any(any(batch.answer.counts()) for batch in self.batches)

    @property
    def questions(self) -> list[str]:
        asked = filter(None, (batch.question for batch in self.batches))
        return list(dict.fromkeys(name for cells in asked for name in cells.counts()))

    def by_item(self) -> dict[str, str]:
        """Each item's label, if it is filled. Raises `InputError` if two rows disagree."""
        found: dict[str, str] = {}
        for batch in self.batches:
            for row, item in enumerate(batch.events.item.texts()):
                if (cell := batch.answer[row]) and found.setdefault(item, cell) != cell:
                    raise InputError(
                        f"{batch.file.path}: the item {quote(item)} is in both {quote(found[item])} and {quote(cell)}"
                    )
        return found

    def by_question(self, questions: Sequence[str]) -> dict[str, list[Screened]]:
        """The rows for each of these questions. Those for any other are counted as left out."""
        for batch in self.batches:
            if batch.question and (other := batch.question.where(lambda q: q not in questions)).any():
                example = f"{quote(batch.question.texts[batch.question.index[other][0]])} has no ratings"
                batch.file.drop("left out", "another question", batch.lines[other], example)
        if self.batches and self.batches[0].question is None and len(questions) > 1:
            self.summary.notes.append(
                "  Warning: it has no question column, so each of its labels counts for every question"
            )
        return {name: rows_of(name, self.batches) for name in questions}


def read_item_table(
    paths: Iterable[str | os.PathLike[str]],
    options: ReadOptions,
    columns: Sequence[str] = (LABEL,),
    scale: Scale | None = None,
) -> ItemTable:
    """Read files that have a row for each item. A row that cannot be read raises `InputError`.

    Args:
        paths: The files, which count as one.
        options: The ratings' flags. Each applies only to a file that has the columns that it names.
        columns: What to read beside the item: `LABEL`, `SAMPLE`, `QUESTION` or `PROBABILITIES`, which gives a
            field for each `p_<level>` column. With none, it is a list of items, and may have their tags and texts.
        scale: The labels' scale, if it is known. It helps to tell a header from a first row.
    """
    options = replace(options, pattern=None, wide=None, worker=None, slots=False, by=None)
    options = replace(options, tag=(), text=None) if columns else replace(options, is_list=True)
    summary = Summary(is_item_table=True)
    answers = Answers(scale, options)
    batches: list[Screened] = []
    for path in paths:
        file = InputFile(os.fspath(path), summary, Op.GOLD if LABEL in columns else Op.REGISTER)
        batches += scan(file, options, answers, partial(_layouts, columns))
        # A row with no item, such as the header of a saved pandas Series, says nothing that could be lost.
        if any(fate == "rejected" and why != "missing_field" for fate, why in summary.reasons):
            lines = ["some rows cannot be read. Leaving out their items would bias the rest, so correct them"]
            raise InputError("\n".join(lines + summary.notes + summary.details()))
        file.check()
    return ItemTable(batches, summary)


def _layouts(wanted: Sequence[str], columns: Columns, options: ReadOptions) -> list[Layout]:
    """One layout for each question of `--label` that the table has a column for, or else just one."""
    names = columns.names

    def has(flag: str | None) -> bool:
        """A number in a flag counts the ratings' columns, and not these."""
        parts = flag_parts(names, flag) if flag and columns.table.has_header else []
        return bool(parts) and all(p in names or (not p.isdecimal() and columns.locate(p)) for p in parts)

    def applies(condition: str) -> bool:
        (test,) = Filter.parse([condition])
        return has(test.path) and [columns.locate(test.path)[0].text] != find_usual(names, "gold")

    where, item = tuple(filter(applies, options.where)), options.item if has(options.item) else None
    labels = flag_parts(names, options.label) if options.label and LABEL in wanted else []
    has_own = len(labels) > 1 and any(map(has, labels))
    asking = [name for name in (options.question, QUESTION) if name and name != item and has(name)]
    question = asking[0] if wanted and asking and len(names) > 2 and not has_own else None
    if question and QUESTION not in wanted:
        # One question is being read, and the file may serve others too. The flags tell which one it is.
        asked = {options.label, *(value for test in Filter.parse(options.where) for value in test.wanted)}
        found = asked.intersection(columns.values_at(columns.locate(question)[0]))
        where += tuple(f"{question}={name}" for name in found)
        question = None
    text = options.text if has(options.text) else None
    (base,) = Mapping(item=item, question=question, where=where, time="none", text=text).bind(columns)
    tags = tuple((columns.locate(path) or [NO_PATH])[0] for path in options.tags.values())
    base = replace(base, item=base.item if item else (), worker=(), tag=tags)
    if has_own:
        paths = [(columns.locate(text) or [Path.of(text)])[0] for text in labels]
        own = zip(question_names(paths), paths, strict=True)
        slots = [replace(base, name=name, label=path) for name, path in own if path.root in names]
        return [_layout(wanted, columns, slot) for slot in slots]
    # The ratings' own column is meant only if none has a name like `gold` or `truth`.
    if len(labels) == 1 and has(labels[0]) and find_usual(names, "gold") == find_usual(names, "label"):
        base = replace(base, label=next((p for p in columns.locate(labels[0]) if len(p.steps) == 1), NO_PATH))
    return [_layout(wanted, columns, base)]


def _layout(wanted: Sequence[str], columns: Columns, slot: Binding) -> Layout:
    table, first = columns.table, Path.of(columns.names[0])
    if LABEL in wanted and len(table.names) == 1 and not find_usual(table.names, "item"):
        # The items are numbered by their lines, so that a blank line skips one.
        columns.derived["(line)"] = lambda block: numbers(block.lines - table.lines_above)
        slot = replace(slot, item=(Path.of("(line)"),), label=first)
        return Layout(columns, [slot], description="one label a line, for items numbered from 1")
    if not wanted and len(table.names) == 1 and not table.has_header:
        description = f"no header, and the first item is {quote(columns.first.column(0)[0].as_py())}"
        return Layout(columns, [replace(slot, item=(first,))], description=description)

    fields = {}
    if PROBABILITIES in wanted:
        fields = {p[1]: Path.of(p[0]) for name in columns.names if (p := _PROBABILITY.match(name))}
    # A column named `sample` may hold the items, or something else again, so its cells decide what it is.
    sample = next(iter(columns.find_all(columns.names, [SAMPLE])), None)
    marks = set(map(fold, columns.sample(sample).texts)) if sample else set()
    is_marked = marks == {""} or bool(marks & {"random", "picked"})
    taken = {path.root for path in (*slot.question, *(path for path, _ in slot.filters), *fields.values())}
    free = [name for name in columns.names if name not in taken and not (is_marked and name == sample)]
    item = list(slot.item) or [Path.of(name) for name in columns.find_all(free, USUAL["item"])]
    item = item or ([Path.of(free[0])] if fields and len(free) == 1 else [])  # such as a data frame's index
    label = [slot.label]
    if LABEL in wanted:
        if slot.label is NO_PATH:
            label = list(map(Path.of, columns.find_all(free, USUAL["gold"])))
        # With just two columns, the names do not matter. One may be an index, as in a saved pandas Series.
        own = [name for name in free if not is_named(name, INDEX)]
        pair = list(map(Path.of, own if len(own) == 2 else columns.names * (len(columns.names) == 2)))
        item = item or [path for path in pair if path not in label][:1]
        label = label or [path for path in pair if path not in item][:1]
    if not item or (len(item) > 1 and not slot.item) or len(label) != 1:
        needed = "and one label column" if LABEL in wanted else "headed `item` or named with --item"
        raise InputError(f"it needs one item column {needed}. {columns.listing()}")

    if SAMPLE in wanted and sample and sample not in taken | {path.root for path in item + label}:
        fields |= {SAMPLE: Path.of(sample)} if is_marked else {}
        for odd in sorted(marks - {"", "random", "picked"})[:1]:
            table.notes.append(f"the sample {quote(odd)} is not random or picked, so that gold is unmarked")
    slot = replace(slot, item=tuple(item), label=label[0])
    layout = Layout(columns, [slot], fields={name: (path,) for name, path in fields.items()})
    roles = {role: layout.describe(role) for role in ("item", *{LABEL} & set(wanted), QUESTION)}
    roles["other columns"] = listing([path.text for path in fields.values()])
    layout.description = ", ".join(f"{role} = {text}" for role, text in roles.items() if text)
    return layout
