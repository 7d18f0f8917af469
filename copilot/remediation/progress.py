"""Decides whether an incident is over: its run succeeded, and its tables hold plausible data."""

import asyncio
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from copilot.domain.report import Recovery
from copilot.evidence.client import ToolClient
from copilot.evidence.lineage import fetch_lineage
from copilot.evidence.run_history import RunHistory, get_end_time, get_start_time
from copilot.evidence.table_history import TableState
from copilot.ledger.rows import ProposalRecord
from copilot.remediation.expiry import PROPOSAL_LIFETIME
from copilot.remediation.planned_jobs import find_linked_task
from copilot.remediation.rebuilding_runs import describe_rebuilding_run
from copilot.remediation.table_checks import check_rows, check_rows_and_duplicates
from copilot.remediation.value_checks import confirm_values, list_wrongly_built_tables
from copilot.remediation.writes import WritePlanner
from copilot.triage.scope.inventory import fetch_run_history
from copilot.workspace.workspace import WorkspaceConnection
from tools.actions.airflow.task_action import fetch_dag_run
from tools.actions.base import EvidenceUnavailableError
from tools.actions.plan import PlannedWrite, Situation, VerificationCheck
from tools.names import shorten_table_name
from tools.records import Run

_MAX_TABLES = 60


class _TableChecks(NamedTuple):
    """The tables that an incident affects, and how they stand now."""

    affected: list[str]
    written: list[str]
    """The tables that the incident's fixes wrote."""
    checks_by_table: dict[str, VerificationCheck]
    """A check of each table that has rows to count."""


async def assess_recovery(
    situation: Situation,
    steps: Sequence[ProposalRecord],
    impact: Sequence[str],
    connection: WorkspaceConnection,
) -> Recovery:
    """Return whether one run has recovered, with the checks that say so and what is left to do.

    `steps` are the fixes that have run for it. There are none if someone else has fixed it.
    """
    tool_client = connection.tool_client
    history = await fetch_run_history(situation, tool_client)
    planner = WritePlanner(situation, history, tool_client)
    dag_check, (affected, written, checks_by_table) = await asyncio.gather(
        _check_dag_run(situation, history, tool_client), _check_tables(planner, steps, impact)
    )
    needs_no_table = not affected and situation.run.writes_no_table

    checks = []
    run_check = dag_check or _find_missing_success(situation.run, steps, history)
    if run_check:
        checks.append(run_check)
    checks.extend(checks_by_table.values())
    if len(affected) > _MAX_TABLES:
        text = f"Only {_MAX_TABLES} of {len(affected)} tables were checked"
        checks.append(VerificationCheck(passed=None, text=text))

    to_do = [
        *_list_dag_work(dag_check),
        *([] if needs_no_table else _list_table_work(affected[:_MAX_TABLES], checks_by_table)),
        *_list_work_left_by_steps(steps),
    ]
    is_recovered = all(check.passed for check in checks)
    recovery = Recovery(
        state="recovered" if is_recovered else "unfinished",
        steps=tuple(step.proposal.action for step in steps),
        checks=tuple(checks),
        to_do=tuple(dict.fromkeys(to_do)),
    )
    if is_recovered:
        writes = await asyncio.gather(*map(planner.plan_write, checks_by_table))
        days = {write.day for write in writes if write.day}
        return await confirm_values(recovery, list(checks_by_table), days, tool_client)
    stale = [table for table, check in checks_by_table.items() if not check.passed]
    is_job_done = run_check is None or run_check.passed
    if not steps or not stale or not is_job_done or set(stale).intersection(written):
        return recovery
    rebuilding = await describe_rebuilding_run(situation, stale, history, tool_client)
    return _wait_for_rebuild(recovery, rebuilding, stale, steps) if rebuilding else recovery


async def list_stale_writes(
    steps: Sequence[ProposalRecord], impact: Sequence[str], tool_client: ToolClient
) -> list[PlannedWrite]:
    """Return the partitions downstream that lack the data that one run's fixes have written."""
    situation = steps[0].situation
    planner = WritePlanner(situation, await fetch_run_history(situation, tool_client), tool_client)
    _, written, checks_by_table = await _check_tables(planner, steps, impact)
    stale = [table for table, check in checks_by_table.items() if check.passed is False]
    if not stale:
        # A join to a table that lacked its day gives a full day of nulls.
        writes = await asyncio.gather(*map(planner.plan_write, checks_by_table))
        days = {write.day for write in writes if write.day}
        stale = await list_wrongly_built_tables(list(checks_by_table), days, tool_client)
    if set(stale).intersection(written):
        # A rebuild would start from a table that is still wrong.
        return []
    return await asyncio.gather(*map(planner.plan_write, stale))


