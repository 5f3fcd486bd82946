"""Gold in a state that was saved before gold had cases, which `model/calibration.py` defines.

Such a state kept what gold had taught in its beliefs, and worked that out from `fit.totals`. Its live gold items
still have their votes. Of frozen gold, and of other shards' gold, there are only the totals, so cases are made
up to match.
"""

from typing import Any

import numpy as np

from streamrasch.core.events import Sample
from streamrasch.model import calibration
from streamrasch.model.base import GOLD_LEVELS, Crowd, Evidence, levels_in_a_unit, softmax
from streamrasch.model.robust import Robust
from streamrasch.model.worker_kernels import ONE_VOTE, fill_tables

# This fraction of a gold item's share, for each unit of the scale, lay where its votes put it. The rest lay on the
# states at its true level. It describes saved states, and so must not follow the model's anchor.
_AS_VOTED = 0.07
_MOST_VOTES = 50  # on a made-up item


def add_cases(parts: dict[str, Any], arrays: dict[str, np.ndarray], n_levels: int) -> None:
    totals, gold = arrays["fit.totals"], arrays["ledger.items"]["gold"]
    outside, live = arrays.get("outside.totals", np.zeros_like(totals)), np.zeros_like(totals)
    np.add.at(live, gold, arrays["fit.shares"])
    for part, of_part in {"frozen": totals - outside - live, "outside": outside}.items():
        if part in parts:
            cases = _made_up_cases(Robust(n_levels), arrays, of_part[GOLD_LEVELS] / ONE_VOTE)
            arrays[f"{part}.cases"] = cases.view(np.uint8).reshape(len(cases), cases.itemsize)
            parts[part]["n_cases"] = len(cases)
    # Freezing then waits for the settling.
    parts["schedule"]["has_new_gold"] = bool(totals[GOLD_LEVELS].any())


def _as_voted(model: Robust, totals: np.ndarray) -> np.ndarray:
    """From gold's totals [true level, state] to how many of those items the votes put in each state."""
    totals = np.maximum(totals, 0) * model.on_scale
    nearest = model.position[model.targets.anchor[:-1]]  # on a short scale, the level itself
    at_truth = totals * (model.position == nearest[:, None])
    elsewhere = (totals - at_truth) * levels_in_a_unit(model.n_levels) / _AS_VOTED
    n, n_elsewhere, n_at_truth = (x.sum(axis=1, keepdims=True) for x in (totals, elsewhere, at_truth))
    # An item that had only just got its gold still had all of its share where the votes put it.
    elsewhere *= np.minimum(n / (n_elsewhere + 1e-9), 1)
    return elsewhere + at_truth * np.maximum(n - n_elsewhere, 0) / (n_at_truth + 1e-9)


def _made_up_cases(model: Robust, arrays: dict[str, np.ndarray], totals: np.ndarray) -> np.ndarray:
    """One for each gold item in these totals. They count as random gold, as the release that saved them assumed."""
    counts = _as_voted(model, totals)
    n = min(round(counts.sum()), calibration.most_cases(model.n_levels))
    cases = np.zeros(n, calibration.case_type(model.n_levels))
    if n:
        cells = np.searchsorted(counts.cumsum(), (np.arange(n) + 0.5) * counts.sum() / n)
        cases["truth"], item_states = np.unravel_index(cells, counts.shape)
        votes = arrays["fit.counts"].sum(axis=2, dtype=np.float64) / ONE_VOTE  # [slot, answer]
        if "outside.counts" in arrays:
            votes += arrays["outside.counts"].reshape(*votes.shape, -1).sum(axis=2)
        activity, all_totals = np.maximum(votes.sum(axis=1), 1e-6), arrays["fit.totals"] / ONE_VOTE
        n_votes = min(max(round(activity.sum() / all_totals.sum()), 1), _MOST_VOTES)
        evidence = _made_up_votes(model, arrays["fit.params"], activity, item_states, n_votes)
        coverage = min(activity @ activity / activity.sum() / all_totals.sum(), 1)
        crowd = Crowd(arrays["fit.means"], votes.sum(axis=0)[:-1], coverage, is_known=True)
        cases["probs"] = model.readout(model.beliefs(all_totals, crowd), evidence).probs
        cases["votes"], cases["sample"] = evidence.votes[:, :-1], Sample.RANDOM
    return cases


def _made_up_votes(
    model: Robust, params: np.ndarray, activity: np.ndarray, item_states: np.ndarray, n_votes: int
) -> Evidence:
    """They are drawn from the tables of the job's own workers. The draw is repeatable."""
    n_levels, random = model.n_levels, np.random.default_rng(0)
    tables = np.zeros((len(params), n_levels + 1, model.n_states), np.float32)
    fill_tables(model.logits, params, np.arange(len(params)), tables)
    slots = random.choice(len(params), (len(item_states), n_votes), p=activity / activity.sum())
    probs = softmax(tables[slots, :n_levels, item_states[:, None]])  # [item, vote, level]
    answers = (random.random((*slots.shape, 1)) > probs.cumsum(axis=2)[:, :, :-1]).sum(axis=2)
    votes = np.eye(n_levels + 1, dtype=np.float32)[answers].sum(axis=1)
    return Evidence(tables[slots, answers].sum(axis=1), votes)
