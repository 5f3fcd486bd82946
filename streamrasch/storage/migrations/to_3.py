"""Format 2 kept times in the unit that they were sent in, and had another readout and finer long scales.

It also let a checkpoint lack fields, as all that come from format 1 do, and had a part of its own kind for each
source of counts from elsewhere.
"""

from typing import Any

import numpy as np

from streamrasch.storage.migrations.old_gold import add_cases
from streamrasch.storage.migrations.to_2 import renamed

Meta = dict[str, Any]
Arrays = dict[str, np.ndarray]

_OUT, _IN_FORCE, _COUNTED = range(3)
_CURRENT, _CHANGED, _MOVED = range(3)
_MOST_POINTS = 21
_ITEM = (
    "seen_ts:<i8 forgotten_ts:<i8 gold_ts:<i8 voters:<u8 newest_vote:<i4 length:<i4 changes:<i4 gold:<i2 listed:<i2 "
    "sample:u1 heard_ts:<i8 sent_ts:<i8 source:<i4 forget_source:<i4 forget_was_untimed:? erased_ts:<i8 untimed_ts:<i8 "
    "registered_ts:<i8 register_source:<i4"
)
_WORKER = (
    "ban_ts:<i8 banned_since:<i8 n_ratings:<i8 n_votes:<i8 touched_at:<i8 newest_vote:<i4 slot:<i4 evidence:<f4 "
    "unshared:<f4 changes:<u4 banned:<i2 listed:<i2 copied:<i4 n_given:<i4 n_skipped:<i4 n_gold:<i4 n_gold_right:<i4 "
    "reviewed:<u4 has_eras:?"
)
_CHANGE = [("since", "<i8"), ("row", "<i4"), ("number", "<i4"), ("shift", "<f4"), ("scatter", "<f4")]
_TIMES = {
    "ledger.votes": ("ts",),
    "ledger.items": ("seen_ts", "forgotten_ts", "gold_ts", "erased_ts"),
    "ledger.workers": ("ban_ts", "banned_since"),
}


def migrate(meta: Meta, arrays: Arrays) -> tuple[Meta, Arrays]:
    engine = meta["engine"]
    parts, n_levels = engine["parts"], len(engine["levels"])
    meta.get("stream", {}).pop("partial_for", None)
    for name in ("fit_has_moved", "next_to_check", "gain_to_finish"):  # so every item is rescanned
        parts["published"].pop(name, None)
    has_cases = "fit.calibration" in arrays
    _add_missing_fields(parts, arrays, n_levels)
    times_in_milliseconds(parts, arrays)
    _enforce_bans(parts, arrays, n_levels)
    if engine["model"] == "robust":
        if n_levels > _MOST_POINTS:
            _merge_states(arrays, n_levels)
        if not has_cases:
            add_cases(parts, arrays, n_levels)
    if engine["model"] != "rasch":  # the model has changed
        _unsettle(parts)
    _one_kind_of_summary(parts, arrays, n_levels)
    _rename(parts, arrays)
    return meta, arrays


def _add_missing_fields(parts: Meta, arrays: Arrays, n_levels: int) -> None:
    has_history = "n_given" in (arrays["ledger.workers"].dtype.names or ())
    for name, columns in {"ledger.items": _ITEM, "ledger.workers": _WORKER}.items():
        records = np.zeros(len(arrays[name]), [tuple(column.split(":")) for column in columns.split()])
        for column in arrays[name].dtype.names or ():
            records[column] = arrays[name][column]
        arrays[name] = records
    if "registry.ts" in arrays:
        arrays["registry.source"] = np.zeros(len(arrays["registry.ts"]), np.int32)
    if not has_history:
        count_history(arrays, n_levels)
    if "published.finished" not in arrays:  # then no message on the topic has that field
        marks = arrays["published.marks"]
        marks[arrays["published.is_listed"] & (marks == _CURRENT)] = _MOVED

    (n_items, n_states), (n_slots, n_params) = arrays["fit.shares"].shape, arrays["fit.params"].shape
    n_weights = 7 + min(n_levels, 7)
    zeros = {
        "fit.is_copy": np.zeros(n_slots, bool),
        "fit.previous": np.zeros(n_slots, np.int32),
        "fit.changes": np.zeros(n_slots, _CHANGE),
        "fit.calibration": np.zeros(n_weights),
        "fit.fold_shifts": np.zeros((5, n_weights)),
        "stretches.stops": np.zeros(32, np.int32),
        "stretches.tilts": np.zeros((33, n_states), np.float32),
        "stretches.discounts": np.zeros(33, np.float32),
        "schedule.params_push": np.zeros((n_slots, n_params), np.float32),
        "schedule.crowd_push": np.zeros(n_params),
        "schedule.totals_push": np.zeros(n_states),
        "schedule.last_totals": np.zeros(n_states),
        "published.finished": np.zeros(n_items, bool),
    }
    for part in parts.keys() & {"outside", "frozen"}:
        zeros[f"{part}.cases"] = np.zeros((0, 8 * n_levels + 10), np.uint8)
        tallies = arrays[f"{part}.tallies"]
        arrays[f"{part}.tallies"] = np.pad(tallies, [(0, 0), (0, 56 + 2 * n_levels - tallies.shape[1])])
    arrays.update(zeros | arrays)


