"""Checks the frames that `Aggregator` is given, and finds their scale. A polars frame is turned into pandas."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from streamrasch.core.descriptions import are_predictions, clean_prediction, in_level_order
from streamrasch.core.errors import InputError, Rejected, quote
from streamrasch.core.events import NO_ANSWER, Sample, parse_sample
from streamrasch.core.scale import MAX_LEVELS, Level, Scale

if TYPE_CHECKING:
    import pandas as pd


def columns(data: Any) -> tuple[pd.Series, pd.Series, pd.Series]:
    """The task, the worker and the label of each rating."""
    import pandas as pd

    if not (isinstance(data, pd.DataFrame) or _is_polars(data)):
        raise InputError(f"the ratings must be a pandas or polars DataFrame, not {type(data).__name__}")
    task, worker, label = _pick(data, "worker", "label")
    for ids in (task, worker):
        if (missing := (ids.isna() & label.notna()).to_numpy()).any():
            raise InputError(f"the {ids.name} is missing in the row {quote(ids.index[missing].tolist()[0])}")
    return task, worker, label


def truth(true_labels: Any) -> dict[Any, Any]:
    import pandas as pd

    if true_labels is None:
        return {}
    if _is_polars(true_labels):  # It has no index, so the tasks are a column.
        task, label = _pick(true_labels, "label")
        true_labels = label.set_axis(task)
    if not isinstance(true_labels, pd.Series):
        raise InputError(f"true_labels must be a Series indexed by task, not {type(true_labels).__name__}")
    return true_labels.dropna().to_dict()


def predictions(pred_probs: Any, scale: Scale) -> tuple[pd.Series, np.ndarray]:
    """The tasks that have a prediction, and their rows, lowest level first. A row that is all missing is none."""
    import pandas as pd

    if pred_probs is None:
        return pd.Series([]), np.zeros((0, scale.size))
    if _is_polars(pred_probs):
        (task,) = _pick(pred_probs)
        pred_probs = pred_probs.drop(task.name).to_pandas().set_axis(task)
    if not isinstance(pred_probs, pd.DataFrame):
        raise InputError(f"pred_probs must be a DataFrame indexed by task, not {type(pred_probs).__name__}")
    if not (names := in_level_order(pred_probs.columns, scale)):
        raise InputError(
            f"pred_probs needs one column for each of the levels {scale}, and has: "
            f"{', '.join(map(str, pred_probs.columns))}. levels= sets them"
        )
    given = pred_probs[names].dropna(how="all")
    tasks = pd.Series(given.index.to_flat_index())
    if (is_bad := tasks.isna() | tasks.duplicated()).any():
        raise InputError(
            f"pred_probs needs a task of its own for each row, and has {quote(tasks[is_bad].tolist()[0])}"
        )
    probs = given.apply(pd.to_numeric, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    for at in np.flatnonzero(~are_predictions(probs)):
        try:
            clean_prediction(given.iloc[at].tolist(), scale.size)
        except Rejected as error:
            raise InputError(f"pred_probs, for the task {quote(tasks.tolist()[at])}: {error}") from None
    return tasks, probs


def _is_polars(data: Any) -> bool:
    polars = sys.modules.get("polars")  # Whoever has such a frame has imported it.
    return polars is not None and isinstance(data, polars.DataFrame)


def _pick(data: Any, *others: str) -> list[pd.Series]:
    """The column of tasks, and these others."""
    found = list(data.columns)
    names = ["item" if "item" in found and "task" not in found else "task", *others]
    for name in names:
        if found.count(name) != 1:
            listed = ", ".join(map(str, found))
            raise InputError(f"the frame needs one column named {name}. Its columns are: {listed}")
    return [_from_polars(data[name]) if _is_polars(data) else data[name] for name in names]


def _from_polars(column: Any) -> pd.Series:
    # Without this option, integers with a null among them would become floats.
    series = column.to_arrow().to_pandas(integer_object_nulls=True).rename(column.name)
    if isinstance(column.dtype, sys.modules["polars"].Enum):
        return series.cat.set_categories(column.dtype.categories.to_list(), ordered=True)
    return series


def samples(sample: str | pd.Series | None, tasks: Iterable[Any]) -> dict[Any, Sample]:
    import pandas as pd

    if not isinstance(sample, pd.Series):
        return dict.fromkeys(tasks, parse_sample(sample))
    given = sample.dropna().to_dict()
    return {task: parse_sample(given.get(task)) for task in tasks}


def code(value: Any, scale: Scale) -> int:
    if isinstance(value, str) and not value.strip():
        return NO_ANSWER
    try:
        return scale.code(value)
    except Rejected as error:
        raise InputError(f"{error}; levels= sets them, and dont_know= names answers off the scale") from None


def codes(label: pd.Series, scale: Scale) -> np.ndarray:
    index, distinct = label.factorize()  # a missing label gets the index -1, which picks NO_ANSWER below
    return np.array([*(code(value, scale) for value in distinct.tolist()), NO_ANSWER], np.int8)[index]


def without_strays(label: pd.Series, scale: Scale) -> pd.Series:
    """Blank the few labels that the scale, inferred from these labels, took for mistakes, and warn of them."""
    strays = [value for value in label.dropna().unique().tolist() if _is_off(value, scale)]
    if not strays:
        return label
    is_stray = label.isin(strays)
    warnings.warn(
        f"{is_stray.sum()} rating(s) are left out, as their labels are not among the levels {scale}: "
        f"{', '.join(map(quote, strays[:20]))}. levels= sets them, and dont_know= names answers off the scale",
        stacklevel=2,
    )
    return label.mask(is_stray)


def scale_of(
    label: pd.Series,
    gold: Iterable[Any],
    levels: str | Iterable[Level] | None,
    dont_know: Level | Iterable[Level],
) -> Scale:
    """The scale that `levels` gives, or else the one that the labels and the gold imply."""
    values = label.dropna().unique().tolist()
    if levels is not None:
        scale = Scale(levels, dont_know)
        as_numbers = [_number(level) for level in scale.levels]
        is_numeric = None not in as_numbers and any(isinstance(value, Real) for value in values)
        if isinstance(levels, str) and is_numeric:  # numeric labels get numeric results from "1,2,3"
            return Scale([level for level in as_numbers if level is not None], dont_know)
        return scale

    # No real label matches these two levels, so the only labels that this scale accepts mean "don't know".
    no_levels = Scale(["\0low", "\0high"], dont_know)
    if getattr(label.dtype, "ordered", False):
        return Scale([x for x in label.cat.categories.tolist() if _is_off(x, no_levels)], dont_know)
    # As in a file, gold may extend the scale by one level. Any other is a mistake, which must not become a level.
    beside = {number + step for value in values if (number := _number(value)) is not None for step in (-1, 1)}
    gold = [value for value in gold if not values or _number(value) in beside]
    answers = [value for value in dict.fromkeys([*values, *gold]) if _is_off(value, no_levels)]
    if not values and not answers:
        return Scale([0, 1])  # there are no ratings, so the results are empty on any scale
    by_number = {number: answer for answer in reversed(answers) if (number := _number(answer)) is not None}
    # A level that nobody gave as a plain number takes the type of those that were.
    kind = next((type(answer) for answer in answers if _number(answer) is not None), int)
    counts = label.value_counts().to_dict()
    numbers = _numbers({answer: counts.get(answer) or 1 for answer in answers})
    return Scale([by_number.get(number, kind(number)) for number in numbers], dont_know)


def _numbers(answers: dict[Any, int]) -> list[Any]:
    """The levels that `label` infers. Numbers that it refuses, such as halves, each stand for themselves."""
    with suppress(InputError):
        return list(Scale.inferred(answers).levels)
    numbers = {_number(answer) for answer in answers}
    if None in numbers or len(numbers) < 2:
        found = ", ".join(map(quote, list(answers)[:20])) or "none"
        raise InputError(
            f"the levels cannot be told from the labels (found: {found}). Pass them lowest first, as in "
            "Aggregator(levels=['low', 'mid', 'high']), or make the column an ordered categorical"
        )
    if len(numbers) > MAX_LEVELS:
        raise InputError(
            f"the labels hold {len(numbers)} different numbers; cut them into levels with pd.cut"
        )
    return sorted(number for number in numbers if number is not None)


def _is_off(value: Any, scale: Scale) -> bool:
    """Whether a label is neither blank, nor "don't know", nor a level of the scale."""
    try:
        code(value, scale)
    except InputError:
        return True
    return False


def _number(value: Any) -> int | float | None:
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return None if not np.isfinite(number) else int(number) if number.is_integer() else number
