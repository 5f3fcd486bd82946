"""The column names that people use. A role is what a column supplies, such as the item or the true label."""

import re
import shlex
from collections.abc import Iterable, Sequence

from streamrasch.core.errors import quote
from streamrasch.records.paths import split_paths


def fold(name: str) -> str:
    """The name in lower case without punctuation, so that `Worker ID`, `worker_id` and `Worker.ID` match."""
    return re.sub(r"[\W_]", "", name.casefold())


_ID = "(id|name|no|number)?"
_JUDGE = "(judge|grader|evaluator|eval|rater|annotator|reviewer|critic)"
_MODEL = "(model|llm|modelname|modelid)"
_TRUTH = "gold|truth|goldlabel|truelabel|groundtruth|gt|true|correctlabel"
#: Folded names that do not say what they number, and those of columns that hold what was rated itself.
BARE_ID, CONTENT = "id|uid|uuid", "text|url|imageurl|file|filename|prompt"
PERSON = (
    "(worker|rater|annotator|judge|coder|labell?er|grader|reviewer|author|user|expert|turker|human|crowd"
    "|marker|reader|examiner|assessor|evaluator|observer|scorer)"
)
#: Folded names of what raters are often asked, and of what tells a judge's runs apart.
QUALITY = (
    r"(is)?(\w{4,}(ness|ity|[ae]ncy|acy|ment)|(fluen|coheren|consisten|relevan|accura|factual|gramm|toxic|help"
    r"|confiden|certain|creativ|original|empath|engag|informativ|concis|novel|difficult|humou?r|bias|logic)\w*"
    r"|clarity|safe(ty)?|tone|harm|style|content|overall|conf|sure|depth|detail|structure|valence|arousal)"
    r"(score|rating)?"
)
RUN = (
    ".*(epoch|seed|run|trial|sample|rep(eat|licate|etition)?|iter(ation)?|temperature)(idx?|no|number|index)?"
)

#: For each role, patterns of folded names from the most telling to the least. The first with a match decides.
USUAL = {
    "item": [
        "item",
        "task|itemid|taskid",
        "(item|task|unit|hit|question|example|sample|instance|stimulus|object|doc|document"
        f"|image|img|photo|video|clip|sentence|tweet|essay){_ID}",
        BARE_ID,
        CONTENT,
    ],
    "worker": [
        "worker",
        f"(worker|rater|annotator|judge|coder|labeler|labeller|grader|assessor|performer){_ID}",
        f"(reviewer|evaluator|observer|contributor|participant|respondent|user|turker){_ID}|completedby",
        # Beside one of these, a column named `model` holds the systems that were judged.
        f"{_JUDGE}{_MODEL}|{_MODEL}{_JUDGE}|(judged|graded|rated|annotated)by",
        "model|modelname|llm",
    ],
    "label": [
        "label",
        "rating|score|answer|grade|vote|judgment|judgement|annotation|stars",
        "response|value|level|class|category|choice|labels|ratings",
    ],
    "time": [
        "ts",
        "timestamp|datetime|submittime|submittedat|submitted|ratedat",
        "updatedat",
        "createdat|created",
        "date",
        "time",
    ],
}
USUAL["gold"] = [_TRUTH, *USUAL["label"]]

#: Folded names of rows and columns that were computed from the ratings, and so are not ratings themselves.
SUMMARIES = "total|totals|grandtotal|sum|mean|average|avg|median|mode|majority"
#: Folded names that pandas or R gives to the row numbers that it saves beside a table.
INDEX = r"|unnamed\d+|index|indexlevel\d+|rownames|x"
_FACTS = (
    f"{SUMMARIES}|{_TRUTH}|{BARE_ID}|sd|std|count|consensus|all|stdev|variance|mos|agreement|entropy|confidence"
    "|turn|batch|round|split|fold|trial|session|order|position|condition|age|year|length|duration|version|seed"
)
_COMPUTED = re.compile(
    r"(n|num|number|no)[_. ](of[_. ])?[a-z]+s|(mean|avg|median|std|majority|total)[_. ].+"
    r"|.+[_. ](id|count|mean|avg|std|length|seconds|index|confidence)",
    re.I,
)
_ID_ENDING = re.compile(r"(?i:(^|[\W_])(u?u?id|idx|key))$|[a-z](Id|ID)$")
_PLATFORM = {"item": "input:.*", "worker": "assignment:worker_id", "label": r"(answer\.|output:).*"}
_MAX_UNQUOTED_CHARS = 60


def is_named(name: str, *patterns: str) -> bool:
    return bool(re.fullmatch("|".join(patterns), fold(name)))


def find_first(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """The names that match the first pattern that any does. Several are a tie."""
    folded = {name: fold(name) for name in names}
    for matches in (re.compile(pattern).fullmatch for pattern in patterns):
        if found := [name for name in names if matches(folded[name])]:
            return found
    return []


def find_usual(names: Sequence[str], role: str) -> list[str]:
    return find_first(names, USUAL[role])


def find_named(names: Sequence[str], wanted: str) -> list[int]:
    """The positions of the names that match `wanted` exactly or, if none does, once both are folded."""
    exact = [at for at, name in enumerate(names) if name == wanted.strip()]
    key = fold(wanted)
    return exact or [at for at, name in enumerate(names) if key and fold(name) == key]


def flag_parts(names: Sequence[str], flag: str) -> list[str]:
    """The columns or paths that a flag lists with commas between, where a name may hold commas too."""
    if flag.strip() in names:
        return [flag.strip()]
    headings = {tuple(split_paths(name.casefold())): name for name in names if "," in name}
    sizes = sorted({len(heading) for heading in headings}, reverse=True)
    parts, at = split_paths(flag), 0
    while at < len(parts):
        for size in sizes:
            if name := headings.get(tuple(part.casefold() for part in parts[at : at + size])):
                parts[at : at + size] = [name]
                break
        at += 1
    return parts


def is_not_a_rater(name: str) -> bool:
    """Whether a column of numbers is named for a fact about its row, as `n_raters` and `mean` are."""
    return is_named(name, _FACTS) or bool(_COMPUTED.fullmatch(name))


def names_an_id(name: str) -> bool:
    """Whether the name ends as `sent_id` and `postId` do."""
    return bool(_ID_ENDING.search(name))


def has_column_for(names: Sequence[str], role: str, wanted: str | None) -> bool:
    """Whether a row of cells, taken as the header, would have a column for the role."""
    parts = [wanted, *split_paths(wanted), re.split(r"[.\[]", wanted)[0]] if wanted else []
    if any(find_named(names, part) for part in parts if not part.isdecimal()):
        return True
    usual = find_usual(names, "gold" if role == "label" else role)
    return bool(usual) or any(re.fullmatch(_PLATFORM[role], name, re.I) for name in names)


def as_flag(name: str, values: Iterable[str]) -> str:
    """A flag for a message, as it would be typed in a shell."""
    return f"--{name} {shlex.quote(','.join(values))}"


def display_name(path: str) -> str:
    return "standard input" if path == "-" else path


def listing(names: Sequence[str], most: int = 40, longest: int = _MAX_UNQUOTED_CHARS) -> str:
    """The names joined for a message. Odd or long ones are quoted, and only the first `most` are shown."""
    shown = [one if one.isprintable() and 0 < len(one) <= longest else quote(one) for one in names[:most]]
    return ", ".join(shown) + (f" and {len(names) - most} more" if len(names) > most else "")
