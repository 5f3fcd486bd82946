"""Each tool's layout, as a preset. To add a tool, add it to `PRESETS`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from streamrasch.io.names import fold

TRUE = ("true", "t", "1", "1.0", "yes", "on", "x", "checked")
#: Starts the names of the columns that `label_studio` makes of an annotation's results.
RESULT_PREFIX = "result."


@dataclass(frozen=True)
class Preset:
    """What a tool calls its columns. The names are folded as in `names.fold`.

    Attributes:
        marks: A table is this tool's if it has all the names in one of these.
        roles: For the item, the worker and the time, the names in order of preference.
        answer_prefix: Starts the name of each column of answers. Where none has it, any but the tool's own may
            be one. It is None for a tool that does not mark its answers.
        own: A pattern for the names, folded or not, of the columns that are neither answers nor items.
        left_out: How it marks work that it threw out: {column: {cell in lower case: reason to report}}.
        where: A filter that applies unless a flag names that column.
        kept: Columns that are kept beside each rating.
        is_survey: Whether it has a row for each worker.
        month_first: Whether it writes 31 January as 1/31.
    """

    name: str = ""
    marks: tuple[str, ...] = ()
    roles: dict[str, tuple[str, ...]] = field(default_factory=dict)
    answer_prefix: str | None = None
    own: str = ""
    left_out: dict[str, dict[str, str]] = field(default_factory=dict)
    where: str = ""
    kept: tuple[str, ...] = ()
    is_survey: bool = False
    month_first: bool = False

    def owns(self, name: str) -> bool:
        return bool(re.fullmatch(self.own, name) or re.fullmatch(self.own, fold(name)))


_SURVEY_OWN = (
    "startdate|enddate|status|ipaddress|progress|durationinseconds|finished|recordeddate|responseid"
    "|distributionchannel|userlanguage|external(data)?reference|location(latitude|longitude)|qrecaptchascore"
    "|recipient(email|lastname|firstname)|collectorid|id|starttime|completiontime|lastmodifiedtime|email|name"
    "|totalpoints|timestamp|username|emailaddress|respondentid|submitdate|lastpage|sc0|prolificpid"
    # Qualtrics adds these for timers, the order of display, free text beside a choice, and its checks for fraud.
    "|.+_(First.Click|Last.Click|Page.Submit|Click.Count|DO|DO_.+|TEXT|NPS_GROUP)"
    "|Q_(TotalDuration|Recaptcha|RelevantID|BallotBox|Duplicate|DataPolicy|Language|URL).*"
)
# Qualtrics exports a status as words or as their number.
_PREVIEWS = ("survey preview", "offline survey preview", "1", "17")
_SPAM = ("spam", "survey preview spam", "imported spam", "ex spam", "8", "9", "12", "40")

PRESETS = (
    Preset(
        "Appen",
        marks=("_worker_id", "x_worker_id"),  # R puts an X before a leading underscore.
        roles={"item": ("x?unitid",), "worker": ("x?workerid",), "time": ("x?createdat",)},
        answer_prefix="",
        own="X?_.*|.*_gold",
        left_out={name: dict.fromkeys(TRUE, "tainted work") for name in ("tainted", "xtainted")},
        month_first=True,
    ),
    Preset(
        "MTurk",
        marks=("hitid workerid",),
        roles={"item": ("hitid",), "worker": ("workerid",), "time": ("submittime",)},
        answer_prefix="answer.",
        left_out={"assignmentstatus": {"rejected": "rejected work"}},
    ),
    Preset(
        "Toloka",
        marks=("assignmentworkerid",),
        roles={
            "item": ("assignmenttaskid",),
            "worker": ("assignmentworkerid",),
            "time": ("assignmentsubmitted", "assignmentstarted"),
        },
        answer_prefix="output:",
        left_out={
            "assignmentstatus": {"rejected": "rejected work"}
            | dict.fromkeys(("skipped", "expired"), "cancelled work"),
            "acceptverdict": {"-": "rejected work"},
        },
    ),
    Preset(
        "Label Studio",
        marks=("id annotator annotationid",),
        roles={"item": ("id",), "worker": ("annotator",), "time": ("updatedat", "createdat")},
        answer_prefix=RESULT_PREFIX,
        own=r"annotationid|createdat|leadtime|agreement|annotatoremail|data\..*|_.*|.*_gold",
        left_out={
            "wascancelled": dict.fromkeys(TRUE, "cancelled work"),
            "lastaction": {"rejected": "rejected work", "skipped": "cancelled work"},
        },
        kept=("annotationid", "annotatoremail", "dataid"),  # for `linking`
    ),
    # It keeps the tasks that were ignored or rejected, with whatever was ticked in them.
    Preset("Prodigy", marks=("_task_hash answer",), where="answer=accept"),
    Preset(
        "Qualtrics",
        marks=("responseid recordeddate", "responseid status startdate", "startdate distributionchannel"),
        own=_SURVEY_OWN,
        left_out={
            "status": dict.fromkeys(_PREVIEWS, "a preview")
            | dict.fromkeys(("survey test", "2"), "a test")
            | dict.fromkeys(_SPAM, "spam"),
            "distributionchannel": {"preview": "a preview", "test": "a test"},
        },
        is_survey=True,
    ),
    Preset("Survey", marks=("startdate enddate", "submitdate lastpage"), own=_SURVEY_OWN, is_survey=True),
    Preset("Microsoft Forms", marks=("starttime completiontime",), own=_SURVEY_OWN, is_survey=True),
    Preset("Google Forms", ("timestamp username", "timestamp emailaddress"), own=_SURVEY_OWN, is_survey=True),
)

#: What the tools for annotation throw out. Their columns' names are telling, so this applies to all files, and
#: such work stays out even if someone has deleted the columns by which the tool is recognised.
LEFT_OUT: dict[str, dict[str, str]] = {}
for _preset in PRESETS:
    for _name, _cells in {} if _preset.is_survey else _preset.left_out.items():
        LEFT_OUT.setdefault(_name, {}).update(_cells)


def recognise(names: Sequence[str]) -> Preset:
    """The table's preset, or one that says nothing."""
    spellings = {*map(fold, names), *map(str.casefold, names)}
    found = (preset for preset in PRESETS for mark in preset.marks if spellings.issuperset(mark.split()))
    return next(found, Preset())
