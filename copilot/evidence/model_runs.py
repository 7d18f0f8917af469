"""Finds the runs of the dbt models that build some tables."""

import asyncio
from collections.abc import Sequence

from copilot.evidence.client import ToolClient
from copilot.evidence.run_history import RunHistory
from tools.actions.dbt import read_model_name
from tools.records import Run
from tools.records.runs import DECLARED_MODEL_PREFIX


async def fetch_model_runs(
    tables: Sequence[str], history: RunHistory, tool_client: ToolClient
) -> list[Run]:
    """Return the newest run of each table's model, in full. Other tables are left out.

    A model that was not in dbt's last command is described from the manifest.
    """
    runs = await asyncio.gather(
        *(_fetch_model_run(table, history, tool_client) for table in tables)
    )
    return list(filter(None, runs))


async def _fetch_model_run(table: str, history: RunHistory, tool_client: ToolClient) -> Run | None:
    """Return the newest run of the table's model. Its tests are listed as writers too."""
    run_ids = [writer.id for writer in history.list_writers(table) if writer.traits.runs_models]
    for run_id in [*run_ids, f"{DECLARED_MODEL_PREFIX}{table}"]:
        for run in await tool_client.fetch(Run, "describe_run", run=run_id):
            if read_model_name(run):
                return run
    return None


def find_reason_not_to_build(model: Run, history: RunHistory) -> str | None:
    """Return why a model must not be built now, if there is a reason."""
    if not model.is_declared_model:
        return history.find_no_rerun_reason(model)
    # Without a time of its own, every earlier writer would look like a later attempt.
    for writer in history.list_writers(model.outputs[0]):
        if writer.state == "running":
            return f"{writer.id} is running, and may be building {model.job}."
        if writer.traits.runs_models and writer.job == model.job:
            return f"dbt has run {model.job} since, as {writer.id}."
    return None
