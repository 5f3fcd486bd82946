"""An item's responsibilities: what each of its votes adds to its worker's expected counts.

`base.py` defines the words.
"""

import numpy as np

from streamrasch.jit import helper
from streamrasch.jit.lanes import WIDTH, exp, largest, load, maximum, splat, store, total
from streamrasch.model.base import IMPOSSIBLE, NO_GOLD, Targets

# In the anchor, a vote is weighted by its state's likelihood to the power of this over the number of votes.
_PLAUSIBILITY = 0.2
_LEAST_SUPPORT = 0.01  # in votes, for a level that nobody gave


@helper
def state_probs(loglik: np.ndarray, log_prior: np.ndarray, out: np.ndarray) -> None:
    """softmax(loglik + log_prior), for one item. `out` may be `loglik`."""
    top = splat(IMPOSSIBLE)
    for s in range(0, len(out), WIDTH):
        store(out, s, load(loglik, s) + load(log_prior, s))
        top = maximum(top, load(out, s))
    peak, mass = largest(top), splat(0)
    for s in range(0, len(out), WIDTH):
        store(out, s, exp(load(out, s) - peak))
        mass += load(out, s)
    scale = splat(1) / total(mass)
    for s in range(0, len(out), WIDTH):
        store(out, s, load(out, s) * scale)


@helper
def _anchor_pulls(
    anchor: np.ndarray, loglik: np.ndarray, answers: np.ndarray, n_votes: np.float32, out: np.ndarray
) -> float:
    """Write to `out` each answer's weight in the anchor, and return their sum, which is above 0.

    An answer that the item's other votes make implausible weighs less, so that a spammer cannot drag the scale.
    """
    for answer in range(len(answers)):
        out[answer] = loglik[anchor[answer]]
    for answer in range(0, len(answers), WIDTH):
        store(out, answer, exp(load(out, answer) * (_PLAUSIBILITY / n_votes)))
    mass = np.float32(0)
    for answer in range(len(answers)):
        out[answer] *= answers[answer]
        mass += out[answer]
    return mass  # type: ignore[return-value]


@helper
def _weigh_by_votes(support: np.ndarray, answers: np.ndarray, out: np.ndarray) -> None:
    mass = splat(0)
    for s in range(0, len(out), WIDTH):
        votes = splat(_LEAST_SUPPORT)
        for answer in range(len(answers)):
            votes += load(support, (answer, s)) * answers[answer]
        store(out, s, load(out, s) * votes)
        mass += load(out, s)
    scale = splat(1) / total(mass)
    for s in range(0, len(out), WIDTH):
        store(out, s, load(out, s) * scale)


@helper
def item_responsibilities(
    targets: Targets,
    log_prior: np.ndarray,
    loglik: np.ndarray,
    answers: np.ndarray,
    gold: int,
    out: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Write to `out` the responsibilities of one item that has votes or gold. `gold` is its gold code.

    With gold, they are the posterior without the states that gold rules out. Otherwise the anchor draws
    them toward the votes, as `Targets` says.

    Where votes are mixed in, they are zero unless the item has two votes, or one vote and gold: a lone vote
    always agrees with itself, so it says nothing about its worker. `scratch` is `answers`' length, padded.
    """
    weight, n_votes = targets.anchor_weight, np.float32(0)
    for count in answers:
        n_votes += count
    for s in range(0, len(out), WIDTH):
        store(out, s, load(loglik, s) + load(targets.gold, (gold, s)))
    if weight > 0 and gold == NO_GOLD and not answers[-1]:  # only "don't know" can put an item off the scale
        out[targets.anchor[-1]] = IMPOSSIBLE
    state_probs(out, log_prior, out)
    if len(targets.support):
        _weigh_by_votes(targets.support, answers, out)
    if weight > 0 and n_votes + (gold != NO_GOLD) < 1.5:  # the votes of copies are fractions
        for s in range(0, len(out), WIDTH):
            store(out, s, 0)
        return
    if weight == 0 or gold != NO_GOLD:
        return
    scale = weight / _anchor_pulls(targets.anchor, loglik, answers, n_votes, scratch)
    for s in range(0, len(out), WIDTH):
        store(out, s, load(out, s) * (1 - weight))
    for answer in range(len(answers)):
        out[targets.anchor[answer]] += scale * scratch[answer]
