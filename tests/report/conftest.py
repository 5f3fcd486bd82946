from tests.io.conftest import run  # noqa: F401
from tests.web.conftest import browser  # noqa: F401
