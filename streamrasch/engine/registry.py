"""It has moved."""

from streamrasch.engine.idtable import Registry

__all__ = ["Registry"]
