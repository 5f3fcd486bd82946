"""When a shard's checkpoint is taken, the order of its steps, and restoring from one.

That order, in `Checkpointer._save`, is what makes a crash harmless.
"""

import ctypes
import hashlib
import json
import logging
import math
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Protocol

import msgspec
import numpy as np

from streamrasch import checks
from streamrasch.core.errors import InputError, StreamraschError
from streamrasch.core.events import Event, Events, Op
from streamrasch.daemon.context import Context
from streamrasch.daemon.horizon import Freezer
from streamrasch.daemon.offsets import CheckpointMeta, ShardOffsets
from streamrasch.daemon.publisher import Publisher
from streamrasch.daemon.topics import TopicPosition
from streamrasch.engine import Engine, Snapshot, hash_ids
from streamrasch.job import new_engine
from streamrasch.settings import Settings
from streamrasch.storage.checkpoint import Contents
from streamrasch.storage.folder import KEEP, StateFolder

log = logging.getLogger(__name__)

SOONER_AT_REST = 5  # times, so that `export` soon shows what the topic does
# Reading records again is cheap, and writing a large state is not. So while records come, a checkpoint waits one
# interval for each BYTES_FOR_AN_INTERVAL of state. It does not wait once the unsaved records number WORTH_SAVING of
# the ratings, nor with new leases, which cannot be read again.
BYTES_FOR_AN_INTERVAL, LONGEST_WAIT_S, WORTH_SAVING = 10_000_000, 300.0, 0.1
# A forgotten item is in the folder until new checkpoints have replaced all that are kept. Those come at least this
# often, or in a state of more ratings than this, that much less often.
ERASING_EVERY_S, ERASING_RATINGS = 4.0, 1_000_000
_ALIGNMENT = 64  # bytes
_LEAST_ROOM, _NEW_ROOM, _MOST_ROOM = 1.05, 1.25, 1.5  # times the state's size


class Restored(NamedTuple):
    engine: Engine
    meta: CheckpointMeta


def restore(contents: Contents | None, settings: Settings) -> Restored:
    """The saved state, or else a new one, under these settings."""
    saved, meta = contents[0] if contents else {}, CheckpointMeta(settings.topic)
    engine = Engine.restore(Snapshot(saved["engine"], contents[1])) if contents else new_engine(settings)
    if difference := engine.settings.fit_differs(settings):
        raise made_otherwise(settings, difference)
    # What a `Labeler` saved may seed a daemon on any topic.
    if "stream" in saved and ("labeler" not in saved or saved["stream"]["topic"] == settings.topic):
        try:
            meta = msgspec.convert(saved["stream"], CheckpointMeta, str_keys=True)
        except msgspec.ValidationError as error:
            raise InputError(
                f"the saved state holds what this release does not know ({error}); upgrade streamrasch"
            ) from None
    limits = settings.target, settings.max_ratings
    if (engine.settings.target, engine.settings.max_ratings) != limits or meta.format != settings.format:
        engine.set_limits(*limits)
        engine.item_feed.republish_all()
    engine.set_window(settings.window_ms)
    if (gold := settings.gold) is not None:
        rows = json.dumps([gold.item.texts(), gold.answer.tolist(), gold.sample.tolist()])
        if (digest := hashlib.sha256(rows.encode()).hexdigest()) != meta.gold:
            items = hash_ids(gold.item)
            # The file's gold is given the time 0, so that any gold or forget event on the topic overrules the file.
            _take_gold_back(engine, np.setdiff1d(np.array(meta.gold_items, np.uint64), items))
            engine.apply(replace(gold, ts=np.zeros(len(gold), np.int64)))
            meta.gold, meta.gold_items = digest, items.tolist()
        if warning := checks.gold_ignored([engine]):
            log.warning("%s", warning)
    return Restored(engine, meta)


def _take_gold_back(engine: Engine, hashes: np.ndarray) -> None:
    """That of the rows which have left the gold file."""
    if len(hashes):
        ids = engine.item_ids.take(engine.item_rows())
        gone = ids.take(np.flatnonzero(np.isin(hash_ids(ids), hashes)))
        engine.apply(Events.of([Event(Op.GOLD, item, ts=0) for item in gone.texts()]))


def made_otherwise(settings: Settings, difference: str) -> InputError:
    return InputError(
        f"the state in {settings.folder} was made with {difference}; "
        "give the same, or replay the topic into a new folder"
    )


