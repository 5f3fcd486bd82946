"""A worker who changes is found, and fitted apart from then on."""

from dataclasses import replace

import numpy as np
import pytest

from bench.crowds.changes import changed, fit_in_time, flags
from streamrasch import Labeler, checks, stats
from streamrasch.core.errors import InputError
from streamrasch.core.events import Event, Events, Op
from streamrasch.core.ids import Ids
from streamrasch.engine import Engine
from streamrasch.engine.update.slots import MOST_CHANGES, changes_of
from streamrasch.stats.simulate import Panel
from tests.engine.crowds import SCALE, column, counts_of, digest, fitted, noisy, rate, ratings, send
from tests.engine.test_events import assert_counts_are_the_sum_of_shares
from tests.engine.test_exchange import trade_until_quiet
from tests.engine.test_warm_start import after

T0 = 1_700_000_000_000


def panel(shifts, n_judges=3, seed=0, items_shift=0):
    """Each judge rates each item, a second apart. The judge w0 is off by the item's shift."""
    random = np.random.default_rng(seed)
    items, workers = np.divmod(np.arange(len(shifts) * n_judges), n_judges)
    truth = random.integers(1, 4, len(shifts)) + items_shift
    answers = noisy(random, truth[items] + np.where(workers == 0, shifts[items], 0), 0.5)
    return ratings(items, workers, answers, T0 + 1000 * items)


