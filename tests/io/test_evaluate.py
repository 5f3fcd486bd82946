import math
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize

from streamrasch.stats import baselines
from streamrasch.stats.baselines import Prediction, Votes
from streamrasch.stats.scores import Scored, score_table
from tests.io.samples import HEADER, crowd, json_lines, table
from tests.support import read_rows, shared

ROWS, TRUTH = crowd(noise=0.9)


@pytest.fixture
def evaluate(run):
    def evaluate(*flags, truth=TRUTH, ratings=None):
        Path("ratings").write_text(ratings or table(ROWS))
        Path("truth.csv").write_text(table(truth.items(), ("item", "label")))
        return run("evaluate", "ratings", "--truth", "truth.csv", *flags)

    return evaluate


def scores():
    return {
        row.pop("method"): {k: float(v or "nan") for k, v in row.items()} for row in read_rows("scores.csv")
    }


def test_scores_by_hand():
    probs = np.array([[0.75, 0.25, 0], [0.5, 0.5, 0], [0.05, 0, 0.95]])
    scored = Scored(Prediction.of(probs), np.array([0, 1, 1]))
    loss = -math.log(0.75) - math.log(0.5) - math.log(1e-6)
    assert scored.scores(np.full(3, 1 / 3)) == pytest.approx([1.5 / 3, 1.5 / 3, loss / 3, (0.25 + 0.95) / 3])
    assert scored.calibration()["accuracy"].tolist() == [0.5, 1, 0]


def test_intervals_match_the_binomial_and_gaps_are_paired():
    truth = (np.arange(400) < 100).astype(int)
    method = Scored(Prediction(np.tile([1.0, 0], (400, 1))), truth)
    result = score_table({"one": method, "twin": method})
    half = 1.96 * math.sqrt(0.25 * 0.75 / 400)
    assert [result["error_low"][0], result["error_high"][0]] == pytest.approx(
        [0.25 - half, 0.25 + half], abs=0.006
    )
    assert result["error_gap_low"][1] == result["error_gap_high"][1] == 0


def test_baselines_share_ties_and_cope_with_an_unrated_item():
    votes = Votes(np.array([0, 0, 0, 1, 1]), np.array([0, 1, 2, 0, 1]), np.array([0, 0, 3, 1, 2]), 3, 4)
    assert baselines.majority(votes).choice.tolist() == [[1, 0, 0, 0], [0, 0.5, 0.5, 0], [0.25] * 4]
    assert baselines.mean(votes).choice[:2].tolist() == [[0, 1, 0, 0], [0, 0.5, 0.5, 0]]
    assert baselines.median(votes).choice[:2].tolist() == [[1, 0, 0, 0], [0, 0.5, 0.5, 0]]
    assert baselines.dawid_skene(votes, {1: 3}).probs[1].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("name", ["age", "web"])
def test_baselines_agree_with_other_implementations(run, name):
    ratings, truth = shared(f"data/{name}/ratings.csv"), shared(f"data/{name}/truth.csv")
    assert run("evaluate", ratings, "--truth", truth, "--out", "scores.csv").status == 0
    peers = {row["method"]: row for row in read_rows(shared("data/peers.csv")) if row["dataset"] == name}
    ours = scores()
    for method, peer in {
        "majority vote": "MV",
        "mean": "mean",
        "median": "median",
        "Dawid-Skene": "DS",
    }.items():
        for score in ("error", "mae"):
            assert ours[method][score] == pytest.approx(
                float(peers[peer][score]), abs=0.004 if peer == "DS" else 1e-4
            )
    for score in ("log_loss", "ece"):
        assert ours["majority vote"][score] == pytest.approx(float(peers["MV"][score]), abs=1e-3)


def test_it_scores_the_labels_that_label_gives(evaluate, run):
    result = evaluate("--out", "scores.csv", "--plot", "plot.svg")
    labels = run("label", "ratings").rows
    error = np.mean([labels[item]["label"] != str(level) for item, level in TRUTH.items()])
    ours = scores()["streamrasch robust"]
    assert ours["error_low"] < ours["error"] == pytest.approx(error, abs=1e-6)
    assert f"streamrasch robust  {error:.1%} [" in result.out
    assert sum(int(line.split()[3]) for line in result.out.splitlines() if "% to " in line) == 60
    assert "<svg" in Path("plot.svg").read_text("utf-8")
    assert evaluate().out == result.out


