"""Finds a run that is already rebuilding the tables that a fix has left stale."""

from collections.abc import Collection

from copilot.evidence.client import ToolClient
from copilot.evidence.run_history import RunHistory
from copilot.evidence.scheduling import fetch_schedulers
from tools.actions.plan import Situation
from tools.scope import parse_scope


async def describe_rebuilding_run(
    situation: Situation, tables: Collection[str], history: RunHistory, tool_client: ToolClient
) -> str | None:
    """Return a run that has not ended, and that writes a table or was triggered by the fix."""
    for table in tables:
        for run in history.list_writers(table):
            if run.state == "running":
                return f"{run.id} is still running"
    dags = _list_triggered_dags(situation)
    if not dags:
        return None
    scope = parse_scope(" ".join(dags))
    for scheduler in await fetch_schedulers(scope, [], tool_client, explain_waits=True):
        for dag_run in scheduler.dag_runs.values():
            is_triggered = dag_run.id.partition("/")[0] in dags
            if is_triggered and dag_run.state in ("queued", "running"):
                return f"{dag_run.id} is still {dag_run.state}"
    return None


def _list_triggered_dags(situation: Situation) -> list[str]:
    """Return the DAGs that waited for an asset of the failed task, or of a task that it blocked."""
    task = situation.task
    if task is None:
        return []
    dags_by_task = task.spec.get("triggered_dags", {})
    dags: list[str] = []
    for run in (task, *situation.blocked_runs):
        dags += dags_by_task.get(run.task_id, [])
    return list(dict.fromkeys(dags))
