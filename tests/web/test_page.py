"""The page in a real browser."""

import pytest
from playwright.sync_api import expect

from streamrasch.core.events import Events
from streamrasch.core.ids import Ids
from streamrasch.engine import Engine
from streamrasch.stats.simulate import simulate_crowd
from tests.web.site import ODD_IDS, SCALE, fitted, publish, serving, with_a_copy


@pytest.fixture
def site(visit, request):
    settings = getattr(request, "param", {})
    token = settings.get("token")
    with serving(fitted(settings.get("model", "robust"), settings.get("partitions", 1)), token) as site:
        yield site
        visit.close()  # before the server stops, or the page would log that it had gone


def test_it_loads_updates_and_opens_an_item_and_a_worker(site, visit):
    page = visit(site)
    rows, detail = page.locator("#list tbody tr"), page.locator("#detail")
    expect(rows).to_have_count(20)
    expect(page.locator(".totals .figure").first).to_have_text("2,000")
    doubtful = site.get("items")["items"][0]
    rows.first.locator(".histogram").click()
    expect(detail.locator("h2")).to_have_text(doubtful["item"])
    expect(detail.locator("tbody tr")).to_have_count(5)

    site.send({"item": doubtful["item"], "worker": "newcomer", "label": "great"})
    expect(page.locator(".totals .figure").first).to_have_text("2,001")
    detail.get_by_role("link", name="newcomer").click()
    expect(detail.locator(".badge")).to_have_text("too few")

    page.get_by_role("link", name="Workers").click()
    page.get_by_label("Show").select_option("ok")
    expect(rows).to_have_count(site.get("workers", verdict="ok")["total"])
    rows.first.click()
    expect(detail.locator(".strip b")).to_have_count(4)
    page.get_by_role("link", name="Thresholds").click()
    expect(page.locator("#list .strip")).to_have_count(20)
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#list .pager")).to_contain_text("Page 2 · 25 in all")


def test_a_copy_links_to_the_worker_whom_they_repeat(visit):
    with serving([with_a_copy()]) as site:
        page = visit(site)
        page.get_by_role("link", name="Workers").click()
        page.get_by_role("link", name="echo").click()
        page.locator("#detail").get_by_role("link", name="w0").click()
        expect(page.locator("#detail h2")).to_have_text("w0")
        page.get_by_role("link", name="w1").click()
        expect(page.locator("#detail h2")).to_have_text("w1")
        expect(page.locator("#detail")).not_to_contain_text("Copies")
        visit.close()


def test_odd_ids_stay_text(site, visit):
    site.send(*({"item": name, "worker": name, "label": "good"} for name in ODD_IDS))
    page = visit(site)
    for name in ODD_IDS:
        page.get_by_role("searchbox").fill(name)
        link = page.locator("#list tbody a").first
        expect(link).to_have_text(name)
        link.click()
        expect(page.locator("#detail h2")).to_have_text(name)
        expect(page.locator("#detail tbody a")).to_have_text(name)
    expect(page.locator("main img, main script")).to_have_count(0)


def test_the_keyboard_and_its_focus_survive_updates(site, visit):
    page = visit(site)
    expect(page.locator("#list tbody tr")).to_have_count(20)
    page.keyboard.type("/item-01")
    expect(page.locator("#list tbody tr")).to_have_count(10)
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    item = site.get("items", q="item-01")["items"][1]["item"]
    expect(page.locator("#detail h2")).to_have_text(item)

    site.send({"op": "gold", "item": item, "label": "good"})  # it drops to the foot of the list
    expect(page.locator("#list tbody a").last).to_have_text(item)
    expect(page.locator("#list tbody a").last).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator("#detail h2")).to_have_text("Rate next")


@pytest.mark.parametrize("site", [{}, {"model": "rasch", "partitions": 2}], indirect=True)
def test_a_phone_never_scrolls_sideways(site, visit):
    site.send({"item": "x" * 400, "worker": "y" * 400, "label": "good"})
    page = visit(site, viewport={"width": 360, "height": 740}, has_touch=True, color_scheme="dark")
    expect(page.locator("#source")).to_contain_text(
        "partitions 0, 2 of group g" if site.status.group else "0"
    )
    for view, query in (("Items", "x"), ("Workers", "y"), ("Thresholds", "y")):
        page.get_by_role("link", name=view).click()
        expect(page.locator("#tabs [aria-current]")).to_have_text(view)
        expect(page.locator("#list tbody tr")).to_have_count(20)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
        page.get_by_role("searchbox").fill(query * 2)
        page.get_by_role("link", name=query * 400).first.click()
        expect(page.locator("#listing")).to_be_hidden()
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize("site", [{"token": "sésame"}], indirect=True)
def test_it_asks_for_the_token(site, visit):
    page = visit(site, tolerated="401")
    page.locator("#token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("refused")
    page.locator("#token").fill("sésame")
    page.keyboard.press("Enter")
    expect(page.locator("#list tbody tr")).to_have_count(20)


@pytest.mark.slow
@pytest.mark.parametrize("browser", ["chromium"], indirect=True)
def test_a_million_items(visit):
    crowd, engine = simulate_crowd(SCALE.size, 1_000_000, n_workers=2_000, per_item=3), Engine(SCALE)
    items = Ids.of([f"item-{number}" for number in crowd.item.tolist()])
    engine.apply(Events.ratings(items, Ids.of(crowd.worker_ids()[crowd.worker].tolist()), crowd.answer))
    publish(engine)
    with serving([engine]) as site:
        page = visit(site)
        expect(page.locator("#list .pager")).to_contain_text("1,000,000 in all")
        page.get_by_role("searchbox").fill("item-99999")
        expect(page.locator("#list tbody tr")).to_have_count(11)
        page.locator("#list tbody a").first.click()
        expect(page.locator("#detail h2")).to_have_text("item-99999")
        visit.close()
