"""The state folder: a run of checkpoints, of which the newest whole one counts."""

import logging
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from streamrasch.core.errors import InputError, StreamraschError
from streamrasch.core.scale import Scale
from streamrasch.storage import checkpoint
from streamrasch.storage.atomic import TEMPORARY, make_private_folder
from streamrasch.storage.checkpoint import Contents, Damaged

log = logging.getLogger(__name__)

KEEP = 2  # the newest checkpoint, and one to fall back to
CLAIM_WAIT_S = 2.0  # members that start together hold the lock in turn, each for a moment

Meta = Mapping[str, Any]

_NAME = re.compile(r"(\d+)-(\d+)-[0-9a-f]+\.ckpt")
_PARTITION = re.compile(r"partition-(\d+)")


def _order(name: str) -> tuple[int, int]:
    """The epoch and sequence number in the name of a checkpoint, or of its temporary file."""
    epoch, sequence, _ = name.split("-", 2)
    return int(epoch), int(sequence)


class StateFolder:
    """The checkpoints of one daemon, or of one partition of a group. Reading needs no lock."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path)
        self._damaged: set[str] = set()

    @contextmanager
    def lock(self) -> Iterator["StateFolder"]:
        """Hold the folder for one writer. Raises if another holds it, or if it is a group's."""
        with self._exclusive(wait_s=0):
            if self.group_settings() is not None or self.partitions():
                raise InputError(
                    f"the state in {self.path} is a group's; run it with its --group, or take another folder"
                )
            for name in self._listing():  # a daemon that is killed again and again must not fill the disk
                if _NAME.match(name) and name.endswith(TEMPORARY):
                    (self.path / name).unlink()
            yield self

    def claim_for_group(self, settings: Mapping[str, Any]) -> None:
        """Write down a group's settings, unless a member already has. From then on `lock` refuses the folder."""
        if self.group_settings() is not None:
            return
        try:
            with self._exclusive(wait_s=CLAIM_WAIT_S):
                if self.group_settings() is None:
                    checkpoint.write(self.path / "group", settings, {})
        except StreamraschError:
            if self.group_settings() is None:  # or else it was another member that held the lock
                raise

    def group_settings(self) -> dict[str, Any] | None:
        return checkpoint.read(self.path / "group")[0] if "group" in self._listing() else None

    @contextmanager
    def _exclusive(self, wait_s: float) -> Iterator[None]:
        import filelock  # only a writer needs it, and it is slow to load

        self._create()
        try:
            held = filelock.FileLock(self.path / "lock").acquire(timeout=wait_s)
        except filelock.Timeout:
            raise StreamraschError(f"the state folder {self.path} is in use by another daemon") from None
        with held:
            yield

    def partition(self, number: int) -> "StateFolder":
        return StateFolder(self.path / f"partition-{number}")

    def partitions(self) -> list[int]:
        """The partitions that have a subfolder: none in a single daemon's state."""
        return sorted(int(match[1]) for match in map(_PARTITION.fullmatch, self._listing()) if match)

    def names(self) -> list[str]:
        """The checkpoints, oldest first: by epoch, then in order of writing."""
        return sorted(filter(_NAME.fullmatch, self._listing()), key=lambda name: (_order(name), name))

    def last_epoch(self) -> int:
        """The highest epoch in any name, damaged checkpoints included; 0 in an empty folder."""
        return max((_order(name)[0] for name in self.names()), default=0)

    def save(
        self,
        meta: Mapping[str, Any],
        arrays: Mapping[str, np.ndarray],
        epoch: int | None = None,
        prune: bool = True,
    ) -> str:
        """Write a checkpoint under a new name, and return that name."""
        self._create()
        sequence = 1 + max((_order(name)[1] for name in self.names()), default=0)
        epoch = self.last_epoch() if epoch is None else epoch
        # The random part keeps apart two members that both believe the partition to be theirs.
        name = f"{epoch:06d}-{sequence:08d}-{secrets.token_hex(4)}.ckpt"
        checkpoint.write(self.path / name, meta, arrays)
        if prune:
            whole = [other for other in self.names() if other not in self._damaged]
            self.prune(before=min(name, *whole[-KEEP:], key=_order))
        return name

    def prune(self, before: str) -> None:
        """Delete what is older than a checkpoint. A member that wakes late cannot touch its successor's."""
        for name in self._listing():
            if _NAME.match(name) and _order(name) < _order(before):
                (self.path / name).unlink(missing_ok=True)

    def load(self, name: str) -> Contents:
        """One checkpoint by name. Raises `Damaged` or `FileNotFoundError`."""
        if not _NAME.fullmatch(name):  # it may have come from a topic
            raise Damaged(f"{name!r} is not the name of a checkpoint")
        try:
            return checkpoint.read(self.path / name)
        except Damaged:
            self._damaged.add(name)
            raise

    def load_latest(self) -> Contents | None:
        """The newest whole checkpoint, or None where there is none at all."""
        names = self.names()
        failure = None
        while names:
            name = names.pop()
            try:
                return self.load(name)
            except FileNotFoundError:  # a running daemon pruned it, so there are newer ones
                newer = [other for other in self.names() if _order(other) > _order(name)]
                names += [other for other in newer if other not in self._damaged]
            except Damaged as error:
                log.warning("%s; falling back to the one before", error)
                failure = error
        if failure:
            raise Damaged(
                f"every checkpoint in {self.path} is damaged; restore the folder from a backup, "
                "or rebuild the state in a new one with `streamrasch replay`"
            ) from failure
        return None

    def latest_meta(self) -> dict[str, Any] | None:
        """The settings of the newest checkpoint whose header is whole. Hold the lock."""
        for name in reversed(self.names()):
            with suppress(Damaged):
                return checkpoint.read(self.path / name, meta_only=True)[0]
        return None

    def _listing(self) -> list[str]:
        try:
            return os.listdir(self.path)
        except FileNotFoundError:
            return []
        except NotADirectoryError:
            raise InputError(f"the state folder {self.path} is a file") from None

    def _create(self) -> None:
        if not self._listing():
            make_private_folder(self.path)


