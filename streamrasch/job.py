"""A job: each question's engines. It is fitted from files, or loaded from a state folder, and can be saved."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import unquote

import numpy as np

from streamrasch.core import tables
from streamrasch.core.errors import InputError, quote
from streamrasch.core.events import Events, Op
from streamrasch.core.tables import Table
from streamrasch.engine import Engine, Snapshot
from streamrasch.settings import QUESTION_FOLDER, Settings, question_folder
from streamrasch.storage.folder import StateFolder, replace_state

if TYPE_CHECKING:  # A daemon does without pyarrow.
    from streamrasch.io import Ratings

log = logging.getLogger(__name__)

_MAX_NAME_BYTES = 255  # of a folder


class Job(dict[str, list[Engine]]):
    """A question has one engine, or one for each partition of a group. A job's only question is named ""."""

    def __init__(self) -> None:
        #: The questions whose workers are made up, one for each rating.
        self.unnamed: set[str] = set()
        #: For each question, each item's group under `--by`.
        self.groups: dict[str, dict[str, str]] = {}
        #: For each question, how many workers it took over under `--workers-from`.
        self.n_earlier_workers: dict[str, int] = {}
        #: For each question, the items that were ever given as gold.
        self.gold_items = defaultdict[str, set[str]](set)
        #: What became of the files' rows.
        self.rows: Mapping[str, int] = {}
        #: When the oldest of the checkpoints was saved, in milliseconds since 1970.
        self.saved_ms = 0

    @classmethod
    def from_files(
        cls, questions: Mapping[str, "Ratings"], settings: Settings, will_settle: bool = False
    ) -> Self:
        """One pass over what `read_questions` gives. Each question is fitted alone."""
        job = cls()
        for name, ratings in questions.items():
            engine = new_engine(replace(settings, question=name, levels=ratings.scale))
            job.n_earlier_workers[name] = engine.size().workers
            if will_settle:
                engine.expect_settling()
            for events in ratings:
                ratings.summary.record(events, engine.apply(events))
                job.gold_items[name].update(events.item.take(events.op == Op.GOLD).texts())
            job[name], job.groups[name], job.rows = [engine], ratings.groups, ratings.summary.counts
            if ratings.is_unnamed:
                job.unnamed.add(name)
        return job

    @classmethod
    def load(cls, root: Path) -> Self:
        """It only reads, so it is safe beside a running daemon."""
        job = cls()
        loaded = {name: _load(folder) for name, folder in _saved_questions(root).items()}
        job.update({name: engines for name, (engines, _) in loaded.items()})
        job.saved_ms = min(saved_ms for _, saved_ms in loaded.values())
        return job

    def save(self, root: Path) -> None:
        """For a job from files. It is saved as a `Labeler` saves, so a daemon on any topic can go on from it."""
        for name, (engine,) in self.items():
            saved, arrays = engine.snapshot(copy=False)
            meta = {"engine": saved, "labeler": {"last_forget": ""}}
            replace_state(StateFolder(question_folder(root, name)), meta, arrays)

    def add_gold(self, question: str, gold: Events, adds_items: bool) -> int:
        self.gold_items[question].update(gold.item.texts())
        return self.apply(question, gold, adds_items)

    def apply(self, question: str, events: Events, adds_items: bool) -> int:
        """Give each engine the events of its own items. Returns how many of the items none of them had."""
        engines = self[question]
        owned = [engine.are_listed(events.item) for engine in engines]
        is_new = ~np.any(owned, axis=0)
        if adds_items:
            owned[0] |= is_new
        for engine, is_own in zip(engines, owned, strict=True):
            engine.apply(events.take(is_own))
        return len(set(events.item.take(is_new).texts()))

    def settle(self, after_slice: Callable[[], None]) -> None:
        for engine in self.engines():
            while not engine.settled:
                for _ in engine.settling():
                    after_slice()

    def engines(self) -> list[Engine]:
        return [engine for engines in self.values() for engine in engines]

    def item_table(self) -> Table:
        return stacked(
            {
                name: tables.flat(tables.concat([e.item_table() for e in engines]), engines[0].scale)
                for name, engines in self.items()
            }
        )

    def worker_table(self) -> Table:
        """A group's partitions share their workers. Made-up workers are no people, so they get no rows."""
        speakers = {
            name: Engine.of(first.settings) if name in self.unnamed else first
            for name, (first, *_) in self.items()
        }
        table = stacked({name: tables.flat(e.worker_table(), e.scale) for name, e in speakers.items()})
        # A list would be written as text, and floats with an exponent.
        times = np.array([ts or 0 for ts in table["changed_at"]], np.int64)
        return table | {"changed_at": np.ma.masked_equal(times, 0)}

    def vote_table(self) -> Table:
        return stacked({name: tables.concat([e.vote_table() for e in own]) for name, own in self.items()})


