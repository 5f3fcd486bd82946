"""A progress bar for work that turns out to be long, on a terminal only."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_DELAY_SECONDS = 0.5  # Work that ends sooner shows no bar, and saves the time to import rich.


@contextmanager
def progress(description: str) -> Iterator[Callable[[float | None], None]]:
    """Gives a function to call with the fraction done, or with None where that is not known."""
    due = time.monotonic() + _DELAY_SECONDS
    bar = None

    def update(fraction: float | None) -> None:
        nonlocal bar
        if bar is None and time.monotonic() >= due and sys.stderr.isatty():
            from rich.console import Console
            from rich.markup import escape
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            stack.enter_context(bar).add_task(escape(description), total=None if fraction is None else 1)
        if bar is not None:
            bar.update(bar.task_ids[0], completed=fraction)

    with ExitStack() as stack:
        yield update
