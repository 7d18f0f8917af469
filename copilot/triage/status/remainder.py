"""Lets the detectors check what the problems that were found so far do not explain."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from copilot.evidence.run_identity import get_task_name
from copilot.triage.detectors.context import DetectionContext, HealthContext
from copilot.triage.status.problems import OpenProblem
from copilot.triage.status.waits import stops_everything
from tools.records import Run


class RemainderContext(DetectionContext):
    """An environment without the jobs and tables of its known problems."""

    def __init__(self, whole: DetectionContext, problems: Sequence[OpenProblem]) -> None:
        self._problems = [problem for problem in problems if problem.is_current]
        records = [run for problem in self._problems for run in problem.records]
        self._run_ids = {run.id for run in records}
        self._jobs = {(run.pipeline, get_task_name(run)) for run in records}
        self._idle_pipelines = {name for problem in problems for name in problem.idle_pipelines}
        if any(map(stops_everything, problems)):
            scheduled = [run.pipeline for run in whole.runs if run.traits.is_orchestrator]
            self._idle_pipelines.update(filter(None, scheduled))
        runs = [run for run in whole.runs if not self._is_explained(run)]
        self._explained_runs = [run for run in whole.runs if self._is_explained(run)]
        self._has_explained_failure = bool(whole.failures)
        pipelines = [name for name in whole.subject.pipelines if name not in self._idle_pipelines]
        subject = replace(whole.subject, runs=runs, pipelines=pipelines)
        super().__init__(subject, whole.inventory, whole.tool_client)

    def _is_explained(self, run: Run) -> bool:
        if run.id in self._run_ids or run.broke:
            return True
        if run.state == "running":
            # A job that has failed can be hung in its next run too.
            return False
        job = (run.pipeline, get_task_name(run))
        return job in self._jobs or run.pipeline in self._idle_pipelines

    @cached_property
    def runs(self) -> list[Run]:
        """The runs that no problem explains. A blocked task follows from a failure."""
        runs = super().runs
        if self._has_explained_failure:
            runs = [run for run in runs if run.state != "blocked"]
        return [run for run in runs if not self._is_explained(run)]

    @cached_property
    def failures(self) -> list[Run]:
        """No runs, because every failure has been listed."""
        return []

    @cached_property
    def failures_elsewhere(self) -> list[Run]:
        """No runs, for the same reason."""
        return []

    async def _read_health(self) -> HealthContext:
        health = await super()._read_health()
        tables = [table for problem in self._problems for table in problem.explained_tables]
        idle_runs = [run for run in self._explained_runs if run.pipeline in self._idle_pipelines]
        tables += [table for run in idle_runs for table in run.outputs]
        explained = set(health.lineage.traverse(tables, "downstream"))
        return replace(
            health,
            runs=[run for run in health.runs if not self._is_explained(run)],
            asked_tables=[table for table in health.asked_tables if table not in explained],
            table_states=[state for state in health.table_states if state.name not in explained],
            has_failures=True,
        )

    def _list_asked_tables(self, runs: list[Run]) -> list[str]:
        # What a failed job reads can be stale for a reason of its own.
        inputs = [table for run in self._explained_runs if run.broke for table in run.inputs]
        return list(dict.fromkeys([*super()._list_asked_tables(runs), *inputs]))
