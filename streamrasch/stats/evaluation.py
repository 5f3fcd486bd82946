"""A fitted engine and the baselines, scored on the same votes and the same items."""

from collections import Counter
from collections.abc import Collection, Mapping
from math import ceil, sqrt
from typing import Any, BinaryIO

import numpy as np

from streamrasch.core.errors import InputError, quote
from streamrasch.engine import Engine
from streamrasch.stats import baselines
from streamrasch.stats.baselines import Prediction, Votes
from streamrasch.stats.scores import Scored


def compare(
    engine: Engine, truth: Mapping[str, int], gold_items: Collection[str]
) -> tuple[dict[str, Scored], Counter[str]]:
    """Score the engine, and then each baseline, against `truth`, which maps item ids to levels.

    Also returns how many items of the truth could not be scored, for each reason.
    """
    size, rows, table = engine.scale.size, engine.item_rows(), engine.item_table()
    position = {item: at for at, item in enumerate(table["item"])}
    scored, unscored = {}, Counter[str]()
    for item, level in truth.items():
        if item in gold_items:
            unscored["used as gold"] += 1
        elif item not in position:
            unscored["with no rating"] += 1
        elif level == size:
            unscored["off the scale"] += 1
        else:
            scored[position[item]] = level
    if not scored:
        why = ", ".join(f"{n} {reason}" for reason, n in unscored.items()) or "it has no label"
        ids = zip(("truth", "ratings"), (truth, position), strict=True)
        examples = "".join(
            f" An id in the {name}: {quote(next(iter(items)))}." for name, items in ids if items
        )
        raise InputError(f"no item of the truth can be scored: {why}.{examples}")

    item_rows, workers, answers = engine.votes()
    on_scale = answers < size
    votes = Votes(
        np.searchsorted(rows, item_rows[on_scale]), workers[on_scale], answers[on_scale], len(rows), size
    )
    probs = table["probs"].astype(np.float64)
    # The baselines are given the same gold as the engine had, to keep the comparison fair.
    has_label = np.array([label is not None for label in table["label"]])
    gold = {
        at: int(probs[at].argmax())
        for at, status in enumerate(table["status"])
        if status == "gold" and has_label[at]
    }
    ours = f"streamrasch {engine.model.name}"
    predictions = {
        ours: Prediction(np.eye(size)[probs.argmax(axis=1)], probs),
        "majority vote": baselines.majority(votes),
        "smoothed vote": baselines.smoothed(votes),
        "mean": baselines.mean(votes),
        "median": baselines.median(votes),
        "Dawid-Skene": baselines.dawid_skene(votes, gold),
    }
    if np.isin(list(gold), votes.item).any():  # it can learn only from gold that has ratings
        predictions["regression"] = baselines.regression(votes, gold)
    items, levels = np.array(sorted(scored.items())).T
    methods = {
        name: Scored(
            Prediction(choice[items], None if given is None else given[items]),
            levels,
            has_label[items] | (name != ours),
        )
        for name, (choice, given) in predictions.items()
    }
    return methods, unscored


def plot_calibrations(questions: Mapping[str, Mapping[str, Scored]], file: BinaryIO, form: str) -> None:
    """Accuracy against confidence, in a panel for each question. A marker's area shows the items in its bin."""
    from matplotlib.figure import Figure

    n_columns = ceil(sqrt(len(questions)))
    n_rows = ceil(len(questions) / n_columns)
    figure = Figure(figsize=(5.5 * n_columns, 5.5 * n_rows), layout="constrained")
    for place, (question, methods) in enumerate(questions.items(), 1):
        axes = figure.add_subplot(n_rows, n_columns, place)
        axes.set_title(question, parse_math=False)
        _draw_calibration(axes, methods)
    figure.savefig(file, format=form, dpi=150 if len(questions) < 10 else 60)


def _draw_calibration(axes: Any, methods: Mapping[str, Scored]) -> None:
    axes.plot([0, 1], [0, 1], ":", color="grey", label="perfect calibration")
    for name, method in methods.items():
        if method.has_probs:
            bins = method.calibration()
            (line,) = axes.plot(bins["confidence"], bins["accuracy"], label=name)
            sizes = 5 + 300 * bins["items"] / bins["items"].sum()
            axes.scatter(bins["confidence"], bins["accuracy"], sizes, color=line.get_color())
    axes.set(xlabel="Confidence in the label", ylabel="Share of labels that are right", aspect="equal")
    axes.legend(loc="upper left")
