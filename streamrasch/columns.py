"""Check the lists and arrays that a caller gives to the library, and turn them into events.

Each column is first converted all at once, which is fast. If that fails, it is converted value by value, which
handles mixed types and finds the position of a bad value.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from streamrasch.core.descriptions import (
    Description,
    Descriptions,
    clean_prediction,
    clean_tags,
    clean_text,
    in_level_order,
)
from streamrasch.core.errors import InputError, Rejected
from streamrasch.core.events import Events
from streamrasch.core.ids import MAX_ID_BYTES, Ids, clean_id
from streamrasch.core.scale import Scale
from streamrasch.core.timestamps import MAX_TS, from_number, parse_time

_NARROW_RANGE = 100  # integer labels that span less than this are converted through a look-up table


def ratings_of(items: Any, workers: Any, labels: Any, ts: Any, scale: Scale) -> Events:
    """A rating for each position of the columns. Raises `InputError` at the first bad value, with its position."""
    columns = {"items": items, "workers": workers, "labels": labels} | ({} if ts is None else {"ts": ts})
    columns = {name: _as_column(values, name) for name, values in columns.items()}
    _check_lengths(columns)
    return Events.ratings(
        _ids(columns["items"], "item"),
        _ids(columns["workers"], "worker"),
        _codes(columns["labels"], scale),
        None if ts is None else _times(columns["ts"]),
    )


def registrations_of(items: Any) -> Events:
    """Raises `InputError` at the first bad id, with its position."""
    if isinstance(items, str | bytes):
        raise InputError("items must be a sequence or a flat array of ids, even for one item")
    if isinstance(items, set | frozenset | dict):  # no other column has to line up with these
        items = list(items)
    return Events.registrations(_ids(_as_column(items, "items"), "item"))


def descriptions_of(items: Any, tags: Any, texts: Any, predictions: Any, ts: Any, scale: Scale) -> Events:
    """A description for each position. Raises `InputError` at the first bad value, with its position."""
    if hasattr(tags, "columns"):
        tags = tags.to_dict("records")
    if names := in_level_order(getattr(predictions, "columns", ()), scale):
        predictions = predictions[names]
    if hasattr(predictions, "__array__"):
        predictions = np.atleast_1d(predictions).tolist()
    given = {"items": items, "tags": tags, "texts": texts, "predictions": predictions, "ts": ts}
    columns = {name: _as_column(values, name) for name, values in given.items() if values is not None}
    _check_lengths(columns)
    ids = _ids(_as_column(columns.get("items"), "items"), "item")
    cleaners: dict[str, Callable[[Any], Any]] = {
        "tags": clean_tags,
        "texts": lambda text: clean_text(text if text == text else None),  # pandas has NaN for none
        "predictions": lambda row: clean_prediction(row, scale.size),
    }
    fields = [
        _each(clean, columns[name]) if name in columns else [None] * len(ids.starts)
        for name, clean in cleaners.items()
    ]
    descriptions = Descriptions.of(list(map(Description, *fields)))
    return Events.describing(ids, descriptions, None if ts is None else _times(columns["ts"]))


def _check_lengths(columns: dict[str, list | np.ndarray]) -> None:
    if len({len(values) for values in columns.values()}) > 1:
        raise InputError(
            "the lengths differ: " + ", ".join(f"{len(v)} {name}" for name, v in columns.items())
        )


def _as_column(values: Any, name: str) -> list | np.ndarray:
    """The values as a numpy array if they are an array of integers, and otherwise as a list."""
    if isinstance(values, str | bytes) or not hasattr(values, "__iter__") or getattr(values, "ndim", 1) != 1:
        hint = "; `add` takes a single rating" if name in ("items", "workers", "labels") else ""
        raise InputError(f"{name} must be a sequence or a flat array{hint}")
    if isinstance(values, set | frozenset | dict):
        raise InputError(f"{name} must be a sequence or a flat array, not a {type(values).__name__}")
    if hasattr(values, "__array__"):
        values = np.asanyarray(values)
        # A masked array becomes a list, in which its hidden values are None and so are rejected.
        return values if type(values) is np.ndarray and values.dtype.kind in "iu" else values.tolist()
    return values if isinstance(values, list) else list(values)


def _each(convert: Callable[[Any], Any], values: Any) -> list:
    """Convert the values one by one, adding the position to any error."""
    result = []
    try:
        for value in values:
            result.append(convert(value))
    except Rejected as error:
        raise Rejected(error.reason, f"at position {len(result)}, {error}") from None
    return result


def _ids(values: list | np.ndarray, field: str) -> Ids:
    if isinstance(values, np.ndarray):
        distinct, which = np.unique(values, return_inverse=True)
        return Ids.of(list(map(str, distinct.tolist()))).take(which)
    with suppress(TypeError, UnicodeEncodeError):  # raised unless every value is a valid string
        ids = Ids.of(values)
        sizes = ids.stops - ids.starts
        if sizes.min(initial=1) > 0 and sizes.max(initial=1) <= MAX_ID_BYTES:
            return ids
    return Ids.of(_each(lambda value: clean_id(value, field), values))


def _codes(labels: list | np.ndarray, scale: Scale) -> np.ndarray:
    with suppress(TypeError, Rejected):  # the last line then finds the bad label's position
        if isinstance(labels, list):
            codes = {label: scale.code(label) for label in set(labels)}
            return np.frombuffer(bytes(map(codes.__getitem__, labels)), np.int8)
        if len(labels) and int(labels.max()) - int(low := labels.min()) < _NARROW_RANGE:
            above = (labels - low).astype(np.intp, copy=False)
            seen = np.bincount(above).tolist()
            table = [scale.code(int(low) + i) if n else 0 for i, n in enumerate(seen)]
            return np.array(table, np.int8)[above]
        return _codes(labels.tolist(), scale)
    return np.array(_each(scale.code, labels), np.int8)


def _times(values: list | np.ndarray) -> np.ndarray:
    with suppress(ValueError):  # numpy raises it for nested lists of uneven length
        numbers = np.asarray(values)
        if numbers.ndim == 1 and numbers.dtype.kind in "iuf" and ((numbers >= 0) & (numbers < np.inf)).all():
            times = from_number(numbers.astype(np.float64))
            if (times <= MAX_TS).all():
                return times
    return np.array(_each(lambda value: parse_time(value, "ts"), values), np.int64)
