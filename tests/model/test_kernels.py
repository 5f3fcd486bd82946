"""Each kernel against a slow, plain numpy version of the formulas in docs/model.md."""

import itertools
from dataclasses import replace

import numba
import numpy as np
import pytest

from bench.crowds.experiments import fit
from bench.crowds.recipes import Recipe
from streamrasch.engine.items.posterior import evidence_of
from streamrasch.engine.kernels.arrays import POOL
from streamrasch.engine.kernels.responsibilities import EVERY
from streamrasch.engine.update.m_step import update_responsibilities
from streamrasch.jit import lanes
from streamrasch.model import MODELS, model_named
from streamrasch.model.partial_credit import Ordinal, Rasch
from streamrasch.model.worker_kernels import ONE_VOTE, CrowdSums, fill_tables, fit_workers, step_means

each_model = pytest.mark.parametrize("name", MODELS)


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=0)


def partial_credit_table(theta, position, alpha):
    thresholds = -np.diff(theta)
    steps = alpha * (position - thresholds[:, None])
    return log_softmax(np.vstack([np.zeros(len(position)), steps.cumsum(axis=0)]))


def robust_table(theta, k):
    """The letters are those of docs/model.md. The numbers are written out, to check the model's constants."""
    a, d, e, o, *b = theta
    unit = max((k - 1) / 6, 1)
    points, step = np.linspace(0, k - 1, min(k, 21), retstep=True)
    states = [(z, 1) for z in points] + [(z, 0.75) for z in points] + [(z + step / 2, 1) for z in points[:-1]]
    outward, columns = np.mean((2 * points / (k - 1) - 1) ** 2), []
    for z, alpha in states:
        slope = a + e * ((2 * z / (k - 1) - 1) ** 2 - outward)
        on_scale = [
            alpha * (-slope * ((x - z) / unit) ** 2 / 2 + d * (abs(x - z) < step - 1e-9)) for x in range(k)
        ]
        columns.append(np.add([*on_scale, alpha * d + 0.25 * (alpha < 1)], b))
    columns.append(np.add([0] * k + [o], b))
    return log_softmax(np.transpose(columns))


def plain_table(name, k, theta):
    """log P(answer | state), without the padding."""
    if name == "robust":
        return robust_table(theta, k)
    if name == "rasch":
        return partial_credit_table(theta, Rasch.SCORES, 1)
    alpha = np.exp(Ordinal.LOG_ALPHA)
    return partial_credit_table(theta, np.repeat(range(k), len(alpha)), np.tile(alpha, k))


def filled(model, params):
    """The kernel's tables of log P(answer | state), one for each row of `params`."""
    tables = np.zeros((len(params), model.n_levels + 1, model.n_states), np.float32)
    fill_tables(model.logits, params, np.arange(len(params)), tables)
    return tables


def log_posterior(name, model, counts, params, means):
    """What the M step maximises: the joint log posterior of all the workers and the crowd's means."""
    value = -(means - model.prior_means) @ model.means_precision @ (means - model.prior_means) / 2
    for own, theta in zip(counts, params, strict=True):
        table = plain_table(name, model.n_levels, theta)
        value += (own[: len(table), : table.shape[1]] * table).sum() / ONE_VOTE
        value -= (theta - means) @ model.precision @ (theta - means) / 2
    return value


def newton_step(function, x, h=1e-3):
    """The Newton step toward the maximum of `function`, with derivatives taken by finite differences."""
    moves = h * np.eye(len(x))
    slope = np.array([function(x + u) - function(x - u) for u in moves]) / (2 * h)
    curve = [
        [function(x + u + v) - function(x + u - v) - function(x - u + v) + function(x - u - v) for v in moves]
        for u in moves
    ]
    return np.linalg.solve(-np.array(curve) / (4 * h * h), slope)


def workers_near_their_fit(model, n_workers, distance):
    """Workers' parameters, and the expected counts that parameters about `distance` away would give."""
    random = np.random.default_rng(0)
    params = model.prior_means + 0.1 * random.normal(size=(n_workers, len(model.prior_means)))
    probs = np.exp(filled(model, params + distance * random.normal(size=params.shape)))
    probs[:, len(model.logits.base) :] = 0
    is_state = model.logits.gain > 0
    return params, (probs * is_state * random.uniform(1, 4, model.n_states) * ONE_VOTE).astype(np.int64)


