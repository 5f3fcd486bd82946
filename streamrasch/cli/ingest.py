"""`streamrasch ingest`: another tool's topic onto the ratings topics."""

import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import click

from streamrasch.cli import options
from streamrasch.cli.run import saying_when_compiling, stop_on_signals
from streamrasch.kafka.connection import KafkaSettings
from streamrasch.records import Mapping
from streamrasch.settings import Settings


@click.command()
@options.setting("--from-topic", "--from-format", "--schema-registry")
@options.mapping
@options.setting("--prediction")
@options.levels
@options.kafka
@options.out_prefix
@options.message_format
@options.partitions
# This is no setting, because the `group` of a shared config file is the daemons'.
@click.option(
    "--group",
    "consumer_group",
    metavar="NAME",
    help="The consumer group.  [default: streamrasch-ingest.T.TOPIC]",
)
@click.option(
    "--resume-from-earliest", is_flag=True, help="Where unread records have expired, go on with those left."
)
@click.option(
    "--no-numeric-columns",
    is_flag=True,
    help="In change events with no schema, take for text what looks like a NUMERIC in base64.",
)
@options.http
@options.as_settings
@options.common
def ingest(
    settings: Settings,
    kafka: KafkaSettings,
    mapping: Mapping,
    prediction: str | None,
    consumer_group: str | None,
    http: tuple[str, int] | None,
    http_token: str | None,
    **source: Any,
) -> None:
    """Turn the records of another tool's topic into ratings events, until SIGTERM or Ctrl-C.

    The events go to --topic, or to TOPIC.QUESTION where there are several questions. With no paths, the records
    are taken for streamrasch's own events, and are passed on keyed by item. It keeps no state, and several may
    run at once. With --levels, other answers are rejected; without, the daemon judges them.
    """
    stop = stop_on_signals()  # before the imports, which take a while

    from streamrasch.ingest.loop import Bridge
    from streamrasch.ingest.translator import Route
    from streamrasch.kafka.connection import connect

    # The Kafka client's threads need the GIL for every fetch and send, and by default wait 5 ms for it.
    sys.setswitchinterval(0.0005)
    route = Route(
        settings=settings, mapping=replace(mapping, prediction=prediction), group=consumer_group, **source
    )
    with ExitStack() as stack:
        stack.enter_context(saying_when_compiling())
        bridge = Bridge(stack.enter_context(closing(connect(kafka))), route)
        if http:
            from streamrasch import web

            stack.enter_context(web.serve({"": bridge.status}, http, http_token))
        bridge.run(stop)
