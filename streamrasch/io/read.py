"""The reader that all commands share. It turns files into checked events, and accounts for every row."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

from streamrasch.core.errors import InputError, quote
from streamrasch.core.scale import Scale
from streamrasch.io.answers import Answers
from streamrasch.io.item_tables import LABEL, QUESTION, SAMPLE, ItemTable, read_item_table
from streamrasch.io.layouts.layout import Layout
from streamrasch.io.layouts.long import MissingColumn, long_layouts
from streamrasch.io.layouts.schema import Columns
from streamrasch.io.layouts.wide import counts_layout, wide_layout
from streamrasch.io.linking import linked
from streamrasch.io.names import listing
from streamrasch.io.options import ReadOptions
from streamrasch.io.ratings import Ratings, infer_scale
from streamrasch.io.screen import InputFile, Screened, rows_of, scan
from streamrasch.io.summary import Summary
from streamrasch.io.validate.rows import Validator
from streamrasch.records import MAX_QUESTIONS

Path = str | os.PathLike[str]


def read_questions(
    paths: Iterable[Path],
    scale: Scale | None,
    options: ReadOptions,
    gold: Iterable[Path] = (),
    own_scales: Mapping[str, Scale] | None = None,
) -> dict[str, Ratings]:
    """Read ratings and other events from files of any format and layout. A lone question is named "".

    All questions share one summary, and have to be iterated one after the other.

    Args:
        paths: The files, which count as one. "-" is standard input. With none, the questions are the gold's.
        scale: The levels of the answers. With None, they are inferred from the files.
        gold: Files of known true labels. `Ratings.gold` gives their events.
        own_scales: The scales of those questions that do not share `scale`.
    """
    paths, gold, own_scales, summary = list(paths), list(gold), own_scales or {}, Summary()
    _check_paths(paths, gold)
    if not paths:
        table = read_item_table(gold, options, (LABEL, SAMPLE, QUESTION), scale)
        return _questions_of(table, scale, options, own_scales)
    only = (options.label or "").rpartition(".")[2]
    scale = own_scales.get(only, scale) if not options.question else scale
    batches = _scan_all(paths, scale, options, summary)
    first = next(batches)
    batches = chain([first], batches)
    by_question = {} if first.question is None else _by_question(batches)
    if unused := listing([name for name in own_scales if name not in (by_question or [only])]):
        found = listing(list(by_question)) or "those that --question or --label names"
        summary.notes.append(
            f"Warning: the config file has levels for {unused}, but there is no such question. They are {found}"
        )
    # `--sheet` is meant for the ratings' workbook.
    read_gold = partial(read_item_table, gold, replace(options, sheet=None), scale=scale)
    if first.question is None:
        return {"": Ratings(batches, read_gold((LABEL, SAMPLE)).batches, scale, options, summary)}
    if not by_question:
        raise InputError(f"no rating is left, so there is no question\n{summary}")
    gold_by_question = read_gold((LABEL, SAMPLE, QUESTION)).by_question(list(by_question))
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
    by_question = _by_question(gold.batches) if gold.questions else {"": gold.batches}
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
    answers, texts = Answers(scale, options), [os.fspath(path) for path in paths]
    validator = Validator()
    files = [InputFile(path, summary, name=name) for path, name in _short_names(texts)]
    batches = chain.from_iterable(scan(file, options, answers, _layouts, validator) for file in files)
    for batch in batches:
        # A later file may be the one that links Label Studio's names, so from there on all is read at once.
        is_linked = len(texts) > 1 and "annotationid" in batch.fields
        yield from linked([batch, *batches], summary) if is_linked else [batch]
    summary.notes += validator.finish()


def _layouts(columns: Columns, options: ReadOptions) -> list[Layout]:
    """Try the table as a long one, and as a wide one if a column is missing or `--wide` says so."""
    if options.slots:  # Its columns give every role, so the headings give none.
        return long_layouts(columns, replace(options, wide=None))
    if options.wide == "counts":
        return [counts_layout(columns, options)]
    missing = None
    try:
        if not options.wide:
            return long_layouts(columns, options)
    except MissingColumn as error:
        missing = error
    if wide := wide_layout(columns, options):
        return [wide]
    raise InputError(
        f"{missing}. If it is a wide table, say what its rows are: --wide items or --wide workers, or "
        "--wide counts if its cells are numbers of votes"
    )


def _short_names(paths: Sequence[str]) -> Iterable[tuple[str, str]]:
    """Each path with its file's bare name or, where that confuses two files, with what tells them apart."""
    real = [os.path.abspath(path) if path != "-" else "stdin" for path in paths]
    folder = os.path.commonpath([os.path.dirname(path) or os.getcwd() for path in real])
    whole = [path.removeprefix(folder).lstrip(os.sep).replace(os.sep, "/") for path in real]
    bare = [os.path.splitext(name.removesuffix(".gz"))[0] for name in whole]
    spellings = ([name.rpartition("/")[2] for name in bare], bare, whole)
    return zip(paths, next(names for names in spellings if len(set(names)) == len(set(whole))), strict=True)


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
    answers = Answers(None, options)
    cells = {cell for batch in own for cell in batch.answer.counts()}
    if not options.unordered and sum(not answers.can_code(cell) for cell in cells) < 2:
        with suppress(InputError):
            return infer_scale(list(chain.from_iterable(everyone)), [], answers)[0]
    return None
