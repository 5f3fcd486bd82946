"""The options that commands share, and the one place where they are read into `Settings`.

A flag beats a STREAMRASCH_* variable, which beats the --config file.
"""

import difflib
import functools
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from streamrasch.cli import logs
from streamrasch.core.errors import InputError, quote
from streamrasch.core.scale import Scale
from streamrasch.kafka.connection import CLIENTS, SECURITY_KEYS, KafkaSettings
from streamrasch.model import MODELS, WHAT_EACH_GIVES
from streamrasch.records import Mapping
from streamrasch.settings import LEASE_S, Settings

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

MAX_CONFIG_BYTES = 1 << 20

_JOINED = (
    "bootstrap_servers",
    "item",
    "label",
    "worker",
    "text",
)  # Their flags take a list with commas between.
_OWN_KEYS = ("levels", "by", "window")  # that a question's section may have
_QUESTIONS = "streamrasch.questions"  # where each question's own settings wait in click's context
_SECURITY = "streamrasch.security"  # where the file's section waits in click's context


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


PATH = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def _flag(help: str, metavar: str | None = None, **attributes: Any) -> dict[str, Any]:
    return {"help": help, "metavar": metavar, "show_default": True} | attributes


def _choice(help: str, choices: Sequence[str], default: str) -> dict[str, Any]:
    return _flag(help, type=click.Choice(choices, case_sensitive=False), default=default)


def _repeatable(help: str, metavar: str) -> dict[str, Any]:
    return _flag(f"{help} Repeatable.", metavar, type=_Words(), multiple=True)


_MAPPING = {  # the fields of `Mapping`, which say where a record's ratings are
    "item": _flag("The item's column, or a path such as task.id; a,b joins several.", "PATH"),
    "worker": _flag(
        "The worker's column or path; `none` if raters have no names, `@file` if each has a file.", "PATH"
    ),
    "label": _flag("The answer's column, path or question; a,b are several questions.", "PATH"),
    "time": _flag("The time's column or path; `none` takes the rows in order.", "PATH"),
    "question": _flag("What says which question a record answers.", "PATH"),
    "where": _repeatable("Take only these records; also !=.", "PATH=VALUE"),
    "missing": _repeatable("An answer that means no answer.", "CODE"),
    "pattern": _flag("The answer is the first group of the last match in the text.", "REGEX"),
    "slots": _flag(
        "Pair the columns of --item, --worker and --label by position, each as one rating.", is_flag=True
    ),
    "tag": _repeatable("A column or path whose value tags the item. Its last step names the tag.", "PATH"),
    "text": _flag("The item's text, for an expert to see; a,b joins several.", "PATH"),
}
#: Every flag that a variable or the config file may set too. One file serves all commands, and each takes the keys
#: that it has a flag for.
SETTINGS = _MAPPING | {
    "levels": _flag("Names, lowest first (child,teen,adult), or a range (1..5).", type=_Words()),
    "dont_know": _repeatable("An answer off the scale, beside dont_know and its everyday spellings.", "WORD"),
    "model": _choice(WHAT_EACH_GIVES, list(MODELS), Settings.model),
    "target": _flag(
        "The confidence at which an item is done.",
        "P",
        type=_Probability(0, 1, min_open=True),
        default=Settings.target,
    ),
    "max_ratings": _flag(
        "The votes after which an unsure item needs an expert.",
        "N",
        type=click.IntRange(1, 2**31 - 1),
        default=Settings.max_ratings,
    ),
    "state": _flag("The folder of checkpoints.", "DIR", type=FOLDER, required=True),
    "bootstrap_servers": _flag("The brokers.", "HOST:PORT,...", default="localhost:9092"),
    "client": _choice("The Kafka client.", CLIENTS, CLIENTS[0]),
    "topic": _flag("The ratings topic.", default=Settings.topic),
    "out_prefix": _flag(
        "The output topics are P.posteriors, P.workers and P.rejects.  [default: the topic's name]", "P"
    ),
    "format": _choice("The encoding of messages.", ("msgpack", "json"), Settings.format),
    "from_topic": _flag("The tool's own topic.", "T", required=True),
    "from_format": _choice("The encoding of its records.", ("json", "msgpack", "avro"), "json"),
    "prediction": _flag("A classifier's list of probabilities in the record, lowest level first.", "PATH"),
    "schema_registry": _flag("The registry of Avro schemas, for records in Confluent's framing.", "URL"),
    "horizon": _flag("Freeze items with no event for this long, in event time.", type=_Duration()),
    "by": _flag(
        "Keep an estimate for each value of this tag; a,b crosses two. Repeatable.", "TAG", multiple=True
    ),
    "window": _flag(
        "Tag each item with the period of its first rating, and keep an estimate for each.", type=_Duration()
    ),
    "group": _flag("Share the topic's partitions with other daemons.", "NAME"),
    "checkpoint_every": _flag(
        "The time between checkpoints while ratings come. A large state is saved less often.",
        type=_Duration(),
        default=f"{Settings.checkpoint_every_s:g}s",
    ),
    "http": _flag(
        "Serve the page, the JSON routes, /metrics, /healthz and /readyz. A port alone is on loopback.",
        type=_Address(),
    ),
    "http_token": _flag(
        "Ask for this token on the JSON routes and /metrics. Off loopback, the JSON routes need one.", "TOKEN"
    ),
    "http_write": _flag("Let the page and POST /api/events send events. It needs a token.", is_flag=True),
    "item_url": _flag("Where an item can be seen, with {item} for its id.", "TEMPLATE"),
    "lease": _flag(
        "How long /api/assign holds an item for a worker.", type=_Duration(), default=f"{LEASE_S // 60}m"
    ),
    "log_format": _choice("Style of logs.", logs.FORMATS, "text"),
    "log_level": _choice("The least to log.", logs.LEVELS, "info"),
}


