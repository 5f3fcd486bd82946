"""The loop's regular questions to the broker. They take tens of milliseconds, so the loop need not wait for them."""

from contextlib import suppress
from typing import NamedTuple

from streamrasch.daemon.progress import Bookmark
from streamrasch.daemon.topic_checks import Setups, inspect_topics
from streamrasch.kafka.ports import Cluster, DeliveryFailed, Offsets, Topic, Unavailable
from streamrasch.settings import Settings


class Survey(NamedTuple):
    topic: Topic
    ends: Offsets
    #: Where the output topics end.
    outputs: dict[str, Bookmark]
    #: How the topics are set up, if it was time to look again.
    setups: Setups | None = None


def describe_ratings(cluster: Cluster, settings: Settings) -> Topic:
    if topic := cluster.describe(settings.topic):
        return topic
    raise Unavailable(f"there is no topic {settings.topic}")


def survey(cluster: Cluster, settings: Settings, inspect: bool = False) -> Survey:
    setups = inspect_topics(cluster, settings) if inspect else None
    outputs = output_ends(cluster, settings)
    return Survey(describe_ratings(cluster, settings), cluster.end_offsets(settings.topic), outputs, setups)


def output_ends(cluster: Cluster, settings: Settings) -> dict[str, Bookmark]:
    """As many of them as the broker gives. A checkpoint can do with older ones."""
    ends = {}
    with suppress(Unavailable):
        for topic in settings.outputs:
            if not (found := cluster.describe(topic)):
                raise DeliveryFailed(f"the topic {topic} was deleted")
            ends[topic] = Bookmark(found.id, cluster.end_offsets(topic))
    return ends
