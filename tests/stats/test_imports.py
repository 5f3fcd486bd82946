"""The tests and the benchmarks stand apart. What both need belongs in `bench.crowds`."""

import ast

import pytest

from tests.support import ROOT


def packages_imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.module.startswith("bench.crowds"):
            yield node.module.partition(".")[0]


@pytest.mark.parametrize(("folder", "forbidden"), [("tests", {"bench"}), ("bench", {"tests", "pytest"})])
def test_tests_and_benchmarks_do_not_import_each_other(folder, forbidden):
    paths = list((ROOT / folder).rglob("*.py"))
    assert paths
    assert [path for path in paths if forbidden.intersection(packages_imported_by(path))] == []
