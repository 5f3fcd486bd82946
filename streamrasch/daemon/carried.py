"""The first state of a job that starts with the workers of an earlier one."""

import logging

from streamrasch.job import new_engine
from streamrasch.settings import Settings
from streamrasch.storage.checkpoint import Contents

log = logging.getLogger(__name__)


def first_state(settings: Settings) -> Contents | None:
    """What a new job starts from in place of a checkpoint, if it has `workers_from`."""
    if settings.workers_from is None:
        return None
    engine = new_engine(settings)
    log.info("carried %d workers over from %s", engine.size().workers, settings.workers_from)
    meta, arrays = engine.snapshot(copy=False)
    return {"engine": meta}, arrays


def say_if_unused(settings: Settings) -> None:
    """For a job that has begun. This is no error, since a restart repeats the command that began it."""
    if settings.workers_from:
        log.info("going on from the state in %s, so --workers-from is not read", settings.folder)
