"""Gives the items and workers of Label Studio's CSV the names that they have in its JSON.

The CSV names an annotator by email and not by number, and a task's own `id` field hides the task's id there.
An annotation that is in both shows which names belong together.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from streamrasch.core.ids import Ids
from streamrasch.io.screen import Screened
from streamrasch.io.summary import Summary


class _Annotation(NamedTuple):
    item: str
    worker: str
    id: str
    email: str  # Only the JSON has this, and only in some versions.
    own_id: str  # the task's own `id` field, in the JSON


def linked(batches: list[Screened], summary: Summary) -> Iterator[Screened]:
    by_batch = list(map(_annotations, batches))
    every = [one for own in by_batch for one in own]
    tasks = {(one.id, one.own_id): one.item for one in every if one.id and one.own_id}
    by_own_id = {own_id: item for (_, own_id), item in tasks.items()}
    by_number = [a for a in every if a.id and a.worker.isdecimal()]
    numbers = {(a.id, item): a.worker for a in by_number for item in (a.item, a.own_id)}
    workers = {a.worker: n for a in every if "@" in a.worker and (n := numbers.get((a.id, a.item)))}
    workers |= {name: a.worker for a in every if a.email for name in (a.email, f"{a.email}, {a.worker}")}
    if not workers and any("@" in a.worker for a in every) and any(a.worker.isdecimal() for a in every):
        summary.notes.append(
            "Warning: some annotators are named by number and some by email, so one person may count as two. "
            "Export both files in one format, or pick the column with --worker"
        )
    pairs = list(zip(batches, by_batch, strict=True))
    hiding = {b.file.path for b, own in pairs if any((a.id, a.item) in tasks and not a.own_id for a in own)}
    for batch, own in pairs:
        events = batch.events
        if own:
            events = replace(events, worker=Ids.of([workers.get(a.worker, a.worker) for a in own]))
        if batch.file.path in hiding:
            items = [tasks.get((a.id, a.item)) or by_own_id.get(a.item, a.item) for a in own]
            events = replace(events, item=Ids.of(items))
        yield replace(batch, events=events)


def _annotations(batch: Screened) -> list[_Annotation]:
    if "annotationid" not in batch.fields:
        return []
    kept = (batch.fields.get(name) for name in ("annotationid", "annotatoremail", "dataid"))
    cells = ([own.texts[at] for at in own.index] if own else [""] * len(batch.lines) for own in kept)
    return list(map(_Annotation, batch.events.item.texts(), batch.events.worker.texts(), *cells))
