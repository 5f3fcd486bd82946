"""What a checkpoint holds beside the engine, and how a state folder becomes engines again."""

import hashlib
import json
import logging
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from streamrasch.engine import Engine, Snapshot, Stopping
from streamrasch.errors import InputError
from streamrasch.kafka.ports import Offsets
from streamrasch.settings import Settings
from streamrasch.storage.checkpoint import Contents

log = logging.getLogger(__name__)


@dataclass
class Bookmark:
    """A place in a topic."""

    id: str
    offsets: Offsets


@dataclass
class Relay:
    """How far a group's shard has come with strays, as `group/strays.py` calls them.

    A stray's number is its offset in the ratings topic, plus its sender's `base`.
    """

    topic_id: str  # of the topic that carries them, in which the shard has read up to `offset`
    offset: int
    sent: list[int]  # for each partition, the number after the last stray that was sent to it
    taken: list[int]  # and after the last that was taken from it
    base: int = 0


@dataclass
class Progress:
    """Where the log stood when the engine was saved."""

    topic: str
    #: The engine has taken exactly the records before this. None in a fresh state.
    input: Bookmark | None = None
    #: By topic. The engine knows what was published before these; a crash may leave more after them.
    outputs: dict[str, Bookmark] = field(default_factory=dict)
    next_version: int = 1
    format: str = ""
    gold: str = ""  # a hash of the gold file's rows
    #: The hashes of each lease's item and worker, and its end in milliseconds since 1970.
    leases: list[list[int]] = field(default_factory=list)
    saved_at: int = 0  # in milliseconds since 1970
    relay: Relay | None = None
    #: Another writer took `outputs` over while this state was publishing there.
    is_superseded: bool = False

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "Progress":
        def bookmark(saved: dict[str, Any]) -> Bookmark:  # JSON turns the partitions into text
            return Bookmark(saved["id"], {int(p): int(offset) for p, offset in saved["offsets"].items()})

        if unknown := fields.keys() - cls.__dataclass_fields__.keys():
            raise InputError(
                f"the saved state holds {min(unknown)}, which this release does not know; upgrade streamrasch"
            )
        outputs = {topic: bookmark(saved) for topic, saved in fields["outputs"].items()}
        relay = Relay(**fields["relay"]) if fields.get("relay") else None
        return replace(cls(**fields), input=bookmark(fields["input"]), outputs=outputs, relay=relay)


def capture(engine: Engine, progress: Progress) -> Contents:
    """The arrays are the engine's own, and hold only until it next changes."""
    snapshot = engine.snapshot(copy=False)
    return {"engine": snapshot.meta, "stream": asdict(progress)}, snapshot.arrays


def restore(contents: Contents | None, settings: Settings) -> tuple[Engine, Progress]:
    """The saved state, or else a fresh one, under the job's settings."""
    if contents is None:
        engine, progress = (
            Engine(settings.scale, settings.model, settings.target, settings.max_ratings),
            Progress(settings.topic),
        )
    else:
        engine = _engine(contents)
        progress = Progress.of(contents[0]["stream"]) if "stream" in contents[0] else Progress(settings.topic)
        if "labeler" in contents[0] and progress.topic != settings.topic:
            progress = Progress(settings.topic)  # what a `Labeler` saved may seed a daemon on any topic
        if not engine.scale.same_levels(settings.scale):
            raise other_setting(settings, "--levels", engine.scale, settings.scale)
        if engine.model_name != settings.model:
            raise other_setting(settings, "--model", engine.model_name, settings.model)
        stopping = Stopping(settings.target, settings.max_ratings)
        if (engine.stopping, progress.format) != (stopping, settings.format):
            engine.stopping = stopping
            engine.item_feed.republish_all()
    progress.format = settings.format
    if settings.gold is not None:
        if settings.model == "rasch":
            log.warning("--gold has no effect under --model rasch, which gives scores and not levels")
        # A file with no marks hashes as it does in the states of releases that knew of none.
        samples = [settings.gold.sample.tolist()] if settings.gold.sample.any() else []
        rows = json.dumps([settings.gold.item.texts(), settings.gold.answer.tolist(), *samples])
        if (digest := hashlib.sha256(rows.encode()).hexdigest()) != progress.gold:
            # The file's gold is given the time 0, so that any gold or forget event on the topic overrules the file.
            engine.apply(replace(settings.gold, ts=np.zeros(len(settings.gold), np.int64)))
            progress.gold = digest
    return engine, progress


def other_setting(settings: Settings, flag: str, saved: object, given: object) -> InputError:
    return InputError(
        f"the state in {settings.folder} was made with {flag} {saved}, not {given}; "
        "give the same, or replay the topic into a new folder"
    )


def _engine(contents: Contents) -> Engine:
    meta, arrays = contents
    return Engine.restore(Snapshot(meta["engine"], arrays))
