"""Waiting for the broker, in a way that the one who waits can end."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from streamrasch.daemon.clock import Clock
from streamrasch.kafka.ports import retry

T = TypeVar("T")


@dataclass(frozen=True)
class Waiter:
    clock: Clock
    #: Called again and again during a wait, with the seconds that it has lasted. It raises to end the wait.
    check: Callable[[float], None]

    def until(self, done: Callable[[], bool]) -> None:
        """`done` must itself wait for a moment before it answers False."""
        began = self.clock.now()
        while not done():
            self.check(self.clock.now() - began)

    def retry(self, ask: Callable[[], T]) -> T:
        """For opening a client, which on a slow link takes longer than one call may."""
        began = self.clock.now()

        def pause(seconds: float) -> None:
            self.check(self.clock.now() - began)
            self.clock.sleep(seconds)

        return retry(ask, math.inf, pause)
