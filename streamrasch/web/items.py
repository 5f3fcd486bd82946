"""The routes about items. Catalogues are scanned outside the loop's lock; only one page is read inside."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamrasch import stats
from streamrasch.core import tables
from streamrasch.core.errors import NotFound, quote
from streamrasch.core.ids import Ids
from streamrasch.daemon.status import Status
from streamrasch.engine import STATUSES, Catalog, Engine, hash_ids
from streamrasch.web import search
from streamrasch.web.listing import MAX_PAGE, Pins, Query, Row, places_in, rows_of

SORTS = ("doubt", "sure", "newest", "oldest")
VOTE_SORTS = ("shift", "side")
SIDES = ("for", "against", "not_counted")
_FAINT = 0.005  # a vote for another level is for the label only if it adds this much to its probability
_SHORTLIST = 2_000  # of the items that would be drawn first, and as many of the most doubtful
_CELLS_IN_A_TURN = 30_000  # items times states
_PATIENCE_S = 60.0  # a download that has begun should outlast a large checkpoint

Catalogs = dict[int | None, Catalog]  # by partition, as the engines are


def _catalogs(status: Status) -> Catalogs:
    with status.engines.borrowed():
        engines = sorted(status.engines.by_partition.items(), key=lambda pair: pair[0] or 0)
        catalogs = {partition: engine.item_feed.catalog() for partition, engine in engines}
    # The loop goes on writing to the doubts.
    return {key: catalog._replace(doubt=catalog.doubt.copy()) for key, catalog in catalogs.items()}


class _Candidates(NamedTuple):
    rows: np.ndarray  # those that pass the filters
    keys: np.ndarray  # which order them
    statuses: np.ndarray  # how many of each status match the search


def _candidates(catalog: Catalog, text: str, status: str, sort: str) -> _Candidates:
    found = search.match(catalog.ids, text) if text else None
    matching = catalog.is_listed if found is None else catalog.is_listed & (found != search.NONE)
    by_status = {name: matching & (catalog.status == code) for code, name in enumerate(STATUSES)}
    rows = np.flatnonzero(by_status[status] if status else matching)
    keys = catalog.doubt[rows] if sort in ("doubt", "sure") else rows.astype(np.float64)
    if sort in ("doubt", "sure"):  # random gold keeps the crowd's doubt while it is in the queue
        keys[by_status["gold"][rows]] = 0
    if sort in ("doubt", "newest"):
        keys = -keys
    if sort in ("doubt", "sure"):  # an item with no label is neither sure nor doubtful
        keys[by_status["unrated"][rows] | np.isnan(keys)] = np.inf
    if found is not None:
        keys[found[rows] == search.WHOLE] = -np.inf  # or the item "7" would be lost among all with a 7
    return _Candidates(rows, keys, np.array([np.count_nonzero(mask) for mask in by_status.values()]))


def _read(engine: Engine, items: list[str]) -> list[Row]:
    """Those of the items that the engine holds. They go by id, as a freeze may have moved their rows."""
    rows = engine.listed_rows(Ids.of(items))
    return rows_of(engine.item_table(rows)) if len(rows) else []


class Listing:
    """Pages of items. Under a pin, the members and their order hold still, and only the figures are new."""

    def __init__(self) -> None:
        self._pins = Pins[Catalogs]()

    def page(self, status: Status, query: Query) -> Row:
        filters = query.text("q"), query.choice("status", STATUSES), query.choice("sort", SORTS, "doubt")
        window = query.window()
        pin, catalogs = self._pins.get(query.text("pin"), lambda: _catalogs(status))
        parts = [_candidates(catalog, *filters) for catalog in catalogs.values()]
        chosen = places_in(np.concatenate([part.keys for part in parts] or [np.empty(0)]), window)

        total, found = 0, dict[int, Row]()
        for (partition, catalog), part in zip(catalogs.items(), parts, strict=True):
            places = chosen[(total <= chosen) & (chosen < total + len(part.rows))]
            place_of = dict(zip(catalog.ids.take(part.rows[places - total]).texts(), places, strict=True))
            total += len(part.rows)
            if place_of:
                with status.engines.borrowed():
                    engine = status.engines.by_partition.get(partition)  # a group may have moved it
                    rows = _read(engine, list(place_of)) if engine else []
                found |= {place_of[row["item"]]: row for row in rows}
        counts = sum((part.statuses for part in parts), np.zeros(len(STATUSES), int))
        return {
            "total": total,
            "items": [found[place] for place in chosen if place in found],
            "statuses": dict(zip(STATUSES, counts.tolist(), strict=True)),
            "pin": pin,
        }


def _sides(votes: dict[str, Any], item: Row) -> np.ndarray:
    """Each vote's index into SIDES. Where items have scores, a vote that raises the score is for."""
    if "label" not in item:
        is_for = votes["shift"] >= 0
    elif (label := item["label"]) is None:
        is_for = np.array([answer == "dont_know" for answer in votes["label"]], bool)
    else:
        agrees = np.array([answer == label for answer in votes["label"]], bool)
        is_for = agrees | (votes["support"] >= _FAINT)
    return np.where(votes["in_force"], ~is_for, SIDES.index("not_counted"))


