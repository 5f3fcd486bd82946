"""The library's front door."""

import math
import os
import secrets
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamrasch import checks, stats
from streamrasch.columns import descriptions_of, ratings_of, registrations_of
from streamrasch.core.errors import InputError, NotFound
from streamrasch.core.events import Event, Events, parse_event, parse_sample
from streamrasch.core.ids import clean_id
from streamrasch.core.scale import Level, Scale
from streamrasch.core.tables import flat
from streamrasch.core.timestamps import Time
from streamrasch.engine import Engine, Snapshot
from streamrasch.settings import Settings
from streamrasch.storage.folder import StateFolder, replace_state

Id = str | int
_MOST_WAITING = 4096


@dataclass(frozen=True, eq=False)
class Posterior:
    """What is known of one item: its row of the label table. `Labeler.posterior` returns it.

    Attributes:
        item: The item's id, as text.
        label: The most probable level, or None for an item that is off the scale or unrated.
        confidence: The probability of that level, or NaN where there is none.
        expected: The mean level under `probs`; in positions from 0, where the levels are not numbers.
        difficulty: Above 0 for an item that is harder to rate than a typical one.
        n_ratings: The votes in force that give a level.
        n_dont_know: The votes in force that say "don't know".
        status: `gold`, `off_scale`, `unrated`, `done`, `needs_expert` or `open`.
        p_off_scale: The probability that no level fits the item.
        levels: The scale, lowest first.
        probs: The probability of each of `levels`, given that one of them fits.
        finished: Whether more crowd ratings are not worth buying for the item.
        tags: Those that `Labeler.describe` gave it.

    >>> labeler = Labeler("1..3")
    >>> labeler.add("essay-4", "ann", 3)
    >>> posterior = labeler.posterior("essay-4")
    >>> posterior.label, posterior.status, len(posterior.probs)
    (3, 'open', 3)
    """

    item: str
    label: Level | None
    confidence: float
    expected: float
    difficulty: float
    n_ratings: int
    n_dont_know: int
    status: str
    p_off_scale: float
    levels: tuple[Level, ...]
    probs: np.ndarray
    finished: bool = False
    tags: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def from_message(value: bytes | str | Mapping[str, Any] | None) -> Any:
        """From a message of the posterior topic, as msgpack, as JSON or decoded. Raises `InputError`.

        The label and the levels are text, and unknown fields are ignored. A message of the model `rasch` gives a
        `Score`, and a forgotten item's tombstone gives None.
        """
        try:
            message = _decoded(value)
            if message is None or message.get("forgotten"):  # as `streamrasch tail` prints a tombstone
                return None
            kind = Score if "score" in message and "probs" not in message else Posterior
            empty = {
                f.name: math.nan for f in fields(kind) if f.type is float and message.get(f.name, 0) is None
            }
            found = msgspec.convert(message | empty, kind, dec_hook=lambda _, probs: np.array(probs, float))
            if isinstance(found, Posterior) and found.probs.shape != (len(found.levels),):
                raise ValueError("`probs` does not match `levels`")
            return found
        except (ValueError, TypeError, RecursionError, msgspec.MsgspecError) as error:
            raise InputError(f"the value is not a posterior: {error}") from None


def _decoded(value: Any) -> dict[str, Any] | None:
    if isinstance(value, str) or (isinstance(value, bytes) and value.lstrip().startswith(b"{")):
        return msgspec.json.decode(value, type=dict)
    if isinstance(value, bytes):
        return msgspec.msgpack.decode(value, type=dict)
    return msgspec.convert(value, dict | None)


