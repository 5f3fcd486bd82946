"""Import it from the package."""

from streamrasch.engine import warm_up

__all__ = ["warm_up"]
