"""A stray is a record that is not in its item's home partition, since its producer hashes keys in another way.

The shard that reads it sends it on, unchanged and in a bundle with others, through a topic of the group's own. The
ratings topic stays as it was. A stray keeps its partition, offset and timestamp, and is ordered by those.

It counts once. The sender's checkpoint waits until the broker has its bundles, so a crash can only repeat some. The
home saves with its state how far it has taken each partition's strays, and skips those.
"""

import numpy as np

from streamrasch.core.errors import Rejected, StreamraschError
from streamrasch.core.events import MAX_TS, Events
from streamrasch.daemon.context import Context
from streamrasch.daemon.group.folder import NO_HOME, Homes
from streamrasch.daemon.group.sync import SharedView, Watermark
from streamrasch.daemon.offsets import CheckpointMeta, Relay, ShardOffsets
from streamrasch.daemon.publisher import Publisher
from streamrasch.daemon.topics import TopicPosition, ensure_topic
from streamrasch.kafka.batch import BAD_HEADER, VALUE_SIZE, Records
from streamrasch.kafka.retention import KEEP_EVERYTHING
from streamrasch.messages.codec import encode_events
from streamrasch.messages.decoder import Decoder

# With one record more, a bundle still fits the 256 KiB that a topic must take. The largest event is a
# description whose every character JSON must escape, at about 180 KiB.
BUNDLE_BYTES, LARGE_VALUE_BYTES = 64 << 10, 64 << 10
TRADES_PER_WATERMARK = 5  # while records come, since each watermark costs a transaction
_BASE_BYTES, _BASE_STEP = 8, 2**44  # a step is beyond any offset


def ensure_strays(context: Context, n_partitions: int) -> TopicPosition:
    """Create the topic where absent, and give its end. It keeps a stray as long as the ratings topic does."""
    settings, cluster = context.settings, context.cluster
    kept = cluster.inspect(settings.topic).configs.get("retention.ms", KEEP_EVERYTHING["retention.ms"])
    end = ensure_topic(
        cluster, settings.strays, n_partitions, False, KEEP_EVERYTHING | {"retention.ms": kept}
    )
    if len(end.offsets) < n_partitions:
        raise StreamraschError(
            f"the topic {settings.strays} needs {n_partitions} partitions, as {settings.topic} has"
        )
    return end


def resume_relay(context: Context, meta: CheckpointMeta, offsets: ShardOffsets, n_partitions: int) -> Relay:
    """Where a shard goes on with strays, once it is sure that none is lost."""
    settings, relay, (partition,) = context.settings, meta.relay, offsets.read
    end, first = (
        ensure_strays(context, n_partitions),
        context.cluster.start_offsets(settings.strays)[partition],
    )
    if relay is None:
        relay = Relay(end.id, first, [0] * n_partitions, [0] * n_partitions)
    elif relay.topic_id != end.id and settings.resume_from_earliest:
        relay = Relay(end.id, first, [0] * n_partitions, relay.taken, relay.base)
    elif relay.topic_id != end.id or not first <= relay.offset <= end.offsets[partition]:
        raise StreamraschError(
            f"{settings.strays} has lost records that partition {partition} had not read. Start a new --group with an "
            f"empty --state, or delete that topic and do without them by adding --resume-from-earliest"
        )
    if (saved := meta.input) and (
        saved.id != offsets.topic_id or offsets.read[partition] < saved.offsets[partition]
    ):
        # The ratings are read from their start again, so their offsets no longer tell a repeat.
        relay.base += _BASE_STEP
    return relay