def count_history(arrays: Arrays, n_levels: int) -> None:
    """Frozen items no longer show who matched their gold."""
    workers, votes = arrays["ledger.workers"], arrays["ledger.votes"][1:]
    votes = votes[votes["answer"] >= 0]
    gold = arrays["ledger.items"]["gold"][votes["item_row"]]
    is_skip, is_banned = votes["answer"] == n_levels, votes["standing"] == _OUT
    is_right = gold == 1 + votes["answer"]

    def count(which: np.ndarray) -> np.ndarray:
        return np.bincount(votes["worker_row"][which], minlength=len(workers))

    workers["n_given"] = workers["n_ratings"] + count(is_banned & ~is_skip)
    workers["n_skipped"] = workers["n_votes"] - workers["n_ratings"] + count(is_banned & is_skip)
    workers["n_gold"] = count(is_right | ((gold != 0) & ~is_skip))
    workers["n_gold_right"] = count(is_right)


def _unsettle(parts: Meta) -> None:
    parts["schedule"]["unswept"] += parts["ledger"]["n_votes"]
    parts["schedule"]["unsettled"] = True


def _milliseconds(times: np.ndarray) -> np.ndarray:
    """Numbers under 1e8 are a plain order, and stay."""
    sizes = [times >= 10**17, times >= 10**14, times >= 10**11, times >= 10**8]
    return np.select(sizes, [times // 10**6, times // 10**3, times, times * 10**3], times)


def times_in_milliseconds(parts: Meta, arrays: Arrays) -> None:
    for name, columns in _TIMES.items():
        for column in columns:
            arrays[name][column] = _milliseconds(arrays[name][column])
    for name in arrays.keys() & {"registry.ts", "carried.declined_at"}:
        arrays[name] = _milliseconds(arrays[name])
    # Where units were mixed, another time may now be the latest.
    items, votes = arrays["ledger.items"], arrays["ledger.votes"][1:]
    votes = votes[votes["item_row"] >= 0]
    seen = np.maximum(items["seen_ts"], items["gold_ts"])
    np.maximum.at(seen, votes["item_row"], votes["ts"])
    items["seen_ts"] = seen
    latest = _milliseconds(np.array(parts["ledger"]["latest_ts"]))
    parts["ledger"]["latest_ts"] = int(seen.max(initial=latest))


def _enforce_bans(parts: Meta, arrays: Arrays, n_levels: int) -> None:
    """A ban's `since` in another unit than the votes' times set the wrong ones aside."""
    votes, workers = arrays["ledger.votes"], arrays["ledger.workers"]
    workers["listed"] |= workers["banned"] != 0  # and the ban of a worker with no votes did not show
    rows = 1 + np.flatnonzero(votes["answer"][1:] >= 0)
    worker = votes["worker_row"][rows]
    is_allowed = (workers["banned"][worker] == 0) | (votes["ts"][rows] < workers["banned_since"][worker])
    is_wrong = is_allowed != (votes["standing"][rows] != _OUT)
    if not is_wrong.any():
        return
    rows, worker, sign = rows[is_wrong], worker[is_wrong], np.where(is_allowed[is_wrong], 1, -1)
    item, answer, was_counted = (
        votes["item_row"][rows],
        votes["answer"][rows],
        votes["standing"][rows] == _COUNTED,
    )
    cells = workers["slot"][worker][was_counted], answer[was_counted]
    np.subtract.at(arrays["fit.counts"], cells, arrays["fit.shares"][item[was_counted]])
    votes["standing"][rows] = np.where(sign > 0, _IN_FORCE, _OUT)
    np.add.at(arrays["ledger.answers"], (item, answer), sign)
    np.add.at(workers["n_votes"], worker, sign)
    np.add.at(workers["n_ratings"], worker, sign * (answer < n_levels))
    workers["changes"][worker] += 1
    arrays["ledger.items"]["changes"][item] += 1
    arrays["published.marks"][item] = _CHANGED
    parts["ledger"]["n_in_force"] += int(sign.sum())
    _unsettle(parts)


def _positions(n_levels: int, n_points: int) -> np.ndarray:
    """Of the clear states, the hard ones, those between, and the one off the scale. Kinds lie far apart."""
    points = np.linspace(0, n_levels - 1, n_points)
    kinds = points, points, (points[1:] + points[:-1]) / 2, np.zeros(1)
    return np.concatenate([1000 * kind + some for kind, some in enumerate(kinds)])


def _merge_states(arrays: Arrays, n_levels: int) -> None:
    """Each state joins the nearest one that is left. Whole counts are added, so they still match the shares."""
    gaps = np.abs(_positions(n_levels, n_levels)[:, None] - _positions(n_levels, _MOST_POINTS))
    n_old, n_new = arrays["fit.shares"].shape[1], 64  # with their padding

    def merged(old: np.ndarray) -> np.ndarray:
        new = np.zeros((*old.shape[:-1], n_new), np.int64 if old.dtype == np.uint32 else old.dtype)
        for state, nearest in enumerate(gaps.argmin(axis=1)):
            new[..., nearest] += old[..., state]
        return new

    sums = "fit.shares fit.counts fit.totals outside.totals schedule.totals_push schedule.last_totals"
    for name in arrays.keys() & sums.split():
        arrays[name] = merged(arrays[name])
    if "carried.counts" in arrays:
        arrays["carried.counts"] = merged(arrays["carried.counts"]).astype(np.uint32)
    if (flat := arrays.get("outside.counts")) is not None:
        arrays["outside.counts"] = merged(flat.reshape(len(flat), -1, n_old)).reshape(len(flat), -1)
    for name in ("fit.loglik", "stretches.tilts"):
        arrays[name] = np.pad(arrays[name][:, gaps.argmin(axis=0)], [(0, 0), (0, n_new - gaps.shape[1])])


def _one_kind_of_summary(parts: Meta, arrays: Arrays, n_levels: int) -> None:
    ledger, workers, shape = parts["ledger"], arrays["ledger.workers"], arrays["fit.counts"].shape
    arrays["ledger.frozen_hashes"] = arrays.pop("frozen.hashes", np.zeros(0, np.uint64))
    ledger["n_frozen"] = parts.get("frozen", {}).pop("n_items", 0)
    ledger["n_frozen_unlisted"] = parts.get("frozen", {}).pop("n_unlisted", 0)
    ledger["n_frozen_votes"] = int(workers["n_votes"].sum()) - ledger["n_in_force"]
    if "outside" in parts:
        arrays["outside.counts"] = arrays["outside.counts"].reshape(shape)
        arrays["outside.tallies"] = arrays["outside.tallies"][workers["slot"]]
    if "carried" in parts:
        arrays["carried.counts"] = (arrays["carried.counts"] / 2**15).astype(np.float32)

    by_level = [("probs", "<f4", n_levels), ("votes", "<f4", n_levels)]
    case = np.dtype([*by_level, ("rank", "<f4"), ("height", "<f4"), ("truth", "u1"), ("sample", "u1")])
    for old, new in {"outside": "shards", "frozen": "frozen", "carried": "earlier_job"}.items():
        if old in parts:
            parts[new] = parts.pop(old)
            summary = {
                "counts": arrays.pop(f"{old}.counts", np.zeros((shape[0], 0, shape[2]), np.float32)),
                "totals": arrays.pop(f"{old}.totals", np.zeros_like(arrays["fit.totals"])),
                "statistics": arrays.pop(f"{old}.tallies").astype(np.float64),
                "declined_at": arrays.pop(f"{old}.declined_at", np.zeros(len(workers), np.int64)),
                "gaps": np.zeros((shape[0], 9)),
                "cases": arrays.pop(f"{old}.cases", np.zeros(0, np.uint8)).reshape(-1).view(case),
            }
            arrays |= {f"{new}.{name}": array for name, array in summary.items()}


def _rename(parts: Meta, arrays: Arrays) -> None:
    arrays["fit.responsibilities"] = arrays.pop("fit.shares")
    arrays["fit.has_no_say"] = arrays.pop("fit.is_copy")
    arrays["published.figures"] = arrays.pop("published.values")
    arrays["ledger.workers"] = renamed(arrays["ledger.workers"], "evidence", "unfitted")
    if "calls" in parts:
        parts["vote_order"], arrays["vote_order.call"] = parts.pop("calls"), arrays.pop("calls.of_vote")
