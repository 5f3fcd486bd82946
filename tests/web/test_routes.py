import re
import time
from urllib.parse import urlsplit

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from streamrasch import web
from streamrasch.core.errors import StreamraschError
from streamrasch.core.ids import Ids
from streamrasch.web import metrics, search, workers
from streamrasch.web.app import create_app
from tests.engine.crowds import digest
from tests.support import ROOT
from tests.web.site import ODD_IDS, Site, fitted, serving, with_a_copy

ROUTES = [
    "api/status",
    "api/items",
    "api/item?id=item-001",
    "api/next",
    "api/workers",
    "api/worker?id=worker-01",
]


@pytest.fixture
def site():
    with serving(fitted()) as site:
        yield site


@given(
    st.lists(st.text("abBé\0", min_size=1, max_size=5), min_size=1), st.text("abBé\0", min_size=1, max_size=3)
)
def test_search_agrees_with_python(ids, text):
    expected = [(text.lower() in name.lower()) + (text.lower() == name.lower()) for name in ids]
    assert search.match(Ids.of(ids), text).tolist() == expected


@pytest.mark.parametrize("partitions", [1, 3])
def test_pages_list_each_item_once_in_order_of_doubt(partitions):
    with serving(fitted(partitions=partitions)) as site:
        rows = [
            row
            for offset in range(0, 600, 150)
            for row in site.get("items", offset=offset, limit=150)["items"]
        ]
        status = site.get("status")
        assert len({row["item"] for row in rows}) == len(rows) == status["items"] == 400
        assert np.diff([row["confidence"] for row in rows]).min() > -1e-6
        assert site.get("items", sort="sure")["items"][0]["confidence"] == pytest.approx(
            rows[-1]["confidence"]
        )
        n_open = sum(row["status"] == "open" for row in rows)
        assert site.get("items", status="open")["total"] == status["statuses"]["open"] == n_open > 0
        assert status["partitions"] == [0, 2, 4][:partitions] and status["lag"] == 3 * partitions
        assert all(site.get("item", id=f"item-00{n}")["total_votes"] == 5 for n in (1, 2, 3))
        assert len(set(site.get("next", n=7)["items"])) == 7


def test_odd_ids_stay_text_and_can_be_found(site):
    site.send(*({"item": name, "worker": name, "label": "good"} for name in ODD_IDS))
    for name in ODD_IDS:
        item = site.get("item", id=name)
        assert (item["item"], item["votes"][0]["worker"]) == (name, name)
        assert site.get("worker", id=name)["n_ratings"] == 1
        assert site.get("items", q=name, sort="oldest")["items"][0]["item"] == name
        assert site.get("workers", q=name)["workers"][0]["worker"] == name
    assert site.get("items", q="ITEM-01")["total"] == 10


def test_an_explanation_puts_weighty_votes_first_and_a_ban_last(site):
    first = site.get("item", id="item-001")["votes"][0]
    site.send({"op": "ban", "worker": first["worker"]})
    votes = site.get("item", id="item-001")["votes"]
    assert (votes[-1]["worker"], votes[-1]["in_force"]) == (first["worker"], False)
    shifts = [abs(vote["shift"]) for vote in votes]
    assert shifts == sorted(shifts, reverse=True)
    assert site.get("item", id="item-001", offset=4)["votes"] == votes[4:]


def test_next_leaves_out_what_the_worker_has_rated(site):
    items = site.get("next", n=20, worker="worker-01")["items"]
    assert len(items) == 20
    for item in (site.get("item", id=name) for name in items):
        assert item["status"] == "open" and "worker-01" not in {vote["worker"] for vote in item["votes"]}


@pytest.mark.parametrize(("model", "partitions"), [("robust", 1), ("rasch", 2)])
def test_the_routes_agree_on_what_is_finished(model, partitions):
    with serving(fitted(model, partitions, n_items=100)) as site:
        site.send(*({"item": "full", "worker": f"w{n}", "label": "good"} for n in range(10)))
        site.send({"item": "new", "worker": "w0", "label": "good"})
        unfinished = {row["item"] for row in site.get("items", limit=200)["items"] if not row["finished"]}
        assert site.get("status")["finished"] == 102 - len(unfinished)
        assert set(site.get("next", n=200)["items"]) == unfinished
        assert site.get("item", id="full")["finished"] is True
        assert site.get("item", id="new")["finished"] is False


def test_a_report_names_whom_the_worker_copies():
    with serving([with_a_copy()]) as site:
        assert [site.get("worker", id=name)["copies"] for name in ("echo", "w1")] == ["w0", None]
        assert site.get("workers", q="echo")["workers"][0]["copies"] == "w0"


def test_workers_are_scanned_a_little_at_a_time(site, monkeypatch):
    monkeypatch.setattr(workers, "CHUNK", 10)
    monkeypatch.setattr(workers, "SCAN_S", 0)
    pages = [site.get("workers") for _ in range(4)]
    assert [(page["total"], page["complete"]) for page in pages] == [
        (10, False),
        (20, False),
        *[(24, True)] * 2,
    ]
    table = site.engine.worker_table()
    assert {row["worker"]: row["verdict"] for row in pages[-1]["workers"]} == dict(
        zip(table["worker"], table["verdict"], strict=True)
    )
    assert pages[-1]["workers"][0]["verdict"] == "reversed"
    assert (
        site.get("workers", verdict="ok")["total"]
        == pages[-1]["verdicts"]["ok"]
        == table["verdict"].count("ok")
    )


