"""Topics that are set up wrongly, and accounts that lack a permission, on Apache Kafka."""

import json
import subprocess
import sys
import uuid
from contextlib import closing
from urllib.request import urlopen

import pytest
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from streamrasch import web
from streamrasch.core.errors import StreamraschError
from streamrasch.kafka import retention
from streamrasch.kafka.connection import CLIENTS, KafkaSettings, connect
from streamrasch.messages.producer import send_events
from tests.broker import Broker, free_port, patiently, read, until
from tests.daemon.in_process import replayed, run_until_it_fails, running
from tests.daemon.site import Site
from tests.daemon.support import SCALE, crowd, events_of, latest
from tests.daemon.test_docs import program
from tests.support import read_rows, streamrasch

EVENTS = crowd(20)
OUTPUTS = ("posteriors", "workers", "rejects")
PASSWORD = "correct-horse-battery"


class Guarded(Broker):
    """It enforces ACLs on the account `ada`, and creates topics on request, as most clusters do."""

    def __init__(self, folder):
        self._port = free_port()
        login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_ada="{PASSWORD}";'
        settings = {
            "auto.create.topics.enable": "true",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": login,
            "log.cleaner.backoff.ms": 100,
        }
        options = [f"--set={key}={value}" for key, value in settings.items()]
        super().__init__(folder, *options, "--listener", "SASL_PLAINTEXT", self._port)

    def ada(self, client=CLIENTS[0]):
        login = {"protocol": "SASL_PLAINTEXT", "username": "ada", "password": PASSWORD}
        return KafkaSettings(f"127.0.0.1:{self._port}", client, **login)

    def grant(self, operations, *names, kind="TOPIC", permission="ALLOW"):
        acls = [
            ACL(
                "User:ada",
                "*",
                ACLOperation[operation],
                ACLPermissionType[permission],
                ResourcePattern(ResourceType[kind], name),
            )
            for operation in operations.split()
            for name in names
        ]
        with self.admin() as admin:
            assert not admin.create_acls(acls)["failed"]
            until(lambda: all(admin.describe_acls(acl)[0] for acl in acls))


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Guarded(tmp_path_factory.mktemp("guarded")) as broker:
        yield broker


@pytest.fixture
def site(guarded, compiled, tmp_path):
    with closing(Site(guarded, tmp_path, 1)) as site:
        site.outputs = [f"{site.topic}.{name}" for name in OUTPUTS]
        site.group_topics = [f"{site.topic}.g.{name}" for name in ("shared", "strays")]
        yield site


def configs(site, topic):
    return patiently(site.cluster.inspect, topic).configs


def compact(site, topic):
    """Kafka compacts only closed segments, and closes one only when it is written to."""
    site.broker.configure(topic, cleanup_policy="compact", max_compaction_lag_ms=50)
    with (
        closing(patiently(site.cluster.sink)) as sink,
        closing(patiently(site.cluster.source, topic)) as source,
    ):

        def has_gaps():
            sink.send(topic, [b"filler"], [b""])
            assert sink.flush(30)
            source.assign({0: 0})
            return [record.offset for record in read(source, 20)][:20] != list(range(20))

        until(has_gaps)


