"""Platform exports: small ones of each shape, and the real samples against independent counts."""

import csv
import json
from collections import Counter

import pytest

from tests.io import samples
from tests.io.samples import SCALE, VOTES, table
from tests.support import read_rows, shared

LEVELS = range(1, 6)
EXPORTS = {
    "mturk": samples.mturk(),
    "mturk one-hot": samples.mturk(
        [f"Answer.quality.{k}" for k in LEVELS], lambda x: [x == k for k in LEVELS]
    ),
    "mturk options": samples.mturk(
        [f"Answer.quality.option_{k}" for k in LEVELS], lambda x: [str(x == k).lower() for k in LEVELS]
    ),
    "mturk json": samples.mturk(
        ["Answer.taskAnswers"], lambda x: [json.dumps([{"quality": x, "why": "so"}])]
    ),
    "mturk json one-hot": samples.mturk(
        ["Answer.taskAnswers"], lambda x: [json.dumps([{"quality": {k: x == k for k in LEVELS}}])]
    ),
    "mturk json label": samples.mturk(
        ["Answer.taskAnswers"], lambda x: [json.dumps([{"quality": {"label": str(x)}}])]
    ),
    "toloka": samples.toloka(),
    "appen": samples.appen(),
    "label studio rejected": samples.label_studio(),
    "label studio cancelled": samples.label_studio({"was_cancelled": True, "result": []}),
    "label studio reviewed": samples.label_studio({"reviews": [{"accepted": False}]}),
    "label studio lines": samples.json_lines(json.loads(samples.label_studio())),
}


def per_item(result):
    return {item: int(row["n_ratings"]) for item, row in result.rows.items()}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_the_long_tables_labels(label, name):
    result = label(EXPORTS[name], *SCALE, "--label", "quality")
    assert result.counts == {"read": 5, "used": 4, "left out": 1}
    assert result.rows == label(table(VOTES), *SCALE).rows


@pytest.mark.parametrize("name", ["mturk one-hot", "toloka", "appen", "label studio rejected"])
def test_a_lone_question_needs_no_flag(label, name):
    assert label(EXPORTS[name], *SCALE).counts["used"] == 4


def test_several_questions_are_listed(label):
    assert label(EXPORTS["mturk"]).refused("several questions", "--label: quality, comment")
    assert label(EXPORTS["mturk json"], "--label", "qualty").refused("no question 'qualty'", "quality, why")
    assert label(EXPORTS["mturk"], "--label", "Answer.quality").counts["used"] == 4


def test_one_hot_options_give_the_whole_scale_and_two_ticks_are_rejected(label):
    assert "Levels: 1..5" in label(EXPORTS["mturk options"]).err
    named = ",".join(f"option_{k}" for k in LEVELS)
    assert label(EXPORTS["mturk options"], "--levels", named).rows["a"]["label"] == "option_2"
    twice = EXPORTS["mturk one-hot"].replace('"False","True"', '"True","True"', 1)
    assert label(twice, *SCALE).counts["rejected"] == 1


@pytest.mark.parametrize("cell", ['[{{"rating": {}}}]', '{{"choices": ["{}"]}}', "{}"])
def test_label_studio_csv(label, cell):
    rows = [(w, n, i, cell.format(x), "Hello") for n, (i, w, x) in enumerate(VOTES)]
    export = table(rows, ("annotator", "annotation_id", "id", "quality", "text"))
    assert label(export, *SCALE).rows == label(table(VOTES), *SCALE).rows


def test_real_crowdflower(run):
    path = shared("exports/crowdflower_likert.csv")
    result = run("label", path, "--item", "mr_id,team", "--label", "quality", "--levels", "1..6")
    assert result.counts == {"read": 914, "used": 914}
    assert per_item(result) == Counter(f"{row['mr_id']}|{row['team']}" for row in read_rows(path))
    assert run("label", path).refused("no item column", "mr_id", "--item")


