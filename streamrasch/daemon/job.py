"""What a daemon or a replay is to do, and at what pace."""

from dataclasses import dataclass
from pathlib import Path

from streamrasch import defaults
from streamrasch.errors import InputError, quote
from streamrasch.events import Events
from streamrasch.kafka.ports import TOPIC_NAME
from streamrasch.scale import Scale


@dataclass(frozen=True)
class Job:
    scale: Scale
    state: Path
    topic: str = defaults.TOPIC
    out_prefix: str | None = None  # the topic's name, unless given
    format: str = defaults.FORMAT
    model: str = defaults.MODEL
    target: float = defaults.TARGET
    max_ratings: int = defaults.MAX_RATINGS
    gold: Events | None = None
    horizon_ms: int | None = None
    group: str | None = None
    resume_from_earliest: bool = False
    workers_from: Path | None = None  # an earlier job's state folder, which only a new job reads

    checkpoint_every_s: float = 5.0
    #: How often to ask the broker about the topic's id, partitions and ends.
    survey_every_s: float = 2.0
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
        for name in (self.topic, self.posteriors, self.shared, self.strays):
            if not TOPIC_NAME.fullmatch(name):
                raise InputError(
                    f"{quote(name)} cannot name a topic: --topic, --out-prefix and --group take letters, "
                    "digits, '.', '_' and '-', and a topic's name has at most 249"
                )
        if self.topic in self.outputs:
            raise InputError(f"the topic {self.topic} would be both the input and an output")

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
    def outputs(self) -> tuple[str, str, str]:
        return self.posteriors, self.workers, self.rejects

    @property
    def shared(self) -> str:
        """Through which a group's members learn one model."""
        return f"{self.prefix}.{self.group or ''}.shared"

    @property
    def strays(self) -> str:
        """Through which they send records on to their items' partitions."""
        return f"{self.prefix}.{self.group or ''}.strays"
