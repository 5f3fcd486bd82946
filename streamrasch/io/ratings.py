"""One question's screened rows into events: finding the scale, and giving each answer its code on it."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from streamrasch.core.errors import InputError, Rejected
from streamrasch.core.events import NO_ANSWER, Events, Op
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Scale
from streamrasch.io.answers import PLACEHOLDER, Answers
from streamrasch.io.descriptions import Describer
from streamrasch.io.names import display_name, listing
from streamrasch.io.options import ReadOptions
from streamrasch.io.progress import progress
from streamrasch.io.screen import Screened
from streamrasch.io.summary import Summary
from streamrasch.io.validate.rows import check_one_scale
from streamrasch.io.validate.warnings import WorkerCounts, missing_codes
from streamrasch.io.write import unguarded

_UNKNOWN = -2  # the code of an answer that is not on the scale
_MEND_THE_GOLD = "Leaving out a true label would bias the rest, so correct it, or give the scale as --levels"


class Ratings:
    """The events of one question, as an iterable of `Events`.

    It can be iterated once, and after that `summary`, `groups` and `is_unnamed` are complete. With a scale, the
    files are read as the iteration goes. Without one, they are all read at the start, to infer `scale`.

    Attributes:
        groups: Each item's value in the column or path `ReadOptions.by`.
        given_scale: `scale`, unless that was inferred.
        is_unnamed: Whether the workers are made up, one for each rating.
    """

    def __init__(
        self,
        batches: Iterable[Screened],
        gold: list[Screened],
        scale: Scale | None,
        options: ReadOptions,
        summary: Summary,
        question: str = "",
    ) -> None:
        self.summary, self.is_unnamed, self.has_gold = summary, False, bool(gold)
        self._batches, self._gold, self.options, self._question = batches, gold, options, question
        self._workers = WorkerCounts()
        self._answers = Answers(scale, options)
        self.given_scale = self._answers.scale
        if self._answers.scale is None:
            self._batches = list(batches)
            self.scale, self._notes = self._infer_scale(self._batches)
            self._answers = Answers(self.scale, options)
        else:
            self.scale = self._answers.scale
            self._notes = [f"Levels: {self._answers.describe_bins() if options.bins else self.scale}"]
        # A scale that only passes answers on says nothing of how many levels there are.
        self._describer = Describer(options, self.given_scale if options.unordered else self.scale)
        self.groups = self._describer.groups

    def __iter__(self) -> Iterator[Events]:
        self.summary.dont_know_code = self.scale.size
        for batch in _drain(self._batches) if isinstance(self._batches, list) else self._batches:
            self.is_unnamed |= batch.file.is_unnamed
            events = self._code(batch, self._answers)
            # Check before yielding, because `send` cannot take back what it has sent.
            batch.file.check(self._about(chain(self._workers.warnings(), self._own_levels())))
            if len(events):
                yield events
        warnings = chain(self._workers.warnings(), self._describer.warnings())
        self.summary.notes += self._about(chain(self._notes, warnings))

    def gold(self) -> tuple[Events, Summary]:
        """The gold file's events, and its own summary."""
        return self.code_gold(self._gold), self._gold[0].file.summary

    def code_gold(self, batches: list[Screened]) -> Events:
        file, answers = batches[0].file, self._answers.without_pattern()
        if answers.edges:
            # With `--bins`, the gold may be numbers to cut like the answers, or it may already be levels.
            as_levels = Answers(self.scale, ReadOptions(missing=self.options.missing))
            if all(as_levels.can_code(cell) for batch in batches for cell in batch.answer.counts()):
                answers = as_levels
            how = "as levels" if answers is as_levels else "as raw numbers, cut by --bins"
            file.summary.notes.append(f"  its labels are taken {how}")
        events = _joined_gold([self._code(batch, answers) for batch in batches])
        if ("rejected", "unknown_label") in file.summary.reasons:
            lines = [*file.summary.notes, *file.summary.details(), *self._own_levels()]
            raise InputError("\n".join([f"some true labels cannot be read. {_MEND_THE_GOLD}", *lines]))
        items = events.item.texts()
        if conflicts := len(set(zip(items, events.answer.tolist(), strict=True))) - len(set(items)):
            warning = f"  Warning: {conflicts} row(s) give an item another label; its last one counts"
            file.summary.notes.append(warning)
        return events

    def _about(self, notes: Iterable[str]) -> Iterator[str]:
        return (f"{listing([self._question])}: {note}" if self._question else note for note in notes)

    def _own_levels(self) -> Iterator[str]:
        """Advice for an error, since `--levels` would set the other questions' levels too."""
        if self._question:
            is_bare_key = re.fullmatch(r"[\w-]+", self._question, re.ASCII)
            key = self._question if is_bare_key else json.dumps(self._question, ensure_ascii=False)
            yield f"If this question has levels of its own, put them under [questions.{key}] in a --config file"

    def _infer_scale(self, batches: list[Screened]) -> tuple[Scale, list[str]]:
        """The scale that the answers suggest, and notes that tell the user of it."""
        answers, unordered = self._answers, self.options.unordered
        cells = list(dict.fromkeys(cell for batch in batches for cell in batch.answer.counts()))
        if not cells:
            for batch in batches:
                batch.file.check()
        elif not unordered:
            events, layout = [batch.events for batch in batches], batches[0].file.layout
            check_one_scale(events, [batch.answer for batch in batches], answers, layout)
        try:
            inferred: tuple[Scale, list[str]] | InputError = infer_scale(batches, self._gold, answers)
        except InputError as error:
            inferred = error
        # Only the daemon's scale can tell whether `4/5` is its level 4, so that goes on as it is.
        if not (isinstance(inferred, InputError) or (unordered and any(map(answers.is_worded, cells)))):
            return inferred
        gold = [cell for batch in self._gold for cell in batch.answer.counts()]
        # Only the daemon knows the scale, but gold in both numbers and words is unlikely to be all on it.
        plain = answers.without_pattern()
        levels = [cell for cell in gold if not plain.can_code(cell)]
        words = [cell for cell in levels if plain.number(cell) is None]
        if unordered and len(words) < len(levels) and (odd := sorted(set(words) - set(cells))):
            raise InputError(f"the gold has {listing(odd)} among numbers. {_MEND_THE_GOLD}")
        if unordered and (found := answers.distinct(cells, gold)):
            names = [name for name in found.names if not name.startswith(PLACEHOLDER)]
            return found, [f"Answers: {listing(names) or 'none'}"]
        if not isinstance(inferred, InputError):
            return inferred
        files = listing(list(dict.fromkeys(display_name(batch.file.path) for batch in batches)))
        advice = (
            "--bins cuts numbers into levels, --missing names a code for no answer, and --pattern takes the "
            "level out of a longer text"
        )
        warnings = [note for note in self.summary.notes if "Warning" in note]
        lines = [f"{files}: {inferred}. {advice}", *self._own_levels(), *warnings, *self.summary.details()]
        raise InputError("\n".join(lines) + batches[0].file.layout.columns.path_listing())

    def _code(self, batch: Screened, answers: Answers) -> Events:
        """Give each answer its code on the scale, and drop the rows whose answer is blank or not on it."""
        file, events, cells = batch.file, batch.events, batch.answer
        is_gold_file = file.op == Op.GOLD
        codes = np.full(len(cells.texts), _UNKNOWN, np.int8)
        faults = {}
        for at, cell in enumerate(cells.texts):
            try:
                codes[at] = answers.code(cell)
            except Rejected as fault:
                faults[at] = fault.detail
        has_answer = (events.op == Op.RATE) | (events.op == Op.GOLD)
        answer = np.where(has_answer, codes[cells.index], np.int8(NO_ANSWER))
        unknown = answer == _UNKNOWN
        # In an event file, gold with no label takes the gold back.
        blank = (answer == NO_ANSWER) & ((events.op == Op.RATE) | is_gold_file)
        for row in np.flatnonzero(unknown & (events.op == Op.GOLD) & (not is_gold_file))[:1]:
            place = f"{display_name(file.path)} {file.unit} {batch.lines[row]}"
            raise InputError(f"{place}: {faults[cells.index[row]]}. {_MEND_THE_GOLD}")
        if unknown.any():
            file.drop("rejected", "unknown_label", batch.lines[unknown], faults[cells.index[unknown][0]])
        file.drop("blank", "", batch.lines[blank])
        if not (is_gold_file or file.is_unnamed):
            answered = ~blank if blank.any() else slice(None)
            self._workers.add(events.worker.take(answered), unknown[answered])
        keep = ~(unknown | blank)
        file.good -= int((~keep).sum())
        return self._describer.described(replace(batch, events=replace(events, answer=answer)), keep)


