"""The three models, and the arithmetic that they have in common. Start with `base.py`, which defines the words."""

from streamrasch.model.base import Model
from streamrasch.model.partial_credit import Ordinal, Rasch
from streamrasch.model.robust import Robust

#: Each model by the name that users give. It is called with the number of levels.
MODELS: dict[str, type[Model]] = {model.name: model for model in (Robust, Ordinal, Rasch)}
