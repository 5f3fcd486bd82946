from contextlib import ExitStack, closing

import pytest

from streamrasch.engine import warm_up
from tests.daemon.site import Site
from tests.daemon.support import crowd, log_of, quick_job, run_until_idle


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """Fills numba's cache, so that daemons start in seconds."""
    warm_up()
    run_until_idle(log_of(crowd(300)), quick_job(tmp_path_factory.mktemp("warm")))


@pytest.fixture
def site_with(broker, compiled, tmp_path_factory):
    with ExitStack() as stack:
        yield lambda partitions: stack.enter_context(
            closing(Site(broker, tmp_path_factory.mktemp("site"), partitions))
        )
