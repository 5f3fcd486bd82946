"""The interfaces, or ports, through which the rest of the package uses Kafka.

The real clients and the in-process stand-in all keep the promises made here, and one set of tests holds them
to it. No call blocks for much longer than its timeout, or than `CALL_TIMEOUT_S` if it takes none, so that
SIGTERM ends the daemon promptly even while the broker is down. Once a `Cluster` has answered, two threads may
ask it about topics and offsets at once. Each other object is used by one thread.

Some of Kafka's words:

- A record is committed unless it belongs to a transaction that is still open or was aborted.
- A marker ends a transaction. It takes up an offset, but is never read as a record.
- A position is the offset from which a reader will go on.
- A sink is fenced when a newer one takes its transactional id. It can then write nothing more.
"""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

from streamrasch.core.errors import StreamraschError
from streamrasch.kafka.batch import Records

T = TypeVar("T")

CALL_TIMEOUT_S = 2.0
CONNECT_S = 5.0  # how long a command waits for a broker that it has not yet reached
STALL_S = 60.0  # how long it waits for a broker that has stopped answering: long enough for a restart
_PAUSE_S = 0.1  # between two tries

Offsets = dict[int, int]  # partition -> the next offset to read or write
Configs = Mapping[str, str]  # a topic's settings, under Kafka's names

READ, WRITE = "Read", "Write"  # as Kafka's ACLs name them


class Unavailable(StreamraschError):
    """The cluster did not answer in time, or the topic is not ready. Trying again may help."""


class OffsetsLost(StreamraschError):
    """A position lies outside its partition: the records expired, or the topic was made again."""


class DeliveryFailed(StreamraschError):
    """Something that was sent may never arrive. The sink is of no further use."""


class Fenced(DeliveryFailed):
    """A newer sink has taken this one's transactional id."""


def retry(ask: Callable[[], T], for_s: float | None = None, pause: Callable[[float], None] = time.sleep) -> T:
    """Call `ask` until it does not raise `Unavailable`, for about `for_s` seconds, or else `CONNECT_S`.

    `pause` is given the seconds to wait between two tries. It may raise, to end the wait sooner.
    """
    deadline = time.monotonic() + (for_s or CONNECT_S)
    while True:
        try:
            return ask()
        except Unavailable:
            if time.monotonic() > deadline:
                raise
            pause(_PAUSE_S)


class Topic(NamedTuple):
    id: str  # differs once the topic is deleted and made again; empty if the broker has no topic ids
    partitions: int


class Setup(NamedTuple):
    """How a topic is set up, as far as the broker tells this account."""

    configs: Configs  # empty if the account may not see them
    denied: frozenset[str] = frozenset()  # those of READ and WRITE that the account is known to lack


class Source(Protocol):
    """Reads the committed records of one topic, from the positions that it is given."""

    def assign(self, positions: Mapping[int, int]) -> None:
        """Read exactly these partitions from these offsets, none paused. Drops what was fetched ahead."""

    def pause(self, partitions: Collection[int]) -> None:
        """Hold back exactly these partitions, and resume the rest."""

    def poll(self, timeout_s: float, limit: int) -> Records:
        """Up to about `limit` records, as soon as there are any; none while the broker is down.

        Raises `OffsetsLost` if a position no longer exists. Polls with a timeout of 0 must make progress too.
        """

    def positions(self) -> Offsets:
        """The offset after all that `poll` has returned, for each partition. Asks no broker.

        With further polls it also moves past markers, and past the gaps that compaction leaves.
        """

    def ends(self) -> Offsets:
        """The partitions' ends as the latest fetches gave them, where known. Asks no broker."""

    def commit(self, offsets: Mapping[int, int]) -> None:
        """Show these offsets to lag monitors, under the source's group. Neither waits nor fails."""

    def close(self) -> None: ...


