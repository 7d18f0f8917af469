"""Finds the runs of the dbt models that build some tables."""

import asyncio
from collections.abc import Sequence

from copilot.evidence.client import ToolClient
from copilot.evidence.run_history import RunHistory
from tools.actions.dbt import read_model_name
from tools.records import Run


async def fetch_model_runs(
    tables: Sequence[str], history: RunHistory, tool_client: ToolClient
) -> list[Run]:
    """Return the newest run of each table's model, in full. Other tables are left out."""
    runs = await asyncio.gather(
        *(_fetch_model_run(history.list_writers(table), tool_client) for table in tables)
    )
    return list(filter(None, runs))


async def _fetch_model_run(writers: Sequence[Run], tool_client: ToolClient) -> Run | None:
    """Return the newest run of the table's model. Its tests are listed as writers too."""
    for writer in writers:
        if not writer.traits.runs_models:
            continue
        for run in await tool_client.fetch(Run, "describe_run", run=writer.id):
            if read_model_name(run):
                return run
    return None
