"""Paths, lists, filters and questions in files, and the warnings for what may be misread."""

import json
from collections import Counter
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamrasch.core.errors import Rejected
from streamrasch.core.scale import Scale
from streamrasch.io import ReadOptions, read_questions
from streamrasch.io.arrow import from_texts
from streamrasch.io.layouts.layout import MAX_VOTES
from streamrasch.io.times import TimeReader
from streamrasch.records import Mapping, Row, Skipped
from tests.io import samples
from tests.io.samples import SCALE, VOTES, crowd, json_lines, read_events, table
from tests.support import read_rows

BY_ITEM = {item: {w: x for i, w, x in VOTES if i == item} for item in "ab"}
LISTS = [{"id": i, "votes": [{"by": w, "value": x} for w, x in v.items()]} for i, v in BY_ITEM.items()]
IN_LIST = "--worker votes[].by --label votes[].value"
PAIRED = "--worker who --label said"
CHANGES = [{"op": "c", "after": {"task": i, "by": w, "stars": x}} for i, w, x in VOTES]
CRITERIA = table(
    [(i, w, q, x if q == "tone" else 6 - x) for i, w, x in VOTES for q in ("tone", "harm")],
    ("item", "worker", "criterion", "score"),
)


def paired(spell):
    return table(
        [(i, spell(list(v)), spell(list(v.values()))) for i, v in BY_ITEM.items()], ("id", "who", "said")
    )


