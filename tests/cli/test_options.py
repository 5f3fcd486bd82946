import json
import logging

import click
import pytest
from click.testing import CliRunner

from streamrasch.cli import logs, options
from streamrasch.core.errors import InputError
from streamrasch.settings import Settings


@pytest.fixture
def parse(tmp_path):
    """Run a command that has every shared option, and return its arguments. Nothing connects."""

    @click.command()
    @options.levels
    @options.model
    @options.kafka
    @options.message_format
    @options.http
    @options.setting("--horizon")
    @options.as_settings
    @options.common
    def command(**arguments):
        logging.getLogger("streamrasch.test").info("two\nlines", extra={"partition": 3})
        return arguments

    def run(*flags, config=None, **env):
        if config is not None:
            (tmp_path / "c.toml").write_text(config)
            flags = [*flags, "--config", str(tmp_path / "c.toml")]
        env = {f"STREAMRASCH_{key.upper()}": value for key, value in env.items()}
        result = CliRunner().invoke(command, flags, env=env, standalone_mode=False, catch_exceptions=False)
        return result.return_value | {"stderr": result.stderr}

    yield run
    logging.getLogger().removeHandler(logs._HANDLER)
    logging.captureWarnings(False)


def test_flags_beat_variables_which_beat_the_file(parse):
    config = 'topic = "file"\nmodel = "rasch"\nmax-ratings = 4\nformat = "json"\nstate = "for other commands"'
    got = parse("--topic", "flag", config=config, topic="variable", model="ordinal")
    assert got["settings"] == Settings(
        topic="flag", model="ordinal", max_ratings=4, target=0.9, format="json"
    )


def test_lists(parse):
    scale = parse(config='levels = ["no, never", 2]\ndont_know = "no idea"')["settings"].scale
    assert (scale.names, tuple(scale.dont_know)) == (("no, never", "2"), ("no idea",))
    assert tuple(parse(levels="1..2", dont_know="no idea,skip")["settings"].scale.dont_know) == (
        "no idea",
        "skip",
    )


def test_security_reaches_the_settings(parse):
    config = '[security]\nprotocol = "SASL_PLAINTEXT"\nmechanism = "PLAIN"\nusername = "me"\npassword = "old"'
    kafka = parse(config=config, security_password="hunter2")["kafka"]
    assert (kafka.username, kafka.password) == ("me", "hunter2")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('levles = "1..5"', "'levles'.*did you mean levels"),
        ('[security]\npasword = "hunter2"', "'pasword'.*did you mean password"),
        ('[kafka]\ntopic = "x"', "'kafka'"),
        ("security = 1", "must be a section"),
        ("topic = [1]", "cannot be a list"),
        ("topic = ", "not valid TOML"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
        ("max_ratings = 2.5", "2.5"),
        ("target = nan", "not a probability"),
        ("horizon = 30", "not a duration"),
        ('http = "localhost"', "not an address"),
    ],
)
def test_bad_files_are_refused_by_name(parse, config, message):
    with pytest.raises((InputError, click.UsageError), match=message) as refusal:
        parse(config=config)
    assert "hunter2" not in str(refusal.value)


def test_durations_and_addresses(parse):
    assert (
        parse("--horizon", "1h30m")["settings"].horizon_ms
        == parse("--horizon", "1.5H")["settings"].horizon_ms
        == 5_400_000
    )
    assert parse("--http", "8080")["http"] == parse("--http", ":8080")["http"] == ("127.0.0.1", 8080)
    assert parse("--http", "[::1]:80")["http"] == ("::1", 80)


def test_logs(parse):
    assert parse()["stderr"].endswith("Z info: two\\nlines\n")
    line = json.loads(parse("--log-format", "json")["stderr"])
    assert (line["level"], line["message"], line["partition"]) == ("info", "two\nlines", 3)
    assert parse(log_level="WARNING")["stderr"] == ""