def setting(*flags: str, **changes: Any) -> Decorator:
    """Decorator that adds these flags from SETTINGS, with any changes that one command needs."""

    def add(command: Callable[..., Any]) -> Callable[..., Any]:
        for flag in reversed(flags):
            key = flag.removeprefix("--").replace("-", "_")
            command = click.option(flag, envvar=f"STREAMRASCH_{key.upper()}", **SETTINGS[key] | changes)(
                command
            )
        return command

    return add


# The config file


def _refuse_unknown(keys: Iterable[str], known: Iterable[str], where: str) -> None:
    for key in keys:
        if key not in known:
            close = difflib.get_close_matches(key[:60], list(known), n=1, cutoff=0.7)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
            raise InputError(f"unknown key {quote(key)} in {where}; {hint}")


def _as_typed(key: str, value: Any, path: Path) -> str | list[str]:
    """A file's value as it would be typed, so that it meets the same checks as a flag's."""
    is_repeatable = SETTINGS.get(key, {}).get("multiple")
    takes_list = is_repeatable or key in (*_JOINED, "levels")
    if isinstance(value, list) and takes_list and not any(isinstance(x, list | dict) for x in value):
        return ",".join(map(str, value)) if key in _JOINED else list(map(str, value))
    if isinstance(value, list | dict):
        raise InputError(f"{key} in {path} cannot be {quote(value)}")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return [text] if is_repeatable else text


def _by_question(sections: Any, path: Path) -> dict[str, dict[str, Any]]:
    if not (isinstance(sections, dict) and all(isinstance(section, dict) for section in sections.values())):
        raise InputError(f"questions in {path} must be sections, each headed [questions.NAME]")
    for name, section in sections.items():
        _refuse_unknown(section, _OWN_KEYS, f"the section of the question {quote(name)} in {path}")
    return {name: {key: _as_typed(key, x, path) for key, x in own.items()} for name, own in sections.items()}


