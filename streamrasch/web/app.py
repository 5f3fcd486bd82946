"""The WSGI application: which route answers, who may ask it, and how many at once."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from http import HTTPStatus
from importlib.resources import files
from typing import Any, NamedTuple

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from streamrasch import defaults
from streamrasch.daemon.engines import Busy
from streamrasch.daemon.handout import Handout
from streamrasch.daemon.status import Status
from streamrasch.errors import InputError, NotFound
from streamrasch.ids import clean_id
from streamrasch.kafka.ports import Unavailable
from streamrasch.web import access, actions, download, items, metrics, overview, review
from streamrasch.web.access import Request
from streamrasch.web.query import MAX_PAGE, Query, Row
from streamrasch.web.workers import Workers

STALLED_S = 120  # well above the longest normal step: compiling the kernels, or a large checkpoint
# A request may wait for the loop, the broker or a slow reader, and holds a thread meanwhile. Only so many are
# admitted at once, or a probe would queue behind them. These routes have their own shares.
_MAX_QUERIES = 32
_OWN_SHARES = {"/metrics": 8, "/api/events": 24, "/api/labels.csv": 2}
MAX_ADMITTED = _MAX_QUERIES + sum(_OWN_SHARES.values())
_MAX_WORKING = 8  # of the admitted queries; each competes with the loop for the engines

_POSTED = ("/api/assign", "/api/events")
_ANSWER_WHILE_WAITING = ("/api/status", "/metrics")
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


class Console(NamedTuple):
    """What makes the page a job's console."""

    writer: actions.Writer | None = None  # without one, nothing can be sent
    item_url: str | None = None
    lease_s: float = defaults.LEASE_S


class Reply(NamedTuple):
    code: int
    content_type: str
    body: bytes | Iterator[bytes]
    headers: tuple[tuple[str, str], ...] = ()


def _json(value: object, code: int = 200, *headers: tuple[str, str]) -> Reply:
    return Reply(code, "application/json", json.dumps(value, allow_nan=False).encode(), headers)


def _error(code: int, message: str, *headers: tuple[str, str]) -> Reply:
    return _json({"error": message}, code, *headers)


def _probe(ok: bool, failure: str) -> Reply:
    return Reply(200 if ok else 503, "text/plain", f"{'ok' if ok else failure}\n".encode())


def _try_again(message: str) -> Reply:
    return _error(503, message, ("Retry-After", "1"))


