"""The routes that run a job: handing out items, and sending events."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamrasch import stats
from streamrasch.core.errors import InputError
from streamrasch.core.events import Event, Events, Op, Sample
from streamrasch.core.ids import Ids
from streamrasch.engine import Engine
from streamrasch.web import access, actions
from tests.daemon.support import FakeClock
from tests.engine.crowds import digest
from tests.web.site import SCALE, fitted, publish, serving

BAN = {"op": "ban", "worker": "worker-01"}


def register(*items):
    return [{"op": "register", "item": item} for item in items]


def rate(item, worker, label="good"):
    return {"item": item, "worker": worker, "label": label}


@pytest.fixture
def site():
    with serving(fitted(n_items=100), "sesame", write=True) as site:
        yield site


@pytest.fixture
def new_job():
    with serving([Engine(SCALE)], "sesame", write=True, lease_s=60) as site:
        site.status.clock = FakeClock()
        yield site


@pytest.mark.parametrize("partitions", [1, 3])
def test_workers_who_ask_together_get_different_items(partitions):
    with serving(fitted(partitions=partitions)) as site, ThreadPoolExecutor(20) as pool:
        site.send(*register(*"abcdefg"))
        given = [item for items in pool.map(site.assign, map(str, range(20)), [3] * 20) for item in items]
        assert len(set(given)) == len(given) == site.get("status")["leases"] == 60
        assert set("abcdefg") < set(given)
        assert not set(given) & set(site.get("next", n=200)["items"])


def test_a_lease_ends_with_its_rating_its_time_or_a_ban(new_job):
    site = new_job
    site.post(register(*"abc"))
    assert [site.assign(worker, 1) for worker in ("ann", "ann", "bo", "cy")] == [["a"], ["b"], ["c"], []]
    site.post([rate("a", "ann"), {"op": "ban", "worker": "bo"}])
    assert (site.assign("bo"), site.get("next", worker="bo")["items"]) == ([], [])
    assert site.get("next", worker="ann")["items"] == ["c"]
    assert site.get("next", worker="cy")["items"] == ["c", "a"]

    site.status.clock.seconds += 61
    assert site.get("next", worker="cy")["items"] == ["b", "c", "a"]
    assert site.get("next", worker="ann")["items"] == ["c"]  # her rating of b may be on the topic
    site.status.leases.end_abandoned(read_until=61)
    assert site.assign("ann") == ["b", "c"]


def test_a_posted_rating_keeps_its_item_from_its_worker_until_it_is_read(new_job, monkeypatch):
    new_job.post(register(*"ab"))
    monkeypatch.setattr("tests.web.site.DirectWriter.post", lambda *_: None)
    new_job.post(rate("a", "ann"))
    new_job.status.clock.seconds += 600
    assert new_job.assign("ann") == ["b"]


def test_nothing_is_assigned_until_the_daemon_has_caught_up(site):
    site.status.has_caught_up = False
    assert site.fetch("api/assign", site.headers, "POST", worker="ann")[0] == 503


def test_the_totals_count_registered_and_frozen_items(new_job):
    def totals():
        status = new_job.get("status")
        return [status[name] for name in ("total_items", "finished", "registered", "complete")]

    assert totals() == [0, 0, 0, False]
    new_job.post(register(*"ab"))
    new_job.post([rate("a", f"w{n}") | {"ts": 5} for n in range(10)])
    assert totals() == [2, 1, 1, False] and new_job.get("status")["ratings_needed"] > 1
    assert new_job.engine.freeze(10) == 1
    assert totals() == [2, 1, 1, False]
    new_job.post({"op": "gold", "item": "b", "label": "poor"})
    assert totals() == [2, 2, 0, True] and new_job.get("status")["ratings_needed"] == 0
    new_job.status.idle = False
    assert not new_job.get("status")["complete"]


def test_a_job_that_its_workers_cannot_finish_says_so(new_job):
    new_job.post([rate("a", "ann"), {"op": "ban", "worker": "cy"}])
    assert new_job.assign("cy") == [] and not new_job.get("status")["warnings"]
    assert new_job.assign("ann") == [] and "needs_workers" in new_job.get("status")["warnings"]
    assert new_job.assign("bo") == ["a"] and not new_job.get("status")["warnings"]


@pytest.mark.parametrize(("partitions", "n_gold"), [(1, 0), (1, 45), (2, 60)])
def test_the_experts_queue_is_that_of_a_review_of_all_items(partitions, n_gold):
    engines = fitted(partitions=partitions, n_items=900)
    for item in stats.review(engines, n_gold, "random")["item"]:
        (home,) = (engine for engine in engines if engine.are_listed(Ids.of([item]))[0])
        answer = SCALE.code(home.item_table([home.item_row(item)])["label"][0])
        home.apply(Events.of([Event(Op.GOLD, item, answer=answer, sample=Sample.RANDOM)]))
        publish(home)
    whole = stats.review(engines, 20)
    with serving(engines) as site:
        got = [(row["item"], row["sample"]) for row in site.get("review", n=20)["items"]]
    assert got == list(zip(whole["item"], whole["sample"], strict=True))
    assert ("picked" in whole["sample"]) == (n_gold > 0)


def test_experts_who_ask_together_get_different_items_until_their_time_is_up(site):
    def take(_=None):
        body = site.fetch("api/review", site.headers, "POST", n=2, sample="random")[1]
        return [row["item"] for row in json.loads(body)["items"]]

    site.status.clock = FakeClock()
    drawn = {row["item"] for row in site.get("review", n=16, sample="random")["items"]}
    with ThreadPoolExecutor(8) as pool:
        assert sorted(item for items in pool.map(take, range(8)) for item in items) == sorted(drawn)
    assert not drawn & {row["item"] for row in site.get("review", n=200)["items"]}
    site.status.clock.seconds += 601
    assert set(take()) < drawn


def test_a_review_gives_the_kind_of_item_that_is_asked_for(site):
    for sample in ("random", "picked"):
        assert [row["sample"] for row in site.get("review", n=60, sample=sample)["items"]] == [sample] * 60


def test_a_new_job_has_nothing_to_review_or_download(new_job):
    new_job.post(register("a"))
    assert new_job.get("review") == {"items": []}
    assert new_job.fetch("api/labels.csv", new_job.headers)[1].count("\n") == 1


def test_events_need_the_flag_the_token_and_the_pages_own_site(site):
    before, own = digest(site.engine), site.url.rstrip("/")
    for headers, code in [
        ({"Authorization": ""}, 401),
        ({"Content-Type": "text/plain"}, 415),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": own, "Sec-Fetch-Site": "same-site"}, 403),
    ]:
        assert site.post(BAN, **headers)[0] == code, headers
    assert site.fetch("api/events", site.headers)[0] == site.fetch("api/assign", site.headers)[0] == 405
    assert digest(site.engine) == before
    assert site.post(BAN, Origin=own) == (200, {"sent": 1}) and site.engine.is_banned("worker-01")
    assert site.post([], **{"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"})[0] == 200
    assert site.get("status")["can_write"]

    with serving([Engine(SCALE)]) as plain:
        assert plain.post(BAN)[0] == 403 and not plain.get("status")["can_write"]
        assert plain.fetch("api/assign?worker=w", {"Origin": "https://other.example"}, "POST")[0] == 403
    for token, cause in [(None, "needs a token"), ("\n", "blank")]:
        with pytest.raises(InputError, match=cause), serving([], token, write=True):
            pass


def test_a_posted_description_is_shown_with_its_item(site):
    described = {"op": "describe", "item": "posted", "tags": {"version": 3}, "text": "<b>An answer</b>"}
    assert site.post([described, rate("posted", "ann", SCALE.names[0])]) == (200, {"sent": 2})
    item = site.get("item", id="posted")
    assert (item["tags"], item["text"]) == ({"version": "3"}, "<b>An answer</b>")


def test_one_bad_event_stops_them_all(site):
    before = digest(site.engine)
    for events, cause in [
        ([BAN, rate("a", "ann", "superb")], "position 1"),
        ([BAN, 7], "must be a map"),
        ([BAN, {"op": "describe", "item": "a", "text": "x" * 16385}], "the limit is 16384"),
        (BAN | {"ts": 2**62}, "future"),
        ([{}] * (actions.MAX_EVENTS + 1), "limit"),
    ]:
        code, answer = site.post(events)
        assert code == 400 and cause in answer["error"]
    headers = site.headers | {"Content-Type": "application/json"}
    for body in (b"", b"{", b"\xff", b"[" * 100_000):
        assert site.fetch("api/events", headers, "POST", body)[0] == 400
    too_long = headers | {"Content-Length": str(actions.MAX_BODY_BYTES + 1)}
    assert site.fetch("api/events", too_long, "POST")[0] == 413
    assert digest(site.engine) == before


def test_a_prediction_is_refused_where_the_model_takes_none():
    with serving([Engine(SCALE, "rasch")], "sesame", write=True) as site:
        code, answer = site.post([BAN, {"op": "describe", "item": "a", "prediction": [1] * SCALE.size}])
        assert code == 400 and "nothing was sent" in answer["error"] and site.status.records == 0


def test_a_token_may_end_in_a_newline():
    with serving([Engine(SCALE)], "sesame\r\n") as site:
        assert site.fetch("api/status", {"Authorization": "Bearer sesame"})[0] == 200
        assert site.fetch("api/status")[0] == 401


@pytest.mark.parametrize(
    "template",
    [
        "{item}",
        "/{item}",
        "//a.example/{item}",
        "https://{item}",
        "https:///{item}",
        "https://a.example{item}",
        "https://a.example:{item}/",
        "https://{item}.example/{item}",
        "https://a.example\\@{item}/",
        "https://a.example;b/{item}",
        "javascript:show('{item}')",
        "https://a.example/photo",
    ],
)
def test_a_template_must_fix_the_scheme_and_host(template):
    with pytest.raises(InputError, match="--item-url"):
        access.item_origin(template)


def test_the_page_may_load_items_from_their_host_alone():
    template = "https://a.example:8443/view?id={item}"
    with serving([Engine(SCALE)], item_url=template) as site:
        assert site.get("status")["item_url"] == template
        policy = site.fetch("")[2]["Content-Security-Policy"]
        assert "frame-src https://a.example:8443;" in policy and "script-src 'self';" in policy


def test_the_want_of_workers_does_not_outlive_a_change(new_job):
    new_job.post({"op": "gold", "item": "a", "label": "poor"})
    assert new_job.assign("ann") == []
    new_job.post({"op": "gold", "item": "a", "label": None})
    status = new_job.get("status")
    assert not (status["complete"] or status["warnings"]) and new_job.assign("ann") == ["a"]


def test_an_item_that_was_forgotten_before_it_froze_is_in_no_total(new_job):
    new_job.post([rate(item, "ann") | {"ts": 1} for item in "ab"] + [{"op": "forget", "item": "a", "ts": 2}])
    assert new_job.engine.freeze(10) == 2
    status = new_job.get("status")
    assert [status[name] for name in ("total_items", "finished", "frozen_items")] == [1, 1, 1]


def test_a_ban_before_the_first_rating_holds_and_can_be_lifted(new_job):
    new_job.post([*register("a"), {"op": "ban", "worker": "ann"}])
    assert new_job.assign("ann") == [] and new_job.get("workers")["total"] == 1
    new_job.post({"op": "unban", "worker": "ann"})
    assert new_job.assign("ann") == ["a"]
