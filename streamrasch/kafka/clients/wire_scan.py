"""Kernels over Kafka's wire format, which kafka-python would walk in Python at 10 µs for each record.

The format is "Record Batch" in Kafka's documentation; the hash is Austin Appleby's MurmurHash2, with the seed
of Kafka's Java client.
"""

import numpy as np

from streamrasch.jit import helper, kernel
from streamrasch.kafka.batch import (
    BAD_HEADER,
    KEY_SIZE,
    KEY_START,
    NEW_KEY,
    NEW_KEY_SIZE,
    NEW_KEY_START,
    NULL,
    OFFSET,
    TIMESTAMP,
    VALUE_SIZE,
    VALUE_START,
)
from streamrasch.kafka.utf8 import is_utf8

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
_NEW_KEY = np.frombuffer(NEW_KEY.encode(), np.uint8)
_ATTRIBUTES_BYTES = 1  # each record begins with a byte that Kafka does not use

# MurmurHash2's constants. It works on 32 bits, and numba on 64, so products are cut down by the mask.
_MASK = 0xFFFFFFFF
_MIX = 0x5BD1E995
_SEED = 0x9747B28C
_WORD_BYTES = 4
_WITHOUT_SIGN = 0x7FFFFFFF  # Java's client clears the hash's sign bit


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


@helper
def _holds(data: np.ndarray, at: int, text: np.ndarray) -> bool:
    n_same = 0
    while n_same < len(text) and data[at + n_same] == text[n_same]:
        n_same += 1
    return n_same == len(text)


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
                value, value_size, at = _bytes(data, at, stop)
                if size == len(_NEW_KEY) and _holds(data, name, _NEW_KEY):
                    rows[row, NEW_KEY_START], rows[row, NEW_KEY_SIZE] = value, value_size
                n_headers -= 1
            if at != stop:
                return batch
            row += 1
        if at != end:
            return batch
    return ALL_READ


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
