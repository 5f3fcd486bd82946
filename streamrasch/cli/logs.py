"""What goes to standard error: logs, as text or as JSON lines, and what the commands on files have to say."""

import json
import logging
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

import click

from streamrasch.core.errors import InputError, StreamraschError, quote

FORMATS = ("text", "json")
LEVELS = ("debug", "info", "warning", "error")

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_QUESTION = ContextVar("question", default="")
_WARNING = re.compile(
    r"( *|.*: )Warning: "
)  # the reader indents some, and puts a question's name before others
_KEPT = ContextVar[defaultdict[str, list[str]] | None]("warnings", default=None)


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so it cannot forge a line or drive a terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def say(text: object) -> None:
    click.echo("\n".join(map(printable, _of_question(text).split("\n"))), err=True)
    for line in filter(_WARNING.match, str(text).split("\n")):
        _keep(line)


@contextmanager
def keeping_warnings() -> Iterator[dict[str, list[str]]]:
    """The warnings that this thread says or logs meanwhile, by question. Those of the whole job are under ""."""
    token = _KEPT.set(kept := defaultdict[str, list[str]](list))
    try:
        yield kept
    finally:
        _KEPT.reset(token)


def _keep(warning: str) -> None:
    if (kept := _KEPT.get()) is not None:
        kept[_QUESTION.get()].append(printable(warning.strip()))


@contextmanager
def about(question: str) -> Iterator[None]:
    """Name the question in what this thread says, logs or raises meanwhile. A job's only question has no name."""
    token = _QUESTION.set(question)
    try:
        yield
    except StreamraschError as error:
        if not question:
            raise
        kind = InputError if isinstance(error, InputError) else StreamraschError
        raise kind(f"the question {quote(question)}: {error}") from error
    finally:
        _QUESTION.reset(token)


def _of_question(text: object) -> str:
    return f"{question}: {text}" if (question := _QUESTION.get()) else str(text)


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC)
        return (
            f"{time:%Y-%m-%dT%H:%M:%SZ} {record.levelname.lower()}: {printable(_of_question(record.message))}"
        )


class _Json(logging.Formatter):
    """One object a line. What a caller passes as `extra` becomes fields."""

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if question := _QUESTION.get():
            fields["question"] = question
        fields |= {key: value for key, value in vars(record).items() if key not in _STANDARD_FIELDS}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields, default=str)


class _Stderr(logging.Handler):
    """Looks `sys.stderr` up for each line, since a progress bar swaps it to print lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING and record.name.startswith("streamrasch"):
            _keep(f"Warning: {record.getMessage()}")
        try:
            sys.stderr.write(self.format(record) + "\n")
        except OSError:  # a closed pipe must not stop a daemon
            self.handleError(record)


_HANDLER = _Stderr()


def configure(log_format: str, level: str) -> None:
    _HANDLER.setFormatter(_Json() if log_format == "json" else _Text())
    logging.getLogger().addHandler(_HANDLER)
    logging.captureWarnings(True)
    # Only our own loggers follow the level: a client's debug lines may hold its credentials.
    logging.getLogger("streamrasch").setLevel(level.upper())
    # The client repeats each failed connection many times a second; the loop reports it once.
    logging.getLogger("kafka").setLevel(logging.WARNING if level == "debug" else logging.CRITICAL)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
