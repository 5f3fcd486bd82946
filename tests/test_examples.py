"""The examples in the docs and docstrings give what they show."""

import doctest

import pytest

from streamrasch import aggregator, labeler
from streamrasch.core import scale
from streamrasch.stats import simulate
from tests.support import ROOT


@pytest.mark.parametrize("page", ["README.md", "docs/library.md"])
def test_a_page(page):
    failed, attempted = doctest.testfile(str(ROOT / page), module_relative=False)
    assert attempted
    assert not failed


@pytest.mark.parametrize("module", [aggregator, labeler, scale, simulate])
def test_a_module(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed
