"""Finds what waits on something else: an earlier run, a sensor's condition or an asset."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from statistics import median_low

from copilot.evidence.citations import cite
from copilot.evidence.scheduling import SchedulerState
from copilot.triage.waiting.missed_runs import find_missed_trigger, list_awaited_assets
from copilot.triage.waiting.wait import (
    LONG_WAIT,
    SHORT_WAIT,
    Wait,
    WaitLength,
    WaitScope,
)
from tools.dates import list_intervals
from tools.records import Run, format_time, time_sort_key
from tools.records.scheduling import AssetUpdate, Hold, Schedule, TaskDefinition, UnstartedTask

_SENSOR_FACTOR = 2
_SENSOR_FLOOR = timedelta(minutes=10)
_SENSOR_FLOOR_WITHOUT_HISTORY = timedelta(hours=1)
# The assets of a daily DAG can arrive nearly a day apart.
_LONGEST_ASSET_WAIT = timedelta(days=1)
# A scheduler creates the run within seconds of the last asset's update.
_TRIGGER_DELAY = timedelta(seconds=30)
_MIN_ASSET_INTERVALS = 2
_ASSET_OVERDUE_FACTOR = 1.25
_MIN_ASSET_SILENCE = timedelta(hours=1)


def find_waits_on_past(scheduler: SchedulerState, scope: WaitScope) -> Iterator[Wait]:
    """Yield a wait for each task that `depends_on_past` holds, oldest first."""
    holds = [hold for hold in scheduler.select(Hold) if hold.constraint == "past"]
    for task in sorted(scheduler.select(UnstartedTask), key=lambda task: task.parent_run):
        if scope.covers(task.pipeline, task.parent_run):
            hold = next((hold for hold in holds if hold.task == task.id), None)
            wait = _explain_wait_on_past(task, hold, scheduler, scope)
            if wait:
                yield wait
    yield from _find_holds_without_task(holds, scheduler, scope)


def _find_holds_without_task(
    holds: list[Hold], scheduler: SchedulerState, scope: WaitScope
) -> Iterator[Wait]:
    """Yield a wait for each `depends_on_past` hold whose task is not among the evidence."""
    unstarted_ids = {task.id for task in scheduler.select(UnstartedTask)}
    for hold in holds:
        is_in_scope = hold.pipeline is None or scope.covers(hold.pipeline)
        if hold.task not in unstarted_ids and is_in_scope:
            subject = hold.task or ", ".join(sorted(scope.singled_out)) or "A task"
            yield Wait(
                cause="blocked",
                subject=hold.pipeline or subject,
                summary=f"{subject} is waiting for an earlier run: {hold.reason}",
                evidence=[cite(hold, "Airflow's own reason")],
                advice=["Make the task succeed in the run before. This one then goes on."],
            )


def _explain_wait_on_past(
    task: UnstartedTask, hold: Hold | None, scheduler: SchedulerState, scope: WaitScope
) -> Wait | None:
    dag_run = scheduler.dag_runs.get(task.parent_run)
    if dag_run and dag_run.state != "running":
        return None
    previous = _find_previous_instance(task, scheduler)
    has_failed = previous is not None and (previous.broke or previous.state == "blocked")
    definitions = scheduler.select(TaskDefinition, task.pipeline)
    definition = next((other for other in definitions if other.job == task.job), None)
    if hold is None:
        if not has_failed or (definition and not definition.depends_on_past):
            return None
        if not _is_stalled(task, scheduler, scope, is_declared=definition is not None):
            return None
    elif previous and previous.state == "running" and not scope.asks_about(task.pipeline):
        # Runs that take turns are the purpose of the setting.
        return None

    evidence = [cite(task, "The task has not been scheduled")]
    because = "is waiting on its previous run (depends_on_past)"
    if hold:
        evidence.insert(0, cite(hold, "Airflow's own reason"))
    elif definition:
        evidence.append(cite(definition, "It depends on its previous run"))
    else:
        because = "seems to be waiting on its previous run (depends_on_past)"
    if previous and previous.state != "succeeded":
        state = "failed" if has_failed else "has not finished"
        because += f": {(previous.parent_run or '').partition('/')[2]} {state}"
        evidence.append(cite(previous, f"The previous instance {state}"))
    elif hold:
        because += f": {hold.reason.rstrip('.')}"
    return Wait(
        cause="blocked",
        subject=task.job,
        summary=f"{task.pipeline}.{task.job} {because}.",
        evidence=evidence,
        advice=["Make the task succeed in the run before. This run then goes on by itself."],
        blocker=previous if has_failed else None,
    )


def _find_previous_instance(task: UnstartedTask, scheduler: SchedulerState) -> Run | None:
    """Return the newest instance of the task in an earlier DAG run."""
    tasks = scheduler.list_tasks(task.pipeline)
    instances = [other for other in tasks if other.job == task.job]
    if task.logical:
        instances = [
            other for other in instances if (other.logical or task.logical) <= task.logical
        ]
    return max(instances, key=lambda run: time_sort_key(run.logical or run.started), default=None)


def _is_stalled(
    task: UnstartedTask, scheduler: SchedulerState, scope: WaitScope, *, is_declared: bool
) -> bool:
    """Return whether the task's DAG run has had nothing to do for a while."""
    tasks = scheduler.list_tasks(task.pipeline)
    siblings = [other for other in tasks if other.parent_run == task.parent_run]
    if any(other.is_under_way or other.broke for other in siblings):
        return False
    dag_run = scheduler.dag_runs.get(task.parent_run)
    times = [dag_run.started if dag_run else None, *(other.ended for other in siblings)]
    since = max(filter(None, times), default=None)
    if since is None:
        return is_declared or scope.asks_about(task.pipeline)
    floor = SHORT_WAIT if is_declared else scope.choose_floor(task.pipeline)
    return scope.now - since > floor


