"""What finding a family of copies does to the reports and to the feed."""

import numpy as np

from streamrasch.core.events import Event, Events, Op
from streamrasch.engine.update.patterns import update_patterns
from tests.engine.crowds import column, fitted, noisy, ratings


def panel_with_copies():
    """Workers 5 and 6 repeat worker 4."""
    random = np.random.default_rng(0)
    truth = random.integers(5, size=300)
    answers = [noisy(random, truth, sd) for sd in (0.5, 0.6, 0.7, 0.8, 1.6)]
    answers = np.column_stack(answers + answers[-1:] * 2)
    items, workers = np.indices(answers.shape)
    return fitted(ratings(items.ravel(), workers.ravel(), answers.ravel()))


def named(engine):
    return {worker: name for worker, name in column(engine.worker_table(), "copies").items() if name}


def test_the_first_of_a_family_is_not_named_as_their_own_copy():
    assert named(panel_with_copies()) == {"w5": "w4", "w6": "w4"}


def test_a_family_outlasts_the_items_that_showed_it():
    engine = panel_with_copies()
    engine.item_feed.pop_all()
    assert engine.freeze(engine.latest_ts + 1) == 300
    items, workers = np.indices((20, 7))
    engine.apply(ratings(300 + items.ravel(), workers.ravel(), items.ravel() % 5))
    engine.settle()
    assert named(engine) == {"w5": "w4", "w6": "w4"}


def test_a_banned_worker_leaves_their_family():
    engine = panel_with_copies()
    engine.apply(Events.of([Event(Op.BAN, worker="w4")]))
    engine.settle()
    assert named(engine) == {"w6": "w5"}


def test_only_a_change_of_families_moves_the_fit():
    state = panel_with_copies()._state

    def search_asks():
        before, state.schedule.searched_at = state.fit.version, 0
        update_patterns(state, 0)
        return state.fit.version > before

    assert not search_asks()
    state.workers["copied"] = 0
    assert search_asks()
