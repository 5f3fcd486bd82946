"""Verdicts on crowds that are not drawn from the model."""

from collections import Counter

import numpy as np
import pytest

from streamrasch.engine import Engine
from tests.engine.crowds import SCALE, assignments, column, fitted, noisy, rate, ratings, send

EVEN, SKEWED = [0.2] * 5, [0.6, 0.2, 0.1, 0.06, 0.04]
BAD = {"random", "constant", "reversed"}
KINDS = ["careful"] * 9 + ["sloppy"] * 3 + ["harsh", "lenient"] + ["no_middle"] * 2
KINDS += ["random", "guesser", "constant", "reversed"]


def answers_of(kind, truth, shares, random):
    seen = truth + random.normal(size=len(truth)) * random.uniform(0.45, 0.85)
    match kind:
        case "sloppy":
            return noisy(random, truth, random.uniform(1.1, 1.5))
        case "random":
            return random.integers(5, size=len(truth))
        case "guesser":  # random too, but knows which answers are common
            return random.choice(5, len(truth), p=shares)
        case "constant":
            return np.full(len(truth), random.integers(5))
        case "no_middle":
            seen = np.where(np.abs(seen - 2) < 0.51, 2 + np.sign(seen - 2), seen)
    seen = {"harsh": seen - 1, "lenient": seen + 1, "reversed": 4 - seen}.get(kind, seen)
    return seen.round().clip(0, 4)


def verdicts_by_kind(shares, seed):
    random, kinds = np.random.default_rng(seed), KINDS * 5
    items, workers = assignments(random, 4000, len(kinds), 5)  # 200 ratings a worker
    truth, answers = random.choice(5, 4000, p=shares), np.zeros(len(items), int)
    for worker, kind in enumerate(kinds):
        answers[workers == worker] = answers_of(kind, truth[items[workers == worker]], shares, random)
    verdicts = column(fitted(ratings(items, workers, answers)).worker_table(), "verdict")
    return Counter((kind, verdicts[f"w{worker}"]) for worker, kind in enumerate(kinds))


def share(counts, kinds, verdicts):
    among = {key: n for key, n in counts.items() if key[0] in kinds}
    return sum(n for (_, verdict), n in among.items() if verdict in verdicts) / sum(among.values())


@pytest.mark.parametrize(
    "shares", [pytest.param(EVEN, marks=pytest.mark.slow), SKEWED], ids=["even", "skewed"]
)
def test_bad_workers_are_named_and_honest_ones_are_not(shares):
    counts = sum((verdicts_by_kind(shares, seed) for seed in range(10)), Counter())
    caught = share(counts, BAD | {"guesser"}, BAD)
    accused = share(counts, set(KINDS) - BAD - {"guesser"}, BAD)
    called_noisy = share(counts, set(KINDS) - BAD - {"guesser"}, {"noisy"})
    print(f"caught {caught:.1%}, accused {accused:.1%}, noisy {called_noisy:.1%}", sorted(counts.items()))
    assert called_noisy <= 0.01
    assert caught >= 0.95
    assert accused <= 0.02
    for kind in (*BAD, "lenient"):
        assert share(counts, {kind}, {kind}) >= 0.9
    assert share(counts, {"careful"}, {"ok"}) >= 0.97
    if shares is EVEN:  # where most items are at the bottom, there is little room to be harsh
        assert share(counts, {"harsh"}, {"harsh"}) >= 0.9