async def _check_tables(
    planner: WritePlanner, steps: Sequence[ProposalRecord], impact: Sequence[str]
) -> _TableChecks:
    """Check the run's tables, and those that are built from them."""
    run = planner.situation.run
    written = await _list_written_tables(steps, planner)
    # A script's settings, or the task's retry, may be all that says what the failed job writes.
    linked_task = find_linked_task(run, planner.history)
    outputs = [*run.outputs, *written] or (linked_task.outputs if linked_task else ())
    lineage = await fetch_lineage(planner.tool_client, downstream_of=outputs)
    affected = list(dict.fromkeys([*impact, *lineage.list_impacted_tables(outputs), *written]))
    tables = affected[:_MAX_TABLES]
    fixed_at = _find_fix_time(steps[0], planner.history) if steps else get_end_time(run)
    checks = await asyncio.gather(
        *(_check_table(table, planner, fixed_at, is_written=table in written) for table in tables)
    )
    checks_by_table = {table: check for table, check in zip(tables, checks, strict=True) if check}
    return _TableChecks(affected, written, checks_by_table)


def _wait_for_rebuild(
    recovery: Recovery, rebuilding: str, stale: Sequence[str], steps: Sequence[ProposalRecord]
) -> Recovery:
    """Return the recovery as a wait, since a second rebuild would race the one under way."""
    wait = (
        f"{rebuilding}, and should rebuild {_join_table_names(stale)}. "
        f"When it has ended, run: sre-copilot resume {steps[0].incident}"
    )
    to_do = tuple(dict.fromkeys([wait, *_list_work_left_by_steps(steps)]))
    return recovery.model_copy(update={"state": "waiting", "to_do": to_do})


async def _list_written_tables(steps: Sequence[ProposalRecord], planner: WritePlanner) -> list[str]:
    """Return the full names of the tables that the steps wrote. Settings may shorten a name."""
    names: list[str] = []
    for step in steps:
        names.extend(step.proposal.writes)
    states = await asyncio.gather(*map(planner.read_table, names))
    return [state.table.name if state.table else state.name for state in states]


async def _check_dag_run(
    situation: Situation, history: RunHistory, tool_client: ToolClient
) -> VerificationCheck | None:
    """Check that the task's DAG run has succeeded. Return None if there is no Airflow task."""
    task = situation.task
    if task is None:
        return None
    if "server" not in task.spec:
        return _check_logged_task(task, history)
    try:
        dag_run, current_tasks = await fetch_dag_run(task, tool_client)
    except EvidenceUnavailableError as error:
        text = f"{task.id} could not be read. {error}"
        return VerificationCheck(passed=None, text=text.rstrip("."))
    if dag_run is None:
        return VerificationCheck(passed=False, text=f"{task.parent_run} is gone")
    if dag_run.state == "succeeded":
        # Airflow judges a run by its last tasks, and one that cleans up may run after a failure.
        for affected in (task, *situation.blocked_runs):
            current = current_tasks.get(affected.native_id)
            if current and current.broke:
                text = f"{task.parent_run} is green, but {current.job} has failed"
                return VerificationCheck(passed=False, text=text)
        return VerificationCheck(passed=True, text=f"{task.parent_run} is green")
    return VerificationCheck(passed=False, text=f"{task.parent_run} is {dag_run.state}")


def _check_logged_task(task: Run, history: RunHistory) -> VerificationCheck:
    """Check a task that is known only from logs. They may be behind, so the check never fails."""
    latest = history.find_by_id(task.id) or task
    passed = True if latest.state == "succeeded" else None
    return VerificationCheck(passed=passed, text=f"{latest.id} was last logged as {latest.state}")


def _find_missing_success(
    run: Run, steps: Sequence[ProposalRecord], history: RunHistory
) -> VerificationCheck | None:
    """Return a failed check, unless the last step was verified or a retry has succeeded."""
    is_verified = steps and steps[-1].proposal.state == "verified"
    if is_verified or history.find_successful_retry(run):
        return None
    return VerificationCheck(passed=False, text=f"No successful rerun of {run.job} was found")


