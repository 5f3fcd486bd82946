"""How often intervals hold on a stream with a horizon: `python -m bench.streams [STREAMS]`. See docs/results.md."""

import sys

from bench.crowds.streams import EXPERTS, coverage
from bench.tables import print_table

if __name__ == "__main__":
    n_streams = int(sys.argv[1]) if sys.argv[1:] else 200
    figures = {expert.__name__.replace("_", " "): coverage(n_streams, [expert]) for expert in EXPERTS}
    rows = [
        [name, *(f"{held:.1%} ({width:.2f})" for held, width in own.values())]
        for name, own in figures.items()
    ]
    print_table(
        f"Intervals that hold in {n_streams} streams, and their width", ["Expert", *figures["steady"]], rows
    )
