"""The three models, and the arithmetic that they have in common. Start with `base.py`, which defines the words.

A model is loaded only on use, so that a command can list them, and a daemon can catch signals, before numba loads.
"""

import pkgutil
from typing import TYPE_CHECKING

from streamrasch.core.errors import InputError, quote

if TYPE_CHECKING:
    from streamrasch.model.base import Model

#: Where each model's class is, by the name that users give.
MODELS = {
    "robust": "robust:Robust",
    "ordinal": "partial_credit:Ordinal",
    "rasch": "partial_credit:Rasch",
}
WHAT_EACH_GIVES = "robust and ordinal give each item a level; rasch gives it a score."


def model_named(name: str) -> type["Model"]:
    """It is called with the number of levels."""
    if name not in MODELS:
        raise InputError(f"the model {quote(name)} is not one of {', '.join(MODELS)}")
    return pkgutil.resolve_name(f"{__name__}.{MODELS[name]}")
