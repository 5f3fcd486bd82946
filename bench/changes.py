"""Workers who change: `python -m bench.changes [--data DIR]`. See docs/results.md."""

import argparse

import numpy as np

from bench.crowds import changes
from bench.crowds.datasets import ALL_SETS, load_questions
from bench.tables import add_data_option, print_table

RUNS, ORDERS = 20, 5


def shifts(panels):
    gap, moved, reported, bystanders = np.vstack([changes.effects_of_shifts(data) for data in panels]).T
    delays = np.array([changes.delays(panels, every=50, most=50, seed=seed) for seed in range(ORDERS)])
    yield "False gap between the halves: mean, worst", f"{gap.mean():.3f}, {gap.max():.3f}"
    yield "The first half's move: mean, worst", f"{moved.mean():.3f}, {moved.max():.3f}"
    yield "Shifts reported", f"{reported.sum():.0f} of {len(reported)}"
    yield f"Within 50 ratings, in {ORDERS} orders", f"{np.sum(delays <= 50)} of {delays.size}"
    yield "Other judges reported", f"{bystanders.sum():.0f}"


def steady_workers(panels, everything):
    jobs = [job for data in panels for job in changes.with_other_items(data)]
    blamed = sum(len(changes.changed(changes.fit_in_time(job))) for job in jobs)
    reported, busy = np.sum([changes.false_reports(data) for data in everything], axis=0)
    yield f"Judges reported in {len(jobs)} jobs whose items change", str(blamed)
    yield "Workers reported in a random order", f"{reported}, among {busy} with 100 ratings"


def in_the_files_order(sets):
    found = {
        name: sum(len(changes.changed(changes.fit_in_time(data))) for data in sets[name]) for name in sets
    }
    yield (
        "Workers reported with row numbers as times",
        ", ".join(f"{name} {n}" for name, n in found.items() if n),
    )


def two_levels():
    for n_items in (600, 1000, 2000):
        found = [changes.changed(changes.fit_in_time(changes.flags(n_items, seed))) for seed in range(RUNS)]
        yield f"Flags fall from 32% to 15%, {n_items} items", f"{found.count({0})} of {RUNS}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    folder = parser.parse_args().data
    sets = {name: load_questions(folder / name) for name in ALL_SETS}
    panels, everything = sets["summeval"] + sets["cebab"], [data for some in sets.values() for data in some]
    rows = [*shifts(panels), *steady_workers(panels, everything), *in_the_files_order(sets), *two_levels()]
    print_table("Workers who change", ["Measure", "Result"], rows)
