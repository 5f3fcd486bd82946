"""The Flask application: the routes, and how many requests may wait at once."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from flask import Flask, Response, abort, after_this_request, request, send_from_directory
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from werkzeug.exceptions import HTTPException

from streamrasch.core.errors import InputError, NotFound, quote
from streamrasch.core.ids import clean_id
from streamrasch.daemon.status import Busy, Status
from streamrasch.kafka.ports import Unavailable
from streamrasch.settings import LEASE_S
from streamrasch.web import access, actions, download, items, metrics, overview
from streamrasch.web.assigner import Assigner
from streamrasch.web.estimates import Estimates
from streamrasch.web.expert import ExpertQueue
from streamrasch.web.listing import MAX_PAGE, Query, Row
from streamrasch.web.workers import Workers

STALLED_S = 120  # well above the longest normal step: compiling the kernels, or a large checkpoint
# A request may wait for the loop, the broker or a slow reader, and holds a thread meanwhile. Only so many of each
# kind are admitted at once, or a probe would queue behind them.
_PLACES = {"queries": 32, "metrics": 8, "events": 24, "downloads": 2}
MAX_ADMITTED = sum(_PLACES.values())
_MAX_WORKING = 8  # of the admitted queries; each competes with the loop for the engines


class Console(NamedTuple):
    """What makes the page a job's console."""

    writers: Mapping[str, actions.Writer] = {}  # by question; with none, nothing can be sent
    item_url: str | None = None
    lease_s: float = LEASE_S
    posteriors: Mapping[str, download.PosteriorTopic] = {}  # by question; they hold the frozen items


class _Served:
    """One question, with what its routes keep between requests."""

    def __init__(self, name: str, status: Status, lease_s: float, experts: ExpertQueue) -> None:
        self.name, self.status, self.experts = name, status, experts
        self.items, self.workers, self.assigner = items.Listing(), Workers(), Assigner(status, lease_s)
        self.estimates = Estimates(status)

    def next_items(self, query: Query) -> Row:
        return {"items": self.assigner.best(query.number("n", 10, MAX_PAGE), query.text("worker") or None)}

    def assign(self, query: Query) -> Row:
        worker = clean_id(query.text("worker", required=True), "worker")
        return {"items": self.assigner.assign(query.number("n", 10, MAX_PAGE), worker)}


#: The routes that answer a query about one question, each with the parameters that it takes.
_QUERIES: dict[str, Callable[[_Served, Query], Row]] = {
    "GET /api/items?q&status&sort&offset&limit&pin": lambda s, query: s.items.page(s.status, query),
    "GET /api/item?id&sort&offset&limit": lambda s, query: items.one(s.status, query),
    "GET /api/review?n&sample&by&group": lambda s, query: s.experts.best(s.status, query),
    "POST /api/review?n&sample&by&group": lambda s, query: s.experts.assign(s.status, query),
    "GET /api/workers?q&verdict&sort&offset&limit&pin": lambda s, query: s.workers.page(s.status, query),
    "GET /api/worker?id": lambda s, query: s.workers.one(s.status, query),
    "GET /api/worker-votes?id&offset&limit": lambda s, query: s.workers.votes(s.status, query),
    "GET /api/estimates?by&baseline": lambda s, query: s.estimates.answer(query),
    "GET /api/next?n&worker": _Served.next_items,
    "POST /api/assign?n&worker": _Served.assign,
}


