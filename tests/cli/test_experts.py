"""`review` and `estimate`, and the gold and the states that they share with `label` and `send`."""

import json
import re
import shlex
from pathlib import Path

import pytest

from streamrasch import Labeler
from streamrasch.storage.folder import StateFolder
from tests.cli import judges
from tests.cli.test_send_tail import on_topic
from tests.io.test_docs import examples
from tests.stats.jobs import TRUTH, drawn, freeze_all, give, job, partitions, tagged
from tests.support import read_rows

SEVERAL = ("several.csv", "--question", "question")
QUESTIONS = ("a/b", "tone")


@pytest.fixture(autouse=True)
def files(run):
    judges.write_table("ratings.csv")
    judges.write_table("several.csv", QUESTIONS)


def test_the_guide_ranks_the_systems_that_the_judges_alone_misrank(run):
    judges.write_raw("judgements.jsonl")
    assert json.loads(examples("experts.md", "json")).keys() == {"prompt", "system", "judge", "output"}
    Path("judges.toml").write_text(examples("experts.md", "toml"))
    alone = run("estimate", "judgements.jsonl", "--config", "judges.toml", "--by", "system")
    assert list(alone.rows) == ["alpha", "gamma", "beta"]
    assert alone.rows["alpha"]["low"] == "" and "streamrasch review" in alone.err

    for command in map(shlex.split, examples("experts.md", "sh").splitlines()):
        result = run(*command[1:])
        assert result.status == 0 and "Warning" not in result.err, result.err
        if command[1] == "review":
            judges.fill_in(command[-1])
    rows = read_rows("systems.csv")
    assert [row["group"] for row in rows] == ["alpha", "beta", "gamma"]
    assert all(float(row["low"]) <= judges.true_mean(row["group"]) <= float(row["high"]) for row in rows)
    assert sum(int(row["n_gold"]) for row in rows) == 160
    assert "gamma" in Path("report.html").read_text("utf-8")


def test_a_list_with_blank_rows_is_gold_and_is_not_written_over(run):
    assert "No random gold" in run("label", "ratings.csv").err
    for _ in range(2):  # a list that nobody has filled in may be written again
        assert run("review", "ratings.csv", "-n", 40, "--out", "expert.csv").status == 0
    listed = read_rows("expert.csv")
    assert listed == list(run("review", "ratings.csv", "-n", 40, "--gold", "expert.csv").rows.values())
    assert list(listed[0]) == ["item", "label", "sample"] and not any(row["label"] for row in listed)

    filled = {row["item"] for row in judges.fill_in("expert.csv", blank_every=4)}
    assert "Checked on 30 random gold items" in run("label", "ratings.csv", "--gold", "expert.csv").err
    again = run("review", "ratings.csv", "--gold", "expert.csv").rows
    assert not filled & again.keys() and {row["sample"] for row in again.values()} == {"random", "picked"}
    assert run("review", "ratings.csv", "--out", "expert.csv").refused("an expert's labels")


@pytest.mark.parametrize("content", [b"item,label\na,3\n", b"a;b;c;d\n1;2\n\x00\xff"])
def test_a_list_that_was_reshaped_or_cannot_be_read_is_not_written_over(run, content):
    Path("expert.csv").write_bytes(content)
    assert run("review", "ratings.csv", "--out", "expert.csv").refused("an expert's labels")
    assert Path("expert.csv").read_bytes() == content


def test_an_unfilled_list_is_written_over(run):
    assert [run("review", "ratings.csv", "--out", "list.jsonl").status for _ in range(2)] == [0, 0]


def test_ids_that_a_spreadsheet_would_run_come_back_as_they_were(run):
    ids = ["-x1", "@ann", "=1+1", "'plain"]
    judges.write_rows("odd.csv", [{"item": i, "worker": w, "label": w} for i in ids for w in (1, 2)])
    listed = run("review", "odd.csv").rows
    assert "'=1+1" in listed
    judges.write_rows("expert.csv", [row | {"label": 2} for row in listed.values()])
    labels = run("label", "odd.csv", "--gold", "expert.csv").rows
    assert [row["status"] for row in labels.values()] == ["gold"] * 4


