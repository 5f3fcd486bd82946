"""The ordered scale, and how an answer as people write it maps onto it."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from streamrasch.core.errors import InputError, Rejected, quote

MAX_LEVELS = 101  # room for a 0..100 slider

Level = str | int | float

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?", re.ASCII)
_RANGE = re.compile(r"\s*([+-]?\d{1,15})\s*\.\.\s*([+-]?\d{1,15})\s*")
_BRACKETED = re.compile(r"\s*\[([^\[\]()]*)\]\s*")
_DONT_KNOW = re.compile(
    r"(i)?(dont|donot)know|idk|dk|dunno|unknown|unsure|notsure|(i)?(cant|cannot)(tell|say|judge)|\?"
)
_PUNCTUATION = re.compile(r"[\s_'\u2019.-]")
# A caption has no digit and is short, so that `3 - 4` and a judge's `1. The reply is ...` are not taken for one.
_WORDED = re.compile(
    r"""(?P<number>[+-]?\d{1,9}(?:\.\d{1,9})?) \s*
    (?: (?:/|out\ of) \s* (?P<top>\d{1,9}(?:\.\d{1,9})?)
      | [-\u2013\u2014:=.()] \s* (?P<caption>[^\W\d_][^\d\n]{0,59}?) \)? )""",
    re.VERBOSE,
)
_MAX_WORDED_CHARS = 100
# Up to this fraction of the answers may be words, or numbers in one odd form, and be taken for mistakes.
_MAX_WORD_FRACTION = 0.05
_ANSWERS_SHOWN = 15  # in an error message


class Worded(NamedTuple):
    """A number with more written after it: the top of its scale (`4/5`), or a caption (`4 - Agree`)."""

    number: float
    top: float | None
    caption: str | None

    @classmethod
    def of(cls, text: str) -> "Worded | None":
        if len(text) > _MAX_WORDED_CHARS or not (parts := _WORDED.fullmatch(text.strip().casefold())):
            return None
        return cls(float(parts["number"]), float(parts["top"]) if parts["top"] else None, parts["caption"])


def _key(label: object) -> str | float:
    """What all spellings of one answer share: 4, 4.0 and " 4 " are one, and so are Teen and teen."""
    text = str(label).strip().casefold()
    return float(text) if _NUMBER.fullmatch(text) else text


def _split(text: str) -> Iterable[Level]:
    if match := _BRACKETED.fullmatch(text):  # a list, as a config file has it
        text = match[1].replace('"', "")
    if match := _RANGE.fullmatch(text):
        return range(int(match[1]), int(match[2]) + 1)
    names = [name.strip() for name in text.split(",")]
    if any(name.startswith(("..", "\u2026")) for name in names):
        raise InputError(f"list every level, or give a range (1..5); got {quote(text)}")
    return names


def _declared(levels: str | Iterable[Level]) -> tuple[Level, ...]:
    if isinstance(levels, set | frozenset) or not isinstance(levels, Iterable):
        raise InputError(f"levels must be a sequence, lowest first, or a range (1..5); got {quote(levels)}")
    given = islice(_split(levels) if isinstance(levels, str) else levels, MAX_LEVELS + 1)
    declared = tuple(x.item() if isinstance(x, np.generic) else x for x in given)
    if any(x is None or (isinstance(x, float) and np.isnan(x)) for x in declared):
        raise InputError(f"a missing value cannot be a level; got {quote(declared)}")
    return declared


def _listed(answers: list[str]) -> str:
    shown = [
        text if text.isprintable() and len(text) <= 60 else quote(text) for text in answers[:_ANSWERS_SHOWN]
    ]
    return ", ".join(shown) + (f" and {len(answers) - len(shown)} more" if len(answers) > len(shown) else "")


class Scale:
    """Levels from lowest to highest. An answer's code is its level's position, or `size` for "don't know".

    >>> scale = Scale("1..5")
    >>> scale.code("4.0"), scale.code("4/5"), scale.code("4 - Agree"), scale.code("Don't know")
    (3, 3, 3, 5)
    """

    def __init__(self, levels: str | Iterable[Level], dont_know: Level | Iterable[Level] = ()) -> None:
        self.levels = _declared(levels)
        self.names = tuple(str(level).strip() for level in self.levels)
        self.size = len(self.names)
        if not 2 <= self.size <= MAX_LEVELS or not all(self.names):
            raise InputError(
                f"levels must be 2 to {MAX_LEVELS} names, lowest first (low,mid,high), or a range (1..5); "
                f"got {quote(levels if isinstance(levels, str) else ','.join(self.names))}"
            )
        if "off_scale" in self.names:
            raise InputError(
                "off_scale cannot be a level, as the column p_off_scale is taken; "
                'rename it, or make it a word for "don\'t know"'
            )
        self._keys = [_key(name) for name in self.names]
        self._codes = {key: code for code, key in enumerate(self._keys)}
        for code, key in enumerate(self._keys):
            if self._codes[key] != code:
                raise InputError(f"the level {quote(self.names[code])} is listed twice")

        words = (
            [dont_know] if isinstance(dont_know, str) or not isinstance(dont_know, Iterable) else dont_know
        )
        self.dont_know = tuple(str(word) for word in words if word is not None)
        for word in self.dont_know:
            if self._codes.setdefault(_key(word), self.size) != self.size:
                raise InputError(f'{quote(word)} cannot be both a level and a word for "don\'t know"')

        numeric = all(isinstance(key, float) for key in self._keys)
        #: What `expected` is measured in: the levels themselves where they are numbers.
        self.values = np.array(self._keys if numeric else range(self.size), dtype=np.float64)

    @property
    def answer_names(self) -> tuple[str, ...]:
        """A name for each answer code. That of "don't know" is a word that is not also the name of a level."""
        return (*self.names, next(word for word in ("dont_know", "?", "idk") if self.code(word) == self.size))

    @classmethod
    def inferred(
        cls,
        answers: Mapping[Any, int] | Iterable[Any],
        dont_know: Level | Iterable[Level] = (),
        option: str = "--levels ",
    ) -> "Scale":
        """The scale from the lowest integer answer to the highest.

        Raises `InputError` if the answers are words, since a guess at their order could be wrong.

        Args:
            answers: The answers without the blank ones, or how often each occurs.
            option: How the caller's user gives the levels, for the error's advice.
        """
        no_levels = cls(["\0low", "\0high"], dont_know)  # It can code only "don't know".
        numbers, words, n_numbers = set[float](), Counter[str](), 0
        forms = defaultdict[tuple[float | None, bool], Counter[Worded]](Counter)  # by top, and whether whole
        for answer, n in Counter(answers).items():
            if no_levels._find(key := _key(answer)) is not None:
                continue
            if isinstance(key, float) and math.isfinite(key):
                numbers.add(key)
            elif worded := Worded.of(str(key)):
                forms[worded.top, worded.number.is_integer()][worded] += n
            else:
                words[str(answer)] += n
                continue
            n_numbers += n
        # A stray `7/10` or `4.5/5` must not change the scale of the other answers.
        for form in sorted(forms.values(), key=Counter.total, reverse=True):
            if form.total() > _MAX_WORD_FRACTION * n_numbers or len(numbers) < 2:
                numbers |= {value for each in form for value in (each.number, each.top or each.number)}
        shown = [f"{value:g}" for value in sorted(numbers)]
        if words.total() > _MAX_WORD_FRACTION * (words.total() + n_numbers):
            found = _listed([word for word, _ in words.most_common()] + shown)
            raise InputError(
                f"the answers hold words, and their order is not known. Found: {found}. "
                f"Give the levels, lowest first, as in {option}low,mid,high"
            )
        if len(numbers) < 2:
            what = f"every answer is {shown[0]}" if numbers else "there is no answer"
            raise InputError(f"{what}, so the scale is not known; give it, as in {option}1..5")
        if any(value % 1 for value in numbers) or max(numbers) - min(numbers) >= MAX_LEVELS:
            raise InputError(
                f"the answers run from {shown[0]} to {shown[-1]} and are not a short range of integers. "
                f"Found: {_listed(shown)}. List the levels, as in {option}0,0.5,1"
            )
        return cls(range(int(min(numbers)), int(max(numbers)) + 1), no_levels.dont_know)

    def code(self, label: object) -> int:
        """The answer's code. Raises `Rejected` for anything else: nothing is rounded or clamped."""
        if isinstance(label, str | Number | np.bool_) and (code := self._find(_key(label))) is not None:
            return code
        raise Rejected("unknown_label", f"the label {quote(label)} is not one of the levels {self}")

    def __contains__(self, text: str) -> bool:
        """Whether the text has a code."""
        return self._find(_key(text)) is not None

    def _find(self, key: str | float) -> int | None:
        if (code := self._codes.get(key)) is not None or not isinstance(key, str):
            return code
        if _DONT_KNOW.fullmatch(_PUNCTUATION.sub("", key)):
            return self.size
        if not (worded := Worded.of(key)):
            return None
        code = self._codes.get(worded.number)
        if worded.caption:  # The number decides, so `3 - Not sure` is a level and `9 - Not sure` is not.
            return self._find(worded.caption.strip()) if code is None else code
        return code if worded.top == self.values.max() and worded.top in self._keys else None

    def same_levels(self, other: "Scale") -> bool:
        return self._keys == other._keys

    def __str__(self) -> str:
        first = int(self.values[0]) if np.isfinite(self.values[0]) else 0
        if self.names == tuple(map(str, range(first, first + self.size))):
            return f"{self.names[0]}..{self.names[-1]}"
        return ",".join(self.names)
