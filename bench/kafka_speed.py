"""The daemon and replay on a real broker, beside bare loops and Quix Streams.

Every side is a whole process, start-up included, on the standard crowd in three partitions. The broker shares the
machine.
"""

import itertools
import sys
import time
from importlib.util import find_spec

import msgpack
import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition

from bench.harness import alternate, report, spread, standard_crowd
from bench.rig import TOPIC, local_rig, running, usage
from streamrasch.kafka.connection import CLIENTS
from streamrasch.kafka.ports import retry

PARTITIONS = 3
QUIET_S = 3  # once nothing has been published for this long, the daemon is taken to have finished
RATE = 1000  # the ratings sent each second while latency is measured
PER_ITEM = 5


class Sides:
    """The programs that are compared. It fills the rig's topic, and each method then measures one of them."""

    def __init__(self, rig, n_items):
        items, workers, labels = standard_crowd(n_items)
        rig.load(items, workers, labels, PARTITIONS)
        self.rig, self.n_items, self.n_ratings = rig, n_items, len(items)
        self.names = (f"side{number}" for number in itertools.count())

    def ours(self, command, name, client, *flags):
        return self.rig.streamrasch(command, name, "--client", client, "--log-level", "warning", *flags)

    def peer(self, which, *arguments):
        return running("-m", "bench.kafka_peers", which, self.rig.servers, TOPIC, *arguments)

    def published(self, topic):
        exists = retry(lambda: self.rig.cluster.describe(topic))
        return sum(self.rig.end_offsets(topic).values()) if exists else 0

    def rate(self, side):
        """Ratings a second, for a process that ends by itself."""
        start = time.perf_counter()
        with side as process:
            assert process.wait() == 0
            return self.n_ratings / (time.perf_counter() - start)

    def bare(self):
        return self.rate(self.peer("consume", self.n_ratings))

    def quix(self):
        name = next(self.names)
        return self.rate(self.peer("quix", self.n_ratings, name, self.rig.folder / name))

    def replay(self, client):
        name = next(self.names)
        return self.rate(
            self.ours("replay", name, client, "--no-settle", "--out", self.rig.folder / f"{name}.csv")
        )

    def catch_up(self, client):
        """Ratings a second until the last posterior is published, settling included."""
        name, start = next(self.names), time.perf_counter()
        with self.ours("run", name, client, "--out-prefix", name) as daemon:
            return self.n_ratings / (self.last_posterior(daemon, name) - start)

    def last_posterior(self, daemon, name):
        """Wait until the daemon has stopped publishing, and return the time of its last posterior."""
        count, changed_at = 0, time.perf_counter()
        while count < self.n_items or time.perf_counter() - changed_at < QUIET_S:
            assert daemon.poll() is None
            time.sleep(0.1)
            if (now := self.published(f"{name}.posteriors")) != count:
                count, changed_at = now, time.perf_counter()
        return changed_at

    def latency_ms(self, out, seconds):
        """The 99th percentile, from sending a rating to reading the first message that counts it."""
        producer = Producer({"bootstrap.servers": self.rig.servers, "partitioner": "murmur2", "linger.ms": 0})
        prefix, random = next(self.names), np.random.default_rng(0)
        consumer = Consumer(
            {"bootstrap.servers": self.rig.servers, "group.id": prefix, "enable.auto.commit": False}
        )
        ends = self.rig.end_offsets(out)
        consumer.assign([TopicPartition(out, partition, end) for partition, end in ends.items()])
        warm_up, total = 3 * RATE, (3 + seconds) * RATE
        unanswered, delays = {}, []
        start, sent = time.perf_counter(), 0
        while len(delays) < total - warm_up:
            assert time.perf_counter() - start < seconds + 120, "some ratings were never answered"
            while sent < min((time.perf_counter() - start) * RATE, total):
                # A hundred items are open at a time, and each gets its ratings a tenth of a second apart.
                item, count = sent // (100 * PER_ITEM) * 100 + sent % 100, sent // 100 % PER_ITEM + 1
                label = int(np.clip(round(item % 7 + random.normal()), 0, 6))
                rating = {
                    "item": f"{prefix}-{item}",
                    "worker": f"w{(item + 400 * count) % 2000}",
                    "label": label,
                }
                if sent >= warm_up:
                    unanswered.setdefault(rating["item"], []).append((count, time.perf_counter()))
                producer.produce(TOPIC, msgpack.packb(rating | {"n_ratings": count}), rating["item"])
                sent += 1
            producer.poll(0)
            if (message := consumer.poll(0.001)) is not None:
                fields = msgpack.unpackb(message.value())
                waiting = unanswered.get(fields["item"])
                while waiting and waiting[0][0] <= fields["n_ratings"]:
                    delays.append(time.perf_counter() - waiting.pop(0)[1])
        consumer.close()
        return np.percentile(delays, 99) * 1000

    def live(self, seconds):
        """A daemon that holds the whole crowd: its latency, and then its cost while idle."""
        name = next(self.names)
        with self.ours("run", name, CLIENTS[0], "--out-prefix", name) as daemon:
            self.last_posterior(daemon, name)
            latency_ms = self.latency_ms(f"{name}.posteriors", seconds)
            self.last_posterior(daemon, name)
            time.sleep(seconds / 2)  # let it write its last checkpoint, which is not idle work
            before = usage(daemon)
            time.sleep(seconds)
            after = usage(daemon)
        idle_percent = 100 * (after.cpu_s - before.cpu_s) / seconds
        return latency_ms, idle_percent, (after.resident_bytes - before.resident_bytes) / 1024

    def echo(self, seconds):
        """The latency of a bare loop that only copies each rating to another topic."""
        name = next(self.names)
        retry(lambda: self.rig.cluster.create_topic(name, PARTITIONS, True))
        with self.peer("echo", name):
            return self.latency_ms(name, seconds)


