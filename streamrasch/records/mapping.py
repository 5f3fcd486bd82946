"""The one mapper from records to ratings, for files and topics alike.

`Mapping.bind` turns the flags into a path for each role, and a `Mapper` follows those paths through a record.
Where all of a table's paths are plain columns, the file reader takes them whole instead, which is much faster.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from streamrasch.core.descriptions import MAX_TAGS
from streamrasch.core.errors import InputError, Rejected, quote
from streamrasch.core.ids import MAX_ID_BYTES, clean_id
from streamrasch.core.scale import Scale
from streamrasch.records.naming import (
    FILE_WORKER,
    NO_WORKER,
    joined_id,
    last_field,
    question_names,
    unnamed_worker,
)
from streamrasch.records.paths import NO_PATH, Fan, Path, split_paths
from streamrasch.records.rules import BLANKS, AnswerRules, Filter
from streamrasch.records.selection import Selection
from streamrasch.records.values import ABSENT, Once, opened, unwrap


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
        return [Path.of(text) if text in self else Path.parse(text) for text in texts]


@dataclass(frozen=True)
class Binding:
    """Where a record holds a rating, or a list of them. Several paths for an id are joined."""

    name: str  # of the question; "" unless `--label` lists several
    label: Path
    item: tuple[Path, ...]
    worker: tuple[Path, ...]
    question: tuple[Path, ...]
    time: tuple[Path, ...]
    tag: tuple[Path, ...]  # in the order of `Mapping.tags`
    text: tuple[Path, ...]
    prediction: tuple[Path, ...]
    filters: tuple[tuple[Path, Filter], ...]
    raters: str | None  # `NO_WORKER` or `FILE_WORKER`, if no path names the workers
    kept: tuple[Path, ...] = ()  # any other values that go with each rating

    @property
    def paths(self) -> list[Path]:
        """In the order of the values in a selected row."""
        tested = [path for path, _ in self.filters]
        return [self.label, *self.item, *self.worker, *self.question, *self.time, *self.kept, *tested]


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
    slots: bool = False
    tag: tuple[str, ...] = ()
    text: str | None = None
    prediction: str | None = None

    @property
    def is_unnamed(self) -> bool:
        return (self.worker or "").lower() == NO_WORKER

    @property
    def has_paths(self) -> bool:
        """Whether an event's own fields are looked for anywhere but under their usual names."""
        flags = {"item": self.item, "worker": self.worker, "label": self.label, "ts": self.time}
        return any(flag not in (None, usual) for usual, flag in flags.items())

    @cached_property
    def tags(self) -> dict[str, str]:
        """Each tag's path, by its name: the path's last field, or the whole path where two end alike."""
        texts = list(dict.fromkeys(text for flag in self.tag for text in split_paths(flag)))
        if len(texts) > MAX_TAGS:
            raise InputError(f"--tag names {len(texts)} tags, and the limit is {MAX_TAGS}")
        names = list(map(last_field, texts))
        return {end if names.count(end) == 1 else text: text for end, text in zip(names, texts, strict=True)}

    @property
    def describing(self) -> list[str]:
        """The flags whose values say something of the item, and are no part of a rating."""
        return [*self.tag, *filter(None, (self.text, self.prediction))]

    @property
    def texts(self) -> list[str]:
        """Every name or path in the flags."""
        flags = filter(None, (self.item, self.worker, self.label, self.time, self.question, *self.describing))
        tested = [test.path for test in Filter.parse(self.where)]
        return [text for flag in flags for text in split_paths(flag)] + tested

    @property
    def questions(self) -> list[str]:
        """The questions that `--label` names. Where it names only one, that is ""."""
        return list(dict.fromkeys(binding.name for binding in self.bind(_Fields())))

    def bind(self, schema: Schema) -> list[Binding]:
        """A binding for each question that `--label` lists, or for each slot. Raises `InputError`."""
        labels = schema.find("label", self.label) or [NO_PATH]
        if self.slots:
            return self._slots([self._bind(schema, "", label, labels) for label in labels])
        if len(labels) > 1 and self.question:
            raise InputError("give --question, or several questions in --label, but not both")
        if len(labels) > 1 and self.prediction:
            raise InputError(
                "--label lists several questions, and a prediction is for one. Run an ingest for each question, "
                "with its own --prediction and --topic TOPIC.QUESTION"
            )
        names = question_names(labels) if len(labels) > 1 else [""]
        return [self._bind(schema, name, label, labels) for name, label in zip(names, labels, strict=True)]

    def _bind(self, schema: Schema, name: str, label: Path, labels: list[Path]) -> Binding:
        heads = {other.head for other in labels if other.head} if label.head else set()

        def find(role: str, flag: str | None) -> tuple[Path, ...]:
            """A path through another question's list goes through this one's."""
            return tuple(
                replace(path, steps=label.head + path.steps[len(path.head) :]) if path.head in heads else path
                for path in schema.find(role, flag)
            )

        def ids(paths: tuple[Path, ...]) -> tuple[Path, ...]:
            """An id that is the start of the label's path up to a `*` takes that map's keys."""
            return tuple(
                replace(path, steps=(*path.steps[:-1], Fan.KEYS))
                if path.steps[-1] is Fan.VALUES and path.steps == label.steps[: len(path.steps)]
                else path
                for path in paths
            )

        worker = (self.worker or "").lower()
        raters = worker if worker in (NO_WORKER, FILE_WORKER) and not schema.has(self.worker or "") else None
        star = None if worker else label.up_to_last_star()
        return Binding(
            name,
            label,
            item=ids(find("item", self.item)),
            worker=() if raters else ids((star,) if star else find("worker", self.worker)),
            question=ids(find("question", self.question)) if self.question else (),
            time=() if (self.time or "").lower() == "none" else find("time", self.time),
            tag=tuple(find("tag", text)[0] for text in self.tags.values()),
            text=find("text", self.text) if self.text else (),
            prediction=find("prediction", self.prediction)[:1] if self.prediction else (),
            filters=tuple((find("where", test.path)[0], test) for test in Filter.parse(self.where)),
            raters=raters,
        )

    def _slots(self, by_label: list[Binding]) -> list[Binding]:
        """The listed items, workers and labels pair up by position. A list of one serves every position."""
        listed = [role for role in ("item", "worker") if getattr(self, role)]
        sizes = {"label": len(by_label)} | {role: len(getattr(by_label[0], role)) or 1 for role in listed}
        if len(set(sizes.values()) - {1}) > 1:
            lists = ", ".join(f"--{role} lists {size}" for role, size in sizes.items())
            raise InputError(f"--slots pairs columns by position, but {lists}")
        paired = [role for role in listed if sizes[role] > 1]
        if len(by_label) > 1 and not paired and by_label[0].worker and not by_label[0].label.fans_out:
            raise InputError("--slots needs a column for each position in --item or --worker too")
        if "item" in paired and len(by_label[0].text) == sizes["item"]:
            paired.append("text")
        slots = by_label * (max(sizes.values()) // len(by_label))
        return [
            replace(slot, **{role: getattr(slot, role)[at : at + 1] for role in paired})
            for at, slot in enumerate(slots)
        ]

    def check(self) -> None:
        """Raise `InputError` now if a flag is malformed, and not at the first record."""
        self._mappers({})

    def rows(
        self, record: Any, origin: str = "", scales: Collection[Scale] = ()
    ) -> list[Row | Skipped | Rejected]:
        """An entry for each answer that the record should hold, and at least one. A fault is not raised.

        `origin` matters only for unnamed raters. It must differ from record to record, and be the same when a
        record is read again, as a partition with an offset is. `scales` only tell one answer from a list.
        """
        found: list[Row | Skipped | Rejected] = []
        for mapper in self._mappers(record)[0]:
            mapper.read(record, origin, scales, found)
        return found

    def described(self, record: Any) -> list[Row]:
        """A row for each item and question of a record, rated or not. It keeps the tags, prediction and texts."""
        found: list[Row | Skipped | Rejected] = []
        for mapper in self._mappers(record)[1]:
            mapper.read(record, "", (), found)
        return [row for row in found if type(row) is Row and row.item]

    def question_of(self, event: dict) -> str | Skipped:
        """The question of an event that is no rating, such as a `retract`. Raises `Rejected`.

        A filter counts only if the event has its field, so that a `forget` or a ban need not repeat it.
        """
        fields = _Fields(event)
        for condition in Filter.parse(self.where):
            value = first_value(fields.find("where", condition.path)[0], event)
            if value is not ABSENT and not _passes(value, condition):
                return Skipped.LEFT_OUT
        paths = fields.find("question", self.question) if self.question else []
        values = [first_value(path, event) for path in paths]
        return _id(values, range(len(values)), "question", Once(), True) if values else ""

    @cached_property
    def _paths(self) -> frozenset[str]:
        """The flags' texts that are more than one name, or a worker's `none`. A field of just that name wins."""
        paths = {text for text in self.texts if Path.parse(text).steps != (text,)}
        return frozenset(paths | {self.worker} if self.worker and self.is_unnamed else paths)

    @cached_property
    def _compiled(self) -> dict[frozenset[str], tuple[list["Mapper"], list["Mapper"]]]:
        return {}

    def _mappers(self, record: Any) -> tuple[list["Mapper"], list["Mapper"]]:
        """Those of the ratings, and those of the descriptions, which take the item for the answer."""
        fields = self._paths.intersection(record if type(record) is dict else ())
        if fields not in self._compiled:
            bindings, rules = self.bind(_Fields(fields)), AnswerRules(self.missing, self.pattern)
            if bindings[0].raters == FILE_WORKER:
                raise InputError(f"--worker {FILE_WORKER} serves only files")
            of_items = (replace(one, label=one.item[0], worker=(), raters=None) for one in bindings)
            kept = (replace(one, kept=one.tag + one.prediction + one.text) for one in of_items)
            describing = [Mapper(one, None, splits_text=False) for one in kept]
            self._compiled[fields] = [Mapper(one, rules, not self.pattern) for one in bindings], describing
        return self._compiled[fields]


class Mapper:
    """Reads one binding's ratings from records.

    Args:
        rules: Those of `--missing` and `--pattern`. A table gives None, and gets a `Row` even where the answer
            or an id is empty, since it judges those a column at a time, together with its plain rows.
        splits_text, splits_decimals: As for `Selection`. A pattern needs the text as it is written.
    """

    def __init__(
        self, binding: Binding, rules: AnswerRules | None, splits_text: bool, splits_decimals: bool = False
    ) -> None:
        self._binding, self._is_strict, self._rules = binding, rules is not None, rules or None
        self._opens_answers = splits_text
        ids = (*binding.item, *binding.worker, *binding.question)
        self._selection = Selection(
            binding.label,
            ids,
            binding.paths[1 + len(ids) :],
            workers=binding.worker,
            whole=(*binding.text, *binding.prediction),
            unnamed=binding.raters == NO_WORKER,
            splits_text=splits_text,
            splits_decimals=splits_decimals,
        )
        places = iter(range(1, len(binding.paths)))  # of the values in a selected row
        self._item, self._worker, self._question, self._time, self._kept = (
            [next(places) for _ in paths]
            for paths in (binding.item, binding.worker, binding.question, binding.time, binding.kept)
        )
        self._filters = [(next(places), test) for _, test in binding.filters]

    def read(
        self, record: Any, origin: str, scales: Collection[Scale], found: list[Row | Skipped | Rejected]
    ) -> None:
        """Add the record's entries to `found`, as `Mapping.rows` describes them."""
        try:
            rows = self._selection.rows(record, scales)
        except Rejected as fault:
            found.append(Skipped.LEFT_OUT if self._is_left_out(record) else fault.with_traceback(None))
            return
        once = Once()
        # Slots share a question, so their unnamed raters are numbered on.
        for position, values in enumerate(rows, 0 if self._binding.name else len(found)):
            try:
                found.append(self._row(record, values, origin, position, once))
            except Rejected as fault:
                found.append(fault.with_traceback(None))

    def _is_left_out(self, record: Any) -> bool:
        """Whether a filter outside the lists drops the whole record, which then need not be sound."""
        outer = [(path, test) for path, test in self._binding.filters if not path.fans_out]
        try:
            return not all(_passes(first_value(path, record), test) for path, test in outer)
        except Rejected:
            return False

    def _row(self, record: Any, values: list[Any], origin: str, position: int, once: Once) -> Row | Skipped:
        for place, condition in self._filters:
            if not once(_passes, values[place], condition):
                return Skipped.LEFT_OUT
        answer, is_strict = values[0], self._is_strict
        if answer is ABSENT and (is_strict or self._is_prose(record)):
            path = quote(self._binding.label.text)
            raise Rejected("missing_field", f"the record has no {path} for the label")
        answer = str(answer) if type(answer) is int and self._rules is None else once(self._answer, answer)
        if not answer and is_strict:
            return Skipped.BLANK
        item = _id(values, self._item, "item", once, is_strict)
        if self._worker or not is_strict:
            worker = _id(values, self._worker, "worker", once, is_strict)
        else:
            worker = unnamed_worker(item, origin, position)
        question = self._binding.name
        if self._question:
            question = _id(values, self._question, "question", once, is_strict)
        time = values[self._time[0]] if self._time else None
        kept = tuple(values[self._kept[0] : self._kept[-1] + 1]) if self._kept else ()
        # This skips the checks of `Row(...)`, which take as long as following all the paths.
        return tuple.__new__(Row, (question, item, worker, answer, None if time is ABSENT else time, kept))

    def _is_prose(self, record: dict) -> bool:
        """A judge's refusal, where JSON was asked for, is a fault and not a blank."""
        text = record.get(self._binding.label.root)
        return isinstance(text, str) and text.strip().casefold() not in BLANKS and opened(text) is text

    def _answer(self, value: Any) -> str:
        if not (type(value) is str and value.isalnum()):
            value = unwrap(opened(value) if self._opens_answers else value).strip()
        return value if self._rules is None else self._rules.answer(value)


def first_value(path: Path, record: Any) -> Any:
    """The first value at a path, or `ABSENT`. Raises `Rejected`."""
    return Selection(path, [], splits_text=False).rows(record)[0][0]


def _passes(value: Any, condition: Filter) -> bool:
    return condition.passes(value if type(value) is str else unwrap(value))


def _id(values: list[Any], places: list[int] | range, role: str, once: Once, is_needed: bool) -> str:
    if len(places) == 1:
        value = values[places[0]]
        if type(value) is str and value.isascii() and 0 < len(value) <= MAX_ID_BYTES:
            return value
        if type(value) is list and len(value) == 1:
            value = value[0]
        if type(value) is int:
            return str(value)
    else:
        parts = (values[place] for place in places)
        value = joined_id(["" if v in (ABSENT, None, "") else once(clean_id, v, role) for v in parts])
    if value in (ABSENT, None, ""):
        return clean_id(None, role) if is_needed else ""
    return once(clean_id, value, role)
