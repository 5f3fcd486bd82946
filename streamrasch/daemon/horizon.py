"""When a shard's old items freeze."""

import numpy as np

from streamrasch.daemon.context import Context
from streamrasch.daemon.offsets import ShardOffsets
from streamrasch.engine import Engine, expert_wait_ms

FREEZING_WAITS_FOR_GOLD_S = 15.0  # and no longer, since gold may keep coming


class Freezer:
    """A freezing takes one portion in each turn of the shard, so that no record waits for all of it."""

    def __init__(self, context: Context, engine: Engine, offsets: ShardOffsets) -> None:
        self._engine, self._offsets = engine, offsets
        self._status, self._clock = context.status, context.clock
        self._horizon_ms = (context.settings.horizon_ms or 0) if context.is_live else 0
        self._every_s, self._last_began = context.settings.checkpoint_every_s, self._clock.now()
        # Of each partition's last batch. They are medians, so that one odd time cannot freeze other items.
        self._event_times: dict[int, int] = {}
        self._sent_times: dict[int, int] = {}
        self._gold_since: float | None = None
        self._old_before: tuple[int, int] | None = None  # by `ts` and by arrival, while a freezing goes on
        self._has_had_turn = False  # `begin` has taken this turn's portion

    def note_times(self, partitions: np.ndarray, event_times: np.ndarray, sent_times: np.ndarray) -> None:
        for partition in np.unique(partitions).tolist() if self._horizon_ms else ():
            self._event_times[partition] = int(np.median(event_times[partitions == partition]))
            self._sent_times[partition] = int(np.median(sent_times[partitions == partition]))

    def begin_if_due(self) -> None:
        """Each checkpoint begins a freezing. This adds more, so that a state which is seldom saved does not swell."""
        if 0 < self._every_s <= self._clock.now() - self._last_began:
            self.begin()

    def begin(self) -> None:
        """An item freezes once its events are old, and also arrived long ago."""
        if not (horizon_ms := self._horizon_ms):
            return
        self._last_began = self._clock.now()
        # A partition that lags may still bring ratings for items that look old from the others.
        now_ms, lagging = self._clock.since_1970_ms(), [p for p, lag in self._offsets.lag.items() if lag]
        event_time = min([now_ms, self._engine.latest_ts, *(self._event_times.get(p, 0) for p in lagging)])
        sent_times = [self._sent_times.get(p, 0) for p in lagging] + self._offsets.sent_times_elsewhere()
        if event_time > horizon_ms:
            self._old_before = event_time - horizon_ms, min([now_ms, *sent_times]) - horizon_ms
        self._freeze_a_portion()
        self._has_had_turn = True

    def go_on(self) -> None:
        """Call it once in each turn."""
        if self.is_under_way and not self._has_had_turn:
            self._freeze_a_portion()
        self._has_had_turn = False

    @property
    def is_under_way(self) -> bool:
        return self._old_before is not None

    def _freeze_a_portion(self) -> None:
        engine, n_frozen = self._engine, 0
        if not (self._awaits_gold() or engine.is_restarting) and self._old_before:
            wait_ms = expert_wait_ms(self._horizon_ms)
            with self._status.engines.lock:
                n_frozen = engine.freeze(*self._old_before, self._status.groupings, wait_ms, one_portion=True)
        if not n_frozen:
            self._old_before = None

    def _awaits_gold(self) -> bool:
        """A frozen label is final, so it should have had the benefit of gold that has already come."""
        now = self._clock.now()
        if not self._engine.has_new_gold:
            self._gold_since = None
        elif self._gold_since is None:
            self._gold_since = now
        return self._gold_since is not None and now - self._gold_since < FREEZING_WAITS_FOR_GOLD_S
