"""The report's sentences, from the figures that `figures.py` collects.

A paragraph is a list of parts. A text is the report's own, and may have `code` in backticks. A user's id is a part
of its own, `{"id": ...}`, so that nothing in it is taken for markup.
"""

from collections.abc import Iterator

from streamrasch import checks
from streamrasch.report.html import Row
from streamrasch.stats import TAKEN_AS_RANDOM, UNFREEZE

Parts = Iterator[str | dict[str, str]]

_ENOUGH_GOLD = 100  # random items, for an interval that is of use
_NAMES_SHOWN = 3
_FIRM_ALPHA, _TENTATIVE_ALPHA = 0.8, 0.667  # Krippendorff's own bounds
_FAULTS = {
    "reversed": "as if the scale ran the other way",
    "random": "with little regard to the item",
    "constant": "nearly the same on every item",
    "declined": "clearly worse of late",
    "noisy": "far less steadily than the others",
}
#: The verdicts that speak against a worker's answers, worst first. A harsh or lenient worker is only shifted.
DOUBTED = tuple(_FAULTS)


def summary(facts: Row, warnings: list[str]) -> list[Row]:
    is_scored = not facts["has_levels"]
    paragraphs = {
        f"How good the {'scores' if is_scored else 'labels'} are": [
            *(_scores(facts) if is_scored else _labels(facts)),
            *_agreement(facts),
        ],
        "What may be wrong": [f"{checks.as_sentence(warning)} " for warning in warnings],
        "How the groups compare": list(_comparison(facts["groups"])),
        "Whom not to trust": list(_trust(facts["workers"])),
    }
    steps = {"title": "What to do next", "parts": list(_next_steps(facts)), "is_list": True}
    return [*({"title": title, "parts": parts} for title, parts in paragraphs.items() if parts), steps]


def _count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def _labels(facts: Row) -> Parts:
    check, items = facts["check"], facts["items"]
    if check["obstacle"]:
        yield f"{check['obstacle']} "
    elif not check["n_gold"] and items["n_frozen"]:
        yield "No random sample of expert labels has checked them. "
    elif not check["n_gold"] and items["confidence"] is None:
        yield "No item has a label from its ratings yet. "
    elif not check["n_gold"]:
        yield (
            f"The labels claim to be right {items['confidence']:.0%} of the time, but no random sample of expert "
            "labels has checked that. If the raters share a bias, the truth may be far lower. "
        )
    else:
        yield (
            f"Of the labels that no expert gave, about {check['accuracy']:.0%} are right (95% interval "
            f"{check['low']:.0%} to {check['high']:.0%}). These are the labels as the expert's gold has corrected "
            "them; without it, the same ratings may do far worse. That was measured on "
            f"{_count(check['n_gold'], 'random item')} with an expert's label"
        )
        if check["n_frozen"]:
            yield f", of which {check['n_frozen']:,} had been frozen, so their gold may have helped a little. "
        else:
            yield ", each judged without that label. "
        if not facts["is_gold_in_proportion"]:
            yield "Some groups have more than their share of those items, so the whole job's figure may differ. "
        if check["confidence"] > check["high"]:
            fit = "so they are too sure of themselves"
        else:
            fit = (
                "so they are too modest"
                if check["confidence"] < check["low"]
                else "which is within that range"
            )
        yield f"The labels themselves claimed {check['confidence']:.0%}, {fit}. "
        if check["baseline"] >= check["low"]:
            yield f"Always giving the commonest level would be right {check['baseline']:.0%} of the time. "
        if check["has_unmarked"]:
            yield f"{TAKEN_AS_RANDOM} "


def _scores(facts: Row) -> Parts:
    if facts["items"]["n_frozen"]:
        return
    if (reliability := facts["items"]["reliability"]) is None:
        yield "No item has a score from its ratings yet. "
        return
    yield (
        f"The scores have a reliability of {reliability:.2f}: by the model, that much of the differences between "
        f"items is real, and the rest is noise. A typical score's standard error is {facts['items']['se']:.2f}. "
        "Scores have no true level, so gold cannot check them. It can check the mean level and the levels' shares. "
    )


def _agreement(facts: Row) -> Parts:
    if n_frozen := facts["items"]["n_frozen"]:
        yield f"The report gives no figure that would leave out the job's {_count(n_frozen, 'frozen item')}."
        return
    if (value := facts["alpha"]["value"]) is None:
        yield "Agreement cannot be measured, since no item has two ratings or all ratings are the same."
        return
    how = "well" if value >= _FIRM_ALPHA else "fairly well" if value >= _TENTATIVE_ALPHA else "too little"
    end = " for one rating to be relied on" * (value < _TENTATIVE_ALPHA)
    yield f"The raters agree {how}{end} (Krippendorff's alpha is {value:.2f})."


def _comparison(groups: Row | None) -> Parts:
    if not groups or groups["n"] < 2 or not groups["rows"] or (first := groups["rows"][0])["mean"] is None:
        return
    yield f"Of {groups['n']:,} groups, "
    yield {"id": first["group"]}
    yield f" has the highest mean, {first['mean']:.2f}"
    if first["low"] is None:
        yield ". It has too little random gold for an interval, and may carry any bias that the raters share."
        return
    yield f" (95% interval {first['low']:.2f} to {first['high']:.2f}). "
    if n_close := groups["n_close_to_first"]:
        yield f"That interval overlaps with {n_close:,} of the others, so its lead may be chance. "
    else:
        yield "No other interval reaches that one. "
    if n_unknown := groups["n_without_interval"]:
        yield f"There is too little gold for an interval in {_count(n_unknown, 'group')}."


