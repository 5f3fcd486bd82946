"""What other formats cost: replay of JSON and of integer ids, and `ingest` of nested JSON.

python -m bench.formats [SCALE [REPEATS]]

Every side is a whole process, start-up included, on the standard crowd in three partitions. The broker shares the
machine.
"""

import itertools
import json
import sys
import time

import msgpack

from bench.harness import alternate, report, standard_crowd
from bench.rig import local_rig, running
from streamrasch.kafka.ports import retry

PARTITIONS = 3
PATHS = ["--item", "task.id", "--worker", "by.id", "--label", "result[0].score"]
BASELINE = "msgpack with text ids"

names = (f"side{number}" for number in itertools.count())


def as_json(fields):
    return json.dumps(fields).encode()


def with_integer_ids(rating):
    return rating | {"item": int(rating["item"].removeprefix("item-")), "worker": int(rating["worker"][1:])}


#: Each way to write a rating, with the `--format` that reads it.
SPELLINGS = {
    BASELINE: ("msgpack", msgpack.packb),
    "msgpack with integer ids": ("msgpack", lambda rating: msgpack.packb(with_integer_ids(rating))),
    "JSON": ("json", as_json),
    "JSON with integer ids and an ISO 8601 ts": (
        "json",
        lambda rating: as_json(with_integer_ids(rating) | {"ts": "2024-01-31T10:05:30.250Z"}),
    ),
}


def ratings(n_items):
    items, workers, labels = standard_crowd(n_items)
    for item, worker, label in zip(items, workers, labels.tolist(), strict=True):
        yield {"item": item, "worker": worker, "label": label}


def replays(rig, n_items, repeats):
    def seconds(topic, format):
        name, start = next(names), time.perf_counter()
        flags = [
            "--format",
            format,
            "--no-settle",
            "--out",
            rig.folder / f"{name}.csv",
            "--log-level",
            "warning",
        ]
        with rig.streamrasch("replay", name, *flags, topic=topic) as process:
            assert process.wait() == 0
        return time.perf_counter() - start

    crowd, sides = list(ratings(n_items)), {}
    keys = [rating["item"].encode() for rating in crowd]
    for spelling, (format, write) in SPELLINGS.items():
        topic = next(names)
        rig.fill(topic, keys, list(map(write, crowd)), PARTITIONS)
        sides[spelling] = lambda topic=topic, format=format: seconds(topic, format)
    sides[BASELINE]()  # compiles the kernels, and warms the broker
    times = alternate(sides, repeats)
    baseline = times.pop(BASELINE)
    for spelling, ours in times.items():
        report(f"`replay` of {len(crowd):,} ratings as {spelling}, beside {BASELINE}", ours, baseline, "s")


def as_a_tool_would(number, rating):
    return {
        "id": number,
        "event": "annotation.created",
        "task": {"id": rating["item"], "project": 12, "data": {"image": f"images/{rating['item']}.jpg"}},
        "by": {"id": rating["worker"], "role": "annotator"},
        "result": [{"name": "quality", "score": rating["label"]}],
        "lead_time": 4.25,
    }


def bridging(rig, n_items, repeats):
    values, source = [as_json(as_a_tool_would(*pair)) for pair in enumerate(ratings(n_items))], next(names)
    rig.fill(source, [b"%d" % number for number in range(len(values))], values, PARTITIONS)

    def rate(side):
        """Records a second, until the last of them is on the new topic."""
        out = next(names)
        retry(lambda: rig.cluster.create_topic(out, PARTITIONS, False))
        start = time.perf_counter()
        with side(out) as process:
            while sum(rig.end_offsets(out).values()) < len(values):
                assert not process.poll()
                time.sleep(0.1)
            return len(values) / (time.perf_counter() - start)

    def ours(out):
        where = ["--bootstrap-servers", rig.servers, "--from-topic", source, "--topic", out]
        return running("-m", "streamrasch", "ingest", *where, *PATHS, "--log-level", "warning")

    def plain(out):
        return running("-m", "bench.kafka_peers", "convert", rig.servers, source, len(values), out)

    rates = alternate({"ours": lambda: rate(ours), "plain": lambda: rate(plain)}, repeats)
    work = f"`ingest` of {len(values):,} nested JSON records, beside a plain kafka-python loop"
    report(work, rates["ours"], rates["plain"], "records/s")


def main(scale=1.0, repeats=3):
    with local_rig() as rig:
        replays(rig, int(200_000 * scale), repeats)
        bridging(rig, int(80_000 * scale), max(repeats - 1, 1))  # less, since the plain loop is slow


if __name__ == "__main__":
    main(*(kind(text) for kind, text in zip((float, int), sys.argv[1:], strict=False)))
