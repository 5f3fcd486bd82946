"""When a shard's checkpoint is taken, and the order of its steps. That order is what makes a crash harmless."""

import logging
import math
from concurrent.futures import Future
from typing import NamedTuple, Protocol

from streamrasch.daemon.context import Context
from streamrasch.daemon.copies import CopySpace, return_freed_memory
from streamrasch.daemon.freezer import Freezer
from streamrasch.daemon.intake import Taken
from streamrasch.daemon.place import Place
from streamrasch.daemon.progress import Bookmark, Progress, capture
from streamrasch.daemon.publisher import Publisher
from streamrasch.engine import Engine
from streamrasch.errors import StreamraschError
from streamrasch.events import Op
from streamrasch.kafka.ports import DeliveryFailed, Offsets
from streamrasch.storage.checkpoint import Contents
from streamrasch.storage.folder import KEEP

log = logging.getLogger(__name__)

SOONER_AT_REST = 5  # times, so that `export` soon shows what the topic does
# After a trickle of fewer records than this fraction of the ratings, a restart would have next to nothing to
# read again. So a large state then rests this many times as long, up to a limit.
TRICKLE, LONGER_IN_A_TRICKLE, LONGEST_TRICKLE_REST_S = 0.001, 10, 30.0
# A forgotten item is in the folder until new checkpoints have replaced all that are kept. Those come at least this
# often, or in a state of more ratings than this, that much less often.
ERASING_EVERY_S, ERASING_RATINGS = 4.0, 1_000_000


class Destination(Protocol):
    """Where checkpoints go. A single daemon and a member of a group each have their own kind."""

    #: The most of the time that saving may take. A large state is saved less often than was asked.
    time_fraction: float

    def write(self, contents: Contents) -> str:
        """Runs on another thread, and returns the checkpoint's name."""

    def commit(self, name: str, publisher: Publisher) -> None:
        """Make the written checkpoint the one that a restart goes on from."""


class _Writing(NamedTuple):
    name: Future[str]
    offsets: Offsets
    began: float
    erases: bool