def test_bad_requests_get_a_reason_and_store_nothing(site):
    site.send({"op": "forget", "item": "item-002"})
    before = digest(site.engine)
    for path, code, reason in [
        ("api/item?id=nobody", 404, "not found"),
        ("api/item?id=item-002", 404, "not found"),
        ("api/worker?id=nobody", 404, "not found"),
        ("api/item", 400, "id is missing"),
        ("api/item?id=%ff", 400, "UTF-8"),
        ("api/items?limit=201", 400, "0 to 200"),
        ("api/items?offset=-1", 400, "whole number"),
        ("api/items?sort=colour", 400, "one of doubt"),
        ("api/items?state=", 400, "no parameter 'state'; this route takes q, status"),
        ("api/review?sample=fair", 400, "one of random"),
        ("api/next?worker=nobody&n=0", 200, "[]"),
        ("api/items?q=item-002", 200, "[]"),
        ("api/workers?q=nobody", 200, "[]"),
        ("../pyproject.toml", 404, "no such route"),
    ]:
        got, body, _ = site.fetch(path)
        assert got == code and reason in body, path
    assert site.fetch("api/items", method="POST")[0] == 405
    assert digest(site.engine) == before


def test_every_route_refuses_a_parameter_that_it_does_not_know():
    with serving(fitted(n_items=20), "sesame", write=True) as site:
        app = create_app(site.statuses, None, True, web.Console())
        rules = [rule for rule in app.url_map.iter_rules() if rule.rule.startswith("/api/")]
        assert len(rules) > 10
        for rule in rules:
            method, headers = (
                max(rule.methods - {"HEAD"}),
                site.headers | {"Content-Type": "application/json"},
            )
            code, body, _ = site.fetch(rule.rule[1:], headers, method, colour="red")
            assert code == 400 and "no parameter 'colour'" in body, rule


def test_the_token_guards_data_but_not_probes():
    with serving(fitted(), token="sesame") as site:
        for path in [*ROUTES, "metrics"]:
            assert site.fetch(path)[0] == site.fetch(path, {"Authorization": "Bearer sésame"})[0] == 401
            assert site.fetch(path, {"Authorization": "Bearer sesame", "Host": "labels.example"})[0] == 200
        assert [site.fetch(path)[0] for path in ("", "page.js", "healthz", "readyz")] == [200] * 4


def test_without_a_token_only_local_names_are_served(site):
    assert site.fetch("api/status", {"Host": "localhost.example"})[0] == 403
    assert site.fetch("api/status", {"Host": "localhost:80"})[0] == 200
    assert "default-src 'none'" in site.fetch("")[2]["Content-Security-Policy"]


def test_off_loopback_the_routes_are_closed_until_there_is_a_token(site):
    with web.serve(site.statuses, ("0.0.0.0", 0)) as url:
        exposed = Site(site.status, f"http://127.0.0.1:{urlsplit(url).port}/")
        reads = [*ROUTES, "api/review", "api/worker-votes?id=worker-01", "api/labels.csv"]
        replies = [exposed.fetch(path, {"Authorization": "Bearer "}) for path in reads]
        replies += [exposed.fetch(path, method="POST") for path in ("api/assign?worker=w", "api/events")]
        assert {(code, "STREAMRASCH_HTTP_TOKEN" in body) for code, body, _ in replies} == {(401, True)}
        assert [exposed.fetch(path)[0] for path in ("", "healthz", "readyz", "metrics")] == [200] * 4
    with web.serve(site.statuses, ("0.0.0.0", 0), "sesame") as url:
        assert Site(site.status, f"http://127.0.0.1:{urlsplit(url).port}/", "sesame").get("items")["items"]


def test_a_port_in_use_gets_a_plain_message(site):
    address = ("127.0.0.1", urlsplit(site.url).port)
    with pytest.raises(StreamraschError, match="cannot serve on"), web.serve(site.statuses, address):
        pass


def test_probes_follow_the_loop_and_never_wait_for_it(site, monkeypatch):
    def codes():
        return [site.fetch(path)[0] for path in ("healthz", "readyz", "metrics", "api/items")]

    monkeypatch.setattr("streamrasch.daemon.status.PATIENCE_S", 0.01)
    assert codes() == [200, 200, 200, 200]
    site.status.ready = False
    assert codes() == [200, 503, 200, 200]
    site.status.ready, site.status.last_tick = True, time.monotonic() - 1000
    with site.status.engines.lock:
        assert codes() == [503, 503, 200, 503]


def test_while_the_state_is_being_restored_there_are_no_false_totals():
    with serving([]) as site:
        paths = [*ROUTES, "api/labels.csv", "metrics"]
        assert [site.fetch(path)[0] for path in paths] == [200, *[503] * 6, 200]
        status = site.get("status")
        assert status["waiting"] and not status["complete"]
        assert {status[name] for name in ("items", "total_items", "finished", "ratings_needed")} == {None}
        assert "streamrasch_ratings" not in site.fetch("metrics")[1]

        site.status.idle = True  # a group's member that stands by
        assert (site.get("status")["waiting"], site.get("items")["total"]) == (False, 0)


def test_metrics(site):
    site.status.rejects = {"bad_id": 2}
    site.status.notices.put("example", "Something is wrong.")
    families = text_string_to_metric_families(site.fetch("metrics")[1])
    got = {
        (s.name.removeprefix("streamrasch_"), *s.labels.values()): s.value
        for f in families
        for s in f.samples
    }
    assert (got["lag_records", "0"], got["rejects_total", "bad_id"], got["ratings",]) == (3, 2, 2000)
    assert {metric.name for metric in metrics.CATALOGUE} - {key[0] for key in got} == {"mean"}  # needs --by


def test_the_docs_and_alerts_name_only_the_catalogues_metrics():
    def named_in(path):
        return set(re.findall(r"streamrasch_([a-z_]+)", (ROOT / path).read_text()))

    names = {metric.name for metric in metrics.CATALOGUE}
    assert named_in("docs/reference.md") == names and named_in("deploy/alerts.yaml") <= names
