"""`streamrasch send`: files onto the ratings topic."""

from collections import defaultdict
from contextlib import closing
from dataclasses import replace

import click
import numpy as np

from streamrasch import checks
from streamrasch.cli import on_files, options
from streamrasch.cli.logs import say
from streamrasch.core.errors import InputError
from streamrasch.core.events import Events
from streamrasch.core.scale import Scale
from streamrasch.io import read_item_table
from streamrasch.io.descriptions import Describer
from streamrasch.io.predictions import predictions_for, read_prediction_table
from streamrasch.io.progress import progress
from streamrasch.io.validate.rows import count_replaced
from streamrasch.kafka.connection import KafkaSettings, connect
from streamrasch.messages.producer import send_events
from streamrasch.records import question_topic
from streamrasch.settings import Settings

_ANY_SCALE = Scale("0..1")  # a registration has no label, and nor has a description


@click.command()
@click.argument("files", nargs=-1, type=on_files.FILE, metavar="[FILE]...")
@options.levels
@options.kafka
@options.partitions
@options.message_format
@click.option(
    "--items",
    type=on_files.FILE,
    help="Register these items, which await their first rating: one id a line, or a table with a column of them.",
)
@on_files.gold_files
@options.predictions
@on_files.read_options
@options.as_settings
@options.common
def send(
    files: tuple[str, ...],
    settings: Settings,
    kafka: KafkaSettings,
    partitions: int,
    items: str | None,
    gold: tuple[str, ...],
    predictions: str | None,
    read_options: on_files.ReadOptions,
) -> None:
    """Send the ratings and other events in files to the ratings topic.

    A FILE is anything that `label` reads; - is standard input. All files are read before anything is sent, so
    wrong options send nothing. Sending a file twice counts each vote once. With --levels, other answers are
    counted and left out; without, the daemon judges them. Each of several questions goes to a topic of its
    own, TOPIC.QUESTION. With --items, --gold or --predictions, no FILE is needed.
    """
    if not (files or items or gold or predictions):
        raise click.UsageError("Give a FILE to send, --items, --gold or --predictions.")
    if [items, predictions, *files, *gold].count("-") > 1:
        raise InputError("standard input (-) can be read only once")
    with closing(connect(kafka)) as cluster:
        registrations = _registrations(items, read_options) if items else []
        by_topic = _read_by_topic(settings, files, read_options, gold, predictions)
        for name, (scale, batches) in (by_topic or {settings.topic: (_ANY_SCALE, [])}).items():
            with progress("Sending") as show:
                sent = send_events(
                    cluster, name, partitions, registrations + batches, scale, settings.format, show
                )
            say(f"Sent {sent:,} event{'' if sent == 1 else 's'} to the topic {name}.")


def _registrations(path: str, read_options: on_files.ReadOptions) -> list[Events]:
    table = read_item_table([path], replace(read_options, label=None, where=()), columns=())
    describer = Describer(read_options)
    found = [describer.described(batch, np.ones(len(batch.lines), bool)) for batch in table.batches]
    if not any(found):
        raise InputError(f"{path}: it lists no items")
    table.summary.notes += describer.warnings()
    say(table.summary)
    return found


def _read_by_topic(
    settings: Settings,
    files: tuple[str, ...],
    read_options: on_files.ReadOptions,
    gold: tuple[str, ...],
    predictions: str | None,
) -> dict[str, tuple[Scale, list[Events]]]:
    read_options = replace(read_options, unordered=True)
    questions = on_files.read_files(files, settings, read_options, gold) if files or gold else {}
    batches = defaultdict(list, {name: list(ratings) for name, ratings in questions.items()})
    if files:
        say(summary := next(iter(questions.values())).summary)
        on_files.warn(checks.replaced_votes(sum(map(count_replaced, batches.values())), summary.read))
    for name, gold_events in on_files.gold_of(questions).items():
        batches[name].append(gold_events)
    if predictions:
        table = read_prediction_table(predictions, read_options)
        given = {name: ratings.given_scale for name, ratings in questions.items()}
        # With no ratings, the questions are the table's, or else those that a daemon would serve.
        names = given if files else table.questions or ([""] if settings.levels else settings.question_levels)
        scales = {name: given.get(name) or settings.for_question(name).levels for name in names or [""]}
        for name, predicted in predictions_for(table, scales).items():
            batches[name] += predicted
        say(table.summary)
    answered = {name: ratings.scale for name, ratings in questions.items()}
    return {
        question_topic(settings.topic, name): (answered.get(name, _ANY_SCALE), own)
        for name, own in batches.items()
    }
