"""Chooses the logs to list when there are many. The logs of good tasks are left out first."""

from collections import Counter
from collections.abc import Sequence
from datetime import date

from tools.records import Gap, Log
from tools.scope import Scope
from tools.sources.parsers.task_logs import MAX_UNSAMPLED_LOGS
from tools.sources.parsers.times import find_dates

_GOOD_LOGS_PER_TASK = 3


def select_logs(logs: Sequence[Log], scope: Scope, limit: int) -> tuple[list[Log], list[Gap]]:
    """Return at most `limit` of the logs in their order, and a gap if any are left out."""
    sample = _sample_good_logs(logs, scope)
    # A good log that closes a failure must stay with it, or the failure would seem open.
    failed_work = {_get_work(log) for log in sample if log.ending == "failed"}
    ranked = sorted(sample, key=lambda log: (_get_work(log) not in failed_work, _ended_well(log)))
    listed_ids = {log.id for log in ranked[:limit]}
    listed = [log for log in sample if log.id in listed_ids]
    if len(listed) == len(logs):
        return listed, []
    text = f"Only {len(listed)} of {len(logs)} logs are listed."
    could_hide_problem = not all(map(_ended_well, ranked[limit:]))
    if not could_hide_problem:
        text += " The others are of tasks that succeeded or were skipped."
    return listed, [Gap(kind="truncated", text=text, could_hide_problem=could_hide_problem)]


def _ended_well(log: Log) -> bool:
    """Return whether the log's last lines say that its task succeeded or was skipped."""
    return log.ending in ("succeeded", "skipped")


def _sample_good_logs(logs: Sequence[Log], scope: Scope) -> list[Log]:
    """Return the logs, newest first as they were given, with only a sample of the good ones.

    A good log stays if it is among its task's newest, if it may close a failure, or if the
    question names its run or its day.
    """
    if len(logs) <= MAX_UNSAMPLED_LOGS:
        return list(logs)
    text = scope.references.text
    asked_days = {*find_dates(text), *scope.dates}
    troubled_work = {_get_work(log) for log in logs if not _ended_well(log)}
    counts: Counter[tuple[str | None, str | None]] = Counter()
    kept = []
    for log in logs:
        task = (log.pipeline, log.job)
        is_recent = False
        if log.ending == "succeeded":
            counts[task] += 1
            is_recent = counts[task] <= _GOOD_LOGS_PER_TASK
        is_needed = not _ended_well(log) or _get_work(log) in troubled_work
        if is_recent or is_needed or _is_asked_for(log, text, asked_days):
            kept.append(log)
    return kept


def _get_work(log: Log) -> tuple[str | None, str | None, date | str | None]:
    """Return the log's DAG and task, with its logical day or else its DAG run."""
    return log.pipeline, log.job, log.logical.date() if log.logical else log.parent_run


def _is_asked_for(log: Log, text: str, days: set[date]) -> bool:
    if log.parent_run and log.parent_run in text:
        return True
    return any(time.date() in days for time in (log.logical, log.started) if time)
