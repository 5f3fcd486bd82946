"""`streamrasch run`: the daemon."""

import logging
import os
import signal
import sys
import threading
import time
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamrasch import defaults
from streamrasch.cli import carrying, options
from streamrasch.errors import InputError
from streamrasch.kafka.settings import KafkaSettings

if TYPE_CHECKING:
    from streamrasch.events import Events
    from streamrasch.scale import Scale

log = logging.getLogger(__name__)

STOP_WITHIN_S = 9.0

gold_option = click.option(
    "--gold",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A file of known truth: item,label and, if you like, sample.",
)


@click.command()
@options.levels()
@options.state
@options.kafka
@options.out_prefix
@options.message_format
@options.model
@gold_option
@carrying.workers_from
@options.setting(
    "--horizon", type=options.DURATION, help="Freeze items with no event for this long, in event time."
)
@options.setting("--group", metavar="NAME", help="Share the topic's partitions with other daemons.")
@options.setting(
    "--checkpoint-every",
    type=options.DURATION,
    default="5s",
    help="The time between checkpoints while ratings come. A large state is saved less often.",
)
@click.option(
    "--resume-from-earliest",
    is_flag=True,
    help="Go on with the records that are left where some are lost, and replace the results under --out-prefix "
    "even if they rest on more, or another daemon has taken over.",
)
@options.http
@options.http_write
@options.setting("--item-url", metavar="TEMPLATE", help="Where an item can be seen, with {item} for its id.")
@options.setting(
    "--lease",
    type=options.DURATION,
    default=f"{defaults.LEASE_S // 60}m",
    help="How long /api/assign holds an item for a worker.",
)
@options.common
def run(
    levels: str | list[str],
    dont_know: tuple[str, ...],
    kafka: KafkaSettings,
    message_format: str,
    gold: Path | None,
    horizon: int | None,
    group: str | None,
    checkpoint_every: int,
    http: tuple[str, int] | None,
    http_token: str | None,
    http_write: bool,
    item_url: str | None,
    lease: int,
    **settings: Any,
) -> None:
    """Read the ratings topic and publish posteriors, until SIGTERM or Ctrl-C.

    It goes on from the last checkpoint in --state, and waits for a broker or topic that is not there yet.
    """
    if http_write and not http:
        raise InputError("--http-write needs --http, and a token")
    stop = stop_on_signals()  # before the imports, which take a while

    from streamrasch.daemon.loop import Loop
    from streamrasch.engine.warm_up import warm_up
    from streamrasch.kafka.connect import connect
    from streamrasch.messages.sending import EventProducer
    from streamrasch.scale import Scale
    from streamrasch.settings import Settings

    # The Kafka client's threads need the GIL for every fetch and send, and by default wait 5 ms for it.
    sys.setswitchinterval(0.0005)
    scale = Scale(levels, dont_know)
    job = Settings(
        scale,
        format=message_format,
        gold=load_gold(gold, scale),
        horizon_ms=horizon,
        group=group or None,
        checkpoint_every_s=checkpoint_every / 1000,
        **settings,
    )
    with ExitStack() as stack:
        stack.enter_context(saying_when_compiling())
        cluster = stack.enter_context(closing(connect(kafka)))
        loop = Loop(cluster, job)
        if http:
            from streamrasch import web

            producer = (
                stack.enter_context(closing(EventProducer(cluster, job.topic, job.scale, job.format)))
                if http_write
                else None
            )
            console = web.Console(producer, item_url, lease / 1000)
            stack.enter_context(web.serve(loop.status, http, http_token, console))
        warm_up()
        loop.run(stop)


def saying_when_compiling() -> AbstractContextManager:
    from streamrasch.jit import on_first_compile

    return on_first_compile(
        lambda: log.info("compiling the kernels, which can take a minute; later starts reuse them")
    )


def load_gold(path: Path | None, scale: "Scale") -> "Events | None":
    if path is None:
        return None
    from streamrasch.files import read_events  # pyarrow is slow to load

    events, summary = read_events([], scale, gold=[path]).gold()
    for line in str(summary).splitlines():
        log.info("gold: %s", line.strip())
    return events


def stop_on_signals() -> threading.Event:
    stop = threading.Event()

    def stop_in_time() -> None:
        stop.set()
        time.sleep(STOP_WITHIN_S)
        # It is probably compiling, or on a slow disk. Leaving now is as safe as any crash.
        log.warning("could not stop in good time; the next start goes on from the last checkpoint")
        os._exit(0)

    for number in (signal.SIGTERM, signal.SIGINT):
        # On a thread, since the handler may have interrupted a holder of the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop_in_time, daemon=True).start())
    return stop
