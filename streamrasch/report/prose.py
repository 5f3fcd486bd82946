"""The report's sentences, from the figures that `figures.py` collects.

A paragraph is a list of parts. A text is the report's own, and may have `code` in backticks. A user's id is a part
of its own, `{"id": ...}`, so that nothing in it is taken for markup.
"""

from collections.abc import Callable, Iterator, Sequence

from streamrasch.report.html import Row
from streamrasch.stats import TAKEN_AS_RANDOM, UNFREEZE, levels

Parts = Iterator[str | dict[str, str]]

_ENOUGH_GOLD = 100  # random items, for an interval that is of use
_PAIRS_SHOWN, _NAMES_SHOWN, _GROUPS_SHOWN = 3, 5, 10
_ITEMS_TO_JUDGE_ALPHA = 20
_FIRM_ALPHA, _TENTATIVE_ALPHA = 0.8, 0.667  # Krippendorff's own bounds
_FAULTS = {
    "reversed": "as if the scale ran the other way",
    "random": "with little regard to the item",
    "constant": "nearly the same on every item",
    "declined": "clearly worse of late",
    "noisy": "far less steadily than the others",
}
#: The verdicts that speak against a worker's answers, worst first. A harsh or lenient worker is only shifted.
DOUBTED, SHIFTED = tuple(_FAULTS), ("harsh", "lenient")
_SCALE_REMEDIES = {
    levels.OUT_OF_ORDER: "Put the levels in order, as the warning says, and make this report again. ",
    levels.ALIKE: "Explain the levels that are not told apart, or merge them, as `--bins` does for numbers. ",
}


def summary(facts: Row) -> list[Row]:
    is_scored = not facts["has_levels"]
    paragraphs = {
        "Does the scale work?": list(_scale(facts)),
        f"How good the {'scores' if is_scored else 'labels'} are": [
            *(_scores(facts) if is_scored else _labels(facts)),
            *_predictions(facts["prediction_weight"]),
            *_agreement(facts),
        ],
        "How the groups compare": list(_comparison(facts["groups"], bool(facts["warnings"]))),
        "Whom not to trust": list(_trust(facts["workers"])),
        "Who is harsh or lenient": list(_shifts(facts["workers"])),
    }
    steps = {"title": "What to do next", "parts": list(_next_steps(facts)), "is_list": True}
    return [*({"title": title, "parts": parts} for title, parts in paragraphs.items() if parts), steps]


def _count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def _listed(names: Sequence[str], n: int, remarks: Sequence[str] = ()) -> Parts:
    """These are the first of `n`. Each name is followed by its remark, if there are any."""
    for at, name in enumerate(names):
        if at:
            yield " and " if at == n - 1 else ", "
        yield {"id": name}
        if remarks:
            yield f" ({remarks[at]})"
    if n > len(names):
        yield f" and {n - len(names):,} more" if names else "too many to name"


def _scale(facts: Row) -> Parts:
    scale, names = facts["scale"], facts["levels"]

    def some(places: Sequence[int]) -> Parts:
        return _listed([names[place] for place in places[:_NAMES_SHOWN]], len(places))

    def pairs(verdict: str, before: str, after: str) -> Parts:
        found = [step for step in scale["steps"] if step["verdict"] == verdict]
        if not found:
            return
        is_many = len(found) > _PAIRS_SHOWN
        yield before + f"{len(found):,} pairs of levels, such as " * is_many
        for at, step in enumerate(found[: 1 if is_many else None]):
            yield ", or " * bool(at)
            yield from some([step["lower"], step["upper"]])
        yield after

    if facts["items"]["n_frozen"]:
        yield "This is judged on the items that are not frozen. "
    if scale["verdict"] == levels.UNKNOWN:
        yield "There is too little to tell: too few items have several ratings."
        return
    if scale["verdict"] == levels.OUT_OF_ORDER:
        yield "No. The levels "
        yield from some(scale["misplaced"])
        yield " are out of order"
        if scale["misplaced_if_turned"]:
            yield ", or else "
            yield from some(scale["misplaced_if_turned"])
        yield ". Every figure below assumes the order, so do not rely on any until that is mended. "
    elif scale["verdict"] == levels.ALIKE:
        if not any(step["verdict"] in (levels.APART, levels.IN_ORDER) for step in scale["steps"]):
            yield "No. Nothing shows that the raters tell any level from the next."
            return
        yield "Only in part. "
    elif scale["verdict"] == levels.IN_ORDER:
        yield "Yes. The raters use the levels in order, and tell each from the next. "
    else:
        yield "No fault shows. "
    yield from pairs(
        levels.ALIKE,
        "The raters do not tell apart ",
        ", so a label's choice between those is little better than a guess, whatever confidence it claims. ",
    )
    yield from pairs(levels.UNKNOWN, "There are too few ratings to compare ", ". ")
    yield from pairs(
        levels.APART, "The raters tell apart ", ". Their ratings neither confirm nor upset the order there. "
    )
    if scale["seldom_used"]:
        yield "There is too little use of "
        yield from some(scale["seldom_used"])
        yield " to judge by."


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
            f"{_count(check['n_gold'], 'random item')} with an expert's label, each judged without that label. "
        )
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


