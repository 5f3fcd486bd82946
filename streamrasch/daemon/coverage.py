"""What the loop asks of whoever decides which partitions this daemon covers."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Protocol

from streamrasch.daemon.progress import Bookmark
from streamrasch.daemon.shard import Shard
from streamrasch.kafka.batch import Records
from streamrasch.kafka.ports import Offsets, Source, Topic


class Coverage(Protocol):
    """`single.Single` covers every partition with one shard. `group.member.Member` covers those it is given."""

    @property
    def shards(self) -> dict[int | None, Shard]:
        """By partition in a group. A single daemon has one, under None."""

    @property
    def idle(self) -> bool: ...

    def running(self) -> AbstractContextManager:
        """Holds what outlives a restart from the checkpoint: the folder's lock, or the seat in the group."""

    def prepare(self) -> None:
        """Begin a start or a restart with all that needs no broker, so that wrong settings fail at once."""

    def open(self, topic: Topic, cleanup: ExitStack) -> Source:
        """Finish it, and return the source of the ratings. The loop points that at the shards' offsets."""

    def before_step(self) -> bool:
        """Take over or give up partitions. Returns whether there is work to do at once."""

    def consume(self, records: Records) -> None: ...

    def work(self) -> float:
        """Give each shard one turn. Returns the seconds until there is more to do, if no record comes."""

    def for_each_shard(self, action: Callable[[Shard], None]) -> None: ...

    def add_partitions(self, topic: Topic) -> None:
        """The ratings topic has grown."""

    def watch_outputs(self, ends: dict[str, Bookmark]) -> None:
        """If something else has written there, make everything due again, and raise `Superseded` if its versions
        are higher. Some ends may be missing."""

    def commit(self, offsets: Offsets) -> None:
        """Show these offsets to lag monitors."""

    def drop_shards(self) -> None: ...
