"""Whether a job's topics are set up as it needs, and whether its account may use them."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress

from streamrasch.daemon.notices import Notices
from streamrasch.errors import StreamraschError
from streamrasch.kafka import retention
from streamrasch.kafka.ports import READ, WRITE, Cluster, Configs, DeliveryFailed, Setup, Unavailable
from streamrasch.settings import Settings

Setups = dict[str, Setup]  # by topic

_AUTHORIZATION_FAILED = re.compile("authorization ?failed", re.IGNORECASE)  # as either client spells it
_WAY_ON = "docs/operations.md lists the ACLs to grant"


def inspect_topics(cluster: Cluster, settings: Settings, publishes: bool = True) -> Setups:
    outputs = (
        [*settings.outputs, *([settings.shared, settings.strays] if settings.group else [])]
        if publishes
        else []
    )
    return {topic: cluster.inspect(topic) for topic in (settings.topic, *outputs)}


def check_topics(settings: Settings, setups: Setups, notices: Notices) -> None:
    """Raise if the job cannot work at all. Otherwise bring the warnings up to date."""

    def denied(operation: str, *topics: str) -> list[str]:
        return [topic for topic in topics if topic in setups and operation in setups[topic].denied]

    def faults(check: Callable[[str, Configs], str | None], *topics: str) -> str:
        return _joined(check(topic, setups[topic].configs) for topic in topics if topic in setups)

    results = settings.posteriors, settings.workers, settings.shared
    for operation, needed in (
        (READ, (settings.topic, settings.shared, settings.strays)),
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
        "no_compaction_deadline", faults(retention.late_compaction, settings.posteriors, settings.workers)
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
