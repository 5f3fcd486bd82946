"""The first state of a job that starts with the workers of an earlier one."""

import logging
from pathlib import Path

from streamrasch.daemon.progress import load_engines
from streamrasch.engine import Engine
from streamrasch.engine.carrying import carry_workers
from streamrasch.errors import InputError
from streamrasch.settings import Settings
from streamrasch.storage.checkpoint import Contents

log = logging.getLogger(__name__)


def take_workers_from(folder: Path, engine: Engine) -> None:
    """Give a new engine the workers in a single daemon's, a group's or a library's folder. It only reads there."""
    earlier = load_engines(folder)
    scale, model = earlier[0].scale, earlier[0].model_name
    if not scale.same_levels(engine.scale):
        raise _other_setting(folder, "--levels", scale, engine.scale)
    if model != engine.model_name:
        raise _other_setting(folder, "--model", model, engine.model_name)
    carry_workers(earlier, engine)


def _other_setting(folder: Path, flag: str, saved: object, given: object) -> InputError:
    return InputError(
        f"the workers in {folder} were fitted with {flag} {saved}, not {given}; "
        "give the same, or leave out --workers-from"
    )


def first_state(settings: Settings) -> Contents | None:
    """What a new job starts from in place of a checkpoint, if it has `workers_from`."""
    if settings.workers_from is None:
        return None
    engine = Engine(settings.scale, settings.model, settings.target, settings.max_ratings)
    take_workers_from(settings.workers_from, engine)
    log.info("carried %d workers over from %s", engine.size().workers, settings.workers_from)
    meta, arrays = engine.snapshot(copy=False)
    return {"engine": meta}, arrays


def say_if_unused(settings: Settings) -> None:
    """For a job that has begun. This is no error, since a restart repeats the command that began it."""
    if settings.workers_from:
        log.info("going on from the state in %s, so --workers-from is not read", settings.folder)