@dataclass(frozen=True)
class Score:
    """What is known of one item under the model `rasch`. `Labeler.posterior` returns it.

    Attributes:
        item: The item's id, as text.
        score: Where the item lies on the latent scale, on which a typical item is 0.
        se: The standard error of the score.
        n_ratings: The votes in force that give a level.
        n_dont_know: The votes in force that say "don't know".
        finished: Whether the item has `max_ratings` votes.
        tags: Those that `Labeler.describe` gave it.

    >>> labeler = Labeler("1..5", model="rasch")
    >>> labeler.update(["good", "poor"], ["ann", "ann"], [5, 1])
    >>> labeler.posterior("good").score > labeler.posterior("poor").score
    True
    """

    item: str
    score: float
    se: float
    n_ratings: int
    n_dont_know: int
    finished: bool = False
    tags: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Vote:
    """One vote on an item, and the difference that it makes. `Labeler.explain` returns these.

    Attributes:
        worker: The worker's id, as text.
        label: Their answer: a level, or `dont_know`.
        ts: Its time, in milliseconds since 1970.
        in_force: False while the worker is banned.
        shift: The item's `expected`, or its score, less what that would be without this vote.
        support: The probability of the item's label, less what that would be without this vote.
        is_prediction: True for a classifier's prediction. Its `worker` is "prediction", and its `label` is
            its likeliest level.

    >>> labeler = Labeler("1..5")
    >>> labeler.update(["a", "a", "a"], ["ann", "bo", "cy"], [4, 4, 2])
    >>> [(vote.worker, vote.support > 0) for vote in labeler.explain("a")]
    [('ann', True), ('bo', True), ('cy', False)]
    """

    worker: str
    label: Level
    ts: int
    in_force: bool
    shift: float
    support: float
    is_prediction: bool = False


