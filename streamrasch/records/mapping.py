"""The flags that say where the ratings are, and what they mean in a record or a table.

`Mapping.bind` turns the flags into a path for each role, for files and topics alike. `Mapping.rows` then reads one
record. The file reader follows the same paths, but checks ids and answers a column at a time, which is much faster.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from streamrasch.errors import InputError, Rejected, quote
from streamrasch.ids import MAX_ID_BYTES, clean_id
from streamrasch.records.naming import FILE_WORKER, NO_WORKER, joined_id, question_names, unnamed_worker
from streamrasch.records.paths import NO_PATH, Fan, Path, split_paths
from streamrasch.records.rules import AnswerRules, Filter
from streamrasch.records.selection import Selection
from streamrasch.records.values import ABSENT, Once, opened, unwrap
from streamrasch.scale import Scale


class Row(NamedTuple):
    """One rating. Its ids are checked, and its answer is text that no scale has judged yet."""

    question: str  # "" where there is only one
    item: str
    worker: str
    answer: str
    time: Any  # as the record has it, or None
    kept: tuple[Any, ...] = ()  # the values at `Binding.kept`


class Skipped(Enum):
    """Why a sound record, or a part of one, gives no rating."""

    LEFT_OUT = "left out"  # by `--where`
    BLANK = "blank"  # The answer is null, empty or a `--missing` code.


class Schema(Protocol):
    """The names that a record or a table has, among which the flags are looked up."""

    def has(self, name: str) -> bool: ...

    def find(self, role: str, flag: str | None) -> list[Path]:
        """The paths that a flag lists or, with no flag, the role's usual one if there is such."""
        ...


class _Fields(frozenset[str]):
    """The schema of a record. A field of just a path's name wins over the path."""

    def has(self, name: str) -> bool:
        return name in self

    def find(self, role: str, flag: str | None) -> list[Path]:
        texts = split_paths(flag or ("ts" if role == "time" else role))
        return [Path(text, (text,)) if text in self else Path.parse(text) for text in texts]


@dataclass(frozen=True)
class Binding:
    """Where one question's ratings are: the paths of each role."""

    name: str  # "" unless `--label` lists several questions
    label: Path
    item: list[Path]
    worker: list[Path]
    question: list[Path]
    time: list[Path]
    kept: list[Path]
    filters: list[tuple[Path, Filter]]
    raters: str | None  # `NO_WORKER` or `FILE_WORKER`, if no path names the workers

    @cached_property
    def paths(self) -> list[Path]:
        """In the order of the values in a selected row."""
        tested = [path for path, _ in self.filters]
        return [self.label, *self.item, *self.worker, *self.question, *self.time, *self.kept, *tested]

    def selection(self, splits_text: bool, splits_decimals: bool = False) -> Selection:
        ids = self.item + self.worker + self.question
        return Selection(
            self.label,
            ids,
            self.paths[1 + len(ids) :],
            workers=self.worker,
            unnamed=self.raters == NO_WORKER,
            splits_text=splits_text,
            splits_decimals=splits_decimals,
        )

    def is_left_out(self, record: Any) -> bool:
        """Whether a filter outside the lists drops the whole record, which then need not be sound."""
        try:
            return not all(_passes(path.rows(record)[0][0], test) for path, test in self._outer_filters)
        except Rejected:
            return False

    @cached_property
    def _outer_filters(self) -> list[tuple[Selection, Filter]]:
        return [(Selection(path, []), test) for path, test in self.filters if not path.fans_out]


