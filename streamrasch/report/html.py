"""The findings, the styles and the scripts, joined into one HTML file of bounded size."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import numpy as np

from streamrasch.core.tables import Table

Row = dict[str, Any]

_STYLES = ("web/static/page.css", "web/static/charts.css", "report/static/report.css")
_SCRIPTS = (  # each after those that it imports
    "web/static/dom.js",
    "web/static/charts.js",
    "report/static/figures.js",
    "report/static/workers.js",
    "report/static/overview.js",
    "report/static/report.js",
)
_IMPORT_OR_EXPORT = re.compile(r"^import .*;$|^export ", re.MULTILINE)
_MOST_NAMES = 20  # of files
_MOST_ROWS = 2_000
_MOST_BYTES = 1_500_000  # for the workers of all questions together, and as much again for the groups
_LONGEST_ID = 160  # letters; a longer one loses its middle

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src '{style_hash}'; \
script-src '{script_hash}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Ratings report</title>
<style>{style}</style>
</head>
<body>
<noscript><p class="card notice">This report is drawn by JavaScript. Save the file, and open it in a browser.</p>
</noscript>
<script type="application/json" id="findings">{data}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def document(
    questions: Sequence[Row],
    origin: Mapping[str, list[str]],
    warnings: Sequence[str] = (),
    cuts: Sequence[float] = (),
) -> bytes:
    """The page for each question's `findings`. `origin` lists what they were read from, under headings.

    `warnings` are the whole job's, for the overview of several questions. `cuts` are those of `--bins`.
    """
    data = {
        "version": version("streamrasch"),
        "date": date.today().isoformat(),
        "origin": {heading: _shortened(names) for heading, names in origin.items() if names},
        "warnings": warnings,
        "cuts": cuts,
        "questions": questions,
    }
    # One script has one scope, so the modules need no imports, but must not use a name twice.
    style, script = _joined(_STYLES), _IMPORT_OR_EXPORT.sub("", _joined(_SCRIPTS))
    hashes = {"style_hash": _hash(style), "script_hash": _hash(script)}
    return _PAGE.format(style=style, script=script, data=as_json(data), **hashes).encode()


def _shortened(names: list[str]) -> list[str]:
    return names[:_MOST_NAMES] + [f"and {len(names) - _MOST_NAMES:,} more"] * (len(names) > _MOST_NAMES)


def _joined(paths: Sequence[str]) -> str:
    return "\n".join((files("streamrasch") / path).read_text("utf-8") for path in paths)


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


def plain(value: Any) -> Any:
    """Figures as JSON takes them: with None for NaN. They are rounded only when they are shown."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [plain(part) for part in value]
    if isinstance(value, float):
        return value if np.isfinite(value) else None
    return value


def as_json(value: Any) -> str:
    """With no `<` in it, no text can end the element that holds it."""
    return json.dumps(value, allow_nan=False, separators=(",", ":")).replace("<", r"\u003c")


def rows_of(table: Table, places: Iterable[int], n_questions: int = 1) -> list[Row]:
    """The rows at these places, for as long as they fit in one question's part of the file."""
    rows: list[Row] = []
    room = _MOST_BYTES // n_questions
    for place in places:
        row = {name: plain(_abridged(column[place])) for name, column in table.items()}
        room -= len(as_json(row))
        if room < 0 or len(rows) == _MOST_ROWS // n_questions:
            break
        rows.append(row)
    return rows


def _abridged(cell: Any) -> Any:
    half = _LONGEST_ID // 2
    return f"{cell[:half]}…{cell[-half:]}" if isinstance(cell, str) and len(cell) > _LONGEST_ID else cell
