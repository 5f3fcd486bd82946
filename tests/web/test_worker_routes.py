"""The evidence about a worker."""

import pytest

from tests.web.site import SCALE, fitted, serving


@pytest.mark.parametrize(("model", "partitions"), [("robust", 1), ("robust", 2), ("rasch", 1)])
def test_a_workers_votes_come_once_each_and_worst_first(model, partitions):
    engines = fitted(model, partitions, n_items=120, n_workers=10)
    with serving(engines) as site:
        pages = [
            site.get("worker-votes", id="worker-01", offset=offset, limit=25) for offset in range(0, 125, 25)
        ]
        votes = [vote for page in pages for vote in page["votes"]]
        given = sum(int(e._state.workers["n_votes"][e.worker_row("worker-01")]) for e in engines)
        assert len({vote["item"] for vote in votes}) == len(votes) == pages[0]["total"] == given
        misses = [vote["miss"] for vote in votes]
        assert misses == sorted(misses, reverse=True) and misses[0] > 0 == misses[-1]
        assert misses == [abs(SCALE.code(vote["label"]) - SCALE.code(vote["consensus"])) for vote in votes]
        if model == "robust":
            item = site.get("item", id=votes[0]["item"])
            assert votes[0]["consensus"] == item["label"]
            assert votes[0]["confidence"] == pytest.approx(item["confidence"], abs=0.01)


def test_gold_skips_lone_votes_and_a_ban_are_shown_as_they_are():
    with serving(fitted(n_items=60, n_workers=10)) as site:
        labels = {"alone": "good", "item-01": "dont_know", "known": "great", "gone": "poor"}
        site.send(
            *({"item": item, "worker": "a/b", "label": label, "ts": 5} for item, label in labels.items())
        )
        site.send({"op": "gold", "item": "known", "label": "awful"}, {"op": "forget", "item": "gone"})
        site.send({"op": "ban", "worker": "a/b"})
        worst, *others = site.get("worker-votes", id="a/b")["votes"]
        assert list(worst.values()) == ["known", "great", "awful", 1, True, 4, 5, False]
        assert {vote["item"]: (vote["consensus"] is None, vote["miss"]) for vote in others} == {
            "alone": (True, None),
            "item-01": (False, None),
        }
        report = site.get("worker", id="a/b")
        names = ("verdict", "n_ratings", "n_dont_know", "n_gold", "gold_accuracy", "declined_at")
        assert [report[name] for name in names] == ["banned", 2, 1, 1, 0, None]
        assert site.fetch("api/worker-votes", id="nobody")[0] == 404


def test_counts_follow_the_search_and_the_most_lenient_can_come_first():
    with serving(fitted()) as site:
        found = site.get("workers", q="worker-1 ", verdict="ok")
        assert sum(found["verdicts"].values()) == 10 and found["verdicts"]["ok"] == found["total"]
        biases = [
            row["bias"]
            for row in site.get("workers", sort="lenient")["workers"]
            if row["verdict"] != "too_few"
        ]
        assert biases == sorted(biases, reverse=True) and biases[0] > 0.5
