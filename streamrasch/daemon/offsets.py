"""Where a shard stands in the ratings topic, what a checkpoint keeps of that, and where it may go on from."""

import logging
from collections.abc import Collection
from contextlib import closing

import msgspec

from streamrasch.core.errors import InputError, StreamraschError
from streamrasch.daemon.context import Context
from streamrasch.daemon.topics import TopicPosition
from streamrasch.kafka import retention
from streamrasch.kafka.ports import Offsets, Topic, Unavailable
from streamrasch.kafka.reading import read_between
from streamrasch.settings import Settings

log = logging.getLogger(__name__)


class Relay(msgspec.Struct):
    """How far a group's shard has come with strays, as `group/strays.py` calls them.

    A stray's number is its offset in the ratings topic, plus its sender's `base`.
    """

    topic_id: str  # of the topic that carries them, in which the shard has read up to `offset`
    offset: int
    sent: list[int]  # for each partition, the number after the last stray that was sent to it
    taken: list[int]  # and after the last that was taken from it
    base: int = 0


class CheckpointMeta(msgspec.Struct, forbid_unknown_fields=True):
    """What a checkpoint holds beside the engine: where the topics stood when that was saved."""

    topic: str
    #: The engine has taken exactly the records before this. None in a fresh state.
    input: TopicPosition | None = None
    #: By topic. The engine knows what was published before these; a crash may leave more after them.
    outputs: dict[str, TopicPosition] = {}
    #: The keys that the estimates topic then held, so that a group which goes can be given its tombstone.
    estimates: list[str] = []
    next_version: int = 1
    format: str = ""
    gold: str = ""  # a hash of the gold file's rows
    gold_items: list[int] = []  # the hashes of its items
    #: The hashes of each lease's item and worker, and its end in milliseconds since 1970.
    leases: list[list[int]] = []
    saved_at: int = 0  # in milliseconds since 1970
    relay: Relay | None = None
    #: Another writer took `outputs` over while this state was publishing there.
    is_superseded: bool = False


class ShardOffsets:
    """All of one shard's offsets, by partition."""

    def __init__(self, start: TopicPosition) -> None:
        self.topic_id = start.id
        #: The engine has taken exactly the records before these. The shard covers these partitions.
        self.read = dict(start.offsets)
        #: Those of the last checkpoint that counts.
        self.saved: dict[int, int] = {}
        #: Of all partitions, as the broker last told.
        self.ends: dict[int, int] = {}
        # The rest is for a group, where other partitions send records on to this shard.
        self.relay: Relay | None = None
        #: Up to which offset and record timestamp it has all that each other partition holds for it.
        self.elsewhere: dict[int, tuple[int, int]] = {}
        self.strays_lag = 0

    @property
    def lag(self) -> dict[int, int]:
        return {p: max(self.ends.get(p, 0) - offset, 0) for p, offset in self.read.items()}

    @property
    def total_lag(self) -> int:
        return sum(self.lag.values()) + self.strays_lag

    @property
    def total_read(self) -> int:
        return sum(self.read.values()) + (sum(self.relay.taken) if self.relay else 0)

    def position(self) -> TopicPosition:
        return TopicPosition(self.topic_id, dict(self.read))

    def advance(self, positions: dict[int, int], ends: dict[int, int]) -> None:
        self.read = {p: positions.get(p, offset) for p, offset in self.read.items()}
        self.ends |= ends

    @property
    def reached(self) -> dict[int, int]:
        """The shard has taken all that is its own before these, from whichever partition."""
        return {p: offset for p, (offset, _) in self.elsewhere.items()} | self.read

    def have_reached(self, ends: dict[int, int]) -> bool:
        reached = self.reached
        return all(reached.get(partition, 0) >= end for partition, end in ends.items())

    def sent_times_elsewhere(self) -> list[int]:
        """How far in record time each other partition has come that may yet bring this shard records."""
        return [ts for p, (offset, ts) in self.elsewhere.items() if offset < self.ends.get(p, 0)]


def resume(context: Context, topic: Topic, meta: CheckpointMeta, partitions: Collection[int]) -> ShardOffsets:
    """The offsets to read from, once it is sure that no record lies lost before them."""
    settings, saved, name = context.settings, meta.input, context.settings.topic
    starts, ends = context.cluster.start_offsets(name), context.cluster.end_offsets(name, committed=False)
    if not set(partitions) <= starts.keys() & ends.keys():
        raise Unavailable(f"some partitions of {name} are not ready")
    offsets = ShardOffsets(
        TopicPosition(topic.id, {partition: starts[partition] for partition in partitions})
    )
    if saved is None:
        if any(offsets.read.values()):
            log.info("older records of %s have expired; starting at the earliest that are left", name)
    elif meta.topic != name:
        if not settings.resume_from_earliest:
            raise InputError(
                f"the state in {settings.folder} was made from --topic {meta.topic}, not {name}. "
                "To keep it and read the other topic from its start, add --resume-from-earliest"
            )
    elif saved.id and topic.id and saved.id != topic.id:
        _go_on_or_stop(settings, f"the topic {name} was deleted and made again")
        meta.outputs = {}  # the rejects there name the old topic's offsets
    else:
        for p in partitions:
            offset, where = saved.offsets.get(p, 0), f"partition {p} of {name}"
            if offset < starts[p]:
                _go_on_or_stop(settings, f"offsets {offset} to {starts[p] - 1} of {where} expired unread")
            elif offset > ends[p]:
                _go_on_or_stop(settings, f"{where} ends at {ends[p]}, before the state's offset {offset}")
            else:
                offsets.read[p] = offset
    offsets.ends = context.cluster.end_offsets(name)
    stop_if_compacted(context, offsets.read, offsets.ends)
    return offsets


def stop_if_compacted(context: Context, starts: Offsets, ends: Offsets) -> None:
    """Before a state reads these records, of which Kafka may have kept only one for each item."""
    settings = context.settings
    if settings.resume_from_earliest or all(start >= ends[p] for p, start in starts.items()):
        return
    configs = context.retry(lambda: context.cluster.inspect(settings.topic)).configs
    fault = retention.compacted_ratings(settings.topic, configs)
    if fault and context.retry(lambda: _has_gap(context, starts, ends)):
        raise StreamraschError(
            f"unread records are missing: {fault}, and send the ratings again. "
            "To do with those that are left, add --resume-from-earliest"
        )


def _has_gap(context: Context, starts: Offsets, ends: Offsets) -> bool:
    """Whether an offset before some record is empty. A transaction's marker cannot be told from such a loss."""
    expected = dict(starts)
    with closing(context.cluster.source(context.settings.topic)) as source:
        for records in read_between(source, starts, ends):
            context.on_wait(0.0)
            for partition in starts:
                offsets = records.offset[records.partition == partition]
                expected[partition] += len(offsets)
                if len(offsets) and offsets[-1] >= expected[partition]:
                    return True
    return False


def _go_on_or_stop(settings: Settings, loss: str) -> None:
    """Records that the state never took are gone. Only the operator may decide to do without them."""
    if not settings.resume_from_earliest:
        raise StreamraschError(
            f"{loss}. To keep the state and go on from the earliest record there is, add --resume-from-earliest"
        )
    log.warning("%s; going on from the earliest record there is", loss)