def take_step(model, params, counts):
    """Run `fit_workers` on a copy. Returns the new parameters, their tables, and the sums for `step_means`."""
    params, tables = params.copy(), filled(model, params)
    sums = CrowdSums.zeros(params.shape[1])
    rows = np.arange(len(params))
    fit_workers(model.logits, model.precision, model.prior_means.copy(), rows, counts, params, tables, sums)
    return params, tables, sums


@pytest.mark.parametrize(
    ("name", "k"), [*itertools.product(MODELS, [2, 5, 11]), ("robust", 25), ("robust", 31)]
)
def test_tables_follow_the_equations(name, k):
    model = model_named(name)(k)
    params = model.prior_means + 0.5 * np.random.default_rng(k).normal(size=(3, len(model.prior_means)))
    for theta, table in zip(params, filled(model, params), strict=True):
        expected = plain_table(name, k, theta)
        assert table[: len(expected), : expected.shape[1]] == pytest.approx(expected, rel=1e-4, abs=2e-3)


@each_model
def test_a_worker_takes_a_newton_step(name):
    model = model_named(name)(4)
    params, counts = workers_near_their_fit(model, 1, 0.02)
    after, tables, _ = take_step(model, params, counts)
    step = newton_step(lambda x: log_posterior(name, model, counts, [x], model.prior_means), params[0])
    assert after[0] - params[0] == pytest.approx(step, abs=2e-3)
    assert np.array_equal(tables, filled(model, after))


@each_model
def test_no_step_makes_a_worker_fit_worse(name):
    model = model_named(name)(4)
    params, counts = workers_near_their_fit(model, 30, 1.5)
    for _ in range(5):
        after, _, _ = take_step(model, params, 50 * counts)
        for own, old, new in zip(50 * counts, params, after, strict=True):
            before, now = (log_posterior(name, model, [own], [x], model.prior_means) for x in (old, new))
            assert now > before - 1e-4 * abs(before)
        params = after


@each_model
def test_the_means_take_their_part_of_a_joint_newton_step(name):
    model = model_named(name)(3)
    params, counts = workers_near_their_fit(model, 2, 0.02)
    means, size = model.prior_means.copy(), params.shape[1]
    held = means + 0.1  # a third worker, who is not refitted

    def joint(x):
        value = log_posterior(name, model, counts, x[size:].reshape(2, size), x[:size])
        return value - (held - x[:size]) @ model.precision @ (held - x[:size]) / 2

    step = step_means(model, means, take_step(model, params, counts)[2], 2, 1, held) - means
    assert step == pytest.approx(newton_step(joint, np.append(means, params))[:size], abs=2e-3)


def plain_responsibilities(model, log_prior, loglik, votes, gold):
    """What `item_share` should give. `votes` counts each answer, in fractions where workers copy each other."""
    targets = model.targets
    logits = loglik + log_prior + targets.gold[gold]
    if isinstance(model, Ordinal):
        logits += np.log(0.01 + np.pad(np.repeat(votes[:-1], 11), (0, len(logits) - 11 * model.n_levels)))
    if not targets.anchor_weight:
        return np.exp(log_softmax(logits))
    if round(votes.sum()) + bool(gold) < 2:
        return np.zeros(len(loglik))
    if gold:
        return np.exp(log_softmax(logits))
    if not votes[-1]:  # nobody said "don't know"
        logits[targets.anchor[-1]] = -np.inf
    pull = votes * np.exp(0.2 * loglik[targets.anchor] / votes.sum())
    anchor = np.bincount(targets.anchor, pull / pull.sum(), len(loglik))
    return (1 - targets.anchor_weight) * np.exp(log_softmax(logits)) + targets.anchor_weight * anchor


