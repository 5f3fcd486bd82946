"""An estimator for data frames, shaped like crowd-kit's aggregators. Only its methods need pandas."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from itertools import compress
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streamrasch import frames
from streamrasch.core import tables
from streamrasch.core.descriptions import Descriptions
from streamrasch.core.errors import InputError, quote
from streamrasch.core.events import NO_ANSWER, Event, Events, Op, Sample
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Level
from streamrasch.engine import Engine
from streamrasch.model import MODELS, model_named
from streamrasch.settings import Settings

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl


class NotFitted(InputError, AttributeError):
    """A result was asked for before `fit`. It is an AttributeError too, so that `hasattr` gives False."""


class _Numbering:
    """Ids of any hashable type, numbered as they first appear. The engine knows them by their numbers."""

    def __init__(self) -> None:
        self.numbers: dict[Any, int] = {}

    def ids(self, column: pd.Series) -> Ids:
        codes, distinct = column.factorize()
        numbers = [str(self.numbers.setdefault(value, len(self.numbers))) for value in distinct.tolist()]
        return Ids.of(numbers).take(codes)

    def index(self, ids: list[str], name: str) -> pd.Index:
        import pandas as pd

        values = list(self.numbers)
        return pd.Index([values[int(number)] for number in ids], name=name, tupleize_cols=False)


class Aggregator:
    """Labels and probabilities from a pandas or polars frame with the columns `task`, `worker` and `label`.

    It takes the place of crowd-kit's `DawidSkene`, and so calls an item a task. docs/library.md lists the
    differences. For single ratings, undoing and saved state, use `Labeler`.

    Parameters
    ----------
    levels : str or sequence, optional
        The scale, lowest first, as in `"1..5"` or `["low", "mid", "high"]`. By default it comes from the first
        frame's `label` column, which must then be an ordered categorical or hold numbers. Words are never put
        in order by guess.
    dont_know : label or sequence of labels, optional
        Further labels that mean "don't know", beside the usual ones such as `idk`.
    model : {"robust", "ordinal"}, default "robust"
        See docs/model.md. `rasch` gives scores and no levels, so only `Labeler` offers it.

    Attributes
    ----------
    labels_ : pandas.Series
        Each task's most probable level. It is missing for a task that is off the scale, or has only "don't know".
    probas_ : pandas.DataFrame
        A row for each task, with the probability of each level, lowest first, given that one of them fits.
    priors_ : pandas.Series
        The fraction of the labelled tasks at each level.
    errors_ : pandas.DataFrame
        `errors_.loc[(worker, label), level]` is how often the worker gave that label to tasks at that level.
    loss_history_ : list of float
        One entry: the mean log probability of an answer under `errors_`.
    workers_ : pandas.DataFrame
        A row for each worker, with the verdict and the figures of docs/workers.md.
    prediction_weight_ : float or None
        How far the latest `pred_probs` are trusted, where 1 is as given. It is None without any.

    Raises
    ------
    InputError
        For a bad argument or a bad row, and when an attribute above is read before any fit.

    Examples
    --------
    >>> import pandas as pd
    >>> from streamrasch import Aggregator
    >>> ratings = pd.DataFrame(
    ...     {
    ...         "task": ["a", "a", "a", "b", "b", "b"],
    ...         "worker": ["ann", "bob", "cy", "ann", "bob", "cy"],
    ...         "label": ["low", "low", "mid", "high", "high", "high"],
    ...     }
    ... )
    >>> model = Aggregator(levels=["low", "mid", "high"])
    >>> model.fit_predict(ratings).to_dict()
    {'a': 'low', 'b': 'high'}
    >>> (model.probas_.loc["b"] > 0.5).to_dict()
    {'low': False, 'mid': False, 'high': True}

    More ratings need no refit. A known true level, called gold, outranks the votes:

    >>> more = pd.DataFrame({"task": ["c", "c"], "worker": ["ann", "bob"], "label": ["mid", "mid"]})
    >>> model.partial_fit(more, true_labels=pd.Series({"a": "mid"})).settle().labels_.to_dict()
    {'a': 'mid', 'b': 'high', 'c': 'mid'}
    """

    _tasks: _Numbering
    _workers: _Numbering
    _waiting_gold: dict[Any, tuple[int, Sample]]  # the gold of tasks that have no rating yet

    def __init__(
        self,
        levels: str | Iterable[Level] | None = None,
        *,
        dont_know: Level | Iterable[Level] = (),
        model: str = Settings.model,
    ) -> None:
        if model in MODELS and not model_named(model).has_levels:
            raise InputError(f"Aggregator gives levels, and {model} gives none; use Labeler for its scores")
        if isinstance(levels, Real):
            raise InputError("Aggregator's first argument is the levels; it needs no number of iterations")
        self.levels, self.dont_know, self.model = levels, dont_know, model
        self._engine: Engine | None = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, as scikit-learn's `clone` asks for them."""
        return {"levels": self.levels, "dont_know": self.dont_know, "model": self.model}

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments, from the next `fit` on."""
        if unknown := params.keys() - self.get_params().keys():
            raise InputError(f"Aggregator has no parameter {quote(min(unknown))}")
        vars(self).update(Aggregator(**self.get_params() | params).get_params())
        return self

    def fit(
        self,
        data: pd.DataFrame | pl.DataFrame,
        true_labels: pd.Series | pl.DataFrame | None = None,
        initial_error: Any = None,
        *,
        sample: str | pd.Series | None = None,
        pred_probs: pd.DataFrame | pl.DataFrame | None = None,
    ) -> Self:
        """Forget any earlier ratings, and fit to these.

        `true_labels` is gold: the known levels of some tasks, as a Series indexed by task, or a polars frame with
        the columns `task` and `label`. `sample` says how those tasks were chosen: "random", "picked", or a Series
        of these words by task. `initial_error` is accepted so that a script for crowd-kit runs, and is ignored.

        `pred_probs` is a classifier's probabilities, made out of sample: a frame indexed by task, with a column
        for each level. It need not have every task.
        """
        if initial_error is not None:
            warnings.warn("initial_error is ignored: workers have thresholds, not matrices", stacklevel=2)
        self._engine = None
        return self.partial_fit(data, true_labels, sample=sample, pred_probs=pred_probs).settle()

    def fit_predict(
        self,
        data: pd.DataFrame | pl.DataFrame,
        true_labels: pd.Series | pl.DataFrame | None = None,
        initial_error: Any = None,
        *,
        sample: str | pd.Series | None = None,
        pred_probs: pd.DataFrame | pl.DataFrame | None = None,
    ) -> pd.Series:
        """`fit`, then return `labels_`."""
        return self.fit(data, true_labels, initial_error, sample=sample, pred_probs=pred_probs).labels_

    def fit_predict_proba(
        self,
        data: pd.DataFrame | pl.DataFrame,
        true_labels: pd.Series | pl.DataFrame | None = None,
        initial_error: Any = None,
        *,
        sample: str | pd.Series | None = None,
        pred_probs: pd.DataFrame | pl.DataFrame | None = None,
    ) -> pd.DataFrame:
        """`fit`, then return `probas_`."""
        return self.fit(data, true_labels, initial_error, sample=sample, pred_probs=pred_probs).probas_

    def partial_fit(
        self,
        data: pd.DataFrame | pl.DataFrame,
        true_labels: pd.Series | pl.DataFrame | None = None,
        *,
        sample: str | pd.Series | None = None,
        pred_probs: pd.DataFrame | pl.DataFrame | None = None,
    ) -> Self:
        """Add ratings in one pass, with no refit. A frame with a bad row changes nothing."""
        task, worker, label = frames.columns(data)
        truth = frames.truth(true_labels)
        if self._engine and not (self._tasks.numbers or self._waiting_gold):
            self._engine = None  # earlier frames were empty, so this one may still choose the levels
        scale = (
            self._engine.scale
            if self._engine
            else frames.scale_of(label, truth.values(), self.levels, self.dont_know)
        )
        if self._engine is None and self.levels is None:
            label = frames.without_strays(label, scale)
        answers = frames.codes(label, scale)
        samples = frames.samples(sample, truth)
        gold = {name: (frames.code(value, scale), samples[name]) for name, value in truth.items()}
        predicted, probs = frames.predictions(pred_probs, scale)
        if self._engine is None:
            if len(predicted) and len(task) and not predicted.isin(task).any():
                warnings.warn("no row of pred_probs is for a rated task; index it by task", stacklevel=2)
            self._engine = Engine.of(Settings(scale, model=self.model))
            self._tasks, self._workers, self._waiting_gold = _Numbering(), _Numbering(), {}
            self._label_type = label.dtype

        given = answers != NO_ANSWER
        self._engine.apply_calls(
            Events.ratings(self._tasks.ids(task[given]), self._workers.ids(worker[given]), answers[given]),
            is_one_call=True,
        )
        if len(predicted):
            self._engine.apply(
                Events.describing(self._tasks.ids(predicted), Descriptions.of_predictions(probs))
            )
        # As in crowd-kit, a task with gold but no rating is not in the results. Its gold waits for a rating.
        self._waiting_gold |= gold
        known, pins = [name for name in self._waiting_gold if name in self._tasks.numbers], []
        is_rated = self._engine.are_listed(Ids.of([str(self._tasks.numbers[name]) for name in known]))
        for name in compress(known, is_rated):
            answer, mark = self._waiting_gold.pop(name)
            pins.append(Event(Op.GOLD, str(self._tasks.numbers[name]), answer=answer, sample=mark))
        self._engine.apply(Events.of(pins))
        self._results: dict[str, Any] = {}
        return self

    def settle(self) -> Self:
        """After `partial_fit`, bring every task up to date with what is now known of the workers."""
        self._fitted.settle()
        self._results = {}
        return self

    @property
    def probas_(self) -> pd.DataFrame:
        """A row for each task and a column for each level, lowest first."""
        import pandas as pd

        engine = self._fitted
        if "probas" not in self._results:
            table = engine.item_table()
            probs = table["probs"].astype(np.float64)
            index = self._tasks.index(table["item"], "task")
            self._results["has_label"] = pd.notna(np.array(table["label"], object))
            self._results["probas"] = pd.DataFrame(
                probs / probs.sum(axis=1, keepdims=True), index, self._levels
            )
        return self._results["probas"]

    @property
    def labels_(self) -> pd.Series:
        """Each task's most probable level, which is missing for one that is off the scale or unrated."""
        import pandas as pd

        probas = self.probas_
        if "labels" not in self._results:
            labels = pd.Series(self._levels[probas.to_numpy().argmax(axis=1)], probas.index, name="agg_label")
            kind = self._label_type
            if isinstance(kind, pd.CategoricalDtype) and self._levels.isin(kind.categories).all():
                labels = labels.astype(kind)
            if not (has_label := self._results["has_label"]).all():
                labels = labels.convert_dtypes().where(has_label)  # or integers would become floats
            self._results["labels"] = labels
        return self._results["labels"]

    @property
    def priors_(self) -> pd.Series:
        """The fraction of the labelled tasks at each level."""
        return self.probas_[self.labels_.notna().to_numpy()].mean().rename("prior")

    @property
    def errors_(self) -> pd.DataFrame:
        """`errors_.loc[(worker, label), level]`: how often the worker gave that label to tasks at that level."""
        import pandas as pd

        if "errors" not in self._results:
            engine = self._fitted
            pairs, pair, weights = self._votes()
            workers, answers = np.divmod(pairs, engine.scale.size)
            names = self._workers.index(engine.worker_table()["worker"], "worker")
            index = pd.MultiIndex.from_arrays([names[workers], self._levels[answers]])
            self._results["errors"] = pd.DataFrame(
                _confusion(workers, pair, weights), index, self._levels.rename(None)
            )
        return self._results["errors"]

    @property
    def loss_history_(self) -> list[float]:
        """The mean log probability of an answer under `errors_`. It is in a list, as in crowd-kit."""
        pairs, pair, weights = self._votes()
        chances = _confusion(pairs // self._fitted.scale.size, pair, weights)[pair]
        return [float((weights * np.log(chances)).sum() / len(pair))] if len(pair) else []

    @property
    def workers_(self) -> pd.DataFrame:
        """The worker report: verdict, reliability, bias, fit and thresholds."""
        import pandas as pd

        table = tables.flat(self._fitted.worker_table(), self._fitted.scale)
        index = self._workers.index(table.pop("worker"), "worker")
        names = list(self._workers.numbers)
        copies = [None if number is None else names[int(number)] for number in table["copies"]]
        table["copies"] = pd.Series(copies, dtype=object).to_numpy()  # or integer ids would become floats
        return pd.DataFrame(table, index)

    @property
    def prediction_weight_(self) -> float | None:
        """How far the latest `pred_probs` are trusted, where 1 is as given. It is None without any."""
        return self._fitted.prediction_weight

    @property
    def _fitted(self) -> Engine:
        if self._engine is None:
            raise NotFitted("there are no results before fit or partial_fit")
        return self._engine

    @property
    def _levels(self) -> pd.Index:
        import pandas as pd

        return pd.Index(self._fitted.scale.levels, name="label")

    def _votes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct (worker, answer) pairs, each vote's index into them, and its task's probabilities.

        A pair is packed into one number, as `worker * n_levels + answer`. "Don't know" is left out.
        """
        engine = self._fitted
        items, workers, answers = engine.votes()
        keep = answers < engine.scale.size
        cells = np.searchsorted(engine.worker_rows(), workers[keep]) * engine.scale.size + answers[keep]
        pairs, pair = np.unique(cells, return_inverse=True)
        return pairs, pair, self.probas_.to_numpy()[np.searchsorted(engine.item_rows(), items[keep])]


def _confusion(workers: np.ndarray, pair: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each (worker, answer) pair, the fraction that it makes up of that worker's votes at each true level."""
    given = np.array([np.bincount(pair, level) for level in weights.T]).clip(1e-10)
    return np.array([level / np.bincount(workers, level)[workers] for level in given]).T
