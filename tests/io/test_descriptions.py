"""Tags, texts and predictions, from files to the engine and to the topic."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamrasch.core.ids import Ids
from streamrasch.io.formats import text
from streamrasch.job import Job
from streamrasch.kafka import reading
from streamrasch.kafka.memory import MemoryCluster
from streamrasch.messages.codec import unpack
from tests.io.samples import HEADER, SCALE, crowd, json_lines, table

ROWS, TRUTH = crowd(10, 3)
VOTES = {item: [(w, x) for i, w, x in ROWS if i == item] for item in TRUTH}
VERSION = {item: f"v{at % 2}" for at, item in enumerate(TRUTH)}
PREDICTED = {item: [0.6 if level == true else 0.1 for level in range(1, 6)] for item, true in TRUTH.items()}
P_HEADER = ("item", "p_1", "p_2", "p_3", "p_4", "p_5")
P_ROWS = [(item, *row) for item, row in PREDICTED.items()]
TWO_QUESTIONS = table([(*row, row[2]) for row in ROWS], ("item", "worker", "tone", "harm"))


def saved(question=""):
    """Each item's tags, text and prediction in the state."""
    (engine,) = Job.load(Path("state"))[question]
    items = engine.item_table()["item"]
    rows = np.array([engine.item_row(item) for item in items])
    columns = (
        engine.tags_of(rows),
        engine.texts_of(Ids.of(items)),
        engine.predictions_of(rows).astype(float).round(5).tolist(),
    )
    return [dict(zip(items, column, strict=True)) for column in columns]


@pytest.fixture
def send(run, monkeypatch):
    """Gives the result, and a function for the `describe` events on a topic."""
    cluster = MemoryCluster()
    monkeypatch.setattr("streamrasch.cli.send.connect", lambda settings: cluster)

    def described(topic="ratings"):
        records = (one for batch in reading.read_topic(cluster, topic, follow=False) for one in batch)
        events = [unpack(record.value, "msgpack") for record in records]
        return [
            {k: v for k, v in e.items() if k not in ("op", "ts")} for e in events if e.get("op") == "describe"
        ]

    return lambda *args: (run("send", *args), described)


