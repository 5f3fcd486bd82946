"""Functions that only compiled code calls, and which get machine code only as a part of a kernel.

numba would optimise each such function and make machine code for it, and then do both again in each caller. It would
also compile one for every width of integer and every constant that it is called with.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin


class _Part(JITCodeLibrary):
    """LLVM instructions that wait to be linked into a kernel."""

    def _optimize_final_module(self) -> None:
        """The kernel's own optimisation will cover them."""

    def _finalize_final_module(self) -> None:
        self._finalized = True  # and no machine code is made


def _general(kind: Any) -> Any:
    kind = types.unliteral(kind)
    return types.int64 if kind in types.integer_domain - {types.uint64} else kind


def make_linkable(function: Callable[..., Any], inline: bool) -> None:
    """Let compiled code call this function, with positional arguments."""

    @functools.cache
    def compiled(arguments: tuple) -> Any:
        flags: Any = compiler.Flags()
        target = cpu_target.target_context
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.error_model, flags.forceinline, flags.nrt = "numpy", inline, False
        part = _Part(target.codegen(), function.__qualname__)
        return compiler.compile_extra(
            target.typing_context, target, function, arguments, None, flags, {}, part
        )

    class Typing(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple, keywords: dict) -> Any:
            return None if keywords else compiled(tuple(map(_general, arguments))).signature

    infer_global(function, types.Function(Typing))

    @lower_builtin(function, types.VarArg(types.Any))
    def _call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = compiled(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, arguments)
