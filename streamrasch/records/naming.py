"""Names that a record does not give: of raters who have none, of joined ids, of questions and their topics."""

import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b

from streamrasch.core.errors import InputError, Rejected, quote
from streamrasch.records.paths import Path

#: The values of `--worker` that are not paths.
NO_WORKER, FILE_WORKER = "none", "@file"
#: The most questions in one run. More are a sign that `--question` names the items.
MAX_QUESTIONS = 200
#: Starts the id that is made up for a rating whose rater has no name.
UNNAMED = "(unnamed) "

_OUTPUT_TOPICS = ("posteriors", "workers", "rejects")
_MAX_QUESTION_CHARS = 100  # of a topic's name, which Kafka limits to 249


def unnamed_worker(item: str, origin: str, position: int) -> str:
    """A worker for one rating alone, which is always the same for the same arguments.

    A worker with one vote never leaves the pool of newcomers, so all such ratings are fitted together. An id
    for each position would not do: in sorted lists, the first would pass for a harsh rater.
    """
    digest = blake2b(f"{origin}\0{item}".encode(errors="replace"), digest_size=8).hexdigest()
    return f"{UNNAMED}{digest}-{position}"


def is_unnamed(worker: str) -> bool:
    return worker.startswith(UNNAMED)


def joined_id(parts: Sequence[str]) -> str:
    """One id from several. Bars are escaped, so that (`a|b`, `c`) and (`a`, `b|c`) stay different."""
    kept = list(parts)
    while kept and not kept[-1]:
        kept.pop()
    return "|".join(part.replace("\\", "\\\\").replace("|", "\\|") for part in kept)


def question_names(labels: Sequence[Path]) -> list[str]:
    """The last field of each path or, where those are alike, the last one that tells the paths apart."""
    fields = [[step for step in label.steps if isinstance(step, str)] for label in labels]
    for back in range(1, min(map(len, fields)) + 1):
        if len(set(names := [steps[-back] for steps in fields])) == len(labels):
            return names
    if len(set(names := [label.text for label in labels])) < len(labels):
        raise InputError("--label lists one question twice")
    return names


def last_field(text: str) -> str:
    """Of a path. A column's name need not be a path, and is then its own last field."""
    with suppress(InputError, IndexError):
        return [step for step in Path.parse(text).steps if isinstance(step, str)][-1]
    return text


def question_topic(topic: str, question: str) -> str:
    """`TOPIC.QUESTION`, or the topic itself where the question is "". Raises `Rejected`.

    Any character but a letter, a digit, `_` or `-` becomes `_`, and a checksum then keeps different questions
    apart. Dots are among those, because Kafka refuses two topics that differ only by a dot and an underscore.
    For the same reason `tone_workers` gets a checksum: the daemon for `tone` writes to `TOPIC.tone.workers`.
    """
    if not question:
        return topic
    if question in _OUTPUT_TOPICS:
        raise Rejected("bad_question", f"the question {quote(question)} would share a daemon's output topic")
    name = re.sub(r"[^A-Za-z0-9_-]", "_", question[:_MAX_QUESTION_CHARS])
    if name != question or name.endswith(tuple(f"_{output}" for output in (*_OUTPUT_TOPICS, "shared"))):
        name += f"-{zlib.crc32(question.encode(errors='replace')):08x}"
    return f"{topic}.{name}"
