"""The deterministic core: events in, posteriors out. Start at `engine.py`, and then read `state/parts.py`.

The rest of the program imports only these names.
"""

from streamrasch.engine.engine import Engine, warm_up
from streamrasch.engine.items.changes import Catalog
from streamrasch.engine.items.labels import STATUSES
from streamrasch.engine.items.queue import Remaining, Turn
from streamrasch.engine.state.ids import hash_ids
from streamrasch.engine.state.snapshot import Snapshot
from streamrasch.engine.update.exchange import CROWD
from streamrasch.engine.update.patterns import Groups
from streamrasch.engine.workers.verdicts import VERDICTS

__all__ = [
    "CROWD",
    "STATUSES",
    "VERDICTS",
    "Catalog",
    "Engine",
    "Groups",
    "Remaining",
    "Snapshot",
    "Turn",
    "hash_ids",
    "warm_up",
]
