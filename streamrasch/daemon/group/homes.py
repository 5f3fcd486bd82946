"""An item's home is the partition whose shard holds it: the one that murmur2, Kafka's own partitioner, gives its id."""

from dataclasses import replace

import numpy as np

from streamrasch.daemon.progress import restore
from streamrasch.engine.idtable import hash_ids
from streamrasch.errors import StreamraschError
from streamrasch.ids import Ids
from streamrasch.kafka.batch import gather, hash_keys
from streamrasch.settings import Settings
from streamrasch.storage import checkpoint
from streamrasch.storage.folder import StateFolder


class Homes:
    """Items that the folder held before it had the file `homes` stay where they were, and that file lists them."""

    def __init__(self, settings: Settings, n_partitions: int) -> None:
        self.n_partitions, path = n_partitions, settings.folder / "homes"
        if not path.exists():
            held = _held_items(settings, n_partitions)
            if not path.exists():  # or another member was first, and may have taken new items since
                checkpoint.write(path, {}, held)
        _, held = checkpoint.read(path)
        self._hashes, self._partitions = held["hashes"], held["partitions"]

    def of(self, items: Ids) -> np.ndarray:
        sizes, homes = items.stops - items.starts, np.empty(len(items.starts), np.int64)
        hash_keys(np.frombuffer(gather(items.data, items.starts, sizes), np.uint8), sizes, homes)
        homes %= self.n_partitions
        if len(self._hashes):
            at = self._hashes.searchsorted(hashes := hash_ids(items)).clip(max=len(self._hashes) - 1)
            homes = np.where(self._hashes[at] == hashes, self._partitions[at], homes)
        return homes


def _held_items(settings: Settings, n_partitions: int) -> dict[str, np.ndarray]:
    """They go by hash, since a frozen or forgotten item has no id left."""
    nothing = np.empty(0, np.uint64)
    held, live = [nothing] * n_partitions, [nothing]
    for partition in range(n_partitions):
        if saved := StateFolder(settings.folder).partition(partition).load_latest():
            engine, _ = restore(saved, replace(settings, gold=None))
            state = engine.state
            rows, waiting = (
                state.item_ids.hashes(np.arange(len(state.items))),
                hash_ids(state.registry.waiting()),
            )
            held[partition] = np.unique(
                np.concatenate([rows, waiting, state.frozen.hashes if state.frozen else nothing])
            )
            live += [rows[engine.item_rows()], waiting]
    hashes, first, n_holders = np.unique(np.concatenate(held), return_index=True, return_counts=True)
    if n_split := np.count_nonzero(np.isin(hashes[n_holders > 1], np.concatenate(live))):
        raise StreamraschError(
            f"{n_split:,} items in {settings.folder} are split between partitions, so their labels miss some ratings. "
            f"Start a new --group with an empty --state and --out-prefix {settings.prefix}, and it counts them all"
        )
    partitions = np.repeat(np.arange(n_partitions, dtype=np.int32), list(map(len, held)))
    return {"hashes": hashes, "partitions": partitions[first]}
