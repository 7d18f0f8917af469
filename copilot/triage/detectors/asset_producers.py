"""Finds the failed task that keeps an asset-triggered DAG from starting."""

from copilot.evidence.run_history import RunHistory, get_start_time
from copilot.triage.detectors.context import DetectionContext
from copilot.triage.grouping.impact import list_blocked_work
from tools.names import slugify
from tools.records import Run

# Asking which DAGs wait for a task takes a tool call.
_MAX_FOLLOWED_FAILURES = 10


async def find_failed_producer(context: DetectionContext) -> Run | None:
    """Return a failure in another DAG that holds back an asset for one of the question's DAGs."""
    inventory = context.inventory
    pipelines = context.subject.pipelines
    consumers = inventory.list_asset_consumers(pipelines)
    if not consumers:
        return None
    history = inventory.history
    other_runs = [run for run in history.runs if run.pipeline not in pipelines]
    failures = inventory.list_open_failures(other_runs)
    current_failures = [run for run in failures if not _has_moved_on(run, history)]
    for failed in current_failures[:_MAX_FOLLOWED_FAILURES]:
        blocked = await list_blocked_work(failed, history, context.tool_client)
        dags = {slugify(name) for name in blocked if "/" not in name}
        if dags & consumers:
            return failed
    return None


def _has_moved_on(failed: Run, history: RunHistory) -> bool:
    """Return whether a newer DAG run of the task has succeeded, and so has updated the asset."""
    task = history.find_parent_task(failed) or failed
    failed_time = task.logical or get_start_time(task)
    return any(
        (other.logical or get_start_time(other)) > failed_time
        for other in history.list_same_job_runs(task)
        if other.system == task.system and other.state == "succeeded"
    )