class Sink(Protocol):
    """Writes in order and without duplicates. A key picks its partition by `batch.partitions_of`.

    With a transactional id, `send` opens a transaction where none is open and `flush` commits it.
    """

    def send(
        self,
        topic: str,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        ts: int | Sequence[int] = 0,
        partition: int | None = None,
    ) -> None:
        """Queue the records, which leave within a few milliseconds. May raise as `flush` does.

        `ts` is the timestamp of all or of each, where 0 is the present time. A `partition` overrules their keys.
        """

    def in_flight(self) -> int:
        """About how many records are not yet confirmed. May raise as `flush` does.

        The sink sets no limit on this number, so the caller must flush when it grows large.
        """

    def flush(self, timeout_s: float) -> bool:
        """Whether all that was sent is now confirmed. Raises `DeliveryFailed` or `Fenced`.

        After False it may be called again. Send nothing more to a transactional sink until it gives True.
        """

    def close(self) -> None:
        """Stop at once, dropping what is not confirmed."""


class Membership(Protocol):
    """A member of a consumer group. It only learns which partitions are its own; a `Source` reads them."""

    def assignment(self, held: Collection[int] = ()) -> set[int] | None:
        """This member's partitions; None while the group is dividing them afresh. Quick, and called often.

        A member that was expelled joins again by itself, and does not report its old partitions. A partition that has
        to move is kept from its next owner while the caller still lists it as `held`, for up to a session.
        """

    def commit(self, offsets: Mapping[int, int]) -> None:
        """As `Source.commit`."""

    def close(self) -> None:
        """Leave the group."""


class Cluster(Protocol):
    """Any call may raise `Unavailable`, or another `StreamraschError` where trying again is of no use."""

    def describe(self, topic: str) -> Topic | None:
        """Fresh from the broker. None if there is no such topic; asking never creates it."""

    def inspect(self, topic: str) -> Setup:
        """Nothing is known of a topic that does not exist."""

    def create_topic(
        self, topic: str, partitions: int, compacted: bool, wishes: Configs | None = None
    ) -> None:
        """With the broker's default replication. Does nothing if the topic exists.

        `wishes` are further settings, which are left out if the cluster refuses them.
        """

    def start_offsets(self, topic: str) -> Offsets: ...

    def end_offsets(self, topic: str, committed: bool = True) -> Offsets:
        """Where each partition ends. If `committed`, that is where its first open transaction begins, if any."""

    def offsets_at(self, topic: str, ts: int) -> Offsets:
        """Each partition's first record with a timestamp of `ts` or later, or else its end."""

    def group_offsets(self, topic: str, group: str) -> Offsets:
        """What the consumer group has committed. A partition for which it has committed nothing is left out."""

    def source(self, topic: str, group: str | None = None) -> Source:
        """`group` only names where `Source.commit` writes: the source joins nothing."""

    def sink(self, transactional_id: str | None = None) -> Sink:
        """When this returns, any earlier sink with the id is fenced, and has no transaction left open."""

    def hanging_transactions(
        self, topics: Collection[str], transactional_ids: Collection[str]
    ) -> Collection[str]:
        """Those of these ids that have a transaction hanging in these topics. It takes a call for each topic and id.

        A transaction hangs if the broker has ended it but lost a partition's marker, as Apache Kafka 4.3 does when
        the partition has no leader just then (KAFKA-20734). No timeout ends it, and readers stop there for ever.
        """

    def end_hanging_transactions(self, topics: Collection[str], transactional_ids: Collection[str]) -> None:
        """Commit what these ids have left hanging, and fence the sinks that did so.

        The marker may have been an abort, so the records must be such that a repeat can overrule them. Send nothing
        under these ids meanwhile: the fencing would abort it, together with what hangs in the same partition.
        """

    def join(self, topic: str, group: str, session_timeout_s: float) -> Membership:
        """Join a consumer group, which expels a member that is silent for `session_timeout_s`."""

    def close(self) -> None: ...
