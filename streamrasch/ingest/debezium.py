"""Debezium's change events, each of which tells that a row of a database was added, changed or deleted."""

import re
from base64 import b64encode
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from streamrasch.core.errors import Rejected, quote
from streamrasch.core.scale import Scale
from streamrasch.core.timestamps import parse_time
from streamrasch.ingest.kafka_connect import Unpacked, UntypedColumns
from streamrasch.kafka.batch import Record
from streamrasch.messages.codec import encode_time
from streamrasch.records import Mapping, Row, Skipped
from streamrasch.records.paths import Path, split_paths
from streamrasch.records.rules import Filter

CREATE, READ, UPDATE, DELETE, TRUNCATE = "c", "r", "u", "d", "t"  # a snapshot reads each row
_ADDS = (CREATE, READ)
_OPS = (*_ADDS, UPDATE, DELETE, TRUNCATE)
_LOG_WHOLE_ROWS = "have the database log whole rows (in PostgreSQL, ALTER TABLE ... REPLICA IDENTITY FULL)"
_ALWAYS_WHOLE = ("mysql", "mariadb")  # These connectors refuse to start unless whole rows are logged.
_ADDED_BY_FLATTENING = "__"  # the start of names such as `__table`

# What stands for a large value that an update left alone: as text, as bytes in Avro and JSON, and in arrays.
_MARK = "__debezium_unavailable_value"
UNAVAILABLE = (_MARK, _MARK.encode(), b64encode(_MARK.encode()).decode(), [_MARK], list(_MARK.encode()))
# What stands for a NOT NULL column that was not logged, if it is not the column's default: a zero of its type.
_ZERO = re.compile(r"0(\.0*)?\Z|1970-01-01")

Found = list[Row | Skipped | Rejected]


class Change(NamedTuple):
    """A row is None if there is none, or if the event does not give it."""

    op: Any
    old: Any
    new: Any
    ts: int  # when the database made the change
    envelope: dict  # empty if the event was flattened
    defaults: dict[str, Any] | None

    @property
    def position(self) -> int:
        """In the database's log, as PostgreSQL and MySQL give it; otherwise 0."""
        source = _source(self.envelope)
        position = source.get("lsn", source.get("pos"))
        return position if type(position) is int and 0 < position < 2**63 else 0


def change_in(unpacked: Unpacked, record: Record) -> Change | None:
    """The change that a record tells of, or None if it is no change event."""
    value, defaults = unpacked
    if type(value) is not dict:
        return None
    if "__deleted" in value or value.get("__op") in _OPS:  # flattened, by Debezium's ExtractNewRecordState
        # Unless `__op` says otherwise, the row may have held a vote until now.
        op = DELETE if value.get("__deleted") in ("true", True) else value.get("__op", UPDATE)
        old, new = (value, None) if op == DELETE else (None, value)
        time, envelope = value.get("__source_ts_ms") or value.get("__ts_ms"), {}
    elif value.get("op") in _OPS and ("before" in value or "after" in value or _source(value)):
        op, old, new = value["op"], value.get("before"), value.get("after")
        time, envelope = _source(value).get("ts_ms") or value.get("ts_ms"), value
    else:
        return None
    ts = max(record.timestamp, 0) if time is None else parse_time(time, "time of the change")
    return Change(op, old, new, ts, envelope, defaults)


def _source(event: dict) -> dict:
    source = event.get("source")
    return source if type(source) is dict and "connector" in source else {}


class _Columns(NamedTuple):
    """Those of a row that the mapping reads."""

    ids: set[str]  # of the item and the worker
    labels: set[str]
    time: set[str]
    question: set[str]
    filters: set[str]  # of `--question` and `--where`

    def fix(self, in_key: set[str]) -> bool:
        """Whether a vote fixes a primary key of these columns, so that no other row can hold it."""
        return bool(in_key) and in_key <= self.ids | self.question


class _Null(dict):
    """A NULL column, in which every path finds a blank."""

    def get(self, *_: Any) -> Any:
        return self


class Votes(NamedTuple):
    """What a change comes to."""

    new: Found  # the new row's votes
    retractions: list[Row]  # of the votes that the old row is known to have given up
    ends_others: bool  # The row holds no vote but the new ones.
    #: The row may have given up a vote that another row holds, so that only `rows.RowIndex` can say what stands.
    is_open: bool


