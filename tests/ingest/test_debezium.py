"""Change events, most of them from debezium.jsonl.

That holds what Debezium 3.6.1 wrote for PostgreSQL 15, with its times moved back and its long values cut short. A
topic's name there gives the connector's settings, and then the table:

    schema    the defaults
    bare      schemas.enable=false
    flat      that, and ExtractNewRecordState with delete.tombstone.handling.mode=rewrite
    strings   as bare, with decimal.handling.mode=string and time.precision.mode=isostring

    plain, plainint   key (id), all NOT NULL        dflt    key (id), and a DEFAULT on each other column
    keyed             key (task, usr)               toast   key (task, usr), with large values
    whole, nums       key (id), REPLICA IDENTITY FULL
"""

import itertools
import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from streamrasch.core.errors import StreamraschError
from streamrasch.core.timestamps import parse_time
from streamrasch.ingest.rows import Holding, RowIndex
from streamrasch.kafka.batch import Records
from streamrasch.kafka.ports import Unavailable
from streamrasch.records import Mapping
from tests.ingest.support import NOW, Result, as_bytes, as_numeric, change, rating, retraction

RECORDED = [json.loads(line) for line in Path(__file__).with_name("debezium.jsonl").read_text().splitlines()]
ROW = {"id": 1, "task": "a", "usr": "w", "score": 4, "at": 1_600_000_000_000_000}
MAPPING = Mapping("task", "usr", "score")
AT = NOW - 500  # the time of a made-up change
VOTE_KEY = b'{"task":"a","usr":"w"}'


def recorded(topic, picks=None, **paths):
    lines = [line for line in RECORDED if line["topic"] == topic]
    lines = lines if picks is None else [lines[at] for at in picks]
    records = Records.of([(0, 0, NOW, as_bytes(line["key"]), as_bytes(line["value"])) for line in lines])
    return Result(records, replace(MAPPING, **paths))


def said(result):
    return [(event["item"], event["worker"], event.get("label")) for event in result.ratings]


def standing(result):
    """The latest `ts` wins, and then the later arrival."""
    latest = {(e["item"], e["worker"]): e.get("label") for e in sorted(result.ratings, key=lambda e: e["ts"])}
    return {vote: label for vote, label in latest.items() if label}


@pytest.mark.parametrize(
    ("prefix", "wrapped"),
    [("", False), ("after.", False), ("", True), ("after.", True), ("payload.after.", True)],
)
def test_a_rows_life(prefix, wrapped):
    corrected = ROW | {"score": 5}
    changes = [change("c", None, ROW), change("u", ROW, corrected), change("d", corrected)]
    changes = [{"schema": {"type": "struct"}, "payload": each} if wrapped else each for each in changes]
    result = Result([*changes, None], Mapping(*(prefix + name for name in ("task", "usr", "score"))))
    assert result.ratings == [rating("a", "w", "4", AT), rating("a", "w", "5", AT), retraction("a", "w", AT)]
    assert not result.reasons


def test_the_products_own_columns_need_no_mapping():
    row = {"item": "a", "worker": "w", "label": 4}
    result = Result([change("r", None, row), change("d", row), None], Mapping())
    assert result.ratings == [rating("a", "w", "4", AT), retraction("a", "w", AT)]
    assert not result.reasons


def test_an_unnamed_rater_is_known_by_the_rows_key():
    changes = [change("c", None, ROW), change("d", ROW)]
    vote, taken_back = Result(changes, replace(MAPPING, worker="none"), key=b'{"id":1}').ratings
    assert taken_back == retraction("a", vote["worker"], AT)


def test_a_column_hides_no_part_of_the_envelope():
    result = recorded("bare.whole", [0], worker="source", where=("source.table=whole",))
    assert said(result) == [("17", "web", "4")]
    row = {"task": "a", "usr": "w", "payload": '{"score": 4}', "source": "web", "op": "u", "after": 1}
    flat = {"schema": None, "payload": row | {"__deleted": "false"}}
    result = Result([change("c", None, row), flat], replace(MAPPING, label="payload.score"))
    assert said(result) == [("a", "w", "4")] * 2


