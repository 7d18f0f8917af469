"""Holds what each scheduler says about its pipelines, pools and health."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cached_property
from typing import TypeVar

from copilot.evidence.client import ToolClient
from tools.records import Run, time_sort_key
from tools.records.scheduling import (
    Component,
    ComponentHealth,
    Hold,
    PipelineRun,
    Pool,
    Schedule,
    SchedulingFact,
)
from tools.scope import Scope

_FactT = TypeVar("_FactT", bound=SchedulingFact)


class SchedulerState:
    """One scheduler's facts, with the tasks that it runs."""

    def __init__(self, facts: Sequence[SchedulingFact], tasks: Iterable[Run]) -> None:
        self.facts = facts
        self.tasks = list({task.native_id: task for task in tasks}.values())
        # A later fact about the same thing is the more detailed one.
        self.schedules = {schedule.pipeline: schedule for schedule in self.select(Schedule)}
        self.pools = {pool.name: pool for pool in self.select(Pool)}
        self.dag_runs = {dag_run.id: dag_run for dag_run in self.select(PipelineRun)}
        self._tasks_by_pipeline = defaultdict(list)
        for task in self.tasks:
            self._tasks_by_pipeline[task.pipeline].append(task)
        self._dag_runs_by_pipeline = defaultdict(list)
        for dag_run in sorted(self.dag_runs.values(), key=lambda run: time_sort_key(run.began)):
            self._dag_runs_by_pipeline[dag_run.pipeline].append(dag_run)

    def select(self, kind: type[_FactT], pipeline: str | None = None) -> list[_FactT]:
        """Return the facts of one kind, for one pipeline or for all."""
        facts = [fact for fact in self.facts if isinstance(fact, kind)]
        return [fact for fact in facts if pipeline in (None, fact.pipeline)]

    def find_health(self, component: Component) -> ComponentHealth | None:
        """Return a component's health, if it is known."""
        reports = [fact for fact in self.select(ComponentHealth) if fact.component == component]
        return reports[-1] if reports else None

    def list_holds(self, task_id: str) -> list[Hold]:
        """Return the scheduler's reasons for not starting a task."""
        return [hold for hold in self.select(Hold) if hold.task == task_id]

    def list_tasks(self, pipeline: str | None) -> list[Run]:
        """Return the pipeline's tasks, from all of its DAG runs."""
        return self._tasks_by_pipeline.get(pipeline, [])

    def list_dag_runs(self, pipeline: str, state: str | None = None) -> list[PipelineRun]:
        """Return the pipeline's DAG runs in one state or in all, oldest first."""
        dag_runs = self._dag_runs_by_pipeline.get(pipeline, [])
        return [dag_run for dag_run in dag_runs if state in (None, dag_run.state)]

    def list_unfinished_dag_runs(self, pipeline: str) -> list[PipelineRun]:
        """Return the pipeline's DAG runs that are queued or running, oldest first."""
        return [run for run in self.list_dag_runs(pipeline) if run.state in ("queued", "running")]

    def find_last_run_time(self, pipeline: str) -> datetime | None:
        """Return when the pipeline's newest known run was meant to start."""
        times = [dag_run.began for dag_run in self.list_dag_runs(pipeline)]
        tasks = [task for task in self.list_tasks(pipeline) if task.parent_run not in self.dag_runs]
        times += [task.due or task.started for task in tasks]
        return max(filter(None, times), default=None)

    @cached_property
    def last_activity(self) -> datetime | None:
        """When the scheduler last started anything."""
        times = [dag_run.started for dag_run in self.dag_runs.values()]
        times += [task.queued or task.started for task in self.tasks]
        return max(filter(None, times), default=None)


async def fetch_schedulers(
    scope: Scope, runs: Sequence[Run], tool_client: ToolClient, *, explain_waits: bool
) -> list[SchedulerState]:
    """Return the state of each scheduler that has facts or tasks."""
    result = await tool_client.call(
        "scheduler_status", {"about": scope, "explain_waits": explain_waits}
    )
    facts = result.select(SchedulingFact)
    # The runs that were listed come last, because they replace those that hold a pool's slots.
    tasks = [run for run in [*result.select(Run), *runs] if run.traits.is_orchestrator]
    sites = dict.fromkeys([*(fact.site for fact in facts), *(task.site for task in tasks)])
    return [
        SchedulerState(
            [fact for fact in facts if fact.site == site],
            [task for task in tasks if task.site == site],
        )
        for site in sites
    ]
