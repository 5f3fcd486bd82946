"""How good the labels are: `python -m bench.accuracy [--data DIR] [PART...]`. See docs/results.md."""

import argparse
import functools
from pathlib import Path

import numpy as np

from bench.crowds import experiments
from bench.crowds.datasets import (
    ALL_SETS,
    MORE_CROWDS,
    PANELS,
    SEVEN_SETS,
    load_dataset,
    load_lopsided,
    load_questions,
    read_rows,
)
from bench.crowds.experiments import class_error, fit, order_agreement, predict
from bench.crowds.recipes import HELD_BACK, INDEPENDENT, UNLIKE, rounded
from bench.crowds.stopping import Stopped, fixed_number, stop_early
from bench.tables import add_data_option, print_table, text
from streamrasch.stats import baselines
from streamrasch.stats.scores import ECE, ERROR, LOG_LOSS, SCORES

PLOT = Path(__file__).parent.parent / "docs" / "img" / "error-by-ratings.png"
arguments = argparse.Namespace()


@functools.cache
def streams(name):
    """Each question of a real set, in one fixed random order of arrival."""
    return [data.shuffled() for data in load_questions(arguments.data / name)]


def stream(name):
    return streams(name)[0]


def sets():
    """Every model and peer, on each of the seven sets."""
    ours = {"robust": {}, "robust, one pass": {"settle": False}, "ordinal": {"model": "ordinal"}}
    figures = {
        method: np.array(
            [crowd.scores(predict(crowd, fit(crowd, **how))) for crowd in map(stream, SEVEN_SETS)]
        )
        for method, how in ours.items()
    }
    peers = arguments.data / "peers.csv"
    for row in read_rows(peers) if peers.exists() else ():
        table = figures.setdefault(row["method"], np.full((len(SEVEN_SETS), len(SCORES)), np.nan))
        table[list(SEVEN_SETS).index(row["dataset"])] = [float(row[score] or "nan") for score in SCORES]
    for at, score in enumerate(SCORES):
        rows = [
            [method, *(text(score, value) for value in [*table[:, at], table[:, at].mean()])]
            for method, table in figures.items()
        ]
        print_table(score, ["Method", *SEVEN_SETS, "Mean"], [row for row in rows if any(row[1:])])
    rows = [[name, f"{100 * class_error(stream(name)):.1f}"] for name in ("trec", "weather")]
    print_table('Error with "don\'t know" as a class', ["Set", "robust"], rows)
    agreement = [f"{100 * order_agreement(stream(name)):.1f}" for name in SEVEN_SETS]
    print_table("Labels that two orders of arrival agree on", list(SEVEN_SETS), [agreement])


def beside_baselines(title, jobs, with_mean=False):
    """Print the default model beside two baselines, with the mean scores of each list of datasets."""
    methods = (predict, lambda c: baselines.smoothed(c.votes()), lambda c: baselines.dawid_skene(c.votes()))
    figures = {
        name: np.mean([[crowd.scores(method(crowd)) for method in methods] for crowd in draws], axis=0)
        for name, draws in jobs.items()
    }
    if with_mean:
        figures["Mean"] = np.mean(list(figures.values()), axis=0)
    rows = [
        [name, *(text("error", x) for x in table[:, ERROR]), *(f"{x:.2f}" for x in table[:, LOG_LOSS])]
        for name, table in figures.items()
    ]
    header = [f"{score}: {who}" for score in ("Error", "Log loss") for who in ("robust", "vote", "DS")]
    print_table(title, ["Crowd", *header], rows)


def more_sets():
    """The other crowds and the panels. A set with several questions scores their mean."""
    for title, names in {"Four more crowds": MORE_CROWDS, "The four panels": PANELS}.items():
        beside_baselines(title, {name: streams(name) for name in names}, with_mean=True)


def lopsided():
    """Jobs with 90% of their items at one level, and the sets with their raters' names taken away."""
    jobs = {name: load_lopsided(arguments.data / name) for name in ALL_SETS}
    cases = {f"{name}, level {level}": [d.shuffled()] for name in jobs for level, d in jobs[name].items()}
    beside_baselines("Lopsided jobs", cases, with_mean=True)
    beside_baselines("Unnamed raters", {name: [stream(name).unnamed()] for name in ALL_SETS}, with_mean=True)


def thin():
    """The seven sets, cut down to where little can be learned."""
    crowds = list(map(stream, SEVEN_SETS))
    jobs = {f"{n} for each item": [crowd.first(n) for crowd in crowds] for n in (1, 2, 3)}
    for n in (10, 50, 150):
        jobs[f"{n} items"] = [crowd.few(n, seed) for crowd in crowds for seed in range(20)]
    beside_baselines("Few ratings", jobs)


def unlike():
    """Simulated crowds that are not drawn from the model; means of three draws."""
    jobs = {name: [recipe.draw(seed=seed) for seed in range(3)] for name, recipe in UNLIKE.items()}
    beside_baselines("Crowds unlike the model", jobs)
    beside_baselines(
        "Independent errors", {name: [draw()] for name, draw in INDEPENDENT.items()}, with_mean=True
    )
    beside_baselines(
        "Crowds held back", {name: list(map(draw, range(3))) for name, draw in HELD_BACK.items()}
    )


