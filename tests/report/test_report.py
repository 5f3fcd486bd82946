"""The report, opened in a browser from its file."""

import json
import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from bench.crowds.recipes import rounded
from bench.crowds.scales import swapped, tossed
from streamrasch.core.events import Events
from streamrasch.core.ids import MAX_ID_BYTES, Ids
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine
from streamrasch.records import MAX_QUESTIONS
from streamrasch.report import document, findings
from streamrasch.stats.agreement import Alpha
from tests.cli import judges
from tests.daemon.test_worker_changed import messages
from tests.stats import jobs

LIMIT = 5_000_000
SOUND = rounded(np.random.default_rng(0).integers(5, size=400), noise=0.6)
ODD = ["</script><script>alert(1)</script>", "<!--<script>", '"><img src=x onerror=alert(1)>', "`a` {b} é"]


@pytest.fixture
def opened(browser, run):
    """Opens `report.html`. The test fails on a line in the console, a dialog or any other request."""
    faults, context = [], browser.new_context()

    def open_report():
        page, url = context.new_page(), Path("report.html").resolve().as_uri()
        page.on("console", lambda line: faults.append(line.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url == url or faults.append(request.url))
        page.goto(url)
        text = page.inner_text("body")
        assert not faults and not any(word in text for word in ("NaN", "undefined", "null", "false"))
        return page, text

    yield open_report
    context.close()


def headings(page):
    return page.locator("section > h2").all_inner_texts()


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True)).first


def paragraph(page, title):
    return page.locator(f".summary h2:text-is('{title}') + *").first.inner_text()


def write(data, **columns):
    """As ratings.csv. Each further column is a function of the item's number."""
    rows = zip(data.item.tolist(), data.worker.tolist(), data.answer.tolist(), strict=True)
    more = columns.items()
    judges.write_rows(
        "ratings.csv",
        [{"item": i, "worker": f"w{w}", "label": a} | {name: of(i) for name, of in more} for i, w, a in rows],
    )


def write_gold(truth, items):
    judges.write_rows("gold.csv", [{"item": i, "label": truth[i], "sample": "random"} for i in items])


def test_a_panel_with_gold_and_groups(run, opened):
    judges.write_table("ratings.csv")
    run("review", "ratings.csv", "-n", 100, "--sample", "random", "--out", "expert.csv")
    judges.fill_in("expert.csv")
    source = (Path("ratings.csv").resolve(), "--gold", "expert.csv", "--by", "system")
    assert run("report", *source).status == 0
    page, text = opened()
    sections = [
        "The scale",
        "Agreement",
        "Levels",
        "Estimates by group",
        "Workers",
        "Wright map",
        "Calibration",
    ]
    assert headings(page) == [*sections, "Methods and credit"]
    for row in run("estimate", *source).rows.values():
        shown = page.locator("tr", has=page.get_by_text(row["group"], exact=True)).inner_text()
        assert f"{float(row['low']):.2f} to {float(row['high']):.2f}" in shown
    assert "alpha has the highest mean" in text and "measured on 100 random items" in text
    assert "Angelopoulos, Bates" in text and str(Path.cwd()) not in Path("report.html").read_text("utf-8")
    assert "840 used" in text
    assert "No fault shows. There are too few ratings to compare 1 and 2." in text
    assert section(page, "Estimates by group").locator("td.number b").count() == 1


