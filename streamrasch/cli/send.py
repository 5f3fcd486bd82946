"""`streamrasch send`: files onto the ratings topic."""

from contextlib import closing
from dataclasses import replace

import click

from streamrasch import checks
from streamrasch.cli import options, reading
from streamrasch.cli.logs import say
from streamrasch.errors import InputError
from streamrasch.events import Events
from streamrasch.files import read_item_table
from streamrasch.files.progress_bar import progress
from streamrasch.files.validate.rows import count_replaced
from streamrasch.kafka.settings import KafkaSettings, connect
from streamrasch.messages.sending import send_events
from streamrasch.records import question_topic
from streamrasch.scale import Scale
from streamrasch.settings import Settings

_ANY_SCALE = Scale("0..1")  # a registration has no label


@click.command()
@click.argument("files", nargs=-1, type=reading.FILE, metavar="[FILE]...")
@options.levels
@options.kafka
@options.partitions
@options.message_format
@click.option(
    "--items",
    type=reading.FILE,
    help="Register these items, which await their first rating: one id a line, or a table with a column of them.",
)
@reading.gold_files
@reading.read_options
@options.as_settings
@options.common
def send(
    files: tuple[str, ...],
    settings: Settings,
    kafka: KafkaSettings,
    partitions: int,
    items: str | None,
    gold: tuple[str, ...],
    read_options: reading.ReadOptions,
) -> None:
    """Send the ratings and other events in files to the ratings topic.

    A FILE is anything that `label` reads; - is standard input. All files are read before anything is sent, so
    wrong options send nothing. Sending a file twice counts each vote once. With --levels, other answers are
    counted and left out; without, the daemon judges them. Each of several questions goes to a topic of its
    own, TOPIC.QUESTION. With --items or --gold, no FILE is needed.
    """
    if not (files or items or gold):
        raise click.UsageError("Give a FILE to send, --items or --gold.")
    if items == "-" and "-" in (*files, *gold):
        raise InputError("standard input (-) can be read only once")
    with closing(connect(kafka)) as cluster:
        registrations = _registrations(items, read_options) if items else []
        by_topic = _read_by_topic(settings, files, read_options, gold) if files or gold else {}
        for name, (scale, batches) in (by_topic or {settings.topic: (_ANY_SCALE, [])}).items():
            with progress("Sending") as show:
                sent = send_events(
                    cluster, name, partitions, registrations + batches, scale, settings.format, show
                )
            say(f"Sent {sent:,} event{'' if sent == 1 else 's'} to the topic {name}.")


def _registrations(path: str, read_options: reading.ReadOptions) -> list[Events]:
    table = read_item_table([path], replace(read_options, label=None, where=()), columns=())
    found = [Events.registrations(batch.events.item) for batch in table.batches if len(batch.events)]
    if not found:
        raise InputError(f"{path}: it lists no items")
    for events in found:
        table.summary.accept(events)
    say(table.summary)
    return found


def _read_by_topic(
    settings: Settings, files: tuple[str, ...], read_options: reading.ReadOptions, gold: tuple[str, ...]
) -> dict[str, tuple[Scale, list[Events]]]:
    questions = reading.read_files(files, settings, replace(read_options, unordered=True), gold)
    topics = {name: question_topic(settings.topic, name) for name in questions}
    batches = {name: list(ratings) for name, ratings in questions.items()}
    if files:
        say(summary := next(iter(questions.values())).summary)
        reading.warn(checks.replaced_votes(sum(map(count_replaced, batches.values())), summary.read))
    for name, gold_events in reading.gold_of(questions).items():
        batches[name].append(gold_events)
    return {topics[name]: (ratings.scale, batches[name]) for name, ratings in questions.items()}