class App:
    def __init__(self, status: Status, token: str | None, on_loopback: bool, console: Console) -> None:
        self._status, self._token, self._console = status, token, console
        self._on_loopback = on_loopback
        self._headers = access.headers(console.item_url)
        self._queries = threading.Semaphore(_MAX_QUERIES)
        self._shares = {path: threading.Semaphore(size) for path, size in _OWN_SHARES.items()}
        self._working = threading.Semaphore(_MAX_WORKING)
        self._registry = metrics.registry(status)
        self._files = {
            f"/{file.name}".removesuffix("index.html"): Reply(
                200, f"{_TYPES[file.name.rpartition('.')[2]]}; charset=utf-8", file.read_bytes()
            )
            for file in (files(__package__) / "static").iterdir()
            if file.name.rpartition(".")[2] in _TYPES
        }
        workers, self._handout = Workers(), Handout(status, console.lease_s)
        self._routes: dict[str, Callable[[Status, Query], object]] = {
            "/api/status": self._describe,
            "/api/items": items.Listing().page,
            "/api/item": items.one,
            "/api/next": self._next,
            "/api/assign": self._assign,
            "/api/review": review.queue,
            "/api/workers": workers.page,
            "/api/worker": workers.one,
            "/api/worker-votes": workers.votes,
        }

    def __call__(self, request: Request, start_response: Callable[..., Any]) -> Iterator[bytes]:
        with ExitStack() as admission:  # which lasts until a download has been read or given up
            reply = self._answer(request, admission)
            headers = [("Content-Type", reply.content_type), *reply.headers, *self._headers]
            if isinstance(reply.body, bytes):
                admission.close()
                headers.append(("Content-Length", str(len(reply.body))))
            start_response(f"{reply.code} {HTTPStatus(reply.code).phrase}", headers)
            if request["REQUEST_METHOD"] != "HEAD":
                yield from [reply.body] if isinstance(reply.body, bytes) else reply.body

    def _answer(self, request: Request, admission: ExitStack) -> Reply:
        path = request["PATH_INFO"]
        methods = ("POST",) if path in _POSTED else ("GET", "HEAD")
        if request["REQUEST_METHOD"] not in methods:
            return _error(405, f"this route takes {' or '.join(methods)}", ("Allow", ", ".join(methods)))
        if path == "/healthz":
            return _probe(self._healthy(), "the loop has stalled")
        if path == "/readyz":
            return _probe(self._healthy() and self._status.ready, "restoring, or waiting for the broker")
        if path in self._files:
            return self._files[path]
        if path not in self._shares and path not in self._routes:
            return _error(404, "there is no such route")
        if refusal := self._refusal(request, path):
            return refusal

        places = self._shares.get(path, self._queries)
        if not places.acquire(blocking=False):
            return _try_again("too many requests are waiting; try again")
        admission.callback(places.release)
        try:
            return self._serve(request, path)
        except NotFound as error:
            return _error(404, str(error))
        except InputError as error:
            return _error(400, str(error))
        except (Busy, Unavailable) as error:
            return _try_again(str(error))

    def _refusal(self, request: Request, path: str) -> Reply | None:
        if not self._token and not self._on_loopback and path.startswith("/api/"):
            return _error(401, access.NO_TOKEN, ("WWW-Authenticate", "Bearer"))
        if not self._token and self._on_loopback and not access.has_local_name(request):
            return _error(403, "ask for localhost or an IP address, or set --http-token to allow other names")
        if path in _POSTED and access.is_from_another_site(request):
            return _error(403, "a page on another site cannot post here")
        if self._token and not access.has_token(request, self._token):
            return _error(401, "the token is missing or wrong", ("WWW-Authenticate", "Bearer"))
        if path == "/api/events":
            if not self._console.writer:
                return _error(403, "this daemon sends no events; start it with --http-write")
            if request.get("CONTENT_TYPE", "").partition(";")[0].strip().lower() != "application/json":
                return _error(415, "the Content-Type must be application/json")
        if self._status.waiting and path not in _ANSWER_WHILE_WAITING:
            return _try_again("the daemon is waiting for the broker, the topic or its state; try again")
        return None

    def _serve(self, request: Request, path: str) -> Reply:
        if path == "/metrics":
            return Reply(200, CONTENT_TYPE_LATEST, generate_latest(self._registry))
        if path == "/api/labels.csv":
            attachment = "Content-Disposition", 'attachment; filename="labels.csv"'
            return Reply(200, "text/csv; charset=utf-8", download.labels_csv(self._status), (attachment,))
        if path == "/api/events" and (writer := self._console.writer):
            return _json(actions.send(self._status, writer, request["wsgi.input"].read()))
        with self._working:
            return _json(self._routes[path](self._status, Query(request.get("QUERY_STRING", ""))))

    def _describe(self, status: Status, _: Query) -> Row:
        console = {"can_write": self._console.writer is not None, "item_url": self._console.item_url}
        return overview.describe(status, self._handout.ran_dry) | console

    def _next(self, _: Status, query: Query) -> Row:
        return {"items": self._handout.best(query.number("n", 10, MAX_PAGE), query.text("worker") or None)}

    def _assign(self, _: Status, query: Query) -> Row:
        worker = clean_id(query.text("worker", required=True), "worker")
        return {"items": self._handout.assign(query.number("n", 10, MAX_PAGE), worker)}

    def _healthy(self) -> bool:
        return self._status.loop_age_s < STALLED_S
