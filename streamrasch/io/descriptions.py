"""Items' tags and texts, from a file's columns and from its `describe` events."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streamrasch.core.descriptions import Description, Descriptions, parse_description
from streamrasch.core.errors import InputError, Rejected, quote
from streamrasch.core.events import NO_ANSWER, Events, Op
from streamrasch.core.scale import Scale
from streamrasch.io.arrow import CodedColumn, combined
from streamrasch.io.options import ReadOptions
from streamrasch.io.screen import Screened
from streamrasch.records.descriptions import description_of, length_of


class Describer:
    """Serves one question. An item is described once, however many of its rows repeat the same values.

    Attributes:
        groups: Each item's value under `--by`.
    """

    def __init__(self, options: ReadOptions, scale: Scale | None = None) -> None:
        self._tags, self._n_levels = list(options.tags), scale.size if scale else None
        self.groups: dict[str, str] = {}
        self._values: dict[str, dict[str, str]] = {name: {} for name in self._tags}  # each by item
        self._texts: dict[str, int] = {}  # the hash of each item's latest
        self._faults, self._examples = Counter[str](), dict[str, str]()  # by reason

    def described(self, batch: Screened, keep: np.ndarray) -> Events:
        """The rows to keep, with a `describe` event before any row that tells something new of its item."""
        own = dict(self._of_events(batch))
        keep = keep & (batch.events.op != Op.DESCRIBE)
        batch.file.summary.accept(batch.events.take(keep))
        if not (found := dict(self._of_columns(batch)) | own):
            return batch.events if keep.all() else batch.events.take(keep)
        batch.file.summary.counts["other events"] += len(own)
        place = np.zeros(len(keep), np.intp)
        place[list(found)] = 1 + np.arange(len(found))
        rows, is_own = np.nonzero(np.stack([place > 0, keep], axis=1))
        events, is_new = batch.events.take(rows), is_own == 0
        events.op[is_new], events.answer[is_new] = Op.DESCRIBE, NO_ANSWER
        events.worker.stops[is_new] = events.worker.starts[is_new]
        descriptions = Descriptions.of([Description(), *found.values()])
        return replace(events, descriptions=descriptions.take(place[rows] * is_new))

    def warnings(self) -> Iterator[str]:
        for reason, n in self._faults.items():
            yield f"Warning: {n} description(s) are rejected, {reason}; their ratings count. {self._examples[reason]}"

    def _of_events(self, batch: Screened) -> Iterator[tuple[int, Description]]:
        for row in np.flatnonzero(batch.events.op == Op.DESCRIBE).tolist():
            fields = batch.descriptions[batch.lines[row]]
            is_shared = batch.question and not (batch.file.layout.paths("question") and batch.question[row])
            try:
                if (prediction := fields.get("prediction")) is not None:
                    if is_shared:
                        raise Rejected(
                            "bad_prediction", "the prediction does not say which question it is for"
                        )
                    self._n_levels = self._n_levels or length_of(prediction)
                yield row, parse_description(fields, self._n_levels or 0)
            except Rejected as fault:
                batch.file.drop("rejected", fault.reason, batch.lines[row : row + 1], fault.detail)
                batch.file.good -= 1

    def _of_columns(self, batch: Screened) -> Iterator[tuple[int, Description]]:
        if not (columns := {name: cells for name, cells in batch.fields.items() if name.startswith("--")}):
            return
        items, is_forget = CodedColumn.of_ids(batch.events.item), batch.events.op == Op.FORGET
        texts = [cells for name, cells in columns.items() if name.startswith("--text")]
        alike = combined(items.index, np.cumsum(is_forget), *(cells.index for cells in columns.values()))
        for row in np.unique(alike, return_index=True)[1].tolist():
            if not (item := items[row]):
                continue
            if is_forget[row]:  # It erases the description, so a later row must give it again.
                self._texts.pop(item, None)
                for known in self._values.values():
                    known.pop(item, None)
                continue
            if "--by" in columns:
                _is_new(self.groups, item, columns["--by"][row], "--by")
            news = [
                _is_new(self._values[n], item, columns[f"--tag {n}"][row], f"--tag {n}") for n in self._tags
            ]
            tags = {name: known.get(item) for name, known in self._values.items() if any(news)}
            parts = tuple(filter(None, (cells[row] for cells in texts)))
            if has_new_text := bool(parts) and self._texts.get(item) != hash(parts):
                self._texts[item] = hash(parts)
            description, faults = description_of(tags, parts if has_new_text else ())
            for fault in faults:
                self._faults[fault.reason] += 1
                self._examples.setdefault(fault.reason, f"For the item {quote(item)}, {fault.detail}")
            if description != Description():
                yield row, description


def _is_new(known: dict[str, str], item: str, value: str, flag: str) -> bool:
    """An item in two groups is most likely two items under one id, whose votes would be mixed."""
    if value and known.get(item, value) != value:
        raise InputError(
            f"the item {quote(item)} has both {quote(known[item])} and {quote(value)} for {flag}. "
            "If those are two items, add that column to --item"
        )
    return bool(value) and item not in known and bool(known.setdefault(item, value))
