"""The page in a real browser, on one `streamrasch run` with real Kafka."""

import signal
import threading
import time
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
from tests.daemon.support import latest
from tests.web import site as web
from tests.web.expert import Expert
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
        routes = web.Site(Status(Engines()), self.url, TOKEN)
        self.get, self.post = routes.get, routes.post

    def start(self, *flags):
        flags = [*flags, "--http", self.port, "--http-write", "--item-url", self.pictures + "{item}"]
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
def job(browser, broker, tmp_path_factory):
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

    detail.get_by_role("button", name="Unban").click()
    expect(detail.get_by_role("button", name="Ban", exact=True)).to_be_enabled()
    assert job.get("status")["ratings"] == before
    assert [event["worker"] for event in job.events("ban") + job.events("unban")] == [worker, worker]


def test_an_expert_answers_by_key_and_undoes_it(job, console, visit):
    page = console(view="expert")
    expert = Expert(page)
    desk, first = expert.desk, expert.item()
    picture = desk.locator("img")
    expect(picture).to_have_js_property("naturalWidth", 900)
    assert unquote(picture.get_attribute("src").removeprefix(job.pictures)) == first
    assert desk.locator(".histogram, .posterior, .badge, [aria-pressed]").count() == 0

    _, skipped, undone, _ = (expert.press(key) for key in "5s1u")
    assert expert.item() == undone
    sent = {(event["item"], event["label"], event.get("sample")) for event in job.events("gold")}
    assert sent == {(first, LEVELS[4], "random"), (undone, LEVELS[0], "random"), (undone, None, None)}
    assert skipped not in (first, undone)

    page.goto(f"{job.url}#{urlencode({'item': first})}")
    detail = page.locator("#detail")
    expect(detail.locator(".headline")).to_have_text(f"{LEVELS[4]}gold")
    expect(detail).to_contain_text("overrules the votes")
    rows = {row["item"]: row for row in visit.download(page)}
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
        page.get_by_role("link", name=view, exact=True).click()
        expect(page.locator("#tabs [aria-current]")).to_have_text(view)
        assert cut_off(page) == []
        assert len(set(readable(page.locator("#list td.name")))) == 20
        if view == "Thresholds":
            ticks = readable(page.locator("#list .tick"))
            assert ticks[0].endswith("disagree") and ticks[-1].endswith("agree") and len(set(ticks)) == 5
            assert overlapping(page, ".strip", "b") == overlapping(page, ".ruler", ".tick") == 0

        page.locator("#list td.name a").nth(15).click()
        expect(page.locator("#detail h2.id")).to_be_in_viewport()
        page.locator("#detail summary").click()
        expect(page.locator("#detail .glossary p").first).to_be_visible()
        assert cut_off(page) == []
        names = readable(page.locator("#detail td.name"))
        assert len(set(names)) == len(names) > 0
    page.get_by_role("link", name="Expert", exact=True).click()
    expect(page.locator("#expert img")).to_be_visible()
    assert cut_off(page) == []
    page.get_by_role("link", name="Estimates", exact=True).click()
    expect(page.locator("#estimates .mark")).to_have_count(1)
    assert cut_off(page) == []


def test_paging_gives_each_item_once_while_ratings_reorder_the_list(job, console):
    def listed():
        return [row["item"] for row in job.get("items", q="batch-1", status="open", limit=200)["items"]]

    page, n_ratings = console(q="batch-1", filter="open"), job.get("status")["ratings"]
    links, pager, seen = page.locator("#list td.name a"), page.locator("#list .pager"), []
    assert 40 < len(listed()) < 200
    while waiting := [item for item in listed() if item not in seen]:
        if seen:
            pager.get_by_role("link", name="Next").click()
            # These close ten of the items that were passed, move others, and open a new one.
            votes = [
                {"item": item, "worker": worker_id(100 + k), "label": "Agree"}
                for item in seen[-10:]
                for k in range(5)
            ]
            moved = [seen[-20], waiting[-1], item_id(1000 + 3 * len(seen))]
            votes += [
                {"item": item, "worker": worker_id(200 + len(seen)), "label": "Disagree"} for item in moved
            ]
            job.site.send(votes)
            job.settle(n_ratings := n_ratings + len(votes))
            waiting = [item for item in listed() if item not in seen]
        expect(pager).to_contain_text(f"Page {len(seen) // 20 + 1} · {len(listed())} in all")
        expect(links).to_have_text(waiting[:20])
        expect(page.locator("#list .badge")).to_have_text(["open"] * len(waiting[:20]))
        seen += waiting[:20]
    expect(pager.get_by_role("link", name="Next")).to_be_disabled()


