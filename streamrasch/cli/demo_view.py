"""What the demo shows: all of it is read from the output topics, and compared with the crowd's truth."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from streamrasch.core.scale import Scale
from streamrasch.stats.simulate import KINDS, Panel

WATCHED = 8
PLAIN_LINES = 10
_BLOCKS = "▁▂▃▄▅▆▇█"
_TONES = {"harsh": "yellow", "lenient": "yellow"}


class Board:
    def __init__(self, crowd: Panel, scale: Scale) -> None:
        self.sent = 0
        self.total = 1  # the ratings that the whole job is expected to take
        self.gold: set[str] = set()  # the items that the expert has labelled
        self._crowd, self._scale, self._item_ids = crowd, scale, crowd.items
        self._kinds = {worker: KINDS[kind] for worker, kind in zip(crowd.workers, crowd.kind, strict=True)}
        self._votes = np.zeros((len(crowd.items), scale.size), int)
        self._posteriors: dict[str, dict[str, Any]] = {}
        self._verdicts: dict[str, str] = {}

    def see_ratings(self, items: list[str], answers: np.ndarray) -> None:
        self._votes[self._crowd.rows_of(items), answers] += 1
        self.sent += len(items)

    def see_item(self, message: dict[str, Any]) -> None:
        self._posteriors[message["item"]] = message

    def see_worker(self, message: dict[str, Any]) -> None:
        self._verdicts[message["worker"]] = message["verdict"]

    def _errors(self) -> tuple[float, float]:
        """Ours and majority vote's, on the items without gold that are published. A tie scores as a fair draw would."""
        rows = [
            row
            for row, item in enumerate(self._item_ids)
            if item in self._posteriors and item not in self.gold
        ]
        truth, votes = self._crowd.truth[rows], self._votes[rows]
        labels = [self._posteriors[self._item_ids[row]]["label"] for row in rows]
        leading = votes == votes.max(axis=1, keepdims=True)
        majority_right = leading[np.arange(len(rows)), truth] / leading.sum(axis=1)
        return float(np.mean(labels != np.array(self._scale.names, object)[truth])), float(
            1 - majority_right.mean()
        )

    def _finished(self) -> int:
        return sum(message["finished"] for message in self._posteriors.values())

    def _for_an_expert(self) -> int:
        return sum(message["status"] == "needs_expert" for message in self._posteriors.values())

    def _flagged(self) -> dict[str, str]:
        return {
            w: verdict for w, verdict in sorted(self._verdicts.items()) if verdict not in ("ok", "too_few")
        }

    def introduction(self) -> str:
        return (
            f"{len(self._kinds)} simulated workers take {len(self._item_ids):,} items from a queue, and rate them from "
            f"{self._scale.names[0]} to {self._scale.names[-1]}.\n"
            f"{np.count_nonzero(self._crowd.kind)} of them are bad, and the daemon is not told which.\n"
            "Early on, a simulated expert labels a random sample, which shows how far to trust the crowd.\n"
        )

    def line(self) -> str:
        ours, majority = self._errors()
        confidence = np.mean(
            [message["confidence"] for message in self._posteriors.values() if message["label"]]
        )
        return (
            f"{self.sent:6,} ratings: mean confidence {confidence:.0%}, {self._finished():5,} items finished, "
            f"{len(self._flagged()):2} workers flagged, error {ours:5.1%} (majority vote {majority:5.1%})"
        )

    def conclusion(self) -> str:
        ours, majority = self._errors()
        flagged = self._flagged()
        caught = sum(self._kinds[worker] != "ok" for worker in flagged)
        n_bad = np.count_nonzero(self._crowd.kind)
        return (
            f"\nFinished {self._finished():,} of {len(self._item_ids):,} items with "
            f"{self.sent / len(self._item_ids):.1f} ratings each. {self._for_an_expert():,} of them need an expert.\n"
            f"The expert labelled {len(self.gold)} at random, and the errors below leave those out.\n"
            f"Flagged {caught} of the {n_bad} bad workers, "
            f"and {len(flagged) - caught} of the {len(self._kinds) - n_bad} good ones.\n"
            f"Error against the truth: streamrasch {ours:.1%}, majority vote {majority:.1%}."
        )

    def _items_table(self) -> Table:
        table = Table("item", "votes", "posterior", "label", "sure", "truth", box=None, pad_edge=False)
        table.header_style = "dim"
        for row, item in enumerate(self._item_ids[:WATCHED]):
            truth = self._scale.names[self._crowd.truth[row]]
            counts = Text(" ").join(Text(str(n)) if n else Text("·", "dim") for n in self._votes[row])
            if not (message := self._posteriors.get(item)) or message["label"] is None:
                table.add_row(item, counts, Text("▁▁" * self._scale.size, "dim"), " " * 5, " " * 4, truth)
                continue
            bars = Text()
            for name, p in zip(message["levels"], message["probs"], strict=True):
                bars.append(_BLOCKS[round(7 * p)] * 2, "cyan" if name == message["label"] else "dim")
            mark = Text(" ✓", "green") if message["label"] == truth else Text(" ✗", "red")
            sure = Text(f"{message['confidence']:4.0%}", "green" if message["finished"] else "")
            table.add_row(
                item, counts, bars, Text(f"{message['label']:5}", "bold"), sure, Text(f"{truth:5}") + mark
            )
        return table

    def _workers_table(self) -> Table:
        table = Table("workers", "verdict", box=None, pad_edge=False, header_style="dim")
        flagged = self._flagged()
        for verdict in KINDS[1:]:
            numbers = [worker.rpartition("-")[2] for worker, given in flagged.items() if given == verdict]
            tone = _TONES.get(verdict, "red") if numbers else "dim"
            table.add_row(Text(" ".join(numbers) or "·", tone), Text(verdict, tone))
        return table

    def __rich__(self) -> Group:
        ours, majority = self._errors()
        bars, n_items = Table.grid(padding=(0, 2)), len(self._item_ids)
        for name, part, whole, text, colour in (
            ("ratings in", self.sent, self.total, f"{self.sent:,}", "blue"),
            ("items finished", self._finished(), n_items, f"{self._finished():,}", "green"),
            ("need an expert", self._for_an_expert(), n_items, f"{self._for_an_expert():,}", "magenta"),
            ("our error", ours, 0.6, f"{ours:.1%}", "cyan"),
            ("majority vote's", majority, 0.6, f"{majority:.1%}", "yellow"),
        ):
            bar = ProgressBar(whole, part, width=48, complete_style=colour, finished_style=colour)
            bars.add_row(name, bar, f"{text:>7}")
        middle = Table.grid(padding=(0, 5))
        middle.add_row(self._items_table(), self._workers_table())
        return Group(middle, "", bars)


@contextmanager
def showing(board: Board) -> Iterator[Callable[[], None]]:
    """Yields the function that draws a frame: in place on a terminal, or else as an occasional plain line."""
    console = Console(highlight=False)
    if console.is_interactive and console.encoding.startswith("utf"):
        with Live(board, console=console, auto_refresh=False) as live:
            yield live.refresh
        return

    printed = 0

    def print_if_due() -> None:
        nonlocal printed
        if printed < (due := PLAIN_LINES * board.sent // board.total) < PLAIN_LINES:
            printed = due
            click.echo(board.line())

    yield print_if_due
    click.echo(board.line())