def _predictions(weight: float | None) -> Parts:
    if weight is not None:
        yield (
            f"A classifier's predictions count too, with a `prediction_weight` of {weight:.2f}, where 1 takes them as "
            "given and 0 ignores them. "
        )


def _agreement(facts: Row) -> Parts:
    if n_frozen := facts["items"]["n_frozen"]:
        yield f"The report gives no figure that would leave out the job's {_count(n_frozen, 'frozen item')}."
        return
    if (value := facts["alpha"]["value"]) is None:
        yield "Agreement cannot be measured, since no item has two ratings or all ratings are the same."
        return
    n_items, low, high = (facts["alpha"][name] for name in ("n_items", "low", "high"))
    if n_items < _ITEMS_TO_JUDGE_ALPHA:
        yield f"With two ratings or more on only {_count(n_items, 'item')}, it is too soon to judge the agreement."
        return
    if low < _TENTATIVE_ALPHA and high > _FIRM_ALPHA:
        yield f"It is too soon to judge the agreement: Krippendorff's alpha may be from {low:.2f} to {high:.2f}."
        return
    how = "well" if value >= _FIRM_ALPHA else "fairly well" if value >= _TENTATIVE_ALPHA else "too little"
    end = " for one rating to be relied on" * (value < _TENTATIVE_ALPHA)
    yield f"The raters agree {how}{end} (Krippendorff's alpha is {value:.2f})."


def _comparison(groups: Row | None, has_warnings: bool) -> Parts:
    if not groups or groups["n"] < 2 or not groups["rows"] or (first := groups["rows"][0])["mean"] is None:
        return
    n, n_left, n_unknown = groups["n"], groups["n_contenders"], groups["n_without_interval"]
    if n_unknown == n:
        yield (
            f"All {n:,} groups are still in contention. Their means run from {groups['lowest']:.2f} to "
            f"{first['mean']:.2f}, but there is too little random gold to tell a lead from a bias of the raters. "
        )
    elif groups["has_leader"]:
        yield {"id": first["group"]}
        yield (
            f" has the highest mean, {first['mean']:.2f} (95% interval {first['low']:.2f} to {first['high']:.2f}), "
            f"and is clearly ahead of {'the other group' if n == 2 else f'the other {n - 1:,} groups'}. "
        )
    else:
        share = "All" if n_left == n else f"{n_left:,} of the"
        yield f"No group is clearly ahead. {share} {n:,} are still in contention: "
        yield from _listed(
            [row["group"] for row in groups["rows"] if row["is_contender"]][:_GROUPS_SHOWN], n_left
        )
        yield ". "
        if n_unknown:
            yield f"There is too little gold for an interval in {_count(n_unknown, 'group')}. "
    if has_warnings:
        yield "Read the warnings above before you rely on their order."