class TestSettings:
    def test_faults_reach_the_page_and_the_metrics_until_they_are_mended(self, site):
        site.broker.configure(site.topic, retention_ms=604_800_000)
        posteriors = site.broker.topic(name=site.outputs[0], retention_ms=604_800_000)
        workers = site.broker.topic(name=site.outputs[1], cleanup_policy="compact")
        site.send(EVENTS)
        with (
            running(
                site.broker.settings(), site.state, site.topic, inspect_every_s=0.1, target=0.3
            ) as daemon,
            web.serve({"": daemon.status}, ("127.0.0.1", 0), None) as url,
        ):
            daemon.has_read(len(EVENTS))
            with urlopen(url + "api/status") as status, urlopen(url + "metrics") as metrics:
                warnings, metrics = json.load(status)["warnings"], metrics.read().decode()
            assert warnings.keys() == {"ratings_expire", "outputs_not_compacted", "no_compaction_deadline"}
            assert all(f'streamrasch_warnings{{kind="{kind}"}} 1' in metrics for kind in warnings)
            assert f"{posteriors} has cleanup.policy=delete" in warnings["outputs_not_compacted"]
            assert workers in warnings["no_compaction_deadline"]

            for warning in warnings.values():  # do as each says
                topic, _, settings = warning.partition("--alter --topic ")[2].split()
                site.broker.configure(topic, **dict(pair.split("=") for pair in settings.split(",")))
            daemon.until(lambda: not daemon.warnings)

    def test_a_group_checks_too_and_its_own_topics_have_a_deadline(self, site):
        site.broker.configure(site.topic, cleanup_policy="compact")
        site.broker.topic(name=f"{site.topic}.g.shared", retention_ms=604_800_000)
        with running(site.broker.settings(), site.state, site.topic, group="g") as daemon:
            daemon.has_read(0)
        assert daemon.warnings.keys() == {"ratings_compacted", "outputs_not_compacted"}
        assert {configs(site, topic)["max.compaction.lag.ms"] for topic in site.outputs[:2]} == {"86400000"}

    def test_the_downstream_example_creates_nothing(self, site):
        code = "import sys, time; time.sleep = lambda _: sys.exit()\n" + program("operations.md")
        command = [sys.executable, "-c", code, site.broker.servers, site.outputs[0]]
        subprocess.run(command, check=True, timeout=30)  # it ends when it first waits
        assert patiently(site.cluster.describe, site.outputs[0]) is None

    def test_the_deadline_erases_a_forgotten_item_from_a_quiet_topic(self, site):
        """Kafka's own trigger, the share of a log that is not yet compacted, is set out of reach."""
        site.send(EVENTS)
        with running(site.broker.settings(), site.state, site.topic, close_segments_every_s=0.5) as daemon:
            daemon.has_read(len(EVENTS))
            site.broker.configure(site.outputs[0], max_compaction_lag_ms=50, min_cleanable_dirty_ratio=1)
            site.send([{"op": "forget", "item": "i1"}])

            def is_erased():
                return not any(record.key == b"i1" and record.value for record in site.read("posteriors"))

            daemon.until(is_erased)

    def test_a_compacted_topic_that_has_lost_nothing_is_read(self, site):
        site.broker.configure(site.topic, cleanup_policy="compact", min_compaction_lag_ms=3_600_000)
        site.send(EVENTS)
        engine, _ = replayed(site.broker.settings(), site.state, site.topic)
        assert len(engine.item_rows()) == 20
        site.send(EVENTS)
        with running(site.broker.settings(), site.state, site.topic) as daemon:
            daemon.has_read(len(EVENTS))

    @pytest.mark.parametrize("group", [None, pytest.param("g", marks=pytest.mark.slow)])
    def test_a_state_stops_if_compaction_dropped_ratings_while_it_was_down(self, site, group):
        where = site.broker.settings(), site.state, site.topic
        site.send(EVENTS[:1])
        with running(*where, group=group) as daemon:
            daemon.has_read(1)
        site.send(EVENTS[1:])
        compact(site, site.topic)
        with pytest.raises(StreamraschError, match=r"unread records are missing.*--resume-from-earliest"):
            run_until_it_fails(*where, group=group)
        for accepts in (True, False):  # once is enough
            with running(*where, group=group, resume_from_earliest=accepts) as daemon:
                daemon.until(lambda: daemon.status.idle and len(latest(site.read("posteriors"))) == 20)

    def test_a_new_state_keeps_off_the_posteriors_once_compaction_has_dropped_ratings(self, site):
        site.send(EVENTS)
        replayed(site.broker.settings(), site.folder / "whole", site.topic, out_prefix=site.topic)
        before = site.read("posteriors")
        compact(site, site.topic)
        for start in (replayed, run_until_it_fails):  # even where there is nothing to compare with
            with pytest.raises(StreamraschError, match=r"cleanup.policy=compact.*--resume-from-earliest"):
                start(site.broker.settings(), site.state, site.topic, out_prefix=f"{site.topic}.new")
        site.broker.configure(site.topic, cleanup_policy="delete")
        for start in (replayed, run_until_it_fails):
            with pytest.raises(StreamraschError, match=r"votes there, and \d+ here"):
                start(site.broker.settings(), site.state, site.topic, out_prefix=site.topic)
        assert site.read("posteriors") == before

    @pytest.mark.slow
    def test_a_replay_keeps_off_a_file_of_labels_once_compaction_has_dropped_ratings(self, site):
        out = site.folder / "labels.csv"

        def replay(state, *flags):
            where = [*site.where, "--state", site.folder / state, "--out", out]
            return streamrasch("replay", "--levels", "1..5", *where, *flags)

        site.send([event | {"item": "@" + event["item"]} for event in EVENTS])  # CSV escapes such ids
        out.write_text("notes\nthat are no labels\n")
        assert replay("whole").returncode == replay("again").returncode == 0
        before = out.read_bytes()
        compact(site, site.topic)
        refused = replay("poorer", "--out", site.folder / "new.csv")
        assert refused.returncode == 1 and not (site.folder / "new.csv").exists()
        site.broker.configure(site.topic, cleanup_policy="delete")
        refused = replay("poorer")
        assert refused.returncode == 1 and f"results in {out} with poorer ones" in refused.stderr
        assert out.read_bytes() == before
        assert replay("poorer", "--resume-from-earliest").returncode == 0
        assert {row["n_ratings"] for row in read_rows(out)} == {"1"}

    def test_send_makes_a_topic_that_keeps_everything_and_warns_of_one_that_does_not(self, site, caplog):
        topic = uuid.uuid4().hex
        send_events(site.cluster, topic, 1, [events_of(EVENTS)], SCALE, "msgpack")
        assert [configs(site, topic)[name] for name in ("retention.ms", "retention.bytes")] == ["-1", "-1"]
        assert "expire" not in caplog.text
        site.broker.configure(site.topic, retention_bytes=10**9)
        send_events(site.cluster, site.topic, 1, [events_of(EVENTS)], SCALE, "msgpack")
        assert "retention.bytes=1000000000, so old ratings expire" in caplog.text

    def test_a_topic_is_still_made_where_the_cluster_refuses_a_setting(self, site):
        patiently(site.cluster.create_topic, site.outputs[0], 1, True, {"max.compaction.lag.ms": "0"})
        made = configs(site, site.outputs[0])
        assert made["cleanup.policy"] == "compact" and retention.late_compaction("t", made)


