"""Fit the default model's `Weights` across all the sets: `python -m bench.readout [--data DIR] [--left-out]`.

The weights play no part in fitting the workers. So each job is fitted once, and only its readout is repeated.
"""

import argparse
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from bench.crowds.datasets import (
    ALL_SETS,
    GROUPS,
    UNKNOWN,
    load_lopsided,
    load_questions,
)
from bench.crowds.experiments import fit
from bench.crowds.recipes import INDEPENDENT, UNLIKE
from bench.tables import add_data_option, print_table, texts
from streamrasch.engine.items.posterior import evidence_of
from streamrasch.engine.update.m_step import CrowdOf
from streamrasch.model.base import rows_to_one
from streamrasch.model.robust import Robust, Weights
from streamrasch.model.worker_kernels import ONE_VOTE
from streamrasch.stats.baselines import Prediction, majority
from streamrasch.stats.scores import ERROR, SCORES, Scored

# What each job counts in the fit, where one that is cut from a real set counts 1.
WHOLE_SET, LOPSIDED, UNLIKE_CROWD, INDEPENDENT_CROWD = 28, 3, 8, 4

ERROR_WEIGHT = 3  # of the error, beside the log loss
SHARPNESS = 10  # the error is made smooth by raising the probabilities to this power
MOST_ITEMS = 3_000
# The weights are drawn toward neutral values, so that one which few sets inform stays modest.
NEUTRAL = Weights(0.5, 0, 0, -1, 0, 0, 0)
SPREADS = Weights(0.4, 0.5, 5, 0.5, 1.2, 1, 4)
PENALTY = 0.002


class Job:
    """A settled fit, with the evidence on the items whose truth is known."""

    def __init__(self, data):
        engine = fit(data)
        state, items = engine._state, np.intersect1d(data.scored_items(), data.item)[:MOST_ITEMS]
        self.model, self.truth = Robust(data.n_levels), data.truth[items]
        self.vote_error = data.scores(majority(data.votes()), items)[ERROR]
        self.learned = state.fit.totals / ONE_VOTE, CrowdOf(state)
        self.evidence = evidence_of(state, np.array([engine.item_row(str(item)) for item in items]))

    def probs(self, weights):
        self.model.weights = weights
        return self.model.readout(self.model.beliefs(*self.learned), self.evidence).probs

    def cost(self, weights):
        probs, truth = self.probs(weights), (np.arange(len(self.truth)), self.truth)
        return -np.mean(np.log(probs[truth]) + ERROR_WEIGHT * rows_to_one(probs**SHARPNESS)[truth])

    def gap_to_vote(self, weights):
        return self.scores(weights)[ERROR] - self.vote_error

    def scores(self, weights):
        evenly = np.full(len(self.truth), 1 / len(self.truth))
        return Scored(Prediction.of(self.probs(weights)), self.truth).scores(evenly)


class Entry(NamedTuple):
    source: str  # the set that the job was made from
    counts: float
    kind: str  # "whole", "lopsided" or "other"
    job: Job


def cut_from(data):
    """Other jobs that the same crowd might have done: with fewer votes, fewer items, or a shorter scale."""
    yield from (data.first(n) for n in (1, 2, 3, 5))
    yield data.take(np.arange(len(data.item) // 3))
    yield from (data.few(n, seed=0) for n in (20, 50))
    if data.n_levels > 3:
        halves = np.append(2 * np.arange(data.n_levels) // data.n_levels, 2)  # the last is "don't know"
        truth = np.where(data.truth == UNKNOWN, UNKNOWN, halves[data.truth])
        yield replace(data, n_levels=2, answer=halves[data.answer], truth=truth)


def entries_from(folder):
    for name in ALL_SETS:
        questions = [data.shuffled() for data in load_questions(folder / name)]
        for data in questions:
            yield Entry(name, WHOLE_SET / len(questions), "whole", Job(data))
            yield from (Entry(name, 1 / len(questions), "other", Job(part)) for part in cut_from(data))
        for data in load_lopsided(folder / name).values():
            yield Entry(name, LOPSIDED, "lopsided", Job(data.shuffled()))
    yield from (Entry("simulated", UNLIKE_CROWD, "other", Job(recipe.draw())) for recipe in UNLIKE.values())
    yield from (Entry("simulated", INDEPENDENT_CROWD, "other", Job(draw())) for draw in INDEPENDENT.values())


def best_weights(entries):
    counts = [entry.counts for entry in entries]

    def weights(steps):
        return Weights(*(NEUTRAL + steps * np.array(SPREADS)).tolist())

    def cost(steps):
        costs = [entry.job.cost(weights(steps)) for entry in entries]
        return np.average(costs, weights=counts) + PENALTY * steps @ steps

    # The readout works in float32, so the step of the numerical gradient must not be tiny.
    options = {"eps": 1e-3, "gtol": 1e-3}
    return weights(
        minimize(
            cost, np.zeros(len(NEUTRAL)), method="L-BFGS-B", bounds=[(-2, 2)] * len(NEUTRAL), options=options
        ).x
    )


def print_scores(title, entries, weights_for):
    scores, gaps = {}, []
    for name in ALL_SETS:
        weights = weights_for(name)
        gaps += [
            100 * e.job.gap_to_vote(weights) for e in entries if e.source == name and e.kind == "lopsided"
        ]
        scores[name] = np.mean(
            [e.job.scores(weights) for e in entries if e.source == name and e.kind == "whole"], axis=0
        )
    scores |= {group: np.mean([scores[name] for name in names], axis=0) for group, names in GROUPS.items()}
    print_table(title, ["Set", *SCORES], [[name, *texts(values)] for name, values in scores.items()])
    print(
        f"\nLopsided jobs, error less the vote's: {np.mean(gaps):+.1f} on average, {max(gaps):+.1f} at worst"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--left-out", action="store_true", help="also score each set by a fit to the others")
    arguments = parser.parse_args()
    entries = list(entries_from(arguments.data))
    best = best_weights(entries)
    print("\n".join(f"{name}: float = {value:.2f}" for name, value in best._asdict().items()))
    print_scores("Fitted to all the sets", entries, lambda _: best)
    if arguments.left_out:
        print_scores(
            "Each set left out", entries, lambda name: best_weights([e for e in entries if e.source != name])
        )