def find_waiting_sensors(scheduler: SchedulerState, scope: WaitScope) -> Iterator[Wait]:
    """Yield a wait for each sensor that has waited much longer than it usually does."""
    sensors = [task for task in scheduler.tasks if task.is_sensor and task.state == "running"]
    for sensor in sorted(sensors, key=lambda task: time_sort_key(task.started)):
        if not scope.covers(sensor.pipeline, sensor.parent_run) or sensor.dequeued is None:
            continue
        earlier = _list_earlier_sensor_waits(sensor, scheduler, scope)
        since = _find_sensor_start(sensor, scheduler) or sensor.dequeued
        length = WaitLength(scope.now - since, earlier)
        floor = _SENSOR_FLOOR if earlier else _SENSOR_FLOOR_WITHOUT_HISTORY
        if scope.asks_about(sensor.pipeline):
            floor = SHORT_WAIT
        if length.is_unusual(floor, _SENSOR_FACTOR):
            summary = f"The sensor {sensor.full_name} has been waiting for {length}"
            queued = scheduler.list_dag_runs(sensor.pipeline or "", "queued")
            if queued:
                summary += f", with {len(queued)} run(s) queued behind it by max_active_runs"
            yield Wait(
                cause="blocked",
                subject=sensor.job,
                run=sensor,
                summary=f"{summary}.",
                evidence=[cite(sensor, "The sensor has not finished")],
                advice=["Check what it waits for. The run goes on by itself when that is there."],
            )


def _list_earlier_sensor_waits(
    sensor: Run, scheduler: SchedulerState, scope: WaitScope
) -> list[timedelta]:
    waits = []
    for other in scope.history.list_same_job_runs(sensor):
        if other.system == sensor.system and other.state == "succeeded" and other.ended:
            start = _find_sensor_start(other, scheduler) or other.ended
            waits.append(other.ended - start)
    return waits


