"""Warns of a task that Airflow will not start after a clear, because of `depends_on_past`."""

from collections.abc import Sequence

from copilot.evidence.run_history import RunHistory, get_start_time
from tools.records import Run, time_sort_key


def describe_held_tasks(tasks: Sequence[Run], history: RunHistory) -> list[str]:
    """Return a caution for each task whose previous instance has to succeed first."""
    cautions = []
    for task in tasks:
        previous = _find_previous(task, history) if task.spec.get("depends_on_past") else None
        if previous and previous.state != "succeeded":
            cautions.append(
                f"{task.full_name} has depends_on_past, so Airflow will hold it until "
                f"{previous.id} has succeeded. That one is {previous.state} now."
            )
    return cautions


def _find_previous(task: Run, history: RunHistory) -> Run | None:
    listed = history.find_listed(task)
    earlier = [
        other
        for other in history.list_same_job_runs(listed)
        if other.system == task.system and _get_position(other) < _get_position(listed)
    ]
    return max(earlier, key=_get_position, default=None)


def _get_position(task: Run) -> float:
    return time_sort_key(task.logical or task.due or get_start_time(task))
