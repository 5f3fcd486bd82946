"""Faults that users have reported against other tools, one test for each kind."""

import math
from functools import partial

import numpy as np
import pandas as pd
import pytest

from streamrasch import Labeler
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine
from tests.io.samples import HEADER, SCALE, crowd, json_lines, read_events, table
from tests.support import read_rows


def answers(*labels, item="a"):
    return [(item, f"w{n}", label) for n, label in enumerate(labels)]


@pytest.mark.parametrize("blank", ["", " ", "NA", "n/a", "NaN", "null", "#N/A"])
def test_a_rating_a_blank_and_a_dont_know(label, blank):
    result = label(table(answers(4, blank, "idk")), *SCALE)
    assert result.counts == {"read": 3, "used": 1, "blank": 1, "don't know": 1}
    assert (result.rows["a"]["n_ratings"], result.rows["a"]["n_dont_know"]) == ("1", "1")


def test_an_item_with_only_dont_know_has_the_prior(label):
    rows = crowd()[0] + answers("idk", item="x") + answers("?", "Don't know", "not sure", item="y")
    result = label(table(rows), *SCALE, "--model", "ordinal")
    assert result.rows["x"]["status"] == "unrated"
    assert result.probs("x") == result.probs("y") == pytest.approx([0.2] * 5, abs=0.08)


def test_spellings_of_one_level(label):
    clean = label(table(answers(4, 4, 4, 4)), *SCALE).rows
    assert label('item,worker,label\na,w0,4\na,w1,"4"\na,w2,4.0\na,w3, 4 \n', *SCALE).rows == clean
    records = [dict(zip(HEADER, row, strict=True)) for row in answers(4, "4", 4.0, " 4 ")]
    assert label(json_lines(records), *SCALE).rows == clean


def test_answers_off_the_scale_are_rejected_not_clamped(label):
    result = label(table(answers(4, -1, "7e90")), *SCALE)
    assert result.counts == {"read": 3, "used": 1, "rejected": 2}
    assert "unknown_label (line 3, line 4): the label '-1' is not one of the levels 1..5" in result.err
    assert result.rows == label(table(answers(4)), *SCALE).rows


def test_more_agreement_is_surer(label):
    rows = label(table(answers(3) + answers(3, 3, 3, 3, item="b")), *SCALE).rows
    assert rows["a"]["label"] == rows["b"]["label"] == "3"
    assert float(rows["b"]["confidence"]) > float(rows["a"]["confidence"])


@pytest.mark.parametrize("levels", [SCALE, ()])
def test_unused_levels_keep_their_probabilities(label, levels):
    probs = label(table(answers(1, 2, 5)), *levels).probs("a")
    assert len(probs) == 5
    assert sum(probs) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("model", ["robust", "ordinal", "rasch"])
def test_everyone_answers_alike(label, model):
    rows = label(table([(i, w, 4) for i, w, _ in crowd()[0]]), *SCALE, "--model", model).rows
    for row in rows.values():
        assert row.pop("label", "4") == "4"
        assert row.pop("finished") in ("true", "false")
        assert all(math.isfinite(float(cell)) for name, cell in row.items() if name not in ("item", "status"))


def test_the_coding_of_levels_does_not_matter(label):
    rows, truth = crowd()
    one, zero = label(table(rows)), label(table([(i, w, x - 1) for i, w, x in rows]))
    assert all(one.probs(item) == zero.probs(item) for item in list(truth)[:10])


@pytest.mark.parametrize(
    ("levels", "names"),
    [("0,0.5,1,1.5", "0 0.5 1 1.5"), ("-2..2", "-2 -1 0 1 2"), ("low,mid,high", "low mid high")],
)
def test_declared_levels_come_back(label, levels, names):
    names = names.split()
    rows = [row for n, name in enumerate(names) for row in answers(name, name, name, item=f"i{n}")]
    result = label(table([*rows, ("i0", "w9", 0.7)]), "--levels", levels)
    assert [row["label"] for row in result.rows.values()] == names
    assert list(result.rows["i0"])[-len(names) - 1 :] == [*(f"p_{name}" for name in names), "finished"]
    assert result.counts["rejected"] == 1


