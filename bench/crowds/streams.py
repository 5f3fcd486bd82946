"""Simulated streams with a horizon, and the experts who label them.

Three judges rate three releases in two languages. The bias that they share changes twice, and differs by release
and by language. Items freeze after a day, and an expert labels about 100 of each release.
"""

import functools
from collections import defaultdict

import numpy as np

from streamrasch import stats
from streamrasch.core.descriptions import Description, Descriptions, clean_tags
from streamrasch.core.events import Event, Events, Op, Sample
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Scale
from streamrasch.core.slices import finished
from streamrasch.engine import Engine, expert_wait_ms

DAY = 24 * 3600 * 1000
N_DAYS, ITEMS_A_DAY, N_JUDGES, N_LEVELS = 6, 300, 3, 5
RELEASES, LANGUAGES, BY = np.array(["v1", "v2", "v3"]), np.array(["en", "de"]), [("release",)]


@functools.cache
def description(release, language):
    return Description(clean_tags({"release": str(release), "language": str(language)}))


class Stream:
    """An item's id is its number."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        n = N_DAYS * ITEMS_A_DAY
        self.seed, self.day = seed, np.arange(n) // ITEMS_A_DAY
        release = np.clip(np.arange(n) * 3 / n + random.uniform(-0.5, 0.5, n), 0, 2).astype(int)
        language = (random.random(n) < 0.3).astype(int)
        self.tags = {"release": RELEASES[release], "language": LANGUAGES[language]}
        quality = random.normal(2.2, 0.3, 3)[release] + random.normal(size=n)
        self.truth = np.rint(quality).clip(0, N_LEVELS - 1).astype(int)
        period = np.searchsorted(np.sort(random.integers(n, size=2)), np.arange(n))
        bias = sum(
            random.uniform(-most, most, 3)[of]
            for most, of in [(0.8, period), (0.3, release), (0.2, language)]
        )
        felt = (self.truth + bias + 0.3 * random.normal(size=n))[:, None] + random.normal(0, 0.2, N_JUDGES)
        self.answers = np.rint(felt + 0.4 * random.normal(size=felt.shape)).clip(0, N_LEVELS - 1).astype(int)
        self.engine = Engine(Scale(range(N_LEVELS)))

    def ids(self, items):
        return [f"{self.seed}-{item}" for item in items]

    def run(self, expert, days=N_DAYS):
        for day in range(days):
            items, now = np.flatnonzero(self.day == day), (day + 1) * DAY
            tags = list(map(description, self.tags["release"][items], self.tags["language"][items]))
            self.engine.apply(Events.describing(Ids.of(self.ids(items)), Descriptions.of(tags)))
            rows = zip(self.ids(items), self.answers[items].tolist(), strict=True)
            rated = [Event(Op.RATE, item, f"j{j}", a, now) for item, row in rows for j, a in enumerate(row)]
            self.engine.apply(Events.of(rated))
            expert(self, day)
            self.engine.item_feed.pop_all()
            self.engine.freeze(now + 1, groupings=BY, wait_ms=expert_wait_ms(DAY))
        return self

    def label(self, ids):
        gold = [
            Event(Op.GOLD, id, answer=self.truth[int(id.split("-")[1])], sample=Sample.RANDOM) for id in ids
        ]
        self.engine.apply(Events.of(gold))

    def review(self, n, group=None):
        self.label(stats.review([self.engine], n, "random", BY, group)["item"])


def steady(stream, day):
    stream.review(300 // N_DAYS)


def in_bursts(stream, day):
    if day % 3 == 2:
        stream.review(900 // N_DAYS)


def favouring_a_release(stream, day):
    stream.review(300 // N_DAYS)
    stream.review(50, "v3")


def with_a_draw_of_their_own(stream, day):
    """Their number changes from day to day."""
    n = round(stream.random.uniform(0.3, 1.7) * 300 / N_DAYS)
    stream.label(stream.ids(stream.random.choice(np.flatnonzero(stream.day == day), n, replace=False)))


EXPERTS = [steady, in_bursts, favouring_a_release, with_a_draw_of_their_own]


def check(stream):
    """For each kind of interval, whether each one holds the truth, and its width. An empty one does not hold."""
    found, sums = {}, finished(stream.engine.summing([(name,) for name in stream.tags]))
    for by in (None, *stream.tags):
        table = finished(stats.estimating([sums], stream.engine.scale, (by,) if by else ())).table
        truth = np.array([stream.truth[stream.tags[by] == g if by else ...].mean() for g in table["group"]])
        found[by or "all"] = table["low"], truth, table["high"]
        if by == "release":
            table, at = stats.with_baseline(table, "v1"), table["group"].index("v1")
            found["differences"] = np.delete(
                [table["diff_low"], truth - truth[at], table["diff_high"]], at, axis=1
            )
    return {
        kind: np.array([(low <= truth) & (truth <= high), high - low])
        for kind, (low, truth, high) in found.items()
    }


def coverage(n_streams, experts):
    """The share of the intervals that hold, and their mean width, by kind. The experts take turns."""
    results = defaultdict(list)
    for seed in range(n_streams):
        for kind, result in check(Stream(seed).run(experts[seed % len(experts)])).items():
            results[kind].append(result)
    return {kind: np.nanmean(np.hstack(own), axis=1) for kind, own in results.items()}
