"""The report, opened in Chromium from its file."""

import json
from pathlib import Path

import numpy as np
import pytest

from streamrasch.core.events import Events
from streamrasch.core.ids import MAX_ID_BYTES, Ids
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine
from streamrasch.records import MAX_QUESTIONS
from streamrasch.report import document, findings
from tests.cli import judges
from tests.stats import jobs

LIMIT = 5_000_000
ODD = ["</script><script>alert(1)</script>", "<!--<script>", '"><img src=x onerror=alert(1)>', "`a` {b} é"]


@pytest.fixture
def opened(browser, run):
    """Opens `report.html`. The test fails on a line in the console, a dialog or any other request."""
    faults, context = [], browser.new_context()

    def open_report():
        page, url = context.new_page(), Path("report.html").resolve().as_uri()
        page.on("console", lambda line: faults.append(line.text))
        page.on("pageerror", faults.append)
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


def test_a_panel_with_gold_and_groups(run, opened):
    judges.write_table("ratings.csv")
    run("review", "ratings.csv", "-n", 100, "--sample", "random", "--out", "expert.csv")
    judges.fill_in("expert.csv")
    source = (Path("ratings.csv").resolve(), "--gold", "expert.csv", "--by", "system")
    assert run("report", *source).status == 0
    page, text = opened()
    sections = ["Agreement", "Levels", "Estimates by group", "Workers", "Wright map", "Calibration"]
    assert headings(page) == [*sections, "Methods and credit"]
    for row in run("estimate", *source).rows.values():
        shown = page.locator("tr", has=page.get_by_text(row["group"], exact=True)).inner_text()
        assert f"{float(row['low']):.2f} to {float(row['high']):.2f}" in shown
    assert "alpha has the highest mean" in text and "measured on 100 random items" in text
    assert "Angelopoulos, Bates" in text and str(Path.cwd()) not in Path("report.html").read_text("utf-8")
    assert "840 used" in text
    assert page.pdf().startswith(b"%PDF")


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
        section = page.locator("section", has=page.get_by_role("heading", name=title)).first
        assert sorted(section.locator("td.whole > bdi").all_inner_texts()) == sorted(names)
    assert f"little regard to the item: {ODD[0]}." in text and "no random sample of expert labels" in text
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_rasch_gives_each_severity_with_its_error(opened):
    engines = [jobs.job("rasch")]
    Path("report.html").write_bytes(document([findings("", engines)], {}))
    page, _ = opened()
    assert "Calibration" not in headings(page)
    rows = page.locator("section", has=page.get_by_role("heading", name="Severity")).locator("tbody tr")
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
    assert items == "500" and len(others) == 3 and not any(map(str.isdigit, "".join(others)))
    assert not {"Agreement", "Levels", "Wright map", "Calibration"} & set(headings(page))
    assert [row["mean"] for row in facts["groups"]["rows"]] == [None, None]
    assert "250 frozen items" in text and "claim to be right" not in text


def test_the_accuracy_is_said_to_be_that_of_the_corrected_labels():
    facts = findings("", [jobs.give(jobs.job(), jobs.drawn(100))])
    text = "".join(facts["summary"][0]["parts"])
    assert f"no expert gave, about {facts['check']['accuracy']:.0%} are right" in text
    assert "gold has corrected them" in text and "ratings alone" not in text


def test_it_gives_the_warnings_of_the_terminal(run, opened):
    rows = [
        f"{side}{item},{side}{worker},{1 + item % 3}"
        for side in "ab"
        for item in range(9)
        for worker in range(3)
    ]
    Path("ratings.csv").write_text("\n".join(["item,worker,label", *rows]))
    (warning,) = (
        line for line in run("report", "ratings.csv").err.splitlines() if line.startswith("Warning")
    )
    assert "2 groups that share no items" in warning and warning in opened()[1]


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


@pytest.mark.parametrize("n", [5_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_it_stays_small_for_any_number_of_items_workers_and_groups(opened, n):
    items = [f"item-{k // 2}" for k in range(2 * n)]
    engine = crowded(items, [f"worker-{k % n}" for k in range(2 * n)])
    size = Path("report.html").write_bytes(document([findings("", [engine], {i: i for i in items})], {}))
    assert size < LIMIT
    assert f"lists 2,000 of the {n:,} workers" in opened()[1]
