"""What all parts of one daemon have in common."""

from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field

from streamrasch.daemon.clock import Clock
from streamrasch.daemon.pacing import Traffic
from streamrasch.daemon.status import Status
from streamrasch.daemon.waiter import Waiter
from streamrasch.kafka.ports import Cluster
from streamrasch.settings import Settings


@dataclass(frozen=True)
class Context:
    settings: Settings
    cluster: Cluster
    status: Status
    clock: Clock
    waiter: Waiter
    #: Runs the writing of checkpoints. The default starts its thread only when it is first used.
    writer: Executor = field(default_factory=lambda: ThreadPoolExecutor(1, "checkpoint"))
    traffic: Traffic = field(default_factory=Traffic)
