"""Fill numba's cache for the image and the tests, by putting a small job through each model."""

import sys

import numpy as np
from numba.core.dispatcher import Dispatcher

from streamrasch.core.events import Event, Events, Op
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine, warm_up
from streamrasch.kafka.batch import Records, hash_keys, split_batches
from streamrasch.messages.codec import encode_events
from streamrasch.messages.decoder import Decoder
from streamrasch.model import MODELS
from streamrasch.stats.simulate import simulate_crowd
from streamrasch.web import search


def small_job(scale):
    """Every kind of event, as it comes out of the decoder."""
    crowd = simulate_crowd(scale.size, n_items=300)
    ratings = zip(crowd.item.tolist(), crowd.worker.tolist(), crowd.answer.tolist(), strict=True)
    events = [Event(Op.RATE, str(item), str(worker), answer, 1) for item, worker, answer in ratings]
    events += [Event(Op.RATE, "busy", str(worker), 0, 1) for worker in range(300)]
    events += [Event(op, "1", "1", 0, 2) for op in Op]
    messages = zip(*encode_events(Events.of(events), scale, "msgpack"), strict=True)
    records = Records.of([(0, offset, 0, key, value) for offset, (key, value) in enumerate(messages)])
    return Decoder(scale).decode(records, now_ms=0).events


def exercise(engine, events):
    engine.apply(events)
    engine.settle()
    engine.item_feed.pop_due()
    engine.worker_feed.pop_due()
    engine.worker_groups()
    engine.explain("2")
    engine.worker_votes("1").rank()
    engine.next_items(1, "2")
    search.match(engine.item_feed.catalog().ids, "2")
    engine.exchange.set_outside(*engine.exchange.own_rows(everything=True))
    engine.settle()
    engine.item_feed.pop_due()
    engine.freeze(2)
    Engine.restore(engine.snapshot()).apply(events)


def kernels():
    """The entry points that have been imported. Helpers are compiled into them."""
    for name, module in list(sys.modules.items()):
        if name.startswith("streamrasch."):
            for value in vars(module).values():
                if isinstance(value, Dispatcher):
                    yield value


def main():
    warm_up()
    scale = Scale("1..5")
    events = small_job(scale)
    for model in MODELS:
        exercise(Engine(scale, model), events)
    data, numbers = np.frombuffer(b"", np.uint8), np.zeros((0, 0), np.int64)
    split_batches(data, numbers, numbers)
    hash_keys(data, numbers.ravel(), numbers.ravel())

    for kernel in set(kernels()):
        if not kernel.signatures:
            print(f"{kernel.__name__} was never called, so it will be compiled on first use")


if __name__ == "__main__":
    main()
