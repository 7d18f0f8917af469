"""Finds a DAG that gets no run because it is paused, or is no longer in its file."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from copilot.evidence.citations import cite
from copilot.evidence.scheduling import SchedulerState
from copilot.triage.scope.pipelines import is_retired
from copilot.triage.waiting.missed_runs import (
    build_dag_situation,
    cite_schedule,
    find_missed_trigger,
    list_missed_times,
)
from copilot.triage.waiting.wait import Wait, WaitScope
from tools.records import format_time
from tools.records.scheduling import DueRuns, PipelineRun, Schedule


def find_switched_off(scheduler: SchedulerState, scope: WaitScope) -> Iterator[Wait]:
    """Yield a wait for each DAG that is paused or removed, if that holds anything up."""
    for schedule in _list_schedules(scheduler, scope):
        if schedule.has_import_errors or not (schedule.is_paused or schedule.is_stale):
            continue
        missed = list_missed_times(schedule, scheduler, scope.now)
        held_runs = scheduler.list_unfinished_dag_runs(schedule.pipeline)
        is_recent = not is_retired(schedule, scheduler, scope.now)
        is_singled_out = schedule.pipeline in scope.singled_out
        holds_up_work = missed or held_runs or find_missed_trigger(schedule, scheduler)
        if not is_singled_out and not (is_recent and holds_up_work):
            continue
        if schedule.is_stale:
            yield _explain_removal(schedule, scheduler)
        else:
            yield _explain_pause(schedule, scheduler, scope, missed=missed, held_runs=held_runs)


def _list_schedules(scheduler: SchedulerState, scope: WaitScope) -> list[Schedule]:
    """Return the DAGs in scope. For a question about certain runs, only if one is unfinished."""
    schedules = []
    for schedule in filter(None, map(scheduler.schedules.get, scope.pipelines)):
        unfinished_ids = {run.id for run in scheduler.list_unfinished_dag_runs(schedule.pipeline)}
        if scope.dag_runs is None or unfinished_ids & scope.dag_runs:
            schedules.append(schedule)
    return schedules


def _explain_pause(
    schedule: Schedule,
    scheduler: SchedulerState,
    scope: WaitScope,
    *,
    missed: Sequence[datetime],
    held_runs: Sequence[PipelineRun],
) -> Wait:
    effect = "so it will start no runs"
    evidence = cite_schedule(schedule, "The DAG is paused", scheduler)
    trigger = find_missed_trigger(schedule, scheduler)
    if trigger:
        effect = f"and has missed the update of its assets at {format_time(trigger.time)}"
        evidence.append(cite(trigger, "It has not run for this update"))
    elif missed:
        effect = f"and has missed {len(missed)} run(s) since {format_time(missed[0])}"
    elif held_runs:
        effect = f"so its run {held_runs[0].name} cannot go on"
    advice = ["Find out who paused it and why (Airflow's audit log says), before you unpause it."]
    if _has_paused_itself(schedule, scheduler):
        effect += f"; Airflow pauses it after {schedule.max_failed_runs} failed runs in a row"
        advice = ["Fix the failure first, or Airflow will pause it again."]
    due_runs = DueRuns(
        schedule=schedule,
        times=_list_times_to_catch_up(schedule, scope.now),
        unfinished=len(held_runs),
    )
    return Wait(
        cause="paused",
        subject=schedule.pipeline,
        summary=f"{schedule.name} is paused, {effect}.",
        evidence=evidence,
        advice=advice,
        situation=build_dag_situation(due_runs),
    )


def _list_times_to_catch_up(schedule: Schedule, now: datetime) -> tuple[datetime, ...] | None:
    """Return the times that are due, by Airflow's own next run, or None if they are not known."""
    if schedule.next_due is None or schedule.next_due > now:
        return ()
    times = schedule.list_due_times(schedule.next_due, now)
    return None if times is None else tuple(times)


def _has_paused_itself(schedule: Schedule, scheduler: SchedulerState) -> bool:
    limit = schedule.max_failed_runs
    states = [dag_run.state for dag_run in scheduler.list_dag_runs(schedule.pipeline)]
    return bool(limit) and states[-limit:] == ["failed"] * limit


def _explain_removal(schedule: Schedule, scheduler: SchedulerState) -> Wait:
    processor = scheduler.find_health("dag_processor")
    evidence = cite_schedule(schedule, "The DAG is stale", scheduler)
    if processor and not processor.is_healthy:
        return Wait(
            cause="scheduler_down",
            subject=schedule.pipeline,
            summary=f"{schedule.name} has gone stale, because Airflow's DAG processor is down.",
            evidence=[cite(processor, "The DAG processor is not healthy"), *evidence],
            advice=["Restart the DAG processor, and read its last lines."],
        )
    file = schedule.file or "its file"
    return Wait(
        cause="paused",
        subject=schedule.pipeline,
        summary=f"{schedule.name} is disabled: Airflow no longer finds it in {file}.",
        evidence=evidence,
        advice=[f"Check whether {file} was deleted, moved or ignored, or the DAG was renamed."],
    )
