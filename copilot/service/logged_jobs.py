"""Lists the jobs that a folder of logs shows."""

from typing import NamedTuple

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


class LoggedJobs(NamedTuple):
    """The names of the jobs that have logs."""

    with_runs: list[str]
    without_runs: list[str]
    """Those of which no log shows how a run ended."""


async def list_logged_jobs(workspace: Workspace) -> LoggedJobs:
    """Read the logs as a diagnosis would, and return their jobs."""
    tool_client = (await workspace.connect()).tool_client
    inventory = await build_inventory(Scope(), tool_client)
    logs = await tool_client.fetch(Log, "list_logs", about=inventory.scope, limit=MAX_ITEMS)
    owned_ids = {log.id for own_logs in inventory.logs.values() for log in own_logs}
    script_logs = list(filter(_is_of_script, name_jobs_within_folder(logs)))
    known_jobs = {guess_job(log) for log in script_logs if log.id in owned_ids}
    return LoggedJobs(sorted(known_jobs), sorted(set(map(guess_job, script_logs)) - known_jobs))


def _is_of_script(log: Log) -> bool:
    if log.run or log.pipeline or log.parent_run or log.shared or log.is_superseded:
        return False
    return has_job_name(log) and not is_service_log(log) and not is_document(log)
