"""Pages of items: their order, their counts, and pins."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamrasch.core.ids import Ids
from streamrasch.web import listing, search
from streamrasch.web.items import SIDES, _sides
from tests.web.site import fitted, publish, serving

KEYS = st.lists(st.sampled_from([-np.inf, 0.0, 1.0, 2.0, 3.0, np.inf]), max_size=14)


@given(KEYS, st.integers(0, 10), st.integers(0, 8))
def test_a_window_is_that_of_a_stable_sort(keys, start, size):
    window = slice(start, start + size)
    expected = sorted(range(len(keys)), key=keys.__getitem__)[window]
    assert listing.places_in(np.array(keys), window).tolist() == expected


@given(st.lists(st.integers(0, 150), min_size=1, max_size=12), st.text("aB@`é", min_size=1, max_size=70))
def test_a_search_finds_its_text_wherever_it_lies_in_long_ids(paddings, text):
    ids = ["/" * n + (text[1:] + "/", text, text.replace("B", "b"))[n % 3] for n in paddings]
    assert (search.match(Ids.of(ids), text) != search.NONE).tolist() == [n % 3 > 0 for n in paddings]


def names(page):
    return [row["item"] for row in page["items"]]


@pytest.mark.parametrize("partitions", [1, 2])
def test_a_pinned_listing_holds_still(partitions):
    with serving(fitted(partitions=partitions, n_items=100)) as site:
        first = site.get("items", status="open", limit=200, pin="new")
        its_own = [item for item in names(first) if item in site.engine.item_table()["item"]]
        site.send(*({"op": "gold", "item": item, "label": "good"} for item in its_own[:5]))
        site.send({"item": "late", "worker": "w", "label": "good"})
        assert names(site.get("items", status="open", limit=200)) != names(first)

        pages = [
            site.get("items", status="open", offset=n, limit=10, pin=first["pin"]) for n in range(0, 100, 10)
        ]
        assert [item for page in pages for item in names(page)] == names(first)
        assert {(page["pin"], page["total"]) for page in pages} == {(first["pin"], first["total"])}


def test_a_pinned_listing_survives_a_freeze_and_drops_what_is_forgotten():
    with serving(fitted(n_items=100)) as site:
        site.send(*({"item": f"new-{n}", "worker": "w", "label": "good", "ts": 10**12} for n in range(3)))
        pin = site.get("items", pin="new")["pin"]
        site.send({"op": "forget", "item": "new-1"})
        assert site.engine.freeze(10**11) == 100
        publish(site.engine)
        assert names(site.get("items", sort="newest", pin=pin)) == ["new-2", "new-0"]


def test_a_pinned_listing_of_workers_holds_still():
    def order(**query):
        return [row["worker"] for row in site.get("workers", sort="ratings", **query)["workers"]]

    with serving(fitted(n_items=100)) as site:
        before, pin = order(), site.get("workers", pin="new")["pin"]
        site.send(*({"item": f"new-{n}", "worker": before[-1], "label": "good"} for n in range(50)))
        assert order(pin=pin) == before != order()


def test_only_the_pins_used_last_are_kept(monkeypatch):
    kept = listing.Pins()
    taken = [kept.get("new", object) for _ in range(listing.MAX_PINS)]
    assert kept.get(taken[0][0], object) == taken[0]
    kept.get("new", object)
    assert kept.get("", object)[0] is None
    assert kept.get(taken[0][0], object) == taken[0]
    assert kept.get(taken[1][0], object)[0] != taken[1][0]
    monkeypatch.setattr(listing, "UNUSED_S", 0)
    assert kept.get(taken[0][0], object)[0] != taken[0][0]


def test_counts_follow_a_search_and_items_with_no_label_come_last():
    with serving(fitted(n_items=100)) as site:
        found = site.get("items", q=" item-1\t", status="open")
        assert found["statuses"]["open"] == found["total"]
        assert sum(found["statuses"].values()) == site.get("items", q="item-1")["total"] > 0

        site.send({"item": "gone", "worker": "w", "label": "good"})
        site.send({"op": "retract", "item": "gone", "worker": "w"})
        assert [names(site.get("items", sort=sort, offset=100)) for sort in ("doubt", "sure")] == [
            ["gone"]
        ] * 2


def test_votes_for_a_label_come_before_those_against():
    with serving(fitted(n_items=100)) as site:
        site.send({"op": "ban", "worker": "worker-01"})
        items = [site.get("item", id=name, sort="side") for name in names(site.get("items", limit=30))]
    for item in items:
        assert [vote["side"] for vote in item["votes"]] == [
            s for s, n in item["sides"].items() for _ in range(n)
        ]
        for vote in item["votes"]:
            assert (vote["side"] == "not_counted") == (vote["worker"] == "worker-01")
            if vote["in_force"] and vote["label"] == item["label"]:
                assert vote["side"] == "for"
            elif abs(vote["support"]) > 0.01:
                assert (vote["side"] == "for") == (vote["support"] > 0)
    assert all(any(item["sides"][side] for item in items) for side in ("for", "against", "not_counted"))


def test_a_vote_that_gives_the_label_is_never_against_it():
    votes = {"label": ["good", "fair", "fair"], "support": np.array([-0.02, -0.02, 0.02]), "in_force": True}
    assert [SIDES[side] for side in _sides(votes, {"label": "good"})] == ["for", "against", "for"]