def test_ids_levels_groups_and_questions_stay_text(run, opened):
    random = np.random.default_rng(0)
    rows = [
        {
            "item": n,
            "worker": worker,
            "label": ODD[n % 3 if at else random.integers(3)],
            "q": q,
            "g": ODD[n % 4],
        }
        for q in ODD[:2]
        for n in range(150)
        for at, worker in enumerate(ODD)
    ]
    judges.write_rows("ratings.csv", rows)
    Path("job.toml").write_text(f"levels = {json.dumps(ODD[:3])}")
    assert run("report", "ratings.csv", "--config", "job.toml", "--question", "q", "--by", "g").status == 0
    page, text = opened()
    assert page.locator("h2.question").all_inner_texts() == ODD[:2]
    for title, names in {"Levels": ODD[:3], "Estimates by group": ODD, "Workers": ODD}.items():
        assert sorted(section(page, title).locator("td.whole > bdi").all_inner_texts()) == sorted(names)
    assert f"little regard to the item: {ODD[0]}." in text and "no random sample of expert labels" in text
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_rasch_gives_each_severity_with_its_error(opened):
    engines = [jobs.job("rasch")]
    Path("report.html").write_bytes(document([findings("", engines)], {}))
    page, _ = opened()
    assert "Calibration" not in headings(page)
    rows = section(page, "Severity").locator("tbody tr")
    shown = {cells[0]: cells[-2:] for cells in map(str.split, rows.all_inner_texts())}
    for worker, severity, error in list(zip(*engines[0].severities().values(), strict=True)):
        if worker in shown:
            found = [float(cell.replace("\N{MINUS SIGN}", "-")) for cell in shown[worker]]
            assert found == pytest.approx([severity, error], abs=0.006)
    assert shown and rows.count() == engines[0].size().workers


def test_jobs_with_next_to_nothing_in_them(opened):
    empty = [Engine(Scale("1..3"), model) for model in ("robust", "rasch")]
    one = Engine(Scale("1..3"), "ordinal")
    one.apply(Events.ratings(Ids.of(["a"]), Ids.of(["w"]), np.array([1])))
    parts = [findings("", [engine], {}) for engine in [*empty, one, jobs.freeze_all(jobs.job())]]
    parts += [findings("", [one], is_unnamed=True), findings("", jobs.partitions())]
    Path("report.html").write_bytes(document(parts, {}))
    page, text = opened()
    assert page.locator("article").count() == 6
    assert "500 frozen items" in text and "The raters have no names" in text


@pytest.mark.parametrize("model", ["robust", "rasch"])
def test_no_figure_leaves_out_frozen_items(opened, model):
    facts = findings("", [jobs.half_frozen(model)], {str(item): str(item % 2) for item in range(500)})
    Path("report.html").write_bytes(document([facts], {}))
    page, text = opened()
    items, *others = page.locator(".tiles .figure").all_inner_texts()
    assert items == "500" and len(others) == 3 and not any(map(str.isdigit, "".join(others[:2])))
    assert float(others[2]) == pytest.approx(jobs.LENIENT.answer.mean(), abs=0.02)
    assert not {"Agreement", "Levels", "Wright map", "Calibration"} & set(headings(page))
    assert [row["mean"] for row in facts["groups"]["rows"]] == [None, None]
    assert "250 frozen items" in text and "claim to be right" not in text


def test_the_accuracy_is_said_to_be_that_of_the_corrected_labels():
    facts = findings("", [jobs.give(jobs.job(), jobs.drawn(100))])
    text = "".join(facts["summary"][1]["parts"])
    assert f"no expert gave, about {facts['check']['accuracy']:.0%} are right" in text
    assert "gold has corrected them" in text and "ratings alone" not in text


@pytest.mark.parametrize(
    ("spoil", "pair", "answer", "warning"),
    [
        (swapped, (0, 4), "No. The levels 1 and 3 are out of order, or else 0 and 4.", "lie with 0 and 4"),
        (swapped, (2, 3), "No. The levels 2 and 3 are out of order.", "the ratings put them as 3, 2."),
        (tossed, (2, 3), "Only in part. The raters do not tell apart 2 and 3,", "2 and 3 are not told apart"),
    ],
)
def test_it_names_the_levels_that_do_not_work(run, opened, spoil, pair, answer, warning):
    write(spoil(SOUND, *pair))
    assert run("report", "ratings.csv").err.count(warning) == 1
    page, text = opened()
    assert paragraph(page, "Does the scale work?").startswith(answer) and warning in text
    assert "the levels" in paragraph(page, "What to do next").splitlines()[0]


