"""Looks at the estate before a fix, to see that it is still needed, and after, to see that it worked."""

import asyncio

from copilot.report import Check
from copilot.toolbox import Toolbox
from copilot.triage.history import History
from copilot.triage.lineage import trace
from copilot.triage.tables import TableState, inspect
from tools.actions.base import Plan
from tools.names import short
from tools.records import Run
from tools.servers.serving import MAX_ITEMS


async def history_of(toolbox: Toolbox) -> History:
    return History(await toolbox.fetch(Run, "list_runs", limit=MAX_ITEMS))


async def written_tables(plan: Plan, toolbox: Toolbox, history: History) -> list[TableState]:
    return await asyncio.gather(*(inspect(toolbox, name, history.writers(name)) for name in plan.writes))


def rows_of(state: TableState, failed: Run) -> int | None:
    """The rows for the failed run's day, or in the whole table if it has no days. None if they cannot be seen."""
    if state.partitions and (day := state.day_written_by(failed)):
        return state.rows.get(day, 0)
    return state.table.rows if state.table else None


async def verify(plan: Plan, failed: Run, toolbox: Toolbox, before: dict[str, int | None] | None) -> list[Check]:
    """`before` has the tables' rows as the fix began, when they are known."""
    history = await history_of(toolbox)
    states = await written_tables(plan, toolbox, history)
    retry = next(iter(history.retries(failed)), None)
    if retry:
        passed = None if retry.state == "running" else retry.state == "succeeded"
        ran = Check(passed=passed, text=f"{failed.job} ran again: {retry.headline}")
    elif before and any(rows_of(state, failed) not in (None, before[state.name]) for state in states):
        ran = Check(passed=True, text=f"No new run of {failed.job} is recorded, but its data has changed")
    else:
        ran = Check(passed=False if before else None, text=f"No new run of {failed.job} is recorded")
    return [ran, *(_holds_data(state, failed) for state in states)]


def _holds_data(state: TableState, failed: Run) -> Check:
    rows, day = rows_of(state, failed), state.day_written_by(failed) if state.partitions else None
    if rows is None:
        return Check(passed=None, text=f"{short(state.name)} could not be read")
    return Check(passed=rows > 0, text=f"{short(state.name)} has {rows:,} rows" + (f" for {day}" if day else ""))


async def still_behind(failed: Run, toolbox: Toolbox) -> list[str]:
    """Tables downstream that still lack the day, because the fix does not write them."""
    lineage = await trace(toolbox, downstream_of=failed.outputs)
    states = await asyncio.gather(*(inspect(toolbox, name, []) for name in lineage.impact(failed.outputs)))
    return [short(state.name) for state in states if failed.partition and state.lacks(failed.partition)]
