"""The Expert view, in a real browser on an in-process site."""

from contextlib import ExitStack

import numpy as np
import pytest
from playwright.sync_api import expect

from streamrasch.core.events import Events
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine
from tests.web.expert import Expert
from tests.web.realistic import centre, cut_off
from tests.web.site import fitted, publish, serving

TOKEN = "sesame"


@pytest.fixture
def serve(visit):
    with ExitStack() as stack:
        yield lambda engines, **console: stack.enter_context(serving(engines, TOKEN, write=True, **console))
        visit.close()


@pytest.fixture
def site(serve):
    return serve(fitted(n_items=60))


@pytest.fixture
def expert_at(visit):
    return lambda site, more="", **settings: Expert(
        visit(site, f"#view=expert{more}", token=TOKEN, **settings)
    )


def gold(site, item, **query):
    found = site.get("item", id=item, **query)
    return found["gold"], found["sample"]


def two_items(levels):
    engine = Engine(Scale(levels))
    engine.apply(Events.ratings(Ids.of(["a", "b"]), Ids.of(["w", "w"]), np.array([1, 2])))
    publish(engine)
    return [engine]


def test_a_double_click_or_a_held_key_is_one_answer(site, expert_at):
    expert = expert_at(site)
    page, good = expert.page, expert.desk.get_by_role("button", name="good")
    for n_answers, gap_ms in enumerate((60, 200), 1):
        shown, spot = expert.item(), centre(good)
        page.mouse.click(*spot)
        page.wait_for_timeout(gap_ms)
        page.mouse.click(*spot)
        expect(expert.title).not_to_have_text(shown)
        assert gold(site, expert.item()) == (None, None) and site.status.records == n_answers

    # Undo stays the same button from one item to the next, so it keeps the focus.
    for n_events, key in ((3, "4"), (4, "Enter")):
        expert.desk.get_by_role("button", name="Undo").focus()
        for _ in range(8):
            page.keyboard.down(key)
            page.wait_for_timeout(100)
        page.keyboard.up(key)
        expert.item()
        assert site.status.records == n_events


def test_two_experts_get_different_items_and_undo_restores_what_was_there(site, expert_at):
    ann, bo = expert_at(site), expert_at(site)
    seen = [expert.press("4") for expert in (ann, bo, bo, ann)]
    assert len({*seen, ann.item(), bo.item()}) == 6

    site.send({"op": "gold", "item": ann.item(), "label": "poor", "sample": "picked"})
    item = ann.press("5")
    expect(ann.toast).to_contain_text("Your answer replaced theirs")
    assert gold(site, item) == ("great", "random")
    ann.press("u")
    assert (ann.item(), gold(site, item)) == (item, ("poor", "picked"))


def test_neither_undo_nor_a_change_loses_a_later_answer_of_somebody_else(site, expert_at):
    expert = expert_at(site)
    changed, undone = expert.press("4"), expert.press("4")
    for item in (changed, undone):
        site.send({"op": "gold", "item": item, "label": "poor", "sample": "picked"})
    following = expert.item()
    expert.page.keyboard.press("u")
    expect(expert.toast).to_contain_text("their answer stays")
    assert (expert.item(), gold(site, undone)) == (following, ("poor", "picked"))

    expert.desk.get_by_role("button", name="Change").click()
    assert expert.press("5") == changed
    expect(expert.toast).to_contain_text("Your answer replaced theirs")
    expert.item()
    expert.page.keyboard.press("u")
    expect(expert.desk.locator(".recent li")).to_have_text([f"{changed}goodChange"])
    assert gold(site, changed) == ("poor", "picked")


def test_undo_takes_back_the_last_action_and_an_older_slip_is_mended_after_a_reload(site, expert_at):
    expert = expert_at(site)
    slip, answered, skipped, following = (expert.press(key) for key in "14su")
    assert (expert.item(), gold(site, answered)) == (skipped, ("good", "random"))
    expert.press("x")

    expert.page.reload()
    assert expert.item() == following
    recent = expert.desk.locator(".recent li")
    expect(recent).to_have_text(
        [f"{skipped}off the scaleChange", f"{answered}goodChange", f"{slip}awfulChange"]
    )
    recent.last.get_by_role("button").click()
    expect(expert.desk.get_by_role("button", name="awful")).to_have_attribute("aria-pressed", "true")
    assert expert.press("5") == slip
    assert (expert.item(), gold(site, slip)) == (following, ("great", "random"))
    expert.page.keyboard.press("u")
    expect(recent.last).to_have_text(f"{slip}awfulChange")
    assert gold(site, slip) == ("awful", "random")


