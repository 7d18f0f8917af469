"""Reads which Airflow task wrote a log, and how the task ended, from the log's path and edges."""

import re
from contextlib import suppress
from datetime import datetime
from urllib.parse import unquote

from policies.patterns import compile_lazily
from tools.names import slugify
from tools.records import Log
from tools.records.runs import LogEnding
from tools.sources.logs.keywords import ERROR_WORDS, SUCCESS_WORDS
from tools.sources.parsers.airflow import NOT_MAPPED, format_job_name, format_task_title
from tools.sources.parsers.last_words import RETURNED, may_hide_error
from tools.sources.parsers.times import UnrecognisedInputError, find_log_time, parse_timestamp

MAX_UNSAMPLED_LOGS = 200
"""Among more logs than this, only a sample of those that end well is listed."""

_OPENING_CHARS = 6000
_LAST_LINES = 12
# A file system that forbids colons drops them, or puts another character in their place.
_TIME = compile_lazily(
    r"(\d{4}-\d\d-\d\d)[T ](\d\d)\D?(\d\d)\D?(\d\d)(\.\d+)?(?:([+-]\d\d)\D?(\d\d))?"
)
# Airflow 2.3 and later. The web page's download joins the same parts with underscores.
_NAMED_PATH = compile_lazily(
    r"(?:dag_id=(?P<dag>[^/]+?)[/_])?(?:run_id=(?P<run>[^/]+?)[/_])?task_id=(?P<task>[^/]+?)[/_]"
    r"(?:map_index=(?P<index>-?\d{1,9})[/_])?attempt=(?P<attempt>\d{1,6})"
)
# Airflow 1, and 2 before 2.3: "sales/load/2026-03-17T00:00:00+00:00/1.log".
_DATED_PATH = compile_lazily(
    r"(?:^|/)(?P<dag>[^/]+)/(?P<task>[^/]+)/(?P<run>\d{4}-\d\d-\d\dT[^/]+)"
    r"/(?P<attempt>\d{1,6})\.log"
)
_TASK_INSTANCE = compile_lazily(
    r"(?:Running|Dependencies all met for)[^<\n]{0,60}<TaskInstance: (?P<name>[\w.-]+) "
    r"(?P<run>\S+(?: \d\d:\S+)?) (?:map_index=(?P<index>\d{1,9}) )?\["
)
_EXECUTING = compile_lazily(
    r"Executing <(?:Task|Mapped)\(\S+\): (?P<task>[\w.-]+)> on (?P<logical>\d{4}-[^\n]{15,30})"
)
_ATTEMPT = compile_lazily(r"Starting attempt (?P<attempt>\d{1,6}) of")

# Airflow 3 logs no "Marking task as", so an operator's last words stand for it.
_STATEMENTS: dict[str, LogEnding] = {
    "Marking task as SUCCESS": "succeeded",
    "Done. Returned value was": "succeeded",
    "Command exited with return code 0": "succeeded",
    "Marking task as SKIPPED": "skipped",
    "Skipping task.": "skipped",
    "Marking task as FAILED": "failed",
    "Marking task as UP_FOR_RETRY": "failed",
    "Task failed with exception": "failed",
}
_BAD_STATUS = compile_lazily(r"(?:code|status|signal|rc)\W{1,3}[1-9]|critical|severe|terminated")
_RUNNER_LINE = compile_lazily(r"\{(?:\w+_runner|local_task_job|taskinstance)\.py:\d+\} INFO")
_DBT_ERRORS = compile_lazily(r" ERROR=[1-9]")


def identify_task(log: Log, head: str) -> Log:
    """Return the log with the DAG, task, DAG run and attempt that its path and first lines give."""
    opening = head[:_OPENING_CHARS]
    path = unquote(log.id)
    in_path = _find_fields(_NAMED_PATH, path) or _find_fields(_DATED_PATH, path)
    in_lines = _read_opening(opening, known_dag=in_path.get("dag"))
    fields = in_lines | in_path
    if "task" not in fields:
        return log
    map_index = int(fields.get("index", NOT_MAPPED))
    dag_run = in_lines.get("run") or _restore_colons(fields.get("run", ""))
    return log.model_copy(
        update={
            "job": format_job_name(fields["task"], map_index),
            "title": format_task_title(fields.get("dag", ""), fields["task"], map_index),
            "pipeline": slugify(fields.get("dag", "")) or log.pipeline,
            "parent_run": dag_run or log.parent_run,
            "attempt": int(fields.get("attempt", 0)) or log.attempt,
            "logical": parse_logical_date(fields.get("logical", dag_run)),
        }
    )