def test_truth_never_reaches_the_fit(evaluate):
    def confidences(truth):
        return [line.split()[:5] for line in evaluate(truth=truth).out.splitlines() if "% to " in line]

    assert confidences(TRUTH) == confidences({item: 6 - level for item, level in TRUTH.items()}) != []
    assert evaluate(truth=TRUTH | {"x": 6}).refused("'6' is not one of the levels 1..5")


def test_gold_is_never_scored(evaluate):
    Path("gold.csv").write_text(table(list(TRUTH.items())[:10], ("item", "label")))
    events = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    events += [{"op": "gold", "item": "i10", "label": label} for label in (1, None)]
    result = evaluate("--gold", "gold.csv", ratings=json_lines(events), truth=TRUTH | {"i11": "idk", "x": 1})
    assert "Scored 48 items" in result.out
    assert all(part in result.out for part in ("11 used as gold", "1 off the scale", "1 with no rating"))


def test_the_regression_is_the_most_probable_fit_under_its_priors():
    rows, truth = crowd(30, n_workers=3, noise=0.9)
    answers = np.array([row[2] - 1 for row in rows])
    votes = Votes(np.repeat(np.arange(30), 3), np.tile(np.arange(3), 30), answers, 31, 5)
    mean_vote, levels = answers.reshape(30, 3).mean(axis=1), np.array(list(truth.values()))[:20] - 1
    prior = np.array([math.log(2), 0.5, 0, 0, 0])

    def probs(params):
        cuts = np.cumsum([params[1], *np.exp(params[2:])])
        at_most = 1 / (1 + np.exp(-np.exp(params[0]) * (cuts - mean_vote[:, None])))
        return np.diff(at_most, prepend=0, append=1)

    def loss(params):
        return -np.log(probs(params)[range(20), levels]).sum() + ((params - prior) ** 2).sum() / 2

    gold = dict(enumerate(levels.tolist())) | {30: 4}  # the last item has no vote, and so teaches nothing
    found = baselines.regression(votes, gold).probs
    assert found[:30] == pytest.approx(probs(minimize(loss, prior).x), abs=1e-3)
    assert found.sum(axis=1) == pytest.approx(np.ones(31))


def test_with_gold_a_regression_is_scored_and_corrects_a_shared_bias(evaluate):
    truth = {f"i{n}": n % 4 + 1 for n in range(80)}
    ratings = table([(item, f"w{w}", level + 1) for item, level in truth.items() for w in range(3)])
    Path("gold.csv").write_text(table(list(truth.items())[:40], ("item", "label")))
    flags = ("--levels", "1..5", "--out", "scores.csv")
    assert "regression" not in evaluate(*flags, truth=truth, ratings=ratings).out
    without_gold = list(scores())
    assert "regression" in evaluate(*flags, "--gold", "gold.csv", truth=truth, ratings=ratings).out
    assert list(scores()) == [*without_gold, "regression"]
    assert (scores()["majority vote"]["error"], scores()["regression"]["error"]) == (1, 0)


def test_gold_with_no_rating_gives_no_regression(evaluate):
    Path("gold.csv").write_text("item,label\nunrated,3\n")
    result = evaluate("--gold", "gold.csv")
    assert "Dawid-Skene" in result.out and "regression" not in result.out


def test_a_truth_files_sample_is_not_read(run):
    Path("ratings").write_text(table(ROWS))
    Path("truth.csv").write_text(
        table([(*row, "batch 7") for row in TRUTH.items()], ("item", "label", "sample"))
    )
    assert "Scored 60 items" in run("evaluate", "ratings", "--truth", "truth.csv").out


def test_refusals(evaluate):
    assert evaluate("--gold", "truth.csv").refused("60 used as gold")
    assert evaluate(truth={"I0": 1}).refused("1 with no rating", "'I0'", "'i0'")
    assert evaluate("--model", "rasch").refused("rasch gives none")
    assert evaluate("--plot", "plot.doc").refused(".png")
