"""The time, as the daemon's loop sees it. Tests pass in a clock of their own, and so never have to sleep."""

import threading
import time
from pathlib import Path


class Clock:
    def now(self) -> float:
        """Seconds from some fixed moment. It never goes back."""
        return time.monotonic()

    def since_1970_us(self) -> int:
        return time.time_ns() // 1000

    def since_1970_ms(self) -> int:
        return self.since_1970_us() // 1000

    def waited_for_a_core(self) -> float:
        """The seconds in which this thread could have run, but others did. Only Linux tells."""
        try:
            return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
        except OSError:
            return 0.0

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def wait(self, stop: threading.Event, seconds: float) -> None:
        """Like `sleep`, but it ends as soon as `stop` is set."""
        stop.wait(seconds)
