"""How right the posterior topic is while ratings keep arriving: `python -m bench.live [PART...]`.

Everything runs on a real broker, and is judged from what a consumer of the posterior topic sees. After a job's
own ratings, filler ratings keep coming, so that the topic never pauses for more than 50 ms.
"""

import argparse
import itertools
import socket
import time
import urllib.request
from contextlib import closing, contextmanager

import msgpack
import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition

from bench.crowds.datasets import SEVEN_SETS, load_dataset
from bench.crowds.experiments import predict
from bench.harness import standard_crowd
from bench.rig import ROOT, TOPIC, local_rig, running, usage
from bench.tables import add_data_option
from streamrasch.kafka.ports import retry

PLOT = ROOT / "docs" / "img" / "live.png"
PARTITIONS = 3
FILLER_RATE = 25
_names = (f"live{number}" for number in itertools.count())


class Stream:
    """A daemon, a producer that keeps a steady rate, and the labels that the posterior topic gives now."""

    def __init__(self, rig, topic, prefix, daemon, port):
        self.topic, self.prefix, self.daemon, self._port = topic, prefix, daemon, port
        self.labels, self.n_posteriors = {}, 0
        servers = {"bootstrap.servers": rig.servers}
        self._producer = Producer(servers | {"partitioner": "murmur2", "linger.ms": 2})
        self._consumer = Consumer(servers | {"group.id": prefix, "enable.auto.commit": False})
        self._posteriors = [TopicPartition(f"{prefix}.posteriors", p, 0) for p in range(PARTITIONS)]
        self._filler = (
            {"item": f"filler-{n}", "worker": f"filler-{n % 5}", "label": 1} for n in itertools.count()
        )

    def metric(self, name):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            lines = opener.open(f"http://127.0.0.1:{self._port}/metrics").read().decode().splitlines()
        except OSError:
            assert self.daemon.poll() is None
            return 0
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"streamrasch_{name}"))

    def wait_until_idle(self):
        """Meanwhile, note when the last posterior was published."""
        n_published, is_idle = 0, False
        while not is_idle:
            time.sleep(0.1)
            is_idle = self.metric("idle")
            if (n := self.metric("posteriors_total")) != n_published:
                n_published, self.published_at = n, time.perf_counter()

    def follow(self, starts=None):
        self._consumer.assign(starts or self._posteriors)

    def send(self, events, rate, each_turn=lambda sent: None):
        """Send at this many a second, and read the posteriors meanwhile."""
        start, sent = time.perf_counter(), 0
        while sent < len(events):
            due = min(int((time.perf_counter() - start) * rate) + 1, len(events))
            for event in events[sent:due]:
                self._producer.produce(self.topic, msgpack.packb(event), event["item"])
            sent = due
            self._producer.poll(0)
            self.read(0.005)
            each_turn(sent)
        self._producer.flush()

    def fill(self, seconds, each_turn=lambda sent: None, rate=FILLER_RATE):
        self.send(list(itertools.islice(self._filler, round(seconds * rate) + 1)), rate, each_turn)

    def read(self, seconds):
        for message in self._consumer.consume(100_000, seconds):
            if not (item := message.key().decode()).startswith("filler"):
                # An item that is taken to be off the scale has no label, and is scored by its likeliest level.
                self.labels[item] = np.argmax(msgpack.unpackb(message.value())["probs"])
                self.n_posteriors += 1

    def error(self, truth, items):
        return np.mean([self.labels.get(str(item)) != truth[item] for item in items])

    def close(self):
        self._consumer.close()


@contextmanager
def streaming(rig, n_levels, topic=None, *more_flags):
    """A `Stream` whose daemon has come to rest, on a new topic unless one is given."""
    name = next(_names)
    retry(lambda: rig.cluster.create_topic(topic or name, PARTITIONS, False))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--levels", f"0..{n_levels - 1}", "--state", rig.folder / name, "--http", port]
    flags += ["--bootstrap-servers", rig.servers, "--topic", topic or name, "--out-prefix", name]
    with (
        running("-m", "streamrasch", "run", *flags, *more_flags, "--log-level", "warning") as daemon,
        closing(Stream(rig, topic or name, name, daemon, port)) as stream,
    ):
        stream.wait_until_idle()
        yield stream


def events_of(items, workers, answers):
    columns = (np.asarray(column).tolist() for column in (items, workers, answers))
    return [{"item": str(i), "worker": str(w), "label": a} for i, w, a in zip(*columns, strict=True)]


def events_of_set(data):
    events = events_of(data.item, data.worker, data.answer)
    return [event | {"label": "dont_know"} if event["label"] == data.n_levels else event for event in events]


def settled_error(data, items):
    return np.mean(predict(data).probs.argmax(axis=1)[items] != data.truth[items])


def sets(rig, folder):
    """Each set at 1,000 ratings a second: the topic's error above a settled fit's, in points."""
    rows = []
    for name in SEVEN_SETS:
        data = load_dataset(folder / name).shuffled()
        items = data.scored_items()
        with streaming(rig, data.n_levels) as stream:
            stream.follow()
            stream.send(events_of_set(data), 1000)
            errors = []
            for seconds in (0.04, 2, 13):  # the first is the time that the last rating takes to come round
                stream.fill(seconds)
                errors.append(stream.error(data.truth, items))
        rows.append(100 * (np.array(errors) - settled_error(data, items)))
        print(
            f"{name}: {rows[-1][0]:+.2f} at the last rating, {rows[-1][1]:+.2f} after 2 s, {rows[-1][2]:+.2f} "
            f"after 15 s; {stream.n_posteriors / len(data.item):.2f} posteriors a rating",
            flush=True,
        )
    print("Mean: {:+.2f}, {:+.2f} and {:+.2f}".format(*np.mean(rows, axis=0)))


