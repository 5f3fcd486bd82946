"""Live estimates on a real broker: `python -m bench.estimates [catch_up|trail] [--scale 0.05]`.

Each item has two tags, and the daemon keeps estimates by one of them, by day, and by the two crossed.
"""

import argparse
import itertools
import time
from contextlib import closing
from zlib import crc32

import msgpack
import numpy as np
from confluent_kafka import Consumer, TopicPartition

from bench.harness import LEVELS, alternate, report, standard_crowd
from bench.live import PARTITIONS, events_of, streaming
from bench.rig import local_rig, usage

FLAGS = ("--by", "version", "--by", "version,window", "--window", "1d")
RATE, PER_ITEM = 1000, 3
PROBE_EVERY = 250  # ratings
GOLD_ITEMS = 500


def description(item, version):
    return {
        "op": "describe",
        "item": item,
        "tags": {"version": version, "region": f"r{crc32(item.encode()) % 7}"},
    }


def with_descriptions(ratings):
    """One before each item's first rating."""
    seen = set()
    for rating in ratings:
        if (item := rating["item"]) not in seen:
            seen.add(item)
            yield description(item, f"v{len(seen) % 5}")
        yield rating


def load(rig, topic, events):
    keys, values = zip(*((event["item"].encode(), msgpack.packb(event)) for event in events), strict=True)
    rig.fill(topic, keys, values, PARTITIONS)


def catch_up(rig, scale):
    """The standard crowd, from the daemon's start. The estimates come after the last posterior."""
    ratings = events_of(*standard_crowd(int(200_000 * scale)))
    load(rig, "plain", ratings)
    load(rig, "tagged", with_descriptions(ratings))

    def rates(topic, *flags):
        start = time.perf_counter()
        with streaming(rig, len(LEVELS), topic, *flags) as stream:
            return len(ratings) / (np.array([stream.published_at, time.perf_counter()]) - start)

    rates("tagged", *FLAGS)  # compiles the kernels, and warms the broker
    sides = alternate({"tagged": lambda: rates("tagged", *FLAGS), "plain": lambda: rates("plain")}, 5)
    for at, end in enumerate(("the last posterior", "all is at rest")):
        figures = (np.array(side)[:, at].tolist() for side in sides.values())
        report(f"Catching up until {end}, with tags and estimates, beside neither", *figures, "ratings/s")


def trail(rig, scale):
    """A million items, and a minute of ratings on new ones. Now and then an item gets a version of its own: in turn a
    new item, and an old one chosen at random. The trail is the time until that version is on the estimates topic."""
    n_items, random = int(1_000_000 * scale), np.random.default_rng(0)
    old = events_of(*standard_crowd(n_items, per_item=PER_ITEM))
    gold = {r["item"]: {"op": "gold", "sample": "random"} | r for r in old[:GOLD_ITEMS]}
    load(rig, "large", itertools.chain(with_descriptions(old), gold.values()))
    del old
    events, old_items = [], iter(random.permutation(n_items))  # a second probe would hide an item's first
    for n in range(int(RATE * max(60 * scale, 10))):
        item = f"new-{n // PER_ITEM}"
        events += [description(item, "v0")] * (n % PER_ITEM == 0)
        events += events_of([item], [f"w{n % 2000}"], [n // PER_ITEM % len(LEVELS)])
        if n % PROBE_EVERY == 0:
            probe = item if n % (2 * PROBE_EVERY) else f"item-{next(old_items)}"
            events.append(description(probe, f"probe-{n}"))
    with streaming(rig, len(LEVELS), "large", *FLAGS) as stream:
        start, before = time.perf_counter(), usage(stream.daemon).cpu_s
        trails, latencies = delays(rig, stream, events)
        cpu = (usage(stream.daemon).cpu_s - before) / (time.perf_counter() - start)
    print(
        f"Estimates trail by {np.median(trails):.1f} s, and at most {max(trails):.1f} s. A new item's posterior "
        f"follows within {1000 * np.percentile(latencies, 99):.0f} ms (p99). The daemon takes {cpu:.0%} of a core"
    )


def delays(rig, stream, events):
    """The seconds that each probe took to reach the estimates topic, and each new item the posterior topic."""
    probes, items, trails, latencies, n_sent = {}, {}, [], [], 0
    rate = RATE * len(events) / sum("label" in event for event in events)
    with closing(Consumer({"bootstrap.servers": rig.servers, "group.id": "estimates"})) as estimates:

        def from_end(topic):
            return [TopicPartition(topic, *end) for end in rig.end_offsets(topic).items()]

        def look(sent):
            nonlocal n_sent
            now = time.perf_counter()
            for event in events[n_sent:sent]:
                if "label" in event and event["item"] not in stream.labels:
                    items.setdefault(event["item"], now)
                elif "probe" in (version := event.get("tags", {}).get("version", "")):
                    probes[f"version={version}".encode()] = now
            n_sent = max(n_sent, sent)
            latencies.extend(now - items.pop(item) for item in list(items) if item in stream.labels)
            keys = [message.key() for message in estimates.consume(1000, 0)]
            trails.extend(now - probes.pop(key) for key in keys if key in probes)

        stream.follow(from_end(f"{stream.prefix}.posteriors"))
        estimates.assign(from_end(f"{stream.prefix}.estimates"))
        stream.send(events, rate, look)
        deadline = time.perf_counter() + 60
        while probes:  # ratings go on at the same rate
            assert time.perf_counter() < deadline, "some probes never reached the estimates"
            stream.fill(0.1, lambda _: look(0), RATE)
    return trails, latencies


PARTS = {part.__name__: part for part in (catch_up, trail)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="both by default")
    parser.add_argument("--scale", type=float, default=1.0, help="times the usual number of items")
    arguments = parser.parse_args()
    with local_rig() as rig:
        for part in [arguments.part] if arguments.part else PARTS:
            PARTS[part](rig, arguments.scale)
