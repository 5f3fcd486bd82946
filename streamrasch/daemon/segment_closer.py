"""Keeps the compaction deadline on a quiet topic.

Kafka compacts only closed segments, and closes one only when it is written to. So after a last tombstone, a
forgotten item's posteriors would stay for ever. Publishing some items again each day closes the segments.
"""

from streamrasch.daemon.context import Context
from streamrasch.daemon.shard import Shard

_N_ITEMS = 1_000  # a key picks its partition, and this many all but surely reach each of up to a hundred


class SegmentCloser:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._period = self._present_period()

    def is_due(self) -> bool:
        """True once in each period. Those go by the calendar, so that frequent restarts do not put it off."""
        last, self._period = self._period, self._present_period()
        return self._period != last

    def republish_some(self, shard: Shard) -> None:
        engine = shard.engine
        with self._context.status.engines.lock:
            engine.item_feed.republish(engine.state.item_ids.texts(engine.item_rows()[:_N_ITEMS]))
        shard.note_change()

    def _present_period(self) -> float:
        return self._context.clock.since_1970_ms() / 1000 // self._context.settings.close_segments_every_s
