"""What the benchmarks on real ratings share: where the data lies, and how a table of scores is printed."""

from pathlib import Path

import numpy as np

from streamrasch.stats.scores import SCORES

DATA = Path(__file__).parent.parent.parent / "shared" / "data"


def add_data_option(parser):
    parser.add_argument(
        "--data", type=Path, default=DATA, metavar="DIR", help="a folder for each set; see docs/results.md"
    )


def print_table(title, header, rows):
    print(f"\n## {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(row), "|", flush=True)


def text(score, value, sign=""):
    """A table's cell. An error is given in percent, and `sign="+"` marks a change."""
    if np.isnan(value):
        return ""
    return f"{100 * value:{sign}.1f}" if score == "error" else f"{value:{sign}.3f}"


def texts(values, sign=""):
    return [text(score, value, sign) for score, value in zip(SCORES, values, strict=True)]
