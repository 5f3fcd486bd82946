"""Kafka records as columns over one buffer, so that a batch costs no Python object for each record."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

NULL = -1  # the size of a null key or value, as in Kafka's own format

# The columns of `Records.rows`. A key or value is given by its start and size in `Records.data`.
PARTITION, OFFSET, TIMESTAMP, KEY_START, KEY_SIZE, VALUE_START, VALUE_SIZE = range(7)
BAD_HEADER = 7  # 1 if the key of one of its headers is not UTF-8
NEW_KEY_START, NEW_KEY_SIZE = 8, 9  # the value of its `NEW_KEY` header; the size is 0 if it has none
WIDTH = 10  # the number of columns

# The only header that is kept. Debezium puts it on the delete of a row that lives on under another key.
NEW_KEY = "__debezium.newkey"

_BUNDLED = [PARTITION, OFFSET, TIMESTAMP, KEY_SIZE, VALUE_SIZE]  # the columns that a bundle keeps
_NUMBER = np.dtype("<i8")


def gather(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> bytes:
    """These pieces of `data`, end to end."""
    return data[np.repeat(starts + sizes - np.cumsum(sizes), sizes) + np.arange(sizes.sum())].tobytes()


class Record(NamedTuple):
    partition: int
    offset: int
    timestamp: int  # in milliseconds; negative if the record has none
    key: bytes | None
    value: bytes | None


@dataclass(frozen=True)
class Records:
    """Records of one topic. Those of any one partition are in the order of their offsets.

    >>> records = Records.of([Record(0, 7, 1000, b"k", None), Record(1, 3, 1001, None, b"v")])
    >>> list(records.take(records.offset < 5))
    [Record(partition=1, offset=3, timestamp=1001, key=None, value=b'v')]
    """

    data: np.ndarray  # uint8, read-only: the bytes of the keys and values
    rows: np.ndarray  # int64[n, WIDTH]: a row for each record

    @classmethod
    def of(cls, records: Sequence[tuple[int, int, int, bytes | None, bytes | None]]) -> "Records":
        return cls.of_columns(*(zip(*records, strict=True) if records else [()] * len(Record._fields)))

    @classmethod
    def of_columns(
        cls,
        partitions: Any,
        offsets: Any,
        timestamps: Any,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
    ) -> "Records":
        """`partitions`, `offsets` and `timestamps` are each a sequence, or one integer for all records."""
        n = len(keys)
        parts: list[Any] = [*keys, *values]
        try:
            sizes = np.fromiter(map(len, parts), np.int64, len(parts))
        except TypeError:  # some key or value is null, which is rare enough to take the slower way
            sizes = np.array([NULL if part is None else len(part) for part in parts], np.int64)
            parts = list(filter(None, parts))
        lengths = np.maximum(sizes, 0)
        starts = np.cumsum(lengths) - lengths
        rows = np.zeros((n, WIDTH), np.int64)
        rows[:, PARTITION], rows[:, OFFSET], rows[:, TIMESTAMP] = partitions, offsets, timestamps
        rows[:, KEY_START], rows[:, KEY_SIZE] = starts[:n], sizes[:n]
        rows[:, VALUE_START], rows[:, VALUE_SIZE] = starts[n:], sizes[n:]
        return cls(np.frombuffer(b"".join(parts), np.uint8), rows)

    @classmethod
    def concat(cls, batches: Sequence["Records"]) -> "Records":
        """Join batches into one. If their buffers differ, only the part that each batch uses is copied."""
        batches = list(filter(None, batches))
        rows = np.concatenate([np.empty((0, WIDTH), np.int64), *(batch.rows for batch in batches)])
        if batches and all(batch.data is batches[0].data for batch in batches):
            return cls(batches[0].data, rows)
        parts, row, size = [], 0, 0
        for batch in batches:
            own = rows[row : row + len(batch)]  # a view, so that the starts are moved in `rows` itself
            key_at, key_size = own[:, KEY_START], own[:, KEY_SIZE]
            value_at, value_size = own[:, VALUE_START], own[:, VALUE_SIZE]
            low = min(key_at.min(), value_at.min())
            high = max((key_at + key_size).max(), (value_at + value_size).max(), low)
            high = (own[:, NEW_KEY_START] + own[:, NEW_KEY_SIZE]).max(
                where=own[:, NEW_KEY_SIZE] > 0, initial=high
            )
            parts.append(batch.data[low:high].data)
            own[:, NEW_KEY_START] += size - low
            key_at += size - low
            value_at += size - low
            row, size = row + len(batch), size + high - low
        return cls(np.frombuffer(b"".join(parts), np.uint8), rows)

    def bundles(self, n_bytes: int) -> Iterator[bytes]:
        """The records as values of about this size, and at most one record more.

        A bundle is the number of its records, their `_BUNDLED` columns, and then each one's key and value.

        >>> (bundle,) = Records.of([Record(2, 7, 1000, b"k", None), Record(2, 9, -1, None, b"v")]).bundles(99)
        >>> [tuple(record) for record in Records.of_bundle(bundle)]
        [(2, 7, 1000, b'k', None), (2, 9, -1, None, b'v')]
        """
        sizes = self.rows[:, [KEY_SIZE, VALUE_SIZE]].clip(0)
        numbers = np.cumsum(sizes.sum(axis=1) + len(_BUNDLED) * _NUMBER.itemsize) // n_bytes
        for part in np.split(np.arange(len(self)), np.flatnonzero(np.diff(numbers)) + 1):
            rows = self.rows[part]
            head = np.append(len(rows), rows[:, _BUNDLED]).astype(_NUMBER).tobytes()
            yield head + gather(self.data, rows[:, [KEY_START, VALUE_START]].ravel(), sizes[part].ravel())

    @classmethod
    def of_bundle(cls, bundle: bytes) -> "Records":
        """Raises `ValueError` unless the sizes fit the bytes, since kernels check no bounds."""
        n = int(np.frombuffer(bundle, _NUMBER, 1)[0])
        head = np.frombuffer(bundle, _NUMBER, 1 + n * len(_BUNDLED))
        data, rows = np.frombuffer(bundle, np.uint8, offset=head.nbytes), np.zeros((n, WIDTH), np.int64)
        rows[:, _BUNDLED] = head[1:].reshape(n, len(_BUNDLED))
        sizes = rows[:, [KEY_SIZE, VALUE_SIZE]].ravel()
        if not NULL <= sizes.min() <= sizes.max() <= len(data) or sizes.clip(0).sum() != len(data):
            raise ValueError("the sizes in a bundle do not fit its bytes")
        rows[:, [KEY_START, VALUE_START]] = (np.cumsum(sizes.clip(0)) - sizes.clip(0)).reshape(n, 2)
        return cls(data, rows)

    @property
    def partition(self) -> np.ndarray:
        return self.rows[:, PARTITION]

    @property
    def offset(self) -> np.ndarray:
        return self.rows[:, OFFSET]

    @property
    def timestamp(self) -> np.ndarray:
        return self.rows[:, TIMESTAMP]

    def new_keys(self) -> dict[int, bytes]:
        """The value of each `NEW_KEY` header, by its record's index."""
        indices = np.flatnonzero(self.rows[:, NEW_KEY_SIZE] > 0).tolist()
        places = self.rows[indices, NEW_KEY_START : NEW_KEY_SIZE + 1].tolist()
        return {i: self.data[at : at + size].tobytes() for i, (at, size) in zip(indices, places, strict=True)}

    def with_new_keys(self, values: Mapping[int, bytes]) -> "Records":
        rows, end = self.rows.copy(), len(self.data)
        for index, value in values.items():
            rows[index, [NEW_KEY_START, NEW_KEY_SIZE]] = end, len(value)
            end += len(value)
        return Records(np.frombuffer(b"".join([self.data.data, *values.values()]), np.uint8), rows)

    def take(self, which: Any) -> "Records":
        """The records at a slice, a mask or an array of indices. The buffer is shared."""
        return Records(self.data, np.ascontiguousarray(self.rows[which]))

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Record]:
        view = self.data.data
        for partition, offset, timestamp, key_at, key_size, value_at, value_size, *_ in self.rows.tolist():
            key = None if key_size == NULL else bytes(view[key_at : key_at + key_size])
            value = None if value_size == NULL else bytes(view[value_at : value_at + value_size])
            yield Record(partition, offset, timestamp, key, value)
