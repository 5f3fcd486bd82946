"""Which of two events on an item counts as the later. docs/reference.md gives these rules in words.

Mostly their `ts` decides. But a `ts` may be ahead of the true time, and an *untimed* event, which has no `ts` of its
own, means "now". So each item also remembers how its events arrived: within a partition their order is known, and
between partitions there is only the record's timestamp, at which it was *sent*. An `arrival` is an `ARRIVAL`.

A description may come before its item, so it remembers its own arrivals. A `record` is an `ITEM` or a `DESCRIPTION`.
"""

from typing import Any

from streamrasch.engine.kernels.arrays import Store
from streamrasch.jit import helper

_END_OF_TIME = 2**63 - 1


@helper
def note_arrival(st: Store, record: Any, ts: int, arrival: Any) -> None:
    record.seen_ts, record.heard_ts = max(record.seen_ts, ts), st.ledger[0].latest_sent_ts
    if arrival.sent_ts >= record.sent_ts:
        record.sent_ts, record.source = arrival.sent_ts, arrival.source


@helper
def note_forget(st: Store, row: int, ts: int, arrival: Any) -> None:
    item = st.items[row]
    if ts >= item.forgotten_ts:
        item.forgotten_ts, item.forget_source = ts, arrival.source
        item.forget_was_untimed = arrival.is_untimed


@helper
def _is_the_last(record: Any, arrival: Any) -> bool:
    """After `note_arrival`: no other partition has brought the item an event that was sent later than this."""
    return record.source == arrival.source


@helper
def overruling_ts(st: Store, record: Any, ts: int, standing_ts: int, arrival: Any) -> int:
    """The `ts` for a vote, gold or field that meets an earlier one. If it is untimed, it beats a `ts` that was ahead.

    It then takes the next millisecond, so that a repeat of the earlier event cannot undo it. If it may be a repeat
    itself it only ties, so that the events which followed it win again when they are repeated in their turn.
    """
    if not arrival.is_untimed:
        return ts
    is_new = ts > record.untimed_ts
    record.untimed_ts = max(record.untimed_ts, ts)
    if standing_ts > max(ts, record.sent_ts) and _is_the_last(record, arrival):
        ts = standing_ts + is_new
        st.ledger[0].latest_ts = max(st.ledger[0].latest_ts, ts)
    return ts


@helper
def last_spared_ts(item: Any, record: Any, ts: int, arrival: Any) -> int:
    """Of this item's record, a forget spares what has a `ts` after its own, up to this one."""
    # A second forget of the same millisecond cannot be told from the first one's record, delivered once more.
    # Nor can an older one, unless the latest forget's time is still ahead of all that the item was sent.
    is_a_repeat = ts == item.forgotten_ts or ts < item.forgotten_ts < max(item.sent_ts, record.sent_ts)
    if is_a_repeat or not arrival.is_untimed:
        return _END_OF_TIME
    # Partitions are read in no fixed order, so what was sent after the forget may be here already.
    return ts if _is_the_last(record, arrival) else record.sent_ts


@helper
def is_shut_out(st: Store, row: int, is_forget: bool, ts: int, arrival: Any) -> bool:
    """The event belongs before a forget that has already been applied."""
    item = st.items[row]
    if is_forget:
        return ts < item.forgotten_ts and not arrival.is_untimed
    if ts < item.forgotten_ts:
        return True
    if not (arrival.source and item.forget_source):
        return False
    if arrival.source != item.forget_source:  # their order is unknown, so the forget wins a tie
        first_ts = min(ts, arrival.sent_ts) if item.forget_was_untimed else ts
        if first_ts <= item.forgotten_ts:
            return True
    # What was erased with its `ts` ahead may be sent again. A new event of that time is sent as it is made.
    may_be_a_repeat = ts <= item.erased_ts and not arrival.is_untimed
    was_sent_when_made = ts <= arrival.sent_ts <= item.erased_ts
    return may_be_a_repeat and not was_sent_when_made