def gold(rig, _):
    """10,000 items are all rated one level high, and then 200 of them get gold."""
    random, n_items = np.random.default_rng(0), 10_000
    truth, items = random.integers(4, size=n_items), random.permutation(np.repeat(np.arange(n_items), 5))
    nth = np.argsort(np.argsort(items, kind="stable")) % 5
    answers = (truth[items] + 1 + random.normal(size=len(items)) * 0.35).round().clip(0, 4).astype(int)
    with streaming(rig, 5) as stream:
        stream.follow()
        stream.send(events_of(items, (items + 7 * nth) % 50, answers), 10_000)
        stream.fill(5)
        before = stream.error(truth, range(200, n_items))
        stream.send([{"op": "gold", "item": str(i), "label": int(truth[i])} for i in range(200)], 10**6)
        start = time.perf_counter()
        while (error := stream.error(truth, range(200, n_items))) > 0.02 and time.perf_counter() < start + 30:
            stream.fill(0.04)
        print(
            f"Gold: from {before:.1%} wrong to {error:.1%} in {time.perf_counter() - start:.1f} s", flush=True
        )


def large(rig, _):
    """A daemon that holds the standard crowd: its CPU at five ratings a second, and its checks at 20,000."""
    rig.load(*standard_crowd(), PARTITIONS)
    items, workers, labels = standard_crowd(240_000, seed=1)
    more = events_of([f"more-{item}" for item in items], workers, labels)
    with streaming(rig, 7, TOPIC) as stream:
        stream.send(more[:50], 5)
        before = usage(stream.daemon).cpu_s
        stream.send(more[50:350], 5)
        print(f"CPU at five ratings a second: {(usage(stream.daemon).cpu_s - before) / 60:.1%} of a core")

        ages, lags = [], []

        def look(sent):
            if sent > 20_000 * len(ages):
                ages.append(stream.metric("check_age_seconds"))
                lags.append(stream.metric("lag_records"))

        start = time.perf_counter()
        stream.send(more[350:], 20_000, look)
        print(
            f"At {len(more[350:]) / (time.perf_counter() - start):,.0f} ratings a second for a minute, every item "
            f"was checked within {max(ages):.1f} s, and the lag was at most {max(lags):,.0f}",
            flush=True,
        )


def plot(rig, folder):
    """The error on `web` over time at three rates, beside a settled fit of the ratings sent so far."""
    from matplotlib.figure import Figure

    data, rates = load_dataset(folder / "web").shuffled(), (300, 1000, 5000)
    items, n = data.scored_items(), len(data.item)
    stops = np.linspace(n // 5, n, 25).astype(int)
    # An item with no rating yet has no posterior, so each point scores only those that have one.
    rated = [np.intersect1d(items, data.item[: stop - 200]) for stop in stops]
    settled = [
        settled_error(data.take(np.arange(stop)), some) for stop, some in zip(stops, rated, strict=True)
    ]
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, rate in zip(figure.subplots(1, len(rates), sharey=True), rates, strict=True):
        seen = []
        with streaming(rig, data.n_levels) as stream:

            def look(sent, stream=stream, seen=seen):
                if len(seen) < len(stops) and sent >= stops[len(seen)]:
                    seen.append(stream.error(data.truth, rated[len(seen)]))

            stream.follow()
            stream.send(events_of_set(data), rate, look)
            after = np.arange(1, 7) * n / rate / 30
            for _ in after:
                stream.fill(after[0])
                seen.append(stream.error(data.truth, items))
        seconds = np.append(stops / rate, n / rate + after)
        reference = np.append(settled, [settled[-1]] * len(after))
        axes.plot(seconds, 100 * reference, color="#888888", linewidth=4, alpha=0.5, label="A settled fit")
        axes.plot(seconds, 100 * np.array(seen), color="#0072b2", label="The posterior topic")
        axes.axvline(n / rate, color="black", linewidth=0.6, linestyle=":")
        axes.set(title=f"{rate:,} ratings a second", xlabel="Seconds", ylim=(0, 45))
        axes.spines[["top", "right"]].set_visible(False)
        print(f"At {rate} a second, the topic is {100 * np.mean(seen - reference):+.2f} points from settled")
    figure.axes[0].set_ylabel("Wrong labels (%)")
    figure.axes[0].legend(frameon=False, loc="lower left")
    figure.savefig(PLOT, dpi=130)


PARTS = {part.__name__: part for part in (sets, gold, large, plot)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    add_data_option(parser)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    with local_rig() as rig:
        with streaming(rig, 5) as warm_up:  # so that no part pays for compiling the kernels
            warm_up.send(events_of(*standard_crowd(200, 20)[:2], [1] * 1000), 2000)
            while not warm_up.metric("worker_reports_total"):
                time.sleep(0.2)
            warm_up.wait_until_idle()
        for part in arguments.parts or PARTS:
            PARTS[part](rig, arguments.data)