@dataclass(frozen=True)
class Mapping:
    """Each field is the flag of that name. With None, a record's field is `item`, `worker`, `label` or `ts`."""

    item: str | None = None
    worker: str | None = None
    label: str | None = None
    time: str | None = None
    question: str | None = None
    where: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    pattern: str | None = None

    @property
    def is_unnamed(self) -> bool:
        return (self.worker or "").lower() == NO_WORKER

    @property
    def has_paths(self) -> bool:
        """Whether an event's own fields are looked for anywhere but under their usual names."""
        flags = {"item": self.item, "worker": self.worker, "label": self.label, "ts": self.time}
        return any(flag not in (None, usual) for usual, flag in flags.items())

    @property
    def kept(self) -> list[str]:
        """The flags whose values are kept beside each rating."""
        return []

    @property
    def texts(self) -> list[str]:
        """Every name or path in the flags."""
        flags = filter(None, (self.item, self.worker, self.label, self.time, self.question, *self.kept))
        return [text for flag in flags for text in split_paths(flag)] + [
            c.path for c in Filter.parse(self.where)
        ]

    @property
    def questions(self) -> list[str]:
        """The questions that `--label` names. Where it names only one, that is ""."""
        return [binding.name for binding in self.bind(_Fields())]

    def bind(self, schema: Schema) -> list[Binding]:
        """A binding for each question that `--label` lists, or just one. Raises `InputError`."""
        labels = schema.find("label", self.label) or [NO_PATH]
        if len(labels) > 1 and self.question:
            raise InputError("give --question, or several questions in --label, but not both")
        names = question_names(labels) if len(labels) > 1 else [""]
        return [self._bind(schema, name, label, labels) for name, label in zip(names, labels, strict=True)]

    def _bind(self, schema: Schema, name: str, label: Path, labels: list[Path]) -> Binding:
        heads = {other.head for other in labels if other.head and label.head}

        def find(role: str, flag: str | None) -> list[Path]:
            """A path through another question's list goes through this one's."""
            return [
                replace(path, steps=label.head + path.steps[len(path.head) :]) if path.head in heads else path
                for path in schema.find(role, flag)
            ]

        def ids(paths: list[Path]) -> list[Path]:
            """An id that is the start of the label's path up to a `*` takes that map's keys."""
            return [
                Path(f"the keys of {path.text}", (*path.steps[:-1], Fan.KEYS))
                if path.steps[-1] is Fan.VALUES and path.steps == label.steps[: len(path.steps)]
                else path
                for path in paths
            ]

        worker = self.worker or ""
        raters = (
            worker.lower() if worker.lower() in (NO_WORKER, FILE_WORKER) and not schema.has(worker) else None
        )
        star = None if worker else label.up_to_last_star()
        return Binding(
            name,
            label,
            item=ids(find("item", self.item)),
            worker=[] if raters else ids([star] if star else find("worker", worker)),
            question=ids(find("question", self.question)) if self.question else [],
            time=[] if (self.time or "").lower() == "none" else find("time", self.time),
            kept=[path for flag in self.kept for path in find("kept", flag)],
            filters=[(find("where", test.path)[0], test) for test in Filter.parse(self.where)],
            raters=raters,
        )

    def check(self) -> None:
        """Raise `InputError` now if a flag is malformed, and not at the first record."""
        _ = self._readers

    def rows(
        self, record: Any, origin: str = "", scales: Collection[Scale] = ()
    ) -> list[Row | Skipped | Rejected]:
        """An entry for each answer that the record should hold, and at least one. A fault is not raised.

        `origin` matters only for unnamed raters. It must differ from record to record, and be the same when a
        record is read again, as a partition with an offset is. `scales` only tell one answer from a list.
        """
        readers = self._readers
        if type(record) is dict and not record.keys().isdisjoint(self._paths):
            readers = self._readers_for(_Fields(self._paths.intersection(record)))
        found: list[Row | Skipped | Rejected] = []
        for reader in readers:
            reader.read(record, origin, scales, found)
        return found

    def question_of(self, event: dict) -> str | Skipped:
        """The question of an event that is no rating, such as a `retract`. Raises `Rejected`.

        A filter counts only if the event has its field, so that a `forget` or a ban need not repeat it.
        """
        fields = _Fields(event)
        for condition in Filter.parse(self.where):
            value = _first(fields.find("where", condition.path)[0], event)
            if value is not ABSENT and not _passes(value, condition):
                return Skipped.LEFT_OUT
        values = (
            [_first(path, event) for path in fields.find("question", self.question)] if self.question else []
        )
        return _id(values, list(range(len(values))), "question", Once()) if values else ""

    @cached_property
    def _readers(self) -> list["_Reader"]:
        return self._readers_for(_Fields())

    @cached_property
    def _paths(self) -> set[str]:
        """The flags' texts that are more than one name, or a worker's `none`. A field of just that name wins."""
        paths = {text for text in self.texts if Path.parse(text).steps != (text,)}
        return paths | {self.worker} if self.worker and self.is_unnamed else paths

    @cached_property
    def _compiled(self) -> dict[_Fields, list["_Reader"]]:
        return {}

    def _readers_for(self, fields: _Fields) -> list["_Reader"]:
        if fields not in self._compiled:
            self._compiled[fields] = [_Reader(self, binding) for binding in self.bind(fields)]
        return self._compiled[fields]


