"""Daemons on threads of this process, against a real broker. They start far sooner than the command does."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from streamrasch.daemon.loop import Loop
from streamrasch.daemon.ranges import Bound, Range
from streamrasch.kafka.connection import connect
from streamrasch.settings import Settings
from tests.daemon.support import SCALE, wait_for

WHOLE = Bound()
PACE = {"checkpoint_every_s": 0.1, "quiet_after_s": 0.05, "trade_every_s": 0.02}


class Daemon:
    def __init__(self, status, running):
        self.status, self._running = status, running

    @property
    def warnings(self):
        return self.status.notices.current

    @property
    def has_stopped(self):
        return self._running.done()

    def until(self, condition):
        """Raises what the daemon did, if it stops first."""
        return wait_for(lambda: (self._running.done() and self._running.result()) or condition(), 40)

    def has_read(self, n):
        self.until(lambda: self.status.records == n and self.status.idle)


@contextmanager
def running(settings, state, topic, scale=SCALE, **changes):
    stop = threading.Event()
    with closing(connect(settings)) as cluster, ThreadPoolExecutor(1) as thread:
        loop = Loop(cluster, Settings(scale, state, topic, **PACE | changes))
        future = thread.submit(loop.run, stop)
        try:
            yield Daemon(loop.status, future)
        finally:
            stop.set()
        future.result()


def run_until_it_fails(settings, state, topic, **changes):
    with running(settings, state, topic, **changes) as daemon:
        daemon.until(lambda: False)


def replayed(settings, state, topic, start=WHOLE, **changes):
    """The engine, and the warnings."""
    with closing(connect(settings)) as cluster:
        loop = Loop(cluster, Settings(SCALE, state, topic, **changes), Range(start))
        return *loop.run(), loop.status.notices.current
