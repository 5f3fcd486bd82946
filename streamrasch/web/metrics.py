"""The one catalogue of metrics. A test holds docs/reference.md and deploy/alerts.yaml to it."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from streamrasch.daemon.status import Busy, Status
from streamrasch.web.overview import state_totals


class Metric(NamedTuple):
    """A name that ends in `_total` is a counter. With labels, the value is a dict by one, or by a tuple of them."""

    name: str
    help: str
    value: Callable[[Status], Any] | str  # from the loop's status, or a key of `state_totals`
    labels: str = ""  # with commas between them


def _means(status: Status) -> dict[tuple[str, str, str], float] | None:
    """In a group only one member has them, so that each is counted once."""
    return {
        (",".join(grouping), group, bound): value
        for grouping, (table, _) in status.estimates.published.items()
        for bound in ("mean", "low", "high")
        for group, value in zip(table["group"], table[bound], strict=True)
        if math.isfinite(value)
    } or None


CATALOGUE = (
    Metric("ready", "1 when the state is restored and the broker answers", lambda s: s.ready),
    Metric("idle", "1 when the topic is quiet, and all is settled and published", lambda s: s.idle),
    Metric(
        "warnings", "1 for each warning that holds", lambda s: dict.fromkeys(s.notices.current, 1), "kind"
    ),
    Metric("lag_records", "Offsets still to read, in each partition covered", lambda s: s.lag, "partition"),
    Metric("partitions", "Partitions that this daemon covers", lambda s: len(s.lag)),
    Metric("records_total", "Records read", lambda s: s.records),
    Metric("rejects_total", "Records rejected", lambda s: s.rejects, "reason"),
    Metric("stale_events_total", "Events that lost to a later `ts`", lambda s: s.stale, "op"),
    Metric("posteriors_total", "Posteriors published", lambda s: s.posteriors),
    Metric("worker_reports_total", "Worker reports published", lambda s: s.worker_reports),
    Metric("m_steps_total", "M steps taken", lambda s: s.m_steps),
    Metric("m_step_seconds_total", "Time spent in M steps", lambda s: s.m_step_s),
    Metric("checkpoints_total", "Checkpoints written", lambda s: s.checkpoints),
    Metric("checkpoint_failures_total", "Checkpoints that failed", lambda s: s.checkpoint_failures),
    Metric(
        "checkpoint_age_seconds",
        "Time since the last checkpoint was written, or found to be up to date",
        lambda s: s.checkpoint_age_s,
    ),
    Metric("loop_age_seconds", "Time since the loop last went round", lambda s: s.loop_age_s),
    Metric(
        "check_age_seconds",
        "Time within which every item was checked against the posterior topic",
        lambda s: s.check_age_s,
    ),
    Metric("longest_step_seconds", "The longest turn of the loop so far", lambda s: s.longest_step_s),
    Metric("items", "Items in memory, as last published", "statuses", "status"),
    Metric("frozen_items", "Items past the horizon", "frozen_items"),
    Metric(
        "pending_items", "Items due for publishing, or yet to be checked against the present fit", "pending"
    ),
    Metric("total_items", "Items of the job, with the frozen and the registered", "total_items"),
    Metric("finished_items", "Items that need no more ratings, with the frozen", "finished"),
    Metric("ratings_needed", "About how many more ratings the job needs", "ratings_needed"),
    Metric("mean", "Each group's estimated mean level, and its 95% interval", _means, "by,group,bound"),
    Metric("workers", "Workers known", "workers"),
    Metric("worker_verdicts", "Workers with each verdict, as last published", "verdicts", "verdict"),
    Metric("ratings", "Votes in memory", "ratings"),
    Metric("state_bytes", "Memory that the state holds", "state_bytes"),
)


class _Collector(Collector):
    def __init__(self, statuses: Mapping[str, Status]) -> None:
        self._statuses = statuses

    def collect(self) -> Iterator[Family]:
        families: dict[str, Family] = {}
        for question, status in self._statuses.items():
            totals, labels = {}, {"question": question} if len(self._statuses) > 1 else {}
            with suppress(Busy):  # a stalled loop is when the other metrics matter most
                totals = state_totals(status)
            for name, text, source, own in CATALOGUE:
                value = totals.get(source) if isinstance(source, str) else source(status)
                if value is None:
                    continue
                name = f"streamrasch_{name}"
                kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                family = families.setdefault(name, kind(name, text))
                for key, number in value.items() if own else [((), value)]:
                    values = map(str, key if isinstance(key, tuple) else [key])
                    family.add_sample(
                        name, labels | dict(zip(own.split(","), values, strict=False)), float(number)
                    )
        yield from families.values()


def registry(statuses: Mapping[str, Status]) -> CollectorRegistry:
    """Where there are several questions, each figure has the label `question`."""
    metrics = CollectorRegistry()
    metrics.register(_Collector(statuses))
    ProcessCollector(registry=metrics)
    return metrics
