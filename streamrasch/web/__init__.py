"""The page, its routes, the metrics and the probes, served on threads beside the loop."""

import ipaddress
import logging
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from waitress import create_server, wasyncore

from streamrasch.core.errors import InputError, StreamraschError
from streamrasch.daemon.status import Status
from streamrasch.web import access
from streamrasch.web.actions import MAX_BODY_BYTES
from streamrasch.web.app import MAX_ADMITTED, Console, create_app
from streamrasch.web.download import PosteriorTopic

__all__ = ["Console", "PosteriorTopic", "serve"]

log = logging.getLogger(__name__)

_MAX_SOCKETS = 150  # at this many, waitress stops accepting
_SPARE_THREADS = 4  # for the probes and the page's files, while all admitted requests wait for the loop


@contextmanager
def serve(
    statuses: Mapping[str, Status],
    address: tuple[str, int],
    token: str | None = None,
    console: Console | None = None,
) -> Iterator[str]:
    """Serve each question's status until the block ends. Yields the page's URL; port 0 takes a free one."""
    token, console = access.clean_token(token), console or Console()
    if console.writers and not token:
        raise InputError("--http-write needs a token; set STREAMRASCH_HTTP_TOKEN or --http-token")
    if console.item_url:
        access.item_origin(console.item_url)
    host, port = address
    try:
        listener = socket.create_server(address, family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise StreamraschError(f"cannot serve on {host}:{port}: {error.strerror or error}") from error
    bound, port = listener.getsockname()[:2]
    loopback = ipaddress.ip_address(bound).is_loopback

    channels: dict[int, Any] = {}
    server = create_server(
        create_app(statuses, token, loopback, console),
        map=channels,
        sockets=[listener],
        threads=MAX_ADMITTED + _SPARE_THREADS,
        connection_limit=_MAX_SOCKETS,
        ident="streamrasch",
        max_request_header_size=32_768,
        max_request_body_size=MAX_BODY_BYTES + 1 if console.writers else 1024,  # the least that is refused
        channel_timeout=30,
    )
    stopping = threading.Event()

    def run() -> None:
        while not stopping.is_set():
            if len(channels) >= _MAX_SOCKETS:
                _make_room(list(server.active_channels.values()))
            wasyncore.loop(timeout=5, map=channels, use_poll=True, count=1)

    thread = threading.Thread(target=run, name="http", daemon=True)
    thread.start()
    url = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
    log.info("the page is at %s", url)
    try:
        yield url
    finally:
        stopping.set()
        server.pull_trigger()
        thread.join()
        server.task_dispatcher.shutdown(timeout=1)
        wasyncore.close_all(channels)


def _make_room(connections: list[Any]) -> None:
    """Close the connection that has been idle longest, so that a probe can always connect.

    The newer half is spared, because a new connection looks idle until its request has been read.
    """
    idle = [connection for connection in connections[: len(connections) // 2] if not connection.requests]
    if idle:
        min(idle, key=lambda connection: connection.last_activity).handle_close()
