"""Records into the engine: each one becomes an event or a reject."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamrasch.daemon.context import Context
from streamrasch.daemon.replacements import Replacements
from streamrasch.engine import Engine
from streamrasch.errors import Rejected, quote
from streamrasch.events import ARRIVAL, NO_TS, Events, Op, Outcome
from streamrasch.kafka.batch import Record, Records
from streamrasch.messages.decoding import MAX_FUTURE_MS, Decoder

log = logging.getLogger(__name__)


class Taken(NamedTuple):
    events: Events
    partitions: np.ndarray  # of each event
    rejects: list[tuple[Record, Rejected]]
    bans: Events | None  # in a group they are not applied here, but passed round
    arrivals: np.ndarray  # an `ARRIVAL` for each event


class Intake:
    """A daemon's is `live`, and knows that no record was sent later than it is read. A replay's leaves the clock
    out of that, so that it gives the same each time."""

    def __init__(self, context: Context, engine: Engine, live: bool = False) -> None:
        self._most_ahead_ms = 0 if live else MAX_FUTURE_MS
        settings = self._settings = context.settings
        self._engine, self._status, self._clock = engine, context.status, context.clock
        self._decoder = Decoder(settings.scale, settings.format, keyed=settings.group is not None)
        self._replacements = Replacements(context.status.notices)

    def take(self, records: Records) -> Taken:
        now_ms = self._clock.since_1970_ms()
        events, rows, errors = self._decoder.decode(records, now_ms)
        timestamps, arrivals = records.timestamp[rows], np.zeros(len(rows), ARRIVAL)
        arrivals["sent_ts"] = timestamps.clip(0, now_ms + self._most_ahead_ms)
        arrivals["source"] = records.partition[rows] + 1
        arrivals["is_untimed"] = (events.ts == NO_TS) & (timestamps >= 0)
        events = replace(events, ts=np.where(arrivals["is_untimed"], timestamps, events.ts))
        bans = None
        if self._settings.group and (is_ban := (events.op == Op.BAN) | (events.op == Op.UNBAN)).any():
            bans, events, rows = events.take(is_ban), events.take(~is_ban), rows[~is_ban]
            arrivals = arrivals[~is_ban]
        with self._status.engines.lock:
            outcomes = self._engine.apply(events, self._status.time_m_step, arrivals)
        self._count_stale(events.op[(outcomes == Outcome.STALE) | (outcomes == Outcome.OUTLIVED)])
        if len(late := np.flatnonzero(outcomes == Outcome.FROZEN)):
            for row, item in zip(rows[late].tolist(), events.item.take(late).texts(), strict=True):
                errors.append((row, Rejected("frozen", f"the item {quote(item)} is past the horizon")))
            errors.sort(key=lambda error: error[0])
        self._replacements.watch(events, outcomes)
        self._status.records += len(records)
        rejects: list[tuple[Record, Rejected]] = []
        if errors:
            bad_rows, reasons = zip(*errors, strict=True)
            rejects = list(zip(records.take(list(bad_rows)), reasons, strict=True))
            self._status.count_rejects(rejects)
        return Taken(events, records.partition[rows], rejects, bans, arrivals)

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