def _read_config(path: Path) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The file's settings, its security section, and its sections for questions."""
    with open(path, "rb") as file:
        data = file.read(MAX_CONFIG_BYTES + 1)
    if len(data) > MAX_CONFIG_BYTES:
        raise InputError(f"{path} is longer than {MAX_CONFIG_BYTES} bytes, the limit for a config file")
    try:
        table = tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from None
    questions = _by_question(table.pop("questions", {}), path)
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
        offered = {param.name for param in ctx.command.params if param.envvar}  # a plain flag has no variable
        ctx.default_map = {key: value for key, value in settings.items() if key in offered}


# Options that several commands have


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
    @setting("--log-format", "--log-level")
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
        horizon: int | None = None,
        window: int | None = None,
        checkpoint_every: float = 1000 * Settings.checkpoint_every_s,
        group: str | None = None,
        **arguments: Any,
    ) -> Any:
        def scale(names: str | list[str] | None) -> Scale | None:
            return None if names is None else Scale(names, dont_know)

        def changes(section: dict[str, Any]) -> dict[str, Any]:
            found: dict[str, Any] = {"by": tuple(section["by"])} if "by" in section else {}
            return found | ({"window_ms": _Duration()(section["window"])} if "window" in section else {})

        # The flag `gold` names files, which the command reads, and so may `by` where it is no daemon's list.
        own = {"gold"} if isinstance(arguments.get("by"), tuple) else {"gold", "by"}
        as_given = ({field.name for field in fields(Settings)} - own) & arguments.keys()
        sections = click.get_current_context().meta.get(_QUESTIONS, {})
        settings = Settings(
            scale(levels),
            question_levels={name: scale(section.get("levels")) for name, section in sections.items()},
            question_changes={name: changes(section) for name, section in sections.items()},
            horizon_ms=horizon,
            window_ms=window,
            checkpoint_every_s=checkpoint_every / 1000,
            group=group or None,
            **{name: arguments.pop(name) for name in as_given},
        )
        return command(settings=settings, **arguments)

    return with_settings


def kafka(command: Callable[..., Any]) -> Callable[..., Any]:
    """Passes `kafka`, a KafkaSettings, and `topic`."""

    @setting("--bootstrap-servers", "--topic", "--client")
    @functools.wraps(command)
    def with_kafka(bootstrap_servers: str, client: str, **arguments: Any) -> Any:
        security = dict(click.get_current_context().meta.get(_SECURITY, {}))
        for key in SECURITY_KEYS:
            if value := os.environ.get(f"STREAMRASCH_SECURITY_{key.upper()}"):
                security[key] = value
        return command(kafka=KafkaSettings.of(bootstrap_servers, client, security), **arguments)

    return with_kafka


def mapping(command: Callable[..., Any]) -> Callable[..., Any]:
    """Passes the flags that say where a record's ratings are as one `mapping`."""

    @setting(*(f"--{name}" for name in _MAPPING))
    @functools.wraps(command)
    def with_mapping(**arguments: Any) -> Any:
        given = Mapping(**{name: arguments.pop(name) for name in _MAPPING})
        return command(mapping=given, **arguments)

    return with_mapping


levels = setting("--levels", "--dont-know")
model = setting("--model", "--target", "--max-ratings")
state = setting("--state")
http = setting("--http", "--http-token")
http_write = setting("--http-write")
message_format = setting("--format")
#: `replay` declares a plain flag instead, so that a live daemon's config file cannot aim it at the live topics.
out_prefix = setting("--out-prefix")


def outputs(command: Callable[..., Any]) -> Callable[..., Any]:
    command = click.option("--workers-out", type=PATH, help="Write the worker report here.")(command)
    return click.option("--out", type=PATH, help="Write the labels here.")(command)


workers_from = click.option(
    "--workers-from",
    type=FOLDER,
    metavar="DIR",
    help="Start a new job from what the state in DIR knows of its workers, with none of its items.",
)

predictions = click.option(
    "--predictions",
    type=click.Path(allow_dash=True, readable=False),
    metavar="FILE",
    help="A classifier's probabilities: a table of item and p_<level> columns.",
)

partitions = click.option(
    "--partitions",
    type=click.IntRange(1, 10_000),
    default=3,
    show_default=True,
    metavar="N",
    help="How many partitions a topic gets, if it has to be created.",
)
