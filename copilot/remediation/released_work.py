"""Finds an incident's work that has not ended, although triage now finds nothing wrong.

Triage calls a pipeline healthy while a run is in progress and on time. That is no recovery yet.
"""

from collections.abc import Iterator

from copilot.domain.report import Report
from copilot.evidence.client import ToolClient
from copilot.evidence.run_history import RunHistory
from copilot.evidence.scheduling import SchedulerState, fetch_schedulers
from copilot.triage.scope.inventory import build_inventory
from copilot.triage.scope.pipelines import is_named
from copilot.triage.waiting.missed_runs import find_missed_trigger
from tools.records import format_time
from tools.scope import Scope


async def describe_unfinished_work(
    report: Report, scope: Scope, tool_client: ToolClient
) -> str | None:
    """Return what has yet to start or to end, or None if all of the incident's work has ended."""
    inventory = await build_inventory(scope, tool_client)
    history = inventory.history
    schedulers = await fetch_schedulers(
        inventory.scope, history.runs, tool_client, explain_waits=True
    )
    descriptions = list(_describe_own_run(report, history, schedulers))
    if report.kind == "delay" and report.run is None:
        for scheduler in schedulers:
            for pipeline in _list_held_pipelines(report, scheduler):
                descriptions += _describe_pipeline(pipeline, report, scheduler)
    return next(iter(descriptions), None)


def _describe_own_run(
    report: Report, history: RunHistory, schedulers: list[SchedulerState]
) -> Iterator[str]:
    """Yield the incident's run, its retries and its DAG run, if they have not ended."""
    run = history.find_by_id(report.run)
    dag_run_id = (report.run or "").rpartition("/")[0]
    if run:
        # A job that takes no day is retried by every later run, so one success is enough.
        retries = history.list_retries(run) if run.broke else []
        if not any(retry.state == "succeeded" for retry in retries):
            for attempt in [run, *retries]:
                if attempt.state == "running" or attempt.will_retry:
                    yield f"{attempt.id} has not ended"
        dag_run_id = (history.find_parent_task(run) or run).parent_run or ""
    for scheduler in schedulers:
        dag_run = scheduler.dag_runs.get(dag_run_id)
        if dag_run and dag_run.state in ("queued", "running"):
            yield f"{dag_run.id} is still {dag_run.state}"


def _list_held_pipelines(report: Report, scheduler: SchedulerState) -> list[str]:
    """Return the pipelines that were waiting. A stopped scheduler holds up every active one."""
    paused = {name for name, schedule in scheduler.schedules.items() if schedule.is_paused}
    known = [*scheduler.schedules, *(task.pipeline for task in scheduler.tasks if task.pipeline)]
    active = [name for name in dict.fromkeys(known) if name not in paused]
    if report.job in active:
        return [report.job]
    with_job = {task.pipeline for task in scheduler.tasks if task.job == report.job}
    if with_job:
        return [name for name in active if name in with_job]
    named = [name for name in active if is_named(name, report.question_scope)]
    return active if report.cause == "scheduler_down" and not named else named


def _describe_pipeline(pipeline: str, report: Report, scheduler: SchedulerState) -> Iterator[str]:
    """Yield the work that the pipeline owes. Once it has run, its newer runs do not count."""
    dag_runs = scheduler.list_dag_runs(pipeline)
    has_run_since = any(
        dag_run.state == "succeeded" and dag_run.ended and dag_run.ended > report.created
        for dag_run in dag_runs
    )
    for dag_run in dag_runs:
        was_due = dag_run.began is None or dag_run.began <= report.created
        if dag_run.state in ("queued", "running") and (was_due or not has_run_since):
            yield f"{dag_run.id} is still {dag_run.state}"
    if has_run_since:
        return
    schedule = scheduler.schedules.get(pipeline)
    trigger = find_missed_trigger(schedule, scheduler) if schedule else None
    if trigger:
        yield f"{pipeline} has not run for the update of its assets at {format_time(trigger.time)}"
    if not dag_runs:
        # Without Airflow's REST API, only its tasks are known.
        for task in scheduler.list_tasks(pipeline):
            if task.state == "running":
                yield f"{task.id} has not ended"
