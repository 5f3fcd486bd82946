"""Paths, which say where a value lies in a record: `task.id`, `choices[0].text`, `votes[].value`, `votes.*`."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from itertools import chain, islice
from typing import Any

from streamrasch.core.errors import InputError, quote
from streamrasch.records.values import MAX_DEPTH, opened_or_whole

_STEP = re.compile(
    r"""
      \[ (?P<index>-?\d{1,9})? \]     # [0], [-1] or []
    | \.? \[" (?P<quoted>[^"]*) "\]   # ["a name. With any marks"]
    | (?:^|(?<=.)\.) (?P<name>[^.\[\]]+)
    """,
    re.VERBOSE,
)
_PLAIN_NAME = re.compile(r"[^.,\[\]]+")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")
_NUMBER = re.compile(r"-?[\d.]+")
# `paths_in` looks at this many members of each list or map, and at this many values for each path.
_MEMBERS_SEEN, _VALUES_SEEN = 20, 500
_MAX_KEYS_NAMED = 5  # A larger map to which `*` applies is listed only so.


class Fan(Enum):
    """A step that leads to many values."""

    ELEMENTS = "[]"
    VALUES = "*"
    KEYS = "the keys of *"  # Nobody types this one. `Mapping.bind` puts it in the place of a `*`.


Step = str | int | Fan


@dataclass(frozen=True)
class Path:
    text: str
    steps: tuple[Step, ...]

    @classmethod
    def parse(cls, text: str) -> "Path":
        text, steps, at = text.strip(), list[Step](), 0
        while at < len(text) or not steps:
            if not (step := _STEP.match(text, at)):
                raise InputError(
                    f"{quote(text)} is not a path such as task.id, choices[0].text, votes[].value or votes.*"
                )
            if len(steps) == MAX_DEPTH:
                raise InputError(f"the path {quote(text)} has more than {MAX_DEPTH} steps")
            if step["name"]:
                steps.append(Fan.VALUES if step["name"] == "*" else step["name"])
            elif step["quoted"] is not None:
                steps.append(step["quoted"])
            else:
                steps.append(int(step["index"]) if step["index"] else Fan.ELEMENTS)
            at = step.end()
        return cls(text, tuple(steps))

    @classmethod
    def of(cls, name: str) -> "Path":
        """The field of just this name."""
        return cls(name, (name,))

    @property
    def root(self) -> str:
        return str(self.steps[0])

    @property
    def fans_out(self) -> bool:
        return any(isinstance(step, Fan) for step in self.steps)

    @property
    def head(self) -> tuple[Step, ...]:
        """The steps up to and including the first fan, or none if there is no fan."""
        return next((self.steps[: at + 1] for at, s in enumerate(self.steps) if isinstance(s, Fan)), ())

    @property
    def lists(self) -> tuple[Step, ...]:
        """The steps up to and including the last fan."""
        return self.steps[: max((at + 1 for at, s in enumerate(self.steps) if isinstance(s, Fan)), default=0)]

    def up_to_last_star(self) -> "Path | None":
        stars = [at for at, step in enumerate(self.steps) if step is Fan.VALUES]
        return Path(self.text[: self.text.rfind("*") + 1], self.steps[: stars[-1] + 1]) if stars else None


#: Leads to nothing. It stands for the label of a table that has no one column of answers.
NO_PATH = Path("(none)", ("\0",))


def split_paths(text: str) -> list[str]:
    """The parts of a flag's value such as `a,b`."""
    return [part.strip() for part in _COMMA_OUTSIDE_BRACKETS.split(text)]


def paths_in(values: Iterable[Any], prefix: str = "", depth: int = 0) -> Iterator[str]:
    """The paths that lead into these values, for a message. There may be very many, so take only the first."""
    members: dict[Any, list[Any]] = {}
    elements, has_scalar = [], False
    for value in map(opened_or_whole, islice(values, _VALUES_SEEN) if depth < MAX_DEPTH else ()):
        if isinstance(value, dict):
            for key, inner in islice(value.items(), _MEMBERS_SEEN if depth else None):
                members.setdefault(key, []).append(inner)
        elif isinstance(value, list):
            elements += value[:_MEMBERS_SEEN]
        else:
            has_scalar |= value not in (None, "")
    if prefix and (has_scalar or not (members or elements)):
        yield prefix
    if elements:
        yield from paths_in(elements, f"{prefix}[]", depth + 1)
    if depth and len(members) > 1 and _are_alike(list(members.values())):
        yield from paths_in(chain.from_iterable(members.values()), f"{prefix}.*", depth + 1)
        if len(members) > _MAX_KEYS_NAMED:
            return
    for key, inner in members.items():
        step = f".{key}" if _PLAIN_NAME.fullmatch(str(key)) else f'["{key}"]'
        yield from paths_in(inner, (prefix + step).removeprefix("."), depth + 1)


def _are_alike(members: list[list[Any]]) -> bool:
    """Whether a map's keys hold one kind of thing, as the votes of several raters do, so that `*` applies."""

    def kind(value: Any) -> Any:
        if isinstance(value, dict):
            return frozenset(value)
        return list if isinstance(value, list) else float if _NUMBER.fullmatch(str(value)) else str(value)

    kinds = [{kind(value) for value in values if value is not None} for values in members]
    counts = Counter(chain.from_iterable(kinds))
    return bool(counts) and all(any(counts[one] > 1 for one in own) for own in kinds if own)
