"""Label Studio's JSON tasks as one record for each annotation. Drafts and predictions are not votes."""

from collections.abc import Sequence
from typing import Any

from streamrasch.io.presets import RESULT_PREFIX
from streamrasch.records.values import unwrap


def is_export(records: list[Any]) -> bool:
    first = next((record for record in records if isinstance(record, dict)), {})
    is_task = isinstance(first.get("annotations"), list) and ("data" in first or "id" in first)
    annotations = _dicts_in(first.get("annotations"))
    is_task &= not annotations or any(key in annotations[0] for key in ("result", "completed_by"))
    return is_task and not first.keys() >= {"item", "worker"}  # an event may have any other fields


def annotations(tasks: list[Any], numbers: Sequence[int]) -> tuple[list[Any], list[int]]:
    """A record for each annotation, and beside it the line or record number of its task, from `numbers`."""
    records, origins = [], []
    for task, number in zip(tasks, numbers, strict=True):
        # A value that is not a task is passed on as it is, so that it gets rejected and counted.
        found = [task]
        if isinstance(task, dict):
            found = [_record(task, annotation) for annotation in _dicts_in(task.get("annotations"))]
        records += found
        origins += [number] * len(found)
    return records, origins


def _dicts_in(value: Any) -> list[dict[str, Any]]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def _record(task: dict[str, Any], annotation: dict[str, Any]) -> dict[str, Any]:
    author = annotation.get("completed_by")
    reviews = sorted(_dicts_in(annotation.get("reviews")), key=lambda review: str(review.get("created_at")))
    action = annotation.get("last_action")
    if not action and reviews and reviews[-1].get("accepted") is False:
        action = "rejected"
    record = {
        "id": task.get("id"),
        "annotator": author.get("id", author.get("email")) if isinstance(author, dict) else author,
        "annotation_id": annotation.get("id"),
        "updated_at": annotation.get("updated_at") or annotation.get("created_at"),
        "was_cancelled": annotation.get("was_cancelled"),
        "last_action": action,
        "annotator_email": author.get("email") if isinstance(author, dict) else None,
    }
    record |= {f"data.{key}": value for data in _dicts_in([task.get("data")]) for key, value in data.items()}
    answers: dict[str, list[str]] = {}
    for result in _dicts_in(annotation.get("result")):
        if "from_name" in result:
            name = f"{RESULT_PREFIX}{result['from_name']}"
            answers.setdefault(name, []).append(unwrap(result.get("value")))
    return record | answers
