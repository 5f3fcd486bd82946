"""A classifier's predictions, from a table of `item` and a `p_<level>` column for each level."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from streamrasch.core.descriptions import PREDICTION, Description, Descriptions, are_predictions
from streamrasch.core.errors import InputError
from streamrasch.core.events import Events
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Scale
from streamrasch.io.answers import is_blank, number
from streamrasch.io.item_tables import PROBABILITIES, QUESTION, ItemTable, read_item_table
from streamrasch.io.names import listing
from streamrasch.io.options import ReadOptions
from streamrasch.io.screen import Screened
from streamrasch.io.write import unguarded


def read_prediction_table(path: str, options: ReadOptions) -> ItemTable:
    return read_item_table([path], replace(options, sheet=None), (PROBABILITIES, QUESTION))


def predictions_for(table: ItemTable, scales: Mapping[str, Scale | None]) -> dict[str, list[Events]]:
    """Each question's `describe` events. With no scale, the levels are the numbers in the headings."""
    path, asked = table.summary.files[0], table.questions
    if len(scales) > 1 and not asked:
        raise InputError(
            f"{path}: there are several questions ({listing(list(scales))}), so it needs a question column "
            "that says which each prediction is for"
        )
    if "" in scales and len(asked) > 1:
        raise InputError(
            f"{path}: the job has one question, so keep the rows of just one of {listing(asked)}"
        )
    by_question = {"": table.batches} if "" in scales else table.by_question(list(scales))
    found = {name: [_events(batch, scales[name]) for batch in own] for name, own in by_question.items()}
    if not table.summary.counts["used"]:
        raise InputError(f"{path}: it has no prediction to use\n{table.summary}")
    return found


def _events(batch: Screened, scale: Scale | None) -> Events:
    file = batch.file
    # `label` leaves a column empty for a question that lacks its level.
    columns = {name: cells for name, cells in batch.fields.items() if not all(map(is_blank, cells.counts()))}
    if batch.fields and not columns:
        file.drop("blank", "", batch.lines)
        return Events.of([])
    cells = [columns[name] for name in _in_order(list(columns), scale, file.path)]
    values = np.stack([np.array(list(map(_probability, own.texts)), float)[own.index] for own in cells], 1)
    is_good, is_empty = are_predictions(values), np.isnan(values).all(axis=1)
    is_empty[is_empty] = np.all([own.take(is_empty).compact().where(is_blank) for own in cells], axis=0)
    file.drop("blank", "", batch.lines[is_empty])
    if len(bad := np.flatnonzero(~is_good & ~is_empty)):
        detail = f"{listing([own[bad[0]] for own in cells])} must be numbers, none negative and not all 0"
        file.drop("rejected", "bad_prediction", batch.lines[bad], detail)
        file.good -= len(bad)
        file.check()
    descriptions = Descriptions.of([Description()]).take(np.zeros(len(values), np.intp))
    descriptions.given[:, PREDICTION] = True
    items = Ids.of(list(map(unguarded, batch.events.item.texts())))
    events = Events.describing(items, descriptions._replace(prediction=values))
    file.summary.accept(events := events.take(is_good))
    return events


def _in_order(names: list[str], scale: Scale | None, path: str) -> list[str]:
    """The columns for the levels, lowest first. `names` are their headings without `p_`."""
    if scale is None and len(names) > 1 and None not in map(number, names):
        return sorted(names, key=lambda name: number(name) or 0)
    if scale and sorted(scale.code(n) if n in scale else -1 for n in names) == list(range(scale.size)):
        return sorted(names, key=scale.code)
    raise InputError(
        f"{path}: it needs a column p_<level> for each of the levels ({scale or 'not known'}), and for no other. "
        f"It has those for {listing(names) or 'none'}. --levels gives the scale, lowest first"
    )


def _probability(cell: str) -> float:
    """A comma is a decimal one. A percentage will do, since each row is scaled to sum to 1."""
    try:
        return float(cell.replace(",", ".").removesuffix("%"))
    except ValueError:
        return np.nan