def _trust(workers: Row | None) -> Parts:
    if not workers or not workers["n"]:
        yield (
            "The raters have no names, so none can be judged." if workers is None else "Nobody has rated yet."
        )
        return
    verdicts = workers["verdicts"]
    n_unjudged = verdicts.get("too_few", 0)
    if n_unjudged == workers["n"]:
        yield "No worker has enough ratings on shared items for a verdict. "
        return
    for verdict in filter(workers["doubted"].get, DOUBTED):
        n, rows = workers["doubted"][verdict], workers["rows"]
        names = [row["worker"] for row in rows if row["verdict"] == verdict and not row["is_cleared"]][
            :_NAMES_SHOWN
        ]
        yield f"{'One worker answers' if n == 1 else f'{n:,} workers answer'} {_FAULTS[verdict]}"
        for at, name in enumerate(names):
            yield ", " if at else ": " if len(names) == n else ", such as "
            yield {"id": name}
        yield ". "
    if not any(map(verdicts.get, DOUBTED)):
        yield "No worker stands out as unreliable beside the others. "
    if n := workers["n_cleared"]:
        yield f"Gold speaks for {_count(n, 'worker')} whom the ratings alone put in doubt. "
    if workers["gold_range"]:
        least, median, most = workers["gold_range"]
        yield (
            f"The {workers['n_tested']:,} workers with enough gold are right on {least:.0%} to {most:.0%} of it, "
            f"with a median of {median:.0%}. "
        )
    if n := verdicts.get("harsh", 0) + verdicts.get("lenient", 0):
        yield f"The fit corrects for {_count(n, 'harsh or lenient worker')}. "
    if n := workers["n_copies"]:
        yield f"The answers of {_count(n, 'worker')} nearly repeat another's, and add no vote. "
    if n_unjudged:
        yield f"There is too little evidence to judge {n_unjudged:,} of the {workers['n']:,}."


def _next_steps(facts: Row) -> Parts:
    items, workers, steps = facts["items"], facts["workers"], []
    if items["n_frozen"]:
        yield f"Report on all the items. {UNFREEZE}"
        return
    is_scored, groups = not facts["has_levels"], facts["groups"]
    n_without_gold = items["n"] - max(items["statuses"].get("gold", 0), facts["overall"]["n_gold"])
    n_wanted = min(_ENOUGH_GOLD - max(facts["check"]["n_gold"], facts["overall"]["n_gold"]), n_without_gold)
    if facts["check"]["obstacle"]:
        steps.append("Have the random gold items rated as often as the others. That measures the accuracy. ")
    elif n_wanted > 0 and not is_scored:
        steps.append(
            f"Have an expert label {_count(n_wanted, 'more random item')}. To list them, run `streamrasch review` on "
            f"this report's ratings and gold, with `-n {n_wanted} --sample random`. Add the filled-in list as a "
            "further `--gold`. That measures the accuracy, and corrects a shared bias. "
        )
    elif groups and (groups["n_without_interval"] or groups["n_close_to_first"]) and n_without_gold:
        steps.append(
            "To tell the groups apart, have an expert label more items: run `streamrasch review` on this report's "
            "ratings and gold, with `--sample random`. Four times as many labels about halve an interval. "
        )
    elif n_doubtful := items["statuses"].get("needs_expert", 0):
        steps.append(
            f"More ratings will not settle {_count(n_doubtful, 'item')}; `streamrasch review` lists those where "
            "an expert helps most. "
        )
    if n_unfinished := items["n"] - items["n_finished"]:
        steps.append(f"More ratings would still help on {_count(n_unfinished, 'item')}. ")
    if workers and workers["doubted"]:
        steps.append("Read some answers of the doubted workers before you act on a verdict.")
    yield from steps or [
        "Nothing: every item is finished." if items["n"] else "Nothing: there is no item to work on."
    ]


def methods(facts: Row, model: str) -> str:
    """A paragraph for a paper. It names only the methods that gave this report a figure."""
    items, workers, n_gold = facts["items"], facts["workers"], facts["overall"]["n_gold"]
    raters = _count(workers["n"], "rater") if workers else "unnamed raters"
    ratings = "ratings" if items["n_frozen"] else _count(items["n_ratings"], "rating")
    sentences = [
        f"We collected {ratings} of {_count(items['n'], 'item')} from {raters}, on an "
        f"ordered scale of {len(facts['levels'])} levels. They were combined by streamrasch, under "
        f"{model}."
    ]
    if facts["alpha"]["value"] is not None:
        sentences.append("Agreement is Krippendorff's ordinal alpha, with an interval by the delta method.")
    if workers and not facts["has_levels"]:
        sentences.append("The standard errors of the raters' severities follow Louis (1982).")
    if facts["check"]["n_gold"]:
        sentences.append(
            f"Accuracy was measured on {_count(facts['check']['n_gold'], 'random item')} with gold labels, by "
            "ten-fold cross-validation, and has Wilson's interval."
        )
    if n_gold and facts["overall"]["low"] is not None:
        sentences.append(
            f"Means and shares were corrected with {_count(n_gold, 'random gold label')} by prediction-powered "
            "inference (Angelopoulos et al., 2023), with cross-fitting."
        )
    if TAKEN_AS_RANDOM in facts["overall"]["notes"] or facts["check"]["has_unmarked"]:
        sentences.append("The gold was assumed to be a random sample; how it was drawn was not recorded.")
    return " ".join(sentences)