def test_a_scale_that_is_answered_at_random_does_not_work():
    clicks = replace(SOUND, answer=np.random.default_rng(0).integers(5, size=len(SOUND.item)))
    assert findings("", [jobs.engine_of(clicks)])["summary"][0]["parts"][0].startswith("No. Nothing shows")


def test_two_items_prove_nothing(run, opened):
    Path("ratings.csv").write_text("item,worker,label\na,x,1\na,y,1\nb,x,3\nb,y,3\n")
    run("report", "ratings.csv")
    page, text = opened()
    assert "too little to tell" in paragraph(page, "Does the scale work?")
    assert "too soon to judge the agreement" in text and "agree well" not in text


def test_harsh_and_lenient_workers_are_named_and_printed(run, opened):
    data = rounded(np.arange(700) % 5, noise=0.5, n_workers=60)
    data = data.take((data.worker > 1) | (data.item < 450))  # so they are the least busy
    shift = np.select([data.worker == 0, data.worker == 1], [-1, 1])
    write(replace(data, answer=(data.answer + shift).clip(0, 4)))
    run("report", "ratings.csv", "--out", "report.html")
    page, _ = opened()
    said = paragraph(page, "Who is harsh or lenient")
    assert re.search(r"harsh: w0 \(0\.\d\d levels below\).*lenient: w1 \(0\.\d\d levels above\)", said)
    page.emulate_media(media="print")
    assert {"w0", "w1"} <= set(section(page, "Workers").locator("td.whole:visible").all_inner_texts())


def test_a_worker_whom_gold_clears_is_named_and_marked(run, opened):
    truth, clicks = SOUND.truth, np.random.default_rng(2).integers(5, size=len(SOUND.item))
    own = np.where(SOUND.item < 70, truth[SOUND.item], clicks)
    write(replace(SOUND, answer=np.where(SOUND.worker == 0, own, SOUND.answer)))
    judges.write_rows("gold.csv", [{"item": i, "label": truth[i], "sample": "picked"} for i in range(70)])
    run("report", "ratings.csv", "--gold", "gold.csv")
    page, _ = opened()
    assert "in doubt: w0 (right on 100% of" in paragraph(page, "Whom not to trust")
    assert section(page, "Workers").locator("tr", has_text="cleared by gold").inner_text().startswith("w0")


def test_gold_clears_no_random_worker_where_most_are_random():
    data = rounded(SOUND.truth, n_workers=8, per_item=8)
    clicks = np.random.default_rng(0).integers(5, size=len(data.item))
    engine = jobs.engine_of(replace(data, answer=np.where(data.worker < 5, clicks, data.answer)))
    workers = findings("", [jobs.give(engine, range(100), truth=data.truth)])["workers"]
    assert (workers["n_tested"], workers["doubted"], workers["n_cleared"]) == (8, {"random": 5}, 0)


def test_the_one_judge_who_is_right_is_not_left_as_harsh(run, opened):
    truth = np.arange(400) % 4
    data = rounded(truth, noise=0.3, n_workers=5)
    write(replace(data, answer=np.where(data.worker == 0, truth[data.item], (data.answer + 1).clip(max=4))))
    write_gold(truth, range(100))
    run("report", "ratings.csv", "--gold", "gold.csv")
    page, _ = opened()
    assert "in doubt: w0 (right on 100% of 100)." in paragraph(page, "Whom not to trust")
    assert "levels below, but gold sides with them" in paragraph(page, "Who is harsh or lenient")
    assert section(page, "Workers").locator("tr", has_text="cleared by gold").inner_text().startswith("w0")