def stacked(by_question: Mapping[str, Table]) -> Table:
    """One table that starts with a `question` column, or the only question's table as it is.

    Where the scales differ, a column such as `p_7` is empty for the questions that lack it.
    """
    if list(by_question) == [""]:
        return by_question[""]
    names: list[str] = []
    for table in by_question.values():
        at = len(names)
        for name in reversed(table):  # A new column goes before the one that follows it in its own table.
            if name in names:
                at = names.index(name)
            else:
                names.insert(at, name)
    parts = []
    for question, table in by_question.items():
        n_rows = len(next(iter(table.values())))
        parts.append(
            {"question": [question] * n_rows} | {n: table.get(n, np.full(n_rows, np.nan)) for n in names}
        )
    return tables.concat(parts)


def new_engine(settings: Settings) -> Engine:
    """With `workers_from`, it starts from what that folder knows of its workers. It only reads there."""
    engine = Engine.of(settings)
    if settings.workers_from:
        folder = _earlier_folder(settings.workers_from, settings.question)
        earlier = load_engines(folder)
        if difference := earlier[0].settings.fit_differs(settings):
            raise InputError(
                f"the workers in {folder} were fitted with {difference}; give the same, or leave out --workers-from"
            )
        engine.warm_start(earlier)
    return engine


# State folders


def load_engines(path: Path) -> list[Engine]:
    """One question's: the engine of a library or a single daemon, or a group's in order of partition."""
    return _load(path)[0]


def _load(path: Path) -> tuple[list[Engine], int]:
    root = StateFolder(path)
    folders = [root.partition(number) for number in root.partitions()] or [root]
    engines, times = [], []
    for folder in folders:
        if contents := folder.load_latest():
            meta, arrays = contents
            engines.append(Engine.restore(Snapshot(meta["engine"], arrays)))
            # A file's own time does not survive a copy, but a library's checkpoint has no other.
            saved_at = meta.get("stream", {}).get("saved_at")
            times.append(saved_at or (folder.path / folder.names()[-1]).stat().st_mtime_ns // 10**6)
    if not engines:
        raise InputError(f"there is no checkpoint in {path}")
    if missing := (root.group_settings() or {}).get("partitions", len(folders)) - len(engines):
        log.warning(
            "%d of the group's partitions have no checkpoint yet, so their items are missing", missing
        )
    return engines, min(times)


def holds_a_state(path: Path) -> bool:
    folder = StateFolder(path)
    return bool(folder.names() or folder.partitions())


def _saved_questions(root: Path) -> dict[str, Path]:
    """Each question's folder. A plain state is the one question "", in the folder itself."""
    folders = sorted(path for path in root.glob(f"{QUESTION_FOLDER}*") if path.is_dir())
    if not folders or holds_a_state(root):
        return {"": root}
    return {unquote(path.name.removeprefix(QUESTION_FOLDER)): path for path in folders}


def _earlier_folder(root: Path, question: str) -> Path:
    """Where `--workers-from` finds a question's workers. A plain state serves every question."""
    saved = _saved_questions(root)
    if folder := saved.get(question) or saved.get(""):
        return folder
    fault = f"has no state for the question {quote(question)}" if question else "holds several questions"
    raise InputError(f"{root} {fault}; name one of its folders, such as {next(iter(saved.values()))}")


def check_folder(root: Path, questions: Collection[str], is_new: bool = False) -> None:
    """Refuse a folder that cannot take these questions' states, before the work that would fill it."""
    if is_new and root.exists() and os.listdir(root):
        raise InputError(f"{root} is not empty; --state saves into a new folder")
    names = [question_folder(root, question).name for question in questions if question]
    if names and holds_a_state(root):
        raise InputError(
            f"{root} holds the state of a job with one question; give --levels, or another --state"
        )
    if len({name.casefold() for name in names}) < len(names):
        raise InputError("two questions differ only by case, and on some systems would share a folder")
    if any(len(name.encode()) > _MAX_NAME_BYTES for name in names):
        raise InputError("a question's name is too long for the name of a folder; shorten it for --state")
