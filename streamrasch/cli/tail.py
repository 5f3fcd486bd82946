"""`streamrasch tail`: an output topic as JSON lines."""

import logging
import signal
import sys
from contextlib import closing, suppress

import click

from streamrasch.cli import options
from streamrasch.core.errors import InputError, Rejected
from streamrasch.kafka.batch import Record
from streamrasch.kafka.connection import KafkaSettings, connect
from streamrasch.kafka.reading import read_topic
from streamrasch.messages.codec import pack, unpack
from streamrasch.settings import Settings

log = logging.getLogger(__name__)


@click.command()
@click.argument(
    "what", type=click.Choice(("posteriors", "workers", "estimates", "rejects")), default="posteriors"
)
@options.kafka
@options.out_prefix
@options.message_format
# This is no setting, because a config file's `question` is a path into the records.
@click.option("--question", default="", metavar="NAME", help="Which of a job's several questions to print.")
@click.option("--no-follow", is_flag=True, help="Stop at the topic's present end.")
@options.as_settings
@options.common
def tail(what: str, kafka: KafkaSettings, settings: Settings, no_follow: bool) -> None:
    """Print the posterior topic, or another output topic, as JSON lines.

    It starts at the topic's start and goes on until Ctrl-C. An item may appear many times, and its last line
    is the one that counts. An item that was erased appears as {"item": ..., "forgotten": true}.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    name, shown, skipped = f"{settings.for_question(settings.question).prefix}.{what}", 0, 0
    # With --no-follow, Ctrl-C is a failure, since the output is then incomplete.
    normal_ends = [] if no_follow else [KeyboardInterrupt]
    with suppress(*normal_ends), closing(connect(kafka)) as cluster:
        for records in read_topic(cluster, name, follow=not no_follow):
            faults = []
            for record in records:
                try:
                    sys.stdout.buffer.write(
                        _line(record, settings.format, "key" if what == "estimates" else "item")
                    )
                    shown += 1
                except Rejected as error:
                    faults.append(f"skipped partition {record.partition}, offset {record.offset}: {error}")
            sys.stdout.buffer.flush()
            skipped += len(faults)
            if skipped > shown:
                raise InputError(f"most of {name} is not {settings.format}; check --format")
            for fault in faults:
                log.warning("%s", fault)


def _line(record: Record, format: str, key: str) -> bytes:
    if record.value is None:
        return pack({key: (record.key or b"").decode(errors="replace"), "forgotten": True}, "json") + b"\n"
    fields = unpack(record.value, format)
    try:
        return pack(fields, "json") + b"\n"
    except (TypeError, ValueError):
        raise Rejected("undecodable", "the value cannot be written as JSON") from None
