"""Where compiled kernels are kept.

numba notices an edit only in a kernel's own file. It would go on running stale copies of the functions and
constants that the kernel takes from other files. Those can reach it only through imports, so a module's
kernels are kept in a folder that is named after its source and the source of all that it imports.

Each file is read once in a process, so restart Python after an edit: to reload a module is not enough.
"""

import functools
import hashlib
import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llvmlite.binding import parse_assembly
from numba.core import config
from numba.core.caching import CompileResultCacheImpl, FunctionCache

PACKAGE = Path(__file__).parent.parent

# The package imports its own modules only as `from streamrasch.x import y`, which tests/jit checks. A search
# for that form takes a twentieth of the time of parsing, and this runs at every start. The names are either
# the rest of the line, or in brackets, among comments that may hold brackets too.
_IMPORT = re.compile(r"^\s*from streamrasch([\w.]*) import (\((?:#.*\n|[^)#])*\)|.*)", re.MULTILINE)
_COMMENT = re.compile(r"#.*")


class _MachineCodeOnly(CompileResultCacheImpl):
    """numba also keeps a kernel's LLVM instructions, for kernels that call it. Parsing them takes most of the time
    of loading, and only Python calls a kernel. So they give way to the names of its functions, which numba needs."""

    def reduce(self, result: Any) -> tuple:
        (name, kind, (machine_code, _)), *rest = super().reduce(result)
        names = "\n".join(f'@"{each.name}" = global i8 0' for each in result.library.get_defined_functions())
        return (name, kind, (machine_code, parse_assembly(names).as_bitcode())), *rest


class KernelCache(FunctionCache):
    _impl_class = _MachineCodeOnly

    def __init__(self, function: Callable[..., Any]) -> None:
        # numba has one cache folder for the whole process, set by NUMBA_CACHE_DIR, and reads it here. It is
        # changed only for this moment, so that other libraries are not affected.
        settings: Any = config
        users_choice = settings.CACHE_DIR
        settings.CACHE_DIR = cache_folder(Path(inspect.getfile(function)), users_choice)
        try:
            super().__init__(function)
        finally:
            settings.CACHE_DIR = users_choice

    def load_overload(self, signature: Any, target: Any) -> Any:
        """numba would first load its whole compiler, which takes a third of a short run and is not needed."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target)


def cache_folder(source: Path, root: str = "") -> str:
    """The folder for the kernels in this file: under `root`, or else under the user's cache folder."""
    digest = hashlib.sha256()
    for path in sorted(sources_of(source)):
        digest.update(_read(path).encode())
    root = root or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(root, "streamrasch", digest.hexdigest()[:16])


def sources_of(source: Path) -> set[Path]:
    """This file, and every file of the package that it imports, directly or through others."""
    found, waiting = set(), [source]
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            waiting += _imports(path)
    return found


@functools.cache
def _read(path: Path) -> str:
    return path.read_text("utf-8")


@functools.cache
def _imports(path: Path) -> list[Path]:
    """The files of the package that this file imports directly."""
    candidates = []
    for module, names in _IMPORT.findall(_read(path)):
        base = PACKAGE.joinpath(*module.split("."))
        if (
            base.is_dir()
        ):  # a package, so each name is defined in its __init__, or is a module or package in it
            candidates.append(base / "__init__.py")
            for name in re.findall(r"\w+", _COMMENT.sub("", names)):
                candidates += [base / f"{name}.py", base / name / "__init__.py"]
        else:
            candidates.append(base.with_suffix(".py"))
    return [candidate for candidate in candidates if candidate.is_file()]
