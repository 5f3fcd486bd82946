"""A reading that makes no sense stops, and the flags that the message names then read the file."""

import json
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import pytest

from streamrasch.core.errors import InputError
from streamrasch.io import ReadOptions, read_questions
from streamrasch.io.formats import text
from streamrasch.records import Mapping
from tests.io.samples import SCALE, crowd, json_lines, table
from tests.support import read_rows, shared

ROWS, TRUTH = crowd(20, 3)
WIDE = {item: [x for i, _, x in ROWS if i == item] for item in TRUTH}
NAMES = ("ann", "bob", "cy")


def wide(header, cells):
    return table([cells(item, votes) for item, votes in WIDE.items()], header.split())


def long(header, cells, n_runs=1):
    return table([cells(*row, run) for run in range(n_runs) for row in ROWS], header.split())


def flipped(votes):
    return [6 - vote for vote in votes]


def other(item):
    """The answer to an unrelated question."""
    return int(item[1:]) // 5 + 1


def counted(votes):
    return [sum((vote + 1) // 2 == level for vote in votes) for level in (1, 2, 3)]


def pairs(first, second):
    return [cell for pair in zip(first, second, strict=True) for cell in pair]


def outcome(result):
    assert result.status == 0, result.err
    assert not {"rejected", "replaced"} & set(result.counts)
    items = read_rows(Path("items.csv"))
    return len(items), len(read_rows(Path("workers.csv"))), sum(int(row["n_ratings"]) for row in items)


OUTPUTS = ("--out", "items.csv", "--workers-out", "workers.csv")
SAMPLES = [
    {"id": i, "epoch": run, "scores": {"ann": x, "bob": (x + run) % 5 + 1}}
    for run in (1, 2)
    for i, x in TRUTH.items()
]

# The file, the flags given, the cause, the flags advised, and the items, workers and votes that those give.
MISREAD = {
    "rater.question": (
        wide(
            "id ann.tone ann.harm bob.tone bob.harm cy.tone cy.harm", lambda i, v: [i, *pairs(v, flipped(v))]
        ),
        "",
        "cross raters with questions",
        "--wide items --label ann.harm,bob.harm,cy.harm",
        (20, 3, 60),
    ),
    "question, then rater": (
        wide("id is_fluent_1 is_fluent_2 is_fluent_3 safe_1 safe_2 safe_3", lambda i, v: [i, *v, *v]),
        "--wide items",
        "cross raters with questions",
        "--label safe_1,safe_2,safe_3",
        (20, 3, 60),
    ),
    "a score and how sure": (
        wide("item ann annSure bob bobSure cy cySure", lambda i, v: [i, *pairs(v, (5, 4, 5))]),
        "",
        "cross raters with questions",
        "--wide items --label ann,bob,cy",
        (20, 3, 60),
    ),
    "a grid with a gap": (
        wide("id ann.tone ann.clarity bob.clarity", lambda i, v: [i, other(i), *v[:2]]),
        "--wide items",
        "cross raters with questions",
        "--wide items --label ann.clarity,bob.clarity",
        (20, 2, 40),
    ),
    "a rater of only one question": (
        wide("id r1_tone r1_harm r2_tone r2_harm r3_harm", lambda i, v: [i, *pairs(v[:2], v[:2]), v[2]]),
        "--wide items",
        "cross raters with questions",
        "--wide items --label r1_harm,r2_harm,r3_harm",
        (20, 3, 60),
    ),
    "models by questions": (
        wide("id gpt4_tone gpt4_harm o1_tone o1_harm", lambda i, v: [i, *pairs(v[:2], [other(i)] * 2)]),
        "--wide items",
        "cross raters with questions",
        "--wide items --label gpt4_tone,o1_tone",
        (20, 2, 40),
    ),
    "versions by questions that go together": (
        wide(
            "id gpt-4o_clarity gpt-4o_fluency o1_clarity o1_fluency", lambda i, v: [i, *pairs(v[:2], v[:2])]
        ),
        "--wide items",
        "cross raters with questions",
        "--wide items --label gpt-4o_fluency,o1_fluency",
        (20, 2, 40),
    ),
    "versions by questions that only the answers show": (
        wide("id gpt4_wit gpt4_pace o1_wit o1_pace", lambda i, v: [i, *pairs(v[:2], [other(i)] * 2)]),
        "--wide items",
        "cross raters with questions",
        "--wide items --label gpt4_wit,o1_wit",
        (20, 2, 40),
    ),
    "pairs whose headings run both ways": (
        wide("item judge_a judge_b a_rating b_rating", lambda i, v: [i, other(i), other(i) + 1, *v[:2]]),
        "",
        "pairs of worker and answer",
        "--worker judge_a,judge_b --label a_rating,b_rating --slots",
        (20, 5, 40),
    ),
    "pairs that only the cells show": (
        wide("item r1 s1 r2 s2", lambda i, v: [i, *pairs((other(i), other(i) % 4 + 1), v[:2])]),
        "",
        "pairs of worker and answer",
        "--worker r1,r2 --label s1,s2 --slots",
        (20, 4, 40),
    ),
    "questions alone": (
        wide("item fluency coherence relevance", lambda i, v: [i, *v]),
        "",
        "name questions",
        "--worker @file --label fluency",
        (20, 1, 20),
    ),
    "a row number beside numbered files": (
        long("id filename rater label", lambda i, w, x, _: (f"5{i[1:]}{w[1]}", f"{i[1:]}.wav", w, x)),
        "",
        "gives no item two workers",
        "--item filename",
        (20, 3, 60),
    ),
    "runs with times": (
        long("item judge epoch score ts", lambda i, w, x, run: (i, w, run, min(5, x + run), 1 + run), 2),
        "",
        "epoch shows them to be runs",
        "--worker judge,epoch",
        (20, 6, 120),
    ),
    "a judge out of 10, and the others' slips": (
        wide("item ann bob cy", lambda i, v: [i, 2 * v[0], *([10, 10] if i == "i3" else v[1:])]),
        "",
        "the answers of ann run up to 10",
        "--wide items --label bob,cy",
        (20, 2, 40),
    ),
    "a judge out of 10, in five items": (
        "item,ann,bob,cy\na,3,2,2\nb,5,2,3\nc,5,3,3\nd,8,4,5\ne,0,3,1\n",
        "",
        "two scales",
        "--levels 1..5 --wide items --label bob,cy",
        (5, 2, 10),
    ),
    "a judge out of 5": (
        wide("item ann bob cy", lambda i, v: [i, v[0], 2 * v[1], 2 * v[2] - 1]),
        "",
        "two scales",
        "--levels 1..5 --wide items --label ann",
        (20, 1, 20),
    ),
    "runs in a wide table, numbered like answers": (
        table(
            [(i, n, *v) if n < 3 else (i, n, *flipped(v)) for n in (1, 2, 3) for i, v in WIDE.items()],
            ("id", "epoch", *NAMES),
        ),
        "--wide items",
        "but epoch does",
        "--worker epoch",
        (20, 9, 180),
    ),
    "runs that a map tells apart": (
        json_lines(
            {"item": i, "judge": w, "score": min(5, x + run), "meta": {"epoch": run, "call": f"{i}{w}{run}"}}
            for run in (0, 1)
            for i, w, x in ROWS
        ),
        "",
        "but meta.epoch does",
        "--worker judge,meta.epoch",
        (20, 6, 120),
    ),
    "a text with no spaces, in a large crowd": (
        long("text post_id rater label", lambda i, w, x, _: (f"第{int(i[1:]) % 19}句", i, i + w, x)),
        "",
        "puts different items together",
        "--item post_id",
        (20, 60, 60),
    ),
    "pairs with names": (
        wide("item Rater1 Score1 Rater2 Score2", lambda i, v: [i, *pairs(NAMES[v[0] % 2 :][:2], v[:2])]),
        "",
        "pairs of worker and answer",
        "--worker Rater1,Rater2 --label Score1,Score2 --slots",
        (20, 3, 40),
    ),
    "pairs with ids": (
        wide("item a_id a_vote b_id b_vote", lambda i, v: [i, *pairs((1, 2 + v[0] % 2), v[:2])]),
        "--wide items",
        "pairs of worker and answer",
        "--worker a_id,b_id --label a_vote,b_vote --slots",
        (20, 3, 40),
    ),
    "runs, one after the other": (
        long("item judge seed score", lambda i, w, x, run: (i, w, run, min(5, x + run)), 2),
        "--item item --worker judge --label score",
        "No time tells them apart, but seed does",
        "--worker judge,seed",
        (20, 6, 120),
    ),
    "runs of one day, in two columns": (
        long(
            "item judge prompt try score date",
            lambda i, w, x, n: (i, w, n // 2, n % 2, n + 1, "2024-01-31"),
            4,
        ),
        "",
        "No time tells them apart",
        "--worker judge,prompt,try",
        (20, 12, 240),
    ),
    "runs in a wide table": (
        table(
            [(i, run, *(v if run else flipped(v))) for run in (0, 1) for i, v in WIDE.items()],
            ("id", "trial", *NAMES),
        ),
        "--wide items",
        "but trial does",
        "--worker trial",
        (20, 6, 120),
    ),
    "runs in a log": (
        json.dumps({"status": "ok", "samples": SAMPLES}),
        "--item samples[].id --label samples[].scores.*",
        "but samples[].epoch does",
        "--worker 'samples[].scores.*,samples[].epoch'",
        (20, 4, 80),
    ),
    "a text that items share": (
        long("text postId rater label", lambda i, w, x, _: (f"Text {int(i[1:]) % 19}", i, w, x)),
        "",
        "puts different items together",
        "--item postId",
        (20, 3, 60),
    ),
    "a text that items share, beside a code": (
        wide("sentence ann bob cy code", lambda i, v: [f"Text {int(i[1:]) % 19}", *v, i]),
        "--wide items",
        "puts different items together",
        "--item code",
        (20, 3, 60),
    ),
    "pairs, of which one has the usual names": (
        wide("item rater label rater2 label2", lambda i, v: [i, *pairs(NAMES[v[0] % 2 :][:2], v[:2])]),
        "",
        "pairs of worker and answer",
        "--worker rater,rater2 --label label,label2 --slots",
        (20, 3, 40),
    ),
    "runs with an id each": (
        long("item judge call score", lambda i, w, x, run: (i, w, f"{i}{w}{run}", min(5, x + run)), 2),
        "",
        "but call does",
        "--worker none",
        (20, 0, 120),
    ),
    "a row number": (
        table([(n, f"Text {i}", w, x) for n, (i, w, x) in enumerate(ROWS)], ("id", "text", "rater", "label")),
        "",
        "gives no item two workers",
        "--item text",
        (20, 3, 60),
    ),
    "counts and a class": (
        wide(
            "tweet low mid high top", lambda i, v: [i, *counted(v * 2), counted(v).index(max(counted(v))) + 1]
        ),
        "",
        "look like vote counts",
        "--wide counts --label low,mid,high --levels low,mid,high",
        (20, 0, 120),
    ),
    "a judge out of 100": (
        wide("item ann bob cy", lambda i, v: [i, v[0], 20 * v[1], v[2]]),
        "",
        "two scales",
        "--levels 1..5 --wide items --label ann,cy",
        (20, 2, 40),
    ),
    "a judge who writes 8/10": (
        long("item judge score", lambda i, w, x, _: (i, w, f"{2 * x}/10" if w == "w1" else f"{x}/5")),
        "",
        "two scales",
        "--levels 1..5 --where 'judge!=w1'",
        (20, 2, 40),
    ),
    "a customer for a worker": (
        long("item user_id human_annotator score ts", lambda i, w, x, _: (i, f"c{i[-1]}", w, x, w[1])),
        "",
        "the same in all rows of an item",
        "--worker human_annotator",
        (20, 3, 60),
    ),
}


@pytest.mark.parametrize("name", MISREAD)
def test_a_misreading_stops_with_the_flags_that_read_the_file(label, name):
    content, given, cause, advised, counts = MISREAD[name]
    assert label(content, *given.split()).refused(cause, advised)
    assert outcome(label(content, *given.split(), *advised.replace("'", "").split(), *OUTPUTS)) == counts


def qualtrics(status):
    rows = [("2024-01-31", cell, f"R_{n}", 1 + n % 2, 3) for n, cell in enumerate(status)]
    return table(rows, ("StartDate", "Status", "ResponseId", "Q1", "Q2"))


def panel(header):
    n = len(header.split())
    return wide(f"item {header}", lambda i, v: [i, *v, TRUTH[i]][: n + 1]), "--wide items", (20, n, 20 * n)


READ = {
    "previews by number": (qualtrics([0, 1, 2, 8, 0, 16]), "", (2, 3, 6)),
    "one heading, by name": (
        wide("id Score Score Score", lambda i, v: [i, *v]),
        "--wide items --label Score",
        (20, 3, 60),
    ),
    "one heading, unflagged": (
        wide("id Score Score Score", lambda i, v: [i, *v]),
        "--wide items",
        (20, 3, 60),
    ),
    "one heading, in slots": (
        wide("id Rater Score Rater Score", lambda i, v: [i, *pairs(NAMES[:2], v[:2])]),
        "--worker Rater --label Score --slots",
        (20, 2, 40),
    ),
    "numbers under a header": (table(ROWS), "--item 1 --worker 2 --label 3", (20, 3, 60)),
    "no header, and words like one": (
        table([("task", "user", 3), *ROWS], None).replace("task,user,3", "task,w0,3\ni0,user,1"),
        "--item 1 --worker 2 --label 3",
        (21, 4, 62),
    ),
    "no header, and two texts": (
        table([(i, "Hello", "there", *v) for i, v in WIDE.items()], None),
        "--wide items --item 1 --label 4,5,6",
        (20, 3, 60),
    ),
    "one-hot slots, and an empty one": (
        "HITId,WorkerId,Input.a,Input.b,Answer.x.1,Answer.x.2,Answer.y.1,Answer.y.2\n"
        "H1,ann,p,q,true,false,false,true\nH1,bob,p,q,true,false,true,false\nH2,ann,r,,false,true,false,false\n",
        "--item Input.a,Input.b --label x,y --slots",
        (3, 2, 5),
    ),
    "numbered raters": (wide("item rater_1 rater_2 rater_12", lambda i, v: [i, *v]), "", (20, 3, 60)),
    "two kinds of raters": (
        wide("item expert_1 expert_2 crowd_1 crowd_2", lambda i, v: [i, *v, v[0]]),
        "--wide items",
        (20, 4, 80),
    ),
    **{
        f"the judges {header}": panel(header)
        for header in (
            "gpt-4o gpt-4o-mini o1 o1-mini",
            "gpt-4o gpt-4o-mini o1-mini",
            "gemini-1.5-pro gemini-1.5-flash gemini-2.5-pro gemini-2.5-flash",
            "gpt_run1 gpt_run2 claude_run1 claude_run2",
            "human_1 human_2 llm_1 llm_2",
            "ann_lee bob_lee ann_wu",
            "ann_fluency bob_fluency cy_fluency",
            "Anna.Smith Anna.Jones Ben.Smith Ben.Jones",
            "gpt_cot gpt_direct claude_cot claude_direct",
        )
    },
    "empty columns of notes": (
        wide("id Score Note Score Note", lambda i, v: [i, v[0], "", v[1], ""]),
        "--wide items",
        (20, 2, 40),
    ),
    "a team that has only low items": (
        long("item rater label", lambda i, w, x, _: (i, f"{w}{int(i[1:]) < 10}", x + 5 * (int(i[1:]) < 10))),
        "",
        (20, 6, 60),
    ),
    "raters and their few notes": (
        wide(
            "id rater_1 rater_1_notes rater_2 rater_2_notes",
            lambda i, v: [i, v[0], "ok" * (v[0] > 3), v[1], "ab"[v[1] % 2] * (v[1] < 3)],
        ),
        "--wide items",
        (20, 2, 40),
    ),
    "raters and their reasons": (
        wide("item score1 why1 score2 why2", lambda i, v: [i, *pairs(v[:2], (f"As {i} is", f"Not {i}"))]),
        "",
        (20, 2, 40),
    ),
    "an order of trials, and items in two HITs": (
        long(
            "item trial_id hit_id rater label",
            lambda i, w, x, _: (i, (int(i[1:]) + int(w[1])) % 20, f"{i}-{w == 'w0'}", w, x),
        ),
        "",
        (20, 3, 60),
    ),
    "names beside ids and levels": (
        long("item rater rater_text label label_text", lambda i, w, x, _: (i, w, f"Mx{w}", x, f"level{x}")),
        "",
        (20, 3, 60),
    ),
    "a filter on a column named like a worker": (
        wide("item model ann bob cy", lambda i, v: [i, "ab"[int(i[1:]) % 2], *v]),
        "--where model=a",
        (10, 3, 30),
    ),
    "one rating from each of many": (
        table([(n, f"w{n}", "ab"[n % 2], 1 + n % 5) for n in range(9)], ("id", "rater", "group", "label")),
        "",
        (9, 9, 9),
    ),
    "minutes that several workers share": (
        long("id rater label begun", lambda i, w, x, _: (i, w, x, f"at 10:{int(i[1:]) + 9 * int(w[1]):02}")),
        "",
        (20, 3, 60),
    ),
    "slots with gaps, from pandas, and totals": (
        "item,w1,x1,w2,x2\na,11,1,12.0,2.0\nb,12,3,,\nc,12,5,11.0,4.0\nTotal,35,9,23,6\n",
        "--worker w1,w2 --label x1,x2 --slots",
        (3, 2, 5),
    ),
    "runs, and their total": (
        table(
            [*((i, 1, w, x) for i, w, x in ROWS), ("Total", 60, "", 92)], ("id", "epoch", "judge", "score")
        ),
        "--worker judge,epoch",
        (20, 3, 60),
    ),
    "a last item named like a total": (table([*ROWS, ("mean", "w0", 2)]), "", (21, 3, 61)),
    "an id after the raters": (wide("rater1 rater2 rater3 sent_id", lambda i, v: [*v, i]), "", (20, 3, 60)),
    "a harsh judge": (
        wide("item ann bob cy", lambda i, v: [i, v[0] + 1, 2 * v[1], 2 * v[2] - 1]),
        "",
        (20, 3, 60),
    ),
    **{
        f"a judge who is {by} levels harsh, and never passes 5": (
            wide(
                "item ann bob cy",
                lambda i, v, by=by: [i, min(max(2 * v[0] - by, 1), 5), 2 * v[1], 2 * v[2] - 1],
            ),
            "",
            (20, 3, 60),
        )
        for by in (0, 4)
    },
    "experts and a crowd who score out of 100, and never tie": (
        wide(
            "item expert_1 expert_2 crowd_1 crowd_2",
            lambda i, v: [i, *(4 * int(i[1:]) + k for k in range(4))],
        ),
        "--wide items",
        (20, 4, 80),
    ),
    "a grid of names, of whom one answers at random": (
        wide("item ann_lee ann_wu bob_lee bob_wu", lambda i, v: [i, *v, other(i)]),
        "--wide items",
        (20, 4, 80),
    ),
    "raters and their total": (
        wide("item a b c total", lambda i, v: [i, *(x - 1 for x in v), sum(v) - 3]),
        "",
        (20, 3, 60),
    ),
    "ids of batches, systems and rows": (
        long("id batch_id system_id row_id rater label", lambda i, w, x, _: (i, x % 2, i[-1], i + w, w, x)),
        "",
        (20, 3, 60),
    ),
}


@pytest.mark.parametrize("name", READ)
def test_a_file_is_read(label, name):
    content, flags, counts = READ[name]
    assert outcome(label(content, *flags.split(), *OUTPUTS)) == counts


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("rater.question", "--wide items --label ann.tone,ann.harm,bob.tone,bob.harm"),
        ("runs, one after the other", "--time none"),
        ("runs, one after the other", "--time seed"),
        ("runs with times", "--time ts"),
        ("a text that items share", "--item text"),
        ("a judge out of 100", "--levels 1..100"),
    ],
)
def test_a_flag_is_obeyed(label, name, flags):
    assert label(MISREAD[name][0], *flags.split()).status == 0


def test_one_rater_twice_in_a_row_does_not_hide_the_pairs(label):
    rows = [(f"i{n}", 1 + n % 3, 1 + (n + (n > 0)) % 3, 1 + n % 5, 1 + n % 5) for n in range(30)]
    assert label(table(rows, ("item", "judge_a", "judge_b", "a_score", "b_score"))).refused("--slots")


def test_a_row_of_units_does_not_hide_the_pairs(label):
    rows = [("", *"----"), *((f"i{n}", 1 + n % 4, 1 + (n + 1) % 4, 1 + n % 5, 1 + n % 3) for n in range(8))]
    assert label(table(rows, ("item", "judge_a", "judge_b", "a_score", "b_score"))).refused("--slots")


@pytest.mark.parametrize("one, two", [("humor", "depth"), ("severity", "urgency"), ("valence", "arousal")])
def test_criteria_that_go_together_are_known_by_their_names(label, one, two):
    content = wide(f"item o1_{one} o1_{two} o3_{one} o3_{two}", lambda i, v: [i, *pairs(v[:2], v[:2])])
    assert label(content, "--wide", "items").refused("cross raters with questions")


def test_counts_that_do_not_compete_get_a_warning(label):
    rows = [(f"i{n}", n // 2, n // 3, n % 2) for n in range(8)]
    assert "pass --wide counts" in label(table(rows, ("item", "count_1", "count_2", "count_3"))).err


def test_a_few_corrections_are_no_runs(label):
    rows = [(*row, n, 1 + n % 4) for n, row in enumerate([*ROWS, ("i0", "w0", 5), ("i1", "w2", 5)])]
    result = label(table(rows, ("item", "worker", "label", "annotation_id", "confidence")))
    assert result.counts == {"read": 62, "used": 60, "replaced": 2}


def test_runs_are_found_across_blocks_and_files(run, label, monkeypatch):
    content = MISREAD["runs, one after the other"][0]
    header, *lines = content.splitlines(keepends=True)
    Path("first.csv").write_text(header + "".join(lines[:60]))
    Path("second.csv").write_text(header + "".join(lines[60:]))
    assert run("label", "first.csv", "second.csv").refused("--worker judge,seed")
    monkeypatch.setattr(text, "BLOCK_CHARS", 300)
    assert label(content, *SCALE).refused("--worker judge,seed")


def test_runs_are_found_where_only_the_last_judge_has_them(label, monkeypatch):
    once = [(i, w, 1, x) for i, w, x in sorted(ROWS, key=lambda row: row[1])]
    again = [(i, w, 2, 6 - x) for i, w, _, x in once if w == "w2"]
    monkeypatch.setattr(text, "BLOCK_CHARS", 100)
    assert label(table(once + again, ("item", "judge", "epoch", "score")), *SCALE).refused("but epoch does")


def test_later_times_make_corrections_and_a_warning_names_the_column(label):
    content = long("item judge round score ts", lambda i, w, x, run: (i, w, run, min(5, x + run), 1 + run), 2)
    result = label(content)
    assert result.counts["used"] == 60
    assert "differ in round are taken for corrections" in result.err
    assert "--worker judge,round" in result.err
    assert outcome(label(content, "--worker", "judge,round", *OUTPUTS)) == (20, 6, 120)


def test_row_numbers_that_differ_from_file_to_file(run):
    for at, name in enumerate(NAMES):
        items = list(WIDE)[at:] + list(WIDE)[:at]
        Path(f"{name}.jsonl").write_text(
            json_lines(
                {"id": n, "text": f"Text {item}", "label": WIDE[item][at]} for n, item in enumerate(items)
            )
        )
    command = ("label", *(f"{name}.jsonl" for name in NAMES), "--worker", "@file")
    assert run(*command).refused("--item text")
    assert outcome(run(*command, "--item", "text", *OUTPUTS)) == (20, 3, 60)


@pytest.mark.parametrize("order", [1, -1])
def test_label_studios_csv_where_a_tasks_own_id_hides_the_tasks(run, order):
    tasks, rows = [], []
    for number, (item, votes) in enumerate(WIDE.items(), 1):
        tasks.append({"id": number, "data": {"id": 21 - number, "text": item}, "annotations": []})
        for who, vote in enumerate(votes, 1):
            result = [{"from_name": "stars", "value": {"rating": vote}}]
            tasks[-1]["annotations"].append({"id": len(rows) + 1, "completed_by": who, "result": result})
            rows.append((len(rows) + 1, f"{who}@x.org", 21 - number, vote))
    Path("a.json").write_text(json.dumps(tasks))
    Path("a.csv").write_text(table(rows, ("annotation_id", "annotator", "id", "stars")))
    assert outcome(run("label", *["a.json", "a.csv"][::order], *OUTPUTS)) == (20, 3, 60)


def test_slots_serve_topics_too_and_must_be_as_many(label):
    record = {"item": "a", "w1": "ann", "x1": 4, "w2": "bob", "x2": 5}
    rows = Mapping(worker="w1,w2", label="x1,x2", slots=True).rows(record)
    assert [row[:4] for row in rows] == [("", "a", "ann", "4"), ("", "a", "bob", "5")]
    uneven = label(json_lines([record] * 2), "--worker", "w1,w2,item", "--label", "x1,x2", "--slots")
    assert uneven.refused("--label lists 2, --worker lists 3")


def test_a_column_named_question_that_tells_rows_apart_names_the_questions(label):
    content = long("item worker label question", lambda i, w, x, run: (i, w, x, ("tone", "harm")[run]), 2)
    assert outcome(label(content, *OUTPUTS)) == (40, 6, 120)


@pytest.mark.parametrize("name", ["short_answers", "trec_dl", "summeval"])
def test_real_judges_by_prompts_are_raters_and_by_questions_are_not(tmp_path, name):
    rows = pd.read_csv(shared("data") / name / "ratings.csv")
    if name == "summeval":
        rows["worker"] += "/" + rows.question
    rows.pivot(index="item", columns="worker", values="label").to_csv(tmp_path / "wide.csv")
    with pytest.raises(InputError, match="cross raters") if name == "summeval" else nullcontext():
        ratings = read_questions([tmp_path / "wide.csv"], None, ReadOptions(wide="items"))[""]
        assert sum(map(len, ratings)) == len(rows)


def test_no_check_stops_a_real_set():
    paths = sorted(shared("data").glob("*/ratings.csv"))
    assert paths
    for path in paths:
        questions = read_questions([path], None, ReadOptions())
        assert sum(len(events) for ratings in questions.values() for events in ratings) == len(
            read_rows(path)
        )