def throughput(sides, repeats):
    runs = {"bare": sides.bare}
    for client in CLIENTS:
        runs[f"`run` catching up, with {client}"] = lambda client=client: sides.catch_up(client)
        runs[f"`replay` to a file before settling, with {client}"] = lambda client=client: sides.replay(
            client
        )
    rates = alternate(runs, repeats)
    bare = rates.pop("bare")
    for work, ours in rates.items():
        report(f"{work}, beside the bare kafka-python loop", ours, bare, "ratings/s")
    if find_spec("quixstreams"):  # once, since it takes minutes
        ours = rates[f"`run` catching up, with {CLIENTS[0]}"]
        report("`run` catching up, beside a keyed count in Quix Streams", ours, [sides.quix()], "ratings/s")
    else:
        print("Quix Streams is not installed: it is in the bench extra")


def latency(sides, seconds, repeats):
    figures = alternate({"ours": lambda: sides.live(seconds), "bare": lambda: sides.echo(seconds)}, repeats)
    ours, idle_cpu, idle_growth = zip(*figures["ours"], strict=True)
    report("Rating to posterior, p99, beside a bare consume-and-produce loop", ours, figures["bare"], "ms")
    print(f"  it adds {np.median(ours) - np.median(figures['bare']):.1f} ms")
    print(f"Idle for {seconds} s: {spread(idle_cpu, '% of a core')}, growing by {spread(idle_growth, 'KiB')}")


def main(scale=1.0, repeats=3):
    with local_rig() as rig:
        sides = Sides(rig, int(200_000 * scale))
        sides.catch_up(CLIENTS[0])  # compiles the kernels, and warms the broker
        throughput(sides, repeats)
        latency(sides, max(round(15 * scale), 2), repeats)  # last, since it adds to the topic


if __name__ == "__main__":
    main(*(kind(text) for kind, text in zip((float, int), sys.argv[1:], strict=False)))
