"""What the output topics hold that a state did not publish there, and how it keeps from doing harm to that.

At a start the topics are read back. A state then publishes no result until it has read what the results there rest
on: their votes, their gold and their bans (`Guard`). And of two daemons that write at once, the one with the lower
versions gives way for good (`WriterWatch`). Versions start above all that the topics hold, so that is the earlier.
A replay is not there to serve the topics, so it gives way to any daemon (`stop_if_served`).
"""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, compress, islice
from pathlib import Path
from typing import NamedTuple

from streamrasch.core.errors import InputError, Rejected, StreamraschError, quote
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Scale
from streamrasch.daemon.context import Context
from streamrasch.daemon.offsets import CheckpointMeta
from streamrasch.daemon.topics import TopicPosition, ensure_outputs, lacks
from streamrasch.engine import Engine
from streamrasch.kafka.batch import Records
from streamrasch.kafka.ports import READ, retry
from streamrasch.messages.codec import unpack
from streamrasch.settings import Settings

log = logging.getLogger(__name__)

MAX_VERSION = 2**62  # anything above was not written by a daemon
CLEARLY_FEWER = 0.75  # of the votes of one posterior on the topic, or of them all
_COMPARED_AT_ONCE = 1_000
KNOCK = b"(replay)"  # the key of the tombstone with which a replay looks for a daemon
_LOOKS_AWAITED = 3  # of those that a daemon takes at its topics


