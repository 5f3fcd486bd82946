"""The routes and the page of a daemon that serves several questions."""

import json

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from tests.web.site import fitted, serving

ODD = "<b>a&b=c/é #?"
WORKER = "worker-01"


@pytest.fixture
def site():
    with serving(
        {"tone": fitted(n_items=60), ODD: fitted("rasch", n_items=40)}, "sesame", write=True
    ) as site:
        yield site


def samples(site):
    families = text_string_to_metric_families(site.fetch("metrics", site.headers)[1])
    return [
        sample for family in families for sample in family.samples if sample.name.startswith("streamrasch")
    ]


def banned_in(site):
    return [
        name for name in site.statuses if site.get("worker", id=WORKER, question=name)["verdict"] == "banned"
    ]


def test_each_route_answers_for_the_question_that_it_is_given(site):
    status = site.get("status")
    assert (status["question"], status["questions"], status["items"]) == ("tone", ["tone", ODD], 60)
    assert site.get("status", question=ODD)["items"] == site.get("items", question=ODD)["total"] == 40
    assert site.fetch("api/labels.csv", site.headers, question=ODD)[1].count("\n") == 41

    leased = json.loads(site.fetch("api/assign", site.headers, "POST", question=ODD, worker="new", n=3)[1])
    assert len(leased["items"]) == 3
    assert [site.get("status", question=name)["leases"] for name in ("tone", ODD)] == [0, 3]

    headers, ban = site.headers | {"Content-Type": "application/json"}, {"op": "ban", "worker": WORKER}
    assert site.fetch("api/events", headers, "POST", json.dumps(ban).encode(), question=ODD)[0] == 200
    assert banned_in(site) == [ODD]


def test_no_route_guesses_the_question(site):
    for path in ("api/items", "api/review", "api/labels.csv"):
        code, body, _ = site.fetch(path, site.headers)
        assert code == 400 and "'tone'" in body
        assert site.fetch(path, site.headers, question="colour")[0] == 404
    assert site.post({"op": "ban", "worker": WORKER})[0] == 400 and banned_in(site) == []
    assert site.fetch("api/items", question="colour")[0] == 401  # the names are data too


def test_an_event_that_names_another_question_is_refused(site):
    headers = site.headers | {"Content-Type": "application/json"}
    ban = json.dumps({"op": "ban", "worker": WORKER, "question": ODD}).encode()
    assert site.fetch("api/events", headers, "POST", ban, question="tone")[0] == 400
    assert site.fetch("api/events", headers, "POST", ban, question=ODD)[0] == 200
    assert banned_in(site) == [ODD]


def test_metrics_name_the_question_and_probes_cover_them_all(site):
    found = samples(site)
    assert all("question" in sample.labels for sample in found)
    assert {s.labels["question"]: s.value for s in found if s.name == "streamrasch_ratings"} == {
        "tone": 300,
        ODD: 200,
    }
    site.statuses[ODD].ready = False
    assert [site.fetch(path)[0] for path in ("healthz", "readyz")] == [200, 503]
    site.statuses[ODD].last_tick -= 1000
    assert site.fetch("healthz")[0] == 503


@pytest.mark.parametrize("name", ["", "tone"])
def test_one_question_has_no_label_and_no_switch(name, visit):
    with serving({name: fitted(n_items=60)}, "sesame", write=True) as site:
        assert not any("question" in sample.labels for sample in samples(site))
        assert "questions" not in site.get("status") and site.get("items")["total"] == 60
        page = visit(site, f"#view=workers&worker={WORKER}", token="sesame")
        expect(page.get_by_role("button", name="Ban")).to_have_text(["Ban"])
        expect(page.get_by_label("Question")).to_be_hidden()
        visit.close()


def test_the_page_switches_and_bans_in_one_question_or_in_all(site, visit):
    page = visit(site, "#view=workers", token="sesame")
    ratings, switch = page.locator(".totals .figure").first, page.get_by_label("Question")
    expect(ratings).to_have_text("300")
    expect(switch.locator("option")).to_have_text(["tone", ODD])
    switch.select_option(ODD)
    expect(ratings).to_have_text("200")
    expect(switch).to_have_value(ODD)
    assert len(visit.download(page)) == 40

    page.get_by_label("Search workers").fill(WORKER)
    page.locator("#list").get_by_role("link", name=WORKER).click()
    for button, done, expected in [
        ("Ban", f"{WORKER}” is banned. ", [ODD]),
        ("Unban", "lifted", []),
        ("Ban in all questions", "banned in all", ["tone", ODD]),
        ("Unban in all questions", "lifted", []),
    ]:
        page.get_by_role("button", name=button, exact=True).click()
        expect(page.locator("#toast")).to_contain_text(done)
        assert banned_in(site) == expected

    page.go_back()  # out of the worker's panel, and then out of the question
    page.go_back()
    expect(ratings).to_have_text("300")
    expect(switch).to_have_value("tone")
    visit.close()
