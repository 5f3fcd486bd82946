"""The M step's arithmetic: a damped Newton step for each worker and the crowd's means, and the tables that follow."""

from typing import NamedTuple

import numpy as np

from streamrasch.jit import helper, kernel, stack, subroutine
from streamrasch.jit.lanes import WIDTH, add_to, exp, load, maximum, splat, store, total
from streamrasch.model.base import IMPOSSIBLE, Logits, Model

ONE_VOTE = 2**15  # responsibilities and counts are integers in this unit, so that taking one back is exact
MAX_STEP = 1.0
_MOST_TRIES = 6
_RIDGE = 1e-6  # covers float32's rounding, so that the curvature stays positive


class CrowdSums(NamedTuple):
    """What the crowd's own step needs to know of the workers just fitted, summed over them."""

    covariance: np.ndarray  # [P, P], of a worker's posterior
    distance: np.ndarray  # [P], from the crowd's means to where a worker's full step leads

    @classmethod
    def zeros(cls, n_params: int) -> "CrowdSums":
        return cls(np.zeros((n_params, n_params)), np.zeros(n_params))


@subroutine
def _fill_table(logits: Logits, theta: np.ndarray, table: np.ndarray, scratch: np.ndarray) -> None:
    n_dense, n_answers, n_states = logits.features.shape
    for s in range(0, n_states, WIDTH):
        top = splat(IMPOSSIBLE)
        for a in range(n_answers):
            logit = load(logits.base, (a, s)) + load(logits.gain, s) * theta[n_dense + a]
            for d in range(n_dense):
                logit += load(logits.features, (d, a, s)) * theta[d]
            store(table, (a, s), logit)
            top = maximum(top, logit)
        mass = splat(0)
        for a in range(n_answers):
            mass += exp(load(table, (a, s)) - top)
        store(scratch, 0, mass)
        for lane in range(WIDTH):
            scratch[lane] = np.log(scratch[lane])
        for a in range(n_answers):
            store(table, (a, s), load(table, (a, s)) - top - load(scratch, 0))


@kernel
def fill_tables(logits: Logits, params: np.ndarray, rows: np.ndarray, tables: np.ndarray) -> None:
    """tables[row, answer, state] = log P(answer | state, params[row])"""
    scratch = stack.zeros((WIDTH,), np.float32)
    for row in rows:
        _fill_table(logits, params[row], tables[row], scratch)


class _Scratch(NamedTuple):
    """Room for working out one worker's derivatives. All but `probs` are rows over the states."""

    probs: np.ndarray  # [A, S]: P(answer | state)
    n_votes: np.ndarray  # the worker's counts, summed over the answers
    feature_means: np.ndarray  # [D, S]: each feature's mean under `probs`
    # For one answer at a time:
    expected: np.ndarray  # its counts, as the model has them
    residual: np.ndarray  # its real counts less those
    centred: np.ndarray  # [D, S]: its features less their means


@helper
def _dot(one: np.ndarray, other: np.ndarray) -> float:
    sums = splat(0)
    for s in range(0, len(one), WIDTH):
        sums += load(one, s) * load(other, s)
    return total(sums)


@helper
def _weighted_dot(weights: np.ndarray, one: np.ndarray, other: np.ndarray) -> float:
    sums = splat(0)
    for s in range(0, len(one), WIDTH):
        sums += load(weights, s) * load(one, s) * load(other, s)
    return total(sums)


@helper
def _sum_over_answers(logits: Logits, table: np.ndarray, counts: np.ndarray, work: _Scratch) -> None:
    n_dense, n_answers, n_states = logits.features.shape
    for s in range(0, n_states, WIDTH):
        store(work.n_votes, s, 0)
        for d in range(n_dense):
            store(work.feature_means, (d, s), 0)
    for a in range(n_answers):
        for s in range(0, n_states, WIDTH):
            prob = exp(load(table, (a, s)))
            store(work.probs, (a, s), prob)
            add_to(work.n_votes, s, load(counts, (a, s)) * (1 / ONE_VOTE))
            for d in range(n_dense):
                add_to(work.feature_means, (d, s), prob * load(logits.features, (d, a, s)))


