"""The command line against a real broker."""

import signal
import subprocess
import threading
import time
from contextlib import closing, contextmanager

import msgpack

from streamrasch.core.errors import InputError
from streamrasch.job import load_engines
from streamrasch.kafka.connection import connect
from streamrasch.kafka.ports import DeliveryFailed
from tests.broker import patiently
from tests.daemon.support import column, encode, wait_for
from tests.support import COMMAND, ROOT, read_rows, shared


class Site:
    """One ratings topic, the daemons on it, and their state folder."""

    def __init__(self, broker, folder, partitions):
        self.broker, self.folder, self.state = broker, folder, folder / "state"
        self.topic = broker.topic(partitions)
        self.cluster = connect(broker.settings())
        self.where = ["--bootstrap-servers", broker.servers, "--topic", self.topic]
        self.processes = []
        self._sending = threading.Lock()  # a test may send while `trickling` does
        self._sink = patiently(self.cluster.sink)

    def send(self, events):
        self.send_raw(*encode(events))

    def send_raw(self, keys, values):
        while True:
            try:
                with self._sending:
                    self._sink.send(self.topic, keys, values)
                    return wait_for(lambda: self._sink.flush(1))
            except DeliveryFailed:  # a repeat is harmless
                self._sink.close()
                self._sink = patiently(self.cluster.sink)

    @contextmanager
    def trickling(self, events, seconds):
        """Send all along, over about this long. What is left at the end goes at once."""
        done, step = threading.Event(), max(round(len(events) / seconds / 20), 1)

        def trickle():
            for start in range(0, len(events), step):
                if done.wait(0.05):
                    return self.send(events[start:])
                self.send(events[start : start + step])

        thread = threading.Thread(target=trickle)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def run(self, *flags, levels="1..5", every="300ms"):
        log = self.folder / f"daemon-{len(self.processes)}.log"
        flags = ["--levels", levels, "--state", self.state, "--checkpoint-every", every, *flags]
        with open(log, "w") as stderr:
            process = subprocess.Popen(
                [*COMMAND, "run", *self.where, *map(str, flags)], stderr=stderr, cwd=ROOT
            )
        process.log = log.read_text
        self.processes.append(process)
        return process

    def read(self, suffix):
        """An output topic's committed records."""
        topic = f"{self.topic}.{suffix}"
        if not patiently(self.cluster.describe, topic):
            return []
        ends, records = patiently(self.cluster.end_offsets, topic), []
        with closing(patiently(self.cluster.source, topic)) as source:
            source.assign(patiently(self.cluster.start_offsets, topic))

            def at_end():
                while batch := source.poll(0.05, 100_000):
                    records.extend(batch)
                    if all(source.positions()[p] >= end for p, end in ends.items()):
                        break
                return all(source.positions()[p] >= end for p, end in ends.items())

            wait_for(at_end)
        return records

    def rejects(self):
        return [msgpack.unpackb(record.value) for record in self.read("rejects")]

    def engines(self):
        try:
            return load_engines(self.state)
        except InputError:
            return []

    def at_rest(self, counts, seconds=120):
        """Wait for a checkpoint that has these counts, is settled, and has nothing left to publish."""

        def rested():
            time.sleep(0.2)
            engines = self.engines()
            still = all(engine.settled and not engine.item_feed.n_pending for engine in engines)
            return still and column(engines, "n_ratings") == counts and engines

        return wait_for(rested, seconds)

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
            print(process.log())  # shown if the test failed
        self._sink.close()
        self.cluster.close()


def terminate(process):
    process.send_signal(signal.SIGTERM)
    assert process.wait(10) == 0
    assert "could not stop in good time" not in process.log()


def real_set(name):
    """The ratings, and the truth by item."""
    truth = {row["item"]: row["label"] for row in read_rows(shared(f"data/{name}/truth.csv"))}
    return read_rows(shared(f"data/{name}/ratings.csv")), truth
