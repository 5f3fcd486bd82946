"""`streamrasch replay`: a range of the ratings topic into a fresh state."""

import logging
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import click

from streamrasch.cli import logs, options
from streamrasch.cli.on_files import check_outputs
from streamrasch.cli.run import gold_option, questions_of, saying_when_compiling
from streamrasch.core.errors import InputError, Rejected, quote
from streamrasch.core.timestamps import MIN_EPOCH_SECONDS, parse_time
from streamrasch.daemon.loop import Loop
from streamrasch.daemon.outputs import Basis
from streamrasch.daemon.ranges import Bound, Range
from streamrasch.daemon.status import Status
from streamrasch.engine import Engine, compiling_on_two_cores
from streamrasch.io import ReadOptions, write_table
from streamrasch.io.answers import Answers
from streamrasch.io.formats.detect import open_table
from streamrasch.io.progress import progress
from streamrasch.job import Job, holds_a_state
from streamrasch.kafka.connection import KafkaSettings, connect
from streamrasch.kafka.ports import Offsets
from streamrasch.settings import Settings

log = logging.getLogger(__name__)

_FORMULA_GUARD = re.compile(r"^'(?=\s*[=+\-@]|[\t\r])")  # which a CSV file has before such an id


def _offsets(_: click.Context, __: click.Parameter, text: str | None) -> int | Offsets | None:
    if text is None:
        return None
    if re.fullmatch(r"\s*[0-9]{1,18}\s*", text):
        return int(text)
    pairs = [re.fullmatch(r"\s*([0-9]{1,9})\s*:\s*([0-9]{1,18})\s*", pair) for pair in text.split(",")]
    offsets = {int(pair[1]): int(pair[2]) for pair in pairs if pair}
    if len(offsets) < len(pairs):
        raise click.BadParameter(f"{quote(text)} is not N, or PARTITION:N,... with each partition once")
    return offsets


def _time(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    try:
        ts = parse_time(text)
    except Rejected as error:
        raise click.BadParameter(str(error)) from None
    if 0 < ts < MIN_EPOCH_SECONDS:  # a record's timestamp is never a plain order
        raise click.BadParameter(f"{text} is too small for a time; write 2024-05-01T12:00Z")
    return ts


@click.command()
@options.levels
@options.state
@options.kafka
@options.outputs
@click.option("--out-prefix", metavar="P", help="Publish to P.posteriors, P.workers and P.rejects.")
@click.option("--from-offset", callback=_offsets, metavar="N|P:N,...", help="The first offset to take.")
@click.option("--to-offset", callback=_offsets, metavar="N|P:N,...", help="The first offset to leave out.")
@click.option(
    "--from-time", callback=_time, metavar="TIME", help="ISO 8601 (UTC by default), or a number since 1970."
)
@click.option("--to-time", callback=_time, metavar="TIME", help="The first time to leave out.")
@click.option("--no-settle", is_flag=True, help="Leave the labels as they stand after one pass.")
@click.option(
    "--resume-from-earliest",
    is_flag=True,
    help="Do with what is left of a compacted topic, and replace the results in --out or under "
    "--out-prefix even if they rest on more, or are on another scale.",
)
@options.message_format
@options.model
@gold_option
@options.workers_from
@options.setting("--by", "--window")
@options.as_settings
@options.common
def replay(
    settings: Settings,
    kafka: KafkaSettings,
    out: Path | None,
    workers_out: Path | None,
    from_offset: int | Offsets | None,
    to_offset: int | Offsets | None,
    from_time: int | None,
    to_time: int | None,
    no_settle: bool,
    gold: Path | None,
) -> None:
    """Take a range of the ratings topic into a fresh state, settle, and exit.

    The range is the whole topic as it stands, unless given. `run` can go on from the state. With no --levels,
    it takes each [questions.NAME] section of the config file in turn, from the topic TOPIC.NAME.
    """
    if not (out or settings.out_prefix):
        raise InputError("replay needs --out FILE or --out-prefix P, to say where the labels go")
    if None not in (from_offset, from_time) or None not in (to_offset, to_time):
        raise InputError("give each end of the range as an offset or as a time, not both")
    if from_time is not None and to_time is not None and from_time > to_time:
        raise InputError("--from-time is after --to-time")
    check_outputs([out, workers_out], [gold])

    questions, job = questions_of(settings, gold), Job()
    for own in questions.values():  # all of them, before any is replayed
        if holds_a_state(own.folder):
            raise InputError(f"{own.folder} already holds a state, and replay needs a new or empty folder")
    start, stop = Bound(from_offset, from_time), Bound(to_offset, to_time)
    # A range is meant to have fewer ratings, but the whole topic has them only if it has lost some.
    there = _labels_in(out) if out and out.is_file() and start == stop == Bound() else {}
    with saying_when_compiling(), compiling_on_two_cores(), closing(connect(kafka)) as cluster:
        for name, own in questions.items():
            with logs.about(name), progress(f"replaying {own.topic}") as show:
                loop = Loop(cluster, own, Range(start, stop, not no_settle, show, out, there.get(name, {})))
                job[name] = loop.run()
                _log_totals(loop.status, *job[name])
    if workers_out:
        write_table(job.worker_table(), workers_out)
    if out:
        write_table(job.item_table(), out)


def _labels_in(path: Path) -> dict[str, dict[str, Basis]]:
    """By question, what the labels in this file rest on. A file that is no table of labels has none."""
    found: dict[str, dict[str, Basis]] = {}
    with suppress(InputError, KeyError, ValueError):
        for row in _rows_of(path, {"question", "item", "n_ratings", "n_dont_know", "status"}):
            basis = Basis(int(row["n_ratings"]) + int(row["n_dont_know"]), row.get("status") == "gold", False)
            found.setdefault(row.get("question", ""), {})[_FORMULA_GUARD.sub("", row["item"])] = basis
    return found


def _rows_of(path: Path, wanted: set[str]) -> Iterator[dict[str, str]]:
    with open_table(str(path), ReadOptions(), Answers(None, ReadOptions())) as (table, _):
        columns = {name: at for at, name in enumerate(table.names) if name in wanted}
        for block in table.blocks:
            for cells in zip(*(block.column(at).to_pylist() for at in columns.values()), strict=True):
                yield dict(zip(columns, cells, strict=True))


def _log_totals(status: Status, engine: Engine) -> None:
    reasons = ", ".join(f"{n} {reason}" for reason, n in sorted(status.rejects.items()))
    log.info(
        "replayed %d records: %d ratings of %d items by %d workers; rejected %s",
        *(status.records, engine.n_ratings, engine.n_items, engine.size().workers, reasons or "none"),
    )