def one(status: Status, query: Query) -> Row:
    """An item, with a page of its votes: those in force first, and the weightiest of them first."""
    item, window = query.text("id", required=True), query.window()
    sort = query.choice("sort", VOTE_SORTS, "shift")
    with status.engines.borrowed() as engines:
        for engine in engines:
            if found := _read(engine, [item]):
                votes = engine.explain(item)
                break
        else:
            here = "this member's partitions" if status.group else "the state"
            raise NotFound(f"the item {quote(item)} was not found in {here}")

    label = found[0].get("label")
    sides = _sides(votes, found[0])
    votes["side"] = [SIDES[side] for side in sides]
    weights = np.abs(np.nan_to_num(votes["support" if sort == "side" and label is not None else "shift"]))
    chosen = np.lexsort((-weights, sides if sort == "side" else ~votes["in_force"]))[window]
    shown = tables.take(votes, chosen.tolist())
    with status.engines.borrowed():
        workers = np.array([engine.worker_row(worker) for worker in shown["worker"]], np.intp)
        shown["verdict"] = engine.worker_feed.table(workers)["verdict"]
    counts = {side: votes["side"].count(side) for side in SIDES}
    return found[0] | {"total_votes": len(sides), "votes": rows_of(shown), "sides": counts}


def for_review(status: Status, query: Query) -> Row:
    """The expert's queue. `stats.review` chooses it, from a shortlist, so that the loop barely waits."""
    count = query.number("n", 10, MAX_PAGE)
    with status.engines.borrowed() as engines:
        catalogs = [engine.item_feed.catalog() for engine in engines]
    if not engines:
        return {"items": []}
    size = max(_SHORTLIST // len(engines), MAX_PAGE)
    shortlists = [_shortlist(catalog, size) for catalog in catalogs]
    with status.engines.borrowed():
        among = [engine.listed_rows(ids) for engine, ids in zip(engines, shortlists, strict=True)]
        table = stats.review(engines, count, among=among)
    return {"items": rows_of({"item": table["item"], "sample": table["sample"]})}


def _shortlist(catalog: Catalog, size: int) -> Ids:
    """All gold is in it, since that decides how many items are drawn by chance. The draw goes by the ids' hashes."""
    wanted, rows = catalog.has_gold.copy(), np.flatnonzero(catalog.is_listed & ~catalog.has_gold)
    if len(rows) <= size:
        wanted[rows] = True
    else:
        for keys in (hash_ids(catalog.ids)[rows], -catalog.doubt[rows]):
            wanted[rows[np.argpartition(keys, size)[:size]]] = True
    return catalog.ids.take(wanted)


def labels_csv(status: Status) -> Iterator[bytes]:
    """The label table, a few items at a time. Each item that was there when the download began comes once, as it
    stands when its turn comes."""
    from streamrasch.io.write import csv_bytes  # pyarrow is slow to load

    with status.engines.borrowed(_PATIENCE_S) as engines:
        if not engines:
            return
        scale, no_rows = engines[0].scale, engines[0].item_table([])
    yield csv_bytes(tables.flat(no_rows, scale))
    parts = (part for engine in engines for part in _parts(status, engine))
    if not engines[0].model.has_levels:  # a percentile needs every score
        parts = (whole for whole in [tables.concat([no_rows, *parts])])
    for part in parts:
        yield csv_bytes(tables.flat(part, scale), header=False)


def _parts(status: Status, engine: Engine) -> Iterator[tables.Table]:
    """The items go by id, as a freeze may move their rows between two turns."""
    with status.engines.borrowed(_PATIENCE_S):
        ids = engine.item_ids
    step = max(_CELLS_IN_A_TURN // engine.model.n_states, 1)
    for start in range(0, len(ids.starts), step):
        with status.engines.borrowed(_PATIENCE_S):
            part = engine.item_table(engine.listed_rows(ids.take(slice(start, start + step))))
        yield part