@pytest.mark.parametrize("source", [("ratings.csv",), SEVERAL])
def test_a_saved_state_gives_what_its_files_give(run, source):
    run("review", *source, "-n", 30, "--out", "expert.csv")
    assert len(judges.fill_in("expert.csv", blank_every=5)) == (48 if source == SEVERAL else 24)
    assert run("label", *source, "--gold", "expert.csv", "--state", "with").status == 0
    assert run("label", *source, "--state", "without").status == 0
    judges.write_rows("groups.csv", [{"item": f"{p}-{s}", "system": s} for p, s in judges.TRUTH])

    run("estimate", *source, "--gold", "expert.csv", "--by", "system", "--out", "files.csv")
    expected = read_rows("files.csv")
    assert [row.get("question") for row in expected[::3]] == (
        list(QUESTIONS) if source == SEVERAL else [None]
    )
    before = sorted(Path("without").rglob("*"))
    for state in (["with"], ["without", "--gold", "expert.csv"]):
        assert run("estimate", "--state", *state, "--by", "groups.csv", "--out", "state.csv").status == 0
        for found, wanted in zip(read_rows("state.csv"), expected, strict=True):
            assert (found["group"], found["n_gold"]) == (wanted["group"], wanted["n_gold"])
            assert float(found["low"]) == pytest.approx(float(wanted["low"]), abs=0.02)
    assert sorted(Path("without").rglob("*")) == before
    assert run("review", "--state", "with").out == run("review", *source, "--gold", "expert.csv").out
    assert len(Labeler.load("with/question-a%2Fb" if source == SEVERAL else "with")) == len(judges.TRUTH)


def test_gold_reaches_each_partition_of_a_groups_state(run):
    for number, engine in enumerate(partitions()):
        settings, arrays = engine.snapshot()
        StateFolder("group").partition(number).save({"engine": settings}, arrays)
    listed = run("review", "--state", "group", "-n", 60, "--sample", "random").rows
    judges.write_rows("expert.csv", [row | {"label": TRUTH[int(item)]} for item, row in listed.items()])
    found = run("estimate", "--state", "group", "--gold", "expert.csv").rows["all"]
    assert (found["n_items"], found["n_gold"]) == ("500", "60")
    assert float(found["low"]) < TRUTH.mean() < float(found["high"])


def test_a_state_is_grouped_by_its_tags_though_its_items_are_frozen(run):
    engine = give(tagged(job(), version=["v1", "v2"] * 250), drawn(120))
    for folder in ("live", "frozen"):
        settings, arrays = (engine if folder == "live" else freeze_all(engine)).snapshot()
        StateFolder(folder).save({"engine": settings}, arrays)
        rows = run("estimate", "--state", folder, "--by", "version", "--baseline", "v1").rows
        assert [rows[version]["n_items"] for version in ("v1", "v2")] == ["250", "250"]
        gap = TRUTH[1::2].mean() - TRUTH[::2].mean()
        assert float(rows["v2"]["diff_low"]) < gap < float(rows["v2"]["diff_high"])
    listed = run("review", "--state", "live", "--by", "version", "--group", "v2").rows
    assert len(listed) == 50 and all(int(item) % 2 for item in listed)
    assert run("estimate", "--state", "live", "--by", "version", "--baseline", "v3").refused("baseline")
    assert run("estimate", "--state", "live", "--by", "model").refused("version", "a file of item,group")
    assert run("estimate", "ratings.csv", "--baseline", "v1").refused("--by")


def test_label_starts_from_the_workers_of_each_question(run):
    run("label", *SEVERAL, "--state", "may")
    Path("june.csv").write_text("item,worker,label,question\nnew,judge-a,4,tone\nnew,judge-b,4,tone\n")
    june = ("label", "june.csv", "--levels", "1..5", "--workers-out", "workers.csv", "--workers-from")
    result = run(*june, "may", "--question", "question")
    assert [row["item"] for row in result.rows.values()] == ["new"] and "Warning" not in result.err
    assert [row["n_ratings"] for row in read_rows("workers.csv")] == ["211", "211", "210", "210"]
    assert run(*june, "may").refused("several questions", "question-a%2Fb")
    assert run(*june, "may/question-tone").status == 0
    assert run(*june, "may/question-tone", "--model", "rasch").refused("--model robust")


