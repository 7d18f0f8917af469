"""Looks at the estate before a fix, to see that it is still needed, and after, to see that it worked."""

import asyncio

from copilot.errors import Refused
from copilot.report import Check
from copilot.toolbox import Toolbox
from copilot.triage.failure import explain_failure
from copilot.triage.history import History, start
from copilot.triage.lineage import trace
from copilot.triage.survey import survey
from copilot.triage.tables import TableState, inspect
from tools.actions.base import Plan
from tools.names import short
from tools.records import Run

Rows = dict[str, int | None]


class Outdated(Refused):
    """The proposal no longer answers the estate as it is, so it can never run."""


async def _history(toolbox: Toolbox) -> History:
    return (await survey("", toolbox)).history


async def _written(plan: Plan, toolbox: Toolbox, history: History) -> list[TableState]:
    return await asyncio.gather(*(inspect(toolbox, name, history.writers(name)) for name in plan.writes))


def _rows(state: TableState, failed: Run) -> int | None:
    """The rows for the failed run's day, or in the whole table if it has no days. None if they cannot be seen."""
    if state.partitions and failed.partition:
        return state.rows.get(failed.partition, 0)
    return state.table.rows if state.table else None


async def preconditions(plan: Plan, failed: Run, toolbox: Toolbox) -> Rows:
    """Raises `Refused`, or gives the rows that the plan's tables hold now."""
    seen = await survey("", toolbox)
    states = await _written(plan, toolbox, seen.history)
    described = [await toolbox.call("describe_table", {"table": name}) for name in plan.writes]
    if problem := next((gap for result in described for gap in result.gaps), None):
        raise Refused(f"Its tables cannot be checked. {problem}")
    current = next((run for run in seen.history.runs if run.id == failed.id and run.broke), None)
    if current is None:
        raise Refused(f"The failed run, {failed.id}, can no longer be seen. {' '.join(toolbox.gaps())}".strip())
    if reason := (await explain_failure(current, seen, toolbox)).no_rerun:
        raise Outdated(reason)
    if unknown := [state.name for state in states if not state.table and state.name not in failed.outputs]:
        raise Refused(f"Settings say that it writes {', '.join(unknown)}, but there is no such table.")
    return {state.name: _rows(state, failed) for state in states}


async def verify(plan: Plan, failed: Run, toolbox: Toolbox, before: Rows) -> list[Check]:
    history = await _history(toolbox)
    states = await _written(plan, toolbox, history)
    changed = {state.name for state in states if _rows(state, failed) not in (None, before.get(state.name))}
    retry = next(iter(history.retries(failed)), None)
    if retry and retry.state == "running":
        return [Check(passed=None, text=f"{failed.job} has not finished: {retry.headline}")]
    if retry:
        ran = Check(passed=retry.state == "succeeded", text=f"{failed.job} ran again: {retry.headline}")
    elif changed:
        ran = Check(passed=True, text=f"No new run of {failed.job} is recorded, but its data has changed")
    else:
        ran = Check(passed=None, text=f"No new run of {failed.job} is recorded")
    rerun = failed.outputs if retry else ()
    return [ran, *(_holds_data(state, failed, state.name in changed or state.name in rerun) for state in states)]


def _holds_data(state: TableState, failed: Run, is_rewritten: bool) -> Check:
    """Rows that were there all along prove nothing."""
    name, rows = short(state.name), _rows(state, failed)
    writers = (run for run in state.writers if start(run) > start(failed) and run.partition in (failed.partition, None))
    writer = next(writers, None)
    if writer and writer.state != "succeeded":
        return Check(passed=False if writer.broke else None, text=f"The job that writes {name}: {writer.headline}")
    if rows is None:
        return Check(passed=None, text=f"{name} could not be read")
    holds = f"{name} has {rows:,} rows" + (f" for {failed.partition}" if state.partitions and failed.partition else "")
    if rows and not (is_rewritten or writer):
        return Check(passed=None, text=f"{holds}, as it had before, and no run is recorded as writing it")
    return Check(passed=rows > 0, text=holds)


async def unfinished_retries(failed: Run, toolbox: Toolbox) -> list[str]:
    return [run.id for run in (await _history(toolbox)).retries(failed) if run.state == "running"]


async def still_behind(failed: Run, toolbox: Toolbox) -> list[str]:
    """Tables downstream that still lack the day, because the fix does not write them."""
    lineage = await trace(toolbox, downstream_of=failed.outputs)
    states = await asyncio.gather(*(inspect(toolbox, name, []) for name in lineage.impact(failed.outputs)))
    return [short(state.name) for state in states if failed.partition and state.lacks(failed.partition)]