class ChangeReader:
    def __init__(
        self,
        mapping: Mapping,
        questions: list[str],
        scales: Collection[Scale],
        unpack: Callable[[bytes], Unpacked],
        untyped: UntypedColumns,
    ) -> None:
        self._mapping, self._questions, self._scales, self._unpack = mapping, questions, scales, unpack
        self._voters = cache(partial(_voters, mapping))
        self._tested = _names(*(condition.path for condition in Filter.parse(mapping.where)))
        self._paths = [  # for each field of `_Columns`
            _names(mapping.item or "item", None if mapping.is_unnamed else mapping.worker or "worker"),
            _names(mapping.label or "label"),
            _names(mapping.time or "ts"),
            _names(mapping.question),
            _names(mapping.question) + self._tested,
        ]
        self._untyped = untyped

    def votes(self, change: Change, record: Record) -> Votes:
        """Raises `Rejected`."""
        if change.op == TRUNCATE:
            raise Rejected("truncated", "the table was emptied, and its votes stay; `forget` erases an item")
        if change.op != DELETE and change.new is None:
            raise Rejected("missing_field", "the change has no new row")
        # The key is the row's primary key, so an unnamed rater stays the same through the row's changes.
        origin = repr(record.key or (record.partition, record.offset))
        row = change.old if change.op == DELETE else change.new
        columns = self._columns(row, change)
        if change.defaults is None:
            self._untyped.refuse_encoded(row, sorted(set().union(*columns)), columns.time)
        else:
            self._untyped.learn(row)
        new = [] if change.op == DELETE else self._read(change.new, change, columns, origin)
        # Where a part of the new row cannot be read, it may hold the old votes still.
        may_retract = change.op not in _ADDS and not any(isinstance(row, Rejected) for row in new)
        old = self._old_votes(change, columns, record.key, origin) if may_retract else []
        kept = {row[:3] for row in new if type(row) is Row}
        gone = {row[:3]: row for row in old if type(row) is Row and row[:3] not in kept}
        is_open = False
        if may_retract:
            in_key = self._key_columns(record.key)
            is_open = not columns.fix(in_key) and bool(gone or not _is_whole(change, columns, in_key))
        if (
            not columns.time
        ):  # The database's clock orders all of this table's votes, so none is left untimed.
            new = [_timed(row, change.ts) if type(row) is Row else row for row in new]
        # A retraction has its vote's own time if there is one, so that it cannot take back a later vote.
        retractions = [row._replace(answer="", time=_own_time(row)) for row in gone.values()]
        if not (columns.time or is_open):
            retractions = [_timed(row, change.ts) for row in retractions]
        return Votes(new if new or gone else old, retractions, may_retract, is_open)

    def _columns(self, row: Any, change: Change) -> _Columns:
        names, hidden = (row.keys(), _hidden(row, change)) if type(row) is dict else ((), {})
        return _Columns(
            *({n for text, n in paths if n in names and text not in hidden} for paths in self._paths)
        )

    def _read(self, row: Any, change: Change, columns: _Columns, origin: str) -> Found:
        """An answer that cannot be read spoils only its own question."""
        faults: Found = []
        if type(row) is dict:
            others = columns.ids | columns.time | columns.filters
            for name in sorted((others | columns.labels) & row.keys()):
                if is_missing := row[name] in UNAVAILABLE:
                    detail = f"the change leaves out the column {quote(name)}; {_LOG_WHOLE_ROWS}"
                    faults.append(Rejected("unavailable_value", detail))
                    if name in others:
                        return faults
                if name not in others and (is_missing or row[name] is None):
                    row = row | {name: _Null()}
        return faults + self._mapping.rows(as_record(row, change), origin, self._scales)

    def _old_votes(self, change: Change, columns: _Columns, key: bytes | None, origin: str) -> Found:
        """Many databases log only the primary key of the old row, or nothing."""
        row, untested = self._logged(change, columns, key)
        found = [] if row is None or untested else self._read(row, change, columns, origin)
        if change.op != DELETE:
            is_known = found and not any(isinstance(vote, Rejected) for vote in found)
            return found if is_known else found + self._votes_of(change.new, change, origin, untested)
        found += [] if row is None else self._votes_of(row, change, origin, untested)
        if not any(type(vote) is Row or vote is Skipped.LEFT_OUT for vote in found):
            advice = f"{_LOG_WHOLE_ROWS}, and leave the converter's schemas on"
            raise Rejected("incomplete_delete", f"the deleted row does not say whose vote it was; {advice}")
        return found

    def _logged(self, change: Change, columns: _Columns, key: bytes | None) -> tuple[Any, frozenset[str]]:
        """The old row without the values that Debezium made up, or None if its votes depend on those.

        With it come the paths of `--where` that are to be left untested. Where no other row can hold the vote,
        a retraction harms nothing even if they would have left this row out.
        """
        row, in_key = change.old, self._key_columns(key)
        if _is_whole(change, columns, in_key):
            return row, frozenset()
        known = in_key | {name for name in columns.filters if name.startswith(_ADDED_BY_FLATTENING)}
        needless = columns.filters - columns.question - known if columns.fix(in_key) else set()
        hidden = _hidden(dict.fromkeys(needless), change)
        untested = frozenset(path for path, name in self._tested if name in needless and path not in hidden)
        if type(row) is not dict or not columns.ids | columns.filters <= known | needless:
            return None, untested
        return {name: value for name, value in row.items() if name in known}, untested

    def _key_columns(self, key: bytes | None) -> set[str]:
        with suppress(Rejected):
            if key and type(value := self._unpack(key).value) is dict:
                return set(value)
        return set()

    def _votes_of(
        self, row: Any, change: Change, origin: str, untested: frozenset[str] = frozenset()
    ) -> Found:
        """The votes that this row would hold if it had its answers, and passed the filters on the `untested` paths."""
        found: Found = []
        for vote in self._voters(untested).rows(as_record(row, change), origin):
            if type(vote) is Row:
                found += [vote._replace(question=vote.question or name) for name in self._questions]
            elif vote is Skipped.LEFT_OUT and change.op == DELETE:
                found.append(vote)
        return found