def _find_sensor_start(sensor: Run, scheduler: SchedulerState) -> datetime | None:
    """Return when a sensor first checked. Airflow can reset its start each time it is woken."""
    dag_run = scheduler.dag_runs.get(sensor.parent_run or "")
    if sensor.started is None or dag_run is None or dag_run.started is None:
        return sensor.started
    if sensor.native_state == "running" or (sensor.attempt or 1) > 1:
        return sensor.started
    earlier_ends = [
        other.ended
        for other in scheduler.list_tasks(sensor.pipeline)
        if other.parent_run == sensor.parent_run and other.ended and other.ended <= sensor.started
    ]
    return min(sensor.started, max([dag_run.started, *earlier_ends]))


def find_waits_on_assets(scheduler: SchedulerState, scope: WaitScope) -> Iterator[Wait]:
    """Yield a wait for each DAG that only assets start, if it is overdue or is asked about."""
    if scope.dag_runs is not None:
        return
    for pipeline in scope.pipelines:
        schedule = scheduler.schedules.get(pipeline)
        if not schedule or not schedule.waits_for_assets or schedule.is_paused or schedule.is_stale:
            continue
        if scheduler.list_unfinished_dag_runs(pipeline):
            continue
        updates = scheduler.select(AssetUpdate, pipeline)
        trigger = find_missed_trigger(schedule, scheduler)
        if trigger and scope.now - trigger.time > _TRIGGER_DELAY:
            yield _explain_missed_trigger(schedule, trigger)
        elif _is_overdue(schedule, updates, scheduler, scope):
            yield _explain_asset_wait(schedule, updates, scheduler)


def _is_overdue(
    schedule: Schedule, updates: list[AssetUpdate], scheduler: SchedulerState, scope: WaitScope
) -> bool:
    dag_runs = scheduler.list_dag_runs(schedule.pipeline)
    starts = [dag_run.began for dag_run in dag_runs if dag_run.began]
    intervals = list_intervals(starts)
    has_rhythm = len(intervals) >= _MIN_ASSET_INTERVALS
    if scope.asks_about(schedule.pipeline):
        if updates or not starts:
            return True
        usual = median_low(intervals) if intervals else LONG_WAIT
        return scope.now - starts[-1] > usual
    if has_rhythm and (updates or schedule.pipeline in scope.singled_out):
        usual = max(*intervals, _MIN_ASSET_SILENCE)
        return scope.now - starts[-1] > _ASSET_OVERDUE_FACTOR * usual
    if not starts and schedule.pipeline in scope.singled_out:
        return True
    return any(scope.now - update.time > _LONGEST_ASSET_WAIT for update in updates)


def _explain_missed_trigger(schedule: Schedule, trigger: AssetUpdate) -> Wait:
    time = format_time(trigger.time)
    return Wait(
        cause="blocked",
        subject=schedule.pipeline,
        summary=f"{schedule.name} has not run for the update of its assets at {time}.",
        evidence=[
            cite(trigger, "It has not run for this update"),
            cite(schedule, "Only assets start this DAG"),
        ],
        advice=[
            "Airflow 3 drops an update that arrives while the DAG is paused. If it was, trigger "
            "a run in Airflow, or wait for the next update."
        ],
    )


def _explain_asset_wait(
    schedule: Schedule, updates: list[AssetUpdate], scheduler: SchedulerState
) -> Wait:
    awaited = list_awaited_assets(schedule, updates)
    summary = f"{schedule.name} is waiting for an update of "
    summary += f"the asset(s) {', '.join(awaited)}" if awaited else "its assets"
    last_run = scheduler.find_last_run_time(schedule.pipeline)
    if last_run:
        summary += f"; it last ran at {format_time(last_run)}"
    return Wait(
        cause="blocked",
        subject=schedule.pipeline,
        summary=f"{summary}.",
        evidence=[
            cite(schedule, "Only assets start this DAG"),
            *(cite(update, "This asset has arrived") for update in updates),
        ],
        advice=["Ask about the DAG that produces that asset. This one then starts by itself."],
    )
