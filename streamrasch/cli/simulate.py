"""`streamrasch simulate`: a seeded crowd with known truth."""

from pathlib import Path

import click
import numpy as np

from streamrasch.cli import options
from streamrasch.cli.on_files import STDOUT, check_outputs
from streamrasch.core.scale import Scale
from streamrasch.io import write_table
from streamrasch.stats.simulate import KINDS, simulate_crowd

_COUNT = click.IntRange(min=1)


@click.command(context_settings={"show_default": True})
@options.setting("--levels", default="1..5")
@click.option("--items", type=_COUNT, default=1000, metavar="N", help="Items to rate.")
@click.option("--workers", type=_COUNT, default=40, metavar="N", help="Workers in the crowd.")
@click.option("--per-item", type=_COUNT, default=5, metavar="N", help="Workers who rate each item.")
@click.option("--bad-share", type=float, default=0.3, metavar="P", help="The share of workers who are bad.")
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Picks the crowd.")
@click.option("--out", type=options.PATH, help="Write item,worker,label here.  [default: standard output]")
@click.option("--truth-out", type=options.PATH, help="Write each item's true level here, as item,label.")
@click.option("--workers-out", type=options.PATH, help="Write each worker's true kind here, as worker,kind.")
@options.common
def simulate(
    levels: str | list[str],
    items: int,
    workers: int,
    per_item: int,
    bad_share: float,
    seed: int,
    out: Path | None,
    truth_out: Path | None,
    workers_out: Path | None,
) -> None:
    """Write a seeded crowd's ratings, with known truth.

    The bad workers are in turn random, constant, reversed, harsh, lenient and declined.
    """
    names = np.array(Scale(levels).names, dtype=object)
    check_outputs([out or STDOUT, truth_out, workers_out], [])

    crowd = simulate_crowd(len(names), items, workers, per_item, bad_share, seed)
    item_ids, worker_ids = crowd.item_ids(), crowd.worker_ids()
    if truth_out:
        write_table({"item": item_ids, "label": names[crowd.truth]}, truth_out)
    if workers_out:
        write_table({"worker": worker_ids, "kind": np.array(KINDS, dtype=object)[crowd.kind]}, workers_out)
    ratings = {"item": item_ids[crowd.item], "worker": worker_ids[crowd.worker], "label": names[crowd.answer]}
    write_table(ratings, out)
    n_bad = np.count_nonzero(crowd.kind)
    click.echo(
        f"{len(crowd.item):,} ratings of {items:,} items by {workers:,} workers, {n_bad:,} bad", err=True
    )
