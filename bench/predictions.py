"""What a classifier's predictions buy, beside cleanlab: `python -m bench.predictions [--data DIR] [PART...]`."""

import argparse
import contextlib
import functools
from pathlib import Path

import numpy as np

from bench.crowds.classifiers import (
    KINDS,
    buy,
    load_predictions,
    simulated,
    through_the_queue,
    with_predictions,
)
from bench.crowds.datasets import ALL_SETS, load_dataset, load_questions
from bench.crowds.experiments import fit, predict
from bench.tables import add_data_option, print_table, text
from streamrasch.core.events import Sample
from streamrasch.model.base import rows_to_one
from streamrasch.stats.baselines import Prediction
from streamrasch.stats.scores import ERROR, LOG_LOSS

PLOT = Path(__file__).parent.parent / "docs" / "img" / "predictions.png"
SEEDS, EACH_ROUND, ROUNDS = range(3), 250, 15
arguments = argparse.Namespace()


@functools.cache
def movies():
    """Some orders of arrival, and each classifier's predictions."""
    folder = arguments.data / "movies"
    files = {"good": "predictions.csv", "weak": "predictions_weak.csv"}
    probs = {name: rows_to_one(load_predictions(folder / file)) for name, file in files.items()}
    return [load_dataset(folder).without_repeats().shuffled(seed) for seed in SEEDS], probs


def error(data, engine):
    return data.scores(predict(data, engine))[ERROR]


def wide(data):
    """Items by workers, as cleanlab takes them."""
    workers = np.unique(data.worker, return_inverse=True)[1]
    table = np.full((len(data.truth), workers.max() + 1), np.nan)
    table[data.item, workers] = data.answer
    return table


def crowdlab_error(data, probs):
    """NaN with one rating an item, which it refuses."""
    from cleanlab.multiannotator import get_label_quality_multiannotator

    if len(data.item) == len(data.truth):
        return np.nan
    options = {"return_detailed_quality": False, "return_annotator_stats": False, "verbose": False}
    found = get_label_quality_multiannotator(wide(data), probs, **options)
    return np.mean(found["label_quality"]["consensus_label"].to_numpy() != data.truth)


def crowdlab():
    """The error on `movies`, by the number of ratings for each item."""
    (orders, classifiers), errors = movies(), {}
    for per_item in (1, 2, 3, 4, 99):
        for data in (order.first(per_item) for order in orders):
            engine = fit(data)
            errors.setdefault("No classifier", []).append(error(data, engine))
            for name, probs in classifiers.items():
                ours = error(data, with_predictions(engine, probs))
                errors.setdefault(f"The {name} classifier", []).append(ours)
                errors.setdefault(f"CROWDLAB, with the {name} one", []).append(crowdlab_error(data, probs))
    means = {name: np.reshape(found, (-1, len(SEEDS))).mean(axis=1) for name, found in errors.items()}
    rows = [[name, *(text("error", x) for x in row)] for name, row in means.items()]
    print_table("Error by ratings an item", ["", "1", "2", "3", "4", "All"], rows)


def our_curve(data, probs):
    """The error after each round. It stays as it is once the queue wants no more."""
    errors = []

    def report(engine):
        errors.append(error(data, engine))
        return len(errors) <= ROUNDS

    through_the_queue(data, probs, EACH_ROUND, report)
    return errors + errors[-1:] * (ROUNDS + 1 - len(errors))


def activelab_curve(data, probs):
    from cleanlab.multiannotator import get_active_learning_scores

    is_bought, errors = np.zeros(len(data.item), bool), [np.nan]
    buy(data, is_bought, np.arange(len(data.truth)), len(data.truth))
    for _ in range(ROUNDS):
        scores = get_active_learning_scores(wide(data.take(is_bought)), probs)[0]
        buy(data, is_bought, np.argsort(scores), EACH_ROUND)
        errors.append(crowdlab_error(data.take(is_bought), probs))
    return errors


