"""Turns another tool's records into the records of the ratings topics. Reading a record again does no harm."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from itertools import islice
from typing import Any, NamedTuple

from streamrasch.core.descriptions import Description
from streamrasch.core.errors import InputError, Rejected, quote
from streamrasch.core.events import FIELDS, NO_TS, Event, Op, parse_event
from streamrasch.core.ids import MAX_ID_BYTES
from streamrasch.core.scale import MAX_LEVELS, Scale
from streamrasch.core.timestamps import parse_time
from streamrasch.ingest.debezium import Change, ChangeReader, as_record, change_in
from streamrasch.ingest.descriptions import Describer
from streamrasch.ingest.kafka_connect import Unpacked, UntypedColumns, looks_numeric, read_record
from streamrasch.ingest.rows import Holding, RowIndex, Vote, row_id
from streamrasch.kafka.batch import Record, Records
from streamrasch.kafka.ports import Unavailable
from streamrasch.messages.codec import encode_time, packer
from streamrasch.messages.decoder import MAX_FUTURE_MS
from streamrasch.records import MAX_QUESTIONS, Mapping, Row, Skipped, question_topic
from streamrasch.records.descriptions import length_of
from streamrasch.records.paths import paths_in
from streamrasch.records.values import ABSENT
from streamrasch.settings import Settings

log = logging.getLogger(__name__)

_OTHER_OPS = [op.name.lower() for op in Op if op is not Op.RATE]
_MAX_COPY_BYTES = 128 << 10  # half of what any ratings topic must accept
_PATHS_SHOWN = 20
_MAX_AHEAD_MS = 30 * 60_000  # By default a broker refuses a record whose timestamp is an hour ahead.


@dataclass(frozen=True)
class Route:
    """What a bridge reads, and how. Most fields are the flag of that name."""

    from_topic: str
    settings: Settings = field(default_factory=Settings)  # of the job that it feeds
    mapping: Mapping = field(default_factory=Mapping)
    from_format: str = "json"
    schema_registry: str | None = field(default=None, repr=False)  # It may hold a password.
    no_numeric_columns: bool = False
    partitions: int = 3
    group: str | None = None
    commit_every_s: float = 0.5
    batch: int = 5000  # the most records that are translated at once

    def __post_init__(self) -> None:
        self.mapping.check()
        if self.from_topic in (self.settings.topic, self.settings.rejects):
            raise InputError(f"ingest would read its own output in {self.from_topic}; give another --topic")
        if self.from_format == "avro" and not self.schema_registry:
            raise InputError("--from-format avro needs --schema-registry URL")

    @property
    def consumer_group(self) -> str:
        """By default it names both topics, so that bridges share the work only if they do the same job."""
        return self.group or f"streamrasch-ingest.{self.from_topic}.{self.settings.topic}"


class Parcel(NamedTuple):
    """The arguments of one call to `Sink.send`."""

    topic: str
    keys: list[bytes]
    values: list[bytes]
    ts: list[int]


class Translated(NamedTuple):
    parcels: list[Parcel]
    rejects: list[tuple[Record, Rejected]]  # at most one for a record, though its other ratings are sent
    skipped: Counter[str]  # by cause
    untimed: set[str]  # the topics that get an event with no `ts`
    open_rows: set[int]  # whose retractions are left to `Translator.restate`


class _AnyAnswer(Scale):
    """Stands in where no levels are given."""

    def code(self, label: object) -> int:
        _check_sendable(label)
        return 0


def _check_sendable(label: object) -> None:
    """Refuse an answer that is too long or cannot be encoded, even if a scale can find a level in it."""
    with suppress(UnicodeEncodeError):
        is_short = isinstance(label, str | int | float) and len(str(label)) <= MAX_ID_BYTES
        if is_short and len(str(label).encode()) <= MAX_ID_BYTES:
            return
    raise Rejected("unknown_label", f"{quote(label)} cannot be an answer")


def _unpacker(route: Route) -> Callable[[bytes], Unpacked]:
    if route.from_format != "avro":
        return partial(read_record, route.from_format)
    if not find_spec("fastavro"):
        raise InputError("--from-format avro needs fastavro: pip install 'streamrasch[avro]'")
    from streamrasch.ingest.avro import AvroReader

    return AvroReader(route.schema_registry or "").read


class Translator:
    def __init__(self, route: Route, sample: Callable[[], Iterable[Records]] = tuple) -> None:
        """`sample` gives other records of the topic, which may show what a column with no schema holds."""
        self._route, self._settings, self._mapping = route, route.settings, route.mapping
        self._unpack, self._pack = _unpacker(route), packer(route.settings.format)
        self._scale: Scale = route.settings.levels or _AnyAnswer("0..1")  # unless a question has its own
        self._scales = tuple(route.settings.scales.values())
        self._topics: dict[str, str] = {}  # by question
        self._passes_through = route.mapping == Mapping()
        self._reads_events = not route.mapping.has_paths  # The records may be the product's own events.
        self._is_unnamed = route.mapping.is_unnamed
        self._expects_tombstones = not self._passes_through
        self.questions = route.mapping.questions
        self._untyped = UntypedColumns(not route.no_numeric_columns)
        self._sample, self._sampled = sample, set[str]()  # for these columns
        self._changes = ChangeReader(route.mapping, self.questions, self._scales, self._unpack, self._untyped)
        self._describes = bool(route.mapping.describing)

    def translate(self, records: Records, now_ms: int) -> Translated:
        """Raises `Unavailable` while the schema registry is down, or a column's type cannot be told."""
        untyped, signs = self._untyped, dict(self._untyped.signs)
        self._take_all(records, now_ms)
        if needs_sample := bool(untyped.undecided or untyped.unproven - self._sampled):
            unproven = set(untyped.unproven)
            for others in self._sample():
                self._take_all(others, now_ms)
            self._sampled |= unproven
        if needs_sample or untyped.signs != signs:  # Earlier rows were read with less known of their columns.
            self._take_all(records, now_ms)
        if untyped.undecided:
            raise Unavailable(looks_numeric(*untyped.undecided.popitem()))
        return self._done

    def index(self, records: Records, index: RowIndex, now_ms: int) -> None:
        """Note what these records' rows hold, and send nothing. Raises `Unavailable` as `translate` does."""
        self._begin(now_ms)
        for record in records:
            with suppress(Rejected):
                if record.value and (change := change_in(self._unpack(record.value), record)):
                    self._index_change(change, record, index)

    def restate(self, standing: dict[Vote, Holding], now_ms: int) -> Translated:
        """A rating or a retraction for each of these votes."""
        self._begin(now_ms)
        for vote, held in standing.items():
            with suppress(Rejected):  # for a question that was refused when its record was translated
                self._send(Row(*vote, held.answer, encode_time(held.ts or held.changed)), held.changed)
        return self._done

    def _begin(self, now_ms: int) -> None:
        self._done = Translated([], [], Counter(), set(), set())
        self._open: dict[str, Parcel] = {}  # by question
        self._now_ms, self._max_ts = now_ms, now_ms + MAX_FUTURE_MS
        self._describer = Describer(self._mapping, self._settings)
        self._untyped.unproven.clear()
        self._untyped.undecided.clear()

    def _take_all(self, records: Records, now_ms: int) -> None:
        self._begin(now_ms)
        for record in records:
            try:
                self._take(record)
            except Rejected as error:
                # Keep a copy, because the error's traceback would keep the whole decoded value in memory.
                self._done.rejects.append((record, Rejected(error.reason, error.detail)))

    def _take(self, record: Record) -> None:
        if record.value is None:
            if not self._expects_tombstones:
                raise Rejected("tombstone", "the record has no value")
            self._done.skipped["tombstones"] += 1
            return
        unpacked = self._unpack(record.value)
        value = unpacked.value
        if change := change_in(unpacked, record):
            self._expects_tombstones = True  # Debezium sends one after each delete.
            self._take_change(change, record)
        elif self._passes_through:
            self._pass_on(value, record, "")
        elif self._reads_events and type(value) is dict and value.get("op") in _OTHER_OPS:
            if isinstance(question := self._mapping.question_of(value), Skipped):
                self._done.skipped[question.value] += 1
            else:
                self._pass_on(value, record, question)
        else:
            origin = (
                f"{self._route.from_topic}:{record.partition}:{record.offset}" if self._is_unnamed else ""
            )
            rows, sent_ts = self._mapping.rows(value, origin, self._scales), max(record.timestamp, 0)
            if self._describes and (described := self._mapping.described(value)):
                # With no --label, a record may only describe its item, as a classifier's does.
                is_rating = self._mapping.label or "label" in value or not any(map(_says_anything, described))
                rows = [*self._describe(described, sent_ts), *(rows if is_rating else [])]
            self._send_all(rows, sent_ts, value)

    def _take_change(self, change: Change, record: Record) -> None:
        new, retractions, _, is_open = self._changes.votes(change, record)
        if is_open:
            self._done.open_rows.update(row_id(record, row[:3]) for row in retractions)
            self._done.open_rows.add(row_id(record))
        faults = []
        if self._describes and change.new is not None:
            described = self._mapping.described(as_record(change.new, change))
            faults = self._describe(
                [r._replace(time=r.time or encode_time(change.ts)) for r in described], change.ts
            )
        self._send_all([*faults, *([] if is_open else retractions), *new], change.ts, change.new)

    def _describe(self, rows: list[Row], default_ts: int) -> list[Rejected]:
        """Send what is new in these rows of `Mapping.described`. Returns the faults."""
        faults = []
        for new in self._describer.news(rows):
            try:
                if isinstance(new, Rejected):
                    raise new
                self._send(new[0]._replace(answer=""), default_ts, new[1])
            except Rejected as fault:
                faults.append(fault)
        return faults

    def _index_change(self, change: Change, record: Record, index: RowIndex) -> None:
        new, retractions, ends_others, _ = self._changes.votes(change, record)
        rows, when = [*retractions, *(row for row in new if type(row) is Row)], (change.ts, change.position)
        if ends_others:  # The change itself may not say what the old row held.
            for vote in set(index.held_by(row_id(record))) - {row[:3] for row in rows}:
                index.put(record, vote, Holding("", 0, *when))
        for row in rows:
            # A retraction takes the time of its row's vote from the index, if the row has a key to be found by.
            default_ts = change.ts if row.answer or not record.key else 0
            with suppress(Rejected):
                index.put(record, row[:3], Holding(row.answer, self._checked_ts(row, default_ts), *when))

    def _send_all(self, rows: list[Row | Skipped | Rejected], default_ts: int, value: Any) -> None:
        """Send each sound row, and then raise the first fault, if there is one."""
        faults = []
        for row in rows:
            if type(row) is Row:
                try:
                    self._send(row, default_ts)
                except Rejected as fault:
                    faults.append(fault)
            elif isinstance(row, Skipped):
                self._done.skipped[row.value] += 1
            elif isinstance(row, Rejected):
                faults.append(row)
        if faults:
            raise _explained(faults, value)

    def _checked_ts(self, row: Row, default_ts: int) -> int:
        """Raises `Rejected` if the row's time or answer cannot be sent."""
        question, _, _, answer, time, _ = row
        ts = default_ts if time is None or time == "" else parse_time(time, "time at --time")
        if ts > self._max_ts:
            raise Rejected("future_ts", f"the time {quote(time or ts)} is too far in the future")
        if not (len(answer) <= MAX_ID_BYTES and answer.isascii()):
            _check_sendable(answer)
        if answer and self._scales:
            self._scale_of(question).code(answer)
        return ts

    def _send(self, row: Row, default_ts: int, description: Description | None = None) -> None:
        """A row with no answer retracts its vote, unless it comes with a description."""
        question, item, worker, answer, time, _ = row
        ts, is_untimed = self._checked_ts(row, default_ts), time is None or time == ""
        fields: dict[str, Any]
        if answer:
            fields = {"item": item, "worker": worker, "label": answer}
        elif description:
            fields = {"op": "describe", "item": item} | description.fields()
        else:
            fields = {"op": "retract", "item": item, "worker": worker}
        if not (is_untimed and self._can_keep(ts)):
            fields["ts"] = encode_time(ts)
        self._add(question, item, self._pack(fields), default_ts, "ts" not in fields)

    def _pass_on(self, fields: Any, record: Record, question: str) -> None:
        """Send one of the product's own events on, with its key."""
        scale = self._scale_of(question)
        if type(scale) is _AnyAnswer and type(fields) is dict and fields.get("prediction"):
            scale = _AnyAnswer(range(min(length_of(fields["prediction"]), MAX_LEVELS)))
        try:
            event = parse_event(fields, scale, NO_TS, self._max_ts)
        except Rejected as fault:
            raise _explained([fault], fields) from None
        if self._describes and event.op in (Op.FORGET, Op.DESCRIBE):
            self._describer.forget((question, event.item))
        if "label" in FIELDS[event.op] and fields["label"] is not None:
            _check_sendable(str(fields["label"]).strip())
        sent_ts = max(record.timestamp, 0)
        if event.ts != NO_TS:
            fields = fields | {"ts": encode_time(event.ts)}
        elif not (
            self._can_keep(sent_ts) or event.op is Op.FORGET
        ):  # With a `ts`, a forget would erase less.
            fields = fields | {"ts": encode_time(sent_ts)}
        self._add(
            question, event.item or event.worker, self._copy(fields, event), sent_ts, fields.get("ts") is None
        )

    def _scale_of(self, question: str) -> Scale:
        return self._settings.question_levels.get(question) or self._scale

    def _can_keep(self, sent_ts: int) -> bool:
        """Whether a new record can have this timestamp. If it cannot, an untimed event takes it as its `ts`."""
        return 0 < sent_ts <= self._now_ms + _MAX_AHEAD_MS

    def _add(self, question: str, key: str, value: bytes, sent_ts: int, is_untimed: bool) -> None:
        """A daemon orders untimed events by their records' timestamps, and so the new record keeps the old one's."""
        parcel = self._open.get(question) or self._new_parcel(question)
        parcel.keys.append(key.encode())
        parcel.values.append(value)
        parcel.ts.append(sent_ts if self._can_keep(sent_ts) else 0)
        if is_untimed:
            self._done.untimed.add(parcel.topic)

    def _copy(self, fields: dict, event: Event) -> bytes:
        """The event with all its fields or, if the topic could not take those, with the ones that count."""
        with suppress(TypeError, ValueError, OverflowError):
            if len(whole := self._pack(fields)) <= _MAX_COPY_BYTES:
                return whole
        label = fields.get("label") if "label" in FIELDS[event.op] else None
        own = {
            "op": event.op.name.lower(),
            "item": event.item,
            "worker": event.worker,
            "label": None if label is None else str(label).strip(),
            "ts": fields.get("ts"),
            "since": encode_time(event.since),
            "sample": event.sample.name.lower() if event.sample else None,
        }
        return self._pack(own | event.description.fields())

    def _new_parcel(self, question: str) -> Parcel:
        if question not in self._topics:
            if len(self._topics) == MAX_QUESTIONS:
                raise Rejected(
                    "bad_question", f"there are more than {MAX_QUESTIONS} questions; check --question"
                )
            if (topic := question_topic(self._settings.topic, question)) == self._route.from_topic:
                raise Rejected("bad_question", f"the question {quote(question)} would go to --from-topic")
            self._topics[question] = topic
            if question:
                log.info("the question %s goes to %s", quote(question), topic)
        parcel = self._open[question] = Parcel(self._topics[question], [], [], [])
        self._done.parcels.append(parcel)
        return parcel


def _says_anything(row: Row) -> bool:
    return any(value not in (ABSENT, None, "") for value in row.kept)


def _explained(faults: list[Rejected], value: Any) -> Rejected:
    """One reject for a record's faults. If a field is missing, it shows the paths that the record does have."""
    first, detail = faults[0], faults[0].detail
    if len(faults) > 1:
        detail += f" (the first of {len(faults)} faults)"
    if first.reason == "missing_field":
        paths = dict.fromkeys(map(quote, islice(paths_in([value]), _PATHS_SHOWN)))
        detail += f"; --item, --worker and --label take paths, and it has {', '.join(paths) or 'none'}"
    return Rejected(first.reason, detail)
