"""What stopping early saves and costs: replay a dataset, and skip the ratings of items that are `finished`."""

from typing import NamedTuple

import numpy as np

from bench.crowds.datasets import UNKNOWN, Dataset
from bench.crowds.experiments import column, predict
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine
from streamrasch.settings import Settings
from streamrasch.stats.scores import ERROR

# The items are read once for this many arrivals, so one that finishes in between may get a rating too many.
_LOOK_EVERY = 25
_NONE = -1  # in place of a row for an item with no rating yet, and of a label for one that was never done


class Stopped(NamedTuple):
    saved: float  # the fraction of the ratings that were skipped
    error: float  # once settled
    stayed_finished: float  # of the items that were ever finished, the fraction that are once settled
    n_done: float  # how many items with truth were ever `done`
    right_when_done: float  # the fraction of those whose label was right when they first were


def stop_early(data: Dataset, target: float = Settings.target) -> Stopped:
    engine, events, n_items = (
        Engine(Scale(range(data.n_levels)), target=target),
        data.events(),
        len(data.truth),
    )
    rows, first_label, ever_finished = (
        np.full(n_items, _NONE),
        np.full(n_items, _NONE),
        np.zeros(n_items, bool),
    )
    n_used, last = 0, np.arange(0)
    for start in range(0, len(events), _LOOK_EVERY):
        arrivals = np.arange(start, min(start + _LOOK_EVERY, len(events)))
        items = np.union1d(last, data.item[arrivals])  # those that have just been rated, or are about to be
        items = items[rows[items] != _NONE]
        table = engine.item_table(rows[items])
        newly_done = (np.array(table["status"], str) == "done") & (first_label[items] == _NONE)
        first_label[items[newly_done]] = table["probs"][newly_done].argmax(axis=1)
        ever_finished[items] |= table["finished"]

        arrivals = arrivals[~np.isin(data.item[arrivals], items[table["finished"]])]
        engine.apply(events.take(arrivals))
        n_used, last = n_used + len(arrivals), data.item[arrivals]
        for item in last[rows[last] == _NONE]:
            rows[item] = engine.item_row(str(item))
    engine.settle()
    done = (first_label != _NONE) & (data.truth != UNKNOWN) & (data.truth < data.n_levels)
    return Stopped(
        saved=1 - n_used / len(events),
        error=data.scores(predict(data, engine))[ERROR],
        stayed_finished=_mean(column(engine, "finished", n_items)[ever_finished]),
        n_done=done.sum(),
        right_when_done=_mean(first_label[done] == data.truth[done]),
    )


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


def fixed_number(data: Dataset, fraction: float) -> float:
    """The error when that fraction of the ratings is spread evenly over the items."""
    per_item = fraction * len(data.item) / len(data.truth)
    quota = np.floor(per_item + np.random.default_rng(0).random(len(data.truth)))
    return data.scores(predict(data.first(quota)))[ERROR]
