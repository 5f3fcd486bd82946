"""Fit a model to a `Dataset` and measure the result. The tests and the benchmarks share these steps."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from bench.crowds.datasets import UNKNOWN, Dataset
from streamrasch.core.events import Event, Events, Op, Sample
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine
from streamrasch.stats import baselines
from streamrasch.stats.baselines import Prediction
from streamrasch.stats.scores import ERROR, LOG_LOSS


def fit(
    data: Dataset,
    model: str = "robust",
    gold: Iterable[int] = (),
    settle: bool = True,
    sample: Sample = Sample.UNMARKED,
) -> Engine:
    """An engine that has taken the ratings, and then the truth of the `gold` items."""
    engine = Engine(Scale(range(data.n_levels)), model)
    engine.apply(data.events())
    engine.apply(Events.of([Event(Op.GOLD, str(i), answer=data.truth[i], sample=sample) for i in gold]))
    if settle:
        engine.settle()
    return engine


def column(engine: Engine, name: str, n_items: int) -> np.ndarray:
    """A column of the label table, indexed by the dataset's item numbers. An unseen item gets 0."""
    table = engine.item_table()
    values = np.zeros((n_items, *table[name].shape[1:]))
    values[np.array(table["item"], int)] = table[name]
    return values


def predict(data: Dataset, engine: Engine | None = None) -> Prediction:
    """The engine's probabilities for the dataset's items. Without an engine, the default model is fitted."""
    return Prediction.of(column(engine or fit(data), "probs", len(data.truth)))


def gap_to_vote(data: Dataset) -> float:
    """The default model's error, less majority vote's."""
    return (data.scores(predict(data)) - data.scores(baselines.majority(data.votes())))[ERROR]


def overruled_by(data: Dataset, model: str = "robust") -> np.ndarray:
    """For each item with a strict majority, how many levels its label lies from that one."""
    votes = np.zeros((len(data.truth), data.n_levels + 1))
    np.add.at(votes, (data.item, data.answer), 1)
    votes = votes[:, :-1]
    return np.abs(_labels(data, fit(data, model)) - votes.argmax(axis=1))[
        2 * votes.max(axis=1) > votes.sum(axis=1)
    ]


def class_error(data: Dataset) -> float:
    """The error over all items with truth, when "off the scale" counts as one more class."""
    engine, known = fit(data), data.truth != UNKNOWN
    is_off = column(engine, "p_off_scale", len(data.truth)) > 0.5
    label = np.where(is_off, data.n_levels, _labels(data, engine))
    return np.mean(label[known] != data.truth[known])


def order_agreement(data: Dataset, seeds: tuple[int, int] = (1, 2)) -> float:
    """The fraction of the labels that are the same after two different orders of arrival."""
    one, other = (_labels(data, fit(data.without_repeats().shuffled(seed))) for seed in seeds)
    return np.mean(one == other)


def with_random_gold(data: Dataset, n_gold: int, seed: int, sample: Sample = Sample.RANDOM) -> np.ndarray:
    """The other items' scores [3, scores]: without the gold, with it, and from the regression on it."""
    gold, rest = np.split(np.random.default_rng(seed).permutation(data.scored_items()), [n_gold])
    regression = baselines.regression(data.votes(), {item: data.truth[item] for item in gold})
    predictions = predict(data), predict(data, fit(data, gold=gold, sample=sample)), regression
    return np.array([data.scores(prediction, rest) for prediction in predictions])


def harm_of_untypical_gold(data: Dataset) -> dict[str, tuple[float, float]]:
    """For some choices of unmarked gold: the rise in the others' log loss, and the ratio of those `done`."""
    plain = fit(data)
    before, known = predict(data, plain), data.scored_items()
    confidence, target = column(plain, "confidence", len(data.truth)), plain.settings.target
    by_confidence = known[np.argsort(confidence[known], kind="stable")]
    wrong = by_confidence[_labels(data, plain)[by_confidence] != data.truth[by_confidence]]
    choices = {f"{n} least sure": by_confidence[:n] for n in (1, 20, 100)} | {"1 sure and wrong": wrong[-1:]}

    def harm(gold: np.ndarray) -> tuple[float, float]:
        engine, rest = fit(data, gold=gold), np.setdiff1d(known, gold)
        rise = data.scores(predict(data, engine), rest) - data.scores(before, rest)
        now, then = (np.delete(x, gold) for x in (column(engine, "confidence", len(confidence)), confidence))
        return rise[LOG_LOSS], np.sum(now >= target) / np.sum(then >= target)

    return {name: harm(gold) for name, gold in choices.items()}


def harm_of_selected_gold(data: Dataset, n_gold: int = 20) -> dict[str, float]:
    """The rise in the others' error, from unmarked gold on wrong labels only, or on one true level only."""
    plain, known = fit(data), data.scored_items()
    truth, before = data.truth[known], predict(data, plain)
    choices = {"wrong labels": _labels(data, plain)[known] != truth}
    choices |= {"the lowest level": truth == truth.min(), "the highest level": truth == truth.max()}

    def harm(gold: np.ndarray) -> float:
        after, rest = predict(data, fit(data, gold=gold)), np.setdiff1d(known, gold)
        return (data.scores(after, rest) - data.scores(before, rest))[ERROR]

    return {name: harm(known[chosen][:n_gold]) for name, chosen in choices.items()}


def changed_by_copies(data: Dataset, n_copies: int = 4) -> float:
    """The fraction of the labels that change when the worker with the most wrong answers is copied."""
    is_wrong, n_workers = data.answer != data.truth[data.item], data.worker.max() + 1
    own = data.take(data.worker == (np.bincount(data.worker, is_wrong) / np.bincount(data.worker)).argmax())
    copied = data
    for copy in range(n_workers, n_workers + n_copies):
        copied = copied.followed_by(replace(own, worker=np.full(len(own.item), copy)))
    return np.mean(_labels(data, fit(data)) != _labels(data, fit(copied.shuffled())))


def harm_of_a_later_batch(data: Dataset, level: int, n_later: int = 15_000) -> tuple[float, float]:
    """Follow the items by many repeats of those at one level. Returns the rise in error, of each batch."""
    like, n_first = np.flatnonzero(data.truth == level), len(data.truth)
    one, later = data.take(np.isin(data.item, like)), data.take(np.arange(0))
    for start in range(n_first, n_first + n_later, len(like)):
        later = later.followed_by(replace(one, item=start + np.searchsorted(like, one.item)))
    truth = np.append(data.truth, np.full(later.item.max() + 1 - n_first, level))
    both = replace(data.followed_by(later.shuffled()), truth=truth)
    before, after = predict(data), predict(both)
    return (
        both.scores(after, data.scored_items())[ERROR] - data.scores(before)[ERROR],
        both.scores(after, np.arange(n_first, len(truth)))[ERROR] - data.scores(before, like)[ERROR],
    )


def _labels(data: Dataset, engine: Engine) -> np.ndarray:
    return column(engine, "probs", len(data.truth)).argmax(axis=1)
