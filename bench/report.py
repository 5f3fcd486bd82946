"""How well the check on the scale and alpha's interval hold: `python -m bench.report [--data DIR]`."""

import argparse
from collections import defaultdict
from itertools import combinations

import numpy as np

from bench.crowds.datasets import GROUPS, Dataset, load_questions
from bench.crowds.recipes import HELD_BACK, UNLIKE
from bench.crowds.scales import EVEN, SKEWED, alpha_coverage, order_of, swapped, tossed
from bench.tables import add_data_option
from streamrasch.stats.levels import ALIKE


def scale_trials(jobs: list[Dataset]) -> dict[str, list[bool]]:
    """A spoiled pair counts as found only if just those two levels are named."""
    trials, random = defaultdict(list), np.random.default_rng(0)
    for data in jobs:
        trials["As it is: out of order"].append(bool(order_of(data).tangle()))
        trials["As it is: not told apart"].append(bool(order_of(data).pairs(ALIKE)))
        for n_items in (30, 100, 300) * 5:
            part = order_of(data.take(np.isin(data.item, random.permutation(len(data.truth))[:n_items])))
            trials["30 to 300 items: out of order"].append(bool(part.tangle()))
            trials["30 to 300 items: not told apart"].append(bool(part.pairs(ALIKE)))
        for pair in combinations(range(data.n_levels), 2):
            kind = "neighbours" if pair[1] - pair[0] == 1 else "other pairs"
            spoiled = order_of(tossed(data, *pair, seed=len(trials[f"Tossed {kind}: found"])))
            trials[f"Tossed {kind}: found"].append(pair in spoiled.pairs(ALIKE))
            # Swapping the ends of up to four levels turns the scale round, which the votes cannot show.
            if data.n_levels > 4 or pair != (0, data.n_levels - 1):
                spoiled = order_of(swapped(data, *pair))
                readings = spoiled.misplaced(), spoiled.misplaced_if_turned()
                trials[f"Swapped {kind}: found"].append([*pair] in readings)
    return trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    data = parser.parse_args().data
    groups = {"Simulated": [r.draw(1500) for r in UNLIKE.values()] + [draw(0) for draw in HELD_BACK.values()]}
    for title, names in GROUPS.items():
        groups[title] = [job.without_repeats() for name in names for job in load_questions(data / name)]
    for title, jobs in groups.items():
        print(title)
        for what, outcomes in sorted(scale_trials(jobs).items()):
            print(f"  {what} in {sum(outcomes)} of {len(outcomes)}")
    for name, crowd in (SKEWED | EVEN).items():
        held = [f"{n} items {alpha_coverage(crowd, n, 1000)[0]:.1%}" for n in (10, 30, 100, 300)]
        print(f"{name}: alpha's interval held on {', '.join(held)}")


if __name__ == "__main__":
    main()
