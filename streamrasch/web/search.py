"""Search among millions of ids. It is a kernel so that it runs without the GIL, beside the loop."""

import numpy as np

from streamrasch.core.ids import Ids
from streamrasch.jit import kernel

NONE, PART, WHOLE = 0, 1, 2

_LOWER = np.frombuffer(bytes(range(256)).lower(), np.uint8)
_CASE_BIT = np.uint8(32)  # the two cases of a letter differ only in this
_BLOCK = 64  # bytes


@kernel
def _screen(data: np.ndarray, needle: np.ndarray, may_start: np.ndarray) -> None:
    """Rule out the blocks where no match can start, by three of its bytes. With no branch, this is vectorised."""
    half, last = len(needle) // 2, len(needle) - 1
    a, b, c = needle[0] | _CASE_BIT, needle[half] | _CASE_BIT, needle[last] | _CASE_BIT
    middles, lasts = data[half:], data[last:]
    for block in range(len(lasts) // _BLOCK):
        hit = False
        for step in range(_BLOCK):
            at = np.uint64(block * _BLOCK + step)  # unsigned, which saves the check for a negative index
            hit |= (data[at] | _CASE_BIT == a) & (middles[at] | _CASE_BIT == b) & (lasts[at] | _CASE_BIT == c)
        may_start[block] = hit


@kernel
def _match(
    data: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    needle: np.ndarray,
    may_start: np.ndarray,
    out: np.ndarray,
) -> None:
    size = len(needle)
    for row in range(len(out)):
        at = starts[row]
        while at + size <= stops[row]:
            if not may_start[at // _BLOCK]:
                at += _BLOCK - at % _BLOCK
                continue
            left = size  # it compares from the end, since ids tend to share their start
            while left and _LOWER[data[np.uint64(at + left - 1)]] == needle[np.uint64(left - 1)]:
                left -= 1
            if not left:
                out[row] = WHOLE if stops[row] - starts[row] == size else PART
                break
            at += 1


def match(ids: Ids, text: str) -> np.ndarray:
    """For each id, whether `text` is NONE, PART or the WHOLE of it.

    The case of A to Z is ignored, and so is the white space that comes along when an id is pasted.

    >>> match(Ids.of(["cat", "Cats", "dog"]), "CAT ").tolist()
    [2, 1, 0]
    """
    needle = np.frombuffer(text.strip().encode().lower(), np.uint8)
    if not len(needle):
        return np.full(len(ids.starts), PART, np.uint8)
    data, starts, stops = columns = [column.view() for column in ids]
    for column in columns:
        column.flags.writeable = False  # one signature to compile, wherever the ids came from
    may_start, out = np.ones(len(data) // _BLOCK + 1, bool), np.zeros(len(starts), np.uint8)
    _screen(data, needle, may_start)
    _match(data, starts, stops, needle, may_start, out)
    return out
