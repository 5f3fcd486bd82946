"""The warning for a topic that holds more than one question."""

import numpy as np
import pytest

from streamrasch.checks import RecentReplacements
from streamrasch.core.events import Outcome
from tests.daemon.support import T0, crowd, events_of, log_of, quick_job, run_until_idle

EVENTS = crowd(60)


def changed(events, ts=T0 + 10**6):
    return [event | {"label": event["label"] % 5 + 1, "ts": ts} for event in events]


@pytest.mark.parametrize(
    ("more", "warns"),
    [
        (changed(EVENTS), True),
        (changed(EVENTS, T0 - 1), True),
        (changed(EVENTS[:25]), False),
        (EVENTS, False),
    ],
    ids=["a second question", "an earlier question", "some corrections", "a repeat"],
)
def test_it_warns_only_when_many_votes_replace_others(tmp_path, caplog, more, warns):
    status = run_until_idle(log_of(EVENTS + more), quick_job(tmp_path))
    assert ("replaced_votes" in status.notices.current) == ("several questions" in caplog.text) == warns


def test_the_warning_ends_when_the_replacing_does():
    replacements, events = RecentReplacements(), events_of(EVENTS)
    replacements.watch(events, np.full(len(events), Outcome.REPLACED))
    assert "100% of the ratings" in replacements.warning
    for _ in range(30):
        replacements.watch(events, np.full(len(events), Outcome.APPLIED))
    assert not replacements.warning