class Basis(NamedTuple):
    """What a result that is already there rests on."""

    votes: int
    has_gold: bool
    is_on_other_scale: bool

    @classmethod
    def of(cls, posterior: dict, scale: Scale) -> "Basis":
        """A score has no levels, so any model's posterior may take its place."""
        levels = posterior.get("levels")
        return cls(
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


class Superseded(StreamraschError):
    """The state is sound, and should be saved before the daemon stops."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(
            f"another daemon has taken over {settings.posteriors}, so the state in {settings.folder} "
            "publishes there no more. Remove this daemon, or give it its own --out-prefix. To take the topics back, "
            "start it once with --resume-from-earliest"
        )


# Reading back


@dataclass
class UnsavedOutput:
    """What the output topics hold that the restored states do not know of."""

    ends: dict[str, TopicPosition]  # by topic
    items: set[str] = field(default_factory=set)
    workers: set[str] = field(default_factory=set)
    rejects: dict[tuple[int, int], object] = field(default_factory=dict)  # details, by partition and offset
    estimates: set[str] = field(default_factory=set)  # their keys
    last_version: int = 0
    #: What the latest results that were read rest on, and ends of the ratings topic that cover them all.
    posteriors: dict[str, Basis] = field(default_factory=dict)
    bans: set[str] = field(default_factory=set)
    ratings_ends: dict[int, int] = field(default_factory=dict)

    def continues(self, meta: CheckpointMeta) -> bool:
        """Whether these are the very topics that the state published to, with nothing cut from them."""
        return all(_reaches(end, meta.outputs.get(topic)) for topic, end in self.ends.items())


def _reaches(end: TopicPosition, saved: TopicPosition | None) -> bool:
    if not saved or saved.id != end.id:
        return False
    return all(offset <= end.offsets.get(partition, 0) for partition, offset in saved.offsets.items())


def read_back(context: Context, partitions: int, states: Sequence[CheckpointMeta]) -> UnsavedOutput:
    """Read the output topics from where the states left them, creating them where absent.

    A state that is new to these topics will publish everything. For it they are read whole, to find the
    highest version, and the results that it would replace. Raises for a state that has lost these topics.
    """
    settings = context.settings
    found = UnsavedOutput(ensure_outputs(context.cluster, settings, partitions) if context.outputs else {})
    continuing = [state for state in states if found.continues(state)]
    if any(state.is_superseded for state in continuing) and not settings.resume_from_earliest:
        raise Superseded(settings)
    for topic, end in found.ends.items():
        known = [state.outputs[topic].offsets for state in continuing]
        unknown_from = {p: min((ends.get(p, 0) for ends in known), default=n) for p, n in end.offsets.items()}
        whole = len(continuing) < len(states) and topic != settings.rejects
        for record in chain.from_iterable(read(context, topic, {} if whole else unknown_from, end.offsets)):
            fields = _fields(record.value)
            if topic == settings.rejects:
                partition, offset = fields.get("partition"), fields.get("offset")
                if fields.get("topic") == settings.topic and type(partition) is int and type(offset) is int:
                    found.rejects[partition, offset] = fields.get("detail")
                continue
            found.last_version = max(found.last_version, _version(fields))
            key = (record.key or b"").decode(errors="replace")
            if topic == settings.estimates:
                (found.estimates.add if key and record.value else found.estimates.discard)(key)
                continue
            if key and topic == settings.posteriors:
                found.posteriors[key] = Basis.of(fields, settings.scale)
            elif key:
                (found.bans.add if fields.get("verdict") == "banned" else found.bans.discard)(key)
            if key and record.offset >= unknown_from[record.partition]:
                (found.items if topic == settings.posteriors else found.workers).add(key)
    found.posteriors = {item: basis for item, basis in found.posteriors.items() if any(basis)}
    found.ratings_ends = context.cluster.end_offsets(settings.topic)
    return found


def read(context: Context, topic: str, starts: dict[int, int], ends: dict[int, int]) -> Iterator[Records]:
    """What is left of an output topic from these starts, at least up to these ends."""
    if all(starts.get(p, 0) >= end for p, end in ends.items()):
        return
    cluster, clock = context.cluster, context.clock
    if READ in cluster.inspect(topic).denied:
        raise StreamraschError(
            f"{lacks(READ, [topic])}, and must read back what was published there; grant it"
        )
    earliest = cluster.start_offsets(topic)
    positions = {p: max(starts.get(p, 0), earliest.get(p, 0)) for p in ends}
    with closing(context.retry(lambda: cluster.source(topic))) as source:
        source.assign(positions)
        last_record = clock.now()
        while any(position < ends[p] for p, position in positions.items()):
            context.on_wait(clock.now() - last_record)
            if records := source.poll(0.1, 10_000):
                yield records
                last_record = clock.now()
            positions = source.positions()


def _fields(value: bytes | None) -> dict:
    """An earlier run may have written the other format, and anyone may have written anything."""
    try:
        fields = value and unpack(value, "json" if value.startswith(b"{") else "msgpack")
    except Rejected:
        return {}
    return fields if isinstance(fields, dict) else {}


def _version(fields: dict) -> int:
    return version if type(version := fields.get("version")) is int and version < MAX_VERSION else 0


# Results that are already there


class Guard:
    """Compares a state with results that it did not know of, and stops the program before it replaces better ones.

    Banned and retracted votes count for the state, as do gold and bans that were lifted. So it falls short only
    if it has never read some events.
    """

    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        posteriors: dict[str, Basis],
        bans: set[str],
        out: Path | None = None,
    ) -> None:
        """The results are on the output topics, or else in the file `out`."""
        self._settings, self._engine, self._bans, self._out = settings, engine, bans, out
        self._n_votes = sum(basis.votes for basis in posteriors.values())
        #: The posteriors that the state has not been seen to match.
        self.unmatched = posteriors

    def passes(self, has_caught_up: bool) -> bool:
        """Whether the state may publish. Raises if it falls short, and has no more to read that could help."""
        if has_caught_up:
            self._stop_for(self._losses())
            if self._settings.resume_from_earliest:
                self.unmatched = {}
        else:  # it gives up at the first gap, so that each step of a long catch-up costs little
            while some := list(islice(reversed(self.unmatched), _COMPARED_AT_ONCE)):
                if any(self._compare(some)):
                    return False
            if self._unread_bans():
                return False
        return True

    def check(self, items: list[str]) -> None:
        """Before these are published, since an item that the state did not hold may have been rated since."""
        if items := list(filter(self.unmatched.__contains__, items)):
            self._stop_for(self._compare(items)[0])

    def _compare(self, items: list[str]) -> tuple[list[str], list[str]]:
        """Drops the posteriors that are matched. Returns what the others would lose, and the items not held."""
        ids, losses, absent = Ids.of(items), [], []
        seen = zip(
            items, self._engine.votes_seen(ids).tolist(), self._engine.gold_seen(ids).tolist(), strict=True
        )
        for item, votes, has_gold in seen:
            theirs = self.unmatched[item]
            if theirs.is_on_other_scale:
                losses.append(f"{quote(item)} is on another scale there")
            elif math.isnan(votes):
                absent.append(item)
            elif votes < CLEARLY_FEWER * theirs.votes:
                losses.append(f"{quote(item)} has {theirs.votes} votes there, and {votes:.0f} here")
            elif theirs.has_gold and not has_gold and votes < math.inf:
                losses.append(f"{quote(item)} has gold there, and none here")
            else:
                del self.unmatched[item]
        return losses, absent

    def _losses(self) -> list[str]:
        losses, absent = self._compare(list(self.unmatched))
        # Some items may have expired whole, and keep their posteriors. But the workers' reports rest on all items.
        if (n := sum(self.unmatched[item].votes for item in absent)) > (1 - CLEARLY_FEWER) * self._n_votes:
            losses.append(
                f"{n:,} of {self._n_votes:,} votes there are on items not here, like {quote(absent[0])}"
            )
        return losses + [f"{quote(worker)} is banned there, and not here" for worker in self._unread_bans()]

    def _unread_bans(self) -> list[str]:
        workers = sorted(self._bans)
        return list(compress(workers, ~self._engine.bans_seen(Ids.of(workers))))

    def _stop_for(self, losses: list[str]) -> None:
        if not losses:
            return
        settings = self._settings
        where, flag = (
            (f"in {self._out}", "--out") if self._out else (f"under {settings.prefix}", "--out-prefix")
        )
        loss = (
            f"the state in {settings.folder} would replace the results {where} with poorer ones ({losses[0]})"
        )
        if not settings.resume_from_earliest:
            raise StreamraschError(
                f"{loss}. Bring back the state folder or the events, or take another {flag}. "
                "To replace them all the same, add --resume-from-earliest"
            )
        log.warning("%s; going on, as --resume-from-earliest allows", loss)


# A second writer


def stop_if_served(context: Context, began: dict[str, TopicPosition]) -> None:
    """Before a replay publishes. `began` is where the output topics ended at its start.

    An idle daemon leaves no trace, so this knocks, with a tombstone for no item. A daemon answers any stranger's
    record by publishing everything again, under versions that are then far above the replay's.
    """
    settings, cluster = context.settings, context.cluster
    topics = [topic for topic in began if topic != settings.rejects]
    if not (n_before := sum(sum(began[topic].offsets.values()) for topic in topics)):
        return

    def n_new() -> int:
        ends = retry(lambda: [cluster.end_offsets(topic, committed=False) for topic in topics])
        return sum(sum(offsets.values()) for offsets in ends) - n_before

    if not n_new():
        with closing(retry(cluster.sink)) as sink:
            sink.send(settings.posteriors, [KNOCK], [None])
            context.wait_until(lambda: sink.flush(0.2))
        context.clock.sleep(_LOOKS_AWAITED * settings.metadata_every_s)
        if n_new() <= 1:
            return
    raise StreamraschError(
        f"a daemon is publishing under {settings.prefix}, so the replay has published and saved no result. "
        "Stop that daemon first, or take another --out-prefix, or give only --out"
    )


class Count(NamedTuple):
    """How many records a topic has gained under one shard's keys, since the shard began and up to these ends."""

    n_records: int
    ends: dict[int, int]


class WriterWatch:
    """There is a second writer if a topic has more records under a shard's keys than the shard has sent.

    `own` picks the records that have the shard's keys, from some of one topic.
    """

    def __init__(
        self, context: Context, began: dict[str, TopicPosition], own: Callable[[str, Records], Records]
    ) -> None:
        self._context, self._own = context, own
        self._explained = {topic: position.offsets for topic, position in began.items()}  # up to these ends
        self._n_foreign: Counter[str] = Counter()

    def foreign_version(self, counts: dict[str, Count], n_sent: Counter[str]) -> int | None:
        """If another has written since the last call, the highest version among the latest records."""
        version = None
        for topic, (n_records, ends) in counts.items():
            n_new, since = n_records - n_sent[topic] - self._n_foreign[topic], self._explained[topic]
            if n_new > 0:
                self._n_foreign[topic] += n_new
                batches = (self._own(topic, records) for records in read(self._context, topic, since, ends))
                versions = (_version(_fields(record.value)) for record in chain.from_iterable(batches))
                version = max(version or 0, max(versions, default=0))
            if n_new >= 0:  # or else some that were sent are on their way, and may hide as many of another's
                self._explained[topic] = since | {p: max(end, since.get(p, 0)) for p, end in ends.items()}
        return version
