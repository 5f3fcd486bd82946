"""A group's folder from before format 3 holds each item in the partition that its ratings happened to come to."""

import numpy as np

from streamrasch.core.errors import StreamraschError
from streamrasch.engine import Engine, Snapshot
from streamrasch.storage import checkpoint
from streamrasch.storage.folder import StateFolder


def kept_homes(folder: StateFolder, n_partitions: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted hashes of those items, and the partition of each. The first call writes them to the file `homes`."""
    path = folder.path / "homes"
    if not path.exists():
        held = _held_items(folder, n_partitions)
        if not path.exists():  # or another member was first, and may have taken new items since
            checkpoint.write(path, {}, held)
    _, held = checkpoint.read(path)
    return held["hashes"], held["partitions"]


def _held_items(folder: StateFolder, n_partitions: int) -> dict[str, np.ndarray]:
    """They go by hash, since a frozen or forgotten item has no id left."""
    held, live = ([np.empty(0, np.uint64)] * n_partitions for _ in range(2))
    for partition in range(n_partitions):
        if saved := folder.partition(partition).load_latest():
            held[partition], live[partition] = Engine.restore(
                Snapshot(saved[0]["engine"], saved[1])
            ).held_hashes()
    hashes, first, n_holders = np.unique(np.concatenate(held), return_index=True, return_counts=True)
    if n_split := np.count_nonzero(np.isin(hashes[n_holders > 1], np.concatenate(live))):
        prefix = (folder.group_settings() or {})["out-prefix"]
        raise StreamraschError(
            f"{n_split:,} items in {folder.path} are split between partitions, so their labels miss some ratings. "
            f"Start a new --group with an empty --state and --out-prefix {prefix}, and it counts them all"
        )
    partitions = np.repeat(np.arange(n_partitions, dtype=np.int32), list(map(len, held)))
    return {"hashes": hashes, "partitions": partitions[first]}
