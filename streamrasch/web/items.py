"""The routes about items. Catalogues are scanned outside the loop's lock; only one page is read inside."""

from typing import Any, NamedTuple

import numpy as np

from streamrasch.core import tables
from streamrasch.core.errors import NotFound, quote
from streamrasch.core.events import Sample
from streamrasch.core.ids import Ids
from streamrasch.daemon.status import Status
from streamrasch.engine import STATUSES, Catalog, Engine
from streamrasch.web import search
from streamrasch.web.listing import Pins, Query, Row, places_in, rows_of

SORTS = ("doubt", "sure", "newest", "oldest")
VOTE_SORTS = ("shift", "side")
SIDES = ("for", "against", "not_counted")
_FAINT = 0.005  # a vote for another level is for the label only if it adds this much to its probability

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
            "note": _absence(status, filters[0].strip()),
        }


def _absence(status: Status, item: str) -> str | None:
    """What has become of an item that the job knows, and that has no row."""
    if not item:
        return None
    ids = Ids.of([item])
    with status.engines.borrowed() as engines:
        if any(engine.are_frozen(ids)[0] for engine in engines):
            return (
                f"the item {quote(item)} is frozen, so its votes have left memory. Unless it was forgotten, its "
                "last label is in the download and on the posterior topic"
            )
        if any(engine.are_registered(ids)[0] for engine in engines):
            return f"the item {quote(item)} is registered, and awaits its first rating"
    return None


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


def _given(engine: Engine, item: str) -> Row:
    """What `gold` and `describe` events have said of the item."""
    rows = np.array([engine.item_row(item)])
    (answer,), (sample,) = engine.gold_of(rows)
    return {
        "gold": (*engine.scale.names, "dont_know")[answer] if answer >= 0 else None,
        "sample": Sample(sample).name.lower() if sample != Sample.UNMARKED else None,
        "text": engine.texts_of(Ids.of([item]))[0],
        "tags": engine.tags_of(rows)[0],
        "prediction": engine.explain_prediction(item),
    }


def one(status: Status, query: Query) -> Row:
    """An item, with a page of its votes: those in force first, and the weightiest of them first."""
    item, window = query.text("id", required=True), query.window()
    sort = query.choice("sort", VOTE_SORTS, "shift")
    with status.engines.borrowed() as engines:
        engine = next((engine for engine in engines if engine.are_listed(Ids.of([item]))[0]), None)
        if engine:
            (row,), votes = _read(engine, [item]), engine.explain(item)
            row |= _given(engine, item)
    if not engine:
        here = "this member's partitions" if status.group else "the state"
        raise NotFound(_absence(status, item) or f"the item {quote(item)} was not found in {here}")

    label = row.get("label")
    sides = _sides(votes, row)
    votes["side"] = [SIDES[side] for side in sides]
    weights = np.abs(np.nan_to_num(votes["support" if sort == "side" and label is not None else "shift"]))
    chosen = np.lexsort((-weights, sides if sort == "side" else ~votes["in_force"]))[window]
    shown = tables.take(votes, chosen.tolist())
    with status.engines.borrowed():
        workers = np.array([engine.worker_row(worker) for worker in shown["worker"]], np.intp)
        shown["verdict"] = engine.worker_feed.table(workers)["verdict"]
    counts = {side: votes["side"].count(side) for side in SIDES}
    return row | {"total_votes": len(sides), "votes": rows_of(shown), "sides": counts}
