"""Shows which jobs are recognised in a folder of logs, and which are not."""

import asyncio
from collections.abc import Iterator

from copilot.triage.detectors.context import join_names
from copilot.triage.scope.inventory import build_inventory
from copilot.triage.scope.log_names import (
    guess_job,
    has_job_name,
    is_document,
    is_service_log,
    name_jobs_within_folder,
)
from copilot.workspace.workspace import Workspace
from tools.records import Log
from tools.scope import Scope
from tools.servers.limits import MAX_ITEMS
from tools.sources.diagnostics import DoctorResult


def check_logged_jobs(workspace: Workspace) -> Iterator[DoctorResult]:
    """Yield the jobs that have runs, and a warning for those whose logs show no outcome."""
    known_jobs, unknown_jobs = asyncio.run(_list_jobs(workspace))
    if known_jobs:
        yield DoctorResult("Jobs", passed=True, text=f"runs of {join_names(known_jobs)}")
    if unknown_jobs:
        text = (
            f"The logs of {join_names(unknown_jobs)} do not show how a run ended, so these jobs "
            'are not checked. End each good run with a line such as "finished successfully".'
        )
        yield DoctorResult("Jobs", passed=None, text=text)


async def _list_jobs(workspace: Workspace) -> tuple[list[str], list[str]]:
    tool_client = (await workspace.connect()).tool_client
    inventory = await build_inventory(Scope(), tool_client)
    logs = await tool_client.fetch(Log, "list_logs", about=inventory.scope, limit=MAX_ITEMS)
    owned_ids = {log.id for own_logs in inventory.logs.values() for log in own_logs}
    script_logs = list(filter(_is_of_script, name_jobs_within_folder(logs)))
    known_jobs = {guess_job(log) for log in script_logs if log.id in owned_ids}
    return sorted(known_jobs), sorted(set(map(guess_job, script_logs)) - known_jobs)


def _is_of_script(log: Log) -> bool:
    if log.run or log.pipeline or log.parent_run or log.shared or log.is_superseded:
        return False
    return has_job_name(log) and not is_service_log(log) and not is_document(log)
