"""The Estimates view, in a real browser on an in-process site."""

import numpy as np
import pytest
from playwright.sync_api import expect

from streamrasch.core.events import Events
from streamrasch.core.ids import Ids
from streamrasch.core.slices import finished
from streamrasch.daemon.status import LiveEstimates
from streamrasch.engine import Engine
from streamrasch.stats.simulate import simulate_crowd
from tests.web.expert import Expert
from tests.web.realistic import cut_off, overlapping
from tests.web.site import SCALE, publish, serving

TOKEN = "sesame"
N_ITEMS, N_DAYS, DAY_MS = 1200, 4, 86_400_000
NEW_YEAR_MS = 1_767_225_600_000  # of 2026
UNCHECKED = "<b>v3</b>, new"
GROUPINGS = (("version",), ("topic",), ("version", "window"))


@pytest.fixture(scope="module")
def site():
    """v2 has the worse items, and the third version has no gold."""
    crowd, engine = simulate_crowd(SCALE.size, N_ITEMS, 12, per_item=3), Engine(SCALE)
    items, random = crowd.item_ids(), np.random.default_rng(0)
    is_second = random.random(N_ITEMS) < np.where(crowd.truth < 2, 0.8, 0.2)
    versions = np.where(random.random(N_ITEMS) < 0.2, UNCHECKED, np.where(is_second, "v2", "v1"))
    ids = Ids.of(items[crowd.item].tolist()), Ids.of(crowd.worker_ids()[crowd.worker].tolist())
    engine.set_window(DAY_MS)
    engine.apply(Events.ratings(*ids, crowd.answer, NEW_YEAR_MS + crowd.item * N_DAYS // N_ITEMS * DAY_MS))
    with serving([engine], TOKEN, write=True) as site:
        tags = [
            {"version": version, "topic": f"topic-{n % 200}"} for n, version in enumerate(versions.tolist())
        ]
        site.send(*({"op": "describe", "item": str(items[n]), "tags": tags[n]} for n in range(N_ITEMS)))
        drawn = np.flatnonzero((versions != UNCHECKED) & (random.random(N_ITEMS) < 0.4))
        gold = {"op": "gold", "sample": "random"}
        site.send(*(gold | {"item": str(items[n]), "label": SCALE.names[crowd.truth[n]]} for n in drawn))
        engine.settle()
        publish(engine)
        site.status.groupings = GROUPINGS
        site.status.estimates = LiveEstimates(SCALE, sums={0: finished(engine.summing(GROUPINGS))})
        yield site


def test_the_marks_lie_at_the_figures_and_a_baseline_gives_differences(site, visit):
    page = visit(site, "#view=estimates&baseline=gone", token=TOKEN, tolerated="400")
    view = page.locator("#estimates")
    expect(view.locator("td.name .abridged")).to_have_text([UNCHECKED, "v1", "v2"])
    view.get_by_label("Compare with").select_option("v1")
    expect(view.locator("tr", has_text="baseline")).to_contain_text("v1")

    v2, row = (
        site.get("estimates", by="version", baseline="v1")["estimates"][-1],
        view.locator("tbody tr").last,
    )
    expect(row).to_contain_text(f"{v2['mean']:.2f}{v2['low']:.2f} to {v2['high']:.2f}")
    expect(row.locator("b[data-tone=lower]")).to_have_text(f"\N{MINUS SIGN}{-v2['diff']:.2f}")

    ticks = [float(text) for text in view.locator("th .values span").all_text_contents()]
    axis, bar, dot = (row.locator(part).bounding_box() for part in (".across", ".mark i", ".mark b"))
    pixels = np.array([bar["x"], dot["x"] + dot["width"] / 2, bar["x"] + bar["width"]])
    drawn = ticks[0] + (pixels - axis["x"]) / axis["width"] * np.ptp(ticks)
    assert drawn == pytest.approx([v2[name] for name in ("low", "mean", "high")], abs=0.01)


def test_a_group_with_no_interval_leads_to_its_items_for_the_expert(site, visit):
    page = visit(site, "#view=estimates", token=TOKEN)
    expect(page.locator(".needs")).to_contain_text("Needs 5 more random gold items, or better 20")
    expect(page.locator("tr:has(.needs) .mark")).to_have_class("unsure mark")
    page.get_by_role("link", name="Label some").click()
    expert = Expert(page)
    expect(expert.desk).to_contain_text(f"Only version: {UNCHECKED}")
    assert {site.get("item", id=expert.press("s"))["tags"]["version"] for _ in range(3)} == {UNCHECKED}


@pytest.mark.parametrize("width", [1200, 320])
def test_windows_are_plotted_in_order_and_200_groups_can_be_searched(site, visit, width):
    page = visit(site, "#view=estimates", token=TOKEN, viewport={"width": width, "height": 800})
    view = page.locator("#estimates")
    view.get_by_label("Group by").select_option("version and window")
    expect(view.locator("figcaption")).to_have_text([UNCHECKED, "v1", "v2"])
    marks = view.locator("figure").last.locator(".mark").all()
    titles = [
        mark.get_attribute("title") for mark in sorted(marks, key=lambda mark: mark.bounding_box()["x"])
    ]
    assert [title.partition(":")[0] for title in titles] == [f"v2, 2026-01-0{day}" for day in (1, 2, 3, 4)]
    assert cut_off(page) == [] and overlapping(page, ".values, .times", "span") == 0

    view.get_by_label("Group by").select_option("topic")
    expect(view.locator("tbody tr")).to_have_count(200)
    expect(view.locator("th .values span")).to_have_text(list("01234"))
    view.get_by_label("Order").select_option("Lowest first")
    lowest = min(site.get("estimates", by="topic")["estimates"], key=lambda row: row["mean"])
    expect(view.locator("td.name .abridged").first).to_have_text(lowest["group"])
    view.get_by_label("Compare with").select_option("topic-7")
    expect(view.locator("th", has_text="Difference")).to_be_visible()
    assert cut_off(page) == [] and page.evaluate("() => document.documentElement.scrollWidth") <= width
    view.get_by_role("searchbox").press_sequentially("c-19")
    expect(view.locator("tbody tr")).to_have_count(11)
    expect(view.get_by_role("searchbox")).to_be_focused()


def test_it_says_why_there_is_no_estimate(visit):
    with serving([Engine(SCALE), Engine(SCALE)]) as site:
        page = visit(site, "#view=estimates", tolerated="404")
        expect(page.locator("#estimates")).to_contain_text("A group has estimates only if its members")
        expect(page.locator("#banner")).to_be_hidden()
        visit.close()
