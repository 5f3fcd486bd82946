"""A type that lets a kernel work on eight float32 values at once. Each of the eight is called a lane.

The kernels loop over rows of a few dozen numbers, such as the probabilities of an item's possible states.
LLVM, which numba compiles with, does not use the CPU's vector instructions for loops that short. So rows are
padded to a multiple of `WIDTH`, and the kernels step through them `WIDTH` numbers at a time. Every operation is
plain IEEE arithmetic in a fixed order, so a CPU without wide registers gets the same bits.

Lanes take `+`, `-`, `*` and `/`, with each other or with a number. Nothing here checks bounds.

Most functions here are numba intrinsics. An intrinsic runs at compile time, and is given the types of its
arguments, after a first parameter that callers leave out. It returns its signature, and a function `build` that
writes its LLVM instructions.
"""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic
from numba.extending import lower_builtin, models, register_model, type_callable

WIDTH = 8

intrinsic: Any = _intrinsic
_INT = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTS = ir.VectorType(_INT, WIDTH)

_EXP_FLOOR = -30.0
_EXP_DEGREE = 6  # of the Taylor series
_MANTISSA_BITS = 23  # of a float32; its exponent lies just above them


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


_LANES = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, front_type: Any) -> None:
        super().__init__(manager, front_type, _FLOATS)


def padded(n: int) -> int:
    """`n` rounded up to a multiple of `WIDTH`."""
    return -(-n // WIDTH) * WIDTH


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Lanes as they are, or a number copied into every lane."""
    if kind == _LANES:
        return value
    first = builder.insert_element(_FLOATS(None), context.cast(builder, value, kind, types.float32), _INT(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """A pointer to `array[index]`, for an intrinsic whose first two arguments are an array and an index."""
    kind, index_kind = signature.args[:2]
    is_tuple = isinstance(index_kind, types.BaseTuple)
    parts = zip(cgutils.unpack_tuple(builder, args[1]), index_kind, strict=True) if is_tuple else None
    index = [context.cast(builder, i, k, types.intp) for i, k in parts or [(args[1], index_kind)]]
    return cgutils.get_item_pointer(
        context, builder, kind, context.make_array(kind)(context, builder, args[0]), index
    )


def _vector_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """The same as `_address`, but as a pointer to `WIDTH` elements."""
    element = context.get_data_type(signature.args[0].dtype)
    return builder.bitcast(
        _address(context, builder, signature, args), ir.VectorType(element, WIDTH).as_pointer()
    )


def _convert(builder: Any, lanes: Any, dtype: Any) -> Any:
    """The lanes as a vector of `dtype`, which is float32 or a type of integer."""
    if dtype == types.float32:
        return lanes
    whole = builder.fptosi(lanes, _INTS)
    resize = builder.sext if dtype.bitwidth > 32 else builder.trunc
    return resize(whole, ir.VectorType(ir.IntType(dtype.bitwidth), WIDTH))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`array[index]` and the seven values after it. Integers become floats."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(_vector_address(context, builder, signature, args), align=1)
        if array.dtype == types.float32:
            return values
        return (builder.sitofp if array.dtype.signed else builder.uitofp)(values, _FLOATS)

    return _LANES(array, index), build


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """The reverse of `load`. An integer array gets the values rounded toward zero."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values = _convert(builder, _as_lanes(context, builder, args[2], value), array.dtype)
        builder.store(values, _vector_address(context, builder, signature, args), align=1)

    return types.none(array, index, value), build


@intrinsic
def add_to(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Add in the array's own type, so that whole numbers add to an integer array exactly."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _vector_address(context, builder, signature, args)
        add = builder.fadd if array.dtype == types.float32 else builder.add
        values = add(builder.load(address, align=1), _convert(builder, args[2], array.dtype))
        builder.store(values, address, align=1)

    return types.none(array, index, _LANES), build


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Have the CPU start loading `array[index]` into its cache. An index out of bounds is harmless."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args), cgutils.voidptr_t)
        is_record = isinstance(array.dtype, types.Record)  # which may lie across two lines of the cache
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, in_every_cache_level, as_data = _INT(0), _INT(3), _INT(1)
        for offset in (0, array.dtype.size - 1) if is_record else (0,):
            at = builder.gep(address, [_INT(offset)])
            builder.call(function, [at, for_reading, in_every_cache_level, as_data])

    return types.none(array, index), build


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """One number in every lane."""
    return _LANES(value), lambda context, builder, _, args: _as_lanes(context, builder, args[0], value)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _building(combine: Any) -> Any:
    """A `build` that combines two values lane by lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (_as_lanes(context, builder, *pair) for pair in zip(args, signature.args, strict=True))
        return combine(builder, a, b)

    return build


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    return _LANES(left, right), _building(_larger)


def _reduction(combine: Any) -> Any:
    """An intrinsic that combines all the lanes of a value into one number."""

    @intrinsic
    def apply(_: Any, lanes: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            (value,) = args
            # Combine each lane with the one 4 away, then 2, then 1. Every lane then holds the result.
            for distance in (4, 2, 1):
                partners = builder.shuffle_vector(value, value, _INTS([i ^ distance for i in range(WIDTH)]))
                value = combine(builder, value, partners)
            return builder.extract_element(value, _INT(0))

        return types.float32(_LANES), build

    return apply


total = _reduction(ir.IRBuilder.fadd)
largest = _reduction(_larger)


def _define(operation: Any, combine: Any) -> None:
    """Make a Python operator work on lanes."""

    @type_callable(operation)
    def _typing(_: Any) -> Any:
        return lambda left, right: _LANES if _LANES in (left, right) else None

    for operands in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
        lower_builtin(operation, *operands)(_building(combine))


for _name, _instruction in [("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")]:
    _define(getattr(operator, _name), getattr(ir.IRBuilder, _instruction))
    _define(getattr(operator, "i" + _name), getattr(ir.IRBuilder, _instruction))


@intrinsic
def exp(_: Any, lanes: Any) -> Any:
    """exp of values up to 0, to about six digits.

    Values below `_EXP_FLOOR` are raised to it. Otherwise products of the results could become subnormal
    floats, which are so near to zero that CPUs handle them slowly.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def constant(value: float) -> Any:
            return _FLOATS([value] * WIDTH)

        # Write x as twos * log(2) + rest, with a whole `twos` and a small `rest`. Then exp(rest) is a short
        # series, and to multiply it by 2**twos is to add `twos` to the float's exponent.
        x = _larger(builder, args[0], constant(_EXP_FLOOR))
        twos = builder.fptosi(builder.fsub(builder.fmul(x, constant(1 / math.log(2))), constant(0.5)), _INTS)
        rest = builder.fsub(x, builder.fmul(builder.sitofp(twos, _FLOATS), constant(math.log(2))))
        series = constant(1 / math.factorial(_EXP_DEGREE))
        for power in reversed(range(_EXP_DEGREE)):
            series = builder.fadd(builder.fmul(series, rest), constant(1 / math.factorial(power)))
        exponent = builder.shl(twos, _INTS([_MANTISSA_BITS] * WIDTH))
        return builder.bitcast(builder.add(builder.bitcast(series, _INTS), exponent), _FLOATS)

    return _LANES(_LANES), build