SHAPES = {
    "lines": (json_lines(LISTS), IN_LIST),
    "array": (json.dumps(LISTS, indent=1), IN_LIST),
    "cells": (table([(r["id"], json.dumps(r["votes"])) for r in LISTS], ("id", "votes")), IN_LIST),
    "document": (
        json.dumps({"set": {"rows": LISTS}}),
        "--item set.rows[].id --worker set.rows[].votes[].by --label set.rows[].votes[].value",
    ),
    "maps": (json_lines({"id": i, "votes": v} for i, v in BY_ITEM.items()), "--label votes.*"),
    "keyed": (json.dumps({i: {"text": "same", "votes": v} for i, v in BY_ITEM.items()}), "--label votes.*"),
    "json lists": (paired(json.dumps), PAIRED),
    "printed lists": (paired(repr), PAIRED),
    "joined": (paired(lambda values: ",".join(map(str, values))), PAIRED),
    "changes": (
        json_lines([{"op": "d", "after": None}, *CHANGES]),
        "--item after.task --worker after.by --label after.stars --where op!=d",
    ),
    "captions": (table([(i, w, f"{x} - So so") for i, w, x in VOTES]), ""),
    "dummies": (
        table(
            [(i, w, *(int(x == k) for k in range(1, 6))) for i, w, x in VOTES],
            ("item", "worker", *(f"tone_{k}" for k in range(1, 6))),
        ),
        "--label tone",
    ),
    "filter": (CRITERIA, "--where criterion=tone"),
    "wide filter": ("item,part,w1,w2\na,1,2,2\na,2,3,3\nb,1,5,4\n", "--where part=1"),
    "form": ("Timestamp,Username,a,b\n1/13/2024 10:00,w1,2,5\n1/13/2024 11:00,w2,2,4\n", ""),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_gives_the_long_tables_labels(label, name):
    content, flags = SHAPES[name]
    result = label(content, *SCALE, *flags.split())
    assert result.rows == label(table(VOTES), *SCALE).rows
    assert "rejected" not in result.counts
    assert "Warning: this crowd" in result.err or "Warning" not in result.err


@pytest.mark.parametrize(
    ("fields", "flags"),
    [
        ({"v": {"ann": {"x": 4}, "bob": {"x": 5}}}, {"label": "v.*.x"}),
        ({"by": "ann", "s": {"x": 1, "y": 2}}, {"worker": "by", "label": "s.*", "question": "s.*"}),
        (
            {"x": [{"by": "ann", "n": 1}], "y": [{"by": "bob", "n": 2}]},
            {"worker": "x[].by", "label": "x[].n,y[].n"},
        ),
        ({"who": "ann,bob", "label": "4,5"}, {"item": "item,kind", "worker": "who"}),
    ],
)
def test_a_file_and_a_topic_give_the_same_ratings(tmp_path, fields, flags):
    records = [{"item": item, "kind": "vote"} | fields for item in "ab"]
    (path := tmp_path / "r.jsonl").write_text(json_lines(records))
    from_file = [
        (question, item, worker, ratings.scale.names[code])
        for question, ratings in read_questions([path], Scale("1..5"), ReadOptions(**flags)).items()
        for events in ratings
        for item, worker, code in zip(events.item.texts(), events.worker.texts(), events.answer, strict=True)
    ]
    assert len(from_file) == 4
    assert sorted(from_file) == sorted(row[:4] for record in records for row in Mapping(**flags).rows(record))


def test_a_filter_hides_a_faulty_record_only_from_outside_its_lists(label):
    sound = {"item": "a", "kind": "vote", "by": ["ann", "bob"], "n": [1, 2], "ok": [True, False]}
    records = [sound, sound | {"n": [1]}, sound | {"n": [1], "kind": "ping"}]
    where = ("kind=vote", "ok[]=true")
    flags = ("--worker", "by[]", "--label", "n[]", "--where", where[0], "--where", where[1])
    counts = label(json_lines(records), *SCALE, *flags).counts
    assert counts == {"read": 4, "used": 1, "left out": 2, "rejected": 1}
    mapping = Mapping(worker="by[]", label="n[]", where=where)
    kinds = Counter(type(row) for record in records for row in mapping.rows(record))
    assert kinds == {Row: 1, Skipped: 2, Rejected: 1}


def test_nested_parquet(run, label):
    pq.write_table(pa.Table.from_pylist(LISTS), "votes.parquet")
    assert run("label", "votes.parquet", *SCALE, *IN_LIST.split()).rows == label(table(VOTES), *SCALE).rows


def test_faults_cost_only_their_own_row(label):
    result = label(paired(json.dumps) + 'c,"[""w1""]","[1, 2]"\nd,[],[]\n', *PAIRED.split())
    assert result.counts == {"read": 6, "used": 4, "blank": 1, "rejected": 1}
    assert "uneven_lists (line 4)" in result.err
    uneven = paired(json.dumps) + 'c,"[""w1""]","[1, 2]"\n'
    assert label(uneven, *PAIRED.split(), "--time", "id.at").refused("nothing at the path 'id.at'")
    assert label(json_lines(LISTS), *IN_LIST.split(), "--item", "id.x").refused("'id.x'", "votes[].value")


def test_commas_in_names_and_decimals_are_no_lists(label):
    rows = [(i, f"{w},Ann", f"{x},0" if x > 2 else x) for i, w, x in VOTES]
    assert label(table(rows), *SCALE).counts == {"read": 4, "used": 4}
    assert label(table(rows), *SCALE, "--worker", "none").counts == {"read": 4, "used": 4}


def test_pairs_of_workers_show_that_a_comma_separates_unnamed_ratings(label):
    content = table([("a", "w1,w2", "4,5"), ("b", "w1,w2", "1,2")])
    assert label(content, *SCALE, "--worker", "none").counts == {"read": 4, "used": 4}


def test_unnamed_ratings_do_not_depend_on_their_order_or_layout(label):
    rows, truth = crowd()
    lists = {item: [x for i, _, x in rows if i == item] for item in truth}
    flags = (*SCALE, "--worker", "none")
    given = label(json_lines({"id": i, "ratings": v} for i, v in lists.items()), *flags)
    counted = table([(i, *map(v.count, range(1, 6))) for i, v in lists.items()], ("item", *range(1, 6)))
    for other in (label(counted, "--wide", "counts"), label(table(rows), *flags)):
        assert all(other.probs(item) == pytest.approx(given.probs(item), abs=0.02) for item in truth)
    assert sum(given.rows[item]["label"] == str(level) for item, level in truth.items()) >= 54


def test_unnamed_files_add_up_and_a_repeat_does_not(run):
    for name in ("one.csv", "two.csv"):
        Path(name).write_text(table(VOTES))
    result = run("label", "one.csv", "two.csv", "one.csv", "--worker", "none")
    assert result.counts == {"read": 12, "used": 8, "repeated": 4}


@pytest.mark.parametrize(("cell", "cause"), [("0.5", "not a number of votes"), (MAX_VOTES, "the limit")])
def test_bad_counts(label, cell, cause):
    assert label(f"item,1,2\na,1,{cell}\n", "--wide", "counts").refused(cause)


def test_each_question_is_fitted_alone_with_its_own_levels_and_gold(label):
    Path("job.toml").write_text('question = "criterion"\nlevels = "1..5"\n[questions.harm]\nlevels = "1..4"')
    Path("gold.csv").write_text("question,item,label\nharm,a,1\ntone,b,\n")
    assert label(CRITERIA, "--config", "job.toml", "--gold", "gold.csv", "--out", "out.csv").status == 0
    rows = read_rows(Path("out.csv"))
    assert next(iter(rows[0])) == "question"
    assert [row["status"] == "gold" for row in rows] == [False, False, True, False]
    assert [row["p_5"] for row in rows[2:]] == ["", ""]
    assert rows[:2] == [{"question": "tone"} | row for row in label(table(VOTES), *SCALE).rows.values()]


def test_one_question_on_the_wrong_scale_is_not_hidden_by_the_others(label):
    content = CRITERIA + "".join(f"{item},w1,why,because\n" for item in "abc")
    assert label(content, *SCALE, "--question", "criterion").refused("3 of 3 rows are bad")
    assert label(content, "--question", "criterion").refused("the question 'why'")


@pytest.mark.parametrize(
    "truth", ["question,item,label\ntone,a,2\nharm,b,1\n", "item,tone,harm\na,2,\nb,,1\n"]
)
def test_evaluate_scores_each_question(run, truth):
    rows = [(i, w, x, 6 - x) for i, w, x in VOTES]
    Path("r.csv").write_text(table(rows, ("item", "worker", "tone", "harm")))
    Path("t.csv").write_text(truth)
    result = run("evaluate", "r.csv", "--label", "tone,harm", "--truth", "t.csv", "--out", "s.csv")
    assert result.out.count("Scored 1 items") == 2, result.err
    scores = [row for row in read_rows(Path("s.csv")) if row["method"] == "majority vote"]
    assert [(row["question"], float(row["error"])) for row in scores] == [("tone", 0), ("harm", 0.5)]


def test_an_extra_path_is_kept_for_each_item(tmp_path):
    (path := tmp_path / "r.jsonl").write_text(
        json_lines(r | {"meta": {"system": r["id"] * 2}} for r in LISTS)
    )
    options = ReadOptions(worker="votes[].by", label="votes[].value", by="meta.system")
    (ratings,) = read_questions([path], None, options).values()
    assert sum(map(len, ratings)) == 4
    assert ratings.groups == {"a": "aa", "b": "bb"}


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        (table([*VOTES, ("a", "w3", 3), ("b", "w3", 9)]), (), "--missing 9"),
        (table([*VOTES, ("a", "bot", "Score 2"), ("b", "bot", "Score 4")]), SCALE, "'bot' (2 of 2)"),
        ("item,rater1,rater2,words\na,1,2,4\nb,3,3,2\n", (), "unlike the others: words"),
        ("id,a,b\n1,1,2\n2,3,3\n", (), "--wide workers"),
        ("item,worker,label,status\na,w1,1,done\na,w2,2,skipped\n", (), "--where 'status!=skipped'"),
        (CRITERIA, (*SCALE, "--where", "criterion=Tone"), "include: tone, harm"),
        ("_unit_id,_worker_id,label,tone\na,1,1,2\na,2,1,3\nb,1,2,2\n", (), "These do vary: tone"),
    ],
)
def test_a_doubtful_guess_gets_a_warning(label, content, flags, words):
    result = label(content, *flags)
    assert result.status == 0, result.err
    assert any(words in line for line in result.err.splitlines() if "Warning" in line), result.err