@helper
def _couple_biases(a: int, weights: np.ndarray, probs: np.ndarray, n_dense: int, curve: np.ndarray) -> None:
    """The curvature between the bias for answer `a` and each earlier one.

    On a long scale this is most of the work, and four sums at once keep the CPU from waiting on each.
    """
    for first in range(0, a, 4):
        b0, b1, b2, b3 = first, min(first + 1, a), min(first + 2, a), min(first + 3, a)
        s0 = s1 = s2 = s3 = splat(0)
        for s in range(0, len(weights), WIDTH):
            weight = load(weights, s)
            s0, s1 = s0 + weight * load(probs, (b0, s)), s1 + weight * load(probs, (b1, s))
            s2, s3 = s2 + weight * load(probs, (b2, s)), s3 + weight * load(probs, (b3, s))
        sums = total(s0), total(s1), total(s2), total(s3)
        for b in range(first, min(first + 4, a)):
            curve[n_dense + a, n_dense + b] = -sums[b - first]
            curve[n_dense + a, n_dense + a] += sums[b - first]
            curve[n_dense + b, n_dense + b] += sums[b - first]


@subroutine
def _derivatives(
    logits: Logits,
    table: np.ndarray,
    counts: np.ndarray,
    work: _Scratch,
    slope: np.ndarray,
    curve: np.ndarray,
) -> None:
    """The gradient of sum(counts * table), and the lower triangle of minus its Hessian.

    Adding one number to every bias changes nothing. Building the biases' diagonal from the rest, and centring
    their slope, keeps that exactly true, where rounding would swamp the prior of a very busy worker.
    """
    n_dense, n_answers, n_states = logits.features.shape
    gain, expected, residual, centred = logits.gain, work.expected, work.residual, work.centred
    _sum_over_answers(logits, table, counts, work)
    for i in range(len(slope)):
        slope[i] = 0
        for j in range(i + 1 if i < n_dense else 0):
            curve[i, j] = 0
        curve[i, i] = 0

    mean_slope = 0.0
    for a in range(n_answers):
        for s in range(0, n_states, WIDTH):
            store(expected, s, load(work.n_votes, s) * load(work.probs, (a, s)))
            store(residual, s, load(counts, (a, s)) * (1 / ONE_VOTE) - load(expected, s))
            for d in range(n_dense):
                store(centred, (d, s), load(logits.features, (d, a, s)) - load(work.feature_means, (d, s)))
        for d in range(n_dense):
            slope[d] += _dot(residual, centred[d])
            curve[n_dense + a, d] = _weighted_dot(expected, centred[d], gain)
            for e in range(d + 1):
                curve[d, e] += _weighted_dot(expected, centred[d], centred[e])
        slope[n_dense + a] = _dot(residual, gain)
        mean_slope += slope[n_dense + a] / n_answers
        for s in range(0, n_states, WIDTH):
            store(expected, s, load(expected, s) * load(gain, s) * load(gain, s))
        _couple_biases(a, expected, work.probs, n_dense, curve)
    for a in range(n_answers):
        slope[n_dense + a] -= mean_slope


@subroutine
def _invert(matrix: np.ndarray, column: np.ndarray) -> None:
    """Replace the lower triangle of a positive definite matrix by its whole inverse. `column` is scratch.

    This is the sweep operator (Goodnight, 1979). It does as much arithmetic as going through a Cholesky factor,
    but its inner loop sums nothing, and so the compiler can vectorise it. That matters on a long scale.
    """
    n = len(matrix)
    for k in range(n):
        scale = 1 / max(matrix[k, k], 1e-9)
        for i in range(n):
            column[i] = matrix[max(i, k), min(i, k)]
        for i in range(n):
            row, factor = matrix[i], column[i] * scale
            for j in range(np.uint64(i + 1)):
                row[j] -= factor * column[j]
        for i in range(n):
            matrix[max(i, k), min(i, k)] = column[i] * scale
        matrix[k, k] = -scale
    for i in range(n):
        for j in range(i + 1):
            matrix[i, j] = matrix[j, i] = -matrix[i, j]


