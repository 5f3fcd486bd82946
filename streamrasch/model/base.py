"""What a model is to the engine: tables of features and priors over a grid of item states.

The words used throughout this package:

- An item is in one hidden *item state*, or just *state*, such as "clearly at level 2". A model lists its
  states, and says how likely each answer is in each of them. This is not the state that the engine saves.
- An item's *responsibilities* are what each of its votes adds to its worker's expected counts. There is one for
  each state, and they are close to the item's posterior. The M step fits the workers to those counts.
- The *beliefs* are what has been learned about the items as a whole, such as how common each state is.
- A *bias* is a worker's tendency to give one answer, whatever the item.
- The *anchor* draws an item's responsibilities toward its votes. It keeps each state close to the answer that it is
  named after.
- A *gold code* is 0 for an item without gold, and otherwise 1 plus the gold answer.

Shapes: there are K levels, A = K + 1 answers (the last is "don't know"), and S states, padding included (see
`pad`). A worker has P = D + n_answers parameters: the weights of D features, then a bias for each answer
that the model takes into account.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamrasch.jit.lanes import padded

IMPOSSIBLE = -1e30  # stands for the log of 0; unlike -inf, it gives no NaN when subtracted from itself
LEAST_PROBABILITY = 1e-6  # the calibration takes logs, and a model may give 0
_UNITS_IN_A_SCALE = 6
_LOWEST_LOGIT = -80  # much below this, exp underflows in float32
_UNANIMOUS_VOTES = 3
_NONE = np.zeros(0)
_LEAST_LEAD = 1.05  # a level that must be the label is at least this much likelier than any other

# The rows of an array that is indexed by gold code.
NO_GOLD, FIRST_GOLD = 0, 1
ANY_GOLD = slice(1, None)
GOLD_LEVELS = slice(1, -1)  # a row for each level
GOLD_OFF_SCALE = -1


class Logits(NamedTuple):
    """logit(answer l | state s) = base[l, s] + sum_d theta[d] features[d, l, s] + gain[s] theta[D + l]

    `theta` is one worker's parameters. `n_answers` is A, or K in a model that ignores "don't know".
    """

    base: np.ndarray  # float32 [n_answers, S]
    features: np.ndarray  # float32 [D, n_answers, S]
    gain: np.ndarray  # float32 [S]


class Targets(NamedTuple):
    """How gold and the anchor make an item's responsibilities differ from its posterior.

    `gold` has a row for each gold code, which is added to the item's log-likelihoods. A model's anchor either
    mixes the votes into the posterior, or multiplies it by them.
    """

    gold: np.ndarray  # float32 [A + 1, S]: rules out the states that the gold contradicts
    anchor: np.ndarray  # int32 [A]: the state that each answer stands for
    anchor_weight: float  # the fraction that is mixed in on those states; 0 turns that off
    support: np.ndarray  # float32 [A, S]: summed over the votes, it multiplies the posterior; or [0, S]


@dataclass
class Crowd:
    """What is known of the workers as a whole."""

    means: np.ndarray  # [P]: the mean of each worker parameter
    answers: np.ndarray  # [K]: how many votes give each level, each counted by `Model.information`
    coverage: float = 0.0  # the fraction of the items that a typical vote's worker has rated
    is_known: bool = False  # whether most votes come from workers who have given others


class Posteriors(NamedTuple):
    """What is believed of n items."""

    probs: (
        np.ndarray
    )  # [n, K], given that the item is on the scale; a score names no level, so then the votes' mix
    p_off_scale: np.ndarray
    difficulty: np.ndarray
    value_of_information: np.ndarray  # how much likelier the label would be to be right, after endless votes
    score: np.ndarray = _NONE  # with its standard error, only where the model has no levels
    se: np.ndarray = _NONE
    votes: np.ndarray = _NONE  # [n, K]: those of the `Evidence` that give a level; the engine fills it in


class Evidence(NamedTuple):
    """What is known of n items."""

    loglik: np.ndarray  # float32 [n, S], summed over each item's votes
    votes: np.ndarray  # float32 [n, A]: how many give each answer; a family of copies has one between them
    tilt: np.ndarray | float = 0.0  # float32 [n, S], added to the log prior for the item's mix of levels
    factor: np.ndarray | None = (
        None  # [n, K], from a classifier (`predictions.py`); `readout` does not use it
    )


def levels_in_a_unit(n_levels: int) -> float:
    """Distances on a long scale are measured in units of several levels, so that one prior suits all scales."""
    return max((n_levels - 1) / _UNITS_IN_A_SCALE, 1)


def pad(values: np.ndarray, fill: float = 0.0) -> np.ndarray:
    """As float32, with the last axis lengthened so that kernels can read it in whole SIMD vectors."""
    extra = padded(values.shape[-1]) - values.shape[-1]
    return np.pad(
        values.astype(np.float32), [(0, 0)] * (values.ndim - 1) + [(0, extra)], constant_values=fill
    )


def rows_to_one(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(axis=-1, keepdims=True)


def softmax(logits: np.ndarray) -> np.ndarray:
    return rows_to_one(np.exp(np.maximum(logits - logits.max(axis=-1, keepdims=True), _LOWEST_LOGIT)))


def upholding(probs: np.ndarray, votes: np.ndarray, is_known: float) -> np.ndarray:
    """`probs` [K, n], with a level raised until it leads wherever the `votes` [K, n] must not be overruled.

    That is so where three or more all agree. Among unknown workers nothing speaks against a strict majority either.
    """
    n = votes.sum(axis=0)
    stands = (votes == n) & (n >= _UNANIMOUS_VOTES) if is_known else 2 * votes > n
    probs = np.maximum(probs, _LEAST_LEAD * stands * (probs * ~stands).max(axis=0))
    return probs / probs.sum(axis=0)


class Model(ABC):
    """A model for a scale of `n_levels` levels. It never changes: all that is learned is kept by the engine.

    A subclass sets the attributes below in its constructor, and is listed in `MODELS`. It needs no
    kernel of its own.
    """

    name: str  # as users give it
    description: str  # for the methods section of a paper
    n_levels: int
    has_levels = True  # an item has a true level; otherwise it has a score
    is_calibrated = False  # gold corrects its probabilities (`calibration.py`)
    seeks_patterns = (
        False  # it allows for copies (`copying.py`) and a changing mix of levels (`stretches.py`)
    )
    votes_for_one_optimum = 0  # with no more votes than this for each worker, its fit may have several
    min_votes = 1  # workers with fewer votes than this have one set of parameters between them
    logits: Logits
    targets: Targets
    position: np.ndarray  # float32 [S]: where each state lies, in levels or in score
    on_scale: np.ndarray  # float32 [S]: 1 for a state on the scale, and 0 for one off it or for padding
    precision: np.ndarray  # [P, P], of a worker's parameters about the crowd's means
    prior_means: np.ndarray  # [P], where the crowd's means are expected before any rating
    means_precision: np.ndarray  # [P, P], of the crowd's means about `prior_means`

    @abstractmethod
    def __init__(self, n_levels: int) -> None: ...

    @property
    def n_states(self) -> int:
        return len(self.position)

    @property
    def has_off_scale(self) -> bool:
        """It takes "don't know" as a sign that no level fits. Other models ignore that answer."""
        return len(self.logits.base) > self.n_levels

    @property
    def takes_predictions(self) -> bool:
        """A classifier's probabilities are of an item's true level."""
        return self.has_levels

    @abstractmethod
    def beliefs(self, totals: np.ndarray, crowd: Crowd) -> np.ndarray:
        """Estimate the beliefs, as one vector. Its first S values must be the states' log prior.

        The kernels read only those. Whatever follows them is the model's own, for `readout` to use. The engine
        saves the vector as float32, so a change to its layout needs a migration.

        `totals` [A + 1, S] sums the responsibilities of the items with each gold code.
        """

    def first_beliefs(self) -> np.ndarray:
        """Those before any rating."""
        totals = np.zeros((self.n_levels + 2, self.n_states))
        return self.beliefs(totals, Crowd(self.prior_means, np.zeros(self.n_levels)))

    @abstractmethod
    def readout(self, beliefs: np.ndarray, evidence: Evidence) -> Posteriors:
        """What the crowd makes of some items. The engine's `posterior` then adds what gold has shown."""

    @abstractmethod
    def thresholds(self, params: np.ndarray) -> np.ndarray:
        """From workers' parameters [n, P] to their thresholds [n, K - 1]; NaN where there are none."""

    def figures(self, posteriors: Posteriors) -> np.ndarray:
        """[n, figures]: those that are published, and so are watched for drift."""
        return np.column_stack([posteriors.probs, posteriors.p_off_scale])

    def estimand(self, posteriors: Posteriors) -> np.ndarray:
        """[n, any]: what a further vote is bought to pin down."""
        p_off_scale = posteriors.p_off_scale[:, None]
        return np.hstack([posteriors.probs * (1 - p_off_scale), p_off_scale])

    def log_prior(self, beliefs: np.ndarray) -> np.ndarray:
        """The states' log prior [S], with which every model's beliefs begin."""
        return beliefs[: self.n_states]

    def information(self, params: np.ndarray) -> np.ndarray:
        """How much a vote of each of these workers [n, P] says about an item, relative to the others'."""
        return np.ones(len(params))

    def is_turned_round(self, means: np.ndarray) -> bool:
        """Whether a crowd with these mean parameters answers one end of the scale for items at the other."""
        return False

    def tilts(self, whole: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """What to add to the log prior [n, S] in each of n stretches, whose responsibilities sum to `totals`.

        `whole` [S] is that sum for the whole job. A stretch with the same mix gets no tilt.
        """
        return np.zeros_like(totals)

    def state_probs(self, beliefs: np.ndarray, evidence: Evidence) -> np.ndarray:
        """The probabilities of the states [n, S], before any softening that `readout` applies."""
        return softmax(evidence.loglik + evidence.tilt + self.log_prior(beliefs).astype(np.float32))