@pytest.mark.parametrize("as_object", [False, True])
def test_label_studios_two_names_for_an_annotator_are_one(run, as_object):
    tasks = json.loads(samples.label_studio())
    rows = []
    for task in tasks:
        task["annotations"] = task["annotations"][:2]
        for number, annotation in enumerate(task["annotations"], 1):
            author = {"id": number, "email": f"{number}@x.org"}
            annotation |= {"id": len(rows), "completed_by": author if as_object else number}
            rows.append((task["id"], author["email"], len(rows), annotation["result"][0]["value"]["rating"]))
    Path("a.json").write_text(json.dumps(tasks))
    Path("a.csv").write_text(table(rows, ("id", "annotator", "annotation_id", "quality")))
    assert run("label", "a.csv", "a.json", *SCALE).counts == {"read": 8, "used": 4, "repeated": 4}


def test_ids_stay_text_in_a_workbook(label):
    ids = ["007", "=1+1", "1e5", "a<&>b", "{=1}", "http://x.org", "<r><t>x</r>"]
    assert label(table([(i, "w", 1) for i in ids]), *SCALE, "--out", "out.xlsx").status == 0
    header, *rows = openpyxl.load_workbook("out.xlsx").active.iter_rows()
    assert [(row[0].value, row[0].data_type) for row in rows] == [(i, "s") for i in ids]
    assert rows[0][[cell.value for cell in header].index("n_ratings")].value == 1


