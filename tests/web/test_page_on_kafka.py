"""The page in real Chromium, on one `streamrasch run` with real Kafka."""

import csv
import re
import signal
import threading
import urllib.error
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlencode

import msgpack
import pytest
from playwright.sync_api import expect

from streamrasch.daemon.status import Engines, Status
from tests.broker import free_port, patiently, read, until
from tests.daemon import site as kafka
from tests.web import site as web
from tests.web.realistic import LEVELS, cut_off, item_id, overlapping, ratings, readable, worker_id

TOKEN = "sesame"
N_ITEMS = 300


class Pictures(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "image/svg+xml")
        self.end_headers()
        self.wfile.write(b'<svg xmlns="http://www.w3.org/2000/svg" width="900" height="600"/>')

    def log_message(self, *_):
        pass


class Job:
    def __init__(self, site, pictures):
        self.site, self.pictures, self.port = site, pictures, free_port()
        self.url = f"http://127.0.0.1:{self.port}/"
        self.get = web.Site(Status(Engines()), self.url, TOKEN).get

    def start(self):
        flags = ["--http", self.port, "--http-write", "--item-url", self.pictures + "{item}"]
        self.process = self.site.run(*flags, "--http-token", f"{TOKEN}\n", levels=",".join(LEVELS))

    def settle(self, n_ratings):
        def is_settled():
            try:
                status = self.get("status")
            except urllib.error.URLError:
                return False
            return status["idle"] and status["ratings"] == n_ratings

        until(is_settled, 180)

    def events(self, op):
        """What the ratings topic holds of this kind."""
        cluster, topic = self.site.cluster, self.site.topic
        with closing(patiently(cluster.source, topic)) as source:
            source.assign(patiently(cluster.start_offsets, topic))
            records = read(source, sum(patiently(cluster.end_offsets, topic).values()))
        messages = (msgpack.unpackb(record.value) for record in records)
        return [message for message in messages if message.get("op") == op]


@contextmanager
def picture_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Pictures) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def job(broker, tmp_path_factory):
    with closing(kafka.Site(broker, tmp_path_factory.mktemp("job"), 2)) as site, picture_server() as pictures:
        job = Job(site, pictures)
        site.send(ratings(N_ITEMS))
        job.start()
        job.settle(5 * N_ITEMS)
        yield job


@pytest.fixture
def console(job, visit):
    def open_at(settings=(), **fragment):
        return visit(job, f"#{urlencode(fragment)}", items_at=job.pictures, token=TOKEN, **dict(settings))

    return open_at


def test_a_ban_and_its_undoing(job, console):
    worker, before = worker_id(3), job.get("status")["ratings"]
    report = job.get("worker", id=worker)
    page = console(view="workers", worker=worker)
    detail, total = page.locator("#detail"), page.locator(".totals .figure").first

    detail.get_by_role("button", name="Ban", exact=True).click()
    expect(detail.locator(".headline .badge")).to_have_text("banned")
    expect(total).to_have_text(f"{before - report['n_ratings']:,}")
    expect(detail.locator(".votes tbody tr")).to_have_count(20)  # the evidence is still there

    page.get_by_role("button", name="Pause").click()  # which must not hide the effect of an action
    detail.get_by_role("button", name="Unban").click()
    expect(detail.get_by_role("button", name="Ban", exact=True)).to_be_visible()
    assert job.get("status")["ratings"] == before
    assert [event["worker"] for event in job.events("ban") + job.events("unban")] == [worker, worker]


def test_an_expert_answers_by_key_and_undoes_it(job, console):
    page = console(view="expert")
    desk, title = page.locator("#expert"), page.locator("#expert h2")
    first = title.text_content()
    picture = desk.locator("img")
    expect(picture).to_have_js_property("naturalWidth", 900)
    assert unquote(picture.get_attribute("src").removeprefix(job.pictures)) == first
    assert desk.locator(".histogram, .posterior, .badge, [aria-pressed]").count() == 0

    def press(key):
        shown = title.text_content()
        page.keyboard.press(key)
        expect(title).not_to_have_text(shown)
        expect(desk.locator("[aria-busy]")).to_have_count(0)
        return shown

    offered = {entry["item"]: entry["sample"] for entry in job.get("review", n=20)["items"]}
    _, skipped, undone = press("5"), press("s"), press("1")
    press("u")
    expect(title).to_have_text(undone)
    sent = {(event["item"], event["label"], event.get("sample")) for event in job.events("gold")}
    assert sent == {
        (first, LEVELS[4], offered[first]),
        (undone, LEVELS[0], offered[undone]),
        (undone, None, None),
    }
    assert skipped not in (first, undone)

    page.goto(f"{job.url}#{urlencode({'item': first})}")
    detail = page.locator("#detail")
    expect(detail.locator(".headline")).to_have_text(f"{LEVELS[4]}gold")
    expect(detail).to_contain_text("overrules the votes")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download labels").click()
    rows = {row["item"]: row for row in csv.DictReader(download.value.path().read_text().splitlines())}
    assert len(rows) == N_ITEMS and (rows[first]["label"], rows[first]["status"]) == (LEVELS[4], "gold")

    detail.get_by_role("button", name="Agree", exact=True).click()
    expect(detail.locator(".headline")).to_have_text("Agreegold")
    detail.get_by_role("button", name="Remove gold").click()
    expect(detail.locator(".headline")).to_contain_text("sure")


