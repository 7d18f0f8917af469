"""Finds the projects, jobs, tables and tasks in a pasted alert, link or error.

A link is parsed, and never fetched.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple
from urllib.parse import unquote

from tools.records import System
from tools.sources.parsers.times import UnrecognisedInputError, parse_timestamp

# "acme-prod", "example.com:acme-prod"
PROJECT_PATTERN = r"(?:[a-z][a-z0-9.-]*\.[a-z]+:)?[a-z][a-z0-9-]{4,28}[a-z0-9]"
# "us-central1". A region becomes part of a host's name, so the pattern must be strict.
REGION_PATTERN = (
    r"(?:africa|asia|australia|europe|me|northamerica|southamerica|us)-[a-z]{4,9}\d{1,2}"
)
_LOCATION = rf"(?i:us|eu|{REGION_PATTERN})"
_ID = r"[\w-]+"
# "acme-prod.raw.orders"
TABLE_PATTERN = rf"{PROJECT_PATTERN}\.\w+\.{_ID}"
_NAME = r"[\w.-]*\w"
_DAG_RUN = r"[\w.~:+-]*\w"
_MAP_INDEX = r"(\d{1,9})(?!\d)"
# What stands between a key and its value: `=`, `: `, `": "`.
_EQUALS = r"""["']?\s*[=:]\s*\\?["']?"""
_PROJECT_GROUP = rf"(?P<project>{PROJECT_PATTERN})"
_ID_GROUP = rf"(?P<id>{_ID})"

_URL = re.compile(r"https?://[^\s<>|\"]+")
_PROJECT_PATTERNS = [
    # "?project=acme-prod"
    rf"[?&;](?:project|p)=({PROJECT_PATTERN})(?![\w-])",
    # "projects/acme-prod/locations/"
    rf"\bprojects/({PROJECT_PATTERN})/(?:locations|regions|zones|logs|jobs|queries)/",
    # "project_id=acme-prod"
    rf"\bproject_id{_EQUALS}({PROJECT_PATTERN})(?![\w-])",
    # "Project: acme-prod"
    rf"\b[Pp]roject:\s+({PROJECT_PATTERN})(?![\w-])",
]
# "/us-central1", "region=us-central1", "-dot-us-central1"
_REGION_PATTERNS = [
    rf"(?:/|\b(?:region|location){_EQUALS}|-dot-)({REGION_PATTERN})(?![\w-])",
    # "in us-central1"
    rf"\b(?:in|region) ({REGION_PATTERN})(?![\w-])",
]
_RUN_PATTERNS: dict[System, list[str]] = {
    "dataproc_batch": [
        # "projects/acme-prod/locations/us-central1/batches/load-7"
        rf"projects/{_PROJECT_GROUP}/locations/(?P<location>{REGION_PATTERN})/batches/{_ID_GROUP}",
        # "/dataproc/batches/us-central1/load-7"
        rf"/dataproc/batches/(?P<location>{REGION_PATTERN})/{_ID_GROUP}",
        # "batch_id=load-7"
        rf"\bbatch_id{_EQUALS}(?P<id>[a-z0-9][a-z0-9-]{{2,61}}[a-z0-9])\b",
    ],
    "dataproc_job": [
        # "projects/acme-prod/regions/us-central1/jobs/load-7"
        rf"projects/{_PROJECT_GROUP}/regions/(?P<location>{REGION_PATTERN}|global)"
        rf"/jobs/{_ID_GROUP}",
        # "/dataproc/jobs/load-7"
        rf"/dataproc/jobs/{_ID_GROUP}",
        # "cloud_dataproc_job ... job_id=load-7"
        rf"(?s)cloud_dataproc_job\b.{{0,400}}?\bjob_id{_EQUALS}{_ID_GROUP}",
    ],
    # "2026-03-17_01_02_03-123456"
    "dataflow": [r"(?<![\w-])(?P<id>\d{4}-\d\d-\d\d_\d\d_\d\d_\d\d-\d+)"],
    "bigquery": [
        # "&j=bq:US:job_abc"
        rf"[?&]j=(?:bq|{_PROJECT_GROUP}):(?P<location>{_LOCATION}):{_ID_GROUP}",
        # "!1m3!1sacme-prod!2sjob_abc!3sUS", in a console link
        rf"!1m3!1s{_PROJECT_GROUP}!2s{_ID_GROUP}!3s(?P<location>{_LOCATION})\b",
        # "acme-prod:US.job_abc"
        rf"(?<![\w.-]){_PROJECT_GROUP}:(?P<location>{_LOCATION})[.:]{_ID_GROUP}",
        # "job 'acme-prod:job_abc'"
        rf"\bjob '?{_PROJECT_GROUP}:{_ID_GROUP}(?![\w.:-]*\w)",
        # "projects/acme-prod/jobs/job_abc"
        rf"projects/{_PROJECT_GROUP}/(?:jobs|queries)/{_ID_GROUP}",
    ],
}
_PROJECT_PARAMETER = rf"[?&]project=({PROJECT_PATTERN})(?![\w-])"
_REGION_PARAMETER = rf"[?&]region=({REGION_PATTERN})"
_TABLE_PATTERNS = [
    # "projects/acme-prod/datasets/raw/tables/orders"
    rf"projects/({PROJECT_PATTERN})/datasets/(\w+)/tables/({_ID})",
    # "!4m3!1sacme-prod!2sraw!3sorders", in a console link
    rf"!4m3!1s({PROJECT_PATTERN})!2s(\w+)!3s({_ID})",
    # "/bigquery?p=acme-prod&d=raw&t=orders"
    rf"/bigquery(?=\S*[?&]p=({PROJECT_PATTERN}))(?=\S*[?&]d=(\w+))(?=\S*[?&]t=({_ID}))",
    # "`acme-prod.raw.orders`"
    rf"`({PROJECT_PATTERN})\.(\w+)\.({_ID})`",
    # "acme-prod:raw.orders"
    rf"(?<![\w./-])({PROJECT_PATTERN}):(?!{_LOCATION}\.)(\w+)\.(\w+)",
    # "acme-prod.raw.orders". Host and class names seldom have a hyphen in their first part.
    rf"(?<![\w./@:-])(?=\w+-)({PROJECT_PATTERN})\.(\w+)\."
    r"(?!(?:com|net|org|io|dev|internal|local)\b)(\w+)(?![\w/-]|\.\w)",
]
# "<TaskInstance: orders.load manual__1 map_index=2"
_TASK_INSTANCE = rf"<?TaskInstance: ({_NAME}) ({_DAG_RUN})(?: map_index={_MAP_INDEX})?"
_DAG_PATTERNS = [
    # "https://host/dags/orders/grid"
    rf"https?://\S{{1,300}}?/dags/({_NAME})"
    r"/(?:grid|graph|tree|runs|dagRuns|tasks|details|gantt|calendar|code|events)\b",
    # "https://host/dags/orders". Deeper in a path, it could be a folder in a wiki or repository.
    r"https?://(?:[^/\s]+|\S{0,200}?(?:airflow|composer)[^/\s]*)"
    rf"/dags/({_NAME})(?<!\.py)(?![\w/-]|\.\w)",
    # "dag_id=orders"
    rf"(?:\b|_)dag_id{_EQUALS}({_NAME})",
    # "*DAG*: orders"
    rf"\bD(?:AG|ag)\*?: \*?`?({_NAME})",
    # 'workflow="orders"'. Other systems have workflows too, but Composer's label is quoted or
    # has a task-id label near it.
    rf"""(?s)\bworkflow(?=["']|=["']|.{{0,300}}?task-id){_EQUALS}({_NAME})""",
]
_DAG_RUN_PATTERNS = [
    # "/dags/orders/runs/manual__1"
    rf"/dags/{_NAME}/(?:runs|dagRuns)/({_DAG_RUN})",
    # "run_id=manual__1"
    rf"(?:\b|_)(?:dag_)?run_id{_EQUALS}({_DAG_RUN})",
]
_TASK_PATTERNS = [
    # "/dags/orders/tasks/load"
    rf"/dags/\S+/(?:tasks|taskInstances)/(?!group/)({_NAME})",
    # "task_id=load"
    rf"(?:\b|_)task[_-]id{_EQUALS}({_NAME})",
    # "*Task*: load"
    rf"\bTask\*?: \*?`?({_NAME})",
]
# "/tasks/load/mapped/2", "map_index=2"
_MAP_INDEX_PATTERNS = [rf"/tasks/\S+/mapped/{_MAP_INDEX}", rf"\bmap[_-]index{_EQUALS}{_MAP_INDEX}"]
# "execution_date=2026-03-17T02:00:00+00:00"
_LOGICAL_DATE = (
    rf"(?i)\b(?:execution|logical)[_ -](?:date|time)\*?{_EQUALS}"
    r"(\d{4}-\d\d-\d\d[T +][\d:.]*\d(?:Z|[+-]\d\d:\d\d)?)"
)
# In a link, the space after the day is written as "+".
_PLUS_AFTER_DAY = r"(?<=^.{10})\+"

_MAX_QUERY_STRING_LENGTH = 300
_MAX_CANDIDATE_NAMES = 5


class RunReference(NamedTuple):
    """A batch or job that a text names."""

    system: System
    id: str
    project: str | None
    location: str | None


class _TaskReference(NamedTuple):
    dag: str | None = None
    dag_run: str | None = None
    task: str | None = None
    map_index: str | None = None


@dataclass(frozen=True)
class AlertReferences:
    """Everything in a text that says where to search."""

    text: str = ""
    """The whole text, with its links decoded."""
    text_without_links: str = ""
    links: tuple[str, ...] = ()
    projects: tuple[str, ...] = ()
    regions: tuple[str, ...] = ()
    runs: tuple[RunReference, ...] = ()
    tables: tuple[str, ...] = ()
    dag: str | None = None
    dag_run: str | None = None
    task: str | None = None
    map_index: int | None = None
    logical_date: datetime | None = None

    @property
    def candidate_names(self) -> list[str]:
        """The few words that are most likely to be a pipeline's name."""
        words = dict.fromkeys(re.findall(r"[a-z][a-z0-9_]{3,}", self.text_without_links.lower()))
        return sorted(words, key=lambda word: ("_" not in word, -len(word)))[:_MAX_CANDIDATE_NAMES]


def parse_alert_references(pasted: str) -> AlertReferences:
    """Return the references in a pasted text."""
    pasted = pasted.replace("&amp;", "&").replace("&lt;", "<").replace("&gt;", ">")
    text = unquote(pasted)
    runs = _select_distinct_runs(list(_find_runs(text)))
    task = _find_task(text)
    return AlertReferences(
        text=text,
        text_without_links=_URL.sub(" ", pasted),
        links=tuple(_URL.findall(pasted)),
        projects=_find_projects(text, runs),
        regions=_find_regions(text, runs),
        runs=runs,
        tables=_find_tables(text),
        dag=task.dag,
        dag_run=task.dag_run,
        # A callback for a whole DAG prints Python's None as its task.
        task=None if task.task == "None" else task.task,
        map_index=int(task.map_index) if task.map_index else None,
        logical_date=_find_logical_date(text) if task.dag else None,
    )


def list_task_instances(text: str) -> list[AlertReferences]:
    """Return the references of each task instance in an alert that groups several."""
    return [parse_alert_references(match[0]) for match in re.finditer(_TASK_INSTANCE, text)]


def check_references(references: AlertReferences) -> None:
    """Raise ValueError for a value that the parser could not have produced.

    Sources put these values into host names, paths and log filters.
    """
    runs = references.runs
    values_by_pattern: list[tuple[str, Iterable[str | None]]] = [
        (PROJECT_PATTERN, [*references.projects, *(run.project for run in runs)]),
        (REGION_PATTERN, references.regions),
        (rf"{_LOCATION}|global", [run.location for run in runs]),
        (_ID, [run.id for run in runs]),
        (TABLE_PATTERN, references.tables),
        (r"[\w.-]*", [references.dag, references.task]),
        (_DAG_RUN, [references.dag_run]),
    ]
    for pattern, values in values_by_pattern:
        for value in values:
            if value is not None and not re.fullmatch(pattern, value):
                raise ValueError(f"{value[:100]!r} is not a valid name")


def is_region(text: str) -> bool:
    """Return whether the text is the name of a Google Cloud region."""
    return re.fullmatch(REGION_PATTERN, text) is not None


def _find_all(patterns: list[str], text: str) -> list[str]:
    values = []
    for pattern in patterns:
        values += re.findall(pattern, text)
    return values


def _find_first(patterns: list[str], text: str) -> str | None:
    return next(iter(_find_all(patterns, text)), None)


def _find_projects(text: str, runs: Iterable[RunReference]) -> tuple[str, ...]:
    projects = _find_all(_PROJECT_PATTERNS, text) + [run.project for run in runs if run.project]
    return tuple(dict.fromkeys(projects))


def _find_regions(text: str, runs: Iterable[RunReference]) -> tuple[str, ...]:
    locations = [run.location.lower() for run in runs if run.location]
    return tuple(dict.fromkeys([*_find_all(_REGION_PATTERNS, text), *filter(is_region, locations)]))


def _find_tables(text: str) -> tuple[str, ...]:
    tables = []
    for pattern in _TABLE_PATTERNS:
        tables += [".".join(parts) for parts in re.findall(pattern, text)]
    return tuple(dict.fromkeys(tables))


def _find_runs(text: str) -> Iterator[RunReference]:
    for system, patterns in _RUN_PATTERNS.items():
        for pattern in patterns:
            for match in re.finditer(pattern, text):
                yield _build_run_reference(system, match)


def _build_run_reference(system: System, match: re.Match[str]) -> RunReference:
    groups = match.groupdict()
    # A console link gives the project and the region after the id.
    query_string = match.string[match.end() : match.end() + _MAX_QUERY_STRING_LENGTH].split(" ")[0]
    return RunReference(
        system=system,
        id=groups["id"],
        project=groups.get("project") or _find_first([_PROJECT_PARAMETER], query_string),
        location=groups.get("location") or _find_first([_REGION_PARAMETER], query_string),
    )


def _select_distinct_runs(runs: list[RunReference]) -> tuple[RunReference, ...]:
    """Return the first reference to each id, ordered by where that id was last found."""
    by_id = {run.id: run for run in reversed(runs)}
    return tuple(reversed(by_id.values()))


def _find_task(text: str) -> _TaskReference:
    """Return the Airflow task that the text names. Without a DAG, the other parts mean nothing."""
    dag = _find_first(_DAG_PATTERNS, text)
    instance = re.search(_TASK_INSTANCE, text)
    if instance:
        name, dag_run, map_index = instance.groups()
        # The name is `dag.task`, and either part may have dots. A link can say where to split it.
        if not dag or not name.startswith(f"{dag}."):
            dag = name.partition(".")[0]
        task = name.removeprefix(f"{dag}.")
    else:
        dag_run = _find_first(_DAG_RUN_PATTERNS, text)
        task = _find_first(_TASK_PATTERNS, text)
        map_index = None
    if not dag:
        return _TaskReference()
    map_index = map_index or _find_first(_MAP_INDEX_PATTERNS, text)
    return _TaskReference(dag=dag, dag_run=dag_run, task=task, map_index=map_index)


def _find_logical_date(text: str) -> datetime | None:
    timestamp = _find_first([_LOGICAL_DATE], text) or ""
    try:
        return parse_timestamp(re.sub(_PLUS_AFTER_DAY, "T", timestamp))
    except UnrecognisedInputError:
        return None
