"""The values of many `describe` records at once, from where the kernel `scan_events` found them."""

from collections.abc import Sequence
from itertools import chain
from typing import Annotated, Any

import msgspec
import numpy as np

from streamrasch.core.descriptions import (
    MAX_TAG_BYTES,
    MAX_TAGS,
    PREDICTION,
    TAGS,
    TEXT,
    Descriptions,
    are_predictions,
    clean_tags,
)
from streamrasch.core.errors import Rejected
from streamrasch.core.ids import Ids
from streamrasch.messages.codec import unpack

# Tags that `clean_tags` would only spell, as this encoder does. A character may take four bytes.
_SHORT = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_TAG_BYTES // 4)]
_PLAIN_TAGS = Annotated[dict[_SHORT, _SHORT], msgspec.Meta(min_length=1, max_length=MAX_TAGS)]
_TAGS_ENCODER = msgspec.json.Encoder(order="sorted")
_MSGPACK_LIST = b"\xdd"  # its length follows, in four bytes


def read_descriptions(
    data: np.ndarray, texts: np.ndarray, spans: np.ndarray, format: str, n_levels: int
) -> tuple[Descriptions, np.ndarray]:
    """Returns them, and which are sound. The others are left to the full decoder, which gives the reason.

    `spans` [n, 3, 2] says where each field starts and stops: in the records' `data`, or for a text, in `texts`.
    A field that is absent starts at 0, and one that is null is empty.
    """
    starts, stops = spans[:, :, 0], spans[:, :, 1]
    tags, is_sound = _tags(_slices(data, spans[:, TAGS]), format)
    has_prediction, predictions = stops[:, PREDICTION] > starts[:, PREDICTION], np.zeros((len(spans), 0))
    if has_prediction.any():
        predictions = np.zeros((len(spans), n_levels))
        predictions[has_prediction] = _rows(
            _slices(data, spans[has_prediction, PREDICTION]), format, n_levels
        )
        is_sound &= are_predictions(predictions) | ~has_prediction
    return Descriptions(starts > 0, tags, Ids(texts, starts[:, TEXT], stops[:, TEXT]), predictions), is_sound


def _slices(data: np.ndarray, spans: np.ndarray) -> list[bytes]:
    view = data.data
    return [view[start:stop].tobytes() for start, stop in zip(*spans.T.tolist(), strict=True)]


def _decoded(values: list[bytes], format: str, kind: Any) -> list:
    """All as one list. It is empty if any is not of this kind."""
    try:
        if format == "json":
            return msgspec.json.decode(b"[%b]" % b",".join(values), type=list[kind])
        return msgspec.msgpack.decode(
            _MSGPACK_LIST + len(values).to_bytes(4) + b"".join(values), type=list[kind]
        )
    except msgspec.DecodeError:
        return []


def _tags(values: list[bytes], format: str) -> tuple[Ids, np.ndarray]:
    """Most items share their tags with many others, so each distinct value is decoded once."""
    codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
    which, is_sound = np.fromiter(map(codes.__getitem__, values), np.intp), np.ones(len(codes), bool)
    given = list(filter(None, codes))
    plain = _TAGS_ENCODER.encode_lines(_decoded(given, format, _PLAIN_TAGS)).decode().split("\n")[:-1]
    cleaned = dict(zip(given, plain, strict=False))
    for value in [] if plain else given:
        try:
            cleaned[value] = clean_tags(unpack(value, format))
        except Rejected:
            is_sound[codes[value]] = False
    return Ids.of([cleaned.get(value, "") for value in codes]).take(which), is_sound[which]


def _rows(values: list[bytes], format: str, n_levels: int) -> np.ndarray:
    """If any is not a list of this many numbers, all are zeros."""
    rows = _decoded(values, format, tuple[(float,) * n_levels])  # type: ignore[misc]
    if not rows:
        return np.zeros((len(values), n_levels))
    return np.fromiter(chain.from_iterable(rows), float).reshape(-1, n_levels)


def spread(n: int, parts: Sequence[tuple[np.ndarray, Descriptions]]) -> Descriptions:
    """For n events, with each part's rows at its positions."""
    given = np.zeros((n, 3), bool)
    predictions = np.zeros((n, max(part.prediction.shape[1] for _, part in parts)))
    for at, part in parts:
        given[at], predictions[at, : part.prediction.shape[1]] = part.given, part.prediction
    tags = placed(n, [(at, part.tags) for at, part in parts])
    return Descriptions(given, tags, placed(n, [(at, part.text) for at, part in parts]), predictions)


def placed(n: int, parts: Sequence[tuple[np.ndarray | slice, Ids]]) -> Ids:
    """A column of n, with each part's ids at its positions, and empty ones elsewhere."""
    starts, stops, offset = np.zeros(n, np.int64), np.zeros(n, np.int64), 0
    for at, ids in parts:
        starts[at], stops[at] = ids.starts + offset, ids.stops + offset
        offset += len(ids.data)
    return Ids(np.frombuffer(b"".join(ids.data.data for _, ids in parts), np.uint8), starts, stops)
