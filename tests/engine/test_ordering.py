"""Events from a topic: which one counts as the later, and what a saved state keeps of a forgotten item."""

from itertools import permutations

import numpy as np
import pytest

from streamrasch.core.errors import InputError
from streamrasch.core.events import ARRIVAL, Event, Events, Op, Outcome
from streamrasch.engine import Engine
from tests.engine.crowds import SCALE, crowd, digest, fitted, rate, ratings, send

NOW, AHEAD = 1_000_000, 1_120_000
FORGET, RETRACT = Event(Op.FORGET, "a"), Event(Op.RETRACT, "a", "w")


def read(*records):
    """An engine and its outcomes. Each record is an event, the time at which it was sent, and its partition."""
    engine = Engine(SCALE)
    events = [event._replace(ts=sent) if event.ts < 0 else event for event, sent, _ in records]
    arrivals = np.array([(sent, p + 1, event.ts < 0) for event, sent, p in records], ARRIVAL)
    return engine, engine.apply(Events.of(events), arrivals=arrivals).tolist()


def votes(*records):
    engine, _ = read(*records)
    table = engine.explain("a") if engine.n_items else {"worker": [], "label": []}
    return dict(zip(table["worker"], map(int, table["label"]), strict=True))


@pytest.mark.parametrize("ts", [-1, NOW, AHEAD])
@pytest.mark.parametrize("gap_ms", [0, 5])
def test_a_forget_erases_what_was_sent_before_it_in_whatever_order_partitions_are_read(ts, gap_ms):
    gold = Event(Op.GOLD, "a", answer=1, ts=ts)
    for order in permutations([(rate("a", "w", 1, ts), NOW, 0), (gold, NOW, 1), (FORGET, NOW + gap_ms, 2)]):
        assert read(*order)[0].n_items == 0


def test_it_spares_what_was_sent_after_it_in_whatever_order_partitions_are_read():
    story = [(rate("a", "w", 1, AHEAD), NOW, 0), (FORGET, NOW + 5, 1), (rate("a", "new", 2), NOW + 9, 2)]
    for order in permutations(story):
        assert votes(*order) == {"new": 2}


def test_within_a_partition_the_order_counts_and_not_the_producers_clocks():
    assert votes((rate("a", "w", 1), AHEAD, 0), (FORGET, NOW, 0)) == {}
    assert votes((FORGET, NOW, 0), (rate("a", "w", 1), NOW, 0)) == {"w": 1}
    assert votes((FORGET, AHEAD, 0), (rate("a", "w", 1), AHEAD, 0), (FORGET, NOW, 0)) == {}


def test_repeats_change_nothing_and_a_new_rating_need_not_wait():
    ahead, forget = rate("a", "w", 1, AHEAD), (FORGET, NOW + 5, 0)
    story = [(ahead, NOW, 0), forget, (rate("a", "new", 2, NOW + 8), NOW + 9, 0)]
    for repeat in ((ahead, NOW, 0), (ahead, NOW + 20, 1), (ahead, 2 * AHEAD, 0), forget):
        assert votes(*story, repeat) == {"new": 2}


@pytest.mark.parametrize("gap_ms", [0, 5])
def test_a_repeat_of_an_untimed_event_does_not_undo_what_followed_it(gap_ms):
    events = [rate("a", "w", 0), rate("a", "w", 1, AHEAD), RETRACT, rate("a", "w", 2, AHEAD + 9)]
    story = [(event, NOW + gap_ms * n, 0) for n, event in enumerate(events)]
    for end, wanted in ((2, {"w": 1}), (3, {}), (4, {"w": 2})):
        for start in range(end):
            assert votes(*story[:end], *story[start:end]) == wanted


def test_a_repeat_of_an_earlier_forget_erases_nothing():
    story = [
        (rate("a", "a", 1, NOW), NOW, 0),
        (FORGET, NOW + 10, 0),
        (rate("a", "b", 1, NOW + 18), NOW + 20, 0),
    ]
    story += [(FORGET, NOW + 30, 0), (rate("a", "c", 2, NOW + 38), NOW + 40, 0)]
    for start in range(len(story)):
        assert votes(*story, *story[start:]) == {"c": 2}


