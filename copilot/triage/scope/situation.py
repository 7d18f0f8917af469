"""Gathers what an action needs to know about one run."""

import asyncio

from copilot.evidence.client import ToolClient
from copilot.evidence.run_history import RunHistory
from copilot.evidence.run_identity import get_start_time, have_same_parent
from copilot.triage.scope.inventory import Inventory
from tools.actions.airflow.clusters import find_cluster_tasks
from tools.actions.plan import ClusterTasks, Situation
from tools.records import Run

_MAX_BLOCKED_RUNS = 100
_MAX_TESTED_RUNS = 50
_MAX_DESCRIBED_TASKS = 200
_MAX_REBUILT_NODES = 200
_BUILDING_COMMANDS = ("dbt_build", "dbt_run")


async def build_situation(run: Run, inventory: Inventory, tool_client: ToolClient) -> Situation:
    """Return the run in full, with its last good run, its task and the runs that it blocked."""
    history = inventory.history
    listed_runs = [
        run,
        history.find_last_good_run(run),
        history.find_parent_task(run),
        *history.list_blocked_by(run)[:_MAX_BLOCKED_RUNS],
    ]
    full_run, last_good, task, *blocked_runs = await asyncio.gather(
        *(_fetch_details(listed_run, tool_client) for listed_run in listed_runs)
    )
    to_build = _list_tested_runs(run, history) or _list_models_not_reached(run, inventory)
    tested_runs = await asyncio.gather(*(_fetch_details(model, tool_client) for model in to_build))
    return Situation(
        cluster_tasks=await _find_cluster_tasks(task, history, tool_client),
        run=full_run or run,
        last_good=last_good,
        task=task,
        successful_retry=history.find_successful_retry(run),
        blocked_runs=tuple(filter(None, blocked_runs)),
        tested_runs=tuple(filter(None, tested_runs)),
        scope=inventory.scope,
    )


def _list_tested_runs(run: Run, history: RunHistory) -> list[Run]:
    """Return the good runs in a failed test's command that lead to its table, upstream first."""
    if not run.traits.runs_models or not run.broke:
        return []
    builders = {
        table: other
        for other in history.runs
        if other.state == "succeeded" and have_same_parent(run, other)
        for table in other.outputs
    }
    # A failed model's own table has no good run in the same command, so only a test finds any.
    tables = list(run.outputs)
    tested: list[Run] = []
    while tables and len(tested) < _MAX_TESTED_RUNS:
        builder = builders.pop(tables.pop(0), None)
        if builder:
            tested.append(builder)
            tables.extend(builder.inputs)
    return tested[::-1]


def _list_models_not_reached(run: Run, inventory: Inventory) -> list[Run]:
    """Return the nodes of dbt's last results, if the run is a build that failed before any node."""
    if not run.broke or run.job not in _BUILDING_COMMANDS:
        return []
    # The commands in dbt's own log are named by their invocation ids.
    logs = [log for log in inventory.logs.get(run.id, []) if log.parent_run and not log.pipeline]
    if not logs or any(log.nodes for log in logs):
        return []
    nodes = [node for node in inventory.history.runs if node.traits.runs_models]
    last = max(nodes, key=get_start_time, default=None)
    if last is None or get_start_time(last) > get_start_time(run):
        return []
    nodes = [node for node in nodes if have_same_parent(last, node)]
    return sorted(nodes, key=get_start_time) if len(nodes) <= _MAX_REBUILT_NODES else []


async def _find_cluster_tasks(
    task: Run | None, history: RunHistory, tool_client: ToolClient
) -> ClusterTasks:
    """Return the tasks that a retry needs too, if its DAG run has deleted the task's cluster."""
    if task is None or not task.broke or not task.upstream:
        return ClusterTasks()
    siblings = [other for other in history.runs if have_same_parent(task, other)]
    good_siblings = [other for other in siblings if other.state == "succeeded"]
    if not any(get_start_time(other) > get_start_time(task) for other in good_siblings):
        return ClusterTasks()
    # A listing leaves out each task's operator.
    described = await asyncio.gather(
        *(_fetch_details(other, tool_client) for other in siblings[:_MAX_DESCRIBED_TASKS])
    )
    return find_cluster_tasks(task, list(filter(None, described)))


async def _fetch_details(run: Run | None, tool_client: ToolClient) -> Run | None:
    """Return the run with its code and settings, which a listing leaves out."""
    if run is None or run.traits.is_inferred:
        return run
    described = await tool_client.fetch(Run, "describe_run", run=run.id)
    if not described:
        return run
    # A job without labels was given its task's names, and must keep them.
    return described[0].with_names_of(run)
