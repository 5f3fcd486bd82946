"""Jobs whose raters share a bias, for the tests of this folder. An item's id is its number."""

import functools

import numpy as np

from bench.crowds.experiments import fit
from bench.crowds.recipes import rounded
from streamrasch.core.descriptions import Description, Descriptions, clean_tags
from streamrasch.core.events import Event, Events, Op, parse_sample
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine

TRUTH = np.random.default_rng(1).choice(5, 500, p=[0.3, 0.3, 0.25, 0.14, 0.01])
LENIENT = rounded(TRUTH, noise=0.7, shift=0.6)
IN_ORDER = LENIENT.take(np.argsort(LENIENT.item, kind="stable"))


@functools.cache
def _fitted(model):
    return fit(LENIENT, model)


def job(model="robust"):
    return Engine.restore(_fitted(model).snapshot())


def give(engine, items, sample="random", truth=TRUTH, settle=True):
    samples = [sample] * len(items) if isinstance(sample, str) else sample
    gold = zip(items, map(parse_sample, samples), strict=True)
    engine.apply(Events.of([Event(Op.GOLD, str(i), answer=truth[int(i)], sample=s) for i, s in gold]))
    if settle:
        engine.settle()
    return engine


def tagged(engine, first=0, **tags):
    """Each tag has a value for each item, from `first` on."""
    sets = [dict(zip(tags, map(str, values), strict=True)) for values in zip(*tags.values(), strict=True)]
    descriptions = Descriptions.of([Description(clean_tags(own)) for own in sets])
    engine.apply(Events.describing(Ids.of(list(map(str, range(first, first + len(sets))))), descriptions))
    return engine


def drawn(n, seed=0):
    return np.random.default_rng(seed).choice(len(TRUTH), n, replace=False)


def engine_of(data, levels=None, model="robust"):
    engine = Engine(Scale(levels or range(data.n_levels)), model)
    engine.apply(data.events())
    engine.settle()
    return engine


def partitions():
    return [engine_of(LENIENT.take(LENIENT.item % 2 == half)) for half in (0, 1)]


def freeze_all(engine, **how):
    engine.item_feed.pop_all()
    assert engine.freeze(2**60, **how)
    return engine


def half_frozen(model="robust"):
    """The items from 250 on are in memory."""
    engine = freeze_all(engine_of(LENIENT.take(LENIENT.item < 250), model=model))
    engine.apply(LENIENT.take(LENIENT.item >= 250).events())
    engine.settle()
    return engine
