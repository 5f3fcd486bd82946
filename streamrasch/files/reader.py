"""The reader that all commands share. It turns files into checked events, and accounts for every row."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from streamrasch.errors import InputError, quote
from streamrasch.files import doubts, label_studio
from streamrasch.files.answers import Answers
from streamrasch.files.item_tables import LABEL, QUESTION, SAMPLE, ItemTable, read_item_table
from streamrasch.files.names import listing
from streamrasch.files.ratings import Ratings, infer_scale
from streamrasch.files.read_options import ReadOptions
from streamrasch.files.scanning import rating_readings, scan, short_names
from streamrasch.files.screening import InputFile, Screened, rows_of
from streamrasch.files.summary import Summary
from streamrasch.records import MAX_QUESTIONS
from streamrasch.scale import Scale

Path = str | os.PathLike[str]


def read_events(
    paths: Iterable[Path],
    scale: Scale | None = None,
    options: ReadOptions | None = None,
    gold: Iterable[Path] = (),
) -> Ratings:
    """Read ratings and other events from files of any supported format and layout.

    Args:
        paths: The files, which count as one. "-" is standard input.
        scale: The levels of the answers. With None, they are inferred from the files.
        options: What the files do not show by themselves, such as unusual column names.
        gold: A file of known true labels, if any. `Ratings.gold` gives its events.
    """
    paths, gold, options, summary = list(paths), list(gold), options or ReadOptions(), Summary()
    _check_paths(paths, gold)
    known = _gold_beside(gold, scale, options).batches
    return Ratings(_scan_all(paths, scale, options, summary), known, scale, options, summary)


def read_questions(
    paths: Iterable[Path],
    scale: Scale | None,
    options: ReadOptions,
    gold: Iterable[Path] = (),
    own_scales: Mapping[str, Scale] | None = None,
) -> dict[str, Ratings]:
    """Like `read_events`, for files that may hold several questions. If they hold one, its name is "".

    `own_scales` has the scales of those questions that do not share `scale`. All questions share one summary,
    and have to be iterated one after the other. With no `paths`, the questions are those that the gold has labels for.
    """
    paths, gold, own_scales, summary = list(paths), list(gold), own_scales or {}, Summary()
    _check_paths(paths, gold)
    if not paths:
        return _questions_of(
            read_item_table(gold, options, (LABEL, SAMPLE, QUESTION), scale), scale, options, own_scales
        )
    only = (options.label or "").rpartition(".")[2]
    scale = own_scales.get(only, scale) if not options.question else scale
    batches = _scan_all(paths, scale, options, summary)
    if not options.question and "," not in (options.label or ""):
        if only not in own_scales:
            summary.notes += doubts.unused_levels(own_scales, [])
        known = _gold_beside(gold, scale, options).batches
        return {"": Ratings(batches, known, scale, options, summary)}
    first = next(batches)
    if first.question is None:  # The comma is part of a column's name, or lists the columns of a wide table.
        known = _gold_beside(gold, scale, options).batches
        return {"": Ratings(chain([first], batches), known, scale, options, summary)}

    by_question = _by_question(chain([first], batches))
    if not by_question:
        raise InputError("\n".join(["no rating is left, so there is no question", str(summary)]))
    summary.notes += doubts.unused_levels(own_scales, list(by_question))
    gold_by_question = _gold_beside(gold, scale, options, QUESTION).by_question(list(by_question))
    questions = {}
    for name, own in by_question.items():
        known, own_scale = gold_by_question[name], own_scales.get(name, scale)
        if own_scale is None and not options.bins:
            own_scale = _shared_if_too_few(own, by_question.values(), options)
        try:
            questions[name] = Ratings(own, known, own_scale, options, summary, name)
        except InputError as error:
            raise InputError(f"the question {quote(name)}: {error}") from None
    return questions


def _questions_of(
    gold: ItemTable, scale: Scale | None, options: ReadOptions, own_scales: Mapping[str, Scale]
) -> dict[str, Ratings]:
    if not gold.has_labels:
        raise InputError("the gold has no label yet; fill in its label column")
    is_one_question = all(batch.question is None for batch in gold.batches)
    by_question = {"": gold.batches} if is_one_question else _by_question(gold.batches)
    return {
        name: Ratings([], own, own_scales.get(name, scale), options, Summary(), name)
        for name, own in by_question.items()
        if replace(gold, batches=own).has_labels
    }


def _check_paths(paths: list[Path], gold: list[Path]) -> None:
    if [os.fspath(path) for path in paths + gold].count("-") > 1:
        raise InputError("standard input (-) can be read only once")
    # Report a missing file now, not after the files before it have been read.
    for path in paths:
        if os.fspath(path) != "-" and not os.path.exists(path):
            raise InputError(f"{path}: there is no such file")


def _scan_all(
    paths: list[Path], scale: Scale | None, options: ReadOptions, summary: Summary
) -> Iterator[Screened]:
    answers, texts = Answers.of(scale, options), [os.fspath(path) for path in paths]
    files = [
        InputFile(path, summary, name=name) for path, name in zip(texts, short_names(texts), strict=True)
    ]
    batches = chain.from_iterable(scan(file, options, answers, rating_readings) for file in files)
    return label_studio.with_one_name_each(batches, summary) if len(files) > 1 else batches


def _gold_beside(paths: list[Path], scale: Scale | None, options: ReadOptions, *columns: str) -> ItemTable:
    """Gold that comes with ratings, whose workbook `--sheet` is meant for."""
    return read_item_table(paths, replace(options, sheet=None), (LABEL, SAMPLE, *columns), scale)


def _by_question(batches: Iterable[Screened]) -> dict[str, list[Screened]]:
    """Each question's rows, in the order of the files. A row with no question, such as a ban, goes to all."""
    read, names = [], dict[str, None]()
    for batch in batches:
        if batch.question is None:
            raise InputError(f"{batch.file.path} has one question, and another file has several")
        batch.file.check()
        read.append(batch)
        names |= dict.fromkeys(filter(None, batch.question.counts()))
        if len(names) > MAX_QUESTIONS:
            raise InputError(
                f"there are more than {MAX_QUESTIONS} questions, such as {listing(list(names), 3)}. "
                "Does --question name the items?"
            )
    return {name: rows_of(name, read) for name in names}


def _shared_if_too_few(
    own: list[Screened], everyone: Iterable[list[Screened]], options: ReadOptions
) -> Scale | None:
    """The scale of all questions together, for one whose answers are all alike. Any other infers its own."""
    answers = Answers.of(None, options)
    cells = {cell for batch in own for cell in batch.answer.counts()}
    if not options.unordered and sum(not answers.can_code(cell) for cell in cells) < 2:
        with suppress(InputError):
            return infer_scale(list(chain.from_iterable(everyone)), [], answers)[0]
    return None