def halfway(shift, n_items=600):
    return np.where(np.arange(n_items) < n_items // 2, 0, shift)


def who(engine):
    return [change.worker for change in engine.changed_workers()]


def began(engine, worker="w0"):
    """The items at which the worker's eras began."""
    return ((changes_of(engine._state, engine.worker_row(worker))["since"] - T0) // 1000).tolist()


def mean_expected(engines, items):
    expected = {item: x for engine in engines for item, x in column(engine.item_table(), "expected").items()}
    return np.mean([expected[f"i{item}"] for item in items])


def assert_unmoved(engines, steady, n_items=600):
    for half in np.split(np.arange(n_items), 2):
        assert mean_expected(engines, half) == pytest.approx(mean_expected([steady], half), abs=0.05)


@pytest.mark.parametrize("n_judges", [2, 3, 6])
@pytest.mark.parametrize("shift", [-1, 1])
def test_a_shift_is_dated_and_sized_and_moves_neither_half(shift, n_judges):
    engine = fitted(panel(halfway(shift), n_judges))
    table = engine.worker_table()
    assert table["changed_at"][0] == pytest.approx(T0 + 300_000, abs=10_000)
    assert table["change"][0] == pytest.approx(shift * 0.95, abs=0.15)
    assert set(table["changed_at"][1:]) == {None} and np.isnan(table["change"][1:]).all()
    assert_unmoved([engine], fitted(panel(halfway(0), n_judges)))


@pytest.mark.parametrize("model", ["ordinal", "rasch"])
def test_the_other_models_have_eras_too(model):
    engine = fitted(panel(halfway(1)), model)
    assert who(engine) == ["w0"]
    assert_counts_are_the_sum_of_shares(engine)


def test_a_change_in_the_items_is_nobodys_and_stays_in_the_labels():
    engine = fitted(panel(halfway(0), items_shift=halfway(-1)))
    assert not who(engine)
    assert mean_expected([engine], range(300)) - mean_expected([engine], range(300, 600)) > 0.75


@pytest.mark.slow
@pytest.mark.parametrize("at", [150, 300, 400, 500])
def test_a_shift_and_an_opposite_change_in_the_items_put_no_blame_on_the_others(at):
    """The two cancel in the mean of a steady judge's colleagues. At one time, they cancel in w0's own answers too."""
    for seed in range(10):
        named = who(fitted(panel(halfway(1), seed=seed, items_shift=np.where(np.arange(600) < at, 0, -1))))
        assert named == ["w0"] or (at == 300 and not named)


def test_a_smaller_fall_in_the_items_long_after_a_shift_is_nobodys():
    for seed in range(8):
        random, items = np.random.default_rng(seed), np.arange(7200) // 3
        truth = np.rint(random.normal(3.4 - 0.6 * (np.arange(2400) >= 1600), 0.9)).clip(1, 5) - 0.7
        workers = np.arange(7200) % 3
        answers = noisy(random, truth[items] + (workers == 0) * (items >= 1200), 0.55)
        assert who(fitted(ratings(items, workers, answers, T0 + 1000 * items))) == ["w0"]


@pytest.mark.parametrize("shift", [0, 1])
def test_a_judges_liking_for_a_topic_is_no_change_but_a_lasting_shift_is(shift):
    random, (items, workers) = np.random.default_rng(0), np.divmod(np.arange(8000), 4)
    topic = items // 50
    felt = random.uniform(0.5, 3, 40)[topic] + random.normal(0, 0.3, (40, 4))[topic, workers]
    answers = noisy(random, felt + shift * (workers == 0) * (items >= 1000), 0.5)
    assert who(fitted(ratings(items, workers, answers, T0 + 1000 * items))) == ["w0"] * shift


def test_a_judge_who_joins_changes_nobody():
    events = panel(halfway(-2), 4)
    assert not who(fitted(events.take((np.arange(2400) % 4 > 0) | (np.arange(2400) >= 1200))))


def test_a_judge_who_turns_random_is_the_only_one_blamed():
    events = panel(halfway(0), 4)
    events.answer[1200::4] = np.random.default_rng(0).integers(5, size=300)
    engine = fitted(events)
    assert who(engine) == ["w0"]
    assert "stray further" in checks.worker_changed(engine.changed_workers())


@pytest.mark.parametrize("seed", range(5))
def test_a_rate_of_flags_that_falls_is_found(seed):
    engine = fit_in_time(flags(2000, seed))
    assert changed(engine) == {0}
    assert engine.worker_table()["change"][0] == pytest.approx(0.15 - 0.32, abs=0.05)


def test_a_brief_fault_gets_an_era_of_its_own():
    shifts = np.zeros(3000, int)
    shifts[1500:1600] = 1
    assert began(fitted(panel(shifts))) == pytest.approx([1500, 1600], abs=10)


@pytest.mark.parametrize("order", ["shuffled", "reversed", "by judge"])
def test_the_order_of_the_rows_does_not_matter(order):
    events, rows = panel(halfway(1, 6000)), np.arange(18_000)
    keys = {"shuffled": np.random.default_rng(0).random(len(rows)), "reversed": -rows, "by judge": rows % 3}
    engine = fitted(events.take(np.argsort(keys[order], kind="stable")))
    assert who(engine) == ["w0"] and began(engine) == pytest.approx([3000], abs=15)


def test_rows_with_no_order_or_sorted_by_answer_show_no_change():
    events = panel(halfway(1))
    assert not who(fitted(replace(events, ts=np.full(len(events), T0))))
    by_answer = panel(halfway(0)).take(np.argsort(panel(halfway(0)).answer, kind="stable"))
    assert not who(fitted(replace(by_answer, ts=T0 + np.arange(len(events)))))


def test_a_lopsided_job_that_comes_judge_by_judge_is_not_taken_for_sorted():
    random, items, workers = np.random.default_rng(0), np.tile(np.arange(1000), 3), np.arange(3000) // 1000
    answers = 4 - (random.random(1000) < 0.05)[items] - ((workers == 2) & (items >= 500))
    assert who(fitted(ratings(items, workers, answers, T0 + np.arange(3000)))) == ["w2"]


@pytest.mark.parametrize("per_call", [1, 30])
def test_the_librarys_calls_give_an_order(per_call, tmp_path):
    events, labeler = panel(halfway(1)), Labeler("0..4")
    columns = events.item.texts(), events.worker.texts(), events.answer.tolist()
    for at in range(0, len(events), per_call):
        call = [values[at : at + per_call] for values in columns]
        labeler.add(*(values[0] for values in call)) if per_call == 1 else labeler.update(*call)
    labeler.settle()
    labeler.save(tmp_path)
    table = Labeler.load(tmp_path).workers()
    assert table["change"][0] == pytest.approx(0.95, abs=0.15) and np.isnan(table["change"][1:]).all()
    assert set(table["changed_at"]) == {None}


def test_batches_and_checkpoints_do_not_matter():
    events = panel(np.repeat([0, 1, -1], 200))
    whole, engine = fitted(events), Engine(SCALE)
    for start in range(0, len(events), 97):
        engine.apply(events.take(slice(start, start + 97)))
        engine = Engine.restore(engine.snapshot())
    for _ in engine.settling():
        break
    engine = Engine.restore(engine.snapshot())
    engine.settle()
    assert len(began(whole)) == 2 and digest(engine) == digest(whole)


def test_counts_stay_exact_whatever_is_taken_back():
    events = panel(halfway(1))
    engine, late = fitted(events), T0 + 10**7
    for some in (
        [rate(f"i{n}", "w0", int(events.answer[3 * n]), late) for n in range(5)],  # repeats, in another era
        [rate(f"i{n}", "w0", 4, late) for n in range(5, 10)],
        [Event(Op.FORGET, f"i{n}", ts=late) for n in range(290, 310)],
        [Event(Op.BAN, worker="w0", ts=late, since=T0 + 400_000)],
        [Event(Op.UNBAN, worker="w0", ts=late)],
    ):
        send(engine, *some)
        assert_counts_are_the_sum_of_shares(engine)
        engine.settle()
        assert_counts_are_the_sum_of_shares(engine)
        assert len(began(engine)) == 1
    send(engine, *(Event(Op.FORGET, f"i{n}", ts=late + 1) for n in range(600)))
    assert not counts_of(engine).any()


def test_a_change_goes_with_its_votes():
    events = panel(halfway(1))
    engine = fitted(events)
    engine.worker_feed.pop_due()
    send(engine, *(Event(Op.RETRACT, f"i{n}", "w0", ts=T0 + 10**7) for n in range(300, 600)))
    engine.settle()
    assert column(engine.worker_feed.pop_due(), "changed_at")["w0"] is None
    assert_counts_are_the_sum_of_shares(engine)
    never_sent = events.take((np.arange(1800) < 900) | (np.arange(1800) % 3 > 0))
    assert_unmoved([engine], fitted(never_sent))


def test_a_banned_worker_is_no_longer_warned_of():
    engine = fitted(panel(halfway(1)))
    send(engine, Event(Op.BAN, worker="w0", since=T0 + 300_000))
    engine.settle()
    assert not who(engine) and engine.worker_table()["changed_at"][0]


def stream(engine, events, step, horizon):
    """Yields after each `step` items, and freezes all but the latest `horizon`."""
    for start in range(0, len(events), 3 * step):
        engine.apply(events.take(slice(start, start + 3 * step)))
        engine.settle()
        engine.item_feed.pop_all()
        yield
        engine.freeze(engine.latest_ts - 1000 * horizon)


@pytest.mark.parametrize("horizon", [10**6, 100])
def test_a_shift_leaves_the_estimate_where_it_was(horizon):
    def mean(shift):
        engine = Engine(SCALE)
        for _ in stream(engine, panel(halfway(shift)), step=50, horizon=horizon):
            pass
        return stats.estimate([engine]).table["mean"][0]

    assert mean(1) == pytest.approx(mean(0), abs=0.03)  # the plain average moves by a sixth


def test_frozen_votes_still_show_how_a_worker_was():
    engine = Engine(SCALE)
    for _ in stream(engine, panel(halfway(1)), step=30, horizon=0):
        pass
    assert began(engine) == pytest.approx([300], abs=5)


@pytest.mark.slow
def test_endless_changes_keep_memory_and_the_scale_level():
    shifts, engine, slots, errors = np.tile(np.repeat([0, 1, 0, -1], 200), 12), Engine(SCALE), [], []
    steady = stream(other := Engine(SCALE), panel(0 * shifts), step=100, horizon=150)
    for _ in zip(stream(engine, panel(shifts), step=100, horizon=150), steady, strict=True):
        slots.append(engine._state.fit.n_slots)
        errors.append(engine.item_table()["expected"].mean() - other.item_table()["expected"].mean())
    (change,) = Engine.restore(engine.snapshot()).changed_workers()
    assert change.number == pytest.approx(47, abs=3)
    assert max(slots) == slots[-20] == 4 + MOST_CHANGES
    assert np.abs(errors[4:]).max() < 0.1


def test_a_change_between_two_jobs_is_found_and_then_carried():
    first, second = panel(halfway(0)), panel(np.ones(600, int), seed=1)
    new = after(fitted(first), events=replace(second, ts=second.ts + 10**7))
    assert began(new) == pytest.approx([10_000], abs=5) and who(new) == ["w0"]
    assert_unmoved([new], after(fitted(first), events=panel(halfway(0), seed=1)))
    third = after(new, events=panel(np.ones(600, int), seed=2))
    assert not who(third) and third.worker_table()["changed_at"] == new.worker_table()["changed_at"]


def test_shards_take_their_eras_from_the_first():
    events, shards = panel(halfway(1)), [Engine(SCALE) for _ in range(3)]
    for number, shard in enumerate(shards):
        shard.exchange.divide_among(3, is_told_changes=number > 0)
        shard.apply(events.take(np.arange(1800) // 3 % 3 == number))
    trade_until_quiet(shards)
    assert [who(shard) for shard in shards] == [["w0"], [], []]
    for shard in shards[1:]:
        assert shard.exchange.set_outside_changes("w0", shards[0].exchange.own_changes()["w0"])
        assert not shard.exchange.set_outside_changes("w0", b"not changes")
    trade_until_quiet(shards)
    assert {began(Engine.restore(shard.snapshot()))[0] for shard in shards} == set(began(shards[0]))
    assert all((counts_of(shard) >= 0).all() for shard in shards)
    assert_unmoved(shards, fitted(panel(halfway(0))))


def test_eras_that_go_round_in_a_circle_are_refused():
    saved = fitted(panel(halfway(1))).snapshot()
    previous = saved.arrays["fit.previous"]
    previous[previous.max()] = previous.argmax()
    with pytest.raises(InputError, match="eras"):
        Engine.restore(saved)


def test_the_warning_holds_for_a_day_and_tells_of_each_change_once():
    events, engine = panel(np.repeat([0, 1, 0], 200)), Engine(SCALE)
    recent = checks.RecentChanges(engine)
    engine.apply(events.take(slice(1200)))
    engine.settle()
    assert (recent.watch(0), recent.watch(0), recent.watch(80_000)) == (True, False, False)
    assert "the worker 'w0' changed at 2023-11-14 22:16:" in recent.warning and "higher" in recent.warning
    assert not recent.watch(90_000) and recent.warning is None
    engine.apply(events.take(slice(1200, None)))
    engine.settle()
    assert recent.watch(90_001) and "lower" in recent.warning

    send(engine, rate("much later", "w1", 0, T0 + 10**9))
    restarted = checks.RecentChanges(engine)
    assert not restarted.watch(0) and restarted.warning is None


@pytest.mark.slow
@pytest.mark.parametrize("seed", [18, 27])
def test_a_job_that_was_settled_all_along_ends_with_the_changes_of_its_replay(seed):
    crowd, random = Panel(SCALE.size, 1500, 30, bad_share=0.4), np.random.default_rng(seed)
    live, again, n_batches = Engine(SCALE), Engine(SCALE), 0
    live.apply(Events.registrations(Ids.of(crowd.items)))
    while live.remaining().finished < len(crowd.items):
        for worker in random.permutation(crowd.workers).tolist():
            if items := live.next_items(10, worker):
                n_batches += 1
                answers = crowd.answers(worker, items, live.n_ratings / 7500)
                events = Events.ratings(Ids.of(items), Ids.of([worker] * len(items)), answers)
                for engine in (live, again):
                    engine.apply(replace(events, ts=np.full(len(items), T0 + n_batches)))
                live.item_feed.pop_due()
        live.settle()
        list(live.item_feed.rescan())
        live.item_feed.pop_due()
    again.settle()
    assert live.changed_workers() == again.changed_workers() != []
    assert again.item_table()["finished"].mean() >= 0.99


@pytest.mark.parametrize("seed", [0, 1])
def test_a_lasting_change_stays_found_through_many_settlings(seed):
    events, engine, found = panel(np.repeat([0, 0.8], [150, 350]), n_judges=4, seed=seed), Engine(SCALE), []
    for start in range(0, len(events), 28):
        engine.apply(events.take(slice(start, start + 28)))
        engine.settle()
        found.append(len(engine.changed_workers()))
    assert found[-1] == 1 and np.sum(np.diff(found) < 0) <= 1
