"""Whether the report's statistics hold: the check on the scale, and the interval of Krippendorff's alpha."""

import argparse
from collections import defaultdict
from dataclasses import replace
from itertools import combinations

import numpy as np

from bench.crowds.datasets import GROUPS, Dataset, load_questions
from bench.crowds.recipes import HELD_BACK, UNLIKE
from bench.tables import add_data_option
from streamrasch.stats.agreement import alpha_of_counts
from streamrasch.stats.levels import ALIKE, LevelOrder, order_of_votes

#: How common each level is, the raters' noise in levels, and the number of ratings for each item.
SKEWED = {
    "85% at the lowest of five levels": ((85, 8, 4, 2, 1), 0.5, 3),
    "70% at the lowest, noisy raters": ((70, 15, 8, 5, 2), 0.7, 5),
    "90% at one of two levels": ((9, 1), 0.35, 3),
    "95% at one of two levels": ((19, 1), 0.3, 5),
}
EVEN = {"Five even levels": ((1,) * 5, 0.8, 3), "Three even levels, two poor raters": ((1, 1, 1), 1.5, 2)}


def swapped(data: Dataset, one: int, other: int) -> Dataset:
    return replace(
        data, answer=np.select([data.answer == one, data.answer == other], [other, one], data.answer)
    )


def tossed(data: Dataset, one: int, other: int, seed: int = 0) -> Dataset:
    """A coin decides between these two levels."""
    coins = np.random.default_rng(seed).choice([one, other], len(data.answer))
    return replace(data, answer=np.where(np.isin(data.answer, [one, other]), coins, data.answer))


def order_of(data: Dataset) -> LevelOrder:
    votes = data.votes()
    return order_of_votes(votes.item, votes.worker, votes.answer, data.n_levels)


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
                trials[f"Swapped {kind}: found"].append(order_of(swapped(data, *pair)).misplaced() == [*pair])
    return trials


def alpha_coverage(
    crowd: tuple[tuple[int, ...], float, int], n_items: int, n_draws: int
) -> tuple[float, float]:
    """How often a sample's interval holds the alpha of 50,000 items, and its mean width."""
    (weights, noise, per_item), random = crowd, np.random.default_rng(0)

    def draw(n: int) -> np.ndarray:
        truth = random.choice(len(weights), (n, 1), p=np.divide(weights, sum(weights)))
        answers = np.rint(truth + noise * random.normal(size=(n, per_item))).clip(0, len(weights) - 1)
        return np.eye(len(weights))[answers.astype(int)].sum(axis=1)

    whole = alpha_of_counts(draw(50_000)).value
    ends = np.array([alpha_of_counts(draw(n_items))[1:3] for _ in range(n_draws)])
    low, high = ends[~np.isnan(ends[:, 0])].T
    return float(np.mean((low <= whole) & (whole <= high))), float(np.mean(high - low))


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
