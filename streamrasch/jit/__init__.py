"""All that is particular to numba: its options, the cache of compiled code, and vectors of floats."""

from streamrasch.jit.compiling import helped_to_compile, helper, kernel, on_first_compile, subroutine

__all__ = ["helped_to_compile", "helper", "kernel", "on_first_compile", "subroutine"]
