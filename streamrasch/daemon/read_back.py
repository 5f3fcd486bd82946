"""Reading the output topics back, to learn what was published after the last checkpoint."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache

from streamrasch.daemon.context import Context
from streamrasch.daemon.overwriting import Basis, Superseded
from streamrasch.daemon.progress import Bookmark, Progress
from streamrasch.daemon.topic_checks import lacks
from streamrasch.errors import InputError, Rejected, StreamraschError
from streamrasch.kafka.batch import Record
from streamrasch.kafka.ports import READ, Cluster, Offsets, Unavailable
from streamrasch.kafka.retention import COMPACTION_DEADLINE
from streamrasch.messages.codec import unpack
from streamrasch.scale import Scale
from streamrasch.settings import Settings

MAX_VERSION = 2**62  # anything above was not written by a daemon


@dataclass
class UnsavedOutput:
    """What the output topics hold that the restored states do not know of."""

    ends: dict[str, Bookmark]  # by topic
    items: set[str] = field(default_factory=set)
    workers: set[str] = field(default_factory=set)
    rejects: set[tuple[int, int]] = field(default_factory=set)  # each one's partition and offset
    last_version: int = 0
    #: What the latest results that were read rest on, and ends of the ratings topic that cover them all.
    posteriors: dict[str, Basis] = field(default_factory=dict)
    bans: set[str] = field(default_factory=set)
    ratings_ends: Offsets = field(default_factory=dict)

    def continues(self, progress: Progress) -> bool:
        """Whether these are the very topics that the state published to, with nothing cut from them."""
        return all(_reaches(end, progress.outputs.get(topic)) for topic, end in self.ends.items())


def _reaches(end: Bookmark, saved: Bookmark | None) -> bool:
    if not saved or saved.id != end.id:
        return False
    return all(offset <= end.offsets.get(partition, 0) for partition, offset in saved.offsets.items())


def ensure_topic(cluster: Cluster, topic: str, partitions: int, compacted: bool) -> Bookmark:
    """Create the topic where absent, and give its end, with open transactions included."""
    if not (found := cluster.describe(topic)):
        cluster.create_topic(topic, partitions, compacted, COMPACTION_DEADLINE if compacted else None)
        if not (found := cluster.describe(topic)):
            raise Unavailable(f"the topic {topic} is being created")
    return Bookmark(found.id, cluster.end_offsets(topic, committed=False))


def ensure_outputs(cluster: Cluster, settings: Settings, partitions: int) -> dict[str, Bookmark]:
    return {
        topic: ensure_topic(cluster, topic, partitions, topic != settings.rejects)
        for topic in settings.outputs
    }


def read_back(context: Context, partitions: int, states: Sequence[Progress]) -> UnsavedOutput:
    """Read the output topics from where the states left them, creating them where absent.

    A state that is new to these topics will publish everything. For it they are read whole, to find the
    highest version, and the results that it would replace. Raises for a state that has lost these topics.
    """
    settings = context.settings
    ends = ensure_outputs(context.cluster, settings, partitions)
    found = UnsavedOutput(ends)
    continuing = [state for state in states if found.continues(state)]
    if any(state.is_superseded for state in continuing) and not settings.resume_from_earliest:
        raise Superseded(settings)
    for topic, end in ends.items():
        bookmarks = [state.outputs[topic].offsets for state in continuing]
        unknown_from = {
            p: min((bookmark.get(p, 0) for bookmark in bookmarks), default=n) for p, n in end.offsets.items()
        }
        whole = len(continuing) < len(states) and topic != settings.rejects
        for record in _read(context, topic, {} if whole else unknown_from, end.offsets):
            fields = _fields(record.value)
            if topic == settings.rejects:
                partition, offset = fields.get("partition"), fields.get("offset")
                if fields.get("topic") == settings.topic and type(partition) is int and type(offset) is int:
                    found.rejects.add((partition, offset))
                continue
            found.last_version = max(found.last_version, _version(fields))
            key = (record.key or b"").decode(errors="replace")
            if key and topic == settings.posteriors:
                found.posteriors[key] = _basis(fields, settings.scale)
            elif key:
                (found.bans.add if fields.get("verdict") == "banned" else found.bans.discard)(key)
            if key and record.offset >= unknown_from[record.partition]:
                (found.items if topic == settings.posteriors else found.workers).add(key)
    found.posteriors = {item: basis for item, basis in found.posteriors.items() if any(basis)}
    found.ratings_ends = context.cluster.end_offsets(settings.topic)
    return found


def last_version(records: Iterable[Record]) -> int:
    return max((_version(_fields(record.value)) for record in records), default=0)


def _version(fields: dict) -> int:
    return version if type(version := fields.get("version")) is int and version < MAX_VERSION else 0


def _basis(posterior: dict, scale: Scale) -> Basis:
    """A score has no levels, so any model's posterior may take its place."""
    levels = posterior.get("levels")
    return Basis(
        sum(n for name in ("n_ratings", "n_dont_know") if type(n := posterior.get(name)) is int),
        posterior.get("status") == "gold",
        isinstance(levels, list) and not _are_levels_of(scale, *map(str, levels)),
    )


@lru_cache(16)
def _are_levels_of(scale: Scale, *names: str) -> bool:
    try:
        return scale.same_levels(Scale(list(names)))
    except InputError:
        return False


def posterior_keys(context: Context, unsaved: UnsavedOutput) -> Iterator[str]:
    """The key of every posterior that the topic holds."""
    topic = context.settings.posteriors
    for record in _read(context, topic, {}, unsaved.ends[topic].offsets):
        if record.key and record.value is not None:
            yield record.key.decode(errors="replace")


def _fields(value: bytes | None) -> dict:
    """An earlier run may have written the other format, and anyone may have written anything."""
    try:
        fields = value and unpack(value, "json" if value.startswith(b"{") else "msgpack")
    except Rejected:
        return {}
    return fields if isinstance(fields, dict) else {}


def _read(context: Context, topic: str, starts: Offsets, ends: Offsets) -> Iterator[Record]:
    if all(starts.get(p, 0) >= end for p, end in ends.items()):
        return
    cluster, clock = context.cluster, context.clock
    if READ in cluster.inspect(topic).denied:
        raise StreamraschError(
            f"{lacks(READ, [topic])}, and must read back what was published there; grant it"
        )
    earliest = cluster.start_offsets(topic)
    positions = {p: max(starts.get(p, 0), earliest.get(p, 0)) for p in ends}
    with closing(context.waiter.retry(lambda: cluster.source(topic))) as source:
        source.assign(positions)
        last_record = clock.now()
        while any(position < ends[p] for p, position in positions.items()):
            context.waiter.check(clock.now() - last_record)
            if records := source.poll(0.1, 10_000):
                last_record = clock.now()
            yield from records
            positions = source.positions()