def infer_scale(batches: list[Screened], gold: list[Screened], answers: Answers) -> tuple[Scale, list[str]]:
    counts: Counter[str] = Counter()
    for batch in batches:
        counts.update(batch.answer.counts())
        if batch.answer.lists_all_options:
            counts.update(cell for cell in batch.answer.texts if answers.number(cell) is not None)
    spelled = answers.spellings(counts)
    plain = answers.without_pattern()
    answered: Counter[float] = Counter()
    for cell, n in spelled.items():
        if (value := plain.number(cell)) is not None:
            answered[value] += n
    # Gold may extend the scale by one level, since the whole crowd may rate too high or too low.
    beside = {value + step for value in answered for step in (-1, 1)}
    for batch in gold:
        spelled.update(plain.spellings({c: 1 for c in batch.answer.counts() if plain.number(c) in beside}))
    scale = Scale.inferred(spelled, answers.dont_know)
    answered = Counter({value: n for value, n in answered.items() if value in scale.values})
    note = f"Levels: {scale}, the range of the answers (--levels sets them)"
    return scale, [note, *missing_codes(answered)]


def _drain(batches: list[Screened]) -> Iterator[Screened]:
    """Yield the batches while removing them from the list, so that their memory is freed as fitting goes."""
    total = len(batches)
    batches.reverse()
    with progress("Fitting") as show:
        while batches:
            show(1 - len(batches) / total)
            yield batches.pop()


def _joined_gold(parts: list[Events]) -> Events:
    """The blocks as one. Rows with a `sample` are `review`'s, and get back the ids that it guarded in CSV."""
    names = ("op", "answer", "ts", "since", "sample")
    columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    rows = zip(chain(*(part.item.texts() for part in parts)), columns["sample"].tolist(), strict=True)
    items = [unguarded(item) if is_marked else item for item, is_marked in rows]
    return Events(item=Ids.of(items), worker=Ids.of([""] * len(items)), descriptions=None, **columns)
