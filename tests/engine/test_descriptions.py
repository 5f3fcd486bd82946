"""Tags, text and predictions: against the plain rules, in any batches, across a checkpoint and under a horizon."""

import json
from itertools import pairwise

import numpy as np
import pytest

from streamrasch import Labeler
from streamrasch.core.descriptions import Description, clean_tags
from streamrasch.core.errors import InputError, Rejected
from streamrasch.core.events import ARRIVAL, Event, Events, Op, Outcome, parse_event
from streamrasch.core.ids import Ids
from streamrasch.engine import Engine
from tests.engine.crowds import SCALE, digest
from tests.engine.test_events import mixed_events

DAY = 86_400_000


def describe(item, ts=-1, **fields):
    return parse_event({"op": "describe", "item": item, **fields}, SCALE)._replace(ts=ts)


def rate(item, ts, worker="ann"):
    return Event(Op.RATE, item, worker, 1, ts)


def after(*events, window=None):
    engine = Engine(SCALE)
    engine.set_window(window)
    engine.apply(Events.of(events))
    return engine


def tags(engine, item):
    return engine.tags_of(np.array([engine.item_row(item)]))[0]


def saved_bytes(engine):
    return b"".join(array.tobytes() for array in engine.snapshot().arrays.values())


def with_descriptions(events, seed, n_items, predictions=True):
    random, mixed = np.random.default_rng(seed), []
    for i, event in enumerate(events):
        if random.random() < 0.3:
            values = {"tags": {"v": int(random.integers(9))}, "text": f"text {i}"}
            values |= {"prediction": random.random(SCALE.size)} if predictions else {}
            fields = {
                k: v if random.random() < 0.9 else None for k, v in values.items() if random.random() < 0.6
            }
            ts = max(i - int(random.integers(80)) - 80, 0)
            mixed.append(describe(f"i{random.integers(n_items)}", ts, **fields))
        mixed.append(event)
    return mixed


@pytest.mark.parametrize("seed", range(3))
def test_the_latest_field_stands_however_the_events_are_cut_and_saved(seed):
    timed = [event for event in mixed_events(seed, 2000, 150, 8) if event.ts >= 0]
    events = with_descriptions(timed, seed, 200)
    whole, cut = after(*events, window=100), after(window=100)
    edges = [0, *sorted(np.random.default_rng(seed).choice(len(events), 40)), len(events)]
    for k, (start, stop) in enumerate(pairwise(edges)):
        cut.apply(Events.of(events[start:stop]))
        cut = Engine.restore(cut.snapshot()) if k % 7 == 0 else cut
    assert digest(whole) == digest(cut)

    standing = {}
    for event in sorted(events, key=lambda event: event.ts):
        if event.op is Op.FORGET:
            standing.pop(event.item, None)
        elif event.op is Op.DESCRIBE:
            given = {name: x for name, x in event.description._asdict().items() if x is not None}
            standing[event.item] = standing.get(event.item, Description())._replace(**given)
    items = [f"i{n}" for n in range(200)]
    expected = [standing.get(item, Description()) for item in items]
    assert whole.texts_of(Ids.of(items)) == [description.text or None for description in expected]
    for item, description in zip(items, expected, strict=True):
        if len(rows := whole.listed_rows(Ids.of([item]))):
            assert tags(whole, item).get("v") == json.loads(description.tags or "{}").get("v")
            prediction = np.array(description.prediction or np.zeros(SCALE.size))
            assert np.allclose(whole.predictions_of(rows)[0] * prediction.sum(), prediction)


def test_tags_and_text_change_no_label_and_list_no_item():
    events = [event for event in mixed_events(1, 2000, 150, 8) if event.ts >= 0]
    plain, described = after(*events), after(*with_descriptions(events, 1, 400, predictions=False))
    plain.settle()
    described.settle()
    assert described.item_table()["item"] == plain.item_table()["item"]
    assert (described.item_table()["probs"] == plain.item_table()["probs"]).all()
    assert not len(described.registered().starts)
    assert not [name for name in plain.snapshot().arrays if name.startswith(("descriptions", "predictions"))]


def test_only_new_tags_or_a_new_prediction_publish_an_item_again():
    engine = after(describe("a", tags={"v": 1}, text="secret"), describe("b", tags={"v": 1}), rate("a", 1))

    def published(**fields):
        engine.apply(Events.of([describe("a", **fields)]))
        return engine.item_feed.pop_due().table

    table = published()
    assert (table["item"], table["tags"]) == (["a"], [{"v": "1"}]) and "secret" not in str(table)
    assert published(tags={"v": "1"}, text="other")["item"] == []
    assert published(prediction=[1, 1, 0, 0, 0])["item"] == ["a"]
    assert published(prediction=[2, 2, 0, 0, 0])["item"] == []
    assert published(tags=None)["tags"] == [{}]


@pytest.mark.parametrize("is_rated", [False, True])
def test_a_forget_leaves_nothing_in_the_saved_state_and_shuts_a_repeat_out(is_rated):
    event = describe("patient-7", 5, tags={"who": "Ada"}, text="private", prediction=[1, 0, 0, 0, 0])
    engine = after(event, *[rate("patient-7", 6)] * is_rated, Event(Op.FORGET, "patient-7", ts=7))
    engine = Engine.restore(engine.snapshot())
    assert engine.apply(Events.of([event])) == [Outcome.STALE]
    assert not any(word in saved_bytes(engine) for word in (b"patient", b"Ada", b"private"))
    assert not engine.snapshot().arrays["predictions.probs"].any()


