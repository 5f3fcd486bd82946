"""`label` as a whole process: beside pandas and crowd-kit on several crowds, and on ten times the rows."""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from bench.crowds.datasets import SEVEN_SETS, load_dataset
from bench.harness import alternate, report, standard_crowd
from bench.tables import DATA, add_data_option
from streamrasch.stats.simulate import simulate_crowd

PEER = """
import sys
import pandas as pd
from crowdkit.aggregation import DawidSkene

ratings = pd.read_csv(sys.argv[1]).rename(columns={"item": "task"})
model = DawidSkene().fit(ratings)
model.probas_.assign(label=model.labels_).to_csv(sys.argv[2])
"""

# A child's peak memory starts from its parent's, so a small process of its own starts each one.
WATCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def write_crowd(path, items, workers, labels):
    with open(path, "w") as file:
        file.write("item,worker,label\n")
        file.writelines(map("{},{},{}\n".format, items, workers, labels.tolist()))
    return path


def measure(*arguments, **environment):
    """The seconds and the peak megabytes of one Python process."""
    command = [sys.executable, "-c", WATCHER, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, peak = map(float, done.stdout.split())
    return seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)


def label(path, **environment):
    return measure("-m", "streamrasch", "label", path, "--out", path.with_name("labels.csv"), **environment)


def first_label(path):
    with tempfile.TemporaryDirectory() as no_kernels:
        return label(path, NUMBA_CACHE_DIR=no_kernels)


def compare(work, ours, peer):
    for at, (what, unit) in enumerate([("time", "s"), ("peak memory", "MB")]):
        report(f"{work}, {what}", [run[at] for run in ours], [run[at] for run in peer], unit)


def crowds(n_items, folder):
    """Dawid-Skene's time depends on how many iterations a crowd needs, so no one crowd tells the story."""
    yield "standard", standard_crowd(n_items)
    simulated = simulate_crowd(5, n_items, n_workers=2_000, per_item=5)
    on_scale = simulated.answer < 5
    yield "simulate", (simulated.item[on_scale], simulated.worker[on_scale], simulated.answer[on_scale])
    for name in SEVEN_SETS if folder.exists() else ():
        data = load_dataset(folder / name).shuffled()
        data = data.take(data.answer < data.n_levels)  # the peer has no "don't know"
        yield name, (data.item, data.worker, data.answer)


def main(scale=1.0, repeats=3, data=DATA):
    n_items = max(int(200_000 * scale), 100)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        label(write_crowd(folder / "warm.csv", *standard_crowd(20_000)))  # compiles the kernels
        path = write_crowd(folder / "first.csv", *standard_crowd(200, 20))
        peer = partial(measure, "-c", PEER, path, folder / "peer.csv")
        runs = alternate({"ours": partial(first_label, path), "peer": peer}, repeats)
        compare("The first label, of 1,000 rows, beside pandas and crowd-kit", runs["ours"], runs["peer"])
        for crowd, columns in crowds(n_items, data):
            path = write_crowd(folder / f"{crowd}.csv", *columns)
            sides = {
                "ours": partial(label, path),
                "peer": partial(measure, "-c", PEER, path, folder / "peer.csv"),
            }
            runs = alternate(sides, 3 * repeats if crowd in SEVEN_SETS else repeats)  # short runs vary more
            work = f"label on {crowd}, {len(columns[0]):,} rows, beside pandas and crowd-kit"
            compare(work, runs["ours"], runs["peer"])

        small = folder / "standard.csv"
        large = write_crowd(folder / "large.csv", *standard_crowd(10 * n_items))
        runs = alternate({"large": lambda: label(large), "small": lambda: label(small)}, repeats)
        compare(f"label on {50 * n_items:,} rows, beside a tenth of them", runs["large"], runs["small"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    main(data=parser.parse_args().data)