class TestUpdates:
    @pytest.mark.parametrize("new", [{"score": None}, {"usr": "v"}, {"id": 2}])
    def test_one_retracts_the_vote_that_it_ends(self, new):
        result = Result([change("u", ROW, ROW | new)], replace(MAPPING, where=("id=1",)))
        assert result.ratings[-1] == retraction("a", "w", AT)
        assert len(result.ratings) == 1 + ("usr" in new)

    @pytest.mark.parametrize("old", [None, {"id": 1, "task": "", "usr": "", "score": 0}])
    def test_with_no_old_row(self, old):
        changes = [change("u", old, ROW | {"score": score}) for score in (5, None)]
        assert Result(changes, MAPPING).ratings == [rating("a", "w", "5", AT), retraction("a", "w", AT)]

    def test_one_that_where_now_leaves_out_retracts_if_the_key_is_the_vote(self):
        changes = [change("u", None, ROW | {"kind": "y"})]
        assert said(Result(changes, replace(MAPPING, where=("kind=x",)), key=VOTE_KEY)) == [("a", "w", None)]

    @pytest.mark.parametrize("topic", ["bare.whole", "flat.whole"])
    def test_one_to_null_retracts(self, topic):
        assert said(recorded(topic, [3])) == [("17", "ann", None)]

    @pytest.mark.parametrize("marks", [{"__op": "u"}, {"__deleted": "false"}])
    def test_so_does_one_whose_answer_was_within_the_column(self, marks):
        result = Result([ROW | {"score": None} | marks], replace(MAPPING, label="score.tone"))
        assert said(result) == [("a", "w", None)] and not result.reasons

    @pytest.mark.parametrize("topic", ["bare.toast", "flat.toast"])
    @pytest.mark.parametrize("label", ["result.score", "txt", "arr[0]"])
    def test_a_value_that_is_left_out_is_neither_an_answer_nor_a_blank(self, topic, label):
        result = recorded(topic, [1], label=label)
        assert result.reasons == ["unavailable_value"] and not result.events
        assert "REPLICA IDENTITY FULL" in result.details[0]

    def test_it_spoils_only_its_own_question(self):
        result = recorded("bare.toast", [1], label="result.score,note")
        assert list(result.events) == ["ratings.note"] and result.reasons == ["unavailable_value"]

    @pytest.mark.parametrize("new", [{"score": "{broken"}, {"score": "own placeholder"}, {"usr": 1.5}, None])
    @pytest.mark.parametrize("is_whole", [True, False])
    def test_a_row_that_cannot_be_read_retracts_nothing(self, new, is_whole):
        old = ROW | {"score": '{"tone": 4}'}
        result = Result(
            [change("u", old if is_whole else None, new and old | new)], replace(MAPPING, label="score.tone")
        )
        assert len(result.reasons) == 1 and not result.events