@subroutine
def _log_posterior(
    precision: np.ndarray, means: np.ndarray, theta: np.ndarray, table: np.ndarray, counts: np.ndarray
) -> float:
    fit = splat(0)
    for a in range(len(table)):
        for s in range(0, table.shape[1], WIDTH):
            fit += load(counts, (a, s)) * load(table, (a, s))
    penalty = 0.0
    for i in range(len(means)):
        pull = precision[i, i] * (theta[i] - means[i])
        for j in range(i):
            pull += 2 * precision[i, j] * (theta[j] - means[j])
        penalty += (theta[i] - means[i]) * pull
    return total(fit) / ONE_VOTE - penalty / 2


@kernel
def fit_workers(
    logits: Logits,
    precision: np.ndarray,
    means: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
    params: np.ndarray,
    tables: np.ndarray,
    sums: CrowdSums,
) -> None:
    """Take one step for each row, and add to `sums`."""
    n_dense, n_answers, n_states = logits.features.shape
    size = len(means)
    vectors, by_feature = (
        stack.zeros((3, n_states), np.float32),
        stack.zeros((2, n_dense, n_states), np.float32),
    )
    probs = stack.zeros((n_answers, n_states), np.float32)
    work = _Scratch(probs, vectors[0], by_feature[0], vectors[1], vectors[2], by_feature[1])
    slope, step = stack.zeros((size,), np.float64), stack.zeros((size,), np.float64)
    curve = stack.zeros((size, size), np.float64)
    for row in rows:
        _derivatives(logits, tables[row], counts[row], work, slope, curve)
        for i in range(size):
            curve[i, i] *= 1 + _RIDGE
            for j in range(size):
                slope[i] -= precision[i, j] * (params[row, j] - means[j])
                curve[i, j] += precision[i, j]
        _invert(curve, step)
        longest, promise = MAX_STEP, 0.0
        for i in range(size):
            move = 0.0
            for j in range(size):
                move += curve[i, j] * slope[j]
                sums.covariance[i, j] += curve[i, j]
            step[i] = move
            longest = max(longest, abs(move))
            promise += move * slope[i]
        for i in range(size):
            sums.distance[i] += params[row, i] + step[i] - means[i]

        # Where answers are nearly certain, the curvature is a poor guide: halve a step that falls well short.
        before = _log_posterior(precision, means, params[row], tables[row], counts[row])
        length, taken = MAX_STEP / longest, 0.0
        for _ in range(_MOST_TRIES):
            for i in range(size):
                params[row, i] += step[i] * (length - taken)
            _fill_table(logits, params[row], tables[row], work.residual)
            if length * promise < 1e-3 - 1e-5 * before:  # too small to tell from rounding
                break
            if (
                _log_posterior(precision, means, params[row], tables[row], counts[row])
                > before + length * promise / 4
            ):
                break
            length, taken = length / 2, length


def step_means(
    model: Model, means: np.ndarray, sums: CrowdSums, n_fitted: int, n_held: int, held_total: np.ndarray
) -> np.ndarray:
    """The crowd's means after one Newton step taken jointly with the workers just fitted.

    Those workers will follow the means, so their curvature enters as a Schur complement; stepping workers and
    means in turn would crawl. `sums` is from `fit_workers`. The other workers, whose parameters add up to
    `held_total`, are held where they are.
    """
    precision = model.precision
    slope = precision @ (sums.distance + held_total - n_held * means)
    slope -= model.means_precision @ (means - model.prior_means)
    curve = (n_fitted + n_held) * precision - precision @ sums.covariance @ precision + model.means_precision
    step = np.linalg.solve(curve, slope)
    return means + step * (MAX_STEP / max(MAX_STEP, np.abs(step).max()))