def create_app(
    statuses: Mapping[str, Status], token: str | None, on_loopback: bool, console: Console
) -> Flask:
    """`statuses` has each question's. A job's only question is named ""."""
    app = _page_app(console.item_url)
    experts = ExpertQueue(statuses, console.lease_s)
    questions = {name: _Served(name, status, console.lease_s, experts) for name, status in statuses.items()}
    places = {kind: threading.Semaphore(size) for kind, size in _PLACES.items()}
    working, registry = threading.Semaphore(_MAX_WORKING), metrics.registry(statuses)

    def admit(kind: str) -> None:
        """Every route that gives or takes data begins with this."""
        access.check(request, token, on_loopback)
        if not places[kind].acquire(blocking=False):
            raise Busy("too many requests are waiting; try again")

        @after_this_request
        def release_once_sent(response: Response) -> Response:  # a download's, once it is read or given up
            response.call_on_close(places[kind].release)
            return response

    def asked(query: Query, by_default: str | None = None, may_be_waiting: bool = False) -> _Served:
        """The question that the request names. Only where there are several does it have to."""
        only = next(iter(questions)) if len(questions) == 1 else by_default
        name = "" if "" in questions else query.text("question") or only
        if name is None or name not in questions:
            known = f"the questions are {', '.join(map(quote, questions))}"
            if name:
                raise NotFound(f"there is no question {quote(name)}; {known}")
            raise InputError(f"the parameter question is missing; {known}")
        if questions[name].status.waiting and not may_be_waiting:
            raise Busy("the daemon is waiting for the broker, the topic or its state; try again")
        return questions[name]

    def is_healthy() -> bool:
        return all(status.loop_age_s < STALLED_S for status in statuses.values())

    @app.get("/healthz")
    def healthz() -> Response:
        return _probe(is_healthy(), "the loop has stalled")

    @app.get("/readyz")
    def readyz() -> Response:
        is_ready = is_healthy() and all(status.ready for status in statuses.values())
        return _probe(is_ready, "restoring, or waiting for the broker")

    @app.get("/metrics")
    def scrape() -> Response:
        admit("metrics")
        return Response(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)

    @app.get("/api/status")
    def describe() -> Row:
        admit("queries")
        # It answers for the first question unasked, so that a client can learn their names.
        served = asked(_query(), by_default=next(iter(questions)), may_be_waiting=True)
        with working:
            found = overview.describe(served.status, served.assigner.ran_dry)
        found |= {"can_write": bool(console.writers), "item_url": console.item_url}
        found["groupings"] = [",".join(grouping) for grouping in served.status.groupings]
        return found | ({"question": served.name, "questions": list(questions)} if len(questions) > 1 else {})

    @app.get("/api/labels.csv")
    def labels() -> Response:
        admit("downloads")
        served = asked(_query())
        lines = download.labels_csv(served.status, console.posteriors.get(served.name))
        attachment = {"Content-Disposition": 'attachment; filename="labels.csv"'}
        return Response(lines, headers=attachment, mimetype="text/csv")

    @app.post("/api/events")
    def send() -> Row:
        admit("events")
        if not console.writers:
            abort(403, "this daemon sends no events; start it with --http-write")
        if request.mimetype != "application/json":
            abort(415, "the Content-Type must be application/json")
        served = asked(_query())
        return actions.send(served.status, console.writers[served.name], request.get_data(), served.name)

    def answer() -> Row:
        admit("queries")
        route = str(request.endpoint)
        query = _query(*route.partition("?")[2].split("&"))
        served = asked(query)
        with working:
            return _QUERIES[route](served, query)

    for route in _QUERIES:
        method, path = route.partition("?")[0].split()
        app.add_url_rule(path, route, answer, methods=[method])
    return app


def _query(*names: str) -> Query:
    """The request's parameters. Any but these and `question` is refused, so that a slip cannot pass unseen."""
    return Query(request.query_string, (*names, "question"))


def _page_app(item_url: str | None) -> Flask:
    """It serves the page's files, sets the headers of every reply, and words every refusal as JSON."""
    app, headers = Flask(__package__, static_folder=None), access.headers(item_url)
    app.config["PROVIDE_AUTOMATIC_OPTIONS"] = False
    app.json.sort_keys = False  # type: ignore[attr-defined]

    @app.get("/")
    @app.get("/<name>")
    def page(name: str = "index.html") -> Response:
        return send_from_directory("static", name)

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(headers)
        return response

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Any:
        message = "there is no such route" if error.code == 404 else error.description
        own_headers = [pair for pair in error.get_headers() if pair[0] != "Content-Type"]
        return {"error": message}, error.code, own_headers

    app.register_error_handler(InputError, lambda error: ({"error": str(error)}, 400))
    app.register_error_handler(NotFound, lambda error: ({"error": str(error)}, 404))
    for passing in (Busy, Unavailable):
        app.register_error_handler(passing, lambda error: ({"error": str(error)}, 503, {"Retry-After": "1"}))
    return app


def _probe(ok: bool, failure: str) -> Response:
    return Response(f"{'ok' if ok else failure}\n", 200 if ok else 503, mimetype="text/plain")