def test_it_gives_every_warning_of_the_terminal(run, opened):
    rows = [
        f"{side}{item},{side}{worker},{'`n/a`' if (side, worker, item % 3) == ('a', 0, 0) else 1 + item % 3}"
        for side in "ab"
        for item in range(36)
        for worker in range(3)
    ]
    Path("ratings.csv").write_text("\n".join(["item,worker,label", *rows, "a1,A1,2"]))
    Path("gold.csv").write_text("item,label\nelsewhere,1\n")
    flags = ("ratings.csv", "--gold", "gold.csv", "--levels", "1..3")
    said = [line for line in run("label", *flags, "--state", "state").err.splitlines() if "Warning" in line]
    for words in (
        "share no items",
        "many answers of 'a0' (12 of",
        "letter case",
        "have no rating",
    ):
        assert sum(words in line for line in said) == 1
    run("report", *flags)
    assert opened()[0].locator(".warnings li").all_inner_texts() == said
    assert "share no items" in run("report", "--state", "state").err and "share no items" in opened()[1]


def test_it_gives_the_warnings_of_labelling_and_of_loading(run, opened):
    write(rounded(SOUND.truth, noise=1.5, per_item=10))
    lines = run("label", "ratings.csv", "--state", "state").err.splitlines()
    (warning,) = (line for line in lines if "seldom reaches the --target" in line)
    Path("state/99-99-0.ckpt").write_text("damaged")
    run("report", "--state", Path("state").resolve())
    text = opened()[1]
    assert warning in text and "falling back to the one before" in text and str(Path.cwd()) not in text


def test_the_predictions_weight_is_shown(run, opened):
    write(SOUND)
    rows = [
        {"item": i} | {f"p_{k}": 0.1 + 0.5 * (k == z) for k in range(5)} for i, z in enumerate(SOUND.truth)
    ]
    judges.write_rows("predictions.csv", rows)
    flags = ("ratings.csv", "--predictions", "predictions.csv", "--state", "state")
    weight = re.search(r"prediction_weight of [\d.]+", run("label", *flags).err)[0]
    run("report", "--state", "state")
    assert weight in paragraph(opened()[0], "How good the labels are")


def test_a_worker_who_changed_is_in_the_summary_and_the_table(run, opened):
    judges.write_rows("ratings.csv", messages(400))
    run("report", "ratings.csv")
    page, _ = opened()
    assert "the worker 'w0' changed at 2023-11-14" in page.locator(".warnings").inner_text()
    changed = section(page, "Workers").locator("tr", has_text="w0").locator("td[data-name=Changed]")
    assert re.fullmatch(r"\+[01]\.\d\d on 2023-11-14", changed.inner_text())


def test_a_folded_table_keeps_its_axis(opened):
    engine = jobs.engine_of(rounded(SOUND.truth, n_workers=50), model="rasch")
    Path("report.html").write_bytes(document([findings("", [engine])], {}))
    assert section(opened()[0], "Severity").locator("th .ticks").count() == 2