class Checkpointer:
    def __init__(
        self,
        context: Context,
        engine: Engine,
        place: Place,
        progress: Progress,
        publisher: Publisher,
        destination: Destination,
        shard: int,
    ) -> None:
        self._context, self._settings, self._status, self._clock = (
            context,
            context.settings,
            context.status,
            context.clock,
        )
        self._engine, self._place, self._progress, self._publisher = engine, place, progress, publisher
        self._destination, self._shard = destination, shard
        #: The offsets of the last checkpoint that counts.
        self.saved_offsets: Offsets = {}
        #: The partition and offset of each record whose reject went out before a crash, and is not sent again.
        self.sent_rejects: set[tuple[int, int]] = set()
        self.has_changes = True
        #: Why the last checkpoint could not be written, if so.
        self.failure: str | None = None
        self._n_granted = self._status.leases.n_granted  # when the last checkpoint began
        self._last_began, self._rest_s = -math.inf, 0.0
        self._writing: _Writing | None = None
        self._freezer = Freezer(context, engine, place)
        # The checkpoints still to begin, before nothing forgotten is left. The last run may not have got that far.
        self._erasures_owed = KEEP if engine.has_forgotten else 0
        self._space = CopySpace()
        self._preparing: Future | None = None

    def note(self, taken: Taken) -> None:
        """The engine has just been given these events."""
        self._freezer.note(taken)
        if (taken.events.op == Op.FORGET).any():
            self._erasures_owed = KEEP

    @property
    def has_new_leases(self) -> bool:
        return self._n_granted != self._status.leases.n_granted

    def is_due(self, at_rest: bool) -> bool:
        wait_s, rest_s = self._settings.checkpoint_every_s, self._rest_s
        if at_rest:
            wait_s /= SOONER_AT_REST if self.has_changes else 1
        elif (
            sum(self._place.offsets.values()) - sum(self.saved_offsets.values())
            < TRICKLE * self._engine.n_ratings
        ):
            rest_s = max(rest_s, min(LONGER_IN_A_TRICKLE * rest_s, LONGEST_TRICKLE_REST_S))
        wait_s = max(wait_s, rest_s)
        if self._erasures_owed:
            wait_s = min(wait_s, ERASING_EVERY_S * max(self._engine.n_ratings / ERASING_RATINGS, 1))
        return not self._writing and self._clock.now() >= self._last_began + wait_s

    def prepare(self) -> None:
        """A checkpoint is about to begin, so have the room for its copy made on another thread."""
        if self.has_changes:
            self._preparing = self._context.writer.submit(self._space.prepare, self._engine.size().bytes)

    @property
    def is_prepared(self) -> bool:
        return not self._preparing or self._preparing.done()

    def release_memory(self) -> None:
        """For a shard at rest, which may not need the room of a copy for a long time."""
        if self._preparing and not (self.has_changes or self._writing):
            self._preparing = None
            self._space.release()
            return_freed_memory()

    def begin(self, output_ends: dict[str, Bookmark], copy: bool = True) -> None:
        """Without `copy`, nothing may touch the engine until the checkpoint is finished."""
        began = self._last_began = self._clock.now()
        if not (self.has_changes or self.has_new_leases) and self._place.offsets == self.saved_offsets:
            self._status.last_checkpoint = began
            return
        # 1. The engine remembers what it has published, so that must be true before the engine is saved.
        self._publisher.confirm()
        # 2. Note where the output topics ended a moment ago. An older bookmark only means more to read back.
        self._bookmark_outputs(output_ends)
        # 3. Copy the state, its offsets and its leases at one instant.
        self._progress.input, self._progress.next_version = (
            self._place.bookmark(),
            self._publisher.next_version,
        )
        with self._status.engines.lock:
            self._freezer.freeze_old_items()
            copying = self._clock.now()  # a longer rest would not make freezing cheaper, so it is not counted
            leases, self._progress.saved_at = self._status.leases, self._clock.since_1970_ms()
            self._n_granted, self._progress.leases = (
                leases.n_granted,
                leases.to_save(self._shard, self._clock),
            )
            meta, arrays = capture(self._engine, self._progress)
            contents = meta, self._space.copy(arrays) if copy else arrays
        erases, self._erasures_owed = self._erasures_owed > 0, max(self._erasures_owed - 1, 0)
        self.has_changes = self._erasures_owed > 0
        # 4. Write it on another thread, while the loop goes on.
        name = self._context.writer.submit(self._write, contents, copying)
        self._writing = _Writing(name, dict(self._place.offsets), began, erases)

    def finish_if_written(self) -> None:
        if self._writing and self._writing.name.done():
            self._finish_or_log(self._writing)

    def save_now(self, output_ends: dict[str, Bookmark]) -> None:
        """Raises if the checkpoint cannot be written."""
        if self._writing:
            self._finish_or_log(self._writing)
        self.begin(output_ends, copy=False)
        if self._writing:
            self._finish(self._writing)
        if self._erasures_owed:
            self.save_now(output_ends)

    def close(self) -> None:
        """Wait for the writing, since whoever opens the folder next must not find it changing."""
        if self._writing:
            self._writing.name.exception()

    def _write(self, contents: Contents, began: float) -> str:
        name = self._destination.write(contents)
        if self._settings.checkpoint_every_s:
            self._rest_s = (self._clock.now() - began) / self._destination.time_fraction
        return name

    def _finish(self, writing: _Writing) -> None:
        self._writing = None
        # 5. Make it count. The offsets that the loop then commits to Kafka are only for lag monitors.
        try:
            self._destination.commit(writing.name.result(), self._publisher)
        except BaseException:
            self.has_changes = True
            raise
        self.saved_offsets, self.failure = writing.offsets, None
        self._status.checkpoints += 1
        self._status.last_checkpoint = writing.began
        return_freed_memory()
        log.debug("saved the state at offsets %s", writing.offsets)

    def _finish_or_log(self, writing: _Writing) -> None:
        if isinstance(error := writing.name.exception(), StreamraschError | OSError):
            self._writing, self.has_changes = None, True
            self._erasures_owed = min(self._erasures_owed + writing.erases, KEEP)
            self._status.checkpoint_failures += 1
            self.failure = (
                f"{error}. Until one is written, `export` and a restart have only the last checkpoint, "
                "and the ratings topic must keep all that came after it"
            )
            log.error("%s", error)
        else:
            self._finish(writing)

    def _bookmark_outputs(self, ends: dict[str, Bookmark]) -> None:
        bookmarks, place = self._progress.outputs, self._place
        self.sent_rejects = {(p, n) for p, n in self.sent_rejects if place.offsets[p] <= n < place.ends[p]}
        for topic, end in ends.items():
            if end.id != bookmarks[topic].id:
                raise DeliveryFailed(f"the topic {topic} was deleted")
            # Another restart must find the rejects of records still to be read, and the results still unmatched.
            needed = {
                self._settings.rejects: self.sent_rejects,
                self._settings.posteriors: self._publisher.guard.unmatched,
                self._settings.workers: self._publisher.guard.is_waiting,
            }
            if not needed.get(topic):
                bookmarks[topic] = end