def test_an_untimed_event_overrules_a_description_whose_ts_is_ahead():
    engine, arrivals = Engine(SCALE), np.array([(10, 1, False), (20, 1, True)], ARRIVAL)
    engine.apply(
        Events.of([describe("a", 900, text="old"), describe("a", 20, text="new")]), arrivals=arrivals
    )
    assert engine.texts_of(Ids.of(["a"])) == ["new"]
    forget = Events.of([Event(Op.FORGET, "a", ts=30)])
    engine.apply(forget, arrivals=np.array([(30, 1, True)], ARRIVAL))
    assert engine.texts_of(Ids.of(["a"])) == [None]


def test_memory_stays_level_under_a_horizon_with_a_new_tag_on_every_item():
    engine, sizes = Engine(SCALE), []
    for day in range(8):
        names = [f"{day}-{n:03}" for n in range(300)]
        events = [describe(name, day * DAY, tags={"trace": name}, text=f"text of {name}") for name in names]
        engine.apply(Events.of(events + [rate(name, day * DAY) for name in names[:100]]))
        engine.settle()
        for _ in range(2):
            engine.item_feed.pop_all()
            engine.freeze(day * DAY)
        sizes.append(engine._state.descriptions.table_bytes + engine._state.descriptions.records.nbytes)
    assert sizes[-1] == sizes[2] and b"text of 6" not in saved_bytes(engine)
    assert tags(engine, "7-001") == {"trace": "7-001"}
    outcomes = engine.apply(Events.of([describe("0-001", text="late"), rate("0-200", 8 * DAY)]))
    assert outcomes.tolist() == [
        Outcome.FROZEN,
        Outcome.APPLIED,
    ]  # one that was only described did not freeze


def test_a_registered_item_keeps_its_description_past_the_horizon():
    engine = after(describe("a", 1, text="waits"), describe("b", 1, text="goes"), Event(Op.REGISTER, "a"))
    engine.freeze(DAY)
    assert engine.texts_of(Ids.of(["a", "b"])) == ["waits", None]


def test_replaced_texts_do_not_pile_up():
    engine = Engine(SCALE)
    for n in range(40):
        engine.apply(Events.of([describe(str(item), text=f"{n:<10000}") for item in range(20)]))
    assert engine.size().bytes < 2_500_000 and engine.texts_of(Ids.of(["3"])) == [f"{39:<10000}"]


def test_the_first_rating_gives_the_window_in_any_order():
    events = [rate("a", 2 * DAY), rate("a", DAY + 5, "bo"), rate("a", 3 * DAY, "bo"), rate("b", 2 * DAY)]
    for engine in (after(*events, window=DAY), after(*events[::-1], window=DAY)):
        assert tags(engine, "a") == {"window": "1970-01-02T00:00:00Z"}
    late = after(*events)
    late.item_feed.pop_all()
    late.set_window(DAY)
    assert late.item_feed.pop_due().table["tags"] == [{"window": "1970-01-03T00:00:00Z"}] * 2


def test_groups_cross_tags():
    described = [
        describe("a", tags={"v": 1, "x": 'p"'}),
        describe("b", tags={"v": 1, "x": "q"}),
        describe("c", tags={"v": 2}),
    ]
    engine = after(*described, *(rate(item, 0) for item in "abcd"), window=DAY)
    start = "1970-01-01T00:00:00Z"
    for names, expected in {
        (): [()] * 4,
        ("v",): [("1",), ("1",), ("2",), ("",)],
        ("x", "window"): [('p"', start), ("q", start), ("", start), ("", start)],
    }.items():
        codes, values = engine.groups(engine.item_rows(), names)
        assert [values[code] for code in codes] == expected and len(values) == len(set(expected))
    assert engine.tag_names() == ["v", "window", "x"]


@pytest.mark.parametrize(
    "field, value",
    [
        *(
            ("tags", x)
            for x in (
                ["a"],
                {str(n): n for n in range(17)},
                {"a": "é" * 129},
                {"a" * 257: 1},
                {"a": [1]},
                {"": 1},
            )
        ),
        *(("text", x) for x in (3, "x" * 16385, "\ud800")),
        *(("prediction", [x, 0, 0, 0, 0]) for x in (0, -1, np.nan, np.inf, 10**400, "1", True, None)),
        *(("prediction", x) for x in ([0.5, 0.5], [], 1)),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_value_past_a_limit_is_rejected_with_a_reason(field, value):
    with pytest.raises(Rejected) as caught:
        describe("a", **{field: value})
    assert caught.value.reason == f"bad_{field}"


def test_the_limits_themselves_are_allowed():
    most = {f"{n:<256}": "é" * 128 for n in range(16)}
    assert describe("a", tags=most, text="x" * 16384).description[:2] == (clean_tags(most), "x" * 16384)


def test_a_model_with_scores_refuses_predictions():
    labeler = Labeler("1..2", model="rasch")
    with pytest.raises(InputError, match="rasch takes no predictions"):
        labeler.describe(["a"], predictions=np.array([[0.3, 0.7]]))
    labeler.describe(["a"], tags=[{"v": 1}], predictions=[None])
    labeler.add("a", "ann", 1)
    assert labeler.posterior("a").tags == {"v": "1"}


def test_the_library_names_a_bad_row():
    with pytest.raises(InputError, match="at position 1, a probability"):
        Labeler("1..2").describe(["a", "b"], predictions=np.array([[0.3, 0.7], [np.nan, 1]]))