def test_systems_that_tie_are_all_in_contention(run, opened):
    truth = np.where(np.arange(700) % 7 == 6, 0, np.arange(700) // 7 % 5)
    write(rounded(truth, noise=0.7), system=lambda item: f"M{item % 7}")
    write_gold(truth, range(210))
    for gold, words in {(): "All 7 groups are", ("--gold", "gold.csv"): "6 of the 7 are"}.items():
        run("report", "ratings.csv", "--by", "system", *gold)
        page, text = opened()
        said = paragraph(page, "How the groups compare")
        assert f"{words} still in contention" in said and "M6" not in said and "highest mean" not in text
        assert not section(page, "Estimates by group").locator("td.number b").count()
    assert all(f"M{n}" in said for n in range(6))


def test_several_questions_get_one_overview(run, opened):
    judges.write_table("ratings.csv", ["clarity", "accuracy"])
    run(
        "review",
        "ratings.csv",
        "-n",
        100,
        "--sample",
        "random",
        "--where",
        "question=clarity",
        "--out",
        "g.csv",
    )
    judges.write_rows("g.csv", [row | {"question": "clarity"} for row in judges.fill_in("g.csv")])
    run("report", "ratings.csv", "--by", "system", "--gold", "g.csv")
    page, _ = opened()
    assert headings(page)[0] == "Overview" and headings(page).count("Overview") == 1
    questions, means = section(page, "Overview").locator("tbody").all()
    clarity, accuracy = questions.locator("tr").all_inner_texts()
    assert "no fault shows" in clarity and "alpha" in clarity and "3 of 3 in contention" in accuracy
    assert (means.locator("tr").count(), means.locator("b").count()) == (3, 1)


@pytest.mark.parametrize("model", ["robust", "rasch"])
def test_the_map_holds_every_mark_and_no_constant_worker(opened, model):
    data = rounded(SOUND.truth, noise=0.2)
    data = replace(data, answer=np.where(data.worker == 0, 0, data.answer))
    Path("report.html").write_bytes(document([findings("", [jobs.engine_of(data, model=model)])], {}))
    chart = section(opened()[0], "Wright map")
    assert set(chart.locator("td.whole bdi").all_inner_texts()) == set(map(str, range(1, 12)))
    places = chart.locator(".strip b").evaluate_all("all => all.map(b => +b.style.getPropertyValue('--x'))")
    assert len(places) == 44 and 0 < min(places) < max(places) < 1


def test_bins_are_shown_as_ranges(run, opened):
    write(replace(SOUND, answer=SOUND.answer * 10 + 5))
    run("report", "ratings.csv", "--bins", "10,20,30,40")
    shown = section(opened()[0], "Levels").locator("td[data-name=Range]").all_inner_texts()
    assert shown == ["under 10", "10 to under 20", "20 to under 30", "30 to under 40", "40 and over"]


@pytest.mark.parametrize(("value", "shown"), [(0.61496, "0.61"), (0.61504, "0.62"), (0.625, "0.62")])
def test_a_figure_is_rounded_once_and_alike_everywhere(opened, monkeypatch, value, shown):
    monkeypatch.setattr("streamrasch.stats.alpha", lambda engines: Alpha(value, 0.5, 0.7, 500))
    Path("report.html").write_bytes(document([findings("", [jobs.job()])], {}))
    page, text = opened()
    assert f"alpha is {shown})" in text and page.locator(".tiles .figure").nth(2).inner_text() == shown


@pytest.mark.parametrize("width", [360, 700, 920])
def test_a_narrow_screen_hides_no_figure(run, opened, width):
    write(SOUND, system=lambda item: f"system-{item % 3}")
    write_gold(SOUND.truth, range(120))
    run("report", "ratings.csv", "--gold", "gold.csv", "--by", "system")
    page, text = opened()
    assert "Yes. The raters use the levels in order" in text
    page.set_viewport_size({"width": width, "height": 800})
    assert page.locator("table").count() == 7
    assert page.locator("html, .scroll").evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")
    assert page.locator("td.number:visible").count() == page.locator("td.number").count()
    for ticks in page.locator(".ticks").all():
        boxes = [tick.bounding_box() for tick in ticks.locator("span").all()]
        assert all(left["x"] + left["width"] < right["x"] for left, right in pairwise(boxes))


def crowded(items, workers):
    engine = Engine(Scale("1..5"))
    engine.apply(Events.ratings(Ids.of(items), Ids.of(workers), np.arange(len(items)) // 2 % 5))
    return engine


def test_the_longest_ids_leave_it_small_however_many_questions_there_are():
    names = [f"{n}".ljust(MAX_ID_BYTES, "<") for n in range(2100)]
    engines, groups = [crowded(names, names)], dict(zip(names, names, strict=True))
    for n_questions in (1, MAX_QUESTIONS):
        part = findings("q", engines, groups, n_questions=n_questions)
        assert part["workers"]["rows"] and len(document([part] * n_questions, {})) < LIMIT


@pytest.mark.parametrize("browser", ["chromium"], indirect=True)
@pytest.mark.parametrize("n", [5_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_it_stays_small_for_any_number_of_items_workers_and_groups(opened, n):
    items = [f"item-{k // 2}" for k in range(2 * n)]
    engine = crowded(items, [f"worker-{k % n}" for k in range(2 * n)])
    size = Path("report.html").write_bytes(document([findings("", [engine], {i: i for i in items})], {}))
    assert size < LIMIT
    assert f"lists 2,000 of the {n:,} workers" in opened()[1]
