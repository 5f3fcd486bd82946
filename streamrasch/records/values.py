"""The values in a record: opening text that holds JSON, and turning a value into text."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

from streamrasch.core.errors import Rejected

#: The longest text that is opened as JSON.
MAX_JSON_CHARS = 1 << 20
#: The deepest nesting of such JSON, and the most steps of a path.
MAX_DEPTH = 32

#: What a path gives where the record has no such field. A field that is null gives None.
ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "ABSENT"})()

_MAX_PYTHON_CHARS = 1 << 16  # Python's parser takes far more memory than JSON's does.
_MAX_SHORT_CHARS = 64  # Working on a text of this length again is quicker than remembering it.
_ANSWER_KEYS = ("rating", "choices", "number", "label", "labels", "taxonomy", "text")
_MAX_WRAPPERS = 8  # how many layers are searched for an answer
_STARTS_JSON = re.compile(r"\s*(?:```(?:json)?\s*)?(?=[\[{])", re.I)  # Judges put JSON in a code fence.
_NUMPY_MEMBER = re.compile(r"'([^']*)'|([\d.+-]+|nan)")
_NUMPY_ARRAY = re.compile(r"\[\s*+(?:(?:'[^']*+'|[\d.+-]++|nan)(?:\s++|(?=\]))){2,}+\]")


class Once(dict[Hashable, tuple[Any, Any]]):
    """Calls `function(value, *settings)` only once for each large value of one record.

    A value from outside a list is repeated in each of the list's rows. Working on it for each would take time
    that grows with the square of the record's size.
    """

    def __call__(self, function: Callable[..., Any], value: Any, *settings: Hashable) -> Any:
        if type(value) is int or (type(value) is str and len(value) <= _MAX_SHORT_CHARS):
            return function(value, *settings)
        key = (function, id(value), settings)
        if key not in self:  # The value is kept too, so that no other can take its `id`.
            try:
                self[key] = value, function(value, *settings)
            except Rejected as fault:
                self[key] = value, fault
        if isinstance(result := self[key][1], Rejected):
            raise Rejected(result.reason, result.detail)
        return result


def opened(value: Any) -> Any:
    """The list or map that a text holds, or else the value itself. Raises `Rejected` past a limit."""
    if isinstance(value, str):
        if start := _STARTS_JSON.match(value):
            if len(value) > MAX_JSON_CHARS:
                raise Rejected("too_large", f"JSON within text is longer than {MAX_JSON_CHARS} characters")
            inner = _decoded(value[start.end() :].rstrip().removesuffix("```"))
            return inner if isinstance(inner, list | dict) else value
    elif isinstance(value, list) and value and isinstance(value[0], tuple):
        return dict(value)  # Parquet gives a map as a list of pairs.
    return value


def opened_or_whole(value: Any) -> Any:
    """For a caller that only looks. Whoever reads the value meets its fault."""
    try:
        return opened(value)
    except Rejected:
        return value


@lru_cache(8)  # Several paths often step into the same text.
def _decoded(text: str) -> Any:
    try:
        value = json.loads(text)
        is_too_deep = text.count("[") + text.count("{") > MAX_DEPTH and _is_too_deep(value)
    except RecursionError:
        is_too_deep = True
    except ValueError:
        value = _as_python_prints(text)
        is_too_deep = _is_too_deep(value)
    if is_too_deep:
        raise Rejected("too_large", f"JSON within text is nested more than {MAX_DEPTH} deep")
    return value


def _as_python_prints(text: str) -> Any:
    """pandas saves a list in a cell as `['a', 'b']`, and an array as `['a' 'b']`. None if it is neither."""
    if len(text) > _MAX_PYTHON_CHARS:
        return None
    if _NUMPY_ARRAY.fullmatch(text):
        return [word or number for word, number in _NUMPY_MEMBER.findall(text)]
    try:
        with warnings.catch_warnings(action="ignore"):
            # Going through JSON leaves only the types that JSON has.
            return json.loads(json.dumps(ast.literal_eval(re.sub(r"(?<=[\[ ])nan(?=[,\]}])", "None", text))))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _is_too_deep(value: Any) -> bool:
    layer = [value]
    for _ in range(MAX_DEPTH):
        members = (v.values() if isinstance(v, dict) else v for v in layer if isinstance(v, list | dict))
        if not (layer := [inner for group in members for inner in group if isinstance(inner, list | dict)]):
            return False
    return True


def unwrap(value: Any) -> str:
    """A value as text, without a platform's wrapping: `[{"rating": 4}]`, `{"choices": [4]}`, `{"4": true}`."""
    for _ in range(_MAX_WRAPPERS):
        if isinstance(value, list) and len(value) <= 1:
            value = value[0] if value else None
        elif not isinstance(value, dict):
            break
        elif all(isinstance(flag, bool) for flag in value.values()):
            value = [option for option, flag in value.items() if flag]
        elif keys := [key for key in value if key in _ANSWER_KEYS or str(key).endswith("labels")]:
            value = value[keys[0]]
    if value is None or value is ABSENT:
        return ""
    if not isinstance(value, list | dict | bool):
        return str(value)
    try:
        return json.dumps(value, ensure_ascii=False, default=str)
    except (RecursionError, TypeError):
        return "[...]"