class Destination(Protocol):
    """Where checkpoints go: an `OwnFolder`, or in a group a `PartitionFolder`."""

    #: The most of the time that saving may take. A large state is saved less often than was asked.
    time_fraction: float

    def write(self, contents: Contents) -> str:
        """Runs on another thread, and returns the checkpoint's name."""

    def commit(self, name: str, publisher: Publisher) -> None:
        """Make the written checkpoint the one that a restart goes on from."""


class OwnFolder(StateFolder):
    """A folder that one process holds alone."""

    time_fraction = 0.1

    def write(self, contents: Contents) -> str:
        return self.save(*contents)

    def commit(self, name: str, publisher: Publisher) -> None:
        """It counts as soon as it is on disk."""


class Checkpointer:
    def __init__(
        self,
        context: Context,
        restored: Restored,
        offsets: ShardOffsets,
        freezer: Freezer,
        publisher: Publisher,
        destination: Destination,
        shard: int,
    ) -> None:
        self._context, self._status, self._clock = context, context.status, context.clock
        self._engine, self._restored = restored
        self._offsets, self._freezer, self._publisher = offsets, freezer, publisher
        self._destination, self._shard = destination, shard
        self._status.leases.restore(shard, restored.meta.leases, self._clock)
        #: Why the last checkpoint could not be written, if so.
        self.failure: str | None = None
        # How things stood when the last checkpoint began.
        self._saved_revision: tuple | None = None
        self._n_granted = self._status.leases.n_granted
        self._last_began, self._n_bytes = -math.inf, 0
        # How long the last checkpoint took, and how long it would take on an idle machine. They can be far apart,
        # since the writing thread has a low priority.
        self._took_s = self._unhindered_s = 0.0
        # The checkpoints still to be written, before nothing forgotten is left. The last run may not have got that far.
        self._erasures_owed = KEEP if self._engine.has_forgotten else 0
        self._space = _CopySpace()
        self._room: Future | None = None  # for the copy of a checkpoint that is due
        self._writing: tuple[Future, Iterator] | None = None  # and the steps that are left

    def note_forget(self) -> None:
        self._erasures_owed = KEEP

    @property
    def has_changes(self) -> bool:
        return self._erasures_owed > 0 or self._revision() != self._saved_revision

    @property
    def has_new_leases(self) -> bool:
        return self._n_granted != self._status.leases.n_granted

    @property
    def is_prepared(self) -> bool:
        return self._room is not None and self._room.done()

    def prepare_if_due(self, at_rest: bool) -> None:
        """Have the room for the copy made on another thread. A shard at rest may not need that for a long time."""
        if self._room or self._writing:
            return
        if at_rest and not self.has_changes:
            self._space.release()
        if self._clock.now() >= self._last_began + self._interval_s(at_rest):
            if self._is_saved:
                self._last_began = self._status.last_checkpoint = self._clock.now()
            else:
                self._n_bytes = self._engine.size().bytes
                self._room = self._context.writer.submit(self._space.prepare, self._n_bytes)

    def begin_if_prepared(self, output_ends: dict[str, TopicPosition]) -> None:
        if self.is_prepared:
            steps, self._room = self._save(output_ends, in_background=True), None
            self._writing = next(steps), steps

    def finish(self, wait: bool = False) -> None:
        if self._writing and (wait or self._writing[0].done()):
            (_, steps), self._writing = self._writing, None
            next(steps, None)

    def save_now(self, output_ends: dict[str, TopicPosition]) -> None:
        """Raises if the checkpoint cannot be written."""
        self.finish(wait=True)
        # Not until all is saved, since the page may go on granting leases for ever.
        for _ in range(0 if self._is_saved else max(self._erasures_owed, 1)):
            for _ in self._save(output_ends, in_background=False):
                pass

    def close(self) -> None:
        """Wait for the writing, since whoever opens the folder next must not find it changing."""
        if self._writing:
            self._writing[0].exception()

    def _save(self, output_ends: dict[str, TopicPosition], in_background: bool) -> Iterator[Future]:
        """It yields once, while the file is being written."""
        settings, offsets, publisher = self._context.settings, self._offsets, self._publisher
        began = self._last_began = self._clock.now()
        # 1. The engine remembers what it has published, so that must be true before the engine is saved.
        publisher.confirm()
        # 2. Note where the output topics ended a moment ago. An older position only means more to read back.
        outputs = publisher.known_until(output_ends, offsets)
        self._freezer.begin()
        # 3. Copy the state, its offsets and its leases at one instant.
        with self._status.engines.lock:
            copying = self._clock.now()  # a longer rest would not make freezing cheaper, so it is not counted
            position, (fit, arrays) = offsets.position(), self._engine.snapshot(copy=False)
            meta = CheckpointMeta(
                settings.topic,
                input=position,
                outputs=outputs,
                estimates=sorted(publisher.estimates_there) if self._shard == 0 else [],
                next_version=publisher.next_version,
                format=settings.format,
                gold=self._restored.gold,
                gold_items=self._restored.gold_items,
                leases=self._status.leases.to_save(self._shard, self._clock),
                saved_at=self._clock.since_1970_ms(),
                relay=offsets.relay,
                is_superseded=publisher.is_superseded,
            )
            header = {"engine": fit, "stream": msgspec.to_builtins(meta)}
            contents = header, self._space.copy(arrays) if in_background else arrays
            self._saved_revision, self._n_granted = self._revision(), self._status.leases.n_granted
        erases, self._erasures_owed = self._erasures_owed > 0, max(self._erasures_owed - 1, 0)
        # 4. Write it on another thread, while the loop goes on.
        yield (written := self._context.writer.submit(self._write, contents, copying, self._clock.now()))
        if in_background and isinstance(error := written.exception(), StreamraschError | OSError):
            self._saved_revision, self._erasures_owed = None, min(self._erasures_owed + erases, KEEP)
            self._status.checkpoint_failures += 1
            self.failure = (
                f"{error}. Until one is written, `export` and a restart have only the last checkpoint, "
                "and the ratings topic must keep all that came after it"
            )
            log.error("%s", error)
            return
        # 5. Make it count. The offsets that are then committed to Kafka are only for lag monitors.
        self._destination.commit(written.result(), publisher)
        offsets.saved, self.failure = position.offsets, None
        self._status.checkpoints += 1
        self._status.last_checkpoint = began
        _return_freed_memory()
        log.debug("saved the state at offsets %s", offsets.saved)

    def _write(self, contents: Contents, began: float, copied: float) -> str:
        clock = self._clock
        before = clock.now() - clock.waited_for_a_core()
        name = self._destination.write(contents)
        if self._context.settings.checkpoint_every_s:
            self._took_s = clock.now() - began
            self._unhindered_s = (copied - began) + (clock.now() - clock.waited_for_a_core() - before)
        return name

    def _revision(self) -> tuple:
        """It changes with the engine's input, with what was published, and with the strays that were read."""
        relay = self._offsets.relay
        return self._engine.revision, self._publisher.revision, relay and relay.offset

    @property
    def _is_saved(self) -> bool:
        return not (self.has_changes or self.has_new_leases) and self._offsets.read == self._offsets.saved

    def _interval_s(self, at_rest: bool) -> float:
        wait_s, n_ratings = self._context.settings.checkpoint_every_s, self._engine.n_ratings
        n_unsaved = sum(self._offsets.read.values()) - sum(self._offsets.saved.values())
        if at_rest:
            wait_s /= SOONER_AT_REST if self.has_changes else 1
        elif n_unsaved < WORTH_SAVING * n_ratings and not (self.has_new_leases or self.failure):
            wait_s = max(wait_s, min(wait_s * self._n_bytes / BYTES_FOR_AN_INTERVAL, LONGEST_WAIT_S))
        erasing_s = ERASING_EVERY_S * max(n_ratings / ERASING_RATINGS, 1) if self._erasures_owed else math.inf
        rest_s = (self._unhindered_s if at_rest else self._took_s) / self._destination.time_fraction
        return min(max(wait_s, rest_s), erasing_s)