def test_ids_stay_text(label):
    ids = ["007", "7", "NA", "7.0", "null", "1e3", "2024-01-01", "12345678901234567890123"]
    assert list(label(table([(item, "NA", 3) for item in ids]), *SCALE).rows) == ids
    assert (
        list(label(json_lines({"item": item, "worker": 7, "label": 3} for item in ids), *SCALE).rows) == ids
    )


def test_a_wide_file_with_an_empty_rater(label):
    result = label("item,ann,bob,cy\na,1,,2\nb,0,,0\n")
    assert result.counts == {"read": 6, "used": 4, "blank": 2}
    assert result.rows["b"]["n_ratings"] == "2"


def test_a_repeated_rating_is_one_vote(label):
    result = label(table([("a", "w1", 5)] * 3), *SCALE)
    assert result.counts == {"read": 3, "used": 1, "repeated": 2}
    assert result.rows == label(table([("a", "w1", 5)]), *SCALE).rows


@pytest.mark.parametrize("times", [("10:05", "10:00"), ("2024-01-01 10:05", "2024-01-01 10:00"), (300, 0)])
def test_the_later_time_wins_in_any_order(label, times):
    result = label(table([("a", "w1", 4, times[0]), ("a", "w1", 2, times[1])], (*HEADER, "ts")), *SCALE)
    assert result.counts == {"read": 2, "used": 1, "replaced": 1}
    assert result.rows["a"]["label"] == "4"


def test_overlapping_exports_count_once(label, tmp_path):
    rows = [(*row, 1_700_000_000_000 + n) for n, row in enumerate(crowd()[0])]
    live = json_lines(dict(zip((*HEADER, "ts"), row, strict=True)) for row in rows[100:])
    (tmp_path / "live.jsonl").write_text(live)
    result = label(table(rows[:200], (*HEADER, "timestamp")), "live.jsonl")
    assert result.counts == {"read": 400, "used": 300, "repeated": 100}
    assert {row["n_ratings"] for row in result.rows.values()} == {"5"}


def test_retractions_open_an_item_again(label):
    events = [dict(zip(HEADER, row, strict=True)) for row in crowd(noise=0.45)[0] + answers(3, 3, 3)]
    target = float(label(json_lines(events), *SCALE).rows["a"]["confidence"]) - 0.01
    before = label(json_lines(events), *SCALE, "--target", target).rows["a"]
    events += [{"op": "retract", "item": "a", "worker": worker} for worker in ("w0", "w1")]
    after = label(json_lines(events), *SCALE, "--target", target).rows["a"]
    assert (before["status"], after["status"], after["n_ratings"]) == ("done", "open", "1")
    assert (before["finished"], after["finished"]) == ("true", "false")


@pytest.mark.parametrize("n_workers", [5, 10])
def test_careful_workers_who_agree_reach_the_default_target(label, n_workers):
    ratings, truth = crowd(300, n_workers, noise=0.3)
    rows = label(table(ratings)).rows
    assert all(rows[item]["label"] == str(level) for item, level in truth.items())
    assert np.mean([row["status"] == "done" for row in rows.values()]) > 0.5


def test_a_missing_answer_column_lists_the_columns(label):
    result = label(table(answers(1, 2), ("item", "worker", "seconds")))
    assert result.refused("ratings.csv", "no label column", "item, worker, seconds", "--label")


def test_gold_corrects_a_bias_that_the_crowd_shares(label, tmp_path):
    truth = {f"i{n}": n % 4 + 1 for n in range(80)}
    ratings = table([(item, f"w{w}", level + 1) for item, level in truth.items() for w in range(5)])
    (tmp_path / "gold.csv").write_text(table(list(truth.items())[:20], ("item", "label")))
    plain, guided = label(ratings, *SCALE).rows, label(ratings, *SCALE, "--gold", "gold.csv").rows
    others = list(truth)[20:]
    assert np.mean([float(plain[i]["expected"]) - float(guided[i]["expected"]) for i in others]) > 0.5
    assert np.mean([guided[i]["label"] == str(truth[i]) for i in others]) > 0.7


