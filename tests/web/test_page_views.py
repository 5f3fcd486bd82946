"""What the page says, and where it takes the reader, in a real browser on an in-process site."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from streamrasch.engine import Engine
from streamrasch.stats.simulate import simulate_crowd
from tests.engine import crowds
from tests.engine.test_eras import halfway, panel
from tests.web.realistic import centre, overlapping
from tests.web.site import SCALE, fitted, publish, serving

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
        expect(page.locator("#list .pager")).to_contain_text("Page 1 ")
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
    expect(page.locator("#list .pager")).to_contain_text("Page 2 ")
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
        expect(overview).to_contain_text(
            re.compile(r"99% finished, 100 of 101likely \d+ to \d+ more ratings")
        )
        expect(overview).to_contain_text("cannot be compared")

        checked = {"checked": {"text": "Right on 9 of 10 gold items. Run `streamrasch review`."}}
        page.route("**/api/status", lambda route: route.fulfill(json=site.get("status") | checked))
        site.send({"op": "gold", "item": "last", "label": "good"})
        expect(overview).to_contain_text("100% finished, 101 of 101The job is complete")
        expect(overview).to_contain_text("Right on 9 of 10 gold items. Run streamrasch review.")
        visit.close()


def test_a_decline_is_dated_and_can_be_banned_from(visit):
    with serving(fitted(), TOKEN, write=True) as site:
        labels, start = site.engine.item_table(), 1_700_000_000_000
        votes = [
            {
                "item": item,
                "worker": "tired",
                "label": label if k < 300 else "great" if label in ("awful", "poor") else "awful",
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
        n_early = sum(vote["ts"] < began for vote in votes)
        assert site.get("status")["ratings"] == 2000 + n_early
        expect(detail.locator(".ban")).to_contain_text(
            re.compile(f"Banned since Nov 15, 2023.* 400 answers, the {n_early} from before then still count")
        )
        expect(page.locator("#list tr", has_text="tired")).to_contain_text("partly banned")
        expect(detail.locator("tbody tr").first).to_contain_text("set aside")
        page.goto(f"{site.url}#view=workers&worker=tired&votes=380")
        expect(detail.locator("tbody")).to_contain_text("still counts")
        detail.get_by_role("button", name="Ban", exact=True).click()
        expect(detail.locator(".headline")).to_have_text("banned")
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


def test_a_search_says_what_became_of_an_item_without_a_row(visit):
    with serving(fitted(n_items=100)) as site:
        site.engine.freeze(10**12)
        site.send({"op": "register", "item": "new"}, {"item": "newer", "worker": "w", "label": "good"})
        page = visit(site, "#q=item-007&item=item-007", tolerated="404")
        for place in ("#list", "#detail"):
            expect(page.locator(place)).to_contain_text(re.compile("'item-007' is frozen.* in the download"))
        page.get_by_role("searchbox").fill("new")
        expect(page.locator("#list")).to_contain_text("'new' is registered")
        expect(page.locator("#list td.name")).to_have_text(["newer"])
        visit.close()


def test_a_label_short_of_the_target_is_not_rounded_up_to_it(site, visit):
    surest = site.get("items", status="open", sort="sure")["items"][0]
    short = surest | {"confidence": 0.8996, "probs": [0.8996, 0.1004, 0, 0, 0], "label": "awful"}
    page = visit(site)
    page.route("**/api/items?*", lambda route: route.fulfill(json=site.get("items") | {"items": [short]}))
    page.route("**/api/item?*", lambda route: route.fulfill(json=site.get("item", id=short["item"]) | short))
    page.goto(f"{site.url}#item={short['item']}")
    for place in ("#list tbody", "#detail .headline", "#detail .posterior .top"):
        expect(page.locator(place)).to_contain_text("89%")


def test_no_forecast_is_given_until_some_items_are_finished(visit):
    with serving([Engine(SCALE)]) as site:
        site.send(*({"op": "register", "item": f"i{n}"} for n in range(20)))
        page = visit(site)
        expect(page.locator(".share")).to_have_text("0% finished, 0 of 20")
        site.send(*({"item": f"i{n}", "worker": f"w{w}", "label": "good"} for n in (0, 1) for w in range(10)))
        expect(page.locator(".share")).to_contain_text(re.compile(r"likely \d+ to \d+ more ratings to go"))
        visit.close()


def test_a_second_click_does_not_undo_a_ban(visit):
    with serving(fitted(n_items=100), TOKEN, write=True) as site:
        page = visit(site, "#view=workers&worker=worker-01", token=TOKEN)
        for name, is_banned in (("Ban", True), ("Unban", False)):
            spot = centre(page.get_by_role("button", name=name, exact=True))
            for gap_ms in (100, 1000, 1000):  # a double click, and one more from a reader who is impatient
                page.mouse.click(*spot)
                page.wait_for_timeout(gap_ms)
            assert site.engine.is_banned("worker-01") == is_banned
        assert site.status.records == 2
        visit.close()


def test_an_items_panel_shows_its_text_and_tags_as_text(visit):
    with serving(fitted(n_items=20)) as site:
        text, tags = "<img src=x>\n  second line", {"version": "<b>v3</b>"}
        site.send({"op": "describe", "item": "item-01", "text": text, "tags": tags})
        assert [site.get("item", id="item-01")[name] for name in ("text", "tags")] == [text, tags]
        page = visit(site, "#item=item-01")
        assert page.locator("#detail .text").inner_text() == text
        expect(page.locator("#detail .tags")).to_have_text("version<b>v3</b>")
        visit.close()


def test_a_prediction_is_shown_beside_the_votes_with_its_weight(visit):
    with serving(fitted(n_items=200)) as site:
        assert site.get("status")["prediction_weight"] is None
        crowd = simulate_crowd(SCALE.size, 200, 24, per_item=5)  # the one that was fitted
        predictions = zip(
            crowd.item_ids().tolist(), (0.1 + np.eye(SCALE.size)[crowd.truth]).tolist(), strict=True
        )
        site.send(*({"op": "describe", "item": item, "prediction": probs} for item, probs in predictions))
        site.engine.settle()
        publish(site.engine)
        item = site.get("items")["items"][0]["item"]
        prediction, weight = site.engine.explain_prediction(item), site.get("status")["prediction_weight"]
        assert weight == pytest.approx(site.engine.prediction_weight, abs=0.001) and weight > 0

        page = visit(site, f"#item={item}")
        shown = page.locator(".totals div", has_text="Predictions").locator(".figure").text_content()
        assert float(shown) == pytest.approx(weight, abs=0.006)
        row = page.locator("#detail .side", has_text="Classifier").locator("td")
        expect(row.nth(1)).to_have_text(prediction["label"])
        expect(row.nth(2)).to_have_text(f"{100 * prediction['support']:+.0f}".replace("-", "\N{MINUS SIGN}"))
        visit.close()


def test_a_worker_who_changed_is_marked_with_the_time_and_the_direction(visit):
    engine = crowds.fitted(panel(halfway(-1)))
    publish(engine)
    with serving([engine]) as site:
        page = visit(site, "#view=workers&worker=w0", locale="en-US", timezone_id="UTC")
        expect(page.locator("#list tr:has([data-tone=changed]) .name")).to_have_text(["w0"])
        expect(page.locator("#detail")).to_contain_text(
            re.compile(
                r"changed around Nov 14, 2023, 10:18.*answered (0\.[89] of a level|1\.[01] levels) lower"
            )
        )
        visit.close()
