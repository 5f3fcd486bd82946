"""What a tool's records say of their items."""

from collections.abc import Iterator
from typing import Any

from streamrasch.core.descriptions import Description
from streamrasch.core.errors import Rejected
from streamrasch.ingest.debezium import UNAVAILABLE
from streamrasch.records import Mapping, Row
from streamrasch.records.descriptions import description_of
from streamrasch.settings import Settings

Key = tuple[str, str]  # the question and the item


class Describer:
    """Serves one batch, in which it gives a repeated description once.

    The next batch gives it again, since a `forget` may have reached the ratings topic by another way.
    """

    def __init__(self, mapping: Mapping, settings: Settings) -> None:
        self._mapping, self._settings = mapping, settings
        self._values: dict[Key, tuple] = {}

    def forget(self, key: Key) -> None:
        """Another event has erased or replaced the item's description."""
        self._values.pop(key, None)

    def news(self, rows: list[Row]) -> Iterator[tuple[Row, Description] | Rejected]:
        """`rows` are from `Mapping.described`. One that names no question is for all those of the config file."""
        for row in rows:
            is_shared = bool(self._mapping.question and not row.question)
            for question in self._settings.question_levels if is_shared else [row.question]:
                if self._values.get(key := (question, row.item)) != row.kept:
                    self._values[key] = row.kept
                    description, faults = self._description(question, row.kept)
                    if is_shared and description.prediction:
                        faults.append(
                            Rejected("bad_prediction", "the record does not say which question it is for")
                        )
                        description = description._replace(prediction=None)
                    yield from faults
                    if description != Description():
                        yield row._replace(question=question), description

    def _description(self, question: str, kept: tuple[Any, ...]) -> tuple[Description, list[Rejected]]:
        values = (None if value in UNAVAILABLE else value for value in kept)
        tags = {name: next(values) for name in self._mapping.tags}
        prediction = next(values) if self._mapping.prediction else None
        scale = self._settings.question_levels.get(question) or self._settings.levels
        return description_of(tags, list(values), prediction, scale.size if scale else None)
