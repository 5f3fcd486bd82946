"""What expert labels buy: `python -m bench.experts [--data DIR] [--draws N] [PART...]`. See docs/experts.md."""

import argparse
import functools
from dataclasses import replace

import numpy as np

from bench.crowds.datasets import ALL_SETS, PANELS, load_questions, read_rows
from bench.crowds.experiments import fit, predict
from bench.tables import add_data_option, print_table
from streamrasch import stats
from streamrasch.core.events import Event, Events, Op, parse_sample
from streamrasch.engine import Engine
from streamrasch.stats.scores import ERROR

LEAST_TRUTHS = 600
arguments = argparse.Namespace()


@functools.cache
def jobs(name):
    """Each question of a set, and its engine with no gold."""
    return [(data, fit(data)) for data in (d.shuffled() for d in load_questions(arguments.data / name))]


def large_sets():
    return [name for name in ALL_SETS if len(jobs(name)[0][0].scored_items()) >= LEAST_TRUTHS]


def draws(name, n):
    """`n` jobs, each with a random generator. A set's questions take turns."""
    for seed in range(n):
        yield *jobs(name)[seed % len(jobs(name))], np.random.default_rng(seed)


def with_gold(engine, data, items, kinds=None):
    """A settled copy of the engine that also has these items' truth, as random gold unless `kinds` is given."""
    engine, kinds = Engine.restore(engine.snapshot()), kinds or ["random"] * len(items)
    gold = zip(items, map(parse_sample, kinds), strict=True)
    engine.apply(Events.of([Event(Op.GOLD, str(i), answer=data.truth[int(i)], sample=s) for i, s in gold]))
    engine.settle()
    return engine


def print_means(title, header, figures, formats):
    figures = figures | {"Mean": np.mean(list(figures.values()), axis=0)}
    rows = [[name, *map(format, values, formats)] for name, values in figures.items()]
    print_table(title, ["Set", *header], rows)


def means():
    """The interval of the mean from 100 random gold items, beside ppi-python's on the same draws."""
    from ppi_py import classical_mean_ci, ppi_mean_ci

    def draw(data, plain, random):
        gold, rest = np.split(random.permutation(len(data.truth)), [100])
        table = stats.estimate([with_gold(plain, data, gold)]).table
        levels, truth = np.arange(data.n_levels), data.truth.astype(float)
        expected = predict(data, plain).probs @ levels
        ours = table["low"][0], table["high"][0]
        peer = np.ravel(ppi_mean_ci(truth[gold], expected[gold], expected[rest], alpha=0.05))
        alone = np.ravel(classical_mean_ci(truth[gold], alpha=0.05))
        shares = [
            (table[f"share_{k}_low"][0], np.mean(truth == k), table[f"share_{k}_high"][0]) for k in levels
        ]
        return [
            *(low <= truth.mean() <= high for low, high in (ours, peer, alone)),
            *(np.ptp(ends) / np.ptp(alone) for ends in (ours, peer)),
            np.mean([low - 1e-9 <= share <= high for low, share, high in shares]),
        ]

    # A draw that gets no interval counts as a miss, and has no width.
    figures = {
        name: np.nanmean([draw(*job) for job in draws(name, arguments.draws)], axis=0)
        for name in [*PANELS, "age"]
    }
    header = ["Holds", "ppi-python holds", "Gold alone holds", "Width", "ppi-python's width", "Shares hold"]
    print_means("The mean, with 100 random gold items", header, figures, [".1%"] * 3 + [".2f"] * 2 + [".1%"])


def systems():
    """The intervals of summeval's systems, from some random gold items of each."""
    rows = read_rows(arguments.data / "summeval" / "ratings.csv")
    questions = list(dict.fromkeys(row["question"] for row in rows))
    table = []
    for question, (data, plain) in zip(questions, jobs("summeval"), strict=True):
        by_item = {row["item"]: row["system"] for row in rows if row["question"] == question}
        system = np.array(list(by_item.values()))  # a dataset numbers its items as they first appear
        members = [np.flatnonzero(system == name) for name in dict.fromkeys(system)]
        truth, cells = np.array([data.truth[own].mean() for own in members]), []
        for n in (20, 3):
            holds = []
            for random in map(np.random.default_rng, range(arguments.draws // 8)):
                gold = np.concatenate([random.choice(own, n, replace=False) for own in members])
                found = stats.estimate([with_gold(plain, data, gold)], dict(enumerate(system))).table
                holds.append((found["low"] - 1e-9 <= truth) & (truth <= found["high"] + 1e-9))
            cells.append(f"{np.mean(holds):.1%}")
        table.append([question, *cells])
    print_table("Systems' intervals that hold", ["Question", "20 for each", "3 for each"], table)


def review():
    """The error over all items after 200 expert labels: chosen by `review` in rounds of 50, or all random."""

    def draw(data, _, random):
        # New ids give `review` new lots. An expert can only be played on the items that have truth.
        data = data.take(np.isin(data.item, data.scored_items()))
        number = random.permutation(len(data.truth))
        data = replace(data, item=number[data.item], truth=data.truth[np.argsort(number)])
        plain = chosen = fit(data)
        for _ in range(4):
            table = stats.review([chosen], 50)
            chosen = with_gold(chosen, data, table["item"], table["sample"])
        by_chance = with_gold(plain, data, stats.review([plain], 200, "random")["item"])
        errors = [100 * data.scores(predict(data, engine))[ERROR] for engine in (plain, by_chance, chosen)]
        return [*errors, errors[1] - errors[2]]

    n = arguments.draws // 25
    figures = {name: np.mean([draw(*job) for job in draws(name, n)], axis=0) for name in large_sets()}
    print_means("Error with 200 labels", ["No gold", "Random", "review", "Gain"], figures, [".1f"] * 4)


def checked():
    """The accuracy that 100 random gold items show, beside that of the other items."""

    def draw(data, _, random):
        data = data.take(np.isin(data.item, data.scored_items()))  # or the gold is no sample of the job
        gold, rest = np.split(random.permutation(data.scored_items()), [100])
        engine = with_gold(fit(data), data, gold)
        found, truth = stats.accuracy([engine]), 1 - data.scores(predict(data, engine), rest)[ERROR]
        return found.accuracy, truth, found.low <= truth <= found.high

    n = arguments.draws // 10
    figures = {name: np.mean([draw(*job) for job in draws(name, n)], axis=0) for name in large_sets()}
    print_means("Checked accuracy", ["Checked", "The other items", "Holds"], figures, [".1%"] * 3)


PARTS = {part.__name__: part for part in (means, systems, review, checked)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--draws", type=int, default=200, help="for `means`; the other parts take a fraction")
    add_data_option(parser)
    names = parser.parse_args(namespace=arguments).parts or list(PARTS)
    if unknown := set(names) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    if not arguments.data.exists():
        parser.error(f"the real sets are not in {arguments.data}")
    for name in names:
        PARTS[name]()
