"""How a part of the state declares its fields. `state.py` has the parts themselves.

A field is declared once, and is then created, grown, counted, frozen, saved and checked with no more code.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np

N = TypeVar("N", bool, int, float)


@dataclass(frozen=True)
class ArrayField:
    dtype: np.dtype
    axes: tuple[str | int, ...]
    saved: bool

    def shape(self, lengths: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(lengths[axis] if isinstance(axis, str) else axis for axis in self.axes)

    def zeros(self, lengths: Mapping[str, int]) -> np.ndarray:
        return np.zeros(self.shape(lengths), self.dtype)


def array(dtype: Any, *axes: str | int, saved: bool = True) -> np.ndarray:
    """Declare an array, which starts as zeros. Each axis is a length, or a name from `State.lengths`.

    Pass `saved=False` for an array that you rebuild in `snapshot.state_of`.
    """
    field: Any = ArrayField(np.dtype(dtype), axes, saved)
    return field


class NumberField:
    """Reads and writes one value of its part's `numbers`."""

    def __init__(self, initial: bool | int | float) -> None:
        self.initial = initial
        self.dtype = "<f8" if isinstance(initial, float) else "<i8"

    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    def __get__(self, part: "Part", _: type) -> Any:
        return part.numbers[self.name].item()

    def __set__(self, part: "Part", value: float) -> None:
        part.numbers[self.name] = value


def number(initial: N) -> N:
    """Declare a number or a flag. It starts as `initial`."""
    field: Any = NumberField(initial)
    return field


class Part:
    """Some arrays and numbers that belong together.

    The numbers are kept in `numbers`, an array of one record, so that kernels can read and write them.
    """

    ARRAYS: ClassVar[dict[str, ArrayField]]
    NUMBERS: ClassVar[dict[str, NumberField]]

    def __init_subclass__(cls) -> None:
        cls.ARRAYS = {name: field for name, field in vars(cls).items() if isinstance(field, ArrayField)}
        cls.NUMBERS = {name: field for name, field in vars(cls).items() if isinstance(field, NumberField)}

    def __init__(self, lengths: Mapping[str, int]) -> None:
        record = np.dtype([(name, field.dtype) for name, field in self.NUMBERS.items()])
        self.numbers = np.array([tuple(field.initial for field in self.NUMBERS.values())], record)
        for name, field in self.ARRAYS.items():
            setattr(self, name, field.zeros(lengths))
