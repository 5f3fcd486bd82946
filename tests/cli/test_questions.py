"""`run` and `replay` with a section of the config file for each question, on real Kafka."""

import json
import subprocess
import urllib.error
from contextlib import closing

import pytest

from streamrasch.daemon.status import Status
from streamrasch.job import Job
from streamrasch.labeler import Labeler
from tests.broker import free_port
from tests.daemon.site import Site, terminate
from tests.daemon.support import column, counts, crowd, latest, wait_for
from tests.support import COMMAND, ROOT, read_rows, streamrasch
from tests.web import site as web

SECTIONS = '[questions.tone]\nlevels = "1..5"\n[questions."is safe"]\nlevels = ["no", "yes"]\n'
RATINGS = {
    "tone": crowd(200),
    "is safe": [event | {"label": "yes" if event["label"] > 2 else "no"} for event in crowd(120, seed=1)],
}
LEVELS = {"tone": ["1", "2", "3", "4", "5"], "is safe": ["no", "yes"]}


class Questions(Site):
    """`send` makes a topic for each question, and `start` serves them all."""

    def __init__(self, broker, folder):
        super().__init__(broker, folder, 1)
        (folder / "job.toml").write_text(f'checkpoint_every = "300ms"\n{SECTIONS}')
        self.where += ["--config", folder / "job.toml"]
        rows = [event | {"q": name} for name, events in RATINGS.items() for event in events]
        (folder / "ratings.jsonl").write_text("\n".join(map(json.dumps, rows)))
        sent = streamrasch(
            "send", folder / "ratings.jsonl", "--question", "q", "--partitions", 2, *self.where
        )
        topics = [
            line.rpartition(" ")[2][:-1] for line in sent.stderr.splitlines() if line.startswith("Sent")
        ]
        self.suffixes = {name: topic.partition(".")[2] for name, topic in zip(RATINGS, topics, strict=True)}

    def start(self, *flags):
        log = self.folder / f"daemon-{len(self.processes)}.log"
        with open(log, "w") as stderr:
            arguments = map(str, ["run", *self.where, "--state", self.state, *flags])
            self.processes.append(
                process := subprocess.Popen([*COMMAND, *arguments], stderr=stderr, cwd=ROOT)
            )
        process.log = log.read_text
        return process

    def published(self, name):
        return latest(self.read(f"{self.suffixes[name]}.posteriors"))

    def until_published(self, name, events):
        def is_there():
            assert any(process.poll() is None for process in self.processes)
            return {item: found["n_ratings"] for item, found in self.published(name).items()} == counts(
                events
            )

        wait_for(is_there, 240)


@pytest.fixture
def site(broker, tmp_path):
    with closing(Questions(broker, tmp_path)) as site:
        yield site


def client(port):
    """Once the daemon answers."""

    def is_ready():
        try:
            return page.fetch("readyz")[0] == 200
        except urllib.error.URLError:
            return False

    page = web.Site(Status(), f"http://127.0.0.1:{port}/", "sesame")
    wait_for(is_ready, 240)
    return page


def test_one_daemon_serves_each_question_on_its_own_scale(site):
    gold, port = site.folder / "gold.csv", free_port()
    gold.write_text("question,item,label\ntone,i1,5\nis safe,i2,no\n")
    daemon = site.start("--http", port, "--http-write", "--http-token", "sesame", "--gold", gold)
    for name, events in RATINGS.items():
        site.until_published(name, events)
        published = site.published(name)
        assert list(map(str, published["i0"]["levels"])) == LEVELS[name]
        assert [item for item in published if published[item]["status"] == "gold"] == [
            "i1" if name == "tone" else "i2"
        ]

    page, rating = client(port), {"item": "new", "worker": "w1", "label": "yes"}
    headers, body = page.headers | {"Content-Type": "application/json"}, json.dumps(rating).encode()
    assert [page.fetch("api/events", headers, "POST", body, question=name)[0] for name in RATINGS] == [
        400,
        200,
    ]
    site.until_published("is safe", [*RATINGS["is safe"], rating])
    terminate(daemon)
    assert f"tone: saved the state in {site.state / 'question-tone'}" in daemon.log()

    assert streamrasch("export", "--state", site.state, "--out", site.folder / "all.csv").returncode == 0
    assert [row["question"] for row in read_rows(site.folder / "all.csv")] == ["is safe"] * 121 + [
        "tone"
    ] * 200


def test_if_one_question_fails_all_stop(site):
    Labeler("1..3").save(site.state / "question-tone")
    daemon = site.start()
    assert daemon.wait(120) == 2
    assert "the question 'tone'" in daemon.log() and "--levels" in daemon.log()


def test_a_daemon_goes_on_from_the_questions_that_label_saved(site):
    flags = ["--question", "q", "--config", site.folder / "job.toml", "--state", site.state]
    earlier = [{"item": "early", "worker": "w1", "label": LEVELS[name][0], "q": name} for name in RATINGS]
    (site.folder / "earlier.jsonl").write_text("\n".join(map(json.dumps, earlier)))
    assert streamrasch("label", site.folder / "earlier.jsonl", *flags).returncode == 0
    site.start()
    for name, events in RATINGS.items():
        site.until_published(name, [*events, {"item": "early"}])


@pytest.mark.slow
def test_a_group_shares_every_question(site):
    ports = free_port(), free_port()
    members = [site.start("--group", site.topic, "--http", port, "--http-token", "sesame") for port in ports]
    pages = list(map(client, ports))
    for name, events in RATINGS.items():
        wait_for(
            lambda name=name: (
                sorted(p.get("status", question=name)["partitions"] for p in pages) == [[0], [1]]
            )
        )
        site.until_published(name, events)

    terminate(members[0])
    for name in RATINGS:
        wait_for(lambda name=name: pages[1].get("status", question=name)["ratings"] == len(RATINGS[name]))
    terminate(members[1])
    job = Job.load(site.state)
    assert {name: column(job[name], "n_ratings") for name in job} == {
        n: counts(e) for n, e in RATINGS.items()
    }


def test_a_replay_takes_each_question(site):
    out, flags = site.folder / "labels.csv", [*site.where, "--state", site.state]
    result = streamrasch("replay", *flags, "--out", out, "--out-prefix", f"{site.topic}.again")
    assert result.returncode == 0, result.stderr
    for name, events in RATINGS.items():
        rows = [row for row in read_rows(out) if row["question"] == name]
        assert {row["item"]: int(row["n_ratings"]) for row in rows} == counts(events)
        assert {row["label"] for row in rows} == set(LEVELS[name])
        assert latest(site.read(f"again.{site.suffixes[name]}.posteriors")).keys() == counts(events).keys()
    assert Job.load(site.state).keys() == RATINGS.keys()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", "give --levels"),
        (SECTIONS + "[questions.colour]\n", "'colour' needs a name and levels"),
        (SECTIONS + '[questions.Tone]\nlevels = "1..3"\n', "differ only by case"),
        (SECTIONS + '[questions.workers]\nlevels = "1..3"\n', "output topic"),
        (SECTIONS, "holds the state of a job with one question"),
    ],
)
def test_questions_that_cannot_be_served_are_refused(config, cause, tmp_path, run):
    (tmp_path / "job.toml").write_text(config)
    if config == SECTIONS:
        Labeler("1..5").save(tmp_path / "state")
    assert run(
        "replay",
        "--config",
        "job.toml",
        "--state",
        "state",
        "--out",
        "labels.csv",
        "--bootstrap-servers",
        f"127.0.0.1:{free_port()}",
    ).refused(cause)
