"""Where a shard stands in the ratings topic, and where it may go on from."""

import logging
from collections.abc import Collection

import numpy as np

from streamrasch.daemon.context import Context
from streamrasch.daemon.progress import Bookmark, Progress
from streamrasch.errors import InputError, StreamraschError
from streamrasch.kafka.ports import Offsets, Topic, Unavailable
from streamrasch.settings import Settings

log = logging.getLogger(__name__)


class Place:
    """A shard's partitions: how far each has been read, and where each ends."""

    def __init__(self, start: Bookmark) -> None:
        self._topic_id = start.id
        self.offsets: Offsets = dict(start.offsets)
        self.ends: Offsets = dict(start.offsets)
        self._event_times: dict[int, int] = {}
        self.topic_ends: Offsets = {}  # of all partitions
        #: In a group, up to which offset and record timestamp this shard has its strays from each other partition.
        self.elsewhere: dict[int, tuple[int, int]] = {}
        #: How far those records are taken, and how far behind that is, both in offsets.
        self.strays_position = self.strays_lag = 0

    @property
    def lag(self) -> dict[int, int]:
        return {p: max(self.ends.get(p, 0) - offset, 0) for p, offset in self.offsets.items()}

    def bookmark(self) -> Bookmark:
        return Bookmark(self._topic_id, dict(self.offsets))

    def move(self, offsets: Offsets, ends: Offsets) -> None:
        """Take what these say of this shard's partitions."""
        self.topic_ends |= ends
        for partition, offset in self.offsets.items():
            self.offsets[partition] = offsets.get(partition, offset)
            self.ends[partition] = ends.get(partition, self.ends.get(partition, 0))

    def has_reached(self, ends: Offsets) -> bool:
        """Whether the shard has taken all that is its own before these ends, from whichever partition."""
        reached = {p: offset for p, (offset, _) in self.elsewhere.items()} | self.offsets
        return all(reached.get(partition, 0) >= end for partition, end in ends.items())

    def sent_times_elsewhere(self) -> list[int]:
        """How far in record time each other partition has come that may yet bring this shard records."""
        return [ts for p, (offset, ts) in self.elsewhere.items() if offset < self.topic_ends.get(p, 0)]

    def note_times(self, partitions: np.ndarray, times: np.ndarray) -> None:
        """Keep each partition's median `ts`, so that one odd time in a backlog cannot freeze other items."""
        for partition in np.unique(partitions).tolist():
            self._event_times[partition] = int(np.median(times[partitions == partition]))

    def times_of_lagging(self) -> list[int]:
        """How far in event time each partition has come that still has records to read."""
        return [self._event_times.get(partition, 0) for partition, lag in self.lag.items() if lag]


def resume(context: Context, topic: Topic, progress: Progress, partitions: Collection[int]) -> Place:
    """The place to read from, once it is sure that no record lies lost before it."""
    settings, saved = context.settings, progress.input
    starts = context.cluster.start_offsets(settings.topic)
    ends = context.cluster.end_offsets(settings.topic, committed=False)
    if not set(partitions) <= starts.keys() & ends.keys():
        raise Unavailable(f"some partitions of {settings.topic} are not ready")
    offsets = {partition: starts[partition] for partition in partitions}
    if saved is None:
        if any(offsets.values()):
            log.info(
                "older records of %s have expired; starting at the earliest that are left", settings.topic
            )
    elif progress.topic != settings.topic:
        if not settings.resume_from_earliest:
            raise InputError(
                f"the state in {settings.folder} was made from --topic {progress.topic}, not {settings.topic}. "
                "To keep it and read the other topic from its start, add --resume-from-earliest"
            )
    elif saved.id and topic.id and saved.id != topic.id:
        _go_on_or_stop(settings, f"the topic {settings.topic} was deleted and made again")
        progress.outputs = {}  # the rejects there name the old topic's offsets
    else:
        for partition in partitions:
            offset, where = saved.offsets.get(partition, 0), f"partition {partition} of {settings.topic}"
            if offset < starts[partition]:
                _go_on_or_stop(
                    settings, f"offsets {offset} to {starts[partition] - 1} of {where} expired unread"
                )
            elif offset > ends[partition]:
                _go_on_or_stop(
                    settings, f"{where} ends at {ends[partition]}, before the state's offset {offset}"
                )
            else:
                offsets[partition] = offset
    progress.topic = settings.topic
    place = Place(Bookmark(topic.id, offsets))
    place.move({}, context.cluster.end_offsets(settings.topic))
    return place


def _go_on_or_stop(settings: Settings, loss: str) -> None:
    """Records that the state never took are gone. Only the operator may decide to do without them."""
    if not settings.resume_from_earliest:
        raise StreamraschError(
            f"{loss}. To keep the state and go on from the earliest record there is, add --resume-from-earliest"
        )
    log.warning("%s; going on from the earliest record there is", loss)
