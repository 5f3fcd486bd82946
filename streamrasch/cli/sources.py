"""Where `review`, `estimate` and `report` get a job from: files, which they fit, or a state folder."""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click
import numpy as np
from click.core import ParameterSource

from streamrasch.cli import options, reading, states
from streamrasch.cli.fitting import fit_each, gold_files, gold_of, read_files, say, say_of, settle
from streamrasch.daemon.progress import load_engines
from streamrasch.engine import Engine, Stopping
from streamrasch.errors import InputError, quote
from streamrasch.events import Events
from streamrasch.files import ReadOptions, read_item_table, read_questions
from streamrasch.files.item_tables import LABEL, QUESTION
from streamrasch.files.names import listing
from streamrasch.scale import Scale


@dataclass
class Question:
    name: str  # "" where the job has only one
    engines: list[Engine]  # one, or one for each partition of a group
    groups: dict[str, str] | None  # each item's, under `--by`
    is_unnamed: bool = False  # whether the workers are made up, one for each rating
    rows: Mapping[str, int] | None = None  # what became of the files' rows, over all questions


@dataclass
class Source:
    """Each field is the argument or flag of that name. There are either `files` or a `state`."""

    files: tuple[str, ...]
    state: Path | None
    gold: tuple[str, ...]
    levels: str | None
    model: str
    target: float
    max_ratings: int
    read_options: ReadOptions

    def inputs(self, by: str | None = None) -> list[str | None]:
        """The files that it reads, which no output may overwrite."""
        return [*self.files, *self.gold, by if self.state else None]

    def load(self, by: str | None = None) -> list[Question]:
        """The job's questions, settled."""
        return self._from_state(self.state, by) if self.state else self._from_files(by)

    def _from_files(self, by: str | None) -> list[Question]:
        questions = read_files(self.files, self.levels, replace(self.read_options, by=by), self.gold)
        fits = fit_each(questions, lambda _, scale: Engine(scale, self.model, self.target, self.max_ratings))
        rows = next(iter(questions.values())).summary.counts
        return [Question(f.question, [f.engine], f.groups if by else None, f.is_unnamed, rows) for f in fits]

    def _from_state(self, root: Path, by: str | None) -> list[Question]:
        if by and by != "-" and not os.path.exists(by):
            raise InputError(
                f"there is no file {quote(by)}. A state keeps no columns, so with --state, "
                "--by names a file of item,group"
            )
        plain = ReadOptions(encoding=self.read_options.encoding)
        groups = read_item_table([by], plain, (LABEL, QUESTION)).by_item() if by else None
        saved = states.saved_questions(root)
        questions = [Question(name, load_engines(folder), groups) for name, folder in saved.items()]
        for engine in (engine for question in questions for engine in question.engines):
            self._apply_flags(engine)
        if self.gold:
            self._add_gold(questions)
        for question in questions:
            for engine in question.engines:
                settle(engine)
        return questions

    def _apply_flags(self, engine: Engine) -> None:
        """The state's own settings hold. A flag may change when an item is done, but not what was fitted."""
        if _is_typed("levels") and self.levels and not Scale(self.levels).same_levels(engine.scale):
            raise InputError(f"the state in {self.state} has the levels {engine.scale}; leave out --levels")
        if _is_typed("model") and self.model != engine.model_name:
            raise InputError(
                f"the state in {self.state} has the model {engine.model_name}; leave out --model"
            )
        engine.stopping = Stopping(
            self.target if _is_typed("target") else engine.stopping.target,
            self.max_ratings if _is_typed("max_ratings") else engine.stopping.max_ratings,
        )

    def _add_gold(self, questions: list[Question]) -> None:
        """It is added in memory only, since a daemon may be using the folder."""
        scales = {question.name: question.engines[0].scale for question in questions}
        found = read_questions([], questions[0].engines[0].scale, self.read_options, self.gold, scales)
        if len(found) == len(scales) == 1 and "" in (*found, *scales):  # only one side names its question
            found = dict(zip(scales, found.values(), strict=True))
        if "" in scales and len(found) > 1:
            raise InputError(
                f"the gold has the questions {listing(list(found))}, and the state in {self.state} is one "
                "question's; say which, with --where question=NAME"
            )
        if found.keys() - scales.keys():
            raise InputError(
                f"the state in {self.state} has the questions {listing(list(scales))}; the gold needs a question "
                "column that holds only those"
            )
        gold, summary = gold_of(found)
        say(summary)
        for question in questions:
            if question.name in gold and (unrated := _deal_out(gold[question.name], question.engines)):
                say_of(question.name, f"Warning: {unrated} gold item(s) are frozen or not in the state.")


def _deal_out(gold: Events, engines: list[Engine]) -> int:
    """Give each partition the gold of its own items. Returns how many rows found none."""
    is_left = np.ones(len(gold), bool)
    for engine in engines:
        is_own = is_left & engine.state.are_listed(gold.item)
        engine.apply(gold.take(is_own))
        is_left &= ~is_own
    return int(is_left.sum())


def _is_typed(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) == ParameterSource.COMMANDLINE


def source(command: Callable[..., Any]) -> Callable[..., Any]:
    """Decorator that adds the files, `--state` and the flags for a fit, and passes them as one `source`."""

    @click.argument("files", nargs=-1, type=reading.FILE, metavar="[FILE...]")
    @options.setting(
        "--state",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="Read this state folder in place of files. Nothing is written there.",
    )
    @gold_files
    @options.levels(required=False)
    @options.model
    @reading.read_options
    @functools.wraps(command)
    def with_source(dont_know: tuple[str, ...], **arguments: Any) -> Any:
        given = Source(**{name: arguments.pop(name) for name in Source.__dataclass_fields__})
        if (given.files and _is_typed("state")) or not (given.files or given.state):
            raise click.UsageError("give either files of ratings or --state DIR")
        # A daemon's config file names its state, and may be given for the sake of its other settings.
        return command(source=replace(given, state=None) if given.files else given, **arguments)

    return with_source


#: Decorator that adds `--by`, for `Source.load`.
by = click.option(
    "--by",
    metavar="COLUMN",
    help="The column or path of each item's group, such as its system. With --state, a file of item,group.",
)
