"""Items' tags and texts, from a file's columns and from its `describe` events."""

from collections import defaultdict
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
        self._n_levels = scale.size if scale else 0
        self._tags = {name: dict[str, str]() for name in options.tags}  # each by item
        self._texts: dict[str, int] = {}  # the hash of each item's latest
        self._faults: dict[str, list[str]] = defaultdict(list)  # by reason
        self.groups: dict[str, str] = {}

    def described(self, batch: Screened, keep: np.ndarray) -> Events:
        """The rows to keep, with a `describe` event before any row that tells something new of its item."""
        own, keep = dict(self._of_events(batch)), keep & (batch.events.op != Op.DESCRIBE)
        batch.file.summary.accept(events := batch.events if keep.all() else batch.events.take(keep))
        if not (found := dict(self._of_columns(batch)) | own):
            return events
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
        for reason, found in self._faults.items():
            yield f"Warning: {len(found)} description(s) are rejected, {reason}; their ratings count. {found[0]}"

    def _of_events(self, batch: Screened) -> Iterator[tuple[int, Description]]:
        for row in np.flatnonzero(batch.events.op == Op.DESCRIBE).tolist():
            fields = batch.written[batch.lines[row]]
            is_shared = batch.question and not (batch.file.layout.paths("question") and batch.question[row])
            try:
                if (prediction := fields.get("prediction")) and is_shared:
                    raise Rejected("bad_prediction", "the prediction does not say which question it is for")
                description = parse_description(fields, self._n_levels or length_of(prediction))
                self._n_levels = self._n_levels or len(description.prediction or ())
                yield row, description
            except Rejected as fault:
                batch.file.drop("rejected", fault.reason, batch.lines[row : row + 1], fault.detail)
                batch.file.good -= 1

    def _of_columns(self, batch: Screened) -> Iterator[tuple[int, Description]]:
        if not (columns := {flag: cells for flag, cells in batch.fields.items() if flag.startswith("--")}):
            return
        items, is_forget = CodedColumn.of_ids(batch.events.item), batch.events.op == Op.FORGET
        alike = combined(items.index, np.cumsum(is_forget), *(cells.index for cells in columns.values()))
        for row in np.unique(alike, return_index=True)[1].tolist():
            if is_forget[row]:  # It erases the description, so a later row must give it again.
                self._texts.pop(items[row], None)
                for known in self._tags.values():
                    known.pop(items[row], None)
            elif items[row] and any(new := self._news(items[row], {f: c[row] for f, c in columns.items()})):
                yield row, new

    def _news(self, item: str, cells: dict[str, str]) -> Description:
        _note(self.groups, item, cells, "--by")
        is_new = [_note(known, item, cells, f"--tag {name}") for name, known in self._tags.items()]
        tags = {name: known.get(item) for name, known in self._tags.items() if any(is_new)}
        texts = tuple(cell for flag, cell in cells.items() if cell and flag.startswith("--text"))
        if has_new_text := bool(texts) and self._texts.get(item) != hash(texts):
            self._texts[item] = hash(texts)
        description, faults = description_of(tags, texts * has_new_text)
        for fault in faults:
            self._faults[fault.reason].append(f"For the item {quote(item)}, {fault.detail}")
        return description


def _note(known: dict[str, str], item: str, cells: dict[str, str], flag: str) -> bool:
    """Returns whether the value is new. An item in two groups is most likely two items under one id."""
    is_new = item not in known
    if (value := cells.get(flag)) and known.setdefault(item, value) != value:
        raise InputError(
            f"the item {quote(item)} has both {quote(known[item])} and {quote(value)} for {flag}. "
            "If those are two items, add that column to --item"
        )
    return is_new and item in known
