"""The deterministic core: events in, posteriors out. Start at `engine.py`, and then read `state/parts.py`.

The rest of the program imports only these names.
"""

from streamrasch.engine.engine import Engine
from streamrasch.engine.estimates.draw import Draw, Pool, expert_wait_ms
from streamrasch.engine.first_run import compiling_on_two_cores, warm_up
from streamrasch.engine.items.changes import Catalog
from streamrasch.engine.items.labels import STATUSES
from streamrasch.engine.items.queue import Remaining, Turn
from streamrasch.engine.items.tags import Column
from streamrasch.engine.state.ids import hash_ids
from streamrasch.engine.state.snapshot import Snapshot
from streamrasch.engine.state.sums import LISTED, Grouped, Sums, summed
from streamrasch.engine.update.exchange import CROWD
from streamrasch.engine.update.patterns import Groups
from streamrasch.engine.workers.report import Change
from streamrasch.engine.workers.verdicts import VERDICTS

__all__ = [
    "CROWD",
    "LISTED",
    "STATUSES",
    "VERDICTS",
    "Catalog",
    "Change",
    "Column",
    "Draw",
    "Engine",
    "Grouped",
    "Groups",
    "Pool",
    "Remaining",
    "Snapshot",
    "Sums",
    "Turn",
    "compiling_on_two_cores",
    "expert_wait_ms",
    "hash_ids",
    "summed",
    "warm_up",
]