LAYOUTS = {
    "long": (
        table([(*row, VERSION[row[0]], f"On {row[0]}") for row in ROWS], (*HEADER, "model", "answer")),
        "",
    ),
    "named like the item": (
        table(
            [(*r, VERSION[r[0]], f"On {r[0]}") for r in ROWS], ("id", "judge", "score", "model", "question")
        ),
        "--text question",
    ),
    "wide": (
        table(
            [(i, VERSION[i], f"On {i}", *(x for _, x in v)) for i, v in VOTES.items()],
            ("item", "model", "answer", "w0", "w1", "w2"),
        ),
        "",
    ),
    "nested": (
        json_lines(
            {"id": i, "meta": {"model": VERSION[i]}, "answer": f"On {i}", "votes": dict(v)}
            for i, v in VOTES.items()
        ),
        "--label votes.* --tag meta.model",
    ),
    "slots": (
        table(
            [
                (w, a, b, f"On {a}", f"On {b}", VERSION[a], x, dict(VOTES[b])[w])
                for a, b in (("i0", "i2"), ("i4", "i6"), ("i1", "i3"), ("i5", "i7"))
                for w, x in VOTES[a]
            ]
            + [(w, i, "", f"On {i}", "", VERSION[i], x, "") for i in ("i8", "i9") for w, x in VOTES[i]],
            ("worker", "a", "b", "text_a", "text_b", "model", "x", "y"),
        ),
        "--item a,b --label x,y --text text_a,text_b --slots",
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_columns_describe_the_items_and_leave_the_labels_alone(label, name):
    content, flags = LAYOUTS[name]
    flags += " --tag model" * ("--tag" not in flags) + " --text answer" * ("--text" not in flags)
    result = label(content, *flags.split(), "--state", "state")
    assert result.counts["used"] == len(ROWS)
    assert "Warning" not in result.err.partition("Rows:")[0]
    tags, texts, _ = saved()
    assert tags == {item: {"model": version} for item, version in VERSION.items()}
    assert texts == {item: f"On {item}" for item in TRUTH}
    if name != "slots":
        assert result.out == label(table(ROWS)).out


def test_a_chat_stays_readable_and_a_whole_number_is_one_tag(label):
    chat = [{"role": "user", "content": "日本語"}, {"role": "bot", "content": "café"}]
    rows = [{"item": "a", "worker": w, "label": w, "v": v, "chat": chat} for w, v in ((1, 2), (2, 2.0))]
    assert label(json_lines(rows), "--tag", "v", "--text", "chat", "--state", "state").status == 0
    assert saved()[:2] == [{"a": {"v": "2"}}, {"a": json.dumps(chat, ensure_ascii=False)}]


def test_a_tag_of_small_numbers_is_no_rater_and_a_text_may_name_its_item(label):
    rows = [(f"On {i}", int(i[1:]) % 3, *(x for _, x in v)) for i, v in VOTES.items()]
    result = label(table(rows, ("text", "arm", "ann", "bob", "cy")), "--tag", "arm", "--text", "text")
    assert (result.counts["used"], list(result.rows)) == (len(ROWS), [f"On {item}" for item in TRUTH])


def test_each_question_gets_each_text_once(send, monkeypatch):
    rows = [(i, w, x, x, VERSION[i], "Why?", f"On {i}") for i, w, x in sorted(ROWS, key=lambda row: row[1])]
    Path("r.csv").write_text(table(rows, ("item", "worker", "tone", "harm", "version", "prompt", "reply")))
    Path("job.toml").write_text('label = ["tone", "harm"]\ntag = "version"\ntext = ["prompt", "reply"]\n')
    monkeypatch.setattr(text, "BLOCK_CHARS", 200)
    _, described = send("r.csv", "--config", "job.toml")
    expected = [{"item": i, "tags": {"version": VERSION[i]}, "text": f"Why?\n\nOn {i}"} for i in TRUTH]
    for topic in ("ratings.tone", "ratings.harm"):
        assert sorted(described(topic), key=lambda event: event["item"]) == expected


def test_items_that_await_a_rating_are_described(send):
    Path("items.csv").write_text("item,lang,body\na,en,Hello\n")
    result, described = send("--items", "items.csv", "--tag", "lang", "--text", "body")
    assert "Sent 2 events" in result.err
    assert described() == [{"item": "a", "tags": {"lang": "en"}, "text": "Hello"}]


def test_an_item_with_two_values_for_a_tag_stops_the_file(label):
    content = table([(*row, row[1]) for row in ROWS], (*HEADER, "arm"))
    assert label(content, "--tag", "arm").refused("'i0' has both 'w0' and 'w1' for --tag arm")
    assert label(content, "--tag", "nothing").refused("no column 'nothing' for --tag")


def test_a_text_past_the_limit_costs_no_rating_and_no_tag(label):
    content = table(
        [(*row, "v1", "x" * (20_000 if row[0] == "i3" else 1)) for row in ROWS], (*HEADER, "v", "body")
    )
    result = label(content, "--tag", "v", "--text", "body", "--state", "state")
    assert result.counts == {"read": len(ROWS), "used": len(ROWS)}
    assert "bad_text; their ratings count. For the item 'i3', the text is 20000 bytes" in result.err
    tags, texts, _ = saved()
    assert (tags["i3"], texts["i3"], texts["i4"]) == ({"v": "v1"}, None, "x")


def test_describe_events_in_a_file(label, send):
    ratings = [dict(zip(HEADER, row, strict=True)) | {"arm": "a"} for row in ROWS]
    given = {"item": "i0", "tags": {"v": "3"}, "text": "Hello", "prediction": PREDICTED["i0"]}
    events = [
        *ratings,
        {"op": "describe", **given},
        {"op": "describe", "item": "i1", "prediction": [0.5, 0.5]},
        {"op": "describe", "item": "i1", "tags": ["v"]},
        {"op": "forget", "item": "i2"},
        ratings[6],
    ]
    result = label(json_lines(events), "--tag", "arm", "--state", "state", name="e.jsonl")
    assert result.counts == {"read": 35, "used": 31, "other events": 2, "rejected": 2}
    assert "bad_prediction (line 32): a prediction must list 5" in result.err
    tags, texts, predictions = saved()
    assert (tags["i0"], texts["i0"], predictions["i0"]) == ({"v": "3"}, "Hello", PREDICTED["i0"])
    assert tags["i1"] == tags["i2"] == {"arm": "a"}
    Path("only.jsonl").write_text(
        json_lines([{"op": "describe", **given}, {"op": "describe", "item": "b", "text": None}])
    )
    assert sorted(send("only.jsonl")[1](), key=len) == [{"item": "b", "text": None}, given]


def test_a_prediction_in_an_event_must_name_its_question(label):
    events = [dict(zip(HEADER, row, strict=True), q=q) for q in ("tone", "harm") for row in ROWS] + [
        {"op": "describe", "item": "i0", "tags": {"v": "1"}},
        {"op": "describe", "item": "i0", "prediction": PREDICTED["i0"], "q": "tone"},
        {"op": "describe", "item": "i0", "prediction": PREDICTED["i1"]},
    ]
    assert (
        "does not say which question" in label(json_lines(events), "--question", "q", "--state", "state").err
    )
    assert [[own["i0"] for own in saved(q)[::2]] for q in ("tone", "harm")] == [
        [{"v": "1"}, PREDICTED["i0"]],
        [{"v": "1"}, [0] * 5],
    ]


@pytest.mark.parametrize("source", ["r.jsonl --label votes.* --tag meta.model", "e.jsonl"])
def test_by_takes_a_tag(run, source):
    Path("r.jsonl").write_text(LAYOUTS["nested"][0])
    describes = [{"op": "describe", "item": item, "tags": {"model": v}} for item, v in VERSION.items()]
    Path("e.jsonl").write_text(json_lines([*describes, *(dict(zip(HEADER, r, strict=True)) for r in ROWS)]))
    flags = (*source.split(), "--by", "model")
    assert set(run("estimate", *flags).rows) == {"v0", "v1"}
    assert {VERSION[item] for item in run("review", *flags, "--group", "v1").rows} == {"v1"}
    assert run("report", *flags).status == 0 and "v1" in Path("report.html").read_text()
    assert run("estimate", *source.split(), "--by", "nothing").refused("nothing")


def test_the_review_list_has_the_texts_and_is_still_a_gold_file(run):
    texts = {item: f'On "{item}";\n1,2;3\t4' for item in TRUTH}
    Path("r.csv").write_text(table([(*row, texts[row[0]]) for row in ROWS], (*HEADER, "reply")))
    assert run("review", "r.csv", "--text", "reply", "--out", "gold.csv").status == 0
    sheet = pd.read_csv("gold.csv")
    assert dict(zip(sheet["item"], sheet["text"], strict=True)) == texts
    sheet.assign(label=2).to_csv("gold.csv", index=False)
    assert [row["label"] for row in run("label", "r.csv", "--gold", "gold.csv").rows.values()] == ["2"] * 10


def test_predictions_reach_the_review_list_from_files_and_from_a_state(run):
    rows, truth = crowd(200, 2, noise=1.0)
    Path("r.csv").write_text(table(rows))
    Path("p.csv").write_text(
        table([(i, *(0.05 + (k == x) for k in range(1, 6))) for i, x in truth.items()], P_HEADER)
    )
    assert run("label", "r.csv", "--state", "state").status == 0
    for source in (["r.csv"], ["--state", "state"]):
        command = ("review", *source, "--sample", "picked")
        assert run(*command, "--predictions", "p.csv").rows != run(*command).rows


def frame():
    return pd.DataFrame(P_ROWS, columns=P_HEADER)


SAVED = {
    "plain": lambda: table(P_ROWS, P_HEADER),
    "semicolons and decimal commas": lambda: frame().to_csv(sep=";", decimal=",", index=False),
    "capitals, in another order": lambda: frame().iloc[:, ::-1].rename(columns=str.upper).to_csv(sep="\t"),
    "an index with no name": lambda: frame().set_index("item").rename_axis(None).to_csv(),
    "percentages": lambda: table([(i, *(f"{p:.0%}" for p in row)) for i, row in PREDICTED.items()], P_HEADER),
    "a row of totals": lambda: table([*P_ROWS, ("Total", 2, 2, 2, 2, 2)], P_HEADER),
    "json lines": lambda: frame().to_json(orient="records", lines=True),
    "parquet": lambda: frame().to_parquet(),
    "a workbook": lambda: (frame().to_excel(file := io.BytesIO(), index=False), file.getvalue())[1],
    "empty rows and other columns": lambda: table(
        [(), *((r[0], 3, *r[1:], 0.2, "done") for r in P_ROWS), [""] * 9, ["x"] + [""] * 8],
        ("item", "label", *P_HEADER[1:], "p_off_scale", "status"),
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_predictions_as_people_save_them(label, name):
    content = SAVED[name]()
    Path("p").write_bytes(content.encode() if isinstance(content, str) else content)
    result = label(table(ROWS), "--predictions", "p", "--state", "state")
    assert result.status == 0 and "rejected," not in result.err.replace("0 rejected", ""), result.err
    assert saved()[2] == PREDICTED


def test_labels_own_output_is_a_table_of_predictions(run):
    rows = [(f"@{i}", w, x, ["no", "yes"][x > 3]) for i, w, x in ROWS]
    Path("r.csv").write_text(table(rows, ("item", "worker", "tone", "harm")))
    Path("job.toml").write_text('label = "tone,harm"\n[questions.harm]\nlevels = "no,yes"\n')
    command = ("label", "r.csv", "--config", "job.toml")
    assert (
        run(*command, "--out", "p.csv").status
        == run(*command, "--predictions", "p.csv", "--state", "state").status
        == 0
    )
    written = pd.read_csv("p.csv").query("question == 'harm'")[["p_no", "p_yes"]].to_numpy()
    assert np.allclose(list(saved("harm")[2].values()), written / written.sum(axis=1)[:, None], atol=1e-4)
    assert run(*command, "--predictions", "p.csv", "--out", "p.csv").refused("named twice")


@pytest.mark.parametrize(
    "cells", ["-0.1,0.5,0.2,0.2,0.2", "0,0,0,0,0", "inf,0,0,0,0", "high,0,0,0,0", ",1,0,0,0"]
)
def test_a_row_that_is_no_set_of_probabilities_is_rejected(label, cells):
    Path("p.csv").write_text(table(P_ROWS[1:], P_HEADER) + f"i0,{cells}\n")
    assert (
        "1 rejected, bad_prediction (line 11)"
        in label(table(ROWS), "--predictions", "p.csv", "--state", "state").err
    )
    assert saved()[2] == PREDICTED | {"i0": [0] * 5}


@pytest.mark.parametrize(
    ("ratings", "predictions", "flags", "cause"),
    [
        (table(ROWS), "item,p_1,p_2\ni0,0.5,0.5\n", "", "It has those for 1, 2. --levels"),
        (table(ROWS), "item,p_0,p_1,p_2,p_3,p_4\ni0,1,0,0,0,0\n", "", "the levels (1..5), and for no other"),
        (table(ROWS), "item,low,high\ni0,0.5,0.5\n", "", "It has those for none"),
        (table(ROWS), table(P_ROWS, P_HEADER), "--model rasch", "takes no predictions"),
        (TWO_QUESTIONS, table(P_ROWS, P_HEADER), "--label tone,harm", "needs a question column"),
        (
            table(ROWS),
            table([(*r, r[0]) for r in P_ROWS], (*P_HEADER, "question")),
            "",
            "the job has one question",
        ),
    ],
    ids=range(6),
)
def test_predictions_that_do_not_fit_are_refused(label, ratings, predictions, flags, cause):
    Path("p.csv").write_text(predictions)
    assert label(ratings, "--predictions", "p.csv", *flags.split()).refused(cause)


def test_predictions_for_other_ids_get_a_warning(label):
    Path("p.csv").write_text(table([*P_ROWS[:7], *((row[0][1:], *row[1:]) for row in P_ROWS[7:])], P_HEADER))
    assert "3 of the 10 items with a prediction" in label(table(ROWS), *SCALE, "--predictions", "p.csv").err


def test_send_takes_predictions_alone(send):
    Path("numbers.csv").write_text("item,p_10,p_9\na,0.75,0.25\n")
    assert send("--predictions", "numbers.csv")[1]() == [{"item": "a", "prediction": [0.25, 0.75]}]
    Path("words.csv").write_text("question,item,p_high,p_low\ntone,a,0.75,0.25\n")
    assert send("--predictions", "words.csv")[0].refused("(not known)", "--levels")
    _, described = send("--predictions", "words.csv", "--levels", "low,high")
    assert described("ratings.tone") == [{"item": "a", "prediction": [0.25, 0.75]}]
    Path("job.toml").write_text('[questions.a]\nlevels = "9..10"\n[questions.b]\nlevels = "9..10"\n')
    assert send("--predictions", "numbers.csv", "--config", "job.toml")[0].refused("needs a question column")


def test_send_takes_predictions_beside_ratings(send):
    Path("r.csv").write_text(table(ROWS[:3]))
    Path("p.csv").write_text(table(P_ROWS[:1], P_HEADER))
    result, described = send("r.csv", "--predictions", "p.csv")
    assert "Sent 4 events" in result.err
    assert json.dumps(described()) == json.dumps([{"item": "i0", "prediction": PREDICTED["i0"]}])
