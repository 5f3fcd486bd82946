"""Kafka records as columns over one buffer, so that a batch costs no Python object for each record.

The kernels below fill those columns from Kafka's own format, which its documentation calls "Record Batch", and
choose a key's partition.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamrasch.core.ids import Ids
from streamrasch.jit import helper, kernel

NULL = -1  # the size of a null key or value, as in Kafka's own format

# The columns of `Records.rows`. A key or value is given by its start and size in `Records.data`.
PARTITION, OFFSET, TIMESTAMP, KEY_START, KEY_SIZE, VALUE_START, VALUE_SIZE = range(7)
BAD_HEADER = 7  # 1 if the key of one of its headers is not UTF-8
WIDTH = 8  # the number of columns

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
            parts.append(batch.data[low:high].data)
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


# Reading Kafka's format

# The columns of the `headers` that `split_batches` takes, which has a row for each batch.
BODY_SIZE = 0  # in bytes; a batch's body is its records, without its header
N_RECORDS = 1
BASE_OFFSET = 2  # each record holds only the difference of its offset from this
BASE_TIMESTAMP = 3  # and of its timestamp from this
TIMED_BY_BROKER = 4  # 1 if the broker set the base timestamp, which then holds for every record as it is

ALL_READ = -1  # what `split_batches` returns if no batch is corrupt

# The position that a failed read returns. It is past any end, so every later read of that record fails too,
# and one check at the end of the record is enough.
_BROKEN = 1 << 62
_ATTRIBUTES_BYTES = 1  # each record begins with a byte that Kafka does not use


@helper
def is_utf8(data: np.ndarray, at: int, stop: int) -> bool:
    """Whether Python would decode `data[at:stop]`.

    The numbers are those of the Unicode standard's table of well-formed UTF-8 byte sequences. A character
    is a lead byte and up to three more, each from 0x80 to 0xBF.
    """
    while at < stop:
        lead = data[at]
        at += 1
        if lead < 0x80:  # ASCII
            continue
        more = 1 if lead < 0xE0 else 2 if lead < 0xF0 else 3
        if not 0xC2 <= lead <= 0xF4 or at + more > stop:
            return False
        # After four of the lead bytes, the second byte has a narrower range. That rules out needlessly long
        # spellings (0xE0 and 0xF0), surrogates (0xED), and anything past U+10FFFF (0xF4).
        low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        for _ in range(more):
            if not low <= data[at] <= high:
                return False
            at, low, high = at + 1, 0x80, 0xBF
    return True


@helper
def _varint(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """Read an integer of variable length. Returns it, and the position after it.

    Each byte gives seven bits, lowest first, and has its top bit set if another byte follows. The result is
    in zigzag order, where 0, 1, 2, 3 stand for 0, -1, 1, -2.
    """
    value = shift = 0
    while at < end and shift < 64:
        byte = data[at]
        value |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if byte < 0x80:
            return ((value >> 1) & 0x7FFFFFFFFFFFFFFF) ^ -(value & 1), at
    return 0, _BROKEN


@helper
def _bytes(data: np.ndarray, at: int, end: int) -> tuple[int, int, int]:
    """Read a size and skip that many bytes. Returns their start, their size or `NULL`, and the next position."""
    size, at = _varint(data, at, end)
    if at > end or not NULL <= size <= end - at:
        return 0, 0, _BROKEN
    return at, size, at + max(size, 0)


@kernel
def split_batches(data: np.ndarray, headers: np.ndarray, rows: np.ndarray) -> int:
    """Fill `rows`, laid out as `Records.rows`, from the bodies of batches that lie end to end in `data`.

    Returns the index of the first corrupt batch, or `ALL_READ`.
    """
    at = row = 0
    for batch in range(len(headers)):
        end = at + headers[batch, BODY_SIZE]
        for _ in range(headers[batch, N_RECORDS]):
            start, _, stop = _bytes(data, at, end)
            if stop > end:
                return batch
            ts_delta, at = _varint(data, start + _ATTRIBUTES_BYTES, stop)
            offset_delta, at = _varint(data, at, stop)
            rows[row, OFFSET] = headers[batch, BASE_OFFSET] + offset_delta
            if headers[batch, TIMED_BY_BROKER]:
                ts_delta = 0
            rows[row, TIMESTAMP] = headers[batch, BASE_TIMESTAMP] + ts_delta
            rows[row, KEY_START], rows[row, KEY_SIZE], at = _bytes(data, at, stop)
            rows[row, VALUE_START], rows[row, VALUE_SIZE], at = _bytes(data, at, stop)
            # These are the record's own headers: pairs of a name and a value.
            n_headers, at = _varint(data, at, stop)
            while n_headers > 0 and at <= stop:
                name, size, at = _bytes(data, at, stop)
                rows[row, BAD_HEADER] |= not is_utf8(data, name, name + size)
                _, _, at = _bytes(data, at, stop)
                n_headers -= 1
            if at != stop:
                return batch
            row += 1
        if at != end:
            return batch
    return ALL_READ


# Choosing a partition

# Austin Appleby's MurmurHash2, with the seed of Kafka's Java client. It works on 32 bits, and numba on 64, so
# products are cut down by the mask.
_MASK = 0xFFFFFFFF
_MIX = 0x5BD1E995
_SEED = 0x9747B28C
_WORD_BYTES = 4
_WITHOUT_SIGN = 0x7FFFFFFF  # Java's client clears the hash's sign bit


def partitions_of(keys: Ids | Sequence[bytes | None], n_partitions: int) -> np.ndarray:
    """The partition for each key, as Kafka's Java client chooses it. A null key counts as an empty one."""
    if isinstance(keys, Ids):
        sizes = keys.stops - keys.starts
        data = gather(keys.data, keys.starts, sizes)
    else:
        texts = [key or b"" for key in keys]
        data, sizes = b"".join(texts), np.array(list(map(len, texts)), np.int64)
    hashes = np.empty(len(sizes), np.int64)
    hash_keys(np.frombuffer(data, np.uint8), sizes, hashes)
    return hashes % n_partitions


@kernel
def hash_keys(data: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> None:
    """Hash the keys that lie end to end in `data`. A hash modulo the number of partitions picks one."""
    at = 0
    for i in range(len(sizes)):
        end = at + sizes[i]
        state = _SEED ^ sizes[i]
        while at < end:
            width, word = min(end - at, _WORD_BYTES), 0
            for byte in range(width):
                word |= data[at + byte] << 8 * byte
            if width == _WORD_BYTES:
                word = word * _MIX & _MASK
                state = (state * _MIX ^ (word ^ word >> 24) * _MIX) & _MASK
            else:
                state = (state ^ word) * _MIX & _MASK
            at += width
        state = (state ^ state >> 13) * _MIX & _MASK
        out[i] = (state ^ state >> 15) & _WITHOUT_SIGN
