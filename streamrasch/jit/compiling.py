"""The three kinds of compiled function.

Only Python calls a `kernel`. A `helper` or a `subroutine` can be called only from other compiled code.

All do without numba's runtime, whose counting of references to arrays is slow to compile and to run. So none can
allocate or return an array: the caller passes room for results, and `stack.zeros` gives scratch.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import numba
from numba.core import event

from streamrasch.jit.cache import KernelCache
from streamrasch.jit.linking import make_linkable

F = TypeVar("F", bound=Callable[..., Any])
_njit: Any = numba.njit  # its stubs lack some options
# A child's input ends when its parent does, even by SIGKILL.
_END_WITH_PARENT = """import os, threading
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()"""


def kernel(function: F) -> F:
    """Compile an entry point, which Python calls once for a batch, and keep it on disk."""
    # `nogil` lets other threads run beside a kernel. With numpy's error model a division by zero does not raise,
    # which saves a check in every loop. `no_cfunc_wrapper` saves compiling an entry point for callers in C.
    # There is no fastmath, because it breaks isnan and makes results differ between CPUs.
    dispatcher: Any = _njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)
    with suppress(RuntimeError):  # no folder is writable, as in a read-only container
        dispatcher._cache = KernelCache(function)
    return dispatcher


def helper(function: F) -> F:
    """Compile a function that kernels call in their loops.

    It is inlined into its callers, which give it no keyword arguments.
    """
    make_linkable(function, inline=True)
    return function


def subroutine(function: F) -> F:
    """Like `helper`, but not inlined: for what is large or rarely called, to keep the compile time down."""
    make_linkable(function, inline=False)
    return function


@contextmanager
def on_first_compile(notify: Callable[[], None]) -> Iterator[None]:
    """Within this block, call `notify` once if a kernel has to be compiled because it is not in the cache."""

    class Listener(event.Listener):
        has_notified = False

        def on_start(self, _: event.Event) -> None:
            if not self.has_notified:
                self.has_notified = True
                notify()

        def on_end(self, _: event.Event) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


@contextmanager
def helped_to_compile(function: Callable[[], None]) -> Iterator[None]:
    """If this block has to compile, another process calls `function`, and so puts its kernels into the cache.

    Threads would not do, since numba compiles under one lock. Nothing waits for that process or depends on it.
    """
    code = (
        f"{_END_WITH_PARENT}\nfrom {function.__module__} import {function.__name__} as function; function()"
    )
    # It imports from where this process does. Without -P it would also import from the working folder.
    environment, nowhere = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}, subprocess.DEVNULL

    def start() -> None:
        with suppress(OSError):
            command = [sys.executable, "-P", "-c", code]
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, env=environment
            )
            cleanup.enter_context(process)
            cleanup.callback(process.kill)

    with ExitStack() as cleanup, on_first_compile(start):
        yield
