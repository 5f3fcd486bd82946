"""The deterministic core: events in, posteriors out. Start at `engine.py`, and then read `state/parts.py`.

The rest of the program imports only these names.
"""

from streamrasch.engine.core import Engine, warm_up
from streamrasch.engine.evidence import WorkerVotes
from streamrasch.engine.exchange import CROWD
from streamrasch.engine.feed import Catalog
from streamrasch.engine.idtable import hash_ids
from streamrasch.engine.labels import STATUSES
from streamrasch.engine.offers import Remaining, Turn
from streamrasch.engine.patterns import Groups
from streamrasch.engine.snapshot import Snapshot
from streamrasch.engine.verdicts import VERDICTS
from streamrasch.model import MODELS

__all__ = [
    "CROWD",
    "MODELS",
    "STATUSES",
    "VERDICTS",
    "Catalog",
    "Engine",
    "Groups",
    "Remaining",
    "Snapshot",
    "Turn",
    "WorkerVotes",
    "hash_ids",
    "warm_up",
]
