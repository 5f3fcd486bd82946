"""Item and worker ids: what counts as one, and a column of them that kernels can read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamrasch.core.errors import Rejected, quote

MAX_ID_BYTES = 4096  # room for a URL, or a short text that stands for its item


def clean_id(value: Any, field: str) -> str:
    """The id as text: the integer 7 is the id "7"."""
    if value is None or (isinstance(value, str) and not value):
        raise Rejected("missing_field", f"the {field} is missing")
    is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if is_integer or (isinstance(value, float) and value.is_integer() and abs(value) < 2**53):
        value = str(int(value))
    if not isinstance(value, str):
        raise Rejected("bad_id", f"the {field} must be text or an integer, not {quote(value)}")
    try:
        size = len(value.encode())
    except UnicodeEncodeError:
        raise Rejected("bad_id", f"the {field} {quote(value)} is not valid Unicode") from None
    if size > MAX_ID_BYTES:
        raise Rejected("bad_id", f"the {field} is {size} bytes long, and the limit is {MAX_ID_BYTES}")
    return value


class Ids(NamedTuple):
    """Id `i` is the UTF-8 text `data[starts[i]:stops[i]]`. An empty one stands for no id."""

    data: np.ndarray  # uint8
    starts: np.ndarray  # int64
    stops: np.ndarray  # int64

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Ids":
        # One join and one encode are ten times as fast as encoding each id.
        data = np.frombuffer(("\0".join(texts) + "\0").encode(), np.uint8)
        stops = np.flatnonzero(data == 0)
        if len(stops) != len(texts):  # some id holds the separator
            stops = np.cumsum([len(text.encode()) + 1 for text in texts], dtype=np.int64) - 1
        starts = np.zeros_like(stops)
        starts[1:] = stops[:-1] + 1
        return cls(data, starts, stops)

    def take(self, which: Any) -> "Ids":
        return Ids(self.data, self.starts[which], self.stops[which])

    def texts(self) -> list[str]:
        view = self.data.data
        return [
            str(view[a:b], "utf-8") for a, b in zip(self.starts.tolist(), self.stops.tolist(), strict=True)
        ]
