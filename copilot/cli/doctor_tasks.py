"""Finds the Airflow tasks whose tables are unknown, so that no data is checked for them."""

import asyncio
from collections.abc import Iterator

from copilot.evidence.run_history import list_latest_runs
from copilot.workspace.workspace import Workspace
from tools.names import list_briefly
from tools.records import Run
from tools.servers.limits import MAX_ITEMS
from tools.sources.diagnostics import DoctorResult

_MAX_NAMED_TASKS = 8


def check_task_tables(workspace: Workspace) -> Iterator[DoctorResult]:
    """Yield a warning that names those tasks, and shows the setting for one of them."""
    estate = workspace.settings.estate
    if not estate.airflow or not (estate.warehouse or workspace.settings.google.projects):
        return
    runs = asyncio.run(_list_runs(workspace))
    with_tables = {(run.pipeline, run.job) for run in runs if run.outputs}
    names = [
        f"{task.pipeline}/{task.job}"
        for task in list_latest_runs(runs)
        if task.traits.is_orchestrator and not task.is_sensor and not task.writes_no_table
        if (task.pipeline, task.job) not in with_tables
    ]
    unknown = sorted(set(names))
    if not unknown:
        return
    listed = list_briefly(unknown, _MAX_NAMED_TASKS)
    text = (
        f"Nothing says which tables these tasks write, so their data is not checked: {listed}. "
        "Give them outlets, or list them under [estate], with [] for a task that writes none."
    )
    example = f'task_tables = {{ "{unknown[0]}" = ["SCHEMA.TABLE"] }}'
    yield DoctorResult("Task tables", passed=None, text=text, mend=(example,))


async def _list_runs(workspace: Workspace) -> list[Run]:
    connection = await workspace.connect()
    return await connection.tool_client.fetch(Run, "list_runs", limit=MAX_ITEMS)
