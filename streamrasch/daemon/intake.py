"""Records into the engine, where each becomes an event or a reject; and old items out of it, past the horizon."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamrasch import checks
from streamrasch.core.errors import Rejected, quote
from streamrasch.core.events import ARRIVAL, NO_TS, Events, Op, Outcome
from streamrasch.daemon.context import Context
from streamrasch.daemon.offsets import ShardOffsets
from streamrasch.engine import Engine, expert_wait_ms
from streamrasch.kafka.batch import Record, Records
from streamrasch.messages.decoder import MAX_FUTURE_MS, Decoder

log = logging.getLogger(__name__)

FREEZING_WAITS_FOR_GOLD_S = 15.0  # and no longer, since gold may keep coming


class Taken(NamedTuple):
    events: Events
    rejects: list[tuple[Record, Rejected]]
    bans: Events | None  # in a group they are not applied here, but passed round


class Intake:
    def __init__(self, context: Context, engine: Engine, offsets: ShardOffsets) -> None:
        settings = self._settings = context.settings
        self._engine, self._offsets, self._status, self._clock = (
            engine,
            offsets,
            context.status,
            context.clock,
        )
        # A daemon knows that no record was sent later than it is read. A replay leaves the clock out of that.
        self._most_ahead_ms = 0 if context.is_live else MAX_FUTURE_MS
        self._horizon_ms = settings.horizon_ms if context.is_live else None
        self._decoder = Decoder(settings.scale, settings.format, keyed=settings.group is not None)
        self._replacements = checks.RecentReplacements()
        # Of each partition's last batch. They are medians, so that one odd time cannot freeze other items.
        self._event_times: dict[int, int] = {}
        self._sent_times: dict[int, int] = {}
        self._gold_since: float | None = None
        self._old_before: tuple[int, int] | None = None  # by `ts` and by arrival, while a freezing goes on
        self._has_just_frozen = False

    def take(self, records: Records) -> Taken:
        status, now_ms = self._status, self._clock.since_1970_ms()
        events, rows, errors = self._decoder.decode(records, now_ms)
        if events.descriptions and (refusal := self._engine.refusal):
            refused = events.has_prediction
            errors += [(row, refusal) for row in rows[refused].tolist()]
            events, rows = events.take(~refused), rows[~refused]
        timestamps, arrivals = records.timestamp[rows], np.zeros(len(rows), ARRIVAL)
        arrivals["sent_ts"] = timestamps.clip(0, now_ms + self._most_ahead_ms)
        arrivals["source"] = records.partition[rows] + 1
        arrivals["is_untimed"] = (events.ts == NO_TS) & (timestamps >= 0)
        events = replace(events, ts=np.where(arrivals["is_untimed"], timestamps, events.ts))
        bans = None
        if self._settings.group and (is_ban := (events.op == Op.BAN) | (events.op == Op.UNBAN)).any():
            bans, events, rows = events.take(is_ban), events.take(~is_ban), rows[~is_ban]
            arrivals = arrivals[~is_ban]
        with status.engines.lock:
            outcomes = self._engine.apply(events, status.time_m_step, arrivals)
        status.leases.end_answered(events)
        status.records += len(records)

        self._count_stale(events.op[(outcomes == Outcome.STALE) | (outcomes == Outcome.OUTLIVED)])
        if self._replacements.watch(events, outcomes):
            status.notices.put("replaced_votes", self._replacements.warning)
        if self._horizon_ms:
            self._note_times(records.partition[rows], events.ts, arrivals["sent_ts"])
        if len(late := np.flatnonzero(outcomes == Outcome.FROZEN)):
            for row, item in zip(rows[late].tolist(), events.item.take(late).texts(), strict=True):
                errors.append((row, Rejected("frozen", f"the item {quote(item)} is past the horizon")))
        rejects: list[tuple[Record, Rejected]] = []
        if errors:
            bad_rows, reasons = zip(*sorted(errors, key=lambda error: error[0]), strict=True)
            rejects = list(zip(records.take(list(bad_rows)), reasons, strict=True))
            status.count_rejects(rejects)
        return Taken(events, rejects, bans)

    def _count_stale(self, ops: np.ndarray) -> None:
        for op in np.unique(ops).tolist():
            name, counts = Op(op).name.lower(), self._status.stale
            if not counts[name]:
                # An old rating that comes late is everyday traffic, but an erasure that falls short is not.
                level = logging.WARNING if op == Op.FORGET else logging.INFO
                log.log(
                    level, "a %s event lost to a later ts; streamrasch_stale_events_total counts these", name
                )
            self._status.stale = counts | {name: counts[name] + int(np.count_nonzero(ops == op))}

    # The horizon

    def _note_times(self, partitions: np.ndarray, event_times: np.ndarray, sent_times: np.ndarray) -> None:
        for partition in np.unique(partitions).tolist():
            self._event_times[partition] = int(np.median(event_times[partitions == partition]))
            self._sent_times[partition] = int(np.median(sent_times[partitions == partition]))

    def begin_freezing(self) -> None:
        """An item freezes once its events are old, and also arrived long ago."""
        if not self._horizon_ms:
            return
        # A partition that lags may still bring ratings for items that look old from the others.
        now_ms, lagging = self._clock.since_1970_ms(), [p for p, lag in self._offsets.lag.items() if lag]
        event_time = min([now_ms, self._engine.latest_ts, *(self._event_times.get(p, 0) for p in lagging)])
        sent_times = [self._sent_times.get(p, 0) for p in lagging] + self._offsets.sent_times_elsewhere()
        if event_time > self._horizon_ms:
            self._old_before = event_time - self._horizon_ms, min([now_ms, *sent_times]) - self._horizon_ms
        self._freeze_a_portion()
        self._has_just_frozen = True

    @property
    def is_freezing(self) -> bool:
        return self._old_before is not None

    def go_on_freezing(self) -> None:
        """Call it once in each turn. Records are read between two portions, so none waits for a whole freezing."""
        if self.is_freezing and not self._has_just_frozen:
            self._freeze_a_portion()
        self._has_just_frozen = False

    def _freeze_a_portion(self) -> None:
        engine, n_frozen = self._engine, 0
        if self._horizon_ms and not (self._awaits_gold() or engine.is_restarting) and self._old_before:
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
