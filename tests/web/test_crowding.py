"""However many clients the page has, the probes are answered."""

from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from tests.web.site import fitted, serving


@pytest.fixture
def site():
    with serving(fitted(n_items=20)) as site:
        yield site


@pytest.fixture
def connect(site):
    with ExitStack() as stack:

        def connect():
            connection = stack.enter_context(closing(HTTPConnection(urlsplit(site.url).netloc, timeout=10)))
            connection.connect()
            return connection

        yield connect


def status_of(connection, path):
    connection.request("GET", path)
    with connection.getresponse() as response:
        response.read()
        return response.status


@pytest.mark.parametrize(
    "behave",
    [
        pytest.param(lambda connection: status_of(connection, "/api/status"), id="keep-alive"),
        pytest.param(lambda connection: None, id="silent"),
        pytest.param(lambda connection: connection.send(b"GET / HT"), id="half a request"),
    ],
)
def test_open_connections_do_not_block_the_probe(connect, behave):
    for _ in range(200):
        behave(connect())
    assert status_of(connect(), "/healthz") == 200


@pytest.mark.parametrize("route", ["/api/items", "/metrics"])
def test_requests_that_wait_for_the_loop_do_not_block_the_probes(site, connect, route, monkeypatch):
    monkeypatch.setattr("streamrasch.daemon.status.PATIENCE_S", 60)
    with site.status.engines.lock:
        clients = []
        for _ in range(200):
            clients.append(connect())
            clients[-1].request("GET", route)
        assert [status_of(connect(), path) for path in ("/healthz", "/readyz")] == [200, 200]
        assert clients[-1].getresponse().status == 503
    assert clients[0].getresponse().status == 200
