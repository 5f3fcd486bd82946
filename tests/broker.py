"""Real Apache Kafka for tests, through deploy/local-kafka."""

import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import closing
from pathlib import Path

import pytest
from kafka.record.default_records import DefaultRecordBatch

from streamrasch.kafka.connection import CLIENTS, KafkaSettings
from streamrasch.kafka.ports import Unavailable
from tests.support import ROOT, need_program

MARKER_BYTES = 78  # the batch that ends a transaction


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(condition, timeout_s=30):
    """Wait until the condition gives something true, and return that."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return result


def patiently(call, *args):
    """Try a cluster's call again while it is `Unavailable`, as on a busy machine it may be."""
    deadline = time.monotonic() + 30
    while True:
        try:
            return call(*args)
        except Unavailable:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def read(source, n):
    """At least the next `n` records."""
    records = []
    until(lambda: records.extend(source.poll(0.1, 100_000)) or len(records) >= n)
    return records


class Broker:
    """One node that keeps its port and its data over a restart. `options` go to deploy/local-kafka."""

    def __init__(self, folder, *options):
        need_program("java", "install Java 17 or later (Debian: apt-get install default-jre-headless)")
        need_program("mvn", "install Maven (Debian: apt-get install maven)")
        port, self._folder = free_port(), Path(folder)
        self.servers = f"127.0.0.1:{port}"
        # A topic that appears by itself would hide a daemon that fails to create or wait for one.
        options = ("--data", folder, "--set", "auto.create.topics.enable=false", *options)
        self._command = [sys.executable, ROOT / "deploy/local-kafka", *map(str, (port, *options))]
        self._process = None

    def start(self):
        if self._process is None:
            self._process = subprocess.Popen(
                self._command, stdout=subprocess.PIPE, text=True, process_group=0
            )
            if self._process.stdout.readline() != "ready\n":
                self.kill()
                raise RuntimeError("Kafka did not start; its standard error says why")
        return self

    def stop(self):
        """A clean shutdown, after which the next start is quick."""
        self._end(lambda pid: os.kill(pid, signal.SIGTERM))

    def kill(self):
        self._end(lambda pid: os.killpg(pid, signal.SIGKILL))

    def restart(self):
        self.stop()
        self.start()

    def lose_last_markers(self, *partitions):
        """While it is stopped, cut off the marker at the end of each TOPIC-PARTITION, as if it was never written."""
        for partition in partitions:
            folder = self._folder / "log" / partition
            (segment,) = folder.glob("*.log")
            data = segment.read_bytes()
            assert DefaultRecordBatch(data[-MARKER_BYTES:]).is_control_batch
            segment.write_bytes(data[:-MARKER_BYTES])
            for derived in (*folder.glob("*index"), *folder.glob("*.snapshot")):
                derived.unlink()

    def pause(self):
        """Keep connections open and answer nothing, as a lost network does. Far quicker than a restart."""
        os.killpg(self._process.pid, signal.SIGSTOP)

    def resume(self):
        os.killpg(self._process.pid, signal.SIGCONT)

    def _end(self, send_signal):
        if self._process is not None:
            with self._process as process:
                send_signal(process.pid)
            self._process = None

    __enter__ = start

    def __exit__(self, *_):
        self.kill()

    def settings(self, client=CLIENTS[0]):
        return KafkaSettings(self.servers, client)

    def admin(self):
        """kafka-python's admin client, for a `with` statement."""
        from kafka import KafkaAdminClient

        return closing(KafkaAdminClient(bootstrap_servers=self.servers))

    def committed(self, group):
        """The group's offsets by partition, as a lag monitor sees them."""
        from kafka.errors import RetriableError

        with self.admin() as admin:
            try:
                offsets = admin.list_group_offsets(group)[group]
            except RetriableError:
                return {}
        return {place.partition: entry.offset for place, entry in offsets.items()}

    def configure(self, topic, **configs):
        from kafka.admin import ConfigResource

        configs = {key.replace("_", "."): str(value) for key, value in configs.items()}
        with self.admin() as admin:
            admin.alter_configs([ConfigResource("TOPIC", topic, configs)])

    def topic(self, partitions=1, name=None, **configs):
        """Create a topic and return its name, by default a new one. Write `cleanup_policy="compact"`."""
        configs = {"retention_ms": -1} | configs
        name = name or f"t{uuid.uuid4().hex[:12]}"
        configs = {key.replace("_", "."): str(value) for key, value in configs.items()}
        with self.admin() as admin:
            layout = {"num_partitions": partitions, "replication_factor": 1, "configs": configs}
            admin.create_topics({name: layout}, wait_for_metadata=True)
        return name


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """A broker that all tests share. A test that stops or pauses it must bring it back in a `finally`."""
    with Broker(tmp_path_factory.mktemp("kafka")) as running:
        yield running