class TestPermissions:
    @pytest.mark.parametrize("group", [None, "g"])
    def test_the_documented_acls_are_enough_without_describe_configs(self, site, group):
        site.broker.grant("READ", site.topic)
        site.broker.grant("READ WRITE CREATE", *site.outputs, *site.group_topics)
        site.broker.grant("READ", group or f"streamrasch.{site.topic}", kind="GROUP")
        site.broker.grant("WRITE", f"{site.topic}.g.shared.0", kind="TRANSACTIONAL_ID")
        site.send(EVENTS)
        with running(site.broker.ada(), site.state, site.topic, group=group, target=0.3) as daemon:
            daemon.has_read(len(EVENTS))
        assert not daemon.warnings and len(latest(site.read("posteriors"))) == 20

    def test_a_search_for_hanging_transactions_needs_no_more_and_skips_what_it_may_not_read(self, site):
        readable, hidden, name = site.topic, site.broker.topic(), f"{site.topic}.g.shared.0"
        site.broker.grant("READ WRITE", readable)
        site.broker.grant("WRITE", hidden)
        site.broker.grant("WRITE", name, kind="TRANSACTIONAL_ID")
        with closing(connect(site.broker.ada())) as cluster, closing(patiently(cluster.sink, name)) as sink:
            for topic in (readable, hidden):
                sink.send(topic, [b"k"], [b"open"])
            until(lambda: not sink.in_flight())
            assert not patiently(cluster.hanging_transactions, [readable, hidden], [name])

    def test_a_missing_read_on_the_outputs_is_found_at_the_start(self, site):
        site.broker.grant("READ", site.topic)
        site.broker.grant("WRITE CREATE", *site.outputs)
        site.send(EVENTS)
        with running(site.broker.ada(), site.state, site.topic) as daemon:
            daemon.has_read(len(EVENTS))
        assert f"lacks the Read permission on {site.outputs[0]}" in daemon.warnings["permissions"]
        with pytest.raises(StreamraschError, match="lacks the Read permission"):
            run_until_it_fails(site.broker.ada(), site.folder / "new", site.topic)

    def test_a_group_that_could_not_see_a_second_writer_does_not_start(self, site):
        site.broker.grant("READ", site.topic)
        site.broker.grant("WRITE CREATE", *site.outputs)
        site.broker.grant("READ WRITE CREATE", *site.group_topics)
        site.broker.grant("READ", "g", kind="GROUP")
        with pytest.raises(StreamraschError, match=f"lacks the Read permission on {site.outputs[0]}"):
            run_until_it_fails(site.broker.ada(), site.state, site.topic, group="g")

    @pytest.mark.parametrize("start", [run_until_it_fails, replayed])
    def test_a_missing_write_stops_it_at_the_start(self, site, start):
        site.broker.grant("READ CREATE", site.topic, *site.outputs)
        with pytest.raises(StreamraschError, match=f"lacks the Write permission on {site.outputs[0]}"):
            start(site.broker.ada(), site.state, site.topic, out_prefix=site.topic)

    @pytest.mark.parametrize("client", CLIENTS)
    @pytest.mark.parametrize("group", [None, "g"])
    def test_a_delivery_that_is_forbidden_stops_it(self, site, client, group):
        site.broker.grant("ALL", site.topic, *site.outputs, *site.group_topics)
        site.broker.grant("WRITE", site.outputs[2], permission="DENY")
        site.broker.grant("READ", site.topic, "g", kind="GROUP")
        site.broker.grant("WRITE", f"{site.topic}.g.shared.0", kind="TRANSACTIONAL_ID")
        with (
            pytest.raises(StreamraschError, match="lacks the Write permission"),
            running(site.broker.ada(client), site.state, site.topic, group=group) as daemon,
        ):
            daemon.has_read(0)
            assert "first bad record will stop it" in daemon.warnings["permissions"]
            site.send_raw([b"k"], [b"not msgpack"])
            daemon.until(lambda: False)
