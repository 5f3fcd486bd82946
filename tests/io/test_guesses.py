"""What the reader says of a file that it cannot read, and where a guess may be wrong."""

import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamrasch.kafka.memory import MemoryCluster
from tests.io.samples import table

CASES = Path(__file__).with_name("cases")
VOTES = [(f"i{item}", who, 1 + item + (who == "cy")) for item in range(4) for who in ("ann", "bob", "cy")]
COUNTS = ["p0,8,1,0,0,0", "p1,0,0,0,2,8", "p2,0,2,5,4,0", "p3,2,4,6,0,0", "p4,0,0,1,7,1"]
CRITERIA = table(
    [(*vote[:2], name, vote[2] + step) for vote in VOTES for step, name in enumerate(["tone", "harm"])],
    ("item", "rater", "criterion", "score"),
)


def test_one_judge_of_three_writes_words(label):
    content = table([(item, who, f"[RESULT] {n}" if who == "cy" else n) for item, who, n in VOTES])
    assert label(content).refused("--pattern")
    assert label(content, "--pattern", r"(\d+)$").counts == {"read": 12, "used": 12}


def test_the_error_tells_of_a_file_for_each_rater(run):
    assert run("label", CASES / "doccano_ra.jsonl", CASES / "doccano_rb.jsonl").refused("--worker @file")


@pytest.mark.parametrize("spell", [str, lambda n: {"score": n}, lambda n: "good" if n > 2 else "bad"])
def test_a_map_of_raters_is_listed_with_a_star(label, spell):
    document = {item: {"text": {"q": item, "a": "x"}, "votes": {}} for item, _, _ in VOTES}
    for item, who, n in VOTES:
        document[item]["votes"][who] = spell(n)
    error = label(json.dumps(document)).err
    (path,) = re.findall(r"\w+\.\*[.\w]*", error)
    levels = ("--levels", "bad,good") if spell(1) == "bad" else ()
    assert label(json.dumps(document), "--label", path, *levels).counts == {"read": 12, "used": 12}


def test_potato_keeps_the_answer_under_a_changing_key(run):
    for item, who, n in VOTES:
        record = {"id": item, "text": "x", "label_annotations": {"polite": {f"scale_{n}": str(n)}}}
        with open(f"{who}.jsonl", "a") as file:
            print(json.dumps(record), file=file)
    command, path = ["label", "ann.jsonl", "bob.jsonl", "cy.jsonl"], "label_annotations.polite.*"
    assert run(*command).refused(path)
    assert run(*command, "--label", path, "--worker", "@file").counts == {"read": 12, "used": 12}


@pytest.fixture
def two_tasks():
    rows = [
        (who, who, "2024-02-14 10:00:00 UTC", json.dumps([{"task": t, "value": n} for t in "AB"]), item)
        for item, who, n in VOTES
    ]
    return table(rows, ("user_name", "user_id", "created_at", "annotations", "subject_ids"))


def test_prose_does_not_make_spaces_the_separator(label, two_tasks):
    assert label(two_tasks).refused("Its columns are: user_name, user_id", "annotations[].task")
    flags = "--item subject_ids --worker user_id --label annotations[].value --question annotations[].task"
    assert label(two_tasks, *flags.split()).counts == {"read": 24, "used": 24}


@pytest.mark.parametrize("n", [1, 2])
def test_headings_with_commas(label, n):
    headings = [f"How good, overall, is clip {at}?" for at in range(3)]
    form = table([("a@x.org", 1, 2, 3), ("b@x.org", 2, 3, 3)], ("Email Address", *headings))
    assert list(label(form, "--wide", "workers", "--label", ",".join(headings[:n])).rows) == headings[:n]


