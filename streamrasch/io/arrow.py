"""Conversions between Arrow, numpy and Python that work on the buffers directly.

The usual ways (`pa.array`, `pa.scalar`, `Array.to_numpy`, or passing a Python value to a compute function)
import pandas if it is installed. That import takes longer than parsing a million rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamrasch.core.ids import Ids

_MAX_GATHERED_BYTES = 1 << 23  # numpy's way of gathering takes 16 bytes of indices for each byte.


def from_texts(texts: Sequence[str]) -> pa.Array:
    joined = "".join(texts)
    sizes = map(len, texts) if joined.isascii() else (len(text.encode()) for text in texts)
    offsets = np.zeros(len(texts) + 1, np.int64)
    np.cumsum(np.fromiter(sizes, np.int64, len(texts)), out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(joined.encode())]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)


def text_scalar(value: str) -> pa.Scalar:
    return from_texts([value])[0]


def from_numpy(values: np.ndarray) -> pa.Array:
    """An Arrow array of the values, in which NaN and a masked value become null."""
    if values.dtype == bool:
        return from_numpy(values.view(np.uint8)).cast(pa.bool_())
    valid = pa.py_buffer(np.packbits(np.ma.filled(~np.isnan(values), False), bitorder="little"))
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, data])


def to_numpy(array: pa.Array, dtype: type) -> np.ndarray:
    """The array cast to `dtype`. It must hold no nulls."""
    if dtype is bool:
        return to_numpy(array, np.uint8).astype(bool)
    array = array.cast(pa.from_numpy_dtype(dtype))
    return np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array))[array.offset :]


def to_ids(texts: pa.Array) -> Ids:
    """A view of an array of large strings as `Ids`, with no copy."""
    _, offsets, data = texts.buffers()
    offsets = np.frombuffer(offsets, np.int64, texts.offset + len(texts) + 1)[texts.offset :]
    return Ids(np.frombuffer(data or b"", np.uint8), offsets[:-1], offsets[1:])


def from_ids(ids: Ids) -> pa.Array:
    """The ids as large strings. They are copied only if they do not lie end to end already."""
    sizes = ids.stops - ids.starts
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    if np.array_equal(ids.starts[1:], ids.stops[:-1]):
        data = ids.data[ids.starts[0] if len(sizes) else 0 :]
    elif offsets[-1] > _MAX_GATHERED_BYTES:
        return from_texts(ids.texts())
    else:
        data = ids.data[np.repeat(ids.starts - offsets[:-1], sizes) + np.arange(offsets[-1])]
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(sizes), buffers)


def is_filled(texts: pa.Array) -> np.ndarray:
    ids = to_ids(texts)
    return ids.stops > ids.starts


def encoded(values: pa.Array) -> np.ndarray:
    """A number for each value, from 0 up in order of first appearance."""
    return to_numpy(pc.dictionary_encode(values).indices, np.int64)


def combined(*columns: np.ndarray) -> np.ndarray:
    """The same for each distinct row of the columns, which hold such numbers too."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes = encoded(from_numpy(codes << 31 | column))
    return codes


def n_distinct(*columns: np.ndarray) -> int:
    return int(combined(*columns).max(initial=-1)) + 1


@dataclass(frozen=True)
class CodedColumn:
    """A column stored as a list of texts and, for each row, an index into that list.

    A column of answers has few distinct texts, so Python can work once for each text instead of once for each
    row.
    """

    texts: list[str]
    index: np.ndarray
    # True if `texts` holds every option that the workers were offered, even those that nobody picked.
    lists_all_options: bool = False

    @classmethod
    def of(cls, column: pa.Array) -> "CodedColumn":
        encoded = pc.dictionary_encode(column)
        return cls(encoded.dictionary.to_pylist(), to_numpy(encoded.indices, np.int32))

    @classmethod
    def of_ids(cls, ids: Ids) -> "CodedColumn":
        return cls.of(from_ids(ids))

    @classmethod
    def repeat(cls, text: str, n: int) -> "CodedColumn":
        return cls([text], np.zeros(n, np.int32))

    @classmethod
    def concat(cls, parts: Sequence["CodedColumn"]) -> "CodedColumn":
        """The parts end to end, with each text only once."""
        codes: dict[str, int] = {}
        renumbered = (np.array([codes.setdefault(t, len(codes)) for t in p.texts], np.int32) for p in parts)
        recoded = [own[part.index] for own, part in zip(renumbered, parts, strict=True)]
        return cls(list(codes), np.concatenate(recoded), all(part.lists_all_options for part in parts))

    def __getitem__(self, row: int) -> str:
        return self.texts[self.index[row]]

    def to_arrow(self) -> pa.Array:
        return from_texts(self.texts).take(from_numpy(self.index))

    def take(self, rows: np.ndarray) -> "CodedColumn":
        return CodedColumn(self.texts, self.index[rows], self.lists_all_options)

    def compact(self) -> "CodedColumn":
        """Without the texts that no row has."""
        if self.lists_all_options:
            return self
        is_used = np.bincount(self.index, minlength=len(self.texts)) > 0
        texts = [self.texts[at] for at in np.flatnonzero(is_used).tolist()]
        return CodedColumn(texts, (np.cumsum(is_used, dtype=np.int32) - 1)[self.index])

    def where(self, test: Callable[[str], object]) -> np.ndarray:
        """A mask of the rows whose text passes the test."""
        return np.array([bool(test(value)) for value in self.texts], bool)[self.index]

    def counts(self) -> dict[str, int]:
        """How many rows have each text. Texts that no row has are omitted."""
        counts: dict[str, int] = {}
        for value, n in zip(self.texts, np.bincount(self.index).tolist(), strict=False):
            if n:
                counts[value] = counts.get(value, 0) + n
        return counts
