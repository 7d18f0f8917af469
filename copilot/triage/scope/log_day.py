"""Finds the day of data that a log works on, from its own lines or from its job's other runs."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from statistics import median_low

from copilot.evidence.run_data import find_day_in_path
from copilot.evidence.run_identity import get_start_time
from tools.records import LogLine, Run
from tools.sources.parsers.times import find_single_date

# The key, in a run's details, of the evidence for a day that its log does not name.
_DAY_BASIS = "day inferred from"
_MAX_OPENING_LINES = 40
_MIN_DATED_RUNS = 3
_MAX_START_JITTER = timedelta(hours=1)
_DAY = timedelta(days=1)
# For example, "--date 2026-03-17", "run_date=20260317" or "Loading orders for 2026-03-17".
_NAMED_DAY = re.compile(
    r"""(?<![a-z])(?:date|ds|dt|day|partition|for)["']?[=: ]{1,3}["']?"""
    r"(20\d\d-?\d\d-?\d\d)(?![\dT]| \d\d:)",
    re.IGNORECASE,
)


def find_logged_day(lines: Sequence[LogLine]) -> date | None:
    """Return the day that the log's first lines name, if they name exactly one."""
    days: list[str] = []
    for line in lines[:_MAX_OPENING_LINES]:
        days += _NAMED_DAY.findall(line.line)
    return find_single_date(days)


def is_for_earlier_day(run: Run, other: Run) -> bool:
    """Return whether both runs name their day, and the first run's day is the earlier."""
    return bool(run.partition and other.partition and run.partition < other.partition)


def add_inferred_day(run: Run, runs: Sequence[Run]) -> Run:
    """Return a failed run that names no day with the day that its job's other runs point to.

    A day that the job has loaded is never inferred, because a wrong guess would reload good data.
    """
    if run.partition or run.pipeline or not run.broke:
        return run
    job_runs = [other for other in runs if other.job == run.job and not other.pipeline]
    dated_runs = [other for other in job_runs if other.partition]
    if len(dated_runs) < _MIN_DATED_RUNS:
        return run
    if find_day_in_path(run.id):
        day = _find_day_by_path(run, dated_runs)
        basis = "its file's name"
    elif any(get_start_time(other) > get_start_time(run) for other in dated_runs):
        day = _find_skipped_day(run, dated_runs)
        basis = "the days of the runs before and after it"
    else:
        day = _find_day_by_time(run, dated_runs)
        basis = "when its log was written, and the job's usual schedule"
    loaded_days = {other.partition for other in dated_runs if other.state == "succeeded"}
    if day is None or day in loaded_days:
        return run
    return run.model_copy(update={"partition": day, "details": {_DAY_BASIS: basis}})


def list_day_cautions(run: Run) -> list[str]:
    """Return a caution for a rerun, if the run's day was inferred."""
    if _DAY_BASIS not in run.details:
        return []
    return [f"Its log names no day. {run.partition} was inferred from {run.details[_DAY_BASIS]}."]


def _find_day_by_path(run: Run, dated_runs: Sequence[Run]) -> date | None:
    """Return the day in the run's path, if each of the job's logs is named after its own day."""
    if all(find_day_in_path(other.id) == other.partition for other in dated_runs):
        return find_day_in_path(run.id)
    return None


def _find_skipped_day(run: Run, dated_runs: Sequence[Run]) -> date | None:
    """Return the only day that is left out between the runs before this one and those after it."""
    start = get_start_time(run)
    days = [(get_start_time(other), other.partition) for other in dated_runs if other.partition]
    before = max((day for started, day in days if started <= start), default=None)
    after = min((day for started, day in days if started > start), default=None)
    if before and after and after - before == 2 * _DAY:
        return before + _DAY
    return None


def _find_day_by_time(run: Run, dated_runs: Sequence[Run]) -> date | None:
    """Return the newest day that was due at the run's time, if the job keeps a daily schedule."""
    days = {other.partition for other in dated_runs if other.partition}
    lags = [
        other.started - datetime.combine(other.partition, time.min, UTC)
        for other in dated_runs
        if other.started and other.partition
    ]
    if run.started is None or not lags or max(days) - _DAY not in days:
        return None
    usual_lag = median_low(lags)
    punctual_count = sum(abs(lag - usual_lag) <= _MAX_START_JITTER for lag in lags)
    if punctual_count < _MIN_DATED_RUNS or 2 * punctual_count <= len(lags):
        return None
    day = (run.started - usual_lag + _MAX_START_JITTER).date()
    return day if day > max(days) else None