def test_real_mace(run):
    path = shared("exports/mace_wide.csv")
    rows = list(csv.reader(path.read_text("utf-8").splitlines()))
    assert per_item(run("label", path)) == {str(n): sum(map(bool, row)) for n, row in enumerate(rows, 1)}
    turned = per_item(run("label", path, "--wide", "workers"))
    assert turned == {str(n): sum(map(bool, cells)) for n, cells in enumerate(zip(*rows, strict=True), 1)}


def test_real_mturk(run):
    path = shared("exports/mturk_onehot.csv")
    rows = read_rows(path)
    assert all([row[f"Answer.coherence_1.option_{k}"] for k in "1234"].count("True") == 1 for row in rows)
    assert per_item(run("label", path, "--label", "coherence_1")) == Counter(row["HITId"] for row in rows)
    assert run("label", path).refused("several questions", "coherence_1,", "usefulness_9")


def test_real_toloka(run):
    path = shared("exports/toloka.tsv")
    rows = list(csv.DictReader(path.read_text("utf-8").splitlines(), delimiter="\t"))
    votes = [
        (r["INPUT:id_left"], r["INPUT:id_right"], r["ASSIGNMENT:worker_id"])
        for r in rows
        if r["OUTPUT:result"]
    ]
    result = run("label", path, "--label", "result", "--levels", "no,yes")
    assert (result.counts["read"], result.counts["empty"]) == (len(rows), len(rows) - len(votes))
    assert per_item(result) == Counter(f"{left}|{right}" for left, right, _ in set(votes))


def test_real_label_studio(run):
    path = shared("exports/label_studio.json")
    actions = [a["last_action"] for task in json.loads(path.read_bytes()) for a in task["annotations"]]
    result = run("label", path, "--levels", "Airplane,Car")
    assert result.counts == {"read": len(actions), "left out": actions.count("rejected")}
    assert not result.rows
    assert "no rating is left" in result.err


def test_binned_years_give_the_labels_of_the_decades(run):
    binned = run("label", shared("data/age/years.csv"), "--bins", "10,20,30,40,50,60")
    assert binned.rows == run("label", shared("data/age/ratings.csv")).rows
    assert len(binned.rows) == 1002


WORDS = ("awful", "bad", "fair", "good", "great")


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize(
    ("buttons", "flags"),
    [
        ("12345", ["--label", "on", *SCALE]),
        (WORDS, ["--label", "on", "--levels", ",".join(WORDS)]),
        ([f"quality_{k}" for k in range(1, 6)], ["--label", "quality", *SCALE]),
    ],
)
def test_mturk_radio_buttons_with_a_name_each(label, buttons, flags, as_json):
    def ticks(level):
        return {name: {"on": k == level} for k, name in enumerate(buttons, 1)} | {"consent": {"on": True}}

    if as_json:
        export = samples.mturk(["Answer.taskAnswers"], lambda level: [json.dumps([ticks(level)])])
    else:
        columns = [f"Answer.{name}.on" for name in ticks(1)]
        export = samples.mturk(columns, lambda level: [tick["on"] for tick in ticks(level).values()])
    assert label(export, *flags).probs("b") == label(table(VOTES), *SCALE).probs("b")


def test_numbered_options_in_task_answers(label):
    def cells(level):
        return [json.dumps([{"quality": {f"option_{k}": k == level for k in LEVELS}}])]

    export = samples.mturk(["Answer.taskAnswers"], cells)
    assert label(export, *SCALE).rows == label(table(VOTES), *SCALE).rows


def test_tasks_that_nobody_has_done_are_blank_and_not_bad(label):
    rows = [(w, n, i, x) for n, (i, w, x) in enumerate(VOTES)] + [("", "", n, "") for n in range(9)]
    result = label(table(rows, ("annotator", "annotation_id", "id", "quality")), *SCALE)
    assert result.counts == {"read": 13, "used": 4, "blank": 9}
