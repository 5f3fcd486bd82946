"""What `describe` events have said of items.

Descriptions have rows of their own, found by the hash of their item's id. So one that comes before any rating gives
its item no row in the ledger, and cannot touch the fit. Each distinct set of tags is kept once, and texts lie end to
end in one array. What was replaced or erased stays there unused until `compact`, and is never saved.
"""

from collections.abc import Mapping

import msgspec
import numpy as np

from streamrasch.core.ids import Ids
from streamrasch.engine.kernels.arrays import DESCRIPTION
from streamrasch.engine.kernels.descriptions import copy_texts
from streamrasch.engine.state.ids import IdTable, for_kernels, grown, hash_ids
from streamrasch.engine.state.parts import Part, array, number

_SPARE_BYTES = 1 << 20  # so much may lie unused in any case
MOST_TAGS = 32  # that frozen items are summed by, and that tell cells apart

Tags = dict[str, str]


def value_hashes(values: list[str]) -> np.ndarray:
    """That of no value is 0."""
    texts = Ids.of(values)
    return hash_ids(texts) * (texts.stops > texts.starts)


class TagReader:
    """Reads sets of tags by their codes, of which 0 is the empty set.

    With a tag such as a user's id there are nearly as many sets as items, and estimates go over them every few
    seconds. So it remembers what it needs of each.
    """

    def __init__(self, table: IdTable) -> None:
        self._table, self._names, self._is_named = table, list[str](), np.zeros(0, bool)
        self._by_name: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def sets(self, codes: np.ndarray) -> list[Tags]:
        texts = iter(self._table.texts(codes[codes > 0] - 1))
        return msgspec.json.decode(f"[{','.join(next(texts) if code else '{}' for code in codes.tolist())}]")

    def names(self, codes: np.ndarray) -> list[str]:
        """Those in these sets and in the ones read before, up to `MOST_TAGS`."""
        self._is_named = grown(self._is_named, self._table.size + 1)
        new = np.unique(codes[~self._is_named[codes]])
        self._is_named[new] = True
        self._names = [*self._names, *sorted(set().union(*self.sets(new)) - {*self._names})][:MOST_TAGS]
        return sorted(self._names)

    def hashes(self, name: str, codes: np.ndarray) -> np.ndarray:
        """Of this tag's value in each set, or 0 where there is none."""
        known = self._by_name.get(name, (np.zeros(0, np.uint64), np.zeros(0, bool)))
        hashes, is_read = (grown(own, self._table.size + 1) for own in known)
        if len(new := np.unique(codes[~is_read[codes]])):
            hashes[new], is_read[new] = value_hashes([tags.get(name, "") for tags in self.sets(new)]), True
        if name in self._names:  # a request may ask for any name
            self._by_name[name] = hashes, is_read
        return hashes[codes]


class Descriptions(Part):
    """Its owner is update/describe.py. Row 0 is empty, and stands for every item that has no description."""

    records = array(DESCRIPTION, "descriptions")
    of_item = array(np.int32, "items")  # the row of its description

    n_rows = number(1)

    def __init__(self, lengths: Mapping[str, int]) -> None:
        super().__init__({**lengths, "descriptions": 1})
        self._hashes = IdTable()
        self.adopt(IdTable(), np.zeros(0, np.uint8))

    def adopt(self, tag_sets: IdTable, text: np.ndarray) -> None:
        """Take the tables that the records point into."""
        self.tag_sets, self._text, self._text_size = tag_sets, text, len(text)
        self.tag_reader = TagReader(tag_sets)
        self._compact_at = 2 * (len(text) + tag_sets.nbytes + self.n_rows) + _SPARE_BYTES

    def rebuild_index(self) -> None:
        keys = _as_ids(self.records["hash"][1 : self.n_rows])
        self._hashes = IdTable(keys.data, np.append(0, keys.stops))

    def find(self, hashes: np.ndarray) -> np.ndarray:
        return self._hashes.find(_as_ids(hashes)) + 1

    def add(self, hashes: np.ndarray) -> np.ndarray:
        """The rows for these items. The caller makes room for the new ones."""
        rows = self._hashes.add(_as_ids(hashes)) + 1
        self.n_rows = self._hashes.size + 1
        return rows

    def add_texts(self, texts: Ids) -> np.ndarray:
        """Returns where each one starts."""
        first, sizes = self._text_size, texts.stops - texts.starts
        self._text_size += int(sizes.sum())
        self._text = grown(self._text, self._text_size)
        copy_texts(*for_kernels(texts), self._text[first:])
        return first + np.cumsum(sizes) - sizes

    def texts(self, rows: np.ndarray | slice) -> Ids:
        starts = self.records["text_start"][rows]
        return Ids(self._text, starts, starts + self.records["text_size"][rows])

    def arrays(self) -> dict[str, np.ndarray]:
        """Only what is in use, in an order that does not depend on what was dropped. They never change."""
        records = self.records[: self.n_rows].view(np.uint8).copy().view(DESCRIPTION)
        text, offsets = _packed(self.texts(slice(self.n_rows)))
        records["text_start"] = offsets[:-1]

        codes, rows = records["tags"].copy(), np.arange(self.n_rows)
        first_use = np.full(self.tag_sets.size + 1, self.n_rows)
        np.minimum.at(first_use, codes, rows)
        is_first = first_use[codes] == rows
        records["tags"] = np.cumsum(is_first)[first_use[codes]] - 1
        tags, tag_offsets = _packed(self.tag_sets.ids().take(codes[is_first][1:] - 1))
        return {"records": records, "text": text, "tag_sets.text": tags, "tag_sets.offsets": tag_offsets}

    def compact(self) -> None:
        self.records, text, tags, tag_offsets = self.arrays().values()
        self.adopt(IdTable(tags, tag_offsets), text)

    def compact_if_due(self) -> None:
        """Each time that the tables have doubled, so the cost for an event is constant."""
        if self._text_size + self.tag_sets.nbytes > self._compact_at:
            self.compact()

    @property
    def table_bytes(self) -> int:
        return self._hashes.nbytes + self.tag_sets.nbytes + self._text_size


def _as_ids(hashes: np.ndarray) -> Ids:
    starts = np.arange(len(hashes)) * hashes.itemsize
    return Ids(np.array(hashes).view(np.uint8), starts, starts + hashes.itemsize)


def _packed(texts: Ids) -> tuple[np.ndarray, np.ndarray]:
    """Their bytes end to end, and the offsets between them. Most often they lie so already."""
    offsets = np.append(0, np.cumsum(texts.stops - texts.starts))
    if ((texts.starts == offsets[:-1]) | (texts.starts == texts.stops)).all():
        return texts.data[: offsets[-1]], offsets  # a view is safe, since a table only grows at its end
    data = np.empty(offsets[-1], np.uint8)
    copy_texts(*for_kernels(texts), data)
    return data, offsets
