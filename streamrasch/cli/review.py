"""`streamrasch review`: the items for an expert."""

from collections import Counter
from pathlib import Path

import click

from streamrasch import experts
from streamrasch.cli import options, sources
from streamrasch.cli.fitting import say, say_of, stacked
from streamrasch.cli.label import STDOUT, check_outputs
from streamrasch.errors import InputError
from streamrasch.files import ReadOptions, read_item_table, write_table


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
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Write the items here.")
@sources.source
@options.common
def review(source: sources.Source, n: int, sample: str | None, out: Path | None) -> None:
    """List the items that an expert should label next.

    The table is item,label,sample, with the label empty. Filled in, in whole or in part, it is a --gold file.
    Items are drawn by chance until there is enough gold to calibrate, and then mostly picked for being
    doubtful. Those that have gold are skipped.
    """
    check_outputs([out or STDOUT], source.inputs())
    if out:
        _check_unfilled(out)
    chosen = {}
    for question in source.load():
        chosen[question.name] = table = experts.review(question.engines, n, sample)
        kinds, levels = Counter[str](table["sample"]), question.engines[0].scale
        short = "; no other rated item lacks gold" if kinds.total() < n else ""
        listed = f"{kinds['random']:,} random and {kinds['picked']:,} picked"
        say_of(question.name, f"To label on the levels {levels}: {listed}{short}.")
    write_table(stacked(chosen), out)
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