class Strays:
    """One shard's sending and taking of them."""

    def __init__(
        self, context: Context, offsets: ShardOffsets, publisher: Publisher, homes: Homes, view: SharedView
    ) -> None:
        assert offsets.relay is not None
        self._settings, self._clock = context.settings, context.clock
        (self._partition,), self._offsets, self.relay = offsets.read, offsets, offsets.relay
        self._publisher, self._homes, self._view = publisher, homes, view
        self._decoder = Decoder(self._settings.scale, self._settings.format, keyed=True)
        self._sent_ts, self._told_offset, self._tell_at = 0, -1, 0.0
        self._awaited: dict[int, Watermark] = {}  # the oldest of each partition whose strays are not all here
        offsets.elsewhere = {p: (0, 0) for p in range(homes.n_partitions) if p != self._partition}
        self.follow_watermarks()

    def send_on(self, records: Records) -> Records:
        """Takes records of this partition, and returns those that are at home."""
        self._sent_ts, homes = int(np.median(records.timestamp)), self._homes.of_keys(records)
        homes[(homes == NO_HOME) | (records.rows[:, BAD_HEADER] != 0)] = self._partition
        is_large = (homes != self._partition) & (records.rows[:, VALUE_SIZE] > LARGE_VALUE_BYTES)
        if is_large.any():
            records, unsound = self._slimmed(records, np.flatnonzero(is_large))
            homes[unsound] = self._partition
        base = self.relay.base.to_bytes(_BASE_BYTES, "little")
        for home in np.unique(homes[homes != self._partition]).tolist():
            strays = records.take(homes == home)
            bundles = [base + bundle for bundle in strays.bundles(BUNDLE_BYTES)]
            self._publisher.send(self._settings.strays, [self._homes.group_id] * len(bundles), bundles, home)
            self.relay.sent[home] = self.relay.base + int(strays.offset[-1]) + 1
        return records.take(homes == self._partition)

    def _slimmed(self, records: Records, large: np.ndarray) -> tuple[Records, list[int]]:
        """These lose the fields that no event has. Also returns those that make no event, to be rejected here."""
        slim, unsound = list(records), []
        for at in large.tolist():
            try:
                event = self._decoder.decode_one(slim[at], MAX_TS)
                _, (value,) = encode_events(Events.of([event]), self._settings.scale, self._settings.format)
                slim[at] = slim[at]._replace(value=value)
            except Rejected:
                unsound.append(at)
        slimmed = Records.of(slim)
        slimmed.rows[:, BAD_HEADER] = records.rows[:, BAD_HEADER]
        return slimmed, unsound

    def receive(self, bundles: Records, position: int) -> Records:
        """Takes what was read of this partition of the group's topic, and returns the strays that are new."""
        taken, new = self.relay.taken, []
        for bundle in bundles:
            if bundle.key != self._homes.group_id or not bundle.value:
                continue
            strays = Records.of_bundle(bundle.value[_BASE_BYTES:])
            sender, base = int(strays.partition[0]), int.from_bytes(bundle.value[:_BASE_BYTES], "little")
            new.append(strays.take(base + strays.offset >= taken[sender]))
            taken[sender] = max(taken[sender], base + int(strays.offset[-1]) + 1)
        self.relay.offset = position
        return Records.concat(new)

    def follow_watermarks(self) -> None:
        """Work out how far the other partitions hold nothing more for this shard."""
        offsets, taken, lag = self._offsets, self.relay.taken, 0
        for sender, latest in self._view.watermarks.items():
            if sender in offsets.elsewhere and len(latest.sent) == len(taken):
                for mark in (self._awaited.pop(sender, latest), latest):
                    if mark.sent[self._partition] > taken[sender] < latest.sent[self._partition]:
                        self._awaited[sender] = mark
                        break
                    offsets.elsewhere[sender] = mark.offset, mark.sent_ts
                lag += max(latest.sent[self._partition] - taken[sender], 0)
        offsets.strays_lag = lag

    @property
    def has_news(self) -> bool:
        return self._told_offset != self._offsets.read[self._partition]

    def tell_watermark_if_due(self, is_quiet: bool) -> None:
        if self.has_news and (is_quiet or self._clock.now() >= self._tell_at):
            self.tell_watermark()

    def tell_watermark(self) -> None:
        mark = Watermark(self._offsets.read[self._partition], self._sent_ts, self.relay.sent)
        self._publisher.send(self._settings.shared, *mark.message(self._partition))
        self._told_offset = mark.offset
        self._tell_at = self._clock.now() + TRADES_PER_WATERMARK * self._settings.trade_every_s