class TestDeletes:
    @pytest.mark.parametrize("topic", ["bare.plain", "flat.plain", "bare.plainint", "schema.dflt"])
    @pytest.mark.parametrize("paths", [{}, {"worker": "none"}, {"time": "at"}])
    def test_values_that_were_not_logged_name_no_vote(self, topic, paths):
        result = recorded(topic, [-1], **paths)
        assert result.reasons == ["incomplete_delete"] and not result.events
        assert "REPLICA IDENTITY FULL" in result.details[0]

    def test_nor_do_they_pass_for_a_row_that_is_left_out(self):
        assert said(recorded("bare.keyed", [-1], where=("score=4",))) == [("0", "3", None)]

    @pytest.mark.parametrize("where", ["source.table=other", "task=1"])
    def test_but_the_envelope_and_the_key_can_leave_it_out(self, where):
        result = recorded("bare.keyed", [-1], where=("score=4", where))
        assert not result.events and not result.reasons

    def test_so_can_what_flattening_adds(self):
        old = {"task": "a", "usr": "w", "score": 0, "__deleted": "true"}
        changes = [old | {"__table": table} for table in ("other", "votes")]
        result = Result(changes, replace(MAPPING, where=("__table=votes", "score=4")), key=VOTE_KEY)
        assert said(result) == [("a", "w", None)] and not result.reasons

    @pytest.mark.parametrize(
        ("kind", "paths"),
        [
            ("x", {"where": ("kind=x",)}),
            (0, {"where": ("kind=0",)}),
            ("y", {"where": ("kind=x",)}),
            ("x", {"question": "kind"}),
        ],
    )
    def test_a_whole_row_whose_answer_is_zero_is_retracted(self, kind, paths):
        old = {"task": "a", "usr": "w", "score": 0, "kind": kind}
        result = Result([change("d", old)], replace(MAPPING, **paths), key=VOTE_KEY)
        assert list(result.events.values()) == [[retraction("a", "w", AT)]] and not result.reasons

    @pytest.mark.parametrize(
        ("kind", "paths", "key"),
        [
            (0, {"question": "kind"}, VOTE_KEY),
            (0, {"where": ("kind=0",)}, b'{"task":"a","usr":"w","round":1}'),
        ],
    )
    def test_but_not_if_a_made_up_value_could_miss_the_vote_or_hit_another_rows(self, kind, paths, key):
        old = {"task": "a", "usr": "w", "round": 0, "score": 0, "kind": kind}
        result = Result([change("d", old)], replace(MAPPING, **paths), key=key)
        assert result.reasons == ["incomplete_delete"] and not result.events

    @pytest.mark.parametrize(("kind", "events"), [("x", [("a", "w", None)]), ("y", [])])
    def test_mysqls_rows_are_always_whole(self, kind, events):
        deleted = change("d", {"task": "a", "usr": "w", "round": 0, "score": 0, "kind": kind})
        deleted["source"]["connector"] = "mysql"
        result = Result(
            [deleted], replace(MAPPING, where=("kind=x",)), key=b'{"task":"a","usr":"w","round":0}'
        )
        assert said(result) == events and not result.reasons

    def test_a_zero_is_an_id_in_the_key_or_in_a_whole_row(self):
        assert said(recorded("bare.keyed")) == [("0", "3", "4"), ("0", "3", None)]
        assert said(Result([change("d", ROW | {"task": 0})], MAPPING, key=b'{"id":1}')) == [("0", "w", None)]

    def test_one_has_the_time_of_its_vote_if_that_was_logged_and_otherwise_its_own(self):
        for old, ts in ((ROW, 1_600_000_000_000), (ROW | {"score": 0, "at": 0}, AT)):
            result = Result([change("d", old)], replace(MAPPING, time="at"))
            assert result.ratings == [retraction("a", "w", ts)]

    @pytest.mark.parametrize("answers", [{}, {"tone": 0, "pace": None}])
    def test_one_by_primary_key_reaches_every_question(self, answers):
        result = Result(
            [change("d", {"task": "a", "usr": "w"} | answers)], replace(MAPPING, label="tone,pace")
        )
        assert result.events == {f"ratings.{name}": [retraction("a", "w", AT)] for name in ("tone", "pace")}

    def test_what_cannot_be_retracted_is_rejected(self):
        changes = [change("d", {"id": 1, "task": None, "usr": None, "score": None}), change("d"), change("t")]
        assert Result(changes, MAPPING).reasons == ["incomplete_delete", "incomplete_delete", "truncated"]

    @pytest.mark.parametrize("topic", ["bare.whole", "flat.whole"])
    @pytest.mark.parametrize("time", [None, "at"])
    def test_a_vote_outlives_a_change_of_primary_key(self, topic, time):
        for order in ([0, 1, 2], [2, 0, 1]):
            assert standing(recorded(topic, order, time=time)) == {("17", "ann"): "4"}

    def test_unless_the_new_key_names_another_vote(self):
        assert standing(recorded("bare.toast", [0, 2], label="note")) == {}

    @pytest.mark.parametrize(("key", "time"), [(VOTE_KEY, None), (b'{"id":1}', "at")])
    def test_it_needs_no_earlier_change_if_the_key_is_the_vote_or_the_vote_has_a_time(self, key, time):
        (vote,), (own,) = (
            Result([each], replace(MAPPING, time=time), key=key).ratings
            for each in (change("c", None, ROW), change("d", ROW))
        )
        assert own == retraction("a", "w", vote["ts"])