def test_a_restart_with_the_broker_down(job, console, broker):
    n_open = job.get("status")["statuses"]["open"]
    page = console({"tolerated": "Failed to load resource"}, item=item_id(1), offset=20)
    state, main = page.locator("#state"), page.locator("main")
    expect(state).to_have_text("Settled")

    job.process.send_signal(signal.SIGSTOP)
    try:
        expect(main).to_have_class("stale")
        expect(page.locator("#banner")).to_contain_text("does not answer. What you see is from")
    finally:
        job.process.send_signal(signal.SIGCONT)
    expect(state).to_have_text("Settled")

    kafka.terminate(job.process)
    expect(state).to_have_text("No answer")
    broker.pause()
    try:
        job.start()
        expect(page.locator("#banner")).to_contain_text("waiting for the broker")
        expect(main).to_be_hidden()
    finally:
        broker.resume()
    expect(state).to_have_text("Settled", timeout=90_000)
    expect(main).not_to_have_class("stale")
    expect(page.locator("#list .pager")).to_contain_text("Page 2")
    expect(page.locator("#overview")).to_contain_text(f"{n_open} open")
    expect(page.get_by_label("Show")).to_contain_text(f"open ({n_open})")
    expect(page.locator("#detail h2")).to_have_text(item_id(1))


@pytest.mark.slow
def test_the_broker_goes_down_during_an_answer_and_during_a_ban(job, console, broker):
    settings, worker = {"tolerated": "Failed to load resource"}, worker_id(5)
    expert, owner = Expert(console(settings, view="expert")), console(settings, view="workers", worker=worker)
    item, ban = expert.item(), owner.get_by_role("button", name="Ban", exact=True)
    expect(ban).to_be_visible()
    broker.stop()
    try:
        expert.page.keyboard.press("2")
        ban.click()
        for page in (expert.page, owner):
            expect(page.locator("#toast .failed")).to_contain_text("may not have been sent", timeout=40_000)
        assert expert.item() == item and job.get("item", id=item)["gold"] is None
        expect(ban).to_be_enabled()
    finally:
        broker.start()
    until(lambda: job.post([])[0] == 200 and job.get("status")["ready"], 90)

    expert.press("2")
    expect(expert.toast).to_be_empty()
    ban.click()
    expect(owner.locator("#detail .headline")).to_have_text("banned")
    expect(owner.locator("#toast .failed")).to_have_count(0)
    assert [event["label"] for event in job.events("gold") if event["item"] == item][-1] == LEVELS[1]
    assert worker in [event["worker"] for event in job.events("ban")]
    owner.get_by_role("button", name="Unban").click()
    expect(ban).to_be_enabled()


@pytest.mark.slow
def test_the_download_has_the_frozen_items(broker, tmp_path, visit):
    with closing(kafka.Site(broker, tmp_path, 2)) as site:
        job = Job(site, "http://items.test/")
        site.send(ratings(N_ITEMS))
        job.start("--horizon", "3s")
        job.settle(5 * N_ITEMS)

        def freezes():
            site.send([{"item": "last", "worker": "w", "label": "Agree"}])
            time.sleep(0.2)
            return job.get("status")["frozen_items"] == N_ITEMS

        until(freezes, 90)
        page = visit(job, f"#{urlencode({'q': item_id(7)})}", token=TOKEN)
        expect(page.locator("#list")).to_contain_text("is frozen")
        rows = visit.download(page)
        visit.close()
        published = {item: message["label"] for item, message in latest(site.read("posteriors")).items()}
        assert len(rows) == N_ITEMS + 1 and {row["item"]: row["label"] for row in rows} == published
