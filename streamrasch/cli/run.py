"""`streamrasch run`: the daemon."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamrasch.cli import logs, options
from streamrasch.core.errors import InputError
from streamrasch.kafka.connection import KafkaSettings
from streamrasch.settings import Settings

if TYPE_CHECKING:
    from streamrasch.daemon.loop import Loop

log = logging.getLogger(__name__)

STOP_WITHIN_S = 9.0

gold_option = click.option(
    "--gold", type=options.PATH, help="A file of known truth: item,label and, if you like, sample."
)


@click.command()
@options.levels
@options.state
@options.kafka
@options.out_prefix
@options.message_format
@options.model
@gold_option
@options.workers_from
@options.setting("--by", "--window", "--horizon", "--group", "--checkpoint-every")
@click.option(
    "--resume-from-earliest",
    is_flag=True,
    help="Go on with the records that are left where some are lost, and replace the results under --out-prefix "
    "even if they rest on more, or another daemon has taken over.",
)
@options.http
@options.http_write
@options.setting("--item-url", "--lease")
@options.as_settings
@options.common
def run(
    settings: Settings,
    kafka: KafkaSettings,
    gold: Path | None,
    http: tuple[str, int] | None,
    http_token: str | None,
    http_write: bool,
    item_url: str | None,
    lease: int,
) -> None:
    """Read the ratings topic and publish posteriors, until SIGTERM or Ctrl-C.

    It goes on from the last checkpoint in --state, and waits for a broker or topic that is not there yet. With
    no --levels, it serves each [questions.NAME] section of the config file, from the topic TOPIC.NAME.
    """
    if http_write and not http:
        raise InputError("--http-write needs --http, and a token")
    stop = stop_on_signals()  # before the imports, which take a while

    from streamrasch.daemon.loop import Loop
    from streamrasch.engine import warm_up
    from streamrasch.kafka.connection import connect
    from streamrasch.messages.producer import EventProducer

    # The Kafka client's threads need the GIL for every fetch and send, and by default wait 5 ms for it.
    sys.setswitchinterval(0.0005)
    questions = questions_of(settings, gold)
    with ExitStack() as stack:
        stack.enter_context(saying_when_compiling())
        loops = {
            name: Loop(stack.enter_context(closing(connect(kafka))), own) for name, own in questions.items()
        }
        if http:
            from streamrasch import web

            writers = {}
            for name, own in questions.items() if http_write else ():
                producer = EventProducer(loops[name].cluster, own.topic, own.scale, own.format)
                writers[name] = stack.enter_context(closing(producer))
            statuses = {name: loop.status for name, loop in loops.items()}
            posteriors = {
                name: web.PosteriorTopic(loops[name].cluster, own.posteriors, own.format)
                for name, own in questions.items()
            }
            console = web.Console(writers, item_url, lease / 1000, posteriors)
            stack.enter_context(web.serve(statuses, http, http_token, console))
        _unless_stopped(warm_up, stop)
        run_together(loops, stop)


def _unless_stopped(prepare: Callable[[], None], stop: threading.Event) -> None:
    """Compiling cannot be interrupted, and nothing has been read yet, so a stop meanwhile just ends the process."""
    is_prepared = threading.Event()

    def leave() -> None:
        if stop.wait() and not is_prepared.is_set():
            os._exit(0)

    threading.Thread(target=leave, daemon=True).start()
    prepare()
    is_prepared.set()


def questions_of(settings: Settings, gold: Path | None) -> dict[str, Settings]:
    """The settings of each question that a daemon or a replay serves, with its part of the gold file."""
    from streamrasch.job import check_folder

    questions = settings.by_question()
    check_folder(settings.folder, questions)
    if gold is None:
        return questions
    from streamrasch.cli.on_files import gold_for  # pyarrow is slow to load
    from streamrasch.io import Ratings, ReadOptions, Summary, read_item_table
    from streamrasch.io.item_tables import LABEL, SAMPLE

    if "" in questions:
        table = read_item_table([gold], ReadOptions(), (LABEL, SAMPLE), settings.scale)
        found = {"": Ratings([], table.batches, settings.scale, ReadOptions(), Summary())}
    else:
        found = gold_for({name: own.scale for name, own in questions.items()}, [str(gold)], ReadOptions())
    for name, ratings in found.items():
        events, summary = ratings.gold()
        questions[name] = replace(questions[name], gold=events)
    for line in str(summary).splitlines():  # all questions share it
        log.info("gold: %s", line.strip())
    return questions


def run_together(loops: Mapping[str, "Loop"], stop: threading.Event) -> None:
    """Each question's loop on a thread. If one fails, the others save and stop, and its failure is raised."""

    def run_one(question: str) -> None:
        with logs.about(question):
            try:
                loops[question].run(stop)
            finally:
                stop.set()

    with ThreadPoolExecutor(len(loops), "loop") as threads:
        for ended in as_completed([threads.submit(run_one, question) for question in loops]):
            ended.result()


def saying_when_compiling() -> AbstractContextManager:
    from streamrasch.jit import on_first_compile

    return on_first_compile(
        lambda: log.info("compiling the kernels, which can take a minute; later starts reuse them")
    )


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