class TestRowsThatShareAVote:
    """Each row's changes are in a partition of their own, and the partitions are read in every order."""

    @staticmethod
    def outcomes(changes, mapping=MAPPING, has_key=True):
        ids = [(each["after"] or each["before"])["id"] for each in changes]
        for order in set(itertools.permutations(ids)):
            left = {n: [each for each, own in zip(changes, ids, strict=True) if own == n] for n in ids}
            keys = {n: as_bytes({"id": n}) if has_key else None for n in ids}
            records = Records.of([(n, 0, NOW, keys[n], as_bytes(left[n].pop(0))) for n in order])
            yield standing(Result(records, mapping))

    @pytest.mark.parametrize("time", [None, "at"])
    @pytest.mark.parametrize("times", [(0, 0, 0), (0, 9, 9), (0, 0, 9), (0, 9, 5), (0, 9, 0)])
    @pytest.mark.parametrize("is_deleted_too", [False, True])
    def test_a_delete_takes_back_only_its_own_rows_vote(self, time, times, is_deleted_too):
        other, (written, deleted, replaced) = ROW | {"id": 2, "score": 5}, (AT + ms for ms in times)
        changes = [change("c", None, ROW, written), change("d", ROW, None, deleted)]
        changes += [change("c", None, other, replaced)] + [change("d", other, None, AT + 9)] * is_deleted_too
        wanted = {} if is_deleted_too else {("a", "w"): "5"}
        assert all(found == wanted for found in self.outcomes(changes, replace(MAPPING, time=time)))

    @pytest.mark.parametrize("time", [None, "at"])
    @pytest.mark.parametrize("moved", [False, True])
    def test_when_the_newer_row_goes_the_older_one_s_vote_returns(self, time, moved):
        newer = ROW | {"id": 2, "score": 5, "at": AT}
        last = change("u", newer, newer | {"usr": "v"}, AT + 9) if moved else change("d", newer, None, AT + 9)
        changes = [change("c", None, ROW), change("c", None, newer, AT + 5), last]
        wanted = {("a", "w"): "4"} | ({("a", "v"): "5"} if moved else {})
        assert list(self.outcomes(changes, replace(MAPPING, time=time))) == [wanted] * 3

    def test_an_update_with_no_old_row_ends_the_vote_that_the_row_held(self):
        changes = [change("c", None, ROW), change("u", None, ROW | {"usr": "v"}, AT + 9)]
        assert list(self.outcomes(changes)) == [{("a", "v"): "4"}]

    @pytest.mark.parametrize(("ops", "wanted"), [("cd", {}), ("dc", {("a", "w"): "4"})])
    def test_with_no_key_the_log_position_orders_the_changes_of_one_time(self, ops, wanted):
        rows = {"c": (None, ROW), "d": (ROW | {"id": 2}, None)}
        changes = [change(op, *rows[op], lsn=100 + n) for n, op in enumerate(ops)]
        assert list(self.outcomes(changes, has_key=False)) == [wanted] * 2

    def test_a_full_disk_says_what_to_do(self):
        (record,) = Records.of([(0, 0, NOW, b"key", b"")])
        with closing(RowIndex()) as index, pytest.raises(StreamraschError, match=r"disk is full.*TMPDIR"):
            index._db.execute("PRAGMA max_page_count = 4")
            for item in range(1000):
                index.put(record, ("", str(item), "w"), Holding("4", AT, AT, 0))


