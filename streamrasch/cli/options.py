"""The options that commands share, and the one place where they are read into `Settings`.

A flag beats a STREAMRASCH_* variable, which beats the --config file.
"""

import difflib
import functools
import os
import re
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from streamrasch.cli import logs
from streamrasch.errors import InputError, quote
from streamrasch.kafka.settings import CLIENTS, SECURITY_KEYS, KafkaSettings
from streamrasch.scale import Scale
from streamrasch.settings import Settings

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

#: The keys of a config file. One file serves every command, and each takes the settings that it has.
SETTINGS = (
    "bootstrap_servers",
    "checkpoint_every",
    "client",
    "dont_know",
    "format",
    "from_format",
    "from_topic",
    "group",
    "horizon",
    "http",
    "http_token",
    "http_write",
    "item",
    "item_url",
    "label",
    "lease",
    "levels",
    "log_format",
    "log_level",
    "max_ratings",
    "missing",
    "model",
    "out_prefix",
    "pattern",
    "question",
    "schema_registry",
    "state",
    "target",
    "time",
    "topic",
    "where",
    "worker",
)
MAX_CONFIG_BYTES = 1 << 20

_JOINED = ("bootstrap_servers", "item", "label", "worker")  # Their flags take a list with commas between.
_REPEATED = ("dont_know", "missing", "where")
_LISTS = (*_JOINED, *_REPEATED, "levels")
#: The fields of `Settings` that take the value of the option of that name as it is.
_AS_GIVEN = (
    "state",
    "topic",
    "out_prefix",
    "model",
    "target",
    "max_ratings",
    "workers_from",
    "resume_from_earliest",
)
_QUESTIONS = "streamrasch.questions"  # where each question's own levels wait in click's context
_SECURITY = "streamrasch.security"  # where the file's section waits in click's context


class _Setting(click.Option):
    """An option that the environment and the config file may set too."""

    key: str

    def __init__(self, declarations: list[str], **attributes: Any) -> None:
        self.key = declarations[0].removeprefix("--").replace("-", "_")
        assert self.key in SETTINGS, f"{self.key} is missing from SETTINGS"
        super().__init__(declarations, envvar=f"STREAMRASCH_{self.key.upper()}", **attributes)


def setting(*declarations: str, **attributes: Any) -> Decorator:
    """Like `click.option`, for a flag whose name is in SETTINGS."""
    return click.option(*declarations, cls=_Setting, **{"show_default": True} | attributes)


def _together(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda inner, outer: outer(inner), reversed(decorators), command)


class _Words(click.ParamType):
    """Text, or a config file's list as it is, since its entries may hold commas."""

    name = "text"
    envvar_list_splitter = ","

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value


class _Duration(click.ParamType):
    """`90s`, `1.5h` or `1h30m`, as whole milliseconds."""

    name = "duration"
    _PART = r"(\d{1,9}(?:\.\d{1,9})?) ?(ms|s|m|h|d|w) ?"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        unit_ms = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
        text = str(value).strip().lower()
        total_ms = round(sum(float(n) * unit_ms[unit] for n, unit in re.findall(self._PART, text)))
        if not re.fullmatch(f"({self._PART}){{1,6}}", text) or total_ms < 1:
            self.fail(f"{quote(value)} is not a duration such as 90s, 15m, 12h or 30d", param, ctx)
        return total_ms


class _Address(click.ParamType):
    """`HOST:PORT` as a pair. Without a host it is loopback."""

    name = "host:port"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, int]:
        host, _, port = str(value).rpartition(":")
        if not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535 or "/" in host:
            self.fail(f"{quote(value)} is not an address such as 127.0.0.1:8080", param, ctx)
        return host.strip("[]") or "127.0.0.1", int(port)


