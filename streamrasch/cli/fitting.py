"""Reading files and fitting each of their questions, for every command that works on files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import click
import numpy as np

from streamrasch.cli import logs, options, reading
from streamrasch.engine import Engine, tables
from streamrasch.errors import InputError
from streamrasch.events import Events, Op
from streamrasch.files import Ratings, ReadOptions, Summary, read_questions
from streamrasch.files.doubts import many_replaced
from streamrasch.files.progress_bar import progress
from streamrasch.scale import Scale

#: Decorator that adds `--gold`. The command gets `gold`, a tuple of paths: each round of `review` leaves a file.
gold_files = click.option(
    "--gold",
    type=reading.FILE,
    multiple=True,
    help="A file of known truth: item,label and, if you like, sample. Repeatable.",
)


def say(text: object) -> None:
    """Counts and warnings go to standard error. They quote users' files, which must not drive a terminal."""
    click.echo("\n".join(map(logs.printable, str(text).split("\n"))), err=True)


def say_of(question: str, text: str) -> None:
    say(f"{question}: {text}" if question else text)


@dataclass
class Fitted:
    """One question's fit."""

    question: str  # "" where the files hold only one
    engine: Engine
    gold_items: set[str]  # those that were ever given as gold
    groups: dict[str, str]  # each item's value for `ReadOptions.by`
    is_unnamed: bool  # whether the workers are made up, one for each rating

    def warn(self, text: str) -> None:
        say_of(self.question, f"Warning: {text}")

    def item_table(self) -> tables.Table:
        return tables.flat(self.engine.item_table(), self.engine.scale)

    def worker_table(self) -> tables.Table:
        """Made-up workers are no people, so they get no rows."""
        engine = Engine(self.engine.scale, self.engine.model_name) if self.is_unnamed else self.engine
        return tables.flat(engine.worker_table(), engine.scale)


def read_files(
    files: Sequence[str], levels: str | None, read_options: ReadOptions, gold: Sequence[str] = ()
) -> dict[str, Ratings]:
    """The files' questions by name, each on the scale that `--levels` or the config file gives it."""
    dont_know = read_options.dont_know
    scale = None if levels is None else Scale(levels, dont_know)
    own = {name: Scale(levels, dont_know) for name, levels in options.question_levels().items()}
    return read_questions(files, scale, read_options, gold, own)


def gold_of(questions: Mapping[str, Ratings]) -> tuple[dict[str, Events], Summary | None]:
    """The events of the gold files for each question, and the summary that they share, if there are any."""
    read = {name: ratings.gold() for name, ratings in questions.items() if ratings.has_gold}
    summary = next((summary for _, summary in read.values()), None)
    return {name: events for name, (events, _) in read.items()}, summary


def fit_each(
    questions: Mapping[str, Ratings], new_engine: Callable[[str, Scale], Engine], is_settled: bool = True
) -> list[Fitted]:
    """Fit each question of `read_files` alone, and report on the files. `new_engine` gets its name and scale."""
    gold, gold_summary = gold_of(questions)
    fits = [_feed(name, ratings, new_engine(name, ratings.scale)) for name, ratings in questions.items()]
    summary = next(iter(questions.values())).summary
    say(summary)
    if summary.counts["blank"] and summary.counts["blank"] + summary.counts["empty"] == summary.read:
        raise InputError("every answer is blank; pick another column with --label")
    for warning in many_replaced(summary.counts["replaced"], summary.read):
        say(warning)
    for fitted in fits:
        _warn_of_design(fitted)
    if gold:
        say(gold_summary)
    for fitted in fits:
        if gold:
            _apply_gold(fitted, gold[fitted.question])
        if fitted.gold_items and fitted.engine.model_name == "rasch":
            fitted.warn("rasch ignores gold, so those items are scored from their ratings alone.")
        if is_settled:
            settle(fitted.engine)
    return fits


def settle(engine: Engine) -> None:
    with progress("Settling") as show:
        while not engine.settle_slice():
            show(None)


def stacked(by_question: Mapping[str, tables.Table]) -> tables.Table:
    """One table that starts with a `question` column, or the only question's table as it is.

    Where the scales differ, a column such as `p_7` is empty for the questions that lack it.
    """
    if list(by_question) == [""]:
        return by_question[""]
    names: list[str] = []
    for table in by_question.values():
        at = len(names)
        for name in reversed(table):  # A new column goes before the one that follows it in its own table.
            if name in names:
                at = names.index(name)
            else:
                names.insert(at, name)
    parts = []
    for question, table in by_question.items():
        n_rows = len(next(iter(table.values())))
        parts.append(
            {"question": [question] * n_rows} | {n: table.get(n, np.full(n_rows, np.nan)) for n in names}
        )
    return tables.concat(parts)


def _feed(question: str, ratings: Ratings, engine: Engine) -> Fitted:
    gold_items: set[str] = set()
    for events in ratings:
        ratings.summary.record(events, engine.apply(events))
        gold_items.update(events.item.take(events.op == Op.GOLD).texts())
    return Fitted(question, engine, gold_items, ratings.groups, ratings.is_unnamed)


def _apply_gold(fitted: Fitted, gold: Events) -> None:
    """Gold comes after the ratings, so that items keep their order."""
    rated = fitted.engine.n_items
    fitted.engine.apply(gold)
    fitted.gold_items.update(gold.item.texts())
    if unrated := fitted.engine.n_items - rated:
        fitted.warn(f"{unrated} gold item(s) have no rating. Are the ids spelled as in the ratings?")


def _warn_of_design(fitted: Fitted) -> None:
    engine = fitted.engine
    if not engine.n_items:
        fitted.warn("no rating is left to label.")
    elif engine.n_items == engine.n_ratings > 1:
        fitted.warn("no item has two ratings, so workers cannot be compared. Is --item the right column?")
    elif not fitted.is_unnamed and len(groups := engine.worker_groups().sizes) > 1:
        sizes = ", ".join(map(str, groups[:5])) + (", ..." if len(groups) > 5 else "")
        fitted.warn(
            f"the workers fall into {len(groups)} groups that share no items (sizes {sizes}), so a "
            "harsh group cannot be told from one with low items. Have some items rated across the groups."
        )