class TestLogicalTypes:
    @pytest.mark.parametrize("topic", ["schema.nums", "strings.nums"])
    def test_decimals_and_dates_are_read_and_a_bad_one_that_is_not_used_does_no_harm(self, topic):
        result = recorded(topic, [0], where=("score=4.5",))
        assert said(result) == [("17", "300", "4.5")] and not result.reasons

    @pytest.mark.parametrize("topic", ["schema.nums", "strings.nums"])
    def test_a_date_is_its_midnight(self, topic):
        assert recorded(topic, [0], time="d").ratings[0]["ts"] == 1_675_123_200_000

    def test_a_date_of_infinity_is_no_time(self):
        assert recorded("schema.nums", [0], time="far").reasons == ["bad_ts"]

    @pytest.mark.parametrize(
        ("paths", "setting"),
        [
            ({"item": "task"}, "decimal.handling.mode=string"),
            ({"worker": "usr"}, "decimal.handling.mode=string"),
            ({"label": "score"}, "decimal.handling.mode=string"),
            ({"where": ("score=4.5",)}, "decimal.handling.mode=string"),
            ({"time": "d"}, "time.precision.mode=isostring"),
        ],
    )
    def test_with_no_schema_they_are_rejected(self, paths, setting):
        result = recorded("bare.nums", [0, 1], **dict.fromkeys(("item", "worker", "label"), "id") | paths)
        assert result.reasons == ["needs_schema"] * 2 and not result.events
        assert setting in result.details[0]

    @pytest.mark.parametrize("text", ["anna", "VXNlcjoxMg==", "3q2+796tvu/erb7v3q2+7w=="])
    def test_but_other_text_is_not(self, text):
        assert said(Result([change("c", None, ROW | {"usr": text})], MAPPING)) == [("a", text, "4")]

    @pytest.mark.parametrize("first", [40_000, 8_000_000, 10**12])
    def test_numbers_of_three_or_six_bytes_are_known_by_their_column(self, first):
        changes = [change("c", None, ROW | {"task": as_numeric(first + n)}) for n in range(64)]
        result = Result(changes, MAPPING)
        assert result.reasons == ["needs_schema"] * 64 and not result.events

    @pytest.mark.parametrize(
        "ids",
        [
            ["anna", "AnnB", "AJxA", "aB3xK9pQ", "doc/1234", "00001234", "VXNlcjox"],
            ["a+b1", "anna", "bob"],
            ["aB3xK9pQ", "x7GhT2mW"],
            *([each] for each in ("anna", "Dave", "AnnB", "A001", "ITEM0017", "Item0017", "e3b0c442")),
        ],
    )
    def test_ids_that_could_be_base64_are_not(self, ids):
        result = Result([change("c", None, ROW | {"task": each}) for each in ids], MAPPING)
        assert said(result) == [(each, "w", "4") for each in ids]

    @pytest.mark.parametrize("number", [40_000, 2_000_000, 1_700_000_000_000, -1_001_234_567_890])
    def test_a_lone_number_waits_for_a_value_that_tells_or_for_the_flag(self, number):
        first = change("c", None, ROW | {"task": as_numeric(number)})
        with pytest.raises(Unavailable, match=r"decimal.handling.mode=string.*--no-numeric-columns"):
            Result([first], MAPPING)
        mended = change("c", None, ROW | {"task": number})
        for later in (
            change("c", None, ROW | {"task": str(number)}),
            {"schema": {"fields": []}, "payload": mended},
        ):
            result = Result([first, later], MAPPING)
            assert result.reasons == ["needs_schema"] and said(result) == [(str(number), "w", "4")]
        assert said(Result([first], MAPPING, no_numeric_columns=True)) == [(as_numeric(number), "w", "4")]

    @pytest.mark.parametrize("ms", [86_400_000, 10 * 86_400_000, 76_204_800_000, 1_675_123_200_000])
    @pytest.mark.parametrize(
        ("name", "ticks"),
        [("Date", 1 / 86_400_000), ("Timestamp", 1), ("MicroTimestamp", 10**3), ("NanoTimestamp", 10**6)],
    )
    def test_a_time_of_any_year_reaches_the_daemon_as_it_is(self, name, ticks, ms):
        fields = [{"field": "at", "name": f"io.debezium.time.{name}"}]
        schema = {"fields": [{"field": side, "fields": fields} for side in ("before", "after")]}
        row = ROW | {"at": round(ms * ticks)}
        changes = [{"schema": schema, "payload": each} for each in (change("c", None, row), change("d", row))]
        result = Result(changes, replace(MAPPING, time="at"))
        assert [parse_time(event["ts"]) for event in result.ratings] == [ms, ms]
