"""The English words and phrases by which a question names its subject and its symptom."""

import re

from policies.patterns import compile_lazily
from tools.causes import CauseKind
from tools.names import split_words

# Words that say nothing about which job or table is meant.
_FILLER = frozenset(
    split_words("""
    a an the this that these those my our your their its it i we you is are was were be been did
    do does has have had why what which when where how who and or of in on for to from with at
    by not no any anything everything something all still again so but if please me about after
    before fail fails failed failing failure broken broke break die died dead crash crashed
    error errors wrong red green ok okay healthy stale late slow stuck down up happened happen
    went should can could tell show look need help now get going last latest recent most today
    todays yesterday yesterdays tonight morning night nights s overnight nightly daily hourly
    weekly scheduled whole main production prod data etl spark pyspark dataproc serverless
    airflow composer dbt bigquery bq dataflow sql python pipeline pipelines job jobs dag dags
    task tasks batch batches run runs table tables dashboard report sync model query log logs
    fix check diagnose investigate explain rerun retry restart same one first second next
    previous current new old long running just there
    """)
)

TROUBLE = r"(?:fail|die|break|broke|crash|stale|late|red|down|stuck|ok|healthy|fresh|up to date)"
# What an alert mentions beside its subject: "last good run: abc", "updated on 2026-03-01".
SIDE_REMARK = compile_lazily(
    r"\b(?:last (?:good|successful)|previous)(?: \w+)?:? +\S+"
    r"|\b(?:edited|updated|modified|created|reviewed)(?: on)?:? +\S+",
    re.IGNORECASE,
)
# "execution_date=2026-03-17"
LOGICAL_DAY = compile_lazily(
    r"\b(?:execution|logical)[_ -]date\W{1,5}(\d{4}-\d\d-\d\d)", re.IGNORECASE
)
# "run_id=abc", "run #20260317"
RUN_ID = compile_lazily(
    r"\brun(?:[ _]id[=: ]+| #(?=\d)| (?=[a-z_-]*\d{4}))(\w(?:[\w:+.-]*\w)?)", re.IGNORECASE
)
WORD = compile_lazily(r"\w(?:[\w:+.-]*\w)?")
# "Yesterday's load" names the data, and not the day on which a run failed.
YESTERDAY = compile_lazily(r"\byesterday\b(?!\Ws\b)", re.IGNORECASE)
# "Has it finished?", "did today's run work?"
ABOUT_CURRENT_RUN = compile_lazily(
    r"\b(?:finish\w*|done|complete\w*|ended|ready|yet|running|queued|pending|progress|succe\w+"
    r"|current|latest|newest|last (?:run|night)|today|tonight|overnight|this (?:run|morning))\b",
    re.IGNORECASE,
)
# "Stale since 2026-03-01" is about the present, and not about that day's run.
OPEN_PERIOD = compile_lazily(
    r"\b(?:since|after|stuck (?:at|on)) (?:on |the )?(?:\w+ ){0,2}?\d", re.IGNORECASE
)
CLOSED_PERIOD = compile_lazily(
    r"\bbetween\b|\d (?:to|through|until) (?:on )?\w*\s?\d", re.IGNORECASE
)
# "shard 3" or "ingest 2022 1", but not "load 3 times".
NUMBERED_NAME = compile_lazily(
    r"(?<![\w.-])[a-z][\w-]*(?: #?\d{1,4}){1,3}(?![\w:/-]|\.\d)"
    r"(?! (?:times|days?|hours?|min\w*|rows|[ap]m)\b)",
    re.IGNORECASE,
)
# "scheduled__2026-03-17T02:00:00"
_DAG_RUN_ID = compile_lazily(r"[a-z_]+__\d{4}-\d\d-\S+")
# A UUID, a BigQuery job id, or a YARN application id.
_OPAQUE_ID = compile_lazily(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?:bqux|bq)?job_\w{12,}|application_\d+_\d+"
)
_OTHER_KIND_OF_ID = compile_lazily(
    r"\b(?:trace|request|incident|alert|event|correlation|ticket)[ _-]?id", re.IGNORECASE
)
_SYMPTOMS: dict[CauseKind, str] = {
    "failure": r"\b(?:fail|die[ds]?\b|break|broke|crash|error|red\b)",
    "delay": r"\b(?:slow|stuck|hang|hung|late\b|delayed|overdue|still running)",
    "data": r"\b(?:yesterday|stale|fresh|empty|missing|late|old|(?:of|to) date|rows|numbers)",
}


def find_terms(text: str) -> set[str]:
    """Return the lower-case words in the text that may be part of a name."""
    return {word for word in split_words(text) if word not in _FILLER and not word.isdecimal()}


def find_symptoms(text: str) -> list[CauseKind]:
    """Return the kinds of problem that the text complains of."""
    return [kind for kind, pattern in _SYMPTOMS.items() if re.search(pattern, text, re.IGNORECASE)]


def is_opaque_id(word: str, text: str) -> bool:
    """Return whether the word is a generated id that the text gives for a run or a job."""
    if _DAG_RUN_ID.fullmatch(word):
        return word in text
    if not _OPAQUE_ID.fullmatch(word):
        return False
    text = _OTHER_KIND_OF_ID.sub("other", text)
    return re.search(rf"(?:^|(?:run|job|batch|id)e?s?\W+){re.escape(word)}", text) is not None
