"""`streamrasch review`, `estimate` and `report`. Each takes its job from files, or from a state folder."""

import functools
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from streamrasch import stats
from streamrasch.cli import on_files, options
from streamrasch.cli.logs import about, keeping_warnings, say
from streamrasch.cli.on_files import STDOUT, check_not_inputs, check_outputs
from streamrasch.core.errors import InputError, quote
from streamrasch.core.ids import Ids
from streamrasch.engine import Engine
from streamrasch.io import ReadOptions, read_item_table, write_table
from streamrasch.io.answers import parse_bins
from streamrasch.io.item_tables import LABEL, QUESTION
from streamrasch.io.write import atomic
from streamrasch.job import Job, stacked
from streamrasch.report import document, findings
from streamrasch.settings import Settings


@dataclass
class _Source:
    """There are either `files`, or the settings have a state."""

    files: tuple[str, ...]
    gold: tuple[str, ...]
    predictions: str | None
    settings: Settings
    read_options: ReadOptions

    def inputs(self, by: str | None = None) -> list[str | None]:
        """The files that it reads, which no output may overwrite."""
        return [*self.files, *self.gold, self.predictions, None if self.files else by]

    def load(self, by: str | None = None) -> Job:
        """It is settled."""
        if self.files:
            read_options = replace(self.read_options, by=by)
            questions = on_files.read_files(self.files, self.settings, read_options, self.gold)
            job = on_files.fit(questions, self.settings, self.predictions)
            if by and not (any(job.groups.values()) or _are_tags(job.engines(), by)):
                raise InputError(f"no item has a tag or a value under {quote(by)}, which --by names")
            return job
        job = Job.load(self.settings.folder)
        job.groups = dict.fromkeys(job, self._groups(job, by))
        for engine in job.engines():
            self._apply_flags(engine)
        # Gold and predictions are added in memory only, since a daemon may be using the folder.
        scales = {name: engines[0].scale for name, engines in job.items()}
        on_files.add_predictions(job, on_files.predictions_of(self.predictions, scales, self.read_options))
        if self.gold:
            on_files.add_gold(job, on_files.gold_for(scales, self.gold, self.read_options), of_state=True)
        on_files.settle(job)
        on_files.check(job, has_names=False)
        return job

    def _groups(self, job: Job, by: str | None) -> dict[str, str]:
        """From a file, unless `by` names tags of the state's."""
        if not by or _are_tags(job.engines(), by):
            return {}
        if by != "-" and not os.path.exists(by):
            tags = ", ".join(map(quote, stats.tag_names(job.engines())[:20])) or "none"
            raise InputError(
                f"there is no tag or file {quote(by)}. With --state, --by names a file of item,group, "
                f"or a tag, of which this state has {tags}"
            )
        plain = ReadOptions(encoding=self.read_options.encoding)
        return read_item_table([by], plain, (LABEL, QUESTION)).by_item()

    def by(self, job: Job, name: str, by: str | None) -> stats.By:
        """The groups of one question of a job that was loaded with this `by`."""
        return by if not by or _are_tags(job[name], by) else job.groups[name]

    def _apply_flags(self, engine: Engine) -> None:
        """The state's own settings hold. A flag may change when an item is done, but not what was fitted."""
        typed = [name for name in ("levels", "model", "target", "max_ratings") if _is_typed(name)]
        wanted = replace(engine.settings, **{name: getattr(self.settings, name) for name in typed})
        if difference := engine.settings.fit_differs(wanted):
            raise InputError(
                f"the state in {self.settings.state} was made with {difference}; leave the flag out"
            )
        engine.set_limits(wanted.target, wanted.max_ratings)


def _are_tags(engines: Sequence[Engine], by: str) -> bool:
    return {name.strip() for name in by.split(",")} <= set(stats.tag_names(engines))


def _is_typed(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) == ParameterSource.COMMANDLINE


def _source(command: Callable[..., Any]) -> Callable[..., Any]:
    """Decorator that adds the files, `--state` and the flags for a fit, and passes them as one `source`."""

    @click.argument("files", nargs=-1, type=on_files.FILE, metavar="[FILE...]")
    @options.setting(
        "--state", required=False, help="Read this state folder in place of files. Nothing is written there."
    )
    @on_files.gold_files
    @options.predictions
    @options.levels
    @options.model
    @on_files.read_options
    @options.as_settings
    @functools.wraps(command)
    def with_source(
        files: tuple[str, ...],
        gold: tuple[str, ...],
        predictions: str | None,
        settings: Settings,
        read_options: ReadOptions,
        **rest: Any,
    ) -> Any:
        # A daemon's config file names its state, and may be given with files for the sake of its other settings.
        if (files and _is_typed("state")) or not (files or settings.state):
            raise click.UsageError("give either files of ratings or --state DIR")
        return command(source=_Source(files, gold, predictions, settings, read_options), **rest)

    return with_source


_by = click.option(
    "--by",
    metavar="COLUMN",
    help="The tag, column or path of each item's group. With --state, a tag, or a file of item,group.",
)


