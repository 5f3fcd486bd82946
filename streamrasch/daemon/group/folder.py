"""A group's state folder: the settings that all members must have in common, each partition's checkpoints, and
which partition holds each item."""

import logging
import math
import secrets

import numpy as np

from streamrasch.core.errors import InputError, StreamraschError
from streamrasch.core.ids import MAX_ID_BYTES, Ids
from streamrasch.core.scale import Scale
from streamrasch.daemon.checkpoint import made_otherwise
from streamrasch.daemon.publisher import Publisher
from streamrasch.engine import hash_ids
from streamrasch.kafka.batch import KEY_SIZE, KEY_START, Records, partitions_of
from streamrasch.settings import Settings
from streamrasch.storage.checkpoint import Contents, Damaged
from streamrasch.storage.folder import StateFolder
from streamrasch.storage.migrations.old_groups import kept_homes

log = logging.getLogger(__name__)

NO_HOME = -1


def check_settings(settings: Settings, n_partitions: int | None) -> None:
    """Raise unless the folder is this group's. The first member that knows the partitions makes it so."""
    folder = StateFolder(settings.folder)
    if folder.names():
        raise InputError(
            f"the state in {settings.folder} is a single daemon's; "
            "give the group an empty folder, and it replays the topic from its start"
        )
    mine = {
        "group": settings.group,
        "topic": settings.topic,
        "out-prefix": settings.prefix,
        "model": settings.model,
    }
    if n_partitions is not None:
        rest = {"levels": settings.scale.names, "partitions": n_partitions, "id": secrets.token_hex(8)}
        folder.claim_for_group(mine | rest)
    if (saved := folder.group_settings()) is None:
        return
    for name, value in mine.items():
        if saved[name] != value:
            raise made_otherwise(settings, f"--{name} {saved[name]}, not {value}")
    if not settings.scale.same_levels(levels := Scale(saved["levels"])):
        raise made_otherwise(settings, f"--levels {levels}, not {settings.scale}")
    if n_partitions not in (None, saved["partitions"]):
        raise StreamraschError(
            f"the topic {settings.topic} now has {n_partitions} partitions, and the group's state has "
            f"{saved['partitions']}. Start a new --group with an empty --state and --out-prefix {settings.prefix}, "
            "which replays the topic"
        )


class PartitionFolder:
    """The destination of one partition's checkpoints. The one that counts is named on the shared topic.

    The name goes through the partition's transaction, so an owner that has been fenced cannot commit one.
    """

    def __init__(self, settings: Settings, partition: int, n_partitions: int, committed: str | None) -> None:
        self._settings, self._partition, self._committed = settings, partition, committed
        self._folder = StateFolder(settings.folder).partition(partition)
        self._epoch = self._folder.last_epoch() + 1
        self.time_fraction = 0.1 / min(n_partitions, 4)  # the partitions all save to one disk

    def load(self) -> Contents | None:
        """Any whole checkpoint is a true state at its offsets, so another can stand in for a lost one."""
        if self._committed:
            try:
                return self._folder.load(self._committed)
            except (Damaged, FileNotFoundError) as error:
                if not self._folder.names():
                    raise StreamraschError(
                        f"the group {self._settings.group} has a checkpoint of partition {self._partition} that is not "
                        f"in {self._settings.folder}. Members must share one folder; to start afresh, "
                        "take a new --group"
                    ) from None
                log.warning("%s; falling back to another checkpoint", error)
        return self._folder.load_latest()

    def write(self, contents: Contents) -> str:
        return self._folder.save(*contents, epoch=self._epoch, prune=False)

    def commit(self, name: str, publisher: Publisher) -> None:
        publisher.send(self._settings.shared, [f"checkpoint:{self._partition}".encode()], [name.encode()])
        publisher.confirm()
        # The broker took it, so any successor starts from this checkpoint or a later one.
        if self._committed in self._folder.names():
            self._folder.prune(before=self._committed)
        self._committed = name


class Homes:
    """An item's home is the partition whose shard holds it: the one that Kafka's own partitioner gives its id.

    Items that the folder held before it had the file `homes` stay where they were, and that file lists them.
    """

    def __init__(self, folder: StateFolder, n_partitions: int) -> None:
        self.n_partitions = n_partitions
        self._hashes, self._partitions = kept_homes(folder, n_partitions)
        #: It tells this group from an earlier one of the same name.
        self.group_id: bytes = (folder.group_settings() or {}).get("id", "-").encode()

    def of(self, items: Ids) -> np.ndarray:
        homes = partitions_of(items, self.n_partitions)
        if len(self._hashes):
            at = self._hashes.searchsorted(hashes := hash_ids(items)).clip(max=len(self._hashes) - 1)
            homes = np.where(self._hashes[at] == hashes, self._partitions[at], homes)
        return homes

    def of_keys(self, records: Records) -> np.ndarray:
        """It is `NO_HOME` for a key that names no item."""
        starts, sizes = records.rows[:, KEY_START], records.rows[:, KEY_SIZE]
        sizes = np.where(sizes > MAX_ID_BYTES, 0, sizes).clip(0)
        return np.where(sizes > 0, self.of(Ids(records.data, starts, starts + sizes)), NO_HOME)

    def partitions_for(self, home: int, n_partitions: int) -> range:
        """Where this home's keys can fall in another topic. With as many partitions, that is only the same one."""
        step = 1 if len(self._hashes) else math.gcd(self.n_partitions, n_partitions)
        return range(home % step, n_partitions, step)
