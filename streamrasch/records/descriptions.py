"""What the values at `--tag`, `--text` and `--prediction` say of an item."""

from collections.abc import Mapping, Sequence
from typing import Any

from streamrasch.core.descriptions import Description, parse_description
from streamrasch.core.errors import Rejected
from streamrasch.records.values import ABSENT, opened_or_whole, unwrap


def description_of(
    tags: Mapping[str, Any], texts: Sequence[Any], prediction: Any = None, n_levels: int | None = None
) -> tuple[Description, list[Rejected]]:
    """A value that is absent or empty says nothing. Each field stands alone, so a long text costs no tags.

    With no `n_levels`, a prediction may have any length, and the daemon judges it.
    """
    prediction = None if prediction is ABSENT else opened_or_whole(prediction)
    fields = {
        "tags": {name: v if type(v) is float else text for name, v in tags.items() if (text := unwrap(v))},
        "text": "\n\n".join(filter(None, map(unwrap, texts))),
        "prediction": prediction,
    }
    found, faults = Description(), []
    for name in (name for name, value in fields.items() if value not in (None, "", {})):
        try:
            own = parse_description({name: fields[name]}, n_levels or length_of(prediction))
            found = found._replace(**{name: getattr(own, name)})
        except Rejected as fault:
            faults.append(fault.with_traceback(None))
    return found, faults


def length_of(prediction: Any) -> int:
    """The number of levels to take where the scale is not known. No scale has fewer than two."""
    return max(len(prediction), 2) if isinstance(prediction, list) else 2
