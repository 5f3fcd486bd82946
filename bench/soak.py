"""Millions of ratings through the daemon's own loop: steadiness under a horizon, the longest pause, and disk writes.

The records are generated in this process and the output is dropped, so no broker's time or memory is counted.
Decoding, encoding and checkpoints to disk are the real ones. Each part runs in a fresh process.
"""

import multiprocessing
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import msgpack
import numpy as np
import psutil

from bench.harness import LEVELS
from streamrasch.core.scale import Scale
from streamrasch.daemon.loop import Loop
from streamrasch.kafka import batch as columns
from streamrasch.kafka.batch import Records
from streamrasch.kafka.memory import MemoryCluster
from streamrasch.settings import Settings

TOPIC, N_WORKERS, PER_ITEM = "ratings", 2000, 5
START_MS = 1_700_000_000_000  # a rating's time is this plus its offset
BLOCK = 5000  # in the soak, an item's ratings all lie within one block of this many
TEMPLATE = msgpack.packb({"item": "item-0000000", "worker": "w0000", "label": 0})


class Crowd:
    """A source of ratings like the standard crowd's. `votes_at` says which vote each offset holds."""

    def __init__(self, size, votes_at):
        self.size, self.votes_at, self.position = size, votes_at, 0
        self.random = np.random.default_rng(0)
        self.noise = self.random.uniform(0.5, 1.25, N_WORKERS)
        self.end = lambda: size  # as far as the daemon may read now

    def poll(self, timeout_s, limit):
        offsets = np.arange(self.position, min(self.position + limit, self.end()))
        if not len(offsets):
            time.sleep(timeout_s)
            return Records.of([])
        item, nth = np.divmod(self.votes_at(offsets), PER_ITEM)
        scrambled = item * 2654435761 % 2**32 >> 4
        worker = (scrambled + nth * (1 + scrambled // N_WORKERS % 399)) % N_WORKERS
        answer = item % len(LEVELS) + self.random.normal(size=len(item)) * self.noise[worker]

        values = np.tile(np.frombuffer(TEMPLATE, np.uint8), (len(item), 1))
        for name, number, width in ((b"item-", item, 7), (b"\xa5w", worker, 4)):
            at = TEMPLATE.index(name) + len(name)
            values[:, at : at + width] = ord("0") + number[:, None] // 10 ** np.arange(width)[::-1] % 10
        values[:, -1] = answer.round().clip(0, len(LEVELS) - 1)
        rows = np.zeros((len(item), columns.WIDTH), np.int64)
        rows[:, columns.OFFSET], rows[:, columns.TIMESTAMP] = offsets, START_MS + offsets
        rows[:, columns.KEY_SIZE], rows[:, columns.VALUE_SIZE] = columns.NULL, len(TEMPLATE)
        rows[:, columns.VALUE_START] = np.arange(len(item)) * len(TEMPLATE)
        self.position += len(offsets)
        return Records(np.frombuffer(values.tobytes(), np.uint8), rows)

    def positions(self):
        return {0: self.position}

    def ends(self):
        return {0: self.position}

    def assign(self, *_):
        """It is read once, from its start."""

    commit = close = assign


class Drain:
    def send(self, *_, partition=None):
        """Drops the records."""

    close = send

    def in_flight(self):
        return 0

    def flush(self, timeout_s):
        return True


class Generated(MemoryCluster):
    def __init__(self, crowd):
        super().__init__()
        self.crowd = crowd
        self.create_topic(TOPIC, 1)

    def source(self, topic, group=None):
        return self.crowd if topic == TOPIC else super().source(topic, group)

    def sink(self, transactional_id=None):
        return Drain()

    def end_offsets(self, topic, committed=True):
        return {0: self.crowd.end()} if topic == TOPIC else super().end_offsets(topic, committed)


@contextmanager
def daemon(crowd, **settings):
    """Yields its status, and a function that waits for a condition."""
    stop = threading.Event()
    with tempfile.TemporaryDirectory() as folder:
        loop = Loop(Generated(crowd), Settings(Scale(LEVELS), Path(folder), TOPIC, **settings))
        thread = threading.Thread(target=loop.run, args=[stop])
        thread.start()

        def until(condition):
            while not condition():
                assert thread.is_alive()
                time.sleep(0.02)

        try:
            yield loop.status, until
        finally:
            stop.set()
            thread.join()


def resident_bytes():
    return psutil.Process().memory_info().rss


def soak(size, checkpoint_every_s=1):
    """A block of ratings arrives whenever the daemon has published the last, so it runs at its top live speed."""
    shuffle = np.random.default_rng(1).permutation(BLOCK)
    crowd = Crowd(size, lambda offsets: offsets - offsets % BLOCK + shuffle[offsets % BLOCK])
    crowd.end = lambda: 0  # until the daemon runs
    samples = []  # offset, time, frozen items, the state's bytes, resident bytes

    def next_block_once_published():
        return min(crowd.position + BLOCK * (status.posteriors >= crowd.position // PER_ITEM), size)

    def sample():
        if engine := status.engines.by_partition.get(None):
            with status.engines.lock:
                held = engine.size()
            samples.append(
                (status.records, time.monotonic(), held.frozen_items, held.bytes, resident_bytes())
            )
        return status.records >= size

    with daemon(crowd, horizon_ms=size // 50, checkpoint_every_s=checkpoint_every_s) as (status, until):
        crowd.end = next_block_once_published
        until(sample)
    offset, clock, frozen, state, resident = np.array(samples).T
    start, middle = np.searchsorted(offset, [1, size // 2])
    first = (offset[middle] - offset[start]) / (clock[middle] - clock[start])
    second = (offset[-1] - offset[middle]) / (clock[-1] - clock[middle])
    print(
        f"Soak of {size:,} ratings with a horizon: {first:,.0f} ratings/s in the first half and {second:,.0f} in "
        f"the second; ratio {second / first:.3g}; longest pause {status.longest_step_s:.3g} s"
    )
    # Memory climbs between freezes, so growth is the slope through the low after each, past the first fifth.
    counts = np.unique(frozen[(offset > size // 5) & (frozen > 0)])
    if len(counts) > 2:
        lows = [(state[frozen == count].min(), resident[frozen == count].min()) for count in counts]
        state, resident = np.polyfit(counts, lows, 1)[0]
        print(f"  {counts[-1]:,.0f} items frozen; for each, the state grew by {state:.1f} bytes", end="")
        print(f" and the process by {resident:.1f}")


def longest_pause(size):
    """The whole crowd, interleaved, waits on the topic: the daemon catches up, settles, publishes and saves."""
    crowd = Crowd(size, np.random.default_rng(1).permutation(size).take)
    with daemon(crowd) as (status, until):
        until(lambda: status.idle and status.records == size)
        idle_at = time.monotonic()
        until(lambda: status.last_checkpoint > idle_at)
        print(
            f"Longest pause of the loop over {size:,} ratings, with {status.checkpoints} checkpoints: "
            f"{status.longest_step_s:.3g} s"
        )


def disk_writes(size, seconds):
    """A daemon that holds this many ratings takes 1,000 more each second."""
    crowd = Crowd(size + 1000 * seconds, lambda offsets: offsets)
    crowd.end = lambda: size
    with daemon(crowd) as (status, until):
        until(lambda: status.idle and status.records == size)
        idle_at = time.monotonic()
        until(lambda: status.last_checkpoint > idle_at)
        start, before, n_before = time.monotonic(), psutil.Process().io_counters(), status.checkpoints
        crowd.end = lambda: min(size + int(1000 * (time.monotonic() - start)), crowd.size)
        until(lambda: status.records == crowd.size)
        written = psutil.Process().io_counters().write_chars - before.write_chars
        print(
            f"Holding {size:,} ratings, and taking 1,000 a second: {written / 1e6 / seconds:.3g} MB written a "
            f"second, in {status.checkpoints - n_before} checkpoints over {seconds} s"
        )


def _compile():
    """The first steps of a new installation compile kernels, which is no pause of the loop's making."""
    with redirect_stdout(None):
        soak(20 * BLOCK, checkpoint_every_s=0)
        longest_pause(4 * BLOCK)


def main(scale=1.0, repeats=1):
    """Each part runs once: it is long, and its figure is a worst case or a ratio within the run."""
    size = max(round(10_000_000 * scale / BLOCK), 10) * BLOCK
    writes = [disk_writes, size * 3 // 10, max(round(300 * scale), 5)]
    for part, *arguments in ([_compile], [soak, size], [longest_pause, size], writes):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            fresh.submit(part, *arguments).result()


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
