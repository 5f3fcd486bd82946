"""A daemon's dealings with the broker about its topics: making them, asking after them, and checking their settings."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from streamrasch.core.errors import StreamraschError
from streamrasch.daemon.context import Context
from streamrasch.daemon.status import Notices
from streamrasch.kafka import retention
from streamrasch.kafka.ports import READ, WRITE, Cluster, Configs, DeliveryFailed, Setup, Topic, Unavailable
from streamrasch.settings import Settings

Setups = dict[str, Setup]  # by topic

_AUTHORIZATION_FAILED = re.compile("authorization ?failed", re.IGNORECASE)  # as either client spells it
_WAY_ON = "docs/operations.md lists the ACLs to grant"


class TopicPosition(msgspec.Struct):
    id: str  # of the topic
    offsets: dict[int, int]


class TopicMetadata(NamedTuple):
    """The answer to the loop's regular questions. They take tens of milliseconds, so another thread asks them."""

    asked_at: float
    topic: Topic  # the ratings topic
    ends: dict[int, int]  # whatever was on it at `asked_at` lies before these
    output_ends: dict[str, TopicPosition]
    setups: Setups | None  # if it was time to look again


def fetch_metadata(context: Context, inspect: bool) -> TopicMetadata:
    asked_at, setups = context.clock.now(), inspect_topics(context) if inspect else None
    outputs, topic = output_ends(context), describe_ratings(context)
    return TopicMetadata(
        asked_at, topic, context.cluster.end_offsets(context.settings.topic), outputs, setups
    )


def describe_ratings(context: Context) -> Topic:
    if topic := context.cluster.describe(context.settings.topic):
        return topic
    raise Unavailable(f"there is no topic {context.settings.topic}")


def output_ends(context: Context) -> dict[str, TopicPosition]:
    """As many of them as the broker gives. A checkpoint can do with older ones."""
    ends = {}
    with suppress(Unavailable):
        for topic in context.outputs:
            if not (found := context.cluster.describe(topic)):
                raise DeliveryFailed(f"the topic {topic} was deleted")
            ends[topic] = TopicPosition(found.id, context.cluster.end_offsets(topic))
    return ends


def ensure_topic(
    cluster: Cluster, topic: str, partitions: int, compacted: bool, wishes: Configs | None = None
) -> TopicPosition:
    """Create the topic where absent, and give its end, with open transactions included."""
    if not (found := cluster.describe(topic)):
        cluster.create_topic(
            topic, partitions, compacted, retention.COMPACTION_DEADLINE if compacted else wishes
        )
        if not (found := cluster.describe(topic)):
            raise Unavailable(f"the topic {topic} is being created")
    return TopicPosition(found.id, cluster.end_offsets(topic, committed=False))


def ensure_outputs(cluster: Cluster, settings: Settings, partitions: int) -> dict[str, TopicPosition]:
    return {
        topic: ensure_topic(cluster, topic, partitions, topic != settings.rejects)
        for topic in settings.outputs
    }


def inspect_topics(context: Context) -> Setups:
    settings = context.settings
    internal = [settings.shared, settings.strays] if settings.group else []
    return {topic: context.cluster.inspect(topic) for topic in (settings.topic, *context.outputs, *internal)}


def check_topics(settings: Settings, setups: Setups, notices: Notices) -> None:
    """Raise if the job cannot work at all. Otherwise bring the warnings up to date."""

    def denied(operation: str, *topics: str) -> list[str]:
        return [topic for topic in topics if topic in setups and operation in setups[topic].denied]

    def faults(check: Callable[[str, Configs], str | None], *topics: str) -> str:
        return _joined(check(topic, setups[topic].configs) for topic in topics if topic in setups)

    results = settings.posteriors, settings.workers, settings.estimates, settings.shared
    # A single daemon sees a second writer by the topics' ends alone, but a group must read to see one.
    for operation, needed in (
        (READ, (settings.topic, *(results if settings.group else ()), settings.strays)),
        (WRITE, (*results, settings.strays)),
    ):
        if topics := denied(operation, *needed):
            raise StreamraschError(f"{lacks(operation, topics)}; {_WAY_ON}")

    unread, unwritten = denied(READ, *settings.outputs), denied(WRITE, settings.rejects)
    troubles = [
        f"{lacks(READ, unread)}, so it cannot go on after a crash; {_WAY_ON}" if unread else None,
        f"{lacks(WRITE, unwritten)}, so the first bad record will stop it; {_WAY_ON}" if unwritten else None,
    ]
    notices.put("permissions", _joined(troubles))
    if settings.strays in setups and retention.is_compacted(setups[settings.strays].configs):
        raise StreamraschError(
            f"the topic {settings.strays} is compacted, which loses ratings; set cleanup.policy=delete"
        )
    notices.put("ratings_compacted", faults(retention.compacted_ratings, settings.topic))
    notices.put("ratings_expire", faults(retention.expiring_ratings, settings.topic))
    notices.put("outputs_not_compacted", faults(retention.uncompacted_results, *results))
    notices.put(
        "no_compaction_deadline",
        faults(retention.late_compaction, settings.posteriors, settings.workers, settings.estimates),
    )


def lacks(operation: str, topics: Iterable[str]) -> str:
    return f"this account lacks the {operation} permission on {', '.join(topics)}"


def stop_if_forbidden(cluster: Cluster, settings: Settings, failure: DeliveryFailed) -> None:
    """A delivery that failed for want of a permission would fail again after every restart.

    Not every client gives the cause, and not every broker tells the permissions, so both are asked.
    """
    with suppress(Unavailable):
        if topics := [topic for topic in settings.outputs if WRITE in cluster.inspect(topic).denied]:
            raise StreamraschError(f"{lacks(WRITE, topics)}; {_WAY_ON}") from None
    if _AUTHORIZATION_FAILED.search(str(failure)):
        raise StreamraschError(f"this account lacks a {WRITE} permission ({failure}); {_WAY_ON}") from None


def _joined(texts: Iterable[str | None]) -> str:
    return ". Also, ".join(filter(None, texts))
