"""Gathering the gold that calibrates the job: this state's own, the frozen items', and the other shards'.

Each gold item is taken as a *case*, which `model/calibration.py` defines. Cases are stored and sent as rows of
bytes, since the fields of their records depend on the scale.
"""

import numpy as np

from streamrasch.engine.kernels.arrays import COUNTED, FIRST_GOLD
from streamrasch.engine.recomputing import current_evidence, evidence_and_votes
from streamrasch.engine.state import FOLDS, Frozen, State, in_count_units
from streamrasch.events import Sample
from streamrasch.model import calibration
from streamrasch.model.base import GOLD_LEVELS, Evidence, Levels
from streamrasch.model.worker_kernels import CrowdSums, fit_workers

_MOST_CASES, _MOST_CELLS = 1_000, 20_000  # a cell is a case times a level; more gold would add little
_MOST_VOTES = 2**31  # no state holds more
_CELLS_AT_ONCE = 1_000_000  # of copied counts, which are large on a long scale
_ITEMS_TO_RANK_AMONG = 500
_TIE = 3  # values are tied if they are the same to this many decimal places


def calibrate(state: State) -> None:
    fit, rows = state.fit, _live_rows(state)
    others = [unpacked(state, part.cases) for part in (state.frozen, state.outside) if part]
    cases = np.concatenate([_cases_of(state, rows), *others])
    if not (len(cases) or fit.calibration.any()):
        return
    folds = np.append(_folds_of(state, rows), np.full(len(cases) - len(rows), -1))
    is_in_queue = state.ledger.answers[rows].sum(axis=1) < state.settings.max_ratings
    needed = np.unique(folds[: len(rows)][is_in_queue & (state.items["sample"][rows] == Sample.RANDOM)])
    cases, folds, starts = thinned(state, cases), thinned(state, folds), fit.calibration + fit.fold_shifts
    fit.calibration, fit.fold_shifts[:] = calibration.fit_weights(cases, fit.calibration), 0
    for fold in needed:
        fit.fold_shifts[fold] = calibration.fit_weights(cases[folds != fold], starts[fold]) - fit.calibration
    state.fit.version += 1


def held_out_confidence(state: State, rows: np.ndarray) -> np.ndarray:
    """These gold items' confidence, as it would be without their own gold.

    It decides when they stop. A fit that had seen their gold would buy more votes for just those that are wrong.
    """
    evidence, folds = _evidence_without_gold(state, rows), _folds_of(state, rows)
    probs, votes = _crowd_probs(state, evidence), evidence.votes[:, :-1]
    for fold in np.unique(folds):
        weights, own = state.fit.calibration + state.fit.fold_shifts[fold], folds == fold
        probs[own] = calibration.calibrated(weights, probs[own], votes[own])
    return probs.max(axis=1)