class Labeler:
    """Labels with probabilities, from ratings that arrive in any order. Threads may share one, and take turns.

    Args:
        levels: The scale, lowest first: a sequence, names with commas between them, or a range such as "1..5".
        model: `robust` and `ordinal` give each item a level, and `rasch` gives it a score.
        dont_know: More words for an answer off the scale, beside `dont_know` and its everyday spellings.
        target: The confidence at which an item is `done`.
        max_ratings: The votes after which an item is finished, however unsure it is.

    >>> labeler = Labeler(levels=["child", "teen", "adult"])
    >>> labeler.update(["photo-17"] * 3, ["w1", "w2", "w3"], ["teen", "teen", "adult"])
    >>> labeler.posterior("photo-17").label
    'teen'

    Every call that changes a label takes `ts`: seconds to nanoseconds since 1970, a datetime, or ISO 8601 text.
    Where two calls conflict, the one with the later `ts` wins; if they tie, the later call does.
    """

    _has_warned = False
    _stream: dict[str, Any] | None = None  # where the daemon stood, if the state was loaded from one
    _last_forget = ""  # a random token, which tells `save` whether a folder is from before it

    def __init__(
        self,
        levels: str | Iterable[Level],
        *,
        model: str = Settings.model,
        dont_know: Level | Iterable[Level] = (),
        target: float = Settings.target,
        max_ratings: int = Settings.max_ratings,
    ) -> None:
        self._core = Engine(Scale(levels, dont_know), model, target, max_ratings)
        self._waiting: list[Event] = []
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        """A lock can be neither pickled nor copied."""
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    @contextmanager
    def _turn(self) -> Iterator[Engine]:
        """The engine, which no other thread uses meanwhile."""
        with self._lock:
            yield self._engine

    @property
    def _engine(self) -> Engine:
        """Single events wait until someone looks: a batch gives the same state, and costs far less."""
        if self._waiting:
            self._flush()
        return self._core

    def _flush(self) -> None:
        self._core.apply_calls(Events.of(self._waiting), is_one_call=False)
        self._waiting = []

    def _send(self, **fields: Any) -> None:
        event = parse_event(fields, self._core.scale)
        with self._lock:
            self._waiting.append(event)
            if len(self._waiting) == _MOST_WAITING:
                self._flush()

    @property
    def levels(self) -> tuple[Level, ...]:
        return self._core.scale.levels

    @property
    def prediction_weight(self) -> float | None:
        """How far the latest predictions are trusted, where 1 is as given; None without any. `settle` renews it."""
        with self._turn() as engine:
            return engine.prediction_weight

    def add(self, item: Id, worker: Id, label: Level, *, ts: Time | None = None) -> None:
        """One rating. It replaces this worker's earlier one on this item."""
        self._send(item=item, worker=worker, label=label, ts=ts)

    def update(
        self, items: Iterable, workers: Iterable, labels: Iterable, *, ts: Iterable | None = None
    ) -> None:
        """Many ratings, as sequences or arrays. If one is bad, it raises, and none is taken."""
        ratings = ratings_of(items, workers, labels, ts, self._core.scale)
        with self._turn() as engine:
            engine.apply_calls(ratings, is_one_call=True)

    def register(self, items: Iterable[Id]) -> None:
        """Items that await their first rating. `next_items` offers them first; until then they have no label."""
        registrations = registrations_of(items)
        with self._turn() as engine:
            engine.apply(registrations)

    def describe(
        self,
        items: Iterable[Id],
        *,
        tags: Iterable[Mapping[str, Any] | None] | None = None,
        texts: Iterable[str | None] | None = None,
        predictions: Any = None,
        ts: Iterable | None = None,
    ) -> None:
        """Facts to group by, the text for an expert, or a classifier's probability for each level.

        Each has a value for each item, which replaces the earlier one; None removes it. An item may be described
        before or after it is rated. If one value is bad, it raises, and none is taken.

        >>> labeler = Labeler("1..3")
        >>> labeler.describe(["essay-4"], tags=[{"class": "7b"}], predictions=[[0.1, 0.2, 0.7]])
        >>> labeler.add("essay-4", "ann", 3)
        >>> labeler.posterior("essay-4").tags
        {'class': '7b'}
        """
        events = descriptions_of(items, tags, texts, predictions, ts, self._core.scale)
        with self._turn() as engine:
            engine.apply(events)

    def gold(
        self, item: Id, label: Level | None, *, ts: Time | None = None, sample: str | None = None
    ) -> None:
        """Pin an item's level. None takes that back.

        `sample` is "random" for an item drawn by chance, and "picked" for one that looked doubtful or wrong.
        A random item goes on being offered as it would without gold, since it has to stand for the others.
        """
        self._send(op="gold", item=item, label=label, ts=ts, sample=parse_sample(sample).name)

    def retract(self, item: Id, worker: Id, *, ts: Time | None = None) -> None:
        """Take back this worker's rating of this item."""
        self._send(op="retract", item=item, worker=worker, ts=ts)

    def ban(self, worker: Id, since: Time | None = None, *, ts: Time | None = None) -> None:
        """Leave out the worker's ratings from `since` on, later ones too; by default, all of them."""
        self._send(op="ban", worker=worker, since=since, ts=ts)

    def unban(self, worker: Id, *, ts: Time | None = None) -> None:
        """Bring back the ratings that a ban left out."""
        self._send(op="unban", worker=worker, ts=ts)

    def forget(self, item: Id, *, ts: Time | None = None) -> None:
        """Erase the item's ratings, its gold, its description and its registration."""
        with self._lock:
            self._send(op="forget", item=item, ts=ts)
            self._last_forget = secrets.token_hex(8)

    def settle(self) -> None:
        """Refit until the labels stop moving. It warns, once, if the crowd cannot reach the target."""
        with self._turn() as engine:
            engine.settle()
            if not self._has_warned and (warning := checks.target(engine, "target")):
                self._has_warned = True
                warnings.warn(warning, stacklevel=2)

    def posterior(self, item: Id) -> Any:
        """The item's `Posterior`, or its `Score` under `rasch`. Raises `NotFound`."""
        with self._turn() as engine:
            rows = np.array([engine.item_row(clean_id(item, "item"))])
            table = engine.item_table(rows)
            table["tags"] = engine.tags_of(rows)
        row = {name: _python_value(column[0]) for name, column in table.items()}
        if not self._core.model.has_levels:
            return Score(**row)
        row["label"] = self._declared(table["label"])[0]
        return Posterior(**row, levels=self.levels)

    def explain(self, item: Id) -> list[Vote]:
        """The item's votes, oldest first, and then its prediction. Raises `NotFound`."""
        name = clean_id(item, "item")
        with self._turn() as engine:
            table, prediction = engine.explain(name), engine.explain_prediction(name)
        table["label"] = self._declared(table["label"])
        votes = [Vote(*map(_python_value, row)) for row in zip(*table.values(), strict=True)]
        if prediction:
            label, added = (
                self._declared([prediction["label"]])[0],
                (prediction["shift"], prediction["support"]),
            )
            votes.append(Vote("prediction", label, prediction["ts"], True, *added, is_prediction=True))
        return votes

    def next_items(self, n: int, worker: Id | None = None) -> list[str]:
        """Up to `n` unfinished items where one more rating is worth most, the registered ones first.

        There are none that `worker` has rated, and none at all if they are banned.
        """
        if n < 0:
            raise InputError(f"n must not be negative, and is {n}")
        with self._turn() as engine:
            engine.item_feed.pop_all()  # the engine chooses among the items as they were last published
            return engine.next_items(n, None if worker is None else clean_id(worker, "worker"))

    def review_items(
        self, n: int, sample: str | None = None, by: stats.By = None, group: str | None = None
    ) -> dict[str, str]:
        """Up to `n` items for an expert, each with the `sample` to give to `gold`. It settles first.

        They are "random" until there is enough gold to calibrate, and then mostly "picked". `sample` asks for one
        kind. `by` is as for `estimate`: its groups with least gold come first, and `group` asks for one of them.
        """
        with self._turn() as engine:
            engine.settle()
            table = stats.review([engine], n, sample, by, None if group is None else str(group))
        return dict(zip(table["item"], table["sample"], strict=True))

    def estimate(self, by: stats.By = None, baseline: str | None = None) -> dict[str, Any]:
        """The mean level and each level's share with 95% intervals, as columns. It settles first.

        `by` names a tag, or maps items to groups. Each group gets a row, the highest mean first, and `baseline`
        adds its difference from that group. Without random gold the figures may be biased and the intervals are
        NaN. It warns of that, and of items that it left out.
        """
        with self._turn() as engine:
            engine.settle()
            table, notes = stats.estimate([engine], by)
        if notes:
            warnings.warn(" ".join(notes), stacklevel=2)
        return stats.ranked(table if baseline is None else stats.with_baseline(table, str(baseline)))

    def labels(self) -> dict[str, Any]:
        """The label table as columns, ready for `pandas.DataFrame`."""
        with self._turn() as engine:
            table = flat(engine.item_table(), self._core.scale)
        return table | {"label": self._declared(table["label"])} if self._core.model.has_levels else table

    def workers(self) -> dict[str, Any]:
        """The worker report as columns, ready for `pandas.DataFrame`."""
        with self._turn() as engine:
            return flat(engine.worker_table(), self._core.scale)

    def _declared(self, names: list[str]) -> list[Level]:
        levels = dict(zip(self._core.scale.names, self.levels, strict=True))
        return [levels.get(name, name) for name in names]

    def save(self, path: str | os.PathLike) -> None:
        """Write a state folder, as the daemon does; `streamrasch export --state` reads it too.

        A state that was loaded from a daemon keeps its offsets. Raises `InputError` for another job's folder.
        """
        with self._turn() as engine:
            settings, arrays = engine.snapshot(copy=False)
            meta = {"engine": settings, "labeler": {"last_forget": self._last_forget}}
            replace_state(
                StateFolder(path), meta | ({"stream": self._stream} if self._stream else {}), arrays
            )

    @classmethod
    def load(cls, path: str | os.PathLike) -> "Labeler":
        """From a state folder of `save` or of a single daemon."""
        folder = StateFolder(path)
        if (saved := folder.load_latest()) is None:
            hint = ": it is a group's, which `streamrasch export` reads" if folder.partitions() else ""
            raise InputError(f"{Path(path)} holds no checkpoint{hint}")
        meta, arrays = saved
        labeler = cls.__new__(cls)
        labeler._core, labeler._waiting = Engine.restore(Snapshot(meta.get("engine", {}), arrays)), []
        labeler._lock, labeler._stream = threading.RLock(), meta.get("stream")
        labeler._last_forget = meta.get("labeler", {}).get("last_forget", "")
        return labeler

    def __len__(self) -> int:
        with self._turn() as engine:
            return engine.n_items

    def __contains__(self, item: Id) -> bool:
        try:
            with self._turn() as engine:
                engine.item_row(clean_id(item, "item"))
        except (NotFound, InputError):
            return False
        return True

    def __repr__(self) -> str:
        with self._turn() as engine:
            counts = f"{engine.n_ratings} ratings, {engine.n_items} items, {engine.size().workers} workers"
        return f"<Labeler {engine.model.name} on {engine.scale}: {counts}>"


def _python_value(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