@click.command()
@click.option(
    "-n",
    type=click.IntRange(0),
    default=50,
    show_default=True,
    metavar="N",
    help="How many items to list, for each question.",
)
@click.option(
    "--sample",
    type=click.Choice(("random", "picked"), False),
    help="Only items drawn by chance, which estimates need, or only the most doubtful.",
)
@_by
@click.option("--group", "only", metavar="VALUE", help="Only the items of this group of --by.")
@click.option("--out", type=options.PATH, help="Write the items here.")
@_source
@options.common
def review(
    source: _Source, n: int, sample: str | None, by: str | None, only: str | None, out: Path | None
) -> None:
    """List the items that an expert should label next.

    The table is item,label,sample, with the label empty, and the items' text if they have any. Filled in, in
    whole or in part, it is a --gold file. Items are drawn by chance until there is enough gold to calibrate,
    and then mostly picked for being doubtful. Those that have gold are skipped, and the groups with least gold
    come first.
    """
    check_outputs([out or STDOUT], source.inputs(by))
    if out:
        _check_unfilled(out)
    if only is not None and not by:
        raise click.UsageError("--group needs --by")
    job, chosen, texts = source.load(by), {}, list[str]()
    for name, engines in job.items():
        chosen[name] = table = stats.review(engines, n, sample, source.by(job, name, by), only)
        by_member = (engine.texts_of(Ids.of(table["item"])) for engine in engines)
        texts += [next(filter(None, own), "") for own in zip(*by_member, strict=True)]
        kinds = Counter[str](table["sample"])
        short = "; no other rated item lacks gold" if kinds.total() < n else ""
        listed = f"{kinds['random']:,} random and {kinds['picked']:,} picked"
        with about(name):
            say(f"To label on the levels {engines[0].scale}: {listed}{short}.")
    write_table(stacked(chosen) | ({"text": texts} if any(texts) else {}), out)
    say("Fill in the label column, and give the file as --gold.")


def _check_unfilled(out: Path) -> None:
    try:
        is_filled = out.is_file() and out.stat().st_size and read_item_table([out], ReadOptions()).has_labels
    except InputError as error:
        raise InputError(
            f"{out} may hold an expert's labels, so give another name as --out ({error})"
        ) from error
    if is_filled:
        raise InputError(f"{out} holds an expert's labels; give it as --gold, and another name as --out")


@click.command()
@_by
@click.option("--baseline", metavar="VALUE", help="Add each group's difference from this group of --by.")
@click.option("--out", type=options.PATH, help="Write the estimates here.")
@_source
@options.common
def estimate(source: _Source, by: str | None, baseline: str | None, out: Path | None) -> None:
    """Estimate the mean level and each level's share, with intervals.

    The intervals hold about 19 times in 20, even with biased raters. They need random gold: see `review`.
    Without it, the figures may be biased and the intervals are empty. With --by there is a row for each
    group, the highest mean first.
    """
    check_outputs([out or STDOUT], source.inputs(by))
    if baseline is not None and not by:
        raise click.UsageError("--baseline needs --by")
    job, estimates = source.load(by), {}
    for name, engines in job.items():
        with about(name):
            table, notes = stats.estimate(engines, source.by(job, name, by))
            estimates[name] = stats.ranked(
                table if baseline is None else stats.with_baseline(table, baseline)
            )
            for note in notes:
                say(note)
    write_table(stacked(estimates), out)


@click.command()
@click.option(
    "--out", type=options.PATH, default="report.html", show_default=True, help="Write the page here."
)
@_by
@_source
@options.common
def report(source: _Source, by: str | None, out: Path) -> None:
    """Write a report on the job, as one HTML file.

    It says whether the scale works, how good the labels are, whom not to trust and what to do next, and then
    gives the figures and the methods. It needs no server, and loads nothing from elsewhere.
    """
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: end the report's name in .html; a browser prints it as a PDF")
    if not out.parent.is_dir():
        raise InputError(f"{out}: the folder {out.parent} does not exist")
    check_not_inputs([out], source.inputs(by))
    with keeping_warnings() as warnings:
        job = source.load(by)
    if not source.files:  # The page is for other people, so it names no folder.
        warnings[""] = [text.replace(f"{source.settings.folder}{os.sep}", "") for text in warnings[""]]
    of_job = warnings.pop("", [])
    if len(job) == 1:  # There is no overview to hold them.
        warnings[next(iter(job))][:0] = of_job
    parts = [
        findings(name, engines, source.by(job, name, by), name in job.unnamed, len(job), warnings[name])
        for name, engines in job.items()
    ]
    origin = _origin(source, by) | {"Rows": [f"{n:,} {fate}" for fate, n in job.rows.items() if n]}
    bins = source.read_options.bins
    with atomic(out) as file:
        file.write(document(parts, origin, of_job, parse_bins(bins) if bins and source.files else []))
    say(f"Wrote {out}.")


def _origin(source: _Source, by: str | None) -> dict[str, list[str]]:
    """What the job was read from. Folders are left out of the names, as the page is for other people."""
    by = Path(by).name if by and not source.files else by
    flags = [
        f"--{name.replace('_', '-')} {value}"
        for name, given in (asdict(source.read_options) | {"by": by}).items()
        for value in (given if isinstance(given, tuple) else [given])
        if value
    ]
    paths: dict[str, Sequence[str | Path]] = {
        "State": [] if source.files else [source.settings.folder.resolve()],
        "Ratings": source.files,
        "Gold": source.gold,
        "Predictions": [source.predictions] if source.predictions else [],
    }
    return {role: [Path(path).name for path in own] for role, own in paths.items()} | {"Read with": flags}
