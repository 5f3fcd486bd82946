"""A stray is a record that is not in its item's home partition, since its producer hashes keys in another way.

The shard that reads it sends it on, unchanged and in a bundle with others, through a topic of the group's own. The
ratings topic stays as it was. A stray keeps its partition, offset and timestamp, and is ordered by those.

It counts once. The sender's checkpoint waits until the broker has its bundles, so a crash can only repeat some. The
home saves with its state how far it has taken each partition's strays, and skips those.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from streamrasch.daemon.context import Context
from streamrasch.daemon.group.homes import Homes
from streamrasch.daemon.group.shared_topic import SharedView, Watermark, watermark_messages
from streamrasch.daemon.progress import Relay
from streamrasch.daemon.shard import Shard
from streamrasch.errors import Rejected, StreamraschError
from streamrasch.events import MAX_TS, NO_TS, Events
from streamrasch.ids import MAX_ID_BYTES, Ids
from streamrasch.kafka.batch import BAD_HEADER, KEY_SIZE, KEY_START, VALUE_SIZE, Records
from streamrasch.kafka.ports import Cluster, Topic, Unavailable
from streamrasch.kafka.retention import KEEP_EVERYTHING
from streamrasch.messages.codec import encode_events
from streamrasch.messages.decoding import Decoder
from streamrasch.settings import Settings

# With one record more, a bundle still fits the 256 KiB that a topic must take.
BUNDLE_BYTES, LARGE_VALUE_BYTES = 128 << 10, 64 << 10
TRADES_PER_WATERMARK = 5  # while records come, since each watermark costs a transaction
_BASE_BYTES, _BASE_STEP = 8, 2**44  # a step is beyond any offset


class Route(NamedTuple):
    """What all shards of a group agree on."""

    homes: Homes
    key: bytes  # of its bundles, as the topic may hold those of an earlier group of the same name


def ensure_strays(cluster: Cluster, settings: Settings, n_partitions: int) -> str:
    """Create the topic where absent, and give its id. It keeps a stray as long as the ratings topic does."""
    if not (found := cluster.describe(settings.strays)):
        kept = cluster.inspect(settings.topic).configs.get("retention.ms", KEEP_EVERYTHING["retention.ms"])
        cluster.create_topic(settings.strays, n_partitions, False, KEEP_EVERYTHING | {"retention.ms": kept})
        if not (found := cluster.describe(settings.strays)):
            raise Unavailable(f"the topic {settings.strays} is being created")
    if found.partitions < n_partitions:
        raise StreamraschError(
            f"the topic {settings.strays} needs {n_partitions} partitions, as {settings.topic} has"
        )
    return found.id


def resume_relay(
    cluster: Cluster, settings: Settings, saved: Relay | None, partition: int, topic: Topic
) -> Relay:
    """Where a shard goes on with strays, once it is sure that none is lost."""
    n, topic_id = topic.partitions, ensure_strays(cluster, settings, topic.partitions)
    first = cluster.start_offsets(settings.strays)[partition]
    if saved is None:
        return Relay(topic_id, first, [0] * n, [0] * n)
    end = cluster.end_offsets(settings.strays, committed=False)[partition]
    if saved.topic_id == topic_id and first <= saved.offset <= end:
        return saved
    if saved.topic_id != topic_id and settings.resume_from_earliest:
        return Relay(topic_id, first, [0] * n, saved.taken, saved.base)
    raise StreamraschError(
        f"{settings.strays} has lost records that partition {partition} had not read. Start a new --group with an "
        f"empty --state, or delete that topic and do without them by adding --resume-from-earliest"
    )


def note_rewind(relay: Relay) -> None:
    """The ratings partition is read from its start again, so its offsets no longer tell a repeat."""
    relay.base += _BASE_STEP


class Strays:
    """One shard's sending and taking of them."""

    def __init__(
        self, context: Context, partition: int, shard: Shard, relay: Relay, route: Route, view: SharedView
    ) -> None:
        self._settings, self._clock = context.settings, context.clock
        self._partition, self._shard, self.relay, self._route, self._view = (
            partition,
            shard,
            relay,
            route,
            view,
        )
        self._decoder = Decoder(self._settings.scale, self._settings.format, keyed=True)
        self._sent_ts, self._told_offset, self._tell_at = 0, -1, 0.0
        self._awaited: dict[int, Watermark] = {}  # the oldest of each partition whose strays are not all here
        shard.place.elsewhere = {p: (0, 0) for p in range(len(relay.sent)) if p != partition}
        self.follow_watermarks()

    def send_on(self, records: Records) -> Records:
        """Takes records of this partition, and returns those that are at home."""
        self._sent_ts = int(np.median(records.timestamp))
        starts, sizes = records.rows[:, KEY_START], records.rows[:, KEY_SIZE]
        sizes = np.where(sizes > MAX_ID_BYTES, 0, sizes).clip(0)  # such a key names no item
        homes = self._route.homes.of(Ids(records.data, starts, starts + sizes))
        homes[(sizes == 0) | (records.rows[:, BAD_HEADER] != 0)] = self._partition
        if len(
            large := np.flatnonzero(
                (homes != self._partition) & (records.rows[:, VALUE_SIZE] > LARGE_VALUE_BYTES)
            )
        ):
            records = self._slimmed(records, large)
            homes[records.rows[:, VALUE_SIZE] > LARGE_VALUE_BYTES] = self._partition
        base = self.relay.base.to_bytes(_BASE_BYTES, "little")
        for home in np.unique(homes[homes != self._partition]).tolist():
            strays = records.take(homes == home)
            bundles = [base + bundle for bundle in strays.bundles(BUNDLE_BYTES)]
            self._shard.publisher.send(self._settings.strays, [self._route.key] * len(bundles), bundles, home)
            self.relay.sent[home] = self.relay.base + int(strays.offset[-1]) + 1
        return records.take(homes == self._partition)

    def _slimmed(self, records: Records, large: np.ndarray) -> Records:
        """These lose the fields that no event has. One that makes no event stays large, and is rejected here."""
        slim = list(records)
        for at in large.tolist():
            with suppress(Rejected):
                event = self._decoder.decode_one(slim[at]._replace(timestamp=NO_TS), MAX_TS)
                _, (value,) = encode_events(Events.of([event]), self._settings.scale, self._settings.format)
                slim[at] = slim[at]._replace(value=value)
        slimmed = Records.of(slim)
        slimmed.rows[:, BAD_HEADER] = records.rows[:, BAD_HEADER]
        return slimmed

    def receive(self, bundles: Records, position: int) -> Records:
        """Takes what was read of this partition of the group's topic, and returns the strays that are new."""
        taken, new = self.relay.taken, []
        for bundle in bundles:
            if bundle.key != self._route.key or not bundle.value:
                continue
            strays = Records.of_bundle(bundle.value[_BASE_BYTES:])
            sender, base = int(strays.partition[0]), int.from_bytes(bundle.value[:_BASE_BYTES], "little")
            new.append(strays.take(base + strays.offset >= taken[sender]))
            taken[sender] = max(taken[sender], base + int(strays.offset[-1]) + 1)
        self.relay.offset, self._shard.checkpointer.has_changes = position, True
        return Records.concat(new)

    def follow_watermarks(self) -> None:
        """Work out how far the other partitions hold nothing more for this shard."""
        place, taken, lag = self._shard.place, self.relay.taken, 0
        for sender, latest in self._view.watermarks.items():
            if sender in place.elsewhere and len(latest.sent) == len(taken):
                for mark in (self._awaited.pop(sender, latest), latest):
                    if mark.sent[self._partition] > taken[sender] < latest.sent[self._partition]:
                        self._awaited[sender] = mark
                        break
                    place.elsewhere[sender] = mark.offset, mark.sent_ts
                lag += max(latest.sent[self._partition] - taken[sender], 0)
        place.strays_position, place.strays_lag = sum(taken), lag

    @property
    def has_news(self) -> bool:
        return self._told_offset != self._shard.place.offsets[self._partition]

    def tell_watermark(self) -> None:
        now, offset = self._clock.now(), self._shard.place.offsets[self._partition]
        if self.has_news and (now >= self._tell_at or self._shard.pacer.quiet):
            mark = Watermark(offset, self._sent_ts, self.relay.sent)
            self._shard.publisher.send(self._settings.shared, *watermark_messages(self._partition, mark))
            self._told_offset, self._tell_at = (
                offset,
                now + TRADES_PER_WATERMARK * self._settings.trade_every_s,
            )