class _CopySpace:
    """Memory that is used for one copy after another.

    The loop stands still during a copy, and most of that time would go to the system's handing over new pages.
    """

    def __init__(self) -> None:
        self._bytes = np.empty(0, np.uint8)

    def prepare(self, size: int) -> None:
        """Make room for a state that has this many bytes now, and grows. Any thread may do this."""
        if not _LEAST_ROOM * size <= len(self._bytes) <= _MOST_ROOM * size:
            self._bytes = np.empty(0, np.uint8)  # so that the old and the new are never held together
            self._bytes = np.ones(int(size * _NEW_ROOM), np.uint8)

    def copy(self, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The result holds until the next call."""
        copies, start = {}, 0
        for name, array in arrays.items():
            room = self._bytes[start : start + array.nbytes]
            room = room if len(room) == array.nbytes else np.empty(array.nbytes, np.uint8)
            room[:] = array.reshape(-1).view(np.uint8)  # as bytes, since numpy copies records field by field
            copies[name] = room.view(array.dtype).reshape(array.shape)
            start += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
        return copies

    def release(self) -> None:
        if len(self._bytes):
            self._bytes = np.empty(0, np.uint8)
            _return_freed_memory()


def _return_freed_memory() -> None:
    """glibc would keep the room of copies, and of frozen items. Other systems lack this call."""
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)
