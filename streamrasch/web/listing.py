"""What every route needs: its parameters, a page of sorted rows that can hold still, and tables as JSON rows."""

import math
import secrets
import threading
import time
from collections.abc import Callable, Collection
from typing import Any, Generic, TypeVar
from urllib.parse import parse_qsl

import numpy as np

from streamrasch.core.errors import InputError, quote

MAX_PAGE = 200  # rows, which bounds the time for which a request holds the loop's lock
MAX_PINS = 4  # this bounds the memory: a pin of the items takes 7 bytes for each
UNUSED_S = 3600.0

Row = dict[str, Any]
Listing = TypeVar("Listing")


class Query:
    """A request's parameters. Ids travel here and not in the path, so that `a/b` and `..` stay text.

    Flask's own `args` would replace bytes that are not UTF-8, and so take two different ids for one.
    """

    def __init__(self, query_string: bytes, known: Collection[str]) -> None:
        try:
            pairs = parse_qsl(
                query_string.decode(), keep_blank_values=True, errors="strict", max_num_fields=20
            )
        except ValueError:
            raise InputError("the query must be at most 20 parameters, in UTF-8") from None
        for name, _ in pairs:
            if name not in known:
                raise InputError(f"there is no parameter {quote(name)}; this route takes {', '.join(known)}")
        self._values = {name: value for name, value in pairs if value}

    def text(self, name: str, required: bool = False) -> str:
        if required and name not in self._values:
            raise InputError(f"the parameter {name} is missing")
        return self._values.get(name, "")

    def choice(self, name: str, choices: Collection[str], default: str = "") -> str:
        value = self._values.get(name, default)
        if value != default and value not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {quote(value)}")
        return value

    def number(self, name: str, default: int, most: int) -> int:
        value = self._values.get(name, str(default))
        if not (value.isdecimal() and len(value) < 20 and int(value) <= most):
            raise InputError(f"{name} must be a whole number from 0 to {most}, not {quote(value)}")
        return int(value)

    def window(self) -> slice:
        offset = self.number("offset", 0, 2**40)
        return slice(offset, offset + self.number("limit", 50, MAX_PAGE))


class Pins(Generic[Listing]):
    """Keeps the few listings that were read last, each under a name that is called its pin.

    So a reader can page through one while the ratings go on arriving.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[str, tuple[float, Listing]] = {}  # with the time of last use, oldest first

    def get(self, pin: str, take: Callable[[], Listing]) -> tuple[str | None, Listing]:
        """The listing under this pin. If none is kept, a new one is taken and gets a new pin.

        With no pin, the listing is taken and not kept.
        """
        now = time.monotonic()
        with self._lock:
            self._kept = {name: kept for name, kept in self._kept.items() if now - kept[0] < UNUSED_S}
            kept = self._kept.get(pin)
        if not pin:
            return None, take()
        pin, listing = (pin, kept[1]) if kept else (secrets.token_hex(8), take())
        with self._lock:
            others = [entry for entry in self._kept.items() if entry[0] != pin]
            self._kept = dict([*others, (pin, (now, listing))][-MAX_PINS:])
        return pin, listing


def places_in(keys: np.ndarray, window: slice) -> np.ndarray:
    """A window on the indices that would sort `keys`, without sorting the rest. Ties keep their order."""
    start, stop, _ = window.indices(len(keys))
    if start >= stop:
        return np.empty(0, np.int64)
    ends = np.partition(keys, stop - 1)[:stop]
    last = ends[-1]
    ends.partition(start)
    first = ends[start]
    # Any number of keys may tie with the two ends, so those are cut to size and not sorted.
    opening = np.flatnonzero(keys == first)[start - np.count_nonzero(keys < first) :][: stop - start]
    between = np.flatnonzero((first < keys) & (keys < last))
    closing = np.flatnonzero(keys == last)[: stop - start - len(opening) - len(between)]
    return np.concatenate([opening, between[np.argsort(keys[between], kind="stable")], closing])


def _for_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_for_json(part) for part in value]
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    return value


def rows_of(table: dict[str, Any]) -> list[Row]:
    """An engine's table as JSON-able rows, with null for what is empty."""
    columns = [_for_json(c.tolist()) if isinstance(c, np.ndarray) else c for c in table.values()]
    return [dict(zip(table, values, strict=True)) for values in zip(*columns, strict=True)]
