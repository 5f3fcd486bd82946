"""How far off `ratings_needed` is: `python -m bench.forecast [--data DIR]`. See docs/results.md."""

import argparse

import numpy as np

from bench.crowds.classifiers import buy
from bench.crowds.datasets import GROUPS, Dataset, load_questions
from bench.tables import add_data_option, print_table
from streamrasch.core.events import Events
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine

N_ITEMS, EACH_ROUND = 300, 60
FINISHED = (0, 0.1, 0.25, 0.5)  # shares of the items


def errors(data: Dataset) -> list[float]:
    """Buy ratings as the queue asks for them. Returns the forecast's relative error as each share is reached."""
    # The recorded ratings must not run out before the job ends.
    sizes = np.bincount(data.item)
    most = min(int(np.median(sizes[sizes > 0])), 10)
    items = np.flatnonzero(sizes >= most)[:N_ITEMS]
    engine, events = Engine(Scale(range(data.n_levels)), max_ratings=most), data.events()
    engine.apply(Events.registrations(Ids.of(items.astype(str).tolist())))
    is_bought, forecasts = np.zeros(len(data.item), bool), []
    while len(ratings := buy(data, is_bought, np.array(engine.next_items(EACH_ROUND), int), EACH_ROUND)):
        left = engine.remaining()
        forecasts.append((left.finished / len(items), left.ratings_needed, engine.n_ratings))
        engine.apply(events.take(ratings))
        engine.settle()
        engine.item_feed.pop_all()
    finished, needed, bought = np.transpose(forecasts)
    error = needed / (engine.n_ratings - bought) - 1
    return [next(iter(error[finished >= share]), np.nan) for share in FINISHED]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    data = parser.parse_args().data
    names = [name for group in GROUPS.values() for name in group]
    found = {name: errors(load_questions(data / name)[0].without_repeats()) for name in names}
    found["Median size"] = np.nanmedian(np.abs([*found.values()]), axis=0)
    rows = [[name, *("" if np.isnan(x) else f"{x:+.0%}" for x in own)] for name, own in found.items()]
    print_table("The error in the ratings to go", ["Finished", *(f"{share:.0%}" for share in FINISHED)], rows)


if __name__ == "__main__":
    main()