def test_a_daemons_config_file_aims_no_command_on_files_at_its_state(run):
    Path("job.toml").write_text('state = "live"')
    assert run("label", "ratings.csv", "--config", "job.toml").status == 0
    assert run("review", "ratings.csv", "--config", "job.toml").status == 0
    assert not Path("live").exists()
    assert run("review", "--config", "job.toml").refused("no checkpoint in live")


def test_refusals(run):
    run("label", "ratings.csv", "--state", "state")
    assert run("label", "ratings.csv", "--state", "state").refused("not empty")
    assert run("review").refused("either files")
    assert run("review", "ratings.csv", "--state", "state").refused("either files")
    assert run("estimate", "--state", "state", "--by", "system").refused("a file of item,group")
    assert run("estimate", "--state", "state", "--model", "rasch").refused(
        "made with --model robust, not rasch"
    )
    assert run("estimate", "--state", "state", "--levels", "1..7").refused("made with --levels")
    assert run("estimate", "ratings.csv", "--by", "worker").refused("has both")
    assert run("estimate", "ratings.csv", "--out", "ratings.csv").refused("named twice")
    assert run("report", "ratings.csv", "--out", "report.pdf").refused(".html")
    Path("expert.csv").write_text("question,item,label,sample\ntone,p1-beta,3,random\nfit,p2-beta,1,random\n")
    with_gold = ("estimate", "--state", "state", "--gold", "expert.csv")
    assert run(*with_gold).refused("tone", "--where question=NAME")
    assert run(*with_gold, "--where", "question=tone").rows["all"]["n_gold"] == "1"


@pytest.mark.parametrize("wrong", ["five", "55", "4.5", "4,5"])
def test_gold_that_is_not_on_the_scale_stops_every_command(run, wrong):
    Path("ratings.csv").write_text(
        "item,worker,label\n" + "".join(f"i{n},w,{n % 5 + 1}\n" for n in range(20))
    )
    Path("good.csv").write_text("item,label\ni0,1\ni1,\n")
    Path("bad.csv").write_text("item,label\n" + "".join(f"i{n},3\n" for n in range(2, 12)) + f"i12,{wrong}\n")
    assert run("label", "ratings.csv", "--gold", "good.csv", "--state", "state").status == 0
    gold = ("--gold", "good.csv", "--gold", "bad.csv")
    commands = [
        *((name, "ratings.csv") for name in ("label", "review", "estimate", "report")),
        *((name, "--state", "state") for name in ("review", "estimate", "report")),
        ("evaluate", "ratings.csv", "--truth", "good.csv"),
    ]
    for command in commands:
        assert run(*command, *gold).refused("bad.csv line 12", "bias"), command
    assert not Path("report.html").exists()


def test_a_daemon_and_send_refuse_such_gold_too(run, broker):
    Path("bad.csv").write_text("item,label\na,1\nb,2\nc,five\n")
    kafka = ("--bootstrap-servers", broker.servers, "--topic", "misspelt-gold", "--gold", "bad.csv")
    for command in (("run", "--state", "state"), ("replay", "--state", "state", "--out", "l.csv"), ("send",)):
        assert run(*command, *kafka, "--levels", "1..5").refused("five", "bias"), command
    assert run("send", *kafka).refused("five", "bias")


def test_send_takes_a_list_alone_to_each_questions_topic(run, broker, tmp_path):
    topic = re.sub(r"\W", "", tmp_path.name) + "-gold"
    send = (
        "send",
        "--bootstrap-servers",
        broker.servers,
        "--topic",
        topic,
        "--partitions",
        1,
        "--format",
        "json",
    )
    Path("blank.csv").write_text("item,label,sample\na,,random\n")
    assert run(*send, "--gold", "blank.csv").refused("no label yet")
    Path("expert.csv").write_text(
        "question,item,label,sample\ntone,'-a,3,random\ntone,b,,random\nfit,a,good,picked\nrest,a,,random\n"
    )
    assert run(*send, "--gold", "expert.csv").status == 0
    for question, expected in {"tone": ["-a", "3", "random"], "fit": ["a", "good", "picked"]}.items():
        (event,) = (json.loads(record.value) for record in on_topic(broker, f"{topic}.{question}"))
        assert [str(event[name]) for name in ("op", "item", "label", "sample")] == ["gold", *expected]
