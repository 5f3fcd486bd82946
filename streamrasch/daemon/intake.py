"""Records into the engine, where each becomes an event or a reject."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamrasch import checks
from streamrasch.core.errors import Rejected, quote
from streamrasch.core.events import ARRIVAL, NO_TS, Events, Op, Outcome
from streamrasch.core.ids import Ids
from streamrasch.daemon.context import Context
from streamrasch.daemon.horizon import Freezer
from streamrasch.engine import Engine
from streamrasch.kafka.batch import Record, Records
from streamrasch.messages.decoder import MAX_FUTURE_MS, Decoder

log = logging.getLogger(__name__)


class Taken(NamedTuple):
    events: Events
    rejects: list[tuple[Record, Rejected]]
    bans: Events | None  # in a group they are not applied here, but passed round


class Intake:
    def __init__(self, context: Context, engine: Engine, freezer: Freezer) -> None:
        settings = self._settings = context.settings
        self._engine, self._freezer = engine, freezer
        self._status, self._clock = context.status, context.clock
        # A daemon knows that no record was sent later than it is read. A replay leaves the clock out of that.
        self._most_ahead_ms = 0 if context.is_live else MAX_FUTURE_MS
        self._decoder = Decoder(settings.scale, settings.format, keyed=settings.group is not None)
        self._replacements = checks.RecentReplacements()

    def take(self, records: Records, sent_rejects: Mapping[tuple[int, int], object]) -> Taken:
        status, now_ms = self._status, self._clock.since_1970_ms()
        events, rows, errors = self._decoder.decode(records, now_ms)
        if events.descriptions and (refusal := self._engine.refusal):
            refused = events.has_prediction
            errors += [(row, refusal) for row in rows[refused].tolist()]
            events, rows = events.take(~refused), rows[~refused]
        if sent_rejects and self._settings.horizon_ms:
            again = self._were_frozen(records.take(rows), events.item, sent_rejects)
            errors += self._as_frozen(rows[again], events.item.take(again))
            events, rows = events.take(~again), rows[~again]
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
        self._freezer.note_times(records.partition[rows], events.ts, arrivals["sent_ts"])
        if len(late := np.flatnonzero(outcomes == Outcome.FROZEN)):
            errors += self._as_frozen(rows[late], events.item.take(late))
        rejects: list[tuple[Record, Rejected]] = []
        if errors:
            bad_rows, reasons = zip(*sorted(errors, key=lambda error: error[0]), strict=True)
            rejects = list(zip(records.take(list(bad_rows)), reasons, strict=True))
            status.count_rejects(rejects)
        return Taken(events, rejects, bans)

    def _were_frozen(
        self, records: Records, items: Ids, sent: Mapping[tuple[int, int], object]
    ) -> np.ndarray:
        """A crash can undo a freezing, but a record that was rejected for it must not count after all.

        Its `detail` must name this item and this horizon, since another state may have sent it, or the offset may
        now hold another record.
        """
        details = [
            sent.get(at) for at in zip(records.partition.tolist(), records.offset.tolist(), strict=True)
        ]
        found = np.array([detail is not None for detail in details], bool)
        for row, error in self._as_frozen(np.flatnonzero(found), items.take(found)):
            found[row] = error.detail == details[row]
        return found

    def _as_frozen(self, rows: np.ndarray, items: Ids) -> list[tuple[int, Rejected]]:
        horizon_ms = self._settings.horizon_ms
        past = f"is past the horizon of {horizon_ms / 1000:,.15g} s" if horizon_ms else "is past the horizon"
        reasons = (Rejected("frozen", f"the item {quote(item)} {past}") for item in items.texts())
        return list(zip(rows.tolist(), reasons, strict=True))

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
