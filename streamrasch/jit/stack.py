"""Scratch arrays for kernels, which have no heap. The most that one takes is 550 KB, on a scale of 101 levels."""

from typing import Any

from numba import types
from numba.core import cgutils

from streamrasch.jit.lanes import intrinsic


@intrinsic
def zeros(_: Any, shape: Any, dtype: Any) -> Any:
    """Like `np.zeros`, with a tuple as shape. It lasts until the kernel ends, so keep it small and out of loops."""
    kind = types.Array(dtype.dtype, len(shape), "C")

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element, array = context.get_data_type(kind.dtype), context.make_array(kind)(context, builder)
        lengths, strides = cgutils.unpack_tuple(builder, args[0]), list[Any]()
        n_bytes = array.itemsize = cgutils.intp_t(context.get_abi_sizeof(element))
        for length in reversed(lengths):
            strides.insert(0, n_bytes)
            n_bytes = builder.mul(n_bytes, length)
        array.shape, array.strides = args[0], cgutils.pack_array(builder, strides)
        array.nitems = builder.udiv(n_bytes, array.itemsize)
        array.data = builder.alloca(element, array.nitems)
        cgutils.memset(builder, array.data, n_bytes, 0)
        return array._getvalue()

    return kind(types.UniTuple(types.intp, len(shape)), dtype), build