def test_a_forget_with_its_own_ts_goes_by_that_but_wins_a_tie_between_partitions():
    forget = (FORGET._replace(ts=NOW + 5), NOW + 5, 0)
    assert read((rate("a", "w", 1, AHEAD), NOW, 0), forget)[1] == [Outcome.APPLIED, Outcome.OUTLIVED]
    assert votes(forget, (rate("a", "w", 1, NOW + 5), NOW + 5, 1)) == {}


def test_an_untimed_correction_beats_a_ts_that_is_ahead_and_its_repeat():
    ahead = (rate("a", "w", 1, AHEAD), NOW, 0)
    assert votes(ahead, (rate("a", "w", 3), NOW + 5, 1), ahead) == {"w": 3}
    assert votes(ahead, (RETRACT, NOW + 5, 0), ahead) == {}
    assert votes(ahead, (RETRACT, NOW + 5, 0), (rate("a", "w", 4), NOW + 6, 0)) == {"w": 4}
    gold = Event(Op.GOLD, "a", answer=1)
    engine, _ = read((gold._replace(ts=AHEAD), NOW, 0), (gold._replace(answer=3), NOW + 5, 0))
    assert engine.item_table()["label"] == ["3"]


def test_a_backfill_replaces_nothing_whether_its_time_is_in_the_event_or_on_the_record():
    newer = (rate("a", "w", 1), NOW, 0)
    assert votes(newer, (rate("a", "w", 3, 5), NOW + 5, 0), (rate("a", "w", 4), 5, 0)) == {"w": 1}


def forgotten_and_restored():
    engine = fitted(crowd())
    send(engine, rate("alice@example.com", "w1", 2, 100), rate("last", "w1", 2, 9000))
    engine.item_feed.pop_all()
    send(engine, Event(Op.FORGET, "alice@example.com", ts=5000))
    return engine, Engine.restore(engine.snapshot())


def test_a_snapshot_has_no_trace_of_the_item_even_before_its_tombstone_is_out():
    for engine in forgotten_and_restored():
        arrays = engine.snapshot().arrays
        assert not any(b"alice" in array.tobytes() for array in arrays.values())
        assert not arrays["published.figures"][-2].any()


@pytest.mark.parametrize("freeze_before", [0, 2600])
def test_a_hidden_id_still_shuts_older_ratings_out_and_can_come_back(freeze_before):
    engines = forgotten_and_restored()
    for engine in engines:
        engine.freeze(freeze_before)
        again = rate("alice@example.com", "w1", 2, 100), rate("alice@example.com", "w2", 2, 6000)
        assert send(engine, *again) == [Outcome.STALE, Outcome.APPLIED]
        assert engine.explain("alice@example.com")["worker"] == ["w2"]
    assert digest(engines[0]) == digest(engines[1])


def test_a_hidden_id_freezes_under_its_own_hash():
    _, engine = forgotten_and_restored()
    assert engine.item_feed.pop_all().forgotten == []
    engine.freeze(8000)
    assert send(engine, rate("alice@example.com", "w1", 2, 100)) == [Outcome.FROZEN]


def test_a_hidden_row_that_does_not_exist_is_refused():
    saved = forgotten_and_restored()[0].snapshot()
    saved.arrays["item_ids.hidden"]["row"] = 10**6
    with pytest.raises(InputError, match="hidden"):
        Engine.restore(saved)


def test_a_search_for_groups_outlasts_growth_and_freezing(monkeypatch):
    monkeypatch.setattr("streamrasch.engine.update.patterns._SLICE_VOTES", 1000)
    engine = fitted(crowd())
    engine.apply(ratings([900, 900, 901], [90, 91, 92], [1, 1, 1]))
    engine.item_feed.pop_all()
    search = engine.searching_for_groups()
    next(search)
    engine.apply(ratings(range(1000, 9000), range(1000, 9000), [1] * 8000))
    assert engine.freeze(2600)
    with pytest.raises(StopIteration) as end:
        while True:
            next(search)
    assert end.value.value == ([30, 2, 1], [3000, 2, 1])