def replace_state(folder: StateFolder, meta: Meta, arrays: Mapping[str, np.ndarray]) -> None:
    """Save a `Labeler`'s state into a folder that may hold one. Raises `InputError` if that is another job's.

    `meta` has a daemon's `stream`, if it came from one.
    """
    with folder.lock():
        there = folder.latest_meta()
        if there and (whose := _other_job(there, meta)):
            raise InputError(
                f"{folder.path} holds {whose}, which saving would replace. To change that state, begin with "
                "`Labeler.load`; otherwise save to another folder, or delete this one first"
            )
        may_hold_forgotten = bool(folder.names()) and _has_forgotten_since(there or {}, meta)
        if "stream" in meta:
            # The library also reads items from the feed, so a daemon must not trust what that says is published.
            meta = {**meta, "stream": meta["stream"] | {"outputs": {}}}
        for _ in range(KEEP if may_hold_forgotten else 1):  # that many push out every older checkpoint
            folder.save(meta, arrays)


def _has_forgotten_since(there: Meta, ours: Meta) -> bool:
    """A `Labeler` draws a random token at each `forget`, and saves the latest as `last_forget`.

    So a folder with the same token was saved after that forget, and any other may be from before it.
    """
    our_token, their_token = (meta.get("labeler", {}).get("last_forget") for meta in (ours, there))
    return bool(our_token) and our_token != their_token


def _other_job(there: Meta, ours: Meta) -> str | None:
    """A program may save over what it saved in an earlier run, so a library's folder goes by its levels alone."""
    scale = Scale(there["engine"]["levels"])
    if not scale.same_levels(Scale(ours["engine"]["levels"])):
        return f"a state with the levels {scale}"
    if "stream" in there and not _same_daemon(there, ours):
        return f"the state of a daemon on the topic {there['stream']['topic']}"
    return None


def _same_daemon(there: Meta, ours: Meta) -> bool:
    """It may have read on since. Offsets are saved with the state, so it then only reads those records again."""
    if "stream" not in ours or there["engine"]["model"] != ours["engine"]["model"]:
        return False
    one, other = there["stream"], ours["stream"]
    if one["outputs"] and other["outputs"] and one["outputs"].keys() != other["outputs"].keys():
        return False
    return (one["topic"], one["input"]["id"]) == (other["topic"], other["input"]["id"])
