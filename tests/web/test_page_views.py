"""What the page says, and where it takes the reader, in real Chromium on an in-process site."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from streamrasch.core.events import Events
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine
from tests.web.realistic import overlapping
from tests.web.site import fitted, publish, serving

TOKEN = "sesame"


@pytest.fixture(scope="module")
def site():
    with serving(fitted()) as site:
        skips = [{"item": "unclear", "worker": f"worker-0{n}", "label": "dont_know"} for n in range(1, 4)]
        site.send(*skips, {"item": "withdrawn", "worker": "worker-01", "label": "great"})
        site.send({"op": "retract", "item": "withdrawn", "worker": "worker-01"})
        yield site


def test_why_names_both_sides_and_an_item_without_votes_has_no_label(site, visit):
    item = site.get("item", id=site.get("items", status="open")["items"][0]["item"])
    page = visit(site, f"#item={item['item']}")
    sides = page.locator("#detail .side")
    expect(sides.locator("th.name")).to_have_text(["For the label", "Against the label"])
    expect(sides.first.locator("tbody tr")).to_have_count(item["sides"]["for"])
    expect(page.locator("#detail button, #tabs a[href*=expert]")).to_have_count(0)  # it may not write

    for name, reason in (("unclear", "don't know"), ("withdrawn", "taken back")):
        page.goto(f"{site.url}#q={name}&item={name}")
        expect(page.locator("#detail .votes")).to_contain_text(reason)
        for place in ("#detail .headline", "#list tbody"):
            expect(page.locator(place)).to_contain_text("No label")
            expect(page.locator(place)).not_to_contain_text("%")


def test_a_wrong_link_gives_the_default_view(site, visit):
    page = visit(site)
    for link in (
        "filter=harsh&offset=20",
        "view=workers&filter=open&sort=doubt",
        "offset=99999999999999999999999",
        "view=expert&offset=-5&sort=constructor",
        "item=item-001&votes=400&trail=%5B7%5D",
    ):
        page.goto("about:blank")
        page.goto(f"{site.url}#{link}")
        expect(page.locator("#list .pager")).to_contain_text(re.compile("^1\N{EN DASH}20 of"))
        expect(page.locator("#banner")).to_be_hidden()
    expect(page.locator("#detail tbody tr")).to_have_count(5)


def test_counts_follow_a_search_and_the_lenient_can_lead(site, visit):
    page = visit(site, "#view=thresholds", reduced_motion="reduce")
    page.get_by_label("Order").select_option("Most lenient")
    workers = site.get("workers")["workers"]
    most = max(workers, key=lambda worker: worker["bias"])["worker"]
    expect(page.locator("#list td.name").first).to_have_text(most)
    assert overlapping(page, ".strip", "b") == 0

    page.get_by_role("link", name="Workers").click()
    expect(page.locator("#detail")).to_contain_text("agreement with the crowd, not with the truth")
    page.get_by_role("searchbox").fill("worker-1 ")
    expect(page.locator("#list tbody tr")).to_have_count(10)
    n_ok = sum(worker["verdict"] == "ok" and "worker-1" in worker["worker"] for worker in workers)
    expect(page.locator(".verdicts b").first).to_have_text(str(n_ok))
    page.get_by_label("Show").select_option(f"ok ({n_ok})")
    expect(page.locator("#list tbody tr")).to_have_count(n_ok)


def test_new_content_starts_at_its_top_and_closing_goes_back(site, visit):
    page = visit(site, viewport={"width": 1200, "height": 500})
    page.locator("#list").get_by_role("link", name="Next").click()
    expect(page.locator("#list .pager")).to_contain_text("21\N{EN DASH}40")
    link, detail = page.locator("#list td.name a").first, page.locator("#detail")
    expect(link).to_be_in_viewport()

    item = link.text_content()
    link.click()
    worker = detail.locator("td.name a").last.text_content()
    detail.locator("td.name a").last.click()
    expect(detail.locator("h2")).to_have_text(worker)
    expect(detail.locator("h2")).to_be_in_viewport()
    worst = [vote["item"] for vote in site.get("worker-votes", id=worker, limit=40)["votes"]]
    detail.get_by_role("link", name="Next").click()
    expect(detail.locator("td.name a")).to_have_text(worst[20:])
    expect(detail.locator("td.name a").first).to_be_in_viewport()

    detail.locator("td.name a").last.click()
    expect(detail.locator("h2")).to_have_text(worst[-1])
    page.keyboard.press("Escape")
    expect(detail.locator("td.name a")).to_have_text(worst[20:])
    detail.get_by_role("link", name="Back to the item").click()
    expect(detail.locator("h2")).to_have_text(item)
    page.keyboard.press("Escape")
    expect(link).to_be_focused()


def test_progress_counts_frozen_items_and_says_when_the_job_is_complete(visit):
    with serving(fitted(n_items=100)) as site:
        site.status.notices.put("unconnected_workers", "their scales cannot be compared")
        site.engine.freeze(10**12)
        site.send({"item": "last", "worker": "worker-01", "label": "good", "ts": 2 * 10**12})
        page = visit(site)
        overview = page.locator("#overview")
        expect(overview).to_contain_text(re.compile(r"99% finished, 100 of 101about \d+ more rating"))
        expect(overview).to_contain_text("cannot be compared")

        checked = {"checked": {"text": "Right on 9 of 10 gold items."}}
        page.route("**/api/status", lambda route: route.fulfill(json=site.get("status") | checked))
        site.send({"op": "gold", "item": "last", "label": "good"})
        expect(overview).to_contain_text("100% finished, 101 of 101The job is complete")
        expect(overview).to_contain_text("Right on 9 of 10")
        visit.close()


def test_a_decline_is_dated_and_can_be_banned_from(visit):
    with serving(fitted(), TOKEN, write=True) as site:
        labels, start = site.engine.item_table(), 1_700_000_000_000
        votes = [
            {
                "item": item,
                "worker": "tired",
                "label": label if k < 300 else "awful",
                "ts": start + 60_000 * k,
            }
            for k, (item, label) in enumerate(zip(labels["item"], labels["label"], strict=True))
        ]
        site.send(*votes)
        site.engine.settle()
        publish(site.engine)
        began = site.get("worker", id="tired")["declined_at"]
        page = visit(site, "#view=workers&worker=tired", token=TOKEN, locale="en-US", timezone_id="UTC")
        detail = page.locator("#detail")
        expect(detail).to_contain_text("The decline began around Nov 15, 2023")
        expect(detail.locator("tbody tr").first).to_contain_text("since the decline")
        detail.get_by_role("button", name="Ban from the decline on").click()
        expect(detail.get_by_role("button", name="Unban")).to_be_visible()
        assert site.get("status")["ratings"] == 2000 + sum(vote["ts"] < began for vote in votes)
        visit.close()


def test_an_item_that_is_no_picture_is_framed_and_a_failed_answer_is_kept(visit):
    host = "http://items.test/"  # the test answers for it
    with serving(fitted(n_items=100), TOKEN, write=True, item_url=host + "{item}") as site:
        page = visit(site, tolerated="503", items_at=host, token=TOKEN)
        page.route(f"{host}*", lambda route: route.fulfill(content_type="text/plain", body="Some words"))
        page.get_by_role("link", name="Expert", exact=True).click()
        expect(page.frame_locator("#expert iframe").locator("body")).to_have_text("Some words")
        title = page.locator("#expert h2")
        item = title.text_content()

        page.route(
            "**/api/events", lambda route: route.fulfill(status=503, json={"error": "no broker"}), times=1
        )
        page.keyboard.press("4")
        expect(page.locator("#toast")).to_contain_text("may not have been sent: no broker")
        expect(title).to_have_text(item)
        page.keyboard.press("x")
        expect(title).not_to_have_text(item)
        assert [site.get("item", id=item)[name] for name in ("status", "p_off_scale")] == ["gold", 1]
        visit.close()


@pytest.mark.parametrize(
    ("levels", "keys", "label"), [("0..3", ["0"], "0"), ("1..15", ["1", "2", "Enter"], "12")]
)
def test_an_expert_presses_a_digit_or_types_a_level(visit, levels, keys, label):
    engine = Engine(Scale(levels))
    engine.apply(Events.ratings(Ids.of(["a", "b"]), Ids.of(["w", "w"]), np.array([1, 2])))
    publish(engine)
    with serving([engine], TOKEN, write=True) as site:
        page = visit(site, "#view=expert", token=TOKEN)
        page.route("**/api/events", lambda route: route.fulfill(json={"sent": 1}))
        for _ in "ab":
            item = page.locator("#expert h2").text_content()
            with page.expect_request("**/api/events") as sent:
                for key in keys:
                    page.keyboard.press(key)
            assert [sent.value.post_data_json[name] for name in ("item", "label")] == [item, label]
            expect(page.locator("#expert [aria-busy]")).to_have_count(0)
        expect(page.locator("#expert")).to_contain_text("No item is waiting")
        visit.close()


def test_a_registered_item_the_statuses_and_a_banned_worker_are_explained(visit):
    with serving(fitted(n_items=100)) as site:
        site.send({"op": "register", "item": "new"}, {"op": "ban", "worker": "worker-01"})
        page = visit(site, tolerated="404")  # a registered item has no row
        detail = page.locator("#detail")
        detail.get_by_role("link", name="new", exact=True).click()
        expect(detail).to_contain_text("awaits its first rating")
        expect(page.locator("#overview .glossary")).to_contain_text(
            re.compile("The item is not finished.*Needs expert. ")
        )
        page.goto(f"{site.url}#view=workers&worker=worker-01")
        expect(detail.locator("h3")).to_have_text(["Answers, worst first"])
        visit.close()
