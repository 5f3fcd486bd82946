"""What the commands on files have in common: their flags, the checks on their outputs, and the fit."""

import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from streamrasch import checks, records
from streamrasch.cli import options
from streamrasch.cli.logs import about, say
from streamrasch.core.errors import InputError
from streamrasch.core.events import Events
from streamrasch.core.scale import Scale
from streamrasch.engine import compiling_on_two_cores
from streamrasch.io import Ratings, check_output, read_questions
from streamrasch.io.names import listing
from streamrasch.io.options import DATES, WIDE, ReadOptions
from streamrasch.io.predictions import predictions_for, read_prediction_table
from streamrasch.io.progress import progress
from streamrasch.jit import on_first_compile
from streamrasch.job import Job
from streamrasch.settings import Settings

STDOUT = Path("-")
#: A file to read. click does not check it, so that the reader can report a missing file like any other fault.
FILE = click.Path(allow_dash=True, readable=False)

_FILE_FLAGS: dict[str, dict[str, Any]] = {
    "wide": {
        "type": click.Choice(WIDE, False),
        "help": "It is a wide table, and these are its rows; `counts` has items by levels.",
    },
    "bins": {"metavar": "A,B,...", "help": "Cut numbers into levels; each point starts a new level."},
    "dates": {"type": click.Choice(DATES, False), "help": "How to read a date like 01/02/2024."},
    "sheet": {"metavar": "NAME", "help": "The sheet of a workbook."},
    "encoding": {"metavar": "NAME", "help": "The encoding of text files.  [default: UTF-8]"},
}


def read_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Decorator that adds the mapping's flags and the ones for files, and passes them as one `read_options`.

    If the command has `--dont-know`, its words are copied into the options, and also reach its settings.
    """

    @functools.wraps(command)
    def with_options(mapping: records.Mapping, **arguments: Any) -> Any:
        given = asdict(mapping) | {name: arguments.pop(name) for name in _FILE_FLAGS}
        dont_know = tuple(arguments.get("dont_know", ()))
        return command(read_options=ReadOptions(**given, dont_know=dont_know), **arguments)

    for name, attributes in reversed(_FILE_FLAGS.items()):
        click.option(f"--{name}", **attributes)(with_options)
    return options.mapping(with_options)


#: Decorator that adds `--gold`. The command gets `gold`, a tuple of paths: each round of `review` leaves a file.
gold_files = click.option(
    "--gold",
    type=FILE,
    multiple=True,
    help="A file of known truth: item,label and, if you like, sample. Repeatable.",
)


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[str | Path | None]) -> None:
    paths = list(filter(None, outputs))
    for path in paths:
        check_output(path)
    check_not_inputs(paths, inputs)


def check_not_inputs(outputs: Iterable[Path], inputs: Iterable[str | Path | None]) -> None:
    taken = {os.path.realpath(path) for path in inputs if path and path != "-"}
    for path in outputs:
        if os.path.realpath(path) in taken and path == STDOUT:
            raise InputError("standard output (-) takes only one table; name a file for the other")
        if os.path.realpath(path) in taken and (path.is_file() or not path.exists()):
            raise InputError(f"{path} is named twice; writing there would overwrite an input or a result")
        taken.add(os.path.realpath(path))


def read_files(
    files: Sequence[str], settings: Settings, read_options: ReadOptions, gold: Sequence[str] = ()
) -> dict[str, Ratings]:
    """The files' questions by name, each on the scale that `--levels` or the config file gives it."""
    own = {name: scale for name, scale in settings.scales.items() if name}
    return read_questions(files, settings.levels, read_options, gold, own)


def gold_of(questions: Mapping[str, Ratings]) -> dict[str, Events]:
    """Each question's events from the gold files. It says what became of their rows."""
    read = {name: ratings.gold() for name, ratings in questions.items() if ratings.has_gold}
    if read:
        say(next(iter(read.values()))[1])  # all questions share one summary
    return {name: events for name, (events, _) in read.items()}


def gold_for(
    scales: Mapping[str, Scale], paths: Sequence[str], read_options: ReadOptions
) -> dict[str, Ratings]:
    """Read gold files for a job that has these questions already."""
    found = read_questions([], next(iter(scales.values())), read_options, paths, scales)
    if len(found) == len(scales) == 1 and "" in (*found, *scales):  # only one side names its question
        return dict(zip(scales, found.values(), strict=True))
    if "" in scales:
        raise InputError(
            f"the gold has the questions {listing(list(found))}, and the state is one question's; "
            "say which, with --where question=NAME"
        )
    if found.keys() - scales.keys():
        raise InputError(
            f"the job has the questions {listing(list(scales))}; the gold needs a question column that holds "
            "only those"
        )
    return found


def predictions_of(
    path: str | None, scales: Mapping[str, Scale | None], read_options: ReadOptions
) -> dict[str, list[Events]]:
    """Each question's events from the file of predictions. It says what became of its rows."""
    if not path:
        return {}
    found = predictions_for(table := read_prediction_table(path, read_options), scales)
    say(table.summary)
    return found


def fit(
    questions: Mapping[str, Ratings],
    settings: Settings,
    predictions: str | None = None,
    is_settled: bool = True,
) -> Job:
    """Fit what `read_files` gives, and say what became of the rows and what is amiss with the crowd."""
    scales = {name: ratings.scale for name, ratings in questions.items()}
    predicted = predictions_of(predictions, scales, next(iter(questions.values())).options)
    with on_first_compile(_say_compiling), compiling_on_two_cores():
        job = Job.from_files(questions, settings, will_settle=is_settled)
    say(summary := next(iter(questions.values())).summary)
    if summary.counts["blank"] and summary.counts["blank"] + summary.counts["empty"] == summary.read:
        raise InputError("every answer is blank; pick another column with --label")
    warn(checks.replaced_votes(summary.counts["replaced"], summary.read))
    add_gold(job, questions, of_state=False)  # after the ratings, so that items keep their order
    add_predictions(job, predicted)
    if is_settled:
        settle(job)
    check(job)
    return job


def _say_compiling() -> None:
    if sys.stderr.isatty():  # a script's log should not depend on the cache
        say("Compiling the kernels; later runs reuse them.")


def check(job: Job, has_names: bool = True) -> None:
    """Say what is amiss with each question's crowd. A state folder does not record whether workers have names."""
    for name, engines in job.items():
        with about(name):
            warn(*checks.of_fit(engines, are_named=has_names and name not in job.unnamed))


def add_gold(job: Job, questions: Mapping[str, Ratings], of_state: bool) -> None:
    for name, gold in gold_of(questions).items():
        with about(name):
            warn(checks.unrated_gold(job.add_gold(name, gold, adds_items=not of_state), of_state))


def add_predictions(job: Job, predicted: Mapping[str, list[Events]]) -> None:
    for name, batches in predicted.items():
        n_unrated = sum(job.apply(name, events, adds_items=True) for events in batches)
        if n_unrated:
            with about(name):
                share = f"{n_unrated:,} of the {sum(map(len, batches)):,} items with a prediction"
                warn(f"{share} have no rating. If they should, are the ids spelled as in the ratings?")


def settle(job: Job) -> None:
    with progress("Settling") as show:
        job.settle(lambda: show(None))


def warn(*warnings: str | None) -> None:
    for warning in filter(None, warnings):
        say(checks.as_sentence(warning))