@pytest.mark.parametrize(
    ("cells", "meant", "warned"),
    [
        (["24-01-31", "24-02-01 10:05:07"], ["2024-01-31", "2024-02-01 10:05:07"], True),
        (["31-01-24", "01-02-24"], ["2024-01-31", "2024-02-01"], True),
        (["31/01/24", "01/02/24"], ["2024-01-31", "2024-02-01"], False),
        (["2024-01-31 10:05:00 -0500 EST"], ["2024-01-31 15:05:00"], False),
        (["2024-01-31 10:05:00 +0530 IST"], ["2024-01-31 04:35:00"], False),
    ],
)
def test_short_years_and_zones_after_offsets(cells, meant, warned):
    def read(cells, notes):
        return TimeReader("date", None, False, False, notes).read(from_texts(cells)).tolist()

    notes = []
    assert read(cells, notes) == read(meant, [])
    assert any("--dates year-first" in note for note in notes) == warned


def test_lists_are_unfolded_across_blocks(tmp_path):
    records = ({"id": n, "votes": [{"by": k, "value": k % 5} for k in range(70)]} for n in range(2000))
    (path := tmp_path / "r.jsonl").write_text(json_lines(records))
    ratings = read_events([path], None, ReadOptions(worker="votes[].by", label="votes[].value"))
    assert sum(map(len, ratings)) == ratings.summary.read == 140_000


def test_gold_for_several_questions_serves_a_run_of_one(label):
    Path("gold.csv").write_text("question,id,label\ntone,a,3\nharm,a,1\n")
    assert label(CRITERIA, "--where", "criterion=tone", "--gold", "gold.csv").rows["a"]["label"] == "3"
    assert label(CRITERIA, "--question", "criterion", "--gold", "gold.csv").out.count("gold") == 2


def test_a_path_beats_a_column_that_only_looks_like_it(label):
    records = [{"task": {"id": i}, "task_id": 0, "worker": w, "label": x} for i, w, x in VOTES]
    assert list(label(json_lines(records), "--item", "task.id").rows) == ["a", "b"]


def test_a_refusal_in_place_of_json_is_rejected(label):
    rows = [(i, w, json.dumps({"score": x})) for i, w, x in VOTES] + [("a", "w3", "Sorry"), ("b", "w3", "")]
    assert label(table(rows), "--label", "label.score").counts == {
        "read": 6,
        "used": 4,
        "blank": 1,
        "rejected": 1,
    }


def test_annotations_alone_do_not_make_label_studio(label):
    records = json_lines({"id": r["id"], "annotations": r["votes"]} for r in LISTS)
    assert label(records).refused("annotations[].by", "annotations[].value")


def test_lists_whose_rows_share_a_prompt_are_not_merged(label):
    records = json_lines({"prompt": "Hi", "reply": i, "ratings": [1, 2]} for i in "ab")
    assert label(records, "--worker", "none").refused("different items together", "--item reply")


def test_qualtrics_below_a_title(label):
    export = "My survey\n\n" + (Path(__file__).with_name("cases") / "qualtrics.csv").read_text()
    assert label(export).counts == {"read": 24, "used": 24}


def test_an_item_with_a_separator_does_not_split_its_answer(label):
    result = label(table([*VOTES, ("c;d", "w1", "1;2")]), *SCALE)
    assert result.counts == {"read": 5, "used": 4, "rejected": 1}


def test_a_short_empty_row_loses_no_votes(label):
    result = label("1,2,3,4\n2,2,3,4\n,\n1,1,3,4\n5,5,5,4\n", "--wide", "items")
    assert [row["n_ratings"] for row in result.rows.values()] == ["4"] * 4


@pytest.mark.parametrize("flag", ["none", "None"])
def test_a_column_named_none_is_a_worker(label, flag):
    result = label(table(VOTES, ("item", "none", "label")), *SCALE, "--worker", flag)
    assert result.rows == label(table(VOTES), *SCALE).rows
