"""What a user may say about their files."""

from dataclasses import dataclass

from streamrasch.records import Mapping

WIDE = ("items", "workers", "counts")
DATES = ("day-first", "month-first", "year-first")


@dataclass(frozen=True)
class ReadOptions(Mapping):
    """How to read the files. Each field is the flag of that name, and None lets the reader work it out."""

    wide: str | None = None  # what the rows of a wide table are
    bins: str | None = None
    dates: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    # More words for "don't know". They apply only if no `Scale` is given, since that has its own.
    dont_know: tuple[str, ...] = ()
    # This has no flag. `send` sets it, because it only passes answers on and so need not know their order.
    unordered: bool = False
    is_list: bool = False  # Nor has this. It is for a list of items, which may be just one id a line.
    # A tag, column or path whose value is kept for each item, in `Ratings.groups`.
    by: str | None = None

    @property
    def grouping(self) -> str | None:
        """`by`, with each tag's path for its name."""
        return self.by and ",".join(self.tags.get(part, part) for part in self.by.split(","))

    @property
    def describing(self) -> list[str]:
        return [*super().describing, *filter(None, [self.grouping])]
