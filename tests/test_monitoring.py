"""docs/monitoring.md, run as it stands on Apache Kafka, and the dashboard on the Prometheus that it starts."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import uuid
from contextlib import closing, suppress
from statistics import mean
from types import SimpleNamespace
from urllib.parse import urlencode
from urllib.request import urlopen

import msgpack
import pytest

from streamrasch.kafka.connection import connect
from streamrasch.kafka.reading import read_topic
from tests.broker import free_port, until
from tests.messages.test_schemas import validator_of
from tests.support import ROOT, need_program

FILES = ["app.py", "monitor.toml", "expert.py", "baseline.yaml", "prometheus.yaml"]  # in the guide's order
QUESTIONS = ["helpful", "correct", "polite"]
DASHBOARD = json.loads((ROOT / "deploy/dashboard.json").read_text())


@pytest.fixture
def job(broker, tmp_path):
    """What the guide leaves running. Only its addresses and topics are changed."""
    for program in ("bash", "curl", "openssl", "prometheus"):
        need_program(program, ".ci/run shows how to install it")
    folder, topic = tmp_path, f"t{uuid.uuid4().hex[:8]}"
    own = {port: str(free_port()) for port in ("8080", "8081", "9090")}
    own |= {"localhost:9092": broker.servers, '"answers"': f'"{broker.topic(3)}"'}
    guide = re.sub("|".join(own), lambda found: own[found[0]], (ROOT / "docs/monitoring.md").read_text())
    blocks = re.findall(r"```(\w+)\n(.*?)```", guide, re.DOTALL)
    for name, text in zip(FILES, (text for kind, text in blocks if kind != "sh"), strict=True):
        (folder / name).write_text(text)
    (folder / "deploy").symlink_to(ROOT / "deploy")
    script = "".join(text for kind, text in blocks if kind == "sh")
    script = re.sub(r"^streamrasch", "python -m streamrasch", script, flags=re.MULTILINE)
    env = os.environ | {
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")]),
        "STREAMRASCH_BOOTSTRAP_SERVERS": broker.servers,
        "STREAMRASCH_TOPIC": topic,
        "no_proxy": "*",
    }
    with open(folder / "out", "w") as out:
        shell = subprocess.Popen(["bash", "-ec", script], cwd=folder, env=env, stdout=out, process_group=0)
    try:
        assert shell.wait(400) == 0
        estimates, alerts = map(json.loads, filter(None, (folder / "out").read_text().splitlines()))
        yield SimpleNamespace(
            topic=topic,
            truth=json.loads((folder / "truth.json").read_text()),
            estimates=estimates["estimates"],
            alerts=alerts["data"]["alerts"],
            prometheus=f"http://127.0.0.1:{own['9090']}/api/v1/",
        )
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)


def latest(broker, topic):
    with closing(connect(broker.settings())) as cluster:
        values = {r.key.decode(): r.value for records in read_topic(cluster, topic, False) for r in records}
    return {key: msgpack.unpackb(value) for key, value in values.items() if value}


@pytest.mark.slow
def test_the_guide(job, broker):
    """One test, or each of pytest's processes would run the guide."""
    check_that_the_estimates_find_the_worse_release(job)
    check_that_only_the_two_alerts_fire(job)
    check_that_the_dashboard_finds_data(job, broker)
    for question in QUESTIONS:
        check_the_topics(job, broker, question)


def check_that_the_estimates_find_the_worse_release(job):
    levels = list(job.truth["helpful"].values())
    rows = {row["group"]: row for row in job.estimates}
    for n, group in enumerate(["v1", "v2", "v3"]):
        assert rows[group]["mean"] == pytest.approx(mean(levels[300 * n : 300 * (n + 1)]), abs=0.2)
    assert rows["v3"]["diff_high"] < 0 < rows["v2"]["diff_high"]


def check_that_only_the_two_alerts_fire(job):
    firing = [alert["labels"] for alert in job.alerts if alert["state"] == "firing"]
    firing = [labels for labels in firing if labels.get("by") != "window"]  # At midnight there are two.
    assert {(labels["alertname"], labels["question"], labels.get("group")) for labels in firing} == {
        ("StreamraschBelowBaseline", "helpful", "v3"),
        *(("StreamraschWorkerChanged", question, None) for question in QUESTIONS),
    }


def check_the_topics(job, broker, question):
    """They fit their schemas, and blame only the judge who changed."""
    published = {}
    for message in ("posterior", "worker", "estimate"):
        published[message] = latest(broker, f"{job.topic}.{question}.{message}s")
        for fields in list(published[message].values())[:20]:
            validator_of(message, strict=True).validate(fields)
    assert published["posterior"]["a899"]["tags"]["version"] == "v3"
    assert {"all", "version=v1", "version=v2", "version=v3"} <= published["estimate"].keys()
    changes = {name: report["change"] for name, report in published["worker"].items() if report["changed_at"]}
    assert changes == {"judge-c": pytest.approx(1, abs=0.3)}


def check_that_the_dashboard_finds_data(job, broker):
    def ask(route, **parameters):
        with urlopen(f"{job.prometheus}{route}?{urlencode(parameters)}") as answer:
            return json.load(answer)["data"]

    def series_of(query, **chosen):
        for name, value in ({"question": ".*", "by": ".*", "__rate_interval": "1m"} | chosen).items():
            query = query.replace(f"${name}", value)
        return ask("query_range", query=query, start=time.time() - 60, end=time.time(), step=1)["result"]

    offered = {}
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
            offered[variable["name"]] = set(ask(f"label/{label}/values", **{"match[]": metric}))
    assert offered == {"question": set(QUESTIONS), "by": {"version", "window"}}

    with closing(connect(broker.settings())) as cluster, closing(cluster.sink()) as sink:
        sink.send(f"{job.topic}.polite", [b"k"], [b"something to reject"])
        assert sink.flush(30)
    for target in (target for panel in DASHBOARD["panels"] for target in panel["targets"]):
        found = until(lambda: series_of(target["expr"]) or time.sleep(1))  # noqa: B023
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= {
            n for s in found for n in s["metric"]
        }
        assert series_of(target["expr"], question="polite", by="version")