def _first(path: Path, record: Any) -> Any:
    return Selection(path, [], splits_text=False).rows(record)[0][0]


def _passes(value: Any, condition: Filter) -> bool:
    return condition.passes(value if type(value) is str else unwrap(value))


class _Reader:
    """Reads one question from a record. It knows the slot of each role in a selected row."""

    def __init__(self, mapping: Mapping, binding: Binding) -> None:
        if binding.raters == FILE_WORKER:
            raise InputError(f"--worker {FILE_WORKER} serves only files")
        self._binding, self._name = binding, binding.name
        self._selection = binding.selection(splits_text=not mapping.pattern)
        slots = iter(range(1, len(binding.paths)))
        self._item, self._worker, self._question, self._time, _ = (
            [next(slots) for _ in paths]
            for paths in (binding.item, binding.worker, binding.question, binding.time, binding.kept)
        )
        self._filters = [(next(slots), test) for _, test in binding.filters]
        self._rules = AnswerRules(mapping.missing, mapping.pattern) or None
        self._opens_answers = not mapping.pattern  # A pattern is matched against the text as written.

    def read(
        self, record: Any, origin: str, scales: Collection[Scale], found: list[Row | Skipped | Rejected]
    ) -> None:
        try:
            rows = self._selection.rows(record, scales)
        except Rejected as fault:
            found.append(Skipped.LEFT_OUT if self._binding.is_left_out(record) else fault)
            return
        once = Once()
        for position, values in enumerate(rows):
            try:
                found.append(self._row(values, origin, position, once))
            except Rejected as fault:
                found.append(fault)

    def _row(self, values: list[Any], origin: str, position: int, once: Once) -> Row | Skipped:
        for slot, condition in self._filters:
            if not once(_passes, values[slot], condition):
                return Skipped.LEFT_OUT
        answer = values[0]
        answer = str(answer) if type(answer) is int and self._rules is None else once(self._answer, answer)
        if not answer:
            return Skipped.BLANK
        item = _id(values, self._item, "item", once)
        worker = (
            _id(values, self._worker, "worker", once)
            if self._worker
            else unnamed_worker(item, origin, position)
        )
        question = _id(values, self._question, "question", once) if self._question else self._name
        time = values[self._time[0]] if self._time else None
        # This skips the checks of `Row(...)`, which take as long as following all the paths.
        return tuple.__new__(Row, (question, item, worker, answer, None if time is ABSENT else time, ()))

    def _answer(self, value: Any) -> str:
        if value is ABSENT:
            raise Rejected(
                "missing_field", f"the record has no {quote(self._binding.label.text)} for the label"
            )
        if not (type(value) is str and value.isalnum()):
            value = unwrap(opened(value) if self._opens_answers else value).strip()
        return value if self._rules is None else self._rules.answer(value)


def _id(values: list[Any], slots: list[int], role: str, once: Once) -> str:
    if len(slots) > 1:
        parts = (values[slot] for slot in slots)
        return clean_id(
            joined_id(["" if v in (ABSENT, None, "") else once(clean_id, v, role) for v in parts]), role
        )
    value = values[slots[0]]
    if type(value) is str and value.isascii() and 0 < len(value) <= MAX_ID_BYTES:
        return value
    if type(value) is list and len(value) == 1:
        value = value[0]
    return str(value) if type(value) is int else once(clean_id, None if value is ABSENT else value, role)
