"""How far a shard's horizon has come. An item freezes once its events are old, and also arrived long ago."""

import numpy as np

from streamrasch.daemon.context import Context
from streamrasch.daemon.intake import Taken
from streamrasch.daemon.place import Place
from streamrasch.engine import Engine

FREEZING_WAITS_FOR_GOLD_S = 15.0  # and no longer, since gold may keep coming


class Freezer:
    def __init__(self, context: Context, engine: Engine, place: Place) -> None:
        self._horizon_ms, self._clock = context.settings.horizon_ms, context.clock
        self._engine, self._place = engine, place
        self._sent_times: dict[int, int] = {}  # the median timestamp of each partition's last batch
        self._gold_since: float | None = None

    def note(self, taken: Taken) -> None:
        if self._horizon_ms:
            self._place.note_times(taken.partitions, taken.events.ts)
            for partition in np.unique(taken.partitions).tolist():
                sent_ts = taken.arrivals["sent_ts"][taken.partitions == partition]
                self._sent_times[partition] = int(np.median(sent_ts))

    def freeze_old_items(self) -> None:
        if not self._horizon_ms or self._awaits_gold() or self._engine.is_restarting:
            return
        # A partition that lags may still bring ratings for items that look old from the others.
        now_ms, lagging = self._clock.since_1970_ms(), [p for p, lag in self._place.lag.items() if lag]
        event_time = min([now_ms, self._engine.latest_ts, *self._place.times_of_lagging()])
        arrival_time = min([now_ms, *(self._sent_times.get(partition, 0) for partition in lagging)])
        arrival_time = min([arrival_time, *self._place.sent_times_elsewhere()])
        if event_time > self._horizon_ms:
            self._engine.freeze(event_time - self._horizon_ms, arrival_time - self._horizon_ms)

    def _awaits_gold(self) -> bool:
        """A frozen label is final, so it should have had the benefit of gold that has already come."""
        now = self._clock.now()
        if not self._engine.has_new_gold:
            self._gold_since = None
        elif self._gold_since is None:
            self._gold_since = now
        return self._gold_since is not None and now - self._gold_since < FREEZING_WAITS_FOR_GOLD_S
