"""The JSON Schemas of the messages, which describe their msgpack form too.

Each allows fields that it does not name, since producers add their own, and so do later releases.
"""

import dataclasses
import re
from typing import Any

from streamrasch.core.descriptions import MAX_TAG_BYTES, MAX_TAGS, MAX_TEXT_BYTES
from streamrasch.core.events import FIELDS, Op
from streamrasch.core.ids import MAX_ID_BYTES
from streamrasch.engine import STATUSES, VERDICTS
from streamrasch.labeler import Posterior, Score
from streamrasch.messages.codec import SCHEMA

Schema = dict[str, Any]


def _of(types: str, description: str = "", **limits: Any) -> Schema:
    """`types` has the names of JSON's types, with spaces between them."""
    names = types.split()
    described = {"description": description} if description else {}
    return {"type": names if len(names) > 1 else names[0], **described, **limits}


def _result(title: str, fields: dict[str, Schema], optional: set[str]) -> Schema:
    """A message of an output topic."""
    fields = fields | {
        "schema": {"const": SCHEMA, "description": "The version of this layout."},
        "version": _of("integer", "Of two messages with one key, the higher counts."),
    }
    required = [name for name in fields if name not in optional]
    return {"title": title, "type": "object", "properties": fields, "required": required}


# Events

_ID = _of("string integer", minLength=1, maxLength=MAX_ID_BYTES)
_TIME = _of(
    "number string null",
    "A date, or seconds, milliseconds, microseconds or nanoseconds since 1970.",
    minimum=0,
)
_ANSWER = "string number boolean"
_EVENT_FIELDS = {"item": _ID, "worker": _ID, "label": _of(_ANSWER, "A level, or `dont_know`.")}
_OWN_FIELDS = {
    Op.GOLD: {
        "label": _of(f"{_ANSWER} null", "A level, or `dont_know`. Null takes the gold back."),
        "sample": {"description": "`random` or `picked`. Any other value leaves the gold unmarked."},
    },
    Op.BAN: {"since": _TIME},
    Op.DESCRIBE: {
        "tags": _of(
            "object null",
            "Short facts to group by.",
            maxProperties=MAX_TAGS,
            propertyNames={"minLength": 1, "maxLength": MAX_TAG_BYTES},
            additionalProperties=_of(f"{_ANSWER} null", maxLength=MAX_TAG_BYTES),
        ),
        "text": _of("string null", "What an expert needs to see.", maxLength=MAX_TEXT_BYTES),
        "prediction": _of(
            "array null",
            "A probability for each level, in order.",
            items=_of("number", minimum=0),
            minItems=2,
        ),
    },
}


def _event_of(op: Op) -> Schema:
    name, is_default = op.name.lower(), op is Op.RATE
    fields = {"op": {"enum": [name, None] if is_default else [name]}}
    fields |= {field: _EVENT_FIELDS[field] for field in FIELDS[op]} | _OWN_FIELDS.get(op, {}) | {"ts": _TIME}
    required = [*([] if is_default else ["op"]), *FIELDS[op]]
    return {"title": name, "type": "object", "properties": fields, "required": required}


def event() -> Schema:
    limits = "Lengths are limited in bytes of UTF-8, and a label or a prediction must fit the job's scale."
    return {"title": "event", "description": limits, "oneOf": list(map(_event_of, Op))}


# Results

_BY_TYPE = {str: _of("string"), int: _of("integer"), float: _of("number null"), bool: _of("boolean")}
_BY_NAME = {
    "label": _of("string null"),
    "status": {"enum": list(STATUSES)},
    "levels": _of("array", items=_of("string")),
    "probs": _of("array", items=_of("number", minimum=0)),
    "tags": _of("object", additionalProperties=_of("string")),
}


def _posterior_of(kind: Any) -> Schema:
    """The library's class gives the fields, and its docstring their meanings."""
    meanings = dict(re.findall(r"^ +(\w+): (.+)", kind.__doc__, re.MULTILINE))
    fields = {
        field.name: (_BY_NAME.get(field.name) or _BY_TYPE[field.type])  # type: ignore[index]
        | {"description": re.sub(r"\b(None|NaN)\b", "null", meanings.get(field.name, ""))}
        for field in dataclasses.fields(kind)
    }
    return _result(kind.__name__.lower(), fields, optional={"tags"})


def posterior() -> Schema:
    kinds = "The model `rasch` gives a score. An item that was forgotten gets a record with no value."
    return {
        "title": "posterior",
        "description": kinds,
        "oneOf": [_posterior_of(Posterior), _posterior_of(Score)],
    }


def worker() -> Schema:
    fields = {
        "worker": _of("string", "The worker's id."),
        "n_ratings": _of("integer", "Their votes that give a level, banned ones too."),
        "n_dont_know": _of("integer", """Their votes that say "don't know"."""),
        "verdict": {"enum": sorted(VERDICTS)},
        "reliability": _of("number null", "Their correlation with the consensus."),
        "bias": _of("number null", "Their mean answer less a typical worker's, in levels."),
        "infit": _of("number null", "Their mean squared residual, where 1 is as expected."),
        "outfit": _of("number null", "As `infit`, but it reacts more to rare wild answers."),
        "thresholds": _of(
            "array", "Where neighbouring answers are equally likely.", items=_of("number null")
        ),
        "disordered": _of("boolean", "Whether the thresholds are out of order."),
        "n_gold": _of("integer", "Their votes on gold items."),
        "gold_accuracy": _of("number null", "The fraction of those that are right."),
        "copies": _of("string null", "Another worker whose answers they nearly repeat."),
        "changed_at": _of("integer null", "The `ts` of their latest change of behaviour, in milliseconds."),
        "change": _of("number null", "The change in their bias then, in levels."),
    }
    return _result("worker", fields, optional={"changed_at", "change"})


def estimate() -> Schema:
    fields = {
        "by": _of("string null", "The tag, or several with commas between them. Null for the whole job."),
        "group": _of("string", "The tag's value, or `all`."),
        "n_items": _of("integer", "The group's items."),
        "n_gold": _of("integer", "Those that have random gold."),
        "mean": _of("number null", "The mean level that the expert would give."),
        "low": _of("number null", "The lower end of its 95% interval."),
        "high": _of("number null", "The upper end."),
        "needs": _of("string null", "What the group lacks for an interval."),
    }
    shares = _of(
        "number null", "`share_L`, `share_L_low` and `share_L_high`: the same for each level's share."
    )
    return _result("estimate", fields, optional=set()) | {"patternProperties": {"^share_": shares}}


SCHEMAS = {make.__name__: make for make in (event, posterior, worker, estimate)}


def schema_of(message: str) -> Schema:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | SCHEMAS[message]()