@pytest.mark.parametrize(
    "rows",
    [
        ["item,Awful,Poor,Fair,Good,Great", *COUNTS],
        ["item,c1,c2,c3,c4,c5,c_total", *(f"{row},{sum(map(int, row.split(',')[1:]))}" for row in COUNTS)],
        ["movie,5,4,3,2,1", *COUNTS],
    ],
)
def test_vote_counts_are_doubted_whatever_their_headings(label, rows):
    assert "--wide counts" in label("\n".join(rows)).err
    levels = "Awful,Poor,Fair,Good,Great" if "Awful" in rows[0] else "1..5"
    assert label("\n".join(rows), "--wide", "counts", "--levels", levels).counts["used"] == 51


def test_raters_who_use_zero_are_not_taken_for_counts(label):
    assert "Warning: the columns" not in label("item,a,b,c\np,0,0,1\nq,2,3,2\nr,1,1,0\ns,3,3,3\n").err


def test_send_warns_when_rows_replace_others(run, monkeypatch):
    monkeypatch.setattr("streamrasch.cli.send.connect", lambda settings: MemoryCluster())
    Path("two.csv").write_text(CRITERIA)
    assert run("send", "two.csv").refused("--question criterion")
    assert "of the ratings replace" in run("send", "two.csv", "--time", "none").err
    apart = run("send", "two.csv", "--question", "criterion")
    assert (apart.status, "Warning" in apart.err) == (0, False)


def test_an_exports_input_named_label_loses_to_the_answers(label):
    rows = [(at, who, item, 2, n) for at, (item, who, n) in enumerate(VOTES)]
    export = table(rows, ("annotation_id", "annotator", "id", "label", "stars"))
    assert re.search(r"label = stars\n.*taken for an input", label(export).err)
    assert "label = label" in label(export, "--label", "label", "--levels", "1..5").err


@pytest.mark.parametrize("each", ["", "[]"])
@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
def test_a_parallel_list_of_statuses(run, name, each):
    columns = {
        "id": ["a", "b"],
        "q.responses": [[1, 2], [3, 3]],
        "q.responses.users": [["ann", "bob"]] * 2,
        "q.responses.status": [["submitted", "discarded"]] * 2,
    }
    pq.write_table(pa.table(columns), "a.parquet")
    Path("a.csv").write_text(table(zip(*columns.values(), strict=True), list(columns)))
    command = ["label", name, "--label", f"q.responses{each}", "--worker", f"q.responses.users{each}"]
    where = re.search(r"--where '(.*)'", run(*command).err)[1]
    assert run(*command, "--where", where).counts == {"read": 4, "used": 2, "left out": 2}


@pytest.mark.parametrize("asked", ["Your name", "Comments"])
def test_a_form_with_no_email_and_two_answers_in_one_second(label, asked):
    rows = [("5/13/2024 14:00:10", "amy", 1, 3), ("5/13/2024 14:00:10", "ben", 2, 3)]
    form = table(rows, ("Timestamp", asked, "Clip 1", "Clip 2"))
    assert label(form).refused("--wide workers")
    result = label(form, "--wide", "workers")
    assert result.counts == {"read": 4, "used": 4}
    assert ("named by Your name" in result.err) == (asked == "Your name")


def test_qualtrics_own_columns_are_no_items(label):
    own = ("ResponseId", "RecordedDate", "RecipientLastName", "Q1_Page Submit", "SC0", "Q2_DO_1", "Q3_4_TEXT")
    rows = [(f"R_{n}", "2024-03-01", "", 12.3, 20, 1, "", n, 3) for n in (1, 2)]
    assert list(label(table(rows, (*own, "Q2_1", "Q2_2"))).rows) == ["Q2_1", "Q2_2"]


def test_levels_for_a_question_that_is_not_there(label):
    Path("job.toml").write_text('question = "criterion"\n[questions.Harm]\nlevels = "1..6"\n')
    assert "levels for Harm, but there is no such question" in label(CRITERIA, "--config", "job.toml").err


@pytest.mark.parametrize("levels", [[], ["--levels", "1..5"]])
def test_the_advice_for_one_questions_levels_names_its_section(label, levels):
    worded = re.sub(r"harm,(\d)", r"real harm,x\1", CRITERIA)
    assert label(worded, "--question", "criterion", *levels).refused('[questions."real harm"]')
