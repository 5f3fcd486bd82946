"""Which of a table's rows hold each vote, as its change events tell.

Unless the primary key is the vote, several rows can hold one vote, at once or in turn. Their changes lie in different
partitions and may have the same time, so no single change says whether the vote is gone. All of them together do: of
the rows that still hold it, the one that was written last decides.
"""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from streamrasch.core.errors import StreamraschError
from streamrasch.kafka.batch import Record

Vote = tuple[str, str, str]  # the question, the item and the worker

_TABLE = """
    CREATE TABLE held (row, vote, answer, ts, changed, position, part, PRIMARY KEY (row, vote)) WITHOUT ROWID;
    CREATE INDEX by_vote ON held (vote);
"""
# A row's changes come in order, except from different partitions, as those of a table with no key do.
_PUT = """
    INSERT INTO held VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (row, vote) DO UPDATE
    SET answer = excluded.answer, ts = max(ts, excluded.ts),
        changed = excluded.changed, position = excluded.position, part = excluded.part
    WHERE part = excluded.part
        OR (excluded.changed, excluded.position, excluded.answer != '') > (changed, position, answer != '')
"""
# It has the latest time of any row's vote, or it could not replace that of a newer row which is gone.
_STANDING = """
    SELECT answer, max(ts) OVER (), changed, position FROM held WHERE vote = ?
    ORDER BY answer != '' DESC, ts DESC, changed DESC, position DESC, row LIMIT 1
"""


class Holding(NamedTuple):
    """One row's part in a vote."""

    answer: str  # "" once the row has given the vote up
    ts: int  # of the vote that the row made; 0 if that is not known
    changed: int  # when the database made the row's latest change
    position: int  # of that change in the database's log; 0 if that is not known


def row_id(record: Record, vote: Vote | None = None) -> int:
    """In a table with no key, a row is known only by its vote."""
    return hash(record.key or vote)


class RowIndex:
    """It grows with the table, so it is kept in a temporary file."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(_TABLE)

    def put(self, record: Record, vote: Vote, holding: Holding) -> None:
        self._run(_PUT, (row_id(record, vote), json.dumps(vote), *holding, record.partition))

    def held_by(self, row: int) -> list[Vote]:
        return self._votes("SELECT vote FROM held WHERE row = ? AND answer != ''", row)

    def given_up_by(self, rows: Iterable[int]) -> set[Vote]:
        query = "SELECT vote FROM held WHERE row = ? AND answer = ''"
        return {vote for row in rows for vote in self._votes(query, row)}

    def standing(self, vote: Vote) -> Holding:
        """That of the row which decides."""
        return Holding(*self._run(_STANDING, [json.dumps(vote)])[0])

    def close(self) -> None:
        self._db.close()

    def _votes(self, query: str, row: int) -> list[Vote]:
        return [tuple(json.loads(vote)) for (vote,) in self._run(query, [row])]

    def _run(self, statement: str, values: Sequence[object]) -> list[tuple]:
        try:
            return self._db.execute(statement, values).fetchall()
        except sqlite3.OperationalError as error:
            raise StreamraschError(
                f"cannot keep the index of the table's rows in a temporary file: {error}. "
                "Nothing is lost: set TMPDIR to a folder with room, and start ingest again"
            ) from None
