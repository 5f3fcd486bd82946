import runpy
from contextlib import ExitStack, closing

import pytest

from tests.daemon.site import Site
from tests.support import ROOT


@pytest.fixture(scope="session")
def compiled():
    """Fills numba's cache, so that daemons start in seconds."""
    runpy.run_path(str(ROOT / "deploy/compile-kernels.py"), run_name="__main__")


@pytest.fixture
def site_with(broker, compiled, tmp_path_factory):
    with ExitStack() as stack:
        yield lambda partitions: stack.enter_context(
            closing(Site(broker, tmp_path_factory.mktemp("site"), partitions))
        )