def assert_sums_follow_the_votes(engine, crowd):
    """Work out from the crowd's votes all that recomputing the items stores, and compare."""
    state, n = engine._state, engine.n_items
    model, stretches = state.model, state.stretches
    rows = np.array([engine.item_row(str(item)) for item in crowd.item])
    workers = state.workers[[engine.worker_row(str(worker)) for worker in crowd.worker]]
    slots, family = workers["slot"], workers["copied"]

    # The votes of one family on one item count as one between them.
    is_kin = (rows[:, None] == rows) & (family[:, None] == family) & (family > 0)
    fraction = 1 / np.maximum(is_kin.sum(axis=1), 1)
    loglik, votes = np.zeros((n, model.n_states)), np.zeros((n, crowd.n_levels + 1))
    np.add.at(loglik, rows, fraction[:, None] * state.fit.tables[slots, crowd.answer])
    np.add.at(votes, (rows, crowd.answer), fraction)
    assert state.fit.loglik[:n] == pytest.approx(loglik, rel=1e-5, abs=1e-4)

    stretch = (np.arange(n)[:, None] >= stretches.stops[: stretches.n_ended]).sum(axis=1)
    evidence = evidence_of(state, np.arange(n))
    assert evidence.loglik == pytest.approx(loglik, rel=1e-5, abs=1e-4)
    assert evidence.votes == pytest.approx(votes, abs=1e-5)
    assert np.all(evidence.tilt == stretches.tilts[stretch])

    gold = state.items["gold"][:n]
    log_priors = state.fit.beliefs[: model.n_states] + stretches.tilts[stretch]
    expected = [
        plain_responsibilities(model, *item) for item in zip(log_priors, loglik, votes, gold, strict=True)
    ]
    weights = np.where(gold, 1, 1 - stretches.discounts[stretch])
    if model.targets.anchor_weight:  # an item counts for at most 50 votes in the pool
        weights *= 50 / np.maximum(np.bincount(rows, slots == POOL), 50)
    assert state.fit.responsibilities[:n] / ONE_VOTE == pytest.approx(weights[:, None] * expected, abs=2e-4)

    counts, totals = np.zeros_like(state.fit.counts), np.zeros_like(state.fit.totals)
    np.add.at(counts, (slots, crowd.answer), state.fit.responsibilities[rows])
    np.add.at(totals, gold, state.fit.responsibilities[:n])
    assert np.array_equal(counts, state.fit.counts)
    assert np.array_equal(totals, state.fit.totals)


def small_crowd():
    """Sixty items with one to five votes each, a few of which are "don't know"."""
    crowd = Recipe(n_workers=8).draw(60).first(1 + np.arange(60) % 5)
    crowd.answer[::17] = crowd.n_levels
    return crowd


@each_model
def test_a_sweep_leaves_the_sums_that_the_votes_give(name):
    crowd = small_crowd()
    assert_sums_follow_the_votes(fit(crowd, name, gold=range(10)), crowd)


def test_copies_have_fractions_of_a_vote_and_each_stretch_has_its_own_prior_and_weight():
    crowd = small_crowd()
    engine = fit(crowd, gold=range(10))
    state, stretches = engine._state, engine._state.stretches
    state.workers["copied"] = [1, 1, 1, 0, 5, 5, 0, 0]
    stretches.n_ended, stretches.stops[:2], stretches.discounts[:3] = 2, [20, 45], [0.25, 0.9, 0]
    stretches.tilts[:2] = np.random.default_rng(0).normal(size=(2, state.model.n_states))
    assert update_responsibilities(state, np.arange(60), EVERY, budget=10_000).n_rows == 60
    assert_sums_follow_the_votes(engine, crowd)


def test_an_item_that_many_newcomers_rate_has_a_bounded_weight_in_the_pool():
    crowd, newcomers = small_crowd(), np.arange(100, 220)
    crowd = replace(
        crowd,
        item=np.append(crowd.item, np.full(len(newcomers), 30)),
        worker=np.append(crowd.worker, newcomers),
        answer=np.append(crowd.answer, newcomers % 2),
    )
    engine = fit(crowd)
    assert engine._state.fit.responsibilities[engine.item_row("30")].sum() < ONE_VOTE / 2
    assert_sums_follow_the_votes(engine, crowd)


def test_the_vector_exp_has_five_digits():
    @numba.njit
    def exp_in_place(values):
        for start in range(0, len(values), lanes.WIDTH):
            lanes.store(values, start, lanes.exp(lanes.load(values, start)))

    values = np.linspace(-40, 0, 4000, dtype=np.float32)
    expected = np.exp(np.maximum(values.astype(float), -30))
    exp_in_place(values)
    assert values == pytest.approx(expected, rel=1e-5, abs=0)