@pytest.mark.parametrize("width", [320, pytest.param(390, marks=pytest.mark.slow)])
def test_a_phone_shows_all_that_is_needed(console, width):
    page = console(
        {"viewport": {"width": width, "height": 740}, "has_touch": True, "reduced_motion": "reduce"}
    )
    for view in ("Items", "Workers", "Thresholds"):
        page.get_by_role("link", name=view, exact=True).tap()
        expect(page.locator("#tabs [aria-current]")).to_have_text(view)
        assert cut_off(page) == []
        assert len(set(readable(page.locator("#list td.name")))) == 20
        if view == "Thresholds":
            ticks = readable(page.locator("#list .tick"))
            assert ticks[0].endswith("disagree") and ticks[-1].endswith("agree") and len(set(ticks)) == 5
            assert overlapping(page, ".strip", "b") == overlapping(page, ".ruler", ".tick") == 0

        page.locator("#list td.name a").nth(15).tap()
        expect(page.locator("#detail h2.id")).to_be_in_viewport()
        page.locator("#detail summary").tap()
        expect(page.locator("#detail .glossary p").first).to_be_visible()
        assert cut_off(page) == []
        names = readable(page.locator("#detail td.name"))
        assert len(set(names)) == len(names) > 0
    page.get_by_role("link", name="Expert", exact=True).tap()
    expect(page.locator("#expert img")).to_be_visible()
    assert cut_off(page) == []


def test_paging_while_paused_gives_each_item_once(job, console):
    expected = [row["item"] for row in job.get("items", q="batch-1", status="open", limit=200)["items"]]
    n_ratings = job.get("status")["ratings"]
    assert 40 < len(expected) < 200
    page = console(q="batch-1", filter="open")
    links = page.locator("#list td.name a")
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#state")).to_have_text("Paused")

    seen = []
    for start in range(0, len(expected), 20):
        expect(page.locator("#list .pager")).to_contain_text(re.compile(f"^{start + 1}\N{EN DASH}"))
        seen += (shown := links.all_text_contents())
        # These votes close the items that were just shown, and open a new one.
        votes = [
            {"item": item, "worker": worker_id(100 + k), "label": "Agree"} for item in shown for k in range(5)
        ]
        job.site.send([*votes, {"item": item_id(1000 + 3 * start), "worker": worker_id(0), "label": "Agree"}])
        n_ratings += len(votes) + 1
        until(lambda: job.get("items", q=item_id(1000 + 3 * start))["total"])  # noqa: B023
        links.last.click()
        expect(page.locator("#detail h2")).to_have_text(shown[-1])
        assert links.all_text_contents() == shown
        if start + 20 < len(expected):
            page.locator("#list").get_by_role("link", name="Next").click()
    assert seen == expected

    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".totals .figure").first).to_have_text(f"{n_ratings:,}")
    expect(links).not_to_have_text(shown)


def test_a_restart_with_the_broker_down(job, console, broker):
    n_ratings = job.get("status")["ratings"]
    page = console({"tolerated": "Failed to load resource"}, item=item_id(1))
    state, main = page.locator("#state"), page.locator("main")
    page.get_by_role("button", name="Pause").click()
    expect(state).to_have_text("Paused")

    job.process.send_signal(signal.SIGSTOP)
    try:
        expect(main).to_have_class("stale")
        expect(page.locator("#banner")).to_contain_text("does not answer. What you see is from")
    finally:
        job.process.send_signal(signal.SIGCONT)
    expect(state).to_have_text("Paused")

    kafka.terminate(job.process)
    expect(state).to_have_text("No answer")
    broker.pause()
    try:
        job.start()
        expect(page.locator("#banner")).to_contain_text("waiting for the broker")
        expect(main).to_be_hidden()
    finally:
        broker.resume()
    expect(state).to_have_text("Paused", timeout=90_000)
    expect(main).not_to_have_class("stale")

    page.locator("#list").get_by_role("link", name="Next").click()
    expect(page.locator("#toast")).to_contain_text("starts again from the top")
    expect(page.locator("#list .pager")).to_contain_text("1\N{EN DASH}20 of")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".totals .figure").first).to_have_text(f"{n_ratings:,}")
    expect(page.locator("#detail h2")).to_have_text(item_id(1))
