from tests.io.conftest import run  # noqa: F401
