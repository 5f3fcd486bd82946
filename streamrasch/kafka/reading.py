"""Reading a stretch of a topic, or following it from its start."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, suppress

import numpy as np

from streamrasch.core.errors import StreamraschError
from streamrasch.kafka.batch import Records
from streamrasch.kafka.ports import STALL_S, Cluster, Offsets, OffsetsLost, Source, Topic, Unavailable, retry

log = logging.getLogger(__name__)

# How often to ask whether the topic has gained partitions, or was deleted and made again.
METADATA_EVERY_S = 2.0
_POLL_S = 0.2
_POLL_RECORDS = 10_000


def read_topic(cluster: Cluster, topic: str, follow: bool) -> Iterator[Records]:
    """The topic's records from its start. With `follow` this goes on for ever; without, up to its present end."""
    if not retry(lambda: cluster.describe(topic)):
        flags = "--topic or --out-prefix, and give --question if the job has several"
        if not follow:
            raise StreamraschError(f"there is no topic {topic}; check {flags}")
        log.info("there is no topic %s yet; waiting. If it never comes, check %s", topic, flags)
    return _follow(cluster, topic) if follow else _read_to_end(cluster, topic)


def _read_to_end(cluster: Cluster, topic: str) -> Iterator[Records]:
    starts, ends = retry(lambda: cluster.start_offsets(topic)), retry(lambda: cluster.end_offsets(topic))
    with closing(retry(lambda: cluster.source(topic))) as source:
        yield from read_between(source, starts, ends)


def read_between(source: Source, starts: Offsets, ends: Offsets) -> Iterator[Records]:
    """It yields after each short poll, even with no records, so that the caller can stop."""
    end_of = np.array([ends.get(partition, 0) for partition in range(max(starts) + 1)])
    source.assign(starts)
    positions, moved_at = starts, time.monotonic()
    while any(position < ends[partition] for partition, position in positions.items()):
        records = source.poll(_POLL_S, _POLL_RECORDS)
        yield records.take(records.offset < end_of[records.partition])
        if source.positions() != positions:
            positions, moved_at = source.positions(), time.monotonic()
        elif time.monotonic() - moved_at > STALL_S:
            raise Unavailable(f"Kafka has sent nothing of the topic for {STALL_S:.0f} s")


def _follow(cluster: Cluster, topic: str) -> Iterator[Records]:
    known: Topic | None = None
    with closing(retry(lambda: cluster.source(topic))) as source:
        next_metadata = 0.0
        while True:
            if time.monotonic() >= next_metadata:
                with suppress(Unavailable):
                    if (found := cluster.describe(topic)) and found != known:
                        # Partitions were added, or it is a new topic and is read from its start.
                        kept: Offsets = source.positions() if known and known.id == found.id else {}
                        source.assign(cluster.start_offsets(topic) | kept)
                        known = found
                next_metadata = time.monotonic() + (METADATA_EVERY_S if known else 0)
            try:
                yield source.poll(_POLL_S, _POLL_RECORDS)
            except OffsetsLost as error:
                log.warning("%s; reading it again from its start", error)
                source.assign({})
                known, next_metadata = None, 0