def watch_for_decline(shares, seed, n_workers=50, n_turning=8):
    """When each worker was first published as declined, in their own ratings. Some turn random after 300."""
    random, n_items = np.random.default_rng(seed), n_workers * 120
    items, workers = assignments(random, n_items, n_workers, 5)
    order = np.argsort(items + random.uniform(0, 100, len(items)))  # about a hundred items are open at a time
    items, workers = items[order], workers[order]
    truth, sd = random.choice(5, n_items, p=shares), random.uniform(0.45, 1.3, n_workers)
    sd[:n_turning] = random.uniform(0.45, 0.85, n_turning)
    answers = noisy(random, truth[items], sd[workers])
    for worker in range(n_turning):
        later = np.flatnonzero(workers == worker)[300:]
        answers[later] = random.integers(5, size=len(later))
    events = ratings(items, workers, answers, np.arange(len(items)))
    engine, first = Engine(SCALE), np.full(n_workers, np.inf)
    for start in range(0, len(events), 400):
        engine.apply(events.take(slice(start, start + 400)))
        table = engine.worker_feed.pop_due()
        for worker, n, verdict in zip(table["worker"], table["n_ratings"], table["verdict"], strict=True):
            if verdict == "declined":
                first[int(worker[1:])] = min(first[int(worker[1:])], n)
    return first[:n_turning], first[n_turning:]


@pytest.mark.parametrize(
    "shares", [EVEN, pytest.param(SKEWED, marks=pytest.mark.slow)], ids=["even", "skewed"]
)
def test_a_worker_who_turns_random_is_declined_live(shares):
    turned, steady = map(
        np.concatenate, zip(*(watch_for_decline(shares, seed) for seed in range(5)), strict=True)
    )
    in_time, wrongly = np.mean((turned > 300) & (turned <= 400)), np.isfinite(steady).mean()
    print(f"in time {in_time:.1%}, median {np.median(turned) - 300}, steady ones declined {wrongly:.1%}")
    assert in_time >= 0.9
    assert wrongly <= 0.02


def test_harder_items_make_nobody_declined():
    random = np.random.default_rng(0)
    items, workers = assignments(random, 2000, 25, 5)
    order = np.argsort(items)
    items, workers = items[order], workers[order]
    answers = noisy(random, random.integers(5, size=2000)[items], np.where(items < 1600, 0.5, 1.3))
    events = ratings(items, workers, answers, np.arange(len(items)))
    assert "declined" not in fitted(events).worker_table()["verdict"]


def test_a_constant_worker_is_constant_although_the_items_move_away_from_their_answer():
    random = np.random.default_rng(0)
    items, workers = np.divmod(np.arange(298 * 5), 5)
    truth = np.where(np.arange(298) < 200, random.integers(3, size=298), random.integers(2, 5, size=298))
    answers = np.where(workers == 0, 0, noisy(random, truth[items], 0.5))
    engine = fitted(ratings(items, workers, answers, np.arange(len(items))))
    assert column(engine.worker_table(), "verdict")["w0"] == "constant"
    assert not engine.changed_workers()


def test_thin_evidence_gives_no_verdict():
    random = np.random.default_rng(0)
    engine = fitted(ratings(np.arange(8000) // 5, np.arange(8000) % 2000, random.integers(5, size=8000)))
    send(engine, *(rate(f"alone{i}", "hermit", 2) for i in range(100)))
    assert set(engine.worker_table()["verdict"]) == {"too_few"}


def test_the_reports_numbers_mean_what_they_say():
    random = np.random.default_rng(0)
    items, workers = assignments(random, 4000, 20, 5)
    truth = random.integers(5, size=4000)[items]
    answers = noisy(random, truth + (workers == 0), np.where(workers == 1, 1.6, 0.7))
    table = fitted(ratings(items, workers, answers)).worker_table()
    reliability, bias, infit = (column(table, name) for name in ("reliability", "bias", "infit"))
    for worker in range(20):
        mine = workers == worker
        assert reliability[f"w{worker}"] == pytest.approx(
            np.corrcoef(answers[mine], truth[mine])[0, 1], abs=0.06
        )
        assert bias[f"w{worker}"] == pytest.approx((answers - truth)[mine].mean(), abs=0.1)
    assert infit["w1"] > 1.5 > 1.25 > infit["w2"] > 0.75


def test_groups_that_share_no_items_are_found():
    engine = Engine(SCALE)
    send(engine, *(rate(item, worker, 1) for item, worker in ["ap", "aq", "br", "bq", "cs", "ct", "du"]))
    assert engine.worker_groups().sizes == [3, 2, 1]
