"""Puts the page's events on the ratings topic. They reach the engines from there, so a replay has them too."""

import threading
import time

from streamrasch.daemon.engines import Busy
from streamrasch.errors import StreamraschError
from streamrasch.events import Events
from streamrasch.kafka.ports import Cluster, Sink, Unavailable
from streamrasch.messages.encoding import encode_events
from streamrasch.settings import Settings

CONFIRM_WITHIN_S = 5.0


class Poster:
    """Threads may share one, and take turns."""

    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        self._cluster, self._settings = cluster, settings
        self.scale = settings.scale
        self._lock = threading.Lock()
        self._sink: Sink | None = None  # opened on first use, and again after a failure

    def post(self, events: Events) -> None:
        """Returns once the broker has them all. Raises `Unavailable` or `Busy`."""
        settings, deadline = self._settings, time.monotonic() + CONFIRM_WITHIN_S
        if not self._lock.acquire(timeout=CONFIRM_WITHIN_S):
            raise Busy("earlier events are waiting for the broker, and these were not sent; try again")
        try:
            self._sink = self._sink or self._cluster.sink()
            self._sink.send(settings.topic, *encode_events(events, settings.scale, settings.format))
            if not self._sink.flush(max(deadline - time.monotonic(), 1)):
                raise Unavailable("the broker has not answered")
        except StreamraschError as error:
            self._drop_sink()  # or what it still holds could arrive long after the caller was told otherwise
            raise Unavailable(f"{error}. Some events may have arrived; sending them again is safe") from None
        finally:
            self._lock.release()

    def close(self) -> None:
        with self._lock:
            self._drop_sink()

    def _drop_sink(self) -> None:
        if self._sink:
            self._sink.close()
        self._sink = None
