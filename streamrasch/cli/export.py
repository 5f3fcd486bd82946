"""`streamrasch export`: the tables of the last checkpoint."""

import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from streamrasch.cli import options
from streamrasch.cli.label import STDOUT, check_outputs
from streamrasch.daemon.progress import load_with_time
from streamrasch.engine import tables
from streamrasch.files import write_table


@click.command()
@options.state
@options.outputs
@click.option(
    "--votes-out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the votes that count here, as item,worker,label,ts.",
)
@options.common
def export(state: Path, out: Path | None, workers_out: Path | None, votes_out: Path | None) -> None:
    """Write the labels of the last checkpoint, as CSV on standard output unless --out is given.

    It only reads, so it is safe beside a running daemon. It says when that checkpoint was saved. A group's
    partitions are merged.
    """
    check_outputs([out or STDOUT, workers_out, votes_out], [])
    engines, saved_ms = load_with_time(state)
    scale = engines[0].scale
    labels = tables.concat([engine.item_table() for engine in engines])
    if workers_out:
        write_table(tables.flat(engines[0].worker_table(), scale), workers_out)
    if votes_out:
        write_table(tables.concat([engine.vote_table() for engine in engines]), votes_out)
    write_table(tables.flat(labels, scale), out)

    saved, age = datetime.fromtimestamp(saved_ms / 1000, UTC), max(round(time.time() - saved_ms / 1000), 0)
    notes = [
        f"{len(labels['item']):,} items",
        f"from the checkpoint of {saved:%Y-%m-%d %H:%M:%S} UTC, {timedelta(seconds=age)} ago",
    ]
    if frozen := sum(engine.size().frozen_items for engine in engines):
        notes.append(f"{frozen:,} frozen items are on the posterior topic only")
        if votes_out:
            notes.append("their votes are left out, and a replay has them all")
    if not all(engine.settled for engine in engines):
        notes.append("the checkpoint was written before the labels had settled")
    click.echo("; ".join(notes), err=True)
