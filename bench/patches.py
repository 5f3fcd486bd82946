"""What each speed patch of kafka-python gains: `python -m bench.patches [SCALE [REPEATS]]`.

A patch should stay only if some command is at least 25% faster with it. Every side is a whole process, start-up
included, on the standard crowd. A side without a patch does that work through kafka-python's public API.
"""

import csv
import sys
from concurrent.futures import Future

from bench.harness import LEVELS, alternate, report, standard_crowd
from bench.kafka_speed import Sides
from bench.rig import TOPIC, local_rig, running
from streamrasch import cli
from streamrasch.kafka.batch import Records
from streamrasch.kafka.clients import kafka_python, patches
from streamrasch.kafka.connection import CLIENTS

READING, WRITING = "fetch_whole_batches", "send_in_batches"
WITHOUT = "--without"  # and a patch's name, or none, before the arguments of a command


def plain_records(_, fetched):
    return Records.of([(r.partition, r.offset, r.timestamp, r.key, r.value) for r in fetched])


def plain_send(producer, place, records):
    """One future serves all the records, since a partition's are confirmed in order."""
    future = Future()
    for timestamp_ms, key, value in records:
        sent = producer.send(place.topic, value, key, None, place.partition, timestamp_ms)
        sent.add_errback(future.set_exception)
    sent.add_callback(future.set_result)
    yield future, len(records)


def run_command_without(patch):
    if patch == READING:
        patches.fetch_whole_batches = lambda _: None
        kafka_python.PythonSource._split = staticmethod(plain_records)
    elif patch == WRITING:
        patches.send_in_batches, patches.never_split_batches = plain_send, lambda _: None
    cli.main()


class PatchedSides(Sides):
    """Where `Sides` takes a client, these take the patch to leave out."""

    def __init__(self, rig, n_items):
        super().__init__(rig, n_items)
        self.file = rig.folder / "ratings.csv"
        with self.file.open("w", newline="") as file:
            csv.writer(file).writerows(
                [("item", "worker", "label"), *zip(*standard_crowd(n_items), strict=True)]
            )

    def command(self, patch, *arguments):
        common = ["--levels", f"{LEVELS[0]}..{LEVELS[-1]}", "--bootstrap-servers", self.rig.servers]
        common += ["--client", CLIENTS[0], "--log-level", "error"]
        return running("-m", "bench.patches", WITHOUT, patch, *arguments, *common)

    def ours(self, command, name, patch, *flags):
        return self.command(patch, command, "--topic", TOPIC, "--state", self.rig.folder / name, *flags)

    def send(self, patch):
        return self.rate(self.command(patch, "send", self.file, "--topic", next(self.names)))


def main(scale=1.0, repeats=1):
    with local_rig() as rig:
        sides = PatchedSides(rig, int(80_000 * scale))
        sides.catch_up("none")  # compiles the kernels, and warms the broker
        for work, measure, used in (
            ("`run` catching up", sides.catch_up, (READING, WRITING)),
            ("`replay` to a file", sides.replay, (READING,)),
            ("`send`", sides.send, (WRITING,)),
        ):
            runs = {patch: lambda patch=patch, measure=measure: measure(patch) for patch in ("none", *used)}
            rates = alternate(runs, repeats)
            for patch in used:
                report(f"{work}, beside the same without {patch}", rates["none"], rates[patch], "ratings/s")


if __name__ == "__main__":
    if sys.argv[1:2] == [WITHOUT]:
        _, _, patch, *sys.argv[1:] = sys.argv
        run_command_without(patch)
    else:
        main(*(kind(text) for kind, text in zip((float, int), sys.argv[1:], strict=False)))
