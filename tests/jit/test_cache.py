"""The cache of compiled kernels must notice an edit to any file that a kernel may have taken something from."""

import ast
import functools
import os
import shutil
import subprocess
import sys

import pytest

from streamrasch.jit import cache
from streamrasch.jit.cache import PACKAGE, sources_of

MODULES = sorted(PACKAGE.rglob("*.py"))


@functools.cache
def nodes(path):
    return list(ast.walk(ast.parse(path.read_text("utf-8"))))


def name_of(path):
    return path.relative_to(PACKAGE).as_posix()


def is_ours(module):
    return module.partition(".")[0] == "streamrasch"


def parsed_sources(path, found=None):
    """What `sources_of` should give, according to Python's own parser."""
    found = set() if found is None else found
    found.add(path)
    for node in nodes(path):
        if isinstance(node, ast.ImportFrom) and is_ours(node.module or ""):
            for module in [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]:
                base = PACKAGE.parent.joinpath(*module.split("."))
                for file in (base / "__init__.py", base.with_suffix(".py")):
                    if file.is_file() and file not in found:
                        parsed_sources(file, found)
    return found


WITH_KERNELS = [path for path in MODULES if "\n@kernel\n" in path.read_text("utf-8")]


@pytest.mark.parametrize("path", WITH_KERNELS, ids=name_of)
def test_the_search_for_imports_agrees_with_the_parser(path):
    assert sources_of(path) == parsed_sources(path)


def test_the_package_imports_itself_only_in_the_form_that_is_searched_for():
    others = [
        f"{name_of(path)}: {ast.unparse(node)}"
        for path in MODULES
        for node in nodes(path)
        if (isinstance(node, ast.ImportFrom) and node.level)
        or (isinstance(node, ast.Import) and any(is_ours(alias.name) for alias in node.names))
    ]
    assert others == []


def test_no_kernel_depends_on_a_module_that_imports_at_run_time():
    sources = set().union(*map(sources_of, WITH_KERNELS))
    assert [name_of(path) for path in sources if "import_module(" in path.read_text("utf-8")] == []


def test_the_files_whose_constants_the_scanner_compiles_in_are_among_its_sources():
    scan = PACKAGE / "messages" / "decoder.py"
    assert scan in WITH_KERNELS
    sources = set(map(name_of, sources_of(scan)))
    assert {"core/ids.py", "messages/codec.py", "kafka/batch.py", "jit/compiling.py"} <= sources
    assert "messages/producer.py" not in sources  # or every edit would mean compiling again


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from streamrasch.a import X", {"a.py"}),
        ("def f():\n    from streamrasch.a import X", {"a.py"}),
        ("from streamrasch import a as renamed  # not b", {"__init__.py", "a.py"}),
        (
            "from streamrasch import (\n    a,  # a comment (with brackets)\n    b,\n)",
            {"__init__.py", "a.py", "b.py"},
        ),
        ("from streamrasch import inner", {"__init__.py", "inner/__init__.py"}),
        ("from streamrasch_other import a", set()),
    ],
)
def test_each_way_to_write_an_import_is_followed(tmp_path, monkeypatch, source, expected):
    monkeypatch.setattr(cache, "PACKAGE", tmp_path)
    (tmp_path / "inner").mkdir()
    for name in ("__init__.py", "a.py", "b.py", "inner/__init__.py"):
        (tmp_path / name).touch()
    (tmp_path / "user.py").write_text(source)
    assert sources_of(tmp_path / "user.py") == {tmp_path / name for name in ["user.py", *expected]}


TINY_KERNEL = """
from streamrasch.jit import kernel
from streamrasch.middle import LIMIT

@kernel
def limit():
    return LIMIT
"""
RUN_IT = "from streamrasch.tiny import limit; print(limit(), sum(limit.stats.cache_hits.values()))"


def test_editing_an_imported_constant_changes_what_a_kernel_returns(tmp_path):
    copy = tmp_path / "streamrasch"
    shutil.copytree(PACKAGE / "jit", copy / "jit", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "__init__.py").touch()
    (copy / "tiny.py").write_text(TINY_KERNEL)
    (copy / "middle.py").write_text("from streamrasch.limits import LIMIT")

    def run(limit):
        """The kernel's result in a new process, and whether its code came from the cache."""
        (copy / "limits.py").write_text(f"LIMIT = {limit}")
        # Without -B, Python's own cache would miss an edit of the same size within the same second.
        output = subprocess.check_output(
            [sys.executable, "-B", "-c", RUN_IT],
            cwd=tmp_path,
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")},
        )
        result, hits = map(int, output.split())
        return result, hits > 0

    assert run(limit=1) == (1, False)
    assert run(limit=1) == (1, True)
    assert run(limit=2) == (2, False)


def test_no_compiled_function_calls_a_kernel():
    """A kernel from the cache cannot be linked into another."""
    compiled = {}
    for path in cache.PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            kinds = {ast.unparse(each) for each in getattr(node, "decorator_list", ())}
            if kinds & {"kernel", "helper", "subroutine"}:
                compiled[node] = "kernel" in kinds
    kernels = {node.name for node, is_kernel in compiled.items() if is_kernel}
    calls = (node for function in compiled for node in ast.walk(function) if isinstance(node, ast.Call))
    assert len(kernels) > 20
    assert kernels & {ast.unparse(call.func).rpartition(".")[2] for call in calls} == set()
