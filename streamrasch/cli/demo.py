"""`streamrasch demo`: a simulated crowd through the daemon's own loop, on a log in this process."""

import logging
import math
import secrets
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path

import click

from streamrasch import stats
from streamrasch.cli import options
from streamrasch.cli.demo_view import Board, showing
from streamrasch.core.events import Event, Events, Op, Sample
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Scale
from streamrasch.daemon.loop import Loop
from streamrasch.daemon.status import Busy
from streamrasch.daemon.topics import ensure_outputs
from streamrasch.engine import warm_up
from streamrasch.jit import on_first_compile
from streamrasch.kafka.memory import MemoryCluster
from streamrasch.messages.codec import unpack
from streamrasch.messages.producer import EventProducer, create_ratings_topic
from streamrasch.settings import LEASE_S, Settings
from streamrasch.stats.simulate import Panel
from streamrasch.web.assigner import Assigner

SCALE = Scale("awful,poor,fair,good,great")
SHOW_S = 15.0
BUDGET_S = 45.0  # the demo's whole running time; where compiling takes much of it, the show is shorter
WARM_UP_FRACTION = 0.02
FRAME_S = 0.1
PARTITIONS = 3
BATCH = 25  # the most items that a worker takes at once
GOLD = 60  # the items of the random sample that the expert labels
PATIENCE_S = 600.0  # the loop may be compiling


class _Run:
    """The workers, the expert and the downstream reader of a daemon that runs on another thread."""

    def __init__(self, loop: Loop, running: Future, producer: EventProducer, panel: Panel) -> None:
        self._loop, self._running, self._producer, self._panel = loop, running, producer, panel
        self.board = Board(panel, SCALE)
        self._assigner, self._turns = Assigner(loop.status, LEASE_S), cycle(panel.workers)
        self._readers = [
            (loop.cluster.source(loop.settings.posteriors), self.board.see_item),
            (loop.cluster.source(loop.settings.workers), self.board.see_worker),
        ]
        for source, _ in self._readers:
            source.assign(dict.fromkeys(range(PARTITIONS), 0))
        producer.post(Events.registrations(Ids.of(panel.items)))

    def work(self, fraction: float) -> bool:
        """Workers take turns at the queue, up to this fraction of the job. Returns whether there was any work."""
        board = self.board
        with self._loop.status.engines.borrowed(PATIENCE_S) as engines:
            board.total = board.sent + sum(engine.remaining().ratings_needed for engine in engines)
        due, before = math.ceil(fraction * board.total), board.sent
        for worker in islice(self._turns, len(self._panel.workers)):
            try:
                items = self._assigner.assign(min(max(due - board.sent, 0), BATCH), worker)
            except Busy:
                break
            if items:
                answers = self._panel.answers(worker, items, board.sent / board.total)
                self._producer.post(Events.ratings(Ids.of(items), Ids.of([worker] * len(items)), answers))
                board.see_ratings(items, answers)
            if board.sent >= due:
                break
        if not board.gold and board.sent >= 2 * len(self._panel.items):
            self._ask_the_expert()
        return board.sent > before

    def _ask_the_expert(self) -> None:
        with self._loop.status.engines.borrowed(PATIENCE_S) as engines:
            items = stats.review(engines, GOLD, "random")["item"]
        truth = self._panel.truth[self._panel.rows_of(items)].tolist()
        gold = [
            Event(Op.GOLD, item, answer=level, sample=Sample.RANDOM)
            for item, level in zip(items, truth, strict=True)
        ]
        self._producer.post(Events.of(gold))
        self.board.gold = set(items)

    def read(self) -> None:
        if self._running.done():
            self._running.result()  # raises what stopped the loop
        for source, see in self._readers:
            while records := source.poll(0, 10_000):
                for record in records:
                    see(unpack(record.value, self._loop.settings.format))

    def until_settled(self, each_frame: Callable[[], None]) -> None:
        status, caught_up_at = self._loop.status, None
        n_posted = len(self._panel.items) + self.board.sent + len(self.board.gold)
        # `idle` is set at the end of a step, so it counts only from a step that had read everything.
        while not (caught_up_at and status.last_tick > caught_up_at and status.idle):
            if not caught_up_at and status.records >= n_posted:
                caught_up_at = time.monotonic()
            time.sleep(FRAME_S)
            self.read()
            each_frame()
        self.read()


@contextmanager
def _daemon() -> Iterator[tuple[Loop, Future]]:
    with tempfile.TemporaryDirectory(prefix="streamrasch-demo-") as folder, ThreadPoolExecutor(1) as thread:
        loop, stop = Loop(MemoryCluster(), Settings(SCALE, Path(folder))), threading.Event()
        create_ratings_topic(loop.cluster, loop.settings.topic, PARTITIONS)
        ensure_outputs(loop.cluster, loop.settings, PARTITIONS)
        try:
            yield loop, thread.submit(loop.run, stop)
        finally:
            stop.set()


def _say_compiling() -> None:
    click.echo("Compiling the kernels. This can take half a minute, on the first run only.", err=True)


@click.command()
@click.option(
    "--seconds",
    type=click.IntRange(0, 86_400),
    metavar="N",
    help=f"How long the ratings take to arrive.  [default: {SHOW_S:.0f}]",
)
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Picks the crowd.")
@options.http
@options.http_write
@options.common
def demo(
    seconds: float | None, seed: int, http: tuple[str, int] | None, http_token: str | None, http_write: bool
) -> None:
    """Watch a simulated crowd take a job from its first item to its end, with no broker.

    With --http the page stays up afterwards, until Ctrl-C. To act as the expert there, add --http-write; the demo
    makes up a token if it has none.
    """
    began = time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the state folder is removed
    logging.getLogger("streamrasch.daemon").setLevel(logging.ERROR)  # its notes are for an operator
    panel = Panel(SCALE.size, n_items=1500, n_workers=30, bad_share=0.4, seed=seed)

    with on_first_compile(_say_compiling), _daemon() as (loop, running), ExitStack() as stack:
        producer = EventProducer(loop.cluster, loop.settings.topic, loop.settings.scale, loop.settings.format)
        if http:
            from streamrasch import web

            token = http_token or (secrets.token_urlsafe(9) if http_write else None)
            url = stack.enter_context(
                web.serve({"": loop.status}, http, token, web.Console({"": producer} if http_write else {}))
            )
            if token and not http_token:
                click.echo(f"The page's token is {token}", err=True)
        run = _Run(loop, running, producer, panel)
        click.echo(run.board.introduction())
        # The first few ratings go all the way through, so that compiling does not interrupt the show.
        warm_up()
        run.until_settled(lambda: None)
        run.work(WARM_UP_FRACTION)
        run.until_settled(lambda: None)
        if seconds is None:
            seconds = min(SHOW_S, max(3, BUDGET_S - (time.monotonic() - began)))
        _show(run, seconds)
        click.echo(run.board.conclusion())
        if http:
            with suppress(KeyboardInterrupt):
                click.echo(f"The page stays up at {url} until Ctrl-C.", err=True)
                while not running.done():
                    time.sleep(FRAME_S)
                running.result()


def _show(run: _Run, seconds: float) -> None:
    start = time.monotonic()
    with showing(run.board) as draw:
        while (elapsed := time.monotonic() - start) < seconds:
            run.work(WARM_UP_FRACTION + (1 - WARM_UP_FRACTION) * elapsed / seconds)
            time.sleep(FRAME_S)
            run.read()
            draw()
        while True:
            while run.work(1):
                run.read()
                draw()
            run.until_settled(draw)
            if not run.work(1):  # settling may open an item again
                break