def gold():
    """What random gold does for the other items, over five draws, beside the regression on the same draws."""
    header = [
        f"{score}: {who}" for score in ("Error", "Log loss") for who in ("no gold", "gold", "regression")
    ]
    large = [name for name in ALL_SETS if len(stream(name).scored_items()) >= 300]
    for n_gold, names in {25: PANELS, 100: large}.items():
        figures = {
            name: np.mean(
                [experiments.with_random_gold(d, n_gold, s) for d in streams(name) for s in range(5)], axis=0
            )
            for name in names
        }
        means = {"The panels": PANELS, "All of these": names} if names is large else {"The panels": PANELS}
        figures |= {title: np.mean([figures[name] for name in some], axis=0) for title, some in means.items()}
        rows = [
            [
                name,
                *(text(SCORES[at], x) for at in (ERROR, LOG_LOSS) for x in table[:, at]),
                f"{table[1, ECE]:.3f}",
            ]
            for name, table in figures.items()
        ]
        print_table(f"With {n_gold} random gold items", ["Set", *header, "ECE: gold"], rows)
    harms = {name: experiments.harm_of_untypical_gold(stream(name)) for name in ("web", "adult", "rte")}
    rows = [
        [name, *(f"{rise:+.3f}, {100 * done:.0f}%" for rise, done in harm.values())]
        for name, harm in harms.items()
    ]
    print_table("Untypical gold: change in log loss, and items still done", ["Set", *harms["web"]], rows)
    rises = {name: experiments.harm_of_selected_gold(stream(name)) for name in large}
    rows = [[name, *(text("error", x, "+") for x in rise.values())] for name, rise in rises.items()]
    print_table("Selected gold: change in error", ["Set", *rises["web"]], rows)


def streams_that_mislead():
    """Copies, a later batch with another mix of levels, and sorted files."""
    changed = [100 * max(map(experiments.changed_by_copies, streams(name))) for name in PANELS]
    print_table("Labels changed by four copies of the worst judge", PANELS, [[f"{x:.1f}" for x in changed]])
    firsts = {
        "simulated": rounded(np.random.default_rng(1).integers(5, size=1000), noise=0.65),
        "web": stream("web"),
    }
    rows = [
        [
            f"{name}, level {level}",
            *(text("error", x, "+") for x in experiments.harm_of_a_later_batch(data, level)),
        ]
        for name, data in firsts.items()
        for level in (0, 2, 4)
    ]
    print_table(
        "Rise in error, with 15,000 later items of one level", ["Case", "First batch", "Later batch"], rows
    )

    def rise_when_sorted(data, key):
        in_order = data.take(np.argsort(getattr(data, key), kind="stable"))
        return (data.scores(predict(in_order)) - data.scores(predict(data)))[ERROR]

    crowds = [stream(name).without_repeats() for name in SEVEN_SETS]
    rows = [
        [key, *(text("error", rise_when_sorted(d, key), "+") for d in crowds)]
        for key in ("item", "worker", "answer")
    ]
    print_table("Rise in error, in a sorted file", ["Sorted by", *SEVEN_SETS], rows)
    print(
        "\nOrders of covid agree on", min(order_agreement(stream("covid"), (0, seed)) for seed in range(1, 5))
    )


def stopping():
    """What skipping finished items saves and costs, over 20 orders of arrival, or 3 of a large set."""
    figures = {}
    for name in SEVEN_SETS:
        orders = [stream(name).shuffled(seed) for seed in range(20 if len(stream(name).item) < 50_000 else 3)]
        runs = [stop_early(order) for order in orders]
        mean = Stopped(*np.mean(runs, axis=0))
        fixed = np.mean([fixed_number(order, 1 - run.saved) for order, run in zip(orders, runs, strict=True)])
        whole = np.mean([order.scores(predict(order))[ERROR] for order in orders])
        right = mean.right_when_done if mean.n_done >= 100 else np.nan
        figures[name] = [mean.saved, mean.error, fixed, whole, mean.stayed_finished, right]
    four = ("age", "weather", "web", "movies")
    figures[", ".join(four)] = np.mean([figures[name] for name in four], axis=0)
    header = [
        "Set",
        "Ratings saved",
        "Error",
        "Error, fixed number",
        "Error, all",
        "Stay finished",
        "Right when done",
    ]
    print_table(
        "Stopping early", header, [[name, *(text("error", x) for x in row)] for name, row in figures.items()]
    )


def plot():
    """Error against ratings for each item; means of ten random choices of them."""
    from matplotlib.figure import Figure

    methods = {
        "Majority vote": ("#888888", lambda crowd: baselines.majority(crowd.votes())),
        "Dawid-Skene": ("#e69f00", lambda crowd: baselines.dawid_skene(crowd.votes())),
        "streamrasch": ("#0072b2", predict),
    }
    panels = {"age": ("Age from a photo", 10), "web": ("Search relevance", 6), "movies": ("Review scores", 5)}
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, (name, (title, most)) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        counts, orders = (
            range(1, most + 1),
            [load_dataset(arguments.data / name).shuffled(seed) for seed in range(10)],
        )
        for method, (colour, label) in methods.items():
            errors = [[crowd.scores(label(crowd.first(n)))[ERROR] for n in counts] for crowd in orders]
            axes.plot(counts, 100 * np.mean(errors, axis=0), "o-", color=colour, label=method, markersize=4)
        axes.set(title=f"{title} ({name})", xlabel="Ratings for each item", xticks=counts)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("Wrong labels (%)")
    figure.axes[0].legend(frameon=False)
    PLOT.parent.mkdir(exist_ok=True)
    figure.savefig(PLOT, dpi=130)
    print(f"\nWrote {PLOT}")


PARTS = {
    part.__name__: part
    for part in (sets, more_sets, lopsided, thin, unlike, gold, streams_that_mislead, stopping, plot)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    add_data_option(parser)
    names = parser.parse_args(namespace=arguments).parts or list(PARTS)
    if unknown := set(names) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    if names != ["unlike"] and not arguments.data.exists():
        parser.error(f"the real sets are not in {arguments.data}; only `unlike` runs without them")
    for name in names:
        PARTS[name]()
