"""What a job is: its scale, its model, when an item is done, its topics and its folder."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from streamrasch.core.descriptions import MAX_TAGS, WINDOW
from streamrasch.core.errors import InputError, quote
from streamrasch.core.events import Events
from streamrasch.core.scale import Scale
from streamrasch.records import MAX_QUESTIONS, question_topic

LEASE_S = 600  # how long an item is held for the worker to whom it was handed, by default
TOPIC_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")  # the names that Kafka allows
#: With several questions, each one's state is in a subfolder: this, and then its name.
QUESTION_FOLDER = "question-"
_UNSAFE = re.compile(r'[\x00-\x1f%/\\:*?"<>|]|[. ]$')  # in a file's name, on one system or another

MAX_GROUPINGS = 16

#: The names of the tags whose values sort items into groups. With none, the whole job is one group.
Grouping = tuple[str, ...]


def grouping_of(text: str) -> Grouping:
    names = tuple(name.strip() for name in text.split(","))
    if not all(names) or len(names) > MAX_TAGS:
        raise InputError(f"{quote(text)} is not a tag's name, or up to {MAX_TAGS} with commas between them")
    return names


@dataclass(frozen=True)
class Settings:
    """Most fields are the flag of that name. `for_question` gives the settings of one of several questions."""

    #: Of every question that has none of its own. Files may leave it to be inferred.
    levels: Scale | None = None
    state: Path | None = None
    topic: str = "ratings"
    out_prefix: str | None = None  # the topic's name, unless given
    format: str = "msgpack"
    model: str = "robust"
    target: float = 0.9  # the confidence at which an item is done
    max_ratings: int = 10  # the votes after which an unsure item needs an expert
    #: From the config file's `[questions.NAME]` sections.
    question_levels: Mapping[str, Scale | None] = field(default_factory=dict)
    #: From there too: a question's own `by` and `window_ms`.
    question_changes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    #: Which of several questions these settings are for.
    question: str = ""
    gold: Events | None = None  # what a daemon's gold file holds
    workers_from: Path | None = None  # an earlier job's state folder, which only a new job reads
    horizon_ms: int | None = None
    by: tuple[str, ...] = ()
    window_ms: int | None = None
    group: str | None = None
    resume_from_earliest: bool = False
    checkpoint_every_s: float = 5.0

    # A daemon's pace. No flag sets it; tests and benchmarks do.
    #: How often to ask the broker about the topic's id, partitions and ends.
    metadata_every_s: float = 2.0
    #: How often to look again at the topics' settings and permissions.
    inspect_every_s: float = 60.0
    #: How often to write to a quiet posterior topic, so that Kafka can compact it.
    close_segments_every_s: float = 24 * 3600.0
    #: A topic with no record for this long is quiet.
    quiet_after_s: float = 0.5
    #: With more lag than this the daemon is catching up, and holds changes back for up to `hold_s`.
    catch_up_lag: int = 5_000
    hold_s: float = 30.0
    #: The most records read, and the most published, in one step. They bound the loop's pauses.
    batch: int = 20_000
    slice: int = 1_000
    session_timeout_s: float = 10.0
    trade_every_s: float = 0.2

    def __post_init__(self) -> None:
        if not 0 < self.target <= 1:
            raise InputError(f"the target must be above 0 and at most 1, not {self.target}")
        if self.max_ratings < 1:
            raise InputError(f"max_ratings must be at least 1, not {self.max_ratings}")
        if len(self.groupings) > MAX_GROUPINGS:
            raise InputError(
                f"there are {len(self.groupings)} groupings in --by, and the limit is {MAX_GROUPINGS}"
            )
        for name in (self.topic, self.posteriors, self.shared, self.strays):
            if not TOPIC_NAME.fullmatch(name):
                raise InputError(
                    f"{quote(name)} cannot name a topic: --topic, --out-prefix and --group take letters, "
                    "digits, '.', '_' and '-', and a topic's name has at most 249"
                )
        if self.topic in self.outputs:
            raise InputError(f"the topic {self.topic} would be both the input and an output")

    @property
    def scale(self) -> Scale:
        if self.levels is None:
            raise InputError(
                "give --levels, or a config file with a [questions.NAME] section for each question"
            )
        return self.levels

    @property
    def folder(self) -> Path:
        if self.state is None:
            raise InputError("give --state DIR, the folder of checkpoints")
        return self.state

    @property
    def groupings(self) -> tuple[Grouping, ...]:
        """Those for which a daemon keeps estimates, beside the whole job's. With none, it keeps none."""
        return tuple(dict.fromkeys(map(grouping_of, [*self.by, *([WINDOW] if self.window_ms else [])])))

    # Several questions

    @property
    def scales(self) -> dict[str, Scale]:
        """The scale of each question that has its own, and under "" that of the others."""
        return {name: scale for name, scale in {"": self.levels, **self.question_levels}.items() if scale}

    def by_question(self) -> dict[str, "Settings"]:
        """What a daemon serves: the one question that `levels` is for, or else each section of the config file."""
        if self.levels or not self.question_levels:
            return {"": replace(self, levels=self.scale)}
        if len(self.question_levels) > MAX_QUESTIONS:
            raise InputError(f"the config file has more than {MAX_QUESTIONS} questions, the limit for a job")
        for name, scale in self.question_levels.items():
            if not (name and scale):
                raise InputError(f"the config file's question {quote(name)} needs a name and levels")
        return {name: self.for_question(name) for name in self.question_levels}

    def for_question(self, name: str) -> "Settings":
        """Its topics and folder have the names that `ingest`, `send` and `label --state` give them."""
        return replace(
            self,
            question=name,
            levels=self.question_levels.get(name) or self.levels,
            question_levels={},
            question_changes={},
            topic=question_topic(self.topic, name),
            out_prefix=self.out_prefix and question_topic(self.out_prefix, name),
            state=self.state and question_folder(self.state, name),
            **self.question_changes.get(name, {}),
        )

    # The saved state

    def to_saved(self) -> dict[str, Any]:
        """What a checkpoint keeps: the settings that its fit and its statuses depend on."""
        return {
            "levels": [x if isinstance(x, str | int | float) else str(x) for x in self.scale.levels],
            "dont_know": list(self.scale.dont_know),
            "model": self.model,
            "target": float(self.target),
            "max_ratings": int(self.max_ratings),
        }

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> "Settings":
        scale = Scale(saved["levels"], saved["dont_know"])
        return cls(scale, model=saved["model"], target=saved["target"], max_ratings=saved["max_ratings"])

    def fit_differs(self, given: "Settings") -> str | None:
        """Why a fit under these settings cannot go on under the given ones, as in "--model rasch, not robust"."""
        if not self.scale.same_levels(given.scale):
            return f"--levels {self.scale}, not {given.scale}"
        return None if self.model == given.model else f"--model {self.model}, not {given.model}"

    # Topics

    @property
    def prefix(self) -> str:
        return self.out_prefix or self.topic

    @property
    def posteriors(self) -> str:
        return f"{self.prefix}.posteriors"

    @property
    def workers(self) -> str:
        return f"{self.prefix}.workers"

    @property
    def rejects(self) -> str:
        return f"{self.prefix}.rejects"

    @property
    def estimates(self) -> str:
        return f"{self.prefix}.estimates"

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.posteriors, self.workers, self.rejects, *([self.estimates] if self.groupings else [])

    @property
    def shared(self) -> str:
        """Through which a group's members learn one model."""
        return f"{self.prefix}.{self.group or ''}.shared"

    @property
    def strays(self) -> str:
        """Through which they send records on to their items' partitions."""
        return f"{self.prefix}.{self.group or ''}.strays"

    @property
    def consumer_group(self) -> str:
        """Each question has its own, so that a loop that starts again moves no other question's partitions."""
        return question_topic(self.group or "", self.question)


def question_folder(root: Path, question: str) -> Path:
    if not question:
        return root
    return root / (QUESTION_FOLDER + _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", question))
