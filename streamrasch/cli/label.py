"""`streamrasch label` and `export`: the tables of a job, from files or from a state folder."""

import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from streamrasch import checks, stats
from streamrasch.cli import on_files, options
from streamrasch.cli.logs import about, say
from streamrasch.cli.on_files import STDOUT, check_outputs
from streamrasch.io import ReadOptions, write_table
from streamrasch.job import Job, check_folder
from streamrasch.settings import Settings


@click.command()
@click.argument("files", nargs=-1, required=True, type=on_files.FILE, metavar="FILE...")
@options.levels
@options.model
@options.outputs
@on_files.gold_files
@options.predictions
# This is no setting, or a daemon's config file would aim it at the daemon's folder.
@click.option(
    "--state", type=options.FOLDER, metavar="DIR", help="Also save the state, into this new folder."
)
@options.workers_from
@click.option("--no-settle", is_flag=True, help="Give the labels as they stand after one pass.")
@on_files.read_options
@options.as_settings
@options.common
def label(
    files: tuple[str, ...],
    settings: Settings,
    out: Path | None,
    workers_out: Path | None,
    gold: tuple[str, ...],
    predictions: str | None,
    no_settle: bool,
    read_options: ReadOptions,
) -> None:
    """Label the items in files of ratings, with no broker.

    A FILE is CSV, TSV, JSON Lines, Parquet or Excel, long or wide, or an export of MTurk, Toloka, Label
    Studio or Appen; - is standard input. Paths such as votes[].value reach into any other records. For
    integer answers, --levels may be left out.
    """
    check_outputs([out or STDOUT, workers_out], [*files, *gold, predictions])
    questions = on_files.read_files(files, settings, read_options, gold)
    if settings.state:
        check_folder(settings.state, questions, is_new=True)
    job = on_files.fit(questions, settings, predictions, is_settled=not no_settle)
    for name, engines in job.items():
        with about(name):
            if settings.workers_from:
                say(f"Carried {job.n_earlier_workers[name]:,} workers over from {settings.workers_from}.")
            on_files.warn(checks.target(engines[0]))
            say(stats.accuracy(engines).summary())
            if (weight := engines[0].prediction_weight) is not None:
                say(
                    f"The predictions earned a prediction_weight of {weight:.2f}, "
                    "where 1 is as given and 0 ignores them."
                )
    if settings.state:
        job.save(settings.state)
    if workers_out:  # first, since a reader of standard output may stop early
        if job.unnamed:
            say("The raters have no names, so the worker report has no rows.")
        write_table(job.worker_table(), workers_out)
    write_table(job.item_table(), out)


@click.command()
@options.state
@options.outputs
@click.option(
    "--votes-out", type=options.PATH, help="Write the votes that count here, as item,worker,label,ts."
)
@options.common
def export(state: Path, out: Path | None, workers_out: Path | None, votes_out: Path | None) -> None:
    """Write the labels of the last checkpoint, as CSV on standard output unless --out is given.

    It only reads, so it is safe beside a running daemon. It says when that checkpoint was saved. A group's
    partitions are merged, and with several questions each row starts with its own.
    """
    check_outputs([out or STDOUT, workers_out, votes_out], [])
    job = Job.load(state)
    engines, labels = job.engines(), job.item_table()
    if workers_out:
        write_table(job.worker_table(), workers_out)
    if votes_out:
        write_table(job.vote_table(), votes_out)
    write_table(labels, out)

    saved_s = job.saved_ms / 1000
    saved, age = datetime.fromtimestamp(saved_s, UTC), max(round(time.time() - saved_s), 0)
    notes = [
        f"{len(labels['item']):,} items",
        f"from the checkpoint of {saved:%Y-%m-%d %H:%M:%S} UTC, {timedelta(seconds=age)} ago",
    ]
    if frozen := stats.n_frozen(engines):
        notes.append(f"{frozen:,} frozen items are on the posterior topic only")
        if votes_out:
            notes.append("their votes are left out, and a replay has them all")
    if not all(engine.settled for engine in engines):
        notes.append("the checkpoint was written before the labels had settled")
    say("; ".join(notes))
