"""What a `describe` event says of an item: its tags, its text and a classifier's prediction."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from streamrasch.core.errors import Rejected, quote
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Scale

MAX_TAGS, MAX_TAG_BYTES, MAX_TEXT_BYTES = 16, 256, 16 * 1024
_TOO_LARGE = 1e300  # for a prediction, whose sum must stay finite
WINDOW = "window"  # the tag that `--window` gives

TAGS, TEXT, PREDICTION = range(3)  # the fields, as the columns of `Descriptions.given`

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


class Description(NamedTuple):
    """A field that is None stays as it was, and an empty one is removed."""

    tags: str | None = None  # as JSON, spelled in one way only, so that equal tags are equal text
    text: str | None = None
    prediction: tuple[float, ...] | None = None  # as given; the engine scales it

    def fields(self) -> dict[str, Any]:
        """As a message has them."""
        values = self._replace(tags=self.tags and json.loads(self.tags))._asdict()
        return {name: value or None for name, value in values.items() if value is not None}


class Descriptions(NamedTuple):
    """Columns with a row for each event. Where a field is given but empty, or all zeros, it is removed."""

    given: np.ndarray  # bool [n, 3]
    tags: Ids
    text: Ids
    prediction: np.ndarray  # float64 [n, levels]; or [n, 0], if no row has one

    @classmethod
    def of(cls, descriptions: Sequence[Description]) -> "Descriptions":
        tags, texts, predictions = zip(*descriptions, strict=True) if descriptions else [()] * 3
        given = np.array([[x is not None for x in column] for column in (tags, texts, predictions)], bool).T
        zeros = (0.0,) * max((len(x) for x in predictions if x), default=0)
        return cls(
            given,
            Ids.of([x or "" for x in tags]),
            Ids.of([x or "" for x in texts]),
            np.array([x or zeros for x in predictions]).reshape(len(given), len(zeros)),
        )

    @classmethod
    def of_predictions(cls, predictions: np.ndarray) -> "Descriptions":
        given, empty = (
            np.tile(np.arange(3) == PREDICTION, (len(predictions), 1)),
            Ids.of([""] * len(predictions)),
        )
        return cls(given, empty, empty, predictions)

    def take(self, which: Any) -> "Descriptions":
        tags, text = self.tags.take(which), self.text.take(which)
        return Descriptions(self.given[which], tags, text, self.prediction[which])

    def rows(self) -> list[Description]:
        predictions = [tuple(row) if any(row) else () for row in self.prediction.tolist()]
        return [
            Description._make(value if is_given else None for value, is_given in zip(row, given, strict=True))
            for given, *row in zip(
                self.given.tolist(), self.tags.texts(), self.text.texts(), predictions, strict=True
            )
        ]


def parse_description(fields: Mapping, n_levels: int) -> Description:
    """Raises `Rejected`."""
    return Description(
        clean_tags(fields["tags"]) if "tags" in fields else None,
        clean_text(fields["text"]) if "text" in fields else None,
        clean_prediction(fields["prediction"], n_levels) if "prediction" in fields else None,
    )


def clean_tags(tags: object) -> str:
    """Numbers, true and false become text. A tag that is null or empty is left out.

    >>> clean_tags({"version": 3, "beta": True, "region": None})
    '{"beta":"true","version":"3"}'
    """
    if tags is None:
        return ""
    if not isinstance(tags, Mapping):
        raise Rejected("bad_tags", f"the tags must be a map of names to values, not {quote(tags)}")
    if len(tags) > MAX_TAGS:
        raise Rejected("bad_tags", f"there are {len(tags)} tags, and the limit is {MAX_TAGS}")
    cleaned = {}
    for name, value in tags.items():
        if not (name and isinstance(name, str)):
            raise Rejected("bad_tags", f"a tag's name must be text, not {quote(name)}")
        _check_size(name, "a tag's name", MAX_TAG_BYTES, "bad_tags")
        if text := _tag_value(name, value):
            cleaned[name] = text
    return _to_json(cleaned) if cleaned else ""


def _tag_value(name: str, value: object) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if isinstance(value, int | float):
        value = str(value).lower()
    if not isinstance(value, str):
        raise Rejected("bad_tags", f"the tag {quote(name)} must be text or a number, not {quote(value)}")
    _check_size(value, f"the tag {quote(name)}", MAX_TAG_BYTES, "bad_tags")
    return value


def clean_text(text: object) -> str:
    if text is None:
        return ""
    if not isinstance(text, str):
        raise Rejected("bad_text", f"the text must be a string, not {quote(text)}")
    _check_size(text, "the text", MAX_TEXT_BYTES, "bad_text")
    return text


def _check_size(text: str, what: str, limit: int, reason: str) -> None:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise Rejected(reason, f"{what} is not valid Unicode") from None
    if size > limit:
        raise Rejected(reason, f"{what} is {size} bytes long, and the limit is {limit}")


def clean_prediction(prediction: object, n_levels: int) -> tuple[float, ...]:
    if prediction is None:
        return ()
    values = prediction.tolist() if isinstance(prediction, np.ndarray) else prediction
    if not isinstance(values, list | tuple) or len(values) != n_levels:
        found = len(values) if isinstance(values, list | tuple) else quote(values)
        raise Rejected(
            "bad_prediction",
            f"a prediction must list {n_levels} probabilities, one for each level, not {found}",
        )
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    for value in values:
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if not (is_number and 0 <= value < _TOO_LARGE):
            raise Rejected(
                "bad_prediction",
                f"a probability must be a finite number and not negative, not {quote(value)}",
            )
    if not any(values):
        raise Rejected("bad_prediction", "a prediction's probabilities must not all be 0")
    return tuple(map(float, values))


def in_level_order(columns: Iterable[Any], scale: Scale) -> list[Any]:
    """A frame's column names, lowest level first, or none unless there is just one for each level."""
    named = sorted(((_level_of(column, scale), column) for column in columns), key=lambda pair: pair[0])
    return [column for _, column in named] if [at for at, _ in named] == list(range(scale.size)) else []


def _level_of(column: Any, scale: Scale) -> int:
    """A column is named after its level, or is `p_<level>` as in the label table. Any other gives -1."""
    for name in (column, str(column).removeprefix("p_")):
        with suppress(Rejected):
            return scale.code(name)
    return -1


def are_predictions(rows: np.ndarray) -> np.ndarray:
    """Which rows of numbers `clean_prediction` takes."""
    return np.logical_and(((rows >= 0) & (rows < _TOO_LARGE)).all(axis=1), rows.any(axis=1))
