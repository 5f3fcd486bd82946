"""Long work is a generator that yields between short slices, and returns its result."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

T = TypeVar("T")
Slices = Generator[None, None, T]


def finished(slices: Slices[T], turn: Callable[[], AbstractContextManager] = nullcontext) -> T:
    """The result. Each slice is done within a `turn()`."""
    while True:
        with turn():
            try:
                next(slices)
            except StopIteration as end:
                return end.value
