"""`/api/labels.csv`: the items in memory, and then the frozen ones, which only the posterior topic still has."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import NamedTuple

import numpy as np

from streamrasch.core import tables
from streamrasch.core.ids import Ids
from streamrasch.core.tables import Table
from streamrasch.daemon.status import Status
from streamrasch.engine import Engine, hash_ids
from streamrasch.kafka.batch import Records
from streamrasch.kafka.ports import Cluster, retry
from streamrasch.kafka.reading import read_between
from streamrasch.messages.codec import unpack

_CELLS_IN_A_TURN = 30_000  # items times states
_PATIENCE_S = 60.0  # a download that has begun should outlast a large checkpoint


class PosteriorTopic(NamedTuple):
    cluster: Cluster
    name: str
    format: str

    def latest(self, hashes: np.ndarray) -> Iterator[list[dict]]:
        """The last message of each item with one of these sorted hashes, unless that is a tombstone.

        The topic is read twice, first to learn where those messages lie, so that none has to be kept.
        """
        starts = retry(lambda: self.cluster.start_offsets(self.name))
        ends = retry(lambda: self.cluster.end_offsets(self.name))

        def wanted_records() -> Iterator[tuple[Records, np.ndarray, np.ndarray]]:
            """With each one's place among the hashes, and its position in the topic."""
            with closing(retry(lambda: self.cluster.source(self.name))) as source:
                for records in filter(None, read_between(source, starts, ends)):
                    keys = hash_ids(Ids.of([(r.key or b"").decode(errors="replace") for r in records]))
                    places = np.searchsorted(hashes, keys).clip(max=len(hashes) - 1)
                    is_wanted = hashes[places] == keys
                    records = records.take(is_wanted)
                    yield records, places[is_wanted], records.offset * len(starts) + records.partition

        last = np.full(len(hashes), -1)
        for _, places, positions in wanted_records():
            np.maximum.at(last, places, positions)
        for records, places, positions in wanted_records():
            values = (record.value for record in records.take(last[places] == positions))
            yield [unpack(value, self.format) for value in values if value is not None]


def labels_csv(status: Status, topic: PosteriorTopic | None) -> Iterator[bytes]:
    """The label table, a few items at a time. Each item that was there when the download began comes once, as it
    stands when its turn comes."""
    from streamrasch.io.write import csv_bytes  # pyarrow is slow to load

    with status.engines.borrowed(_PATIENCE_S) as engines:
        if not engines:
            return
        scale, no_rows = engines[0].scale, engines[0].item_table([])
    yield csv_bytes(tables.flat(no_rows, scale))

    written = [np.zeros(0, np.uint64)]  # hashes, since one of these items may freeze before the download ends

    def in_memory() -> Iterator[Table]:
        for part in chain.from_iterable(_parts(status, engine) for engine in engines):
            written.append(hash_ids(Ids.of(part["item"])))
            yield part

    def frozen() -> Iterator[Table]:
        with status.engines.borrowed(_PATIENCE_S):
            hashes = [engine.frozen_hashes for engine in engines]
        left = np.setdiff1d(np.concatenate(hashes), np.concatenate(written))
        for messages in topic.latest(left) if topic and len(left) else ():
            if messages:
                yield _table_of(messages, no_rows)

    parts: Iterable[Table] = in_memory()
    scores = None
    if not engines[0].model.has_levels:  # a percentile needs every score
        parts = list(parts)
        scores = np.sort(np.concatenate([part["score"] for part in chain([no_rows], parts, frozen())]))
    for part in chain(parts, frozen()):
        yield csv_bytes(tables.flat(part, scale, scores), header=False)


def _parts(status: Status, engine: Engine) -> Iterator[Table]:
    """The items go by id, as a freeze may move their rows between two turns."""
    with status.engines.borrowed(_PATIENCE_S):
        ids = engine.item_ids
    step = max(_CELLS_IN_A_TURN // engine.model.n_states, 1)
    for start in range(0, len(ids.starts), step):
        with status.engines.borrowed(_PATIENCE_S):
            part = engine.item_table(engine.listed_rows(ids.take(slice(start, start + step))))
        yield part


def _table_of(messages: list[dict], like: Table) -> Table:
    """With the columns and types of `like`. A null figure becomes NaN."""
    columns = {name: [message.get(name) for message in messages] for name in like}
    return {
        name: np.array(values, like[name].dtype) if isinstance(like[name], np.ndarray) else values
        for name, values in columns.items()
    }
