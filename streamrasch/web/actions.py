"""`POST /api/events`: check the events, and put them on the ratings topic."""

import math
from typing import Protocol

from streamrasch.core.errors import InputError, Rejected, quote
from streamrasch.core.events import Event, Events, Op, parse_event
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Scale
from streamrasch.daemon.status import Status
from streamrasch.messages.codec import MAX_MESSAGE_BYTES, unpack
from streamrasch.messages.decoder import MAX_FUTURE_MS
from streamrasch.web.listing import Row

MAX_BODY_BYTES = MAX_MESSAGE_BYTES
MAX_EVENTS = 10_000
_ON_ITS_WAY_S = 10.0  # a posted rating takes a lease, so that its worker is not offered the item meanwhile
# Each post leaves a receipt: a lease of no item to no worker, which has run out already. The loop drops such a
# lease once it has read all that was on the topic by then, whichever partitions the events went to.
RECEIPT = Ids.of([""])


class Writer(Protocol):
    scale: Scale

    def post(self, events: Events) -> None:
        """Returns once the broker has them."""


def send(status: Status, writer: Writer, body: bytes, question: str = "") -> Row:
    """If one event is bad, none is sent. `question` is the writer's, where a job has several."""
    try:
        given = unpack(body, "json")
    except Rejected as error:
        raise InputError(f"the body must be an event or a list of events: {error}") from None
    messages = given if isinstance(given, list) else [given]
    events = Events.of(_checked(messages, writer.scale, status, question))
    for engine in status.engines.by_partition.values():
        if engine.refusal and events.has_prediction.any():
            raise InputError(f"{engine.refusal}; nothing was sent")
    ratings = events.take(events.op == Op.RATE)
    status.leases.grant(ratings.item, ratings.worker, status.clock.now() + _ON_ITS_WAY_S)
    writer.post(events)
    if len(events):
        status.leases.grant(RECEIPT, RECEIPT, status.clock.now())
    return {"sent": len(events)}


def are_all_read(status: Status) -> bool:
    """Whether the loop has read past every event that `send` has confirmed."""
    return not len(status.leases.held("", math.inf))


def _checked(messages: list, scale: Scale, status: Status, question: str) -> list[Event]:
    if len(messages) > MAX_EVENTS:
        raise InputError(
            f"there are {len(messages):,} events, and the limit for one request is {MAX_EVENTS:,}"
        )
    events: list[Event] = []
    max_ts = status.clock.since_1970_ms() + MAX_FUTURE_MS
    try:
        for fields in messages:
            event = parse_event(fields, scale, max_ts=max_ts)
            if question and (own := fields.get("question")) is not None and str(own) != question:
                raise Rejected("bad_question", f"the question is {quote(own)}, and not {quote(question)}")
            events.append(event)
    except Rejected as error:
        raise InputError(f"at position {len(events)}, {error}; nothing was sent") from None
    return events