def _voters(mapping: Mapping, untested: frozenset[str]) -> Mapping:
    """A mapping that finds who rated what in a row that has no answer, by taking the item for its answer."""
    label = split_paths(mapping.item or "item")[0]
    where = tuple(text for text in mapping.where if Filter.parse([text])[0].path not in untested)
    return replace(mapping, label=label, where=where, missing=(), pattern=None)


def _is_whole(change: Change, columns: _Columns, in_key: set[str]) -> bool:
    """Whether the old row is known to have none of the values that Debezium makes up.

    For a column that was not logged it writes null, a zero or the column's default. So any other value outside
    the key shows that the row is whole. With no schema the defaults are unknown, and only the columns that seldom
    have one can show it.
    """
    row, defaults = change.old, change.defaults
    if type(row) is not dict:
        return False
    if _source(change.envelope).get("connector") in _ALWAYS_WHOLE:
        return True
    witnesses = columns.ids | columns.time
    if defaults is not None or columns.ids <= in_key:
        witnesses |= columns.labels | columns.question
    if defaults is not None:
        witnesses |= columns.filters
    return any(
        (value := row.get(name)) and value != (defaults or {}).get(name) and not _ZERO.match(str(value))
        for name in witnesses - in_key
    )


def _names(*flags: str | None) -> list[tuple[str, Any]]:
    """Each path in these flags, with each name that its column may have."""
    found: list[tuple[str, Any]] = []
    for text in (text for flag in flags if flag for text in split_paths(flag)):
        found.append((text, text))
        for step in Path.parse(text).steps:
            found.append((text, step))
            if step not in ("payload", "after"):
                break
    return found


def _hidden(row: dict, change: Change) -> dict[str, Any]:
    """The envelope's values that a column's name would hide, such as `source.table`, under their whole paths."""
    parts = {
        name: change.envelope[name]
        for name in ("source", "transaction")
        if name in row and name in change.envelope
    }
    return {f"{name}.{k}": v for name, part in parts.items() if type(part) is dict for k, v in part.items()}


def as_record(row: Any, change: Change) -> Any:
    """The event as if this row were its new one. So `score` and `after.score` find it in a deleted row too."""
    if not change.envelope:
        return row
    event, columns = change.envelope | {"after": row}, row if type(row) is dict else {}
    # The columns are listed first, and win.
    return columns | event | {"payload": event} | columns | _hidden(columns, change)


def _own_time(vote: Row) -> Any:
    """None unless the old row gives one. A column that was not logged has a zero."""
    with suppress(Rejected):
        return vote.time if parse_time(vote.time) else None
    return None


def _timed(row: Row, ts: int) -> Row:
    return row._replace(time=encode_time(ts)) if row.time is None else row