class _Probability(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = super().convert(value, param, ctx)
        if number != number:  # NaN passes every comparison with the bounds
            self.fail(f"{quote(value)} is not a probability", param, ctx)
        return number


DURATION = _Duration()
WORDS = _Words()
PATH = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def _refuse_unknown(keys: Iterable[str], known: Iterable[str], where: str) -> None:
    for key in keys:
        if key not in known:
            close = difflib.get_close_matches(key[:60], list(known), n=1, cutoff=0.7)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
            raise InputError(f"unknown key {quote(key)} in {where}; {hint}")


def _as_typed(key: str, value: Any, path: Path) -> str | list[str]:
    """A file's value as it would be typed, so that it meets the same checks as a flag's."""
    if isinstance(value, list) and key in _LISTS and not any(isinstance(x, list | dict) for x in value):
        return ",".join(map(str, value)) if key in _JOINED else list(map(str, value))
    if isinstance(value, list | dict):
        raise InputError(f"{key} in {path} cannot be {quote(value)}")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return [text] if key in _REPEATED else text


def _levels_by_question(sections: Any, path: Path) -> dict[str, str | list[str] | None]:
    if not (isinstance(sections, dict) and all(isinstance(section, dict) for section in sections.values())):
        raise InputError(f"questions in {path} must be sections, each headed [questions.NAME]")
    for name, section in sections.items():
        _refuse_unknown(section, ["levels"], f"the section of the question {quote(name)} in {path}")
    return {name: _as_typed("levels", s["levels"], path) if s else None for name, s in sections.items()}


def _read_config(path: Path) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The file's settings, its security section, and the levels in its sections for questions."""
    with open(path, "rb") as file:
        data = file.read(MAX_CONFIG_BYTES + 1)
    if len(data) > MAX_CONFIG_BYTES:
        raise InputError(f"{path} is longer than {MAX_CONFIG_BYTES} bytes, the limit for a config file")
    try:
        table = tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from None
    questions = _levels_by_question(table.pop("questions", {}), path)
    security = table.pop("security", {})
    if not isinstance(security, dict):
        raise InputError(f"security in {path} must be a section, headed [security]")
    settings, security = ({k.replace("-", "_"): v for k, v in t.items()} for t in (table, security))
    _refuse_unknown(settings, (*SETTINGS, "[security]", "[questions.NAME]"), str(path))
    _refuse_unknown(security, SECURITY_KEYS, f"the [security] section of {path}")
    return (
        {key: _as_typed(key, value, path) for key, value in settings.items()},
        {key: _as_typed(key, value, path) for key, value in security.items()},
        questions,
    )


def _load_config(ctx: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path:
        settings, ctx.meta[_SECURITY], ctx.meta[_QUESTIONS] = _read_config(path)
        offered = [param for param in ctx.command.params if isinstance(param, _Setting)]
        ctx.default_map = {str(param.name): settings[param.key] for param in offered if param.key in settings}


def common(command: Callable[..., Any]) -> Callable[..., Any]:
    """`--config` and the logs, for every command. It passes no argument."""

    @click.option(
        "--config",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        envvar="STREAMRASCH_CONFIG",
        is_eager=True,
        expose_value=False,
        callback=_load_config,
        help="Settings in TOML. Flags and STREAMRASCH_* variables beat it.",
    )
    @setting("--log-format", type=click.Choice(logs.FORMATS, False), default="text", help="Style of logs.")
    @setting("--log-level", type=click.Choice(logs.LEVELS, False), default="info", help="The least to log.")
    @functools.wraps(command)
    def with_logs(log_format: str, log_level: str, **arguments: Any) -> Any:
        logs.configure(log_format, log_level)
        return command(**arguments)

    return with_logs


def as_settings(command: Callable[..., Any]) -> Callable[..., Any]:
    """Passes those of the options above it that describe the job as one argument, `settings`."""

    @functools.wraps(command)
    def with_settings(
        levels: str | list[str] | None = None,
        dont_know: tuple[str, ...] = (),
        message_format: str = Settings.format,
        horizon: int | None = None,
        checkpoint_every: float = 1000 * Settings.checkpoint_every_s,
        group: str | None = None,
        **arguments: Any,
    ) -> Any:
        def scale(names: str | list[str] | None) -> Scale | None:
            return None if names is None else Scale(names, dont_know)

        sections = click.get_current_context().meta.get(_QUESTIONS, {})
        settings = Settings(
            scale(levels),
            question_levels={question: scale(names) for question, names in sections.items()},
            format=message_format,
            horizon_ms=horizon,
            checkpoint_every_s=checkpoint_every / 1000,
            group=group or None,
            **{name: arguments.pop(name) for name in _AS_GIVEN if name in arguments},
        )
        return command(settings=settings, **arguments)

    return with_settings


def kafka(command: Callable[..., Any]) -> Callable[..., Any]:
    """Passes `kafka`, a KafkaSettings, and `topic`."""

    @setting("--bootstrap-servers", default="localhost:9092", metavar="HOST:PORT,...", help="The brokers.")
    @setting("--topic", default=Settings.topic, help="The ratings topic.")
    @setting("--client", type=click.Choice(CLIENTS, False), default=CLIENTS[0], help="The Kafka client.")
    @functools.wraps(command)
    def with_kafka(bootstrap_servers: str, client: str, **arguments: Any) -> Any:
        security = dict(click.get_current_context().meta.get(_SECURITY, {}))
        for key in SECURITY_KEYS:
            if value := os.environ.get(f"STREAMRASCH_SECURITY_{key.upper()}"):
                security[key] = value
        return command(kafka=KafkaSettings.of(bootstrap_servers, client, security), **arguments)

    return with_kafka


levels = _together(
    setting("--levels", type=WORDS, help="Names, lowest first (child,teen,adult), or a range (1..5)."),
    setting(
        "--dont-know",
        type=WORDS,
        multiple=True,
        metavar="WORD",
        help="An answer off the scale, beside dont_know and its everyday spellings. Repeatable.",
    ),
)

model = _together(
    setting(
        "--model",
        type=click.Choice(("robust", "ordinal", "rasch"), False),
        default=Settings.model,
        help="robust and ordinal give each item a level; rasch gives it a score.",
    ),
    setting(
        "--target",
        type=_Probability(0, 1, min_open=True),
        default=Settings.target,
        metavar="P",
        help="The confidence at which an item is done.",
    ),
    setting(
        "--max-ratings",
        type=click.IntRange(1, 2**31 - 1),
        default=Settings.max_ratings,
        metavar="N",
        help="The votes after which an unsure item needs an expert.",
    ),
)

state = setting("--state", type=FOLDER, required=True, metavar="DIR", help="The folder of checkpoints.")

workers_from = click.option(
    "--workers-from",
    type=FOLDER,
    metavar="DIR",
    help="Start a new job from what the state in DIR knows of its workers, with none of its items.",
)

outputs = _together(
    click.option("--out", type=PATH, help="Write the labels here."),
    click.option("--workers-out", type=PATH, help="Write the worker report here."),
)

#: `replay` declares a plain flag instead, so that a live daemon's config file cannot aim it at the live topics.
out_prefix = setting(
    "--out-prefix",
    metavar="P",
    help="The output topics are P.posteriors, P.workers and P.rejects.  [default: the topic's name]",
)

partitions = click.option(
    "--partitions",
    type=click.IntRange(1, 10_000),
    default=3,
    show_default=True,
    metavar="N",
    help="How many partitions a topic gets, if it has to be created.",
)

message_format = setting(
    "--format",
    "message_format",
    type=click.Choice(("msgpack", "json"), False),
    default=Settings.format,
    help="The encoding of messages.",
)

http_write = setting(
    "--http-write", is_flag=True, help="Let the page and POST /api/events send events. It needs a token."
)

#: Passes `http`, a (host, port) pair or None, and `http_token`.
http = _together(
    setting(
        "--http",
        type=_Address(),
        help="Serve the page, the JSON routes, /metrics, /healthz and /readyz. A port alone is on loopback.",
    ),
    setting(
        "--http-token",
        metavar="TOKEN",
        help="Ask for this token on the JSON routes and /metrics. Off loopback, the JSON routes need one.",
    ),
)
