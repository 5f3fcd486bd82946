"""What a tool's records say of their items. Each rating's record may repeat that, and it is not sent each time."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from streamrasch.core.descriptions import Description
from streamrasch.core.errors import Rejected
from streamrasch.ingest.debezium import UNAVAILABLE
from streamrasch.records import Mapping, Row
from streamrasch.records.descriptions import description_of
from streamrasch.settings import Settings

# A `forget` may reach the ratings topic by another way, and erase what was sent. So whatever is cheap is sent
# again with each batch, and only a long text is held back beyond it, for a limited time.
_LONG_TEXT_CHARS = 1024
_REMEMBERED_MS, _TEXTS_REMEMBERED = 3_600_000, 100_000

Key = tuple[str, str]  # the question and the item


class Describer:
    def __init__(self, mapping: Mapping, settings: Settings) -> None:
        self._mapping, self._settings = mapping, settings
        #: The hash of each long text that was sent, and when; oldest first. Clear it if any may have been lost.
        self.sent = OrderedDict[Key, tuple[int, int]]()

    def begin(self, now_ms: int) -> None:
        """Start a batch. It may be translated and then thrown away, so it counts only after `commit`."""
        self._now_ms, self._values, self._texts = now_ms, dict[Key, tuple](), dict[Key, tuple[int, int]]()

    def commit(self) -> None:
        for key, text in self._texts.items():
            self.sent[key] = text
            self.sent.move_to_end(key)
        while len(self.sent) > _TEXTS_REMEMBERED:
            self.sent.popitem(last=False)

    def forget(self, key: Key) -> None:
        """Another event has erased or replaced the item's description."""
        self._values.pop(key, None)
        self._texts[key] = 0, 0

    def news(self, rows: list[Row]) -> Iterator[tuple[Row, Description] | Rejected]:
        """`rows` are from `Mapping.described`. One that names no question is for all those of the config file."""
        for row in rows:
            is_shared = bool(self._mapping.question and not row.question)
            for question in self._settings.question_levels if is_shared else [row.question]:
                if self._values.get(key := (question, row.item)) != row.kept:
                    self._values[key] = row.kept
                    description, faults = self._description(key, row.kept)
                    if is_shared and description.prediction:
                        faults.append(
                            Rejected("bad_prediction", "the record does not say which question it is for")
                        )
                        description = description._replace(prediction=None)
                    yield from faults
                    if description != Description():
                        yield row._replace(question=question), description

    def _description(self, key: Key, kept: tuple[Any, ...]) -> tuple[Description, list[Rejected]]:
        values = (None if value in UNAVAILABLE else value for value in kept)
        tags = {name: next(values) for name in self._mapping.tags}
        prediction = next(values) if self._mapping.prediction else None
        scale = self._settings.question_levels.get(key[0]) or self._settings.levels
        description, faults = description_of(tags, list(values), prediction, scale.size if scale else None)
        if text := description.text:
            known, when = self._texts.get(key) or self.sent.get(key, (0, 0))
            if known == hash(text) and self._now_ms - when < _REMEMBERED_MS:
                return description._replace(text=None), faults
            if known or len(text) > _LONG_TEXT_CHARS:
                self._texts[key] = hash(text), self._now_ms
        return description, faults