def test_a_harsh_worker_is_still_corrected_after_a_restart(tmp_path):
    rows, truth = crowd(200, noise=0.3)
    labeler = Labeler("1..5")
    labeler.update(*zip(*rows, *((i, "harsh", max(level - 1, 1)) for i, level in truth.items()), strict=True))
    labeler.settle()
    labeler.save(tmp_path / "state")
    restarted = Labeler.load(tmp_path / "state")
    restarted.add("new", "harsh", 3)
    assert np.argmax(restarted.posterior("new").probs) == 3


def test_many_workers_with_few_ratings(label, tmp_path):
    def rows(n_workers):
        items = [(w, (7 * w + 251 * k) % n_workers) for w in range(n_workers) for k in range(4)]
        return table((f"i{item}", f"w{w}", min(5, item % 5 + 1 + (w % 4 == 0))) for w, item in items)

    sizes = []
    for n_workers in (2_500, 10_000):
        (tmp_path / "ratings.csv").write_text(rows(n_workers))
        engine = Engine(Scale("1..5"))
        for events in read_events([tmp_path / "ratings.csv"], engine.scale):
            engine.apply(events)
        sizes.append(engine.size().bytes)
    assert sizes[1] < 6 * sizes[0]
    assert label(rows(10_000), "--workers-out", "workers.csv").status == 0
    assert [row["verdict"] for row in read_rows(tmp_path / "workers.csv")] == ["too_few"] * 10_000


def test_a_constant_worker_is_flagged_and_has_almost_no_weight(label, tmp_path):
    rows, truth = crowd(200)  # a smaller job mixes in the plain vote shares, where every worker counts alike
    rows += [(item, "lazy", 4) for item in truth] + [("x", "lazy", 4), ("y", "w0", 4)]
    result = label(table(rows), "--workers-out", "workers.csv")
    verdicts = {row["worker"]: row["verdict"] for row in read_rows(tmp_path / "workers.csv")}
    assert (verdicts["lazy"], verdicts["w0"]) == ("constant", "ok")
    assert result.probs("x")[3] < 0.35 < 0.5 < result.probs("y")[3]


def test_ten_ratings_more_are_no_full_refit(tmp_path):
    def feed(text):
        (tmp_path / "ratings.csv").write_text(text)
        for events in read_events([tmp_path / "ratings.csv"], engine.scale):
            engine.apply(events)
        slices = 0
        while not engine.settled:
            slices += 1 + len(list(engine.settling()))
        return slices

    item, worker = np.repeat(np.arange(200_000), 5), np.arange(1_000_000) % 1999
    level = (item % 5 + np.random.default_rng(0).normal(1, 0.6, len(item))).round().clip(1, 5).astype(int)
    engine = Engine(Scale("1..5"))
    full = feed(table(zip(item.tolist(), worker.tolist(), level.tolist(), strict=True)))
    steps = engine._state.schedule.m_steps
    assert feed(table([("new", worker, 3) for worker in range(10)])) * 10 < full
    assert engine._state.schedule.m_steps - steps <= 1
    assert engine.item_table([engine.item_row("new")])["label"] == ["3"]


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "xlsx"])
def test_an_item_off_the_scale_has_no_label_in_any_format(label, form):
    rows = [*crowd(20)[0], *(("skipped", f"w{n}", "dont_know") for n in range(10))]
    assert label(table(rows), "--out", f"out.{form}").status == 0
    read = {"csv": pd.read_csv, "parquet": pd.read_parquet, "xlsx": partial(pd.read_excel, engine="openpyxl")}
    written = pd.read_json("out.jsonl", lines=True) if form == "jsonl" else read[form](f"out.{form}")
    for name in ("label", "confidence"):
        assert written["item"][written[name].isna()].tolist() == ["skipped"]


def test_evaluate_gives_no_credit_for_a_label_that_is_not_given(run, tmp_path):
    rows = crowd(20)[0]
    rows = [*rows, ("skipped", "w0", 3), *(("skipped", f"v{n}", "dont_know") for n in range(9))]
    (tmp_path / "ratings.csv").write_text(table(rows))
    (tmp_path / "truth.csv").write_text("item,label\nskipped,3\n")
    assert run("evaluate", "ratings.csv", "--truth", "truth.csv", "--out", "scores.csv").status == 0
    assert pd.read_csv("scores.csv")["error"].tolist()[:2] == [1, 0]  # ours, and majority vote's
