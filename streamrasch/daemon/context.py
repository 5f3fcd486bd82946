"""What all parts of one loop have in common, and how they wait for the broker."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import TypeVar

from streamrasch.core.clock import Clock
from streamrasch.daemon.scheduler import Traffic
from streamrasch.daemon.status import Status
from streamrasch.kafka.ports import Cluster, retry
from streamrasch.settings import Settings

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    settings: Settings
    cluster: Cluster
    status: Status
    #: Asks the broker the questions that the loop must not wait for.
    fetcher: Executor
    #: Runs the writing of checkpoints.
    writer: Executor
    #: Called again and again during a wait for the broker, with the seconds that it has lasted. It raises to end it.
    on_wait: Callable[[float], None]
    #: False in a replay, which keeps the clock out of its results, so that it gives the same each time.
    is_live: bool = True
    traffic: Traffic = field(default_factory=Traffic)
    #: The publishers whose states have yet to match the results that they found on the topics.
    unproven: set[object] = field(default_factory=set)

    @property
    def clock(self) -> Clock:
        return self.status.clock

    @property
    def outputs(self) -> tuple[str, ...]:
        """The topics that are published to. A replay has none, unless it is given a prefix."""
        return self.settings.outputs if self.is_live or self.settings.out_prefix else ()

    def wait_until(self, is_done: Callable[[], bool]) -> None:
        """`is_done` must itself wait for a moment before it answers False."""
        began = self.clock.now()
        while not is_done():
            self.on_wait(self.clock.now() - began)

    def retry(self, ask: Callable[[], T]) -> T:
        """For opening a client, which on a slow link takes longer than one call may."""
        began = self.clock.now()

        def pause(seconds: float) -> None:
            self.on_wait(self.clock.now() - began)
            self.clock.sleep(seconds)

        return retry(ask, math.inf, pause)