def _workers_named(rows: Sequence[Row], n: int, remark: Callable[[Row], str] | None = None) -> Parts:
    shown = rows[:_NAMES_SHOWN]
    yield from _listed([row["worker"] for row in shown], n, [*map(remark, shown)] if remark else ())
    yield ". "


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
        n = workers["doubted"][verdict]
        yield f"{'One worker answers' if n == 1 else f'{n:,} workers answer'} {_FAULTS[verdict]}: "
        yield from _workers_named(
            [r for r in workers["rows"] if r["verdict"] == verdict and not r["is_cleared"]], n
        )
    if not any(map(verdicts.get, DOUBTED)):
        yield "No worker stands out as unreliable beside the others. "
    if n := workers["n_cleared"]:
        yield f"Gold speaks for {_count(n, 'worker')} whom the ratings alone put in doubt: "
        cleared = [row for row in workers["rows"] if row["is_cleared"]]
        yield from _workers_named(
            cleared, n, lambda row: f"right on {row['gold_accuracy']:.0%} of {row['n_gold']:,}"
        )
    if workers["gold_range"]:
        least, median, most = workers["gold_range"]
        yield (
            f"The {workers['n_tested']:,} workers with enough gold are right on {least:.0%} to {most:.0%} of it, "
            f"with a median of {median:.0%}. "
        )
    if n := workers["n_copies"]:
        yield f"The answers of {_count(n, 'worker')} nearly repeat another's, and add no vote. "
    if n_unjudged:
        yield f"There is too little evidence to judge {n_unjudged:,} of the {workers['n']:,}."


def _shift(worker: Row) -> str:
    side = "below" if worker["bias"] < 0 else "above"
    return f"{abs(worker['bias']):.2f} levels {side}" + ", but gold sides with them" * worker["is_cleared"]


def _shifts(workers: Row | None) -> Parts:
    if not workers or not any(map(workers["verdicts"].get, SHIFTED)):
        return
    for verdict in filter(workers["verdicts"].get, SHIFTED):
        n, rows = workers["verdicts"][verdict], [row for row in workers["rows"] if row["verdict"] == verdict]
        yield f"{'One worker is' if n == 1 else f'{n:,} workers are'} {verdict}: "
        yield from _workers_named(rows, n, _shift)
    yield "Each is set against a typical worker on the same items. The fit corrects for it, so their ratings can stay."


def _next_steps(facts: Row) -> Parts:
    items, workers, steps = facts["items"], facts["workers"], []
    if remedy := _SCALE_REMEDIES.get(facts["scale"]["verdict"]):
        steps.append(remedy)
    elif facts["warnings"]:
        steps.append("Look into the warnings above. ")
    if items["n_frozen"]:
        yield from [*steps, f"Report on all the items. {UNFREEZE}"]
        return
    is_scored, groups = not facts["has_levels"], facts["groups"]
    n_without_gold = items["n"] - max(items["statuses"].get("gold", 0), facts["overall"]["n_gold"])
    n_gold = max(facts["check"]["n_gold"], facts["overall"]["n_gold"])
    n_wanted, noun = (
        min(_ENOUGH_GOLD - n_gold, n_without_gold),
        "more random item" if n_gold else "random item",
    )
    if facts["check"]["obstacle"]:
        steps.append("Have the random gold items rated as often as the others. That measures the accuracy. ")
    elif n_wanted > 0 and not is_scored:
        steps.append(
            f"Have an expert label {_count(n_wanted, noun)}. To list them, run `streamrasch review` on "
            f"this report's ratings and gold, with `-n {n_wanted} --sample random`. Add the filled-in list as a "
            "further `--gold`. That measures the accuracy, and corrects a shared bias. "
        )
    elif groups and groups["n_contenders"] > 1 and n_without_gold:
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
    if (weight := facts["prediction_weight"]) is not None:
        sentences.append(
            f"Each item's probabilities were multiplied by a classifier's, raised to the power {weight:.2f}, which was "
            "fitted to the ratings and to any random gold; the raters were fitted without them."
        )
    if facts["alpha"]["value"] is not None:
        sentences.append("Agreement is Krippendorff's ordinal alpha, with an interval by the delta method.")
    if facts["scale"]["steps"]:
        sentences.append(
            "The levels were compared by the other raters' answers to the same items, within raters."
        )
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
