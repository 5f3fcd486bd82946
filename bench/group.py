"""Four members of a group beside one daemon, on the same six partitions: CPU time and the size of state.

Each side starts on a full topic and runs until it is at rest: caught up, settled and published.
Run it as `python -m bench.group [SCALE [REPEATS]]`, where a scale of 1 is six million ratings.
"""

import re
import sys
import time
from contextlib import ExitStack, closing
from typing import NamedTuple

from confluent_kafka import Consumer, TopicPartition

from bench.harness import alternate, report, standard_crowd
from bench.rig import TOPIC, local_rig, usage
from streamrasch.job import load_engines
from streamrasch.storage.folder import StateFolder

MEMBERS, PARTITIONS = 4, 6
# A daemon is at rest once it has used less than IDLE_CPU of a core for REST_S seconds. That is longer than
# members ever wait before they send each other their counts, so a pause between two exchanges is not rest.
REST_S, IDLE_CPU = 6, 0.08  # an idle member's polling takes about 0.05


class Outcome(NamedTuple):
    cpu_s: float  # of all the daemons together
    state_mb: float  # of the daemon that has the most
    labels: dict[str, str]


def has_caught_up(rig, lag_group):
    """Whether the offsets that the daemons commit for lag monitors have reached the end of the topic."""
    ends = rig.end_offsets(TOPIC)
    with closing(Consumer({"bootstrap.servers": rig.servers, "group.id": lag_group})) as monitor:
        committed = monitor.committed([TopicPartition(TOPIC, partition) for partition in ends], timeout=30)
    return {entry.partition: entry.offset for entry in committed} == ends


def cpu_until_rest(rig, daemons, lag_group):
    """Wait until the daemons are at rest, and return the CPU seconds that they used before that."""
    samples = []
    while True:
        time.sleep(1)
        assert all(daemon.poll() is None for daemon in daemons), "a daemon has ended"
        samples.append(sum(usage(daemon).cpu_s for daemon in daemons))
        if len(samples) > REST_S:
            before, now = samples[-1 - REST_S], samples[-1]
            if now - before < IDLE_CPU * REST_S * len(daemons) and has_caught_up(rig, lag_group):
                return before


def partitions_held(log):
    """The partitions that a member last said that it covers."""
    latest = re.findall(r"covering partitions (.*)", log.read_text())[-1]
    return [int(number) for number in re.findall(r"\d+", latest)]


def checkpoint_bytes(folder):
    """The size of the newest checkpoint in a state folder."""
    return (folder.path / folder.names()[-1]).stat().st_size


def measure(rig, name, as_group):
    """Run one daemon, or a group, from an empty state folder until it is at rest."""
    flags = ["--checkpoint-every", "5s", "--out-prefix", name, *(["--group", name] if as_group else [])]
    logs = [rig.folder / f"{name}-{number}.log" for number in range(MEMBERS if as_group else 1)]
    state = StateFolder(rig.folder / name)
    try:
        with ExitStack() as stack:
            files = [stack.enter_context(log.open("w")) for log in logs]
            daemons = [stack.enter_context(rig.streamrasch("run", name, *flags, stderr=f)) for f in files]
            cpu_s = cpu_until_rest(rig, daemons, name if as_group else f"streamrasch.{name}")
            # Look now, because members take over each other's partitions as they stop.
            held = [list(map(state.partition, partitions_held(log))) if as_group else [state] for log in logs]
        assert all(daemon.returncode == 0 for daemon in daemons), "a daemon failed while it stopped"
        assert not any("could not stop in good time" in log.read_text() for log in logs)
    except AssertionError:
        print(*(log.read_text() for log in logs), sep="\n", file=sys.stderr)
        raise
    tables = [engine.item_table() for engine in load_engines(state.path)]
    labels = {item: label for t in tables for item, label in zip(t["item"], t["label"], strict=True)}
    return Outcome(cpu_s, max(sum(map(checkpoint_bytes, folders)) for folders in held) / 1e6, labels)


def main(scale=1.0, repeats=3):
    # A small run has fewer workers as well as fewer items, so that each worker gives as many ratings.
    items, workers, labels = standard_crowd(int(1_200_000 * scale), max(int(2_000 * scale), 20))
    names = (f"run{number}" for number in range(2 * repeats))
    with local_rig() as rig:
        rig.load(items, workers, labels, PARTITIONS)
        measure(rig, "warm-up", as_group=False)  # so that neither side pays for compiling the kernels
        sides = {
            "single": lambda: measure(rig, next(names), as_group=False),
            "group": lambda: measure(rig, next(names), as_group=True),
        }
        single, group = alternate(sides, repeats).values()

    work = f"{MEMBERS} members beside one daemon, {len(items):,} ratings"
    report(f"{work}, CPU time in all", [x.cpu_s for x in group], [x.cpu_s for x in single], "s")
    report(
        f"{work}, the largest member's state", [x.state_mb for x in group], [x.state_mb for x in single], "MB"
    )
    same = sum(label == group[-1].labels[item] for item, label in single[-1].labels.items())
    print(f"{work}: {same / len(single[-1].labels):.2%} of labels agree")


if __name__ == "__main__":
    main(*(kind(value) for kind, value in zip((float, int), sys.argv[1:], strict=False)))
