"""The totals that head the page, and that the metrics share."""

import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streamrasch import checks, stats
from streamrasch.daemon.status import Status
from streamrasch.engine import STATUSES, Engine, Remaining
from streamrasch.web import actions
from streamrasch.web.listing import Row

_TOTALS = (
    "items",
    "frozen_items",
    "workers",
    "ratings",
    "pending",
    "state_bytes",
    "prediction_weight",
    "statuses",
    "verdicts",
    *Remaining._fields,
)
_ACCURACIES = weakref.WeakKeyDictionary[Engine, stats.LiveAccuracy]()  # each by its question's first engine


def state_totals(status: Status) -> Row:
    """The figures that need the engines, each None while the daemon waits for its state. Raises `Busy`."""
    with status.engines.borrowed() as engines:
        if not (engines or status.idle):
            return dict.fromkeys(_TOTALS)
        catalogs = [engine.item_feed.catalog() for engine in engines]
        sizes = [engine.size() for engine in engines]
        remaining = [engine.remaining() for engine in engines]
        weights = [engine.prediction_weight for engine in engines]
        # In a group, only the first partition publishes workers.
        reporter = next((engine for key, engine in status.engines.by_partition.items() if not key), None)
        totals: Row = {
            "items": sum(engine.n_items for engine in engines),
            "workers": max((size.workers for size in sizes), default=0),
            "ratings": sum(engine.n_ratings for engine in engines),
            "pending": sum(engine.item_feed.n_pending for engine in engines),
            "state_bytes": sum(size.bytes for size in sizes),
            "verdicts": reporter.worker_feed.verdict_counts() if reporter else None,
            "prediction_weight": next((round(weight, 3) for weight in weights if weight is not None), None),
        }
    counts = np.zeros(len(STATUSES), int)
    for catalog in catalogs:
        counts += np.bincount(catalog.status[catalog.is_listed], minlength=len(STATUSES))
    totals |= {name: sum(getattr(part, name) for part in remaining) for name in Remaining._fields}
    totals["frozen_items"] = totals["total_items"] - totals["items"] - totals["registered"]
    return totals | {"statuses": dict(zip(STATUSES, counts.tolist(), strict=True))}


def describe(status: Status, ran_dry: bool) -> Row:
    engine, lag = next(iter(status.engines.by_partition.values()), None), status.lag
    has_read_posts = actions.are_all_read(status)  # asked first, so that the totals then include them
    totals, warnings, complete = state_totals(status), status.notices.current, False
    if totals["total_items"]:
        n_unfinished = totals["total_items"] - totals["finished"]
        at_rest = has_read_posts and status.idle  # until the fit has settled, it may open an item again
        if ran_dry and at_rest and n_unfinished and not totals["registered"]:
            warnings = warnings | {"needs_workers": checks.needs_workers(n_unfinished)}
        complete = at_rest and not n_unfinished
    return {
        "topic": status.topic,
        "group": status.group,
        "partitions": sorted(lag),
        "ready": status.ready,
        "waiting": totals["items"] is None,
        "idle": status.idle,
        "complete": complete,
        "lag": sum(lag.values()),
        "records": status.records,
        "rejects": status.rejects,
        "warnings": warnings,
        "posteriors": status.posteriors,
        "m_steps": status.m_steps,
        "leases": status.leases.count(status.clock.now()),
        "checkpoint_age_s": round(status.checkpoint_age_s, 1),
        "check_age_s": round(status.check_age_s, 1),
        "model": engine.model.name if engine else None,
        "levels": engine.scale.names if engine else [],
        "target": engine.settings.target if engine else None,
        "max_ratings": engine.settings.max_ratings if engine else None,
        "checked": _checked(status),
        "has_levels": engine.model.has_levels if engine else True,
    } | totals


def _checked(status: Status) -> Row | None:
    """How often the labels are right on random gold. None until that has been worked out. Raises `Busy`."""
    with status.engines.borrowed() as engines:
        if not engines:
            return None
        checker = _ACCURACIES.setdefault(engines[0], stats.LiveAccuracy())

    @contextmanager
    def turn() -> Iterator[None]:
        with status.engines.borrowed():
            yield
        time.sleep(0.001)  # locks are not fair, so leave the loop time to take its turn

    if (check := checker.latest(engines, turn)) is None:
        return None
    figures = {name: getattr(check, name) if check.n_gold else None for name in ("accuracy", "low", "high")}
    return {"n_gold": check.n_gold, **figures, "text": check.summary()}
