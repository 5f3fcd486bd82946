"""One question's figures, as the plain data that the report's scripts draw."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from statistics import NormalDist

import numpy as np

from streamrasch import checks, stats
from streamrasch.core.tables import Table
from streamrasch.engine import Engine
from streamrasch.report import prose
from streamrasch.report.html import Row, plain, rows_of
from streamrasch.report.prose import DOUBTED, SHIFTED
from streamrasch.stats import levels

_BINS = 48  # of the items' histogram
_GOLD_TO_JUDGE_BY = 20  # items of one worker's


def findings(
    question: str,
    engines: Sequence[Engine],
    groups: stats.By = None,
    is_unnamed: bool = False,
    n_questions: int = 1,
    warnings: Sequence[str] = (),
) -> Row:
    """The engines must be settled. The report's `n_questions` share the room for its long tables."""
    engine, check = engines[0], stats.accuracy(engines, groups)
    overall = stats.overall_estimate(engines, groups)
    facts: Row = plain(
        {
            "question": question,
            "model": engine.model.name,
            "has_levels": engine.model.has_levels,
            "warnings": warnings,
            "levels": engine.scale.names,
            "scale": _scale(engines),
            "values": engine.scale.values,
            "target": engine.settings.target,
            "max_ratings": engine.settings.max_ratings,
            "prediction_weight": engine.prediction_weight,
            "items": _items(engines),
            "alpha": stats.alpha(engines)._asdict(),
            "check": check._asdict() | {"calibration": _all_rows(check.calibration), "text": check.summary()},
            "overall": _all_rows(_folded(overall.table, engine))[0] | {"notes": overall.notes},
        }
    )
    facts["groups"] = None if groups is None else _groups(engines, groups, n_questions)
    facts["workers"] = None if is_unnamed else _workers(engines, n_questions)
    facts |= {
        "summary": prose.summary(facts),
        "methods": prose.methods(facts, engine.model.description),
    }
    # `label` gives this one. It comes last, as it casts no doubt on what the summary says.
    if unreached := checks.target(engine):
        facts["warnings"].append(checks.as_sentence(unreached))
    return facts


def _all_rows(table: Table) -> list[Row]:
    return rows_of(table, range(len(table["n_gold"])))


def _scale(engines: Sequence[Engine]) -> Row:
    """Levels are given by their places on the scale."""
    order = stats.level_order(engines)
    verdicts = {step.verdict for step in order.steps} or {levels.UNKNOWN}
    verdict = min(verdicts, key=levels.VERDICTS.index)
    return {
        "verdict": "no_fault_shows" if verdict == levels.UNKNOWN and len(verdicts) > 1 else verdict,
        "steps": [step._asdict() for step in order.steps],
        "misplaced": order.misplaced(),
        "misplaced_if_turned": order.misplaced_if_turned(),
        "seldom_used": sorted(set(range(engines[0].scale.size)) - set(order.order)),
    }


def _items(engines: Sequence[Engine]) -> Row:
    """Frozen items leave no labels, so a job that has some gets only their number here."""
    n, n_gone = sum(engine.n_items for engine in engines), stats.n_frozen(engines)
    return {"n": n + n_gone, "n_frozen": n_gone} | ({} if n_gone else _item_figures(engines))


