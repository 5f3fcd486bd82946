from contextlib import contextmanager

import pytest

from streamrasch import stats
from streamrasch.stats import LiveAccuracy, gold_accuracy
from tests.stats import jobs
from tests.web.site import serving


def test_the_status_has_the_checked_accuracy_once_there_is_gold():
    with serving([engine := jobs.job()]) as site:
        none = site.get("status")["checked"]
        assert (none["n_gold"], none["accuracy"]) == (0, None) and "No random gold" in none["text"]
        check = stats.accuracy([jobs.give(engine, jobs.drawn(60))])
        figures = {name: pytest.approx(getattr(check, name)) for name in ("accuracy", "low", "high")}
        assert site.get("status")["checked"] == {"n_gold": 60, "text": check.summary()} | figures


def test_the_loop_does_not_wait_for_the_calibration_nor_does_it_run_twice(monkeypatch):
    is_held, calibrate = [], gold_accuracy.cross_calibrate
    with serving([jobs.give(jobs.job(), jobs.drawn(30))]) as site:

        def watched(*arguments):
            is_held.append(site.status.engines.lock.locked())
            return calibrate(*arguments)

        monkeypatch.setattr(gold_accuracy, "cross_calibrate", watched)
        assert site.get("status")["checked"] == site.get("status")["checked"]
    assert is_held == [False]


def test_a_check_that_freezing_interrupts_starts_afresh():
    engine, checker, turns = jobs.give(jobs.job(), jobs.drawn(30)), LiveAccuracy(), []

    @contextmanager
    def turn():
        turns.append(len(turns) == 5 and jobs.freeze_all(engine))
        yield

    assert checker.latest([engine], turn).n_gold == 30 and any(turns)
