"""`ingest` reads times as everything else does."""

from streamrasch.timestamps import parse_time as read_time

__all__ = ["read_time"]