async def _check_table(
    table: str, planner: WritePlanner, fixed_at: datetime, *, is_written: bool
) -> VerificationCheck | None:
    """Check that an affected table holds the run's day. Return None if it has no rows to count.

    `is_written` means that a step wrote the table, and checked then that its rows were new.
    """
    state = await planner.read_table(table)
    write = await planner.plan_write(table)
    if write.rows is None and not state.read_error:
        return None
    modified = state.table.modified if state.table else None
    if not write.partition and modified and modified < get_end_time(planner.situation.run):
        text = f"{shorten_table_name(table)} has not been written since the incident"
        return VerificationCheck(passed=False, text=text)
    if is_written:
        return await check_rows_and_duplicates(planner, write)
    if not write.partition and not state.read_error:
        stale_check = _check_whole_table_was_written(state, fixed_at, planner.situation)
        if stale_check:
            return stale_check
    # Only BigQuery records every write. Elsewhere the time comes from jobs that reported theirs.
    is_in_bigquery = state.table is not None and state.table.system == "bigquery"
    last_write = state.find_last_write_time(write.partition) if is_in_bigquery else None
    if write.rows and last_write and last_write < fixed_at:
        text = f"{shorten_table_name(table)} has not been written since the fix"
        return VerificationCheck(passed=False, text=text)
    return await check_rows(planner, write)


def _check_whole_table_was_written(
    state: TableState, fixed_at: datetime, situation: Situation
) -> VerificationCheck | None:
    """Return a check that does not pass, unless the table was written after the fix.

    A table with no day to count has its old rows whether or not it was rebuilt.
    """
    write_times = [run.ended for run in state.writers if run.state == "succeeded"]
    write_times.append(state.find_last_write_time(None))
    last_write = max(filter(None, write_times), default=None)
    name = shorten_table_name(state.name)
    if last_write and last_write < fixed_at:
        return VerificationCheck(passed=False, text=f"{name} has not been written since the fix")
    # Any later task of the DAG run may write it, and that run has to be green.
    if last_write is None and situation.task is None:
        text = f"{name} has no day to count, and no run is recorded as rebuilding it"
        return VerificationCheck(passed=None, text=text)
    return None


def _find_fix_time(first_step: ProposalRecord, history: RunHistory) -> datetime:
    """Return the earliest time at which the failed run's data can have been put right."""
    proposed_at = first_step.proposal.expires - PROPOSAL_LIFETIME
    retry = history.find_successful_retry(first_step.run)
    return min(proposed_at, get_start_time(retry)) if retry else proposed_at


def _list_dag_work(dag_check: VerificationCheck | None) -> list[str]:
    """Return what a person must still do in Airflow."""
    if dag_check is None or dag_check.passed:
        return []
    return [f"Check the DAG run in Airflow: {dag_check.text}."]


def _list_table_work(
    tables: Sequence[str], checks_by_table: Mapping[str, VerificationCheck]
) -> list[str]:
    """Return what a person must still do about the affected tables."""
    if not checks_by_table:
        return ["No table could be counted, so the data was not checked. Check it yourself."]
    to_do = []
    not_passed = [table for table, check in checks_by_table.items() if not check.passed]
    if not_passed:
        to_do.append(f"Still to rebuild or check, in order: {_join_table_names(not_passed)}.")
    not_counted = [table for table in tables if table not in checks_by_table]
    if not_counted:
        to_do.append(
            "Not checked, as they are views or are in no known warehouse: "
            f"{_join_table_names(not_counted)}."
        )
    return to_do


def _join_table_names(tables: Sequence[str]) -> str:
    return ", ".join(map(shorten_table_name, tables))


def _list_work_left_by_steps(steps: Sequence[ProposalRecord]) -> list[str]:
    """Return what the verified steps have left for a person to do."""
    to_do: list[str] = []
    for step in steps:
        if step.proposal.state == "verified":
            to_do.extend(_find_work_left_by_first_attempt(step.proposal.action, steps))
    return to_do


def _find_work_left_by_first_attempt(action: str, steps: Sequence[ProposalRecord]) -> Sequence[str]:
    """Return the follow-up work of the first attempt at this action that has any.

    Of several attempts, only the first started from the schedule's own settings.
    """
    for step in steps:
        if step.proposal.action == action and step.proposal.afterwards:
            return step.proposal.afterwards
    return ()
