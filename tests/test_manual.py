"""The manual's links resolve, and it names what the code has. Other tests run its examples."""

import re
from pathlib import Path

import click
import pytest

from streamrasch.cli import COMMANDS, cli
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCE = ROOT / "streamrasch"
FLAG = r"(?<![\w-])--[a-z][a-z-]*"


def text_of(*paths):
    return "\n".join(path.read_text("utf-8") for path in paths)


def prose(page):
    return re.sub(r"```.*?```", "", text_of(page), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def in_source(pattern):
    return set(re.findall(pattern, text_of(*SOURCE.rglob("*.py"))))


def reference(heading):
    """One section of the reference, up to the next heading."""
    return re.search(rf"# {heading}\n(.*?)(\n#|\Z)", prose(ROOT / "docs/reference.md"), re.DOTALL)[1]


def flags_of(command):
    params = cli.get_command(click.Context(cli), command).params
    return {flag for param in params for flag in param.opts if flag.startswith("--")} | {"--help"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.+?\]\((.+?)\)", text_of(PAGES[0]), re.MULTILINE)
    assert {Path(name).name for name in listed} == {page.name for page in PAGES[1:]}


def test_every_command_and_flag_is_named():
    assert [name for name in COMMANDS if f"`{name}`" not in reference("Commands")] == []
    settings = {f"--{key}".replace("_", "-") for key in re.findall(r"`(\w+)`", reference("Settings"))}
    assert set().union(*map(flags_of, COMMANDS)) - settings - set(re.findall(FLAG, text_of(*PAGES))) == set()


@pytest.mark.parametrize("command", COMMANDS)
def test_the_examples_use_only_their_commands_flags(command):
    uses = re.findall(rf"streamrasch {command}\b([^`|\n]*)", text_of(*PAGES).replace("\\\n", ""))
    assert set(re.findall(FLAG, " ".join(uses))) <= flags_of(command)


def test_the_reference_has_exactly_the_routes():
    route = r"(/api/[\w.-]+|/healthz|/readyz|/metrics)"
    assert set(re.findall(route, reference("Routes"))) == in_source(f'"(?:GET |POST )?{route}["?]')


def test_the_reference_has_every_reason_for_a_reject():
    reasons = in_source(r'Rejected\(\s*"(\w+)"') - {"bad_sample"}  # a record with one is taken as unmarked
    assert "unknown_label" in reasons
    assert reasons - set(re.findall(r"`(\w+)`", reference("Rejects"))) == set()


def test_the_reference_has_exactly_the_warnings():
    kinds = in_source(r'(?:notices\.put\(\s*|warnings \| \{)"(\w+)"')
    assert set(re.findall(r"`(\w+)`", reference("Warnings"))) == kinds


def test_the_paths_on_the_architecture_page_exist():
    paths = re.findall(r"`([\w/.-]+(?:\.py|\.tsv|/))`", prose(ROOT / "docs/architecture.md"))
    assert [path for path in paths if not (ROOT / path).exists() and not (SOURCE / path).exists()] == []


def test_the_code_points_only_to_pages_that_exist():
    patterns = ("streamrasch/**/*.py", "bench/**/*.py", "deploy/**/*.yaml", "deploy/*.service")
    code = [path for pattern in patterns for path in ROOT.glob(pattern)]
    assert set(re.findall(r"docs/([\w-]+\.md)", text_of(*code))) <= {page.name for page in PAGES}
