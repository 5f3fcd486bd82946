"""The files in deploy/, and the docs' examples of settings. No container or unit is started."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

from streamrasch.cli import options
from streamrasch.cli.run import run
from streamrasch.kafka.connection import SECURITY_KEYS
from tests.support import ROOT, need_program

DEPLOY = ROOT / "deploy"


def check(program, *args):
    need_program(program, ".ci/run shows how to install it")
    result = subprocess.run([program, *map(str, args)], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def settings_of_run(monkeypatch, args, variables):
    """What `run` would be given. It is only parsed, so nothing connects."""
    for name, value in variables.items():
        assert name.removeprefix("STREAMRASCH_").lower() in options.SETTINGS
        monkeypatch.setenv(name, value)
    return run.make_context("run", list(map(str, args))).params


def image_variables():
    return dict(re.findall(r"(STREAMRASCH_\w+)=(\S+)", (DEPLOY / "Dockerfile").read_text()))


@pytest.mark.parametrize(("name", "group"), [("single", None), ("group", "streamrasch")])
def test_the_daemon_takes_a_manifests_settings(name, group, tmp_path, monkeypatch):
    config, *_, workload = yaml.safe_load_all((DEPLOY / "kubernetes" / f"{name}.yaml").read_text())
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    file = tmp_path / Path(container["args"][-1]).name
    file.write_text(config["data"][file.name])
    got = settings_of_run(monkeypatch, [*container["args"][1:-1], file], image_variables())
    assert got["group"] == group and got["http"] == ("0.0.0.0", container["ports"][0]["containerPort"])
    assert str(got["state"]) in [mount["mountPath"] for mount in container["volumeMounts"]]
    # At 100 ratings a second, each of a new item, by the sizes in docs/operations.md
    needed = 2.5 * (26 + 310) * 100 * got["horizon"] / 1000
    assert needed < int(container["resources"]["limits"]["memory"].removesuffix("Gi")) << 30


@pytest.mark.parametrize("name", ["single", "group"])
def test_prometheus_finds_a_pod_that_is_not_ready(name):
    documents = yaml.safe_load_all((DEPLOY / "kubernetes" / f"{name}.yaml").read_text())
    (service,) = (document for document in documents if document["kind"] == "Service")
    assert service["spec"].get("publishNotReadyAddresses") is True


def test_no_release_of_waitress_with_a_known_advisory_is_admitted():
    needs = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    (waitress,) = (need for need in needs if need.name == "waitress")
    assert list(waitress.specifier.filter(["3.0.0", "3.0.1", "3.0.2"])) == ["3.0.2"]


def test_the_daemon_takes_the_compose_files_settings(monkeypatch):
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    given = services["streamrasch"]["environment"]
    assert given.pop("STREAMRASCH_HTTP_TOKEN").startswith("${STREAMRASCH_HTTP_TOKEN:?")
    given = {name: re.sub(r"\$\{\w+:-(.*)\}", r"\1", value) for name, value in given.items()}
    got = settings_of_run(monkeypatch, [], image_variables() | given)
    assert got["bootstrap_servers"] in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert got["levels"] == "1..5"


def test_the_docs_list_every_setting_and_their_example_is_valid(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "reference.md").read_text()
    assert [key for key in (*options.SETTINGS, *SECURITY_KEYS) if f"`{key}`" not in page] == []
    (tmp_path / "job.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert settings_of_run(monkeypatch, ["--config", tmp_path / "job.toml"], {})["horizon"] == 30 * 86_400_000


def test_the_images_script_reaches_every_kernel():
    assert "never called" not in check(sys.executable, DEPLOY / "compile-kernels.py")


def test_the_unit(tmp_path):
    unit = (DEPLOY / "streamrasch.service").read_text()
    (tmp_path / "s.service").write_text(unit.replace("/opt/streamrasch/bin/streamrasch", sys.executable))
    assert "s.service" not in check("systemd-analyze", "verify", tmp_path / "s.service")


def test_the_manifests():
    validator = Path(sys.executable).with_name("kubernetes-validate")
    manifests = sorted(DEPLOY.glob("kubernetes/*.yaml"))
    report = check(validator, "--strict", *manifests)
    assert "ERROR" not in report and all(manifest.name in report for manifest in manifests)


def test_the_alerts():
    assert "SUCCESS" in check("promtool", "test", "rules", ROOT / "tests" / "alerts.yaml")


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not installed")
def test_compose_takes_the_file_only_with_a_token(monkeypatch):
    command = ["docker-compose", "-f", DEPLOY / "compose.yaml", "config"]
    monkeypatch.setenv("STREAMRASCH_HTTP_TOKEN", "sesame")
    assert "STREAMRASCH_HTTP_TOKEN: sesame" in check(*command)
    monkeypatch.setenv("STREAMRASCH_HTTP_TOKEN", "")
    refusal = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert refusal.returncode and "STREAMRASCH_HTTP_TOKEN" in refusal.stderr


@pytest.mark.skipif(not shutil.which("hadolint"), reason="hadolint is not installed")
def test_the_dockerfile():
    check("hadolint", DEPLOY / "Dockerfile")