def _item_figures(engines: Sequence[Engine]) -> Row:
    scale, has_levels = engines[0].scale, engines[0].model.has_levels
    statuses, labels = Counter[str](), Counter[str]()
    places, doubts, n_finished, answers = [], [], 0, np.zeros(scale.size + 1, np.int64)
    for engine in engines:
        table = engine.item_table()
        statuses.update(table.get("status", ()))
        n_finished += int(table["finished"].sum())
        answers += engine.answer_counts(engine.item_rows()).sum(axis=0)
        is_placed = table["n_ratings"] > 0
        if has_levels:
            is_placed &= table["p_off_scale"] <= 0.5
            labels.update(np.array(table["label"], object)[is_placed])
        places.append((table["probs"] @ np.arange(scale.size) if has_levels else table["score"])[is_placed])
        doubts.append(table["confidence" if has_levels else "se"][is_placed])
    place, doubt = np.concatenate(places), np.concatenate(doubts)
    span = (-0.5, scale.size - 0.5) if has_levels else (place.min(initial=-1), place.max(initial=1))
    # An odd number of bins to a level puts the level itself in the middle of one.
    n_bins = scale.size * (_BINS // scale.size | 1) if has_levels else _BINS
    found: Row = {
        "n_finished": n_finished,
        "n_ratings": answers.sum(),
        "n_dont_know": answers[-1],
        "ratings": answers[:-1],
        "labels": [labels[name] for name in scale.names],
        "statuses": dict(statuses),
        "histogram": {"span": span, "counts": np.histogram(np.clip(place, *span), n_bins, span)[0]},
    }
    if has_levels:
        return found | {"confidence": doubt.mean() if len(doubt) else None}
    # The scores are posterior means, so the true scores' variance is theirs plus that of their errors.
    reliability = place.var() / (place.var() + np.mean(doubt**2)) if len(place) else None
    return found | {"se": np.median(doubt) if len(doubt) else None, "reliability": reliability}


def _folded(estimates: Table, engine: Engine, ends: Sequence[str] = ("", "_low", "_high")) -> Table:
    """An estimate's table, with the shares of all levels in one column: `shares`, and the same for each end."""
    table = {name: column for name, column in estimates.items() if not name.startswith("share_")}
    for end in ends:
        table[f"shares{end}"] = np.column_stack([estimates[f"share_{n}{end}"] for n in engine.scale.names])
    return table


def _groups(engines: Sequence[Engine], groups: stats.By, n_questions: int) -> Row:
    estimate = stats.estimate(engines, groups)
    table = _folded(stats.ranked(estimate.table), engines[0], ends=[""])
    n = len(table["group"])
    table["is_contender"] = is_contender = _contenders(table["mean"], table["low"], table["high"])
    return {
        "n": n,
        "n_without_interval": int(np.isnan(table["low"]).sum()),
        "n_contenders": int(is_contender.sum()),
        "has_leader": bool(n > 1 and is_contender.sum() == 1),
        "lowest": plain(np.fmin.reduce(table["mean"], initial=np.nan)),
        "rows": rows_of(table, range(n), n_questions),
        "notes": estimate.notes,
    }


def _contenders(mean: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Which groups may be the best, as no other with an interval is clearly ahead of them.

    The highest of many equal groups is ahead by luck, so the margin grows with their number, by Bonferroni's rule.
    """
    if np.isnan(low).all():
        return np.ones(len(mean), bool)
    first, point = np.flatnonzero(~np.isnan(low))[0], NormalDist().inv_cdf
    widening = point(1 - 0.025 / max(len(mean) - 1, 1)) / point(0.975)
    return ~(mean[first] - mean > widening * np.hypot(mean[first] - low[first], high - mean))


def _workers(engines: Sequence[Engine], n_questions: int) -> Row:
    """A group's partitions share their workers, so the first speaks for all."""
    table = engines[0].worker_table()
    if not engines[0].model.has_levels:
        table |= engines[0].severities()
    is_tested = table["n_gold"] >= _GOLD_TO_JUDGE_BY
    accuracies = table["gold_accuracy"][is_tested]
    chance = 1 / engines[0].scale.size
    table["is_cleared"] = is_cleared = _cleared(table, is_tested, _blind_accuracy(engines), chance)
    standing = Counter(compress(table["verdict"], ~is_cleared))
    return {
        "doubted": {verdict: n for verdict, n in standing.items() if verdict in DOUBTED},
        "n_cleared": int(is_cleared.sum()),
        "n_tested": len(accuracies),
        "gold_range": plain(np.quantile(accuracies, [0, 0.5, 1])) if len(accuracies) > 1 else None,
        "n": len(table["worker"]),
        "n_copies": sum(map(bool, table["copies"])),
        "verdicts": dict(Counter(table["verdict"]).most_common()),
        "rows": rows_of(table, _worker_order(table), n_questions),
    }


def _blind_accuracy(engines: Sequence[Engine]) -> float:
    """How often the best single answer is right on the gold."""
    gold = np.concatenate([engine.gold_of(engine.item_rows())[0] for engine in engines])
    counts = np.bincount(gold[gold >= 0], minlength=1)
    return max(counts.max() / max(counts.sum(), 1), 1 / engines[0].scale.size)


def _cleared(workers: Table, is_tested: np.ndarray, blind: float, chance: float) -> np.ndarray:
    """Those whom gold speaks for. They clearly beat both chance and the workers who are not doubted.

    For a doubted worker it is enough to match those, and clearly beat a blind answer. For a harsh or lenient one it
    is not, since nothing would show that it is the others who are shifted.
    """
    accuracy = workers["gold_accuracy"]
    is_doubted, is_shifted = (np.isin(workers["verdict"], verdicts) for verdicts in (DOUBTED, SHIFTED))
    peers = accuracy[is_tested & ~is_doubted]
    usual = np.median(peers) if len(peers) else blind
    margin = 1 / np.sqrt(np.maximum(workers["n_gold"], 1))  # two standard errors, at their widest
    is_better = accuracy >= max(usual, chance) + margin
    is_as_good = accuracy >= np.maximum(usual, blind + margin)
    return is_tested & (((is_doubted | is_shifted) & is_better) | (is_doubted & is_as_good))


def _worker_order(workers: Table) -> np.ndarray:
    """First the doubted, then the harsh and lenient, and last those with no verdict.

    The most shifted lead their kind, and the busiest any other.
    """
    ranks = dict.fromkeys(SHIFTED, 1) | dict.fromkeys(DOUBTED, 0) | {"too_few": 3}
    rank = np.array([ranks.get(verdict, 2) for verdict in workers["verdict"]])
    sizes = np.array(workers["n_ratings"], np.float64)
    sizes[rank == 1] = np.abs(workers["bias"][rank == 1])
    return np.lexsort((-sizes, rank))