def _evidence_without_gold(state: State, rows: np.ndarray) -> Evidence:
    """Each vote is read by a copy of its worker, refitted to the crowd's view of this item in place of its gold."""
    model, fit = state.model, state.fit
    evidence, votes = evidence_and_votes(state, rows)
    votes = votes[(votes["standing"] == COUNTED) & (votes["in_family"] == 0)]
    change = in_count_units(model.posterior(fit.beliefs, evidence)) - fit.shares[rows]
    unused, step = CrowdSums.zeros(len(fit.means)), max(_CELLS_AT_ONCE // fit.counts[0].size, 1)
    for some in np.split(votes, range(step, len(votes), step)):
        counts, params, tables = (column[some["slot"]] for column in (fit.counts, fit.params, fit.tables))
        copies, answers, items = np.arange(len(some)), some["answer"], some["position"]
        counts[copies, answers] += change[items]
        before = tables[copies, answers]
        fit_workers(model.logits, model.precision, fit.means, copies, counts, params, tables, unused)
        np.add.at(evidence.loglik, items, tables[copies, answers] - before)
    return evidence


def _folds_of(state: State, rows: np.ndarray) -> np.ndarray:
    return (state.item_ids.hashes(rows) % FOLDS).astype(np.intp)


def own_cases(state: State) -> np.ndarray:
    """Those of this shard, frozen ones included."""
    cases = _cases_of(state, _live_rows(state))
    if state.frozen:
        cases = np.concatenate([unpacked(state, state.frozen.cases), cases])
    return thinned(state, cases)


def _live_rows(state: State) -> np.ndarray:
    has_gold = state.fit.totals[GOLD_LEVELS].any()  # this spares most jobs a pass over their items
    return _usable(state, np.flatnonzero(state.items["gold"] if has_gold else []))


def freeze(state: State, frozen: Frozen, is_old: np.ndarray) -> None:
    """Keep the cases of the items that are about to freeze. The oldest cases give way to them."""
    new = _cases_of(state, _usable(state, np.flatnonzero(is_old & (state.items["gold"] != 0))))
    frozen.cases = np.concatenate([frozen.cases, packed(new)])[-most_cases(state) :]
    frozen.n_cases = len(frozen.cases)


def packed(cases: np.ndarray) -> np.ndarray:
    return cases.view(np.uint8).reshape(len(cases), cases.itemsize)


def unpacked(state: State, rows: np.ndarray) -> np.ndarray:
    return rows.reshape(-1).view(calibration.case_type(state.scale.size))


def are_sound(state: State, cases: np.ndarray) -> bool:
    """Whether cases from a file or a topic can be fitted. A NaN fails every comparison, and so is refused too."""
    return bool(
        ((cases["probs"] > 0) & (cases["probs"] <= 1)).all()
        and ((cases["votes"] >= 0) & (cases["votes"] <= _MOST_VOTES)).all()
        and all(((cases[name] >= 0) & (cases[name] <= 1)).all() for name in ("rank", "height"))
        and (cases["truth"] < state.scale.size).all()
        and (cases["sample"] < len(Sample)).all()
    )


def most_cases(state: State) -> int:
    return min(_MOST_CASES, _MOST_CELLS // state.scale.size)


def thinned(state: State, many: np.ndarray) -> np.ndarray:
    """As many as are worth fitting, evenly spread."""
    most = most_cases(state)
    return many if len(many) <= most else many[np.arange(most) * len(many) // most]


def _usable(state: State, rows: np.ndarray) -> np.ndarray:
    """Of these gold items, the ones that can calibrate: rated, on the scale, and not picked."""
    items, n_levels = state.items[rows], state.scale.size
    usable = (items["gold"] < FIRST_GOLD + n_levels) & (items["sample"] != Sample.PICKED) & state.model.adapts
    return thinned(state, rows[usable & state.ledger.answers[rows, :n_levels].any(axis=1)])


def _cases_of(state: State, rows: np.ndarray) -> np.ndarray:
    n_levels = state.scale.size
    if not len(rows):
        return np.zeros(0, calibration.case_type(n_levels))
    cases = cases_from(state, current_evidence(state, rows), state.items["gold"][rows] - FIRST_GOLD)
    cases["sample"] = state.items["sample"][rows]
    if (cases["sample"] == Sample.UNMARKED).any():
        others = state.spread_rows(_ITEMS_TO_RANK_AMONG)
        others = others[state.ledger.answers[others, :-1].any(axis=1)]
        usual = _crowd_probs(state, current_evidence(state, others if len(others) else rows))
        own, levels = cases["probs"], np.arange(n_levels)
        cases["rank"] = ranks_among(own.max(axis=1), usual.max(axis=1))
        cases["height"] = ranks_among(own @ levels, usual @ levels)
    return cases


def cases_from(state: State, evidence: Evidence, truth: np.ndarray) -> np.ndarray:
    cases = np.zeros(len(truth), calibration.case_type(state.scale.size))
    cases["probs"], cases["votes"], cases["truth"] = (
        _crowd_probs(state, evidence),
        evidence.votes[:, :-1],
        truth,
    )
    return cases


def _crowd_probs(state: State, evidence: Evidence) -> np.ndarray:
    values = state.model.readout(state.fit.beliefs, evidence)
    assert isinstance(values, Levels)
    return values.probs


def ranks_among(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """For each value, the fraction of the `usual` ones that are lower."""
    values, usual = (some.astype(np.float32).round(_TIE) for some in (values, np.sort(usual)))
    low, high = (np.searchsorted(usual, values, side) for side in ("left", "right"))
    # Many items may tie, as the unanimous ones of a panel do. The golden ratio spreads those evenly.
    return (low + (high - low) * (np.arange(len(values)) * 0.618034 % 1)) / len(usual)
