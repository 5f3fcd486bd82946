"""What the Kafka benchmarks share: a local broker, a topic full of ratings, and processes that read it."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgpack

from bench.harness import LEVELS
from streamrasch.kafka.connection import KafkaSettings, connect
from streamrasch.kafka.ports import retry

ROOT = Path(__file__).parent.parent
TOPIC = "ratings"
_SENT_AT_ONCE = 50_000  # a producer queues without limit, so wait for the broker after this many


@contextmanager
def running(*command, **options):
    """Run Python with these arguments. Leaving the block sends it SIGTERM, and waits for it to end."""
    with subprocess.Popen([sys.executable, *map(str, command)], cwd=ROOT, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def local_kafka():
    """Run a broker on a free loopback port, and give its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with running("deploy/local-kafka", port, stdout=subprocess.PIPE) as broker:
        if broker.stdout.readline() != b"ready\n":
            sys.exit("Kafka did not start")
        yield f"127.0.0.1:{port}"


class Usage(NamedTuple):
    cpu_s: float
    resident_bytes: int


def usage(process):
    """The CPU time that a running process has used, and the memory that it holds. This needs Linux."""
    # The fields of proc(5) that follow the command's name, which may itself contain spaces.
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks, resident_pages = int(fields[11]), int(fields[12]), int(fields[21])
    return Usage(
        (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK"), resident_pages * os.sysconf("SC_PAGE_SIZE")
    )


class Rig:
    """A broker's address, a connection to it, and a scratch folder for state and results."""

    def __init__(self, servers, cluster, folder):
        self.servers, self.cluster, self.folder = servers, cluster, folder

    def load(self, items, workers, labels, partitions):
        """Create the ratings topic, and fill it with these ratings, keyed by item."""
        rows = zip(items, workers, labels.tolist(), strict=True)
        values = [msgpack.packb({"item": i, "worker": w, "label": label}) for i, w, label in rows]
        self.fill(TOPIC, [item.encode() for item in items], values, partitions)

    def fill(self, topic, keys, values, partitions):
        """Create a topic, and send it these records."""
        retry(lambda: self.cluster.create_topic(topic, partitions, False))
        with closing(retry(self.cluster.sink)) as sink:
            for start in range(0, len(keys), _SENT_AT_ONCE):
                part = slice(start, start + _SENT_AT_ONCE)
                sink.send(topic, keys[part], values[part])
                assert sink.flush(600)

    def end_offsets(self, topic):
        return retry(lambda: self.cluster.end_offsets(topic))

    def streamrasch(self, command, name, *flags, topic=TOPIC, **options):
        """Run a command on a ratings topic, as `running` does. Its state folder is called `name`."""
        arguments = ["--levels", f"{LEVELS[0]}..{LEVELS[-1]}", "--state", self.folder / name]
        arguments += ["--bootstrap-servers", self.servers, "--topic", topic, *flags]
        return running("-m", "streamrasch", command, *arguments, **options)


@contextmanager
def local_rig():
    """A `Rig` whose broker and folder last until the end of the block."""
    with (
        local_kafka() as servers,
        closing(connect(KafkaSettings(servers))) as cluster,
        tempfile.TemporaryDirectory() as folder,
    ):
        yield Rig(servers, cluster, Path(folder))