def _find_fields(pattern: re.Pattern[str], text: str) -> dict[str, str]:
    match = pattern.search(text)
    if match is None:
        return {}
    return {name: value for name, value in match.groupdict().items() if value}


def _read_opening(opening: str, known_dag: str | None) -> dict[str, str]:
    """Return the fields of the lines with which Airflow 1 and 2 start a task."""
    fields = _find_fields(_TASK_INSTANCE, opening)
    if not fields:
        return {}
    fields |= _find_fields(_EXECUTING, opening) | _find_fields(_ATTEMPT, opening)
    # Both a DAG's id and a task's id can have dots.
    name = fields["name"]
    dag = known_dag or name.partition(".")[0]
    if "task" in fields:
        dag = name.removesuffix(f".{fields['task']}")
    task = name.removeprefix(f"{dag}.")
    return fields | {"dag": dag, "task": task, "run": fields["run"].replace(" ", "T")}


def _restore_colons(text: str) -> str:
    def spell(match: re.Match[str]) -> str:
        day, hour, minute, second, fraction, zone_hours, zone_minutes = match.groups("")
        zone = f"{zone_hours}:{zone_minutes}" if zone_hours else ""
        return f"{day}T{hour}:{minute}:{second}{fraction}{zone}"

    return _TIME.sub(spell, text)


def parse_logical_date(text: str) -> datetime | None:
    """Return the time in a text such as `scheduled__2026-03-17T00:00:00+00:00`, if it has one."""
    match = _TIME.search(text)
    if match:
        with suppress(UnrecognisedInputError):
            return parse_timestamp(_restore_colons(match[0]))
    return None


def describe_ending(log: Log, tail: str, *, is_whole_log: bool) -> Log:
    """Return the log with what its last part shows. This is far cheaper than analyzing it."""
    last_lines = tail.rsplit("\n", _LAST_LINES)[-_LAST_LINES:]
    ending = find_task_ending(tail) if log.parent_run else None
    if ending is None and is_whole_log and not _has_trouble(tail):
        has_success = SUCCESS_WORDS.occur_in(" ".join(last_lines).lower())
        ending = "clean" if has_success and not may_hide_error(tail) else None
    times = filter(None, map(_find_time, reversed(last_lines)))
    ended = next(times, None)
    if ended and log.started and ended < log.started:
        # The lines run newest first, so this is not the ending.
        return log
    return log.model_copy(update={"ending": ending, "ended": ended})


def find_task_ending(tail: str) -> LogEnding | None:
    """Return the task's last statement of its state, unless something casts doubt on a success."""
    statement = max(_STATEMENTS, key=tail.rfind)
    position = tail.rfind(statement)
    if position < 0:
        return None
    ending = _STATEMENTS[statement]
    if ending == "failed":
        return ending
    later_lines = tail[position:].partition("\n")[2]
    if _RUNNER_LINE.search(tail.rstrip().rpartition("\n")[2]):
        # Airflow's own work after the task has exited cannot change the task's state.
        later_lines = later_lines.partition("Task exited with return code 0")[0]
    if _has_trouble(later_lines) or _DBT_ERRORS.search(tail):
        return None
    if ending == "succeeded" and may_hide_error(_cut_after_own_work(tail, position)):
        return None
    return ending


def _cut_after_own_work(tail: str, statement_start: int) -> str:
    """Return the text up to the line in which the task's code returned, or else the statement."""
    start = max((found.start() for found in RETURNED.finditer(tail)), default=statement_start)
    return tail[:start] + tail[start:].partition("\n")[0]


def _has_trouble(text: str) -> bool:
    lowered = text.lower()
    return ERROR_WORDS.occur_in(lowered) or _BAD_STATUS.search(lowered) is not None


def _find_time(line: str) -> datetime | None:
    return find_log_time(line.removeprefix('{"timestamp":'))