def queue():
    """The error on `movies` against the ratings bought: one for each item, and then those that each method asks for."""
    from matplotlib.figure import Figure

    orders, classifiers = movies()
    methods = {
        "streamrasch, with no classifier": ("#888888", lambda data: our_curve(data, None)),
        "ActiveLab and CROWDLAB": ("#e69f00", lambda data: activelab_curve(data, classifiers["good"])),
        "streamrasch": ("#0072b2", lambda data: our_curve(data, classifiers["good"])),
    }
    bought = len(orders[0].truth) + EACH_ROUND * np.arange(ROUNDS + 1)
    figure, rows = Figure(figsize=(7, 3.6), layout="constrained"), []
    axes = figure.subplots()
    for name, (colour, curve) in methods.items():
        with contextlib.redirect_stdout(None):  # cleanlab lists the workers who share no items
            errors = np.mean([curve(data) for data in orders], axis=0)
        axes.plot(bought, 100 * errors, "o-", color=colour, label=name, markersize=4)
        rows.append([name, *(text("error", x) for x in errors)])
    with_all = np.mean([error(data, fit(data)) for data in orders])
    label = f"All {len(orders[0].item):,} ratings, with no classifier"
    axes.axhline(100 * with_all, linestyle=":", color="black", label=label)
    axes.set(title="Review scores (movies)", xlabel="Ratings bought", ylabel="Wrong labels (%)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(PLOT, dpi=130)
    print_table("Error by ratings bought", ["", *map(str, bought)], rows)


def in_sample(data, engine):
    """Least squares on the job's own soft labels, with three noise features for every four items."""
    soft, n_items = predict(data, engine).probs, len(data.truth)
    features = np.column_stack(
        [np.ones(n_items), np.random.default_rng(0).normal(size=(n_items, n_items * 3 // 4))]
    )
    return np.maximum(features @ np.linalg.solve(features.T @ features, features.T @ soft), 0.005)


def safety():
    """The change in error and log loss that simulated classifiers make, with two ratings an item."""
    changes = {}
    for name in ALL_SETS:
        whole, found = load_questions(arguments.data / name)[0], []
        for seed in SEEDS:
            data = whole.few(min(len(whole.scored_items()), 2_000), seed).shuffled(seed).first(2)
            engine = fit(data)
            classifiers = [*(simulated(data, kind, seed) for kind in KINDS), in_sample(data, engine)]
            after = [predict(data, with_predictions(engine, probs)) for probs in classifiers]
            before = predict(data, engine)
            after.append(Prediction.of(rows_to_one(before.probs * (classifiers[0] + 1e-9))))
            found.append([data.scores(labels) - data.scores(before) for labels in after])
        changes[name] = np.mean(found, axis=0)
    changes |= {
        "Mean": np.mean(list(changes.values()), axis=0),
        "Worst": np.max(list(changes.values()), axis=0),
    }
    rows = [
        [name, *(f"{text('error', x[ERROR], '+')}, {x[LOG_LOSS]:+.2f}" for x in row)]
        for name, row in changes.items()
    ]
    print_table("Simulated classifiers", ["Set", *KINDS, "in sample", "fair, as a plain product"], rows)


def gold():
    """The other items' error, with two ratings an item and 100 random gold items."""
    errors = {}
    for name in ("age", "web", "metaphor", "rte"):
        found = []
        for seed in SEEDS:
            data = load_dataset(arguments.data / name).shuffled(seed).first(2)
            drawn, rest = np.split(np.random.default_rng(seed).permutation(data.scored_items()), [100])
            engines = [fit(data, gold=drawn, sample=Sample.RANDOM)]
            engines += [with_predictions(engines[0], simulated(data, kind, seed)) for kind in KINDS]
            found.append([data.scores(predict(data, engine), rest)[ERROR] for engine in engines])
        errors[name] = np.mean(found, axis=0)
    errors["Mean"] = np.mean(list(errors.values()), axis=0)
    rows = [[name, *(text("error", x) for x in row)] for name, row in errors.items()]
    print_table("With gold", ["Set", "No classifier", *KINDS], rows)


PARTS = {part.__name__: part for part in (crowdlab, queue, safety, gold)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.parse_args(namespace=arguments)
    for part in arguments.parts or PARTS:
        PARTS[part]()
