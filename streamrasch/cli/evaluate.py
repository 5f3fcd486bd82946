"""`streamrasch evaluate`: scores against truth, beside simple baselines."""

from collections import Counter
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
import numpy as np

from streamrasch.cli import logs, on_files, options
from streamrasch.cli.on_files import STDOUT, check_outputs
from streamrasch.core.errors import InputError
from streamrasch.io import read_item_table, write_table
from streamrasch.io.item_tables import LABEL, QUESTION
from streamrasch.io.write import atomic
from streamrasch.job import stacked
from streamrasch.model import MODELS, model_named
from streamrasch.settings import Settings
from streamrasch.stats.evaluation import compare, plot_calibrations
from streamrasch.stats.scores import Scored, score_table

_HEADINGS = {"error": "error", "mae": "MAE", "log_loss": "log loss", "ece": "ECE"}


@click.command()
@click.argument("files", nargs=-1, required=True, type=on_files.FILE, metavar="FILE...")
@click.option(
    "--truth", type=on_files.FILE, required=True, help="A file of item,label rows to score against."
)
@options.levels
@options.model
@on_files.gold_files
@options.predictions
@click.option("--out", type=options.PATH, help="Also write the scores here, as a table.")
@click.option("--plot", type=options.PATH, help="Draw the calibration here (.png, .svg or .pdf).")
@on_files.read_options
@options.as_settings
@options.common
def evaluate(
    files: tuple[str, ...],
    truth: str,
    settings: Settings,
    gold: tuple[str, ...],
    predictions: str | None,
    out: Path | None,
    plot: Path | None,
    read_options: on_files.ReadOptions,
) -> None:
    """Score the labels against truth, beside majority vote, mean, median and Dawid-Skene.

    The truth never reaches the fit. Items given as --gold do, and so they are not scored. With
    gold, a regression of the gold on the mean vote is one more baseline.
    """
    if not model_named(settings.model).has_levels:
        others = " or ".join(name for name in MODELS if model_named(name).has_levels)
        raise InputError(f"evaluate scores levels, and {settings.model} gives none; use --model {others}")
    check_outputs([STDOUT, out], [*files, truth, *gold, predictions])
    if plot:
        _check_plot(plot)
    questions = on_files.read_files(files, settings, read_options, gold)
    columns, scale = [LABEL] if "" in questions else [LABEL, QUESTION], next(iter(questions.values())).scale
    table = read_item_table([truth], replace(read_options, sheet=None), columns, scale)
    known = {
        name: questions[name].code_gold(rows) for name, rows in table.by_question(list(questions)).items()
    }
    job = on_files.fit(questions, settings, predictions)
    logs.say(table.summary)

    methods: dict[str, dict[str, Scored]] = {}
    unscored: dict[str, Counter[str]] = {}
    for name, (engine,) in job.items():
        with logs.about(name):
            if len(events := known[name]) or not any(map(len, known.values())):
                true_levels = dict(zip(events.item.texts(), events.answer.tolist(), strict=True))
                methods[name], unscored[name] = compare(engine, true_levels, job.gold_items[name])
            else:
                on_files.warn("the truth has no label for this question, so it is not scored")
    scores = {name: score_table(scored) for name, scored in methods.items()}
    if out:  # the files first, since a reader of standard output may stop early
        write_table(stacked(scores), out)
    if plot:
        with atomic(plot) as file:
            plot_calibrations(methods, file, plot.suffix[1:].lower())
    for at, name in enumerate(methods):
        if name:
            click.echo(("\n" if at else "") + f"Question: {logs.printable(name)}\n")
        _show(methods[name], scores[name], unscored[name])


def _show(methods: dict[str, Scored], table: dict[str, Any], unscored: Counter[str]) -> None:
    skipped = "".join(f"; not scored: {n} {reason}" for reason, n in unscored.items())
    click.echo(f"Scored {table['items'][0]} items{skipped}. Lower is better; 95% intervals in brackets.\n")
    click.echo(_scores(table))
    click.echo(f"\nCalibration of {table['method'][0]}:\n")
    click.echo(_calibration(methods[table["method"][0]].calibration()))


def _check_plot(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path}: end the plot's name in .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist")
    if not find_spec("matplotlib"):
        raise InputError("--plot needs matplotlib: pip install matplotlib")


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _scores(table: dict[str, Any]) -> str:
    def cell(name: str, row: int, style: str, times: int = 1, unit: str = "") -> str:
        value, low, high = (table[name + end][row] * times for end in ("", "_low", "_high"))
        return "-" if np.isnan(value) else f"{value:{style}}{unit} [{low:{style}}, {high:{style}}]"

    scores, gaps = [["method", *_HEADINGS.values()]], []
    for row, method in enumerate(table["method"]):
        others = [cell(name, row, ".3f") for name in _HEADINGS if name != "error"]
        scores.append([method, cell("error", row, ".1f", 100, "%"), *others])
        gaps.append([method, cell("error_gap", row, "+.1f", 100)])
    heading = f"Error less that of {table['method'][0]}, in points; an interval across 0 leaves it open:"
    return f"{_aligned(scores)}\n\n{heading}\n\n{_aligned(gaps[1:])}"


def _calibration(bins: dict[str, np.ndarray]) -> str:
    rows = [
        [f"{low:.0%} to {high:.0%}", str(n), f"{confidence:.1%}", f"{accuracy:.1%}"]
        for low, high, n, confidence, accuracy in zip(*bins.values(), strict=True)
    ]
    return _aligned([["confidence", "items", "mean confidence", "right"], *rows])
