"""Which records count (`--where`), and what an answer's text says (`--missing` and `--pattern`)."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from streamrasch.core.errors import InputError, Rejected, quote

#: What people and programs write for no answer, in lower case. A scale may still have one as a level.
BLANKS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "-", "\u2013", "\u2014", "."})

#: The longest text that `--pattern` searches. The time of a pattern such as `.*Score` grows with its square.
MAX_PATTERN_CHARS = 100_000

_CONDITION = re.compile(r'((?:\["[^"]*"\]|[^=])+?)(!=|==?)(.*)', re.S)
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0*")


def _spelling(text: str) -> str:
    """One spelling for a value however it was saved: 1 and 1.0 are the same, and so are true and TRUE."""
    text = text.strip().replace("\u2212", "-")
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text


@dataclass(frozen=True)
class Filter:
    """The conditions on one path. Its value must be one of `wanted`, if there are any, and none of `unwanted`."""

    path: str
    wanted: frozenset[str]
    unwanted: frozenset[str]

    @classmethod
    def parse(cls, conditions: Iterable[str]) -> list["Filter"]:
        values: dict[str, tuple[set[str], set[str]]] = {}
        for condition in conditions:
            if not (parts := _CONDITION.fullmatch(condition)):
                raise InputError(f"--where takes PATH=VALUE or PATH!=VALUE; got {quote(condition)}")
            wanted, unwanted = values.setdefault(parts[1].strip(), (set(), set()))
            value = _spelling(parts[3])
            (unwanted if parts[2] == "!=" else wanted).update([value, ""] if value == "null" else [value])
        return [cls(path, frozenset(yes), frozenset(no)) for path, (yes, no) in values.items()]

    def passes(self, text: str) -> bool:
        if text not in self.wanted:
            text = _spelling(text)
        return (not self.wanted or text in self.wanted) and text not in self.unwanted


class AnswerRules:
    """Finds the answer in a text. It is false if there are no rules, so that a caller can skip it."""

    def __init__(self, missing: Iterable[str] = (), pattern: str | None = None) -> None:
        self._missing = {_spelling(code).casefold() for code in missing}
        try:
            self._pattern = re.compile(pattern) if pattern else None
        except (re.error, RecursionError, OverflowError) as error:
            raise InputError(f"--pattern {quote(pattern)} is not a regular expression: {error}") from None

    def __bool__(self) -> bool:
        return bool(self._missing or self._pattern)

    def answer(self, text: str) -> str:
        """The answer, or "" for none. Raises `Rejected` if the pattern is not in the text, or it is too long."""
        if self._pattern and not self._is_missing(text):
            if len(text) > MAX_PATTERN_CHARS:
                raise Rejected("too_large", f"--pattern searches at most {MAX_PATTERN_CHARS} characters")
            if last := deque(self._pattern.finditer(text), maxlen=1):
                # Of a pattern with alternatives, the first group that took part counts.
                text = next((group for group in last[0].groups() if group is not None), last[0][0]).strip()
            elif text.strip().casefold() not in BLANKS:
                raise Rejected("unknown_label", f"--pattern finds nothing in {quote(text)}")
        return "" if self._is_missing(text) else text

    def _is_missing(self, text: str) -> bool:
        return bool(self._missing) and _spelling(text).casefold() in self._missing