def test_answers_are_random_unless_the_expert_chooses_doubtful_items(site, expert_at):
    for row in site.get("review", n=50, sample="random")["items"]:  # after which the default draw would pick
        site.send({"op": "gold", "item": row["item"], "label": "good", "sample": "random"})
    expert = expert_at(site)
    assert [gold(site, expert.press("3")) for _ in range(2)] == [("fair", "random")] * 2
    expert.desk.get_by_role("link", name="Doubtful items").click()
    expect(expert.desk).to_contain_text("do not count for the intervals")
    assert gold(site, expert.press("3")) == ("fair", "picked")


def test_an_item_that_was_forgotten_meanwhile_gets_no_gold(site, expert_at):
    expert = expert_at(site, tolerated="404")
    site.send({"op": "forget", "item": expert.item()})
    expert.press("3")
    expect(expert.toast).to_contain_text("This was not sent")
    assert site.get("status")["items"] == 59


def test_an_answer_is_shown_where_items_have_scores(serve, expert_at):
    site = serve(fitted("rasch", n_items=20))
    expert = expert_at(site)
    expert.page.goto(f"{site.url}#item={expert.press('2')}")
    detail = expert.page.locator("#detail")
    expect(detail).to_contain_text("gold poor")
    expect(detail.locator("[aria-pressed=true]")).to_have_text("poor")


@pytest.mark.parametrize("width", [1200, 360])
def test_the_text_and_all_of_an_items_questions_are_on_one_screen(serve, expert_at, width):
    site = serve({name: fitted(n_items=20) for name in ("tone", "facts", "style", "done")})
    text = "<b>Q</b> " + "x" * 300 + "\n\n  <script>alert(1)</script>"
    first = site.get("review", n=1, sample="random", question="tone")["items"][0]["item"]
    site.post({"op": "describe", "item": first, "text": text}, question="facts")
    site.post({"op": "gold", "item": first, "label": "poor"}, question="done")

    def answers():
        return [gold(site, first, question=name)[0] for name in site.statuses]

    expert = expert_at(site, viewport={"width": width, "height": 800})
    assert expert.item() == first and expert.desk.locator(".text").inner_text() == text
    expect(expert.desk.locator(".question h3")).to_have_text(["tone", "facts", "style"])
    assert cut_off(expert.page) == []
    expert.press("ArrowDown", "4", "5", "x")
    assert answers() == ["great", "good", "dont_know", "poor"]
    assert gold(site, first, question="facts") == ("good", "random")
    expert.press("u")
    assert answers() == [None, None, None, "poor"]

    assert expert.item() == first
    for key in "12u":
        expert.page.keyboard.press(key)
    expect(expert.desk.locator("[aria-pressed]")).to_have_text(["1awful"])
    expert.press("s")
    assert answers() == ["awful", None, None, "poor"]


def test_an_item_that_is_no_picture_is_framed(serve, visit):
    host = "http://items.test/"  # the test answers for it
    page = visit(serve(fitted(n_items=20), item_url=host + "{item}"), items_at=host, token=TOKEN)
    page.route(f"{host}*", lambda route: route.fulfill(content_type="text/plain", body="Some words"))
    page.get_by_role("link", name="Expert", exact=True).click()
    expect(page.frame_locator("#expert iframe").locator("body")).to_have_text("Some words")


@pytest.mark.parametrize(
    ("levels", "keys", "label"), [("0..3", ["0"], "0"), ("1..15", ["1", "2", "Enter"], "12")]
)
def test_an_expert_presses_a_digit_or_types_a_level(serve, expert_at, levels, keys, label):
    site = serve(two_items(levels))
    expert = expert_at(site)
    assert [gold(site, expert.press(*keys))[0] for _ in "ab"] == [label] * 2
    expect(expert.desk).to_contain_text("No item is waiting")
