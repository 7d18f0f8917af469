"""Joins the Airflow replies in exported files to each other.

Some replies do not say what they are about, so their files' names and their contents decide.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import TypeVar

from tools.names import slugify
from tools.records import Log, Run, time_sort_key
from tools.records.scheduling import (
    AnySchedulingFact,
    ComponentHealth,
    Hold,
    PipelineRun,
    Pool,
    Schedule,
    TaskDefinition,
    UnstartedTask,
)
from tools.sources.parsers import airflow
from tools.sources.parsers.cloud_logging import LogEntry
from tools.sources.parsers.run_inputs import with_conf
from tools.sources.parsers.scheduler_log import SUSTAINED, parse_hold

_TASKS_NOT_GIVEN = "The DAG run failed. Its task instances are not among the files."
_SCHEDULER_LOG = "airflow-scheduler"
_Task = Run | UnstartedTask
_FactT = TypeVar("_FactT", bound=AnySchedulingFact)


class SchedulingIndex:
    """The scheduling facts of exported files. Of two about the same thing, the newer is kept."""

    def __init__(self) -> None:
        self._facts: dict[tuple[object, ...], AnySchedulingFact] = {}
        self._logged_holds: dict[str, tuple[Hold, list[datetime]]] = {}
        """Each reason that the scheduler has logged, with the times at which it did."""
        self._last_logged: datetime | None = None

    @property
    def facts(self) -> list[AnySchedulingFact]:
        """Every fact."""
        return [*self._facts.values(), *self._list_sustained_holds()]

    def add_log_entry(self, entry: LogEntry) -> None:
        """Note the limit that an entry names, if it is the scheduler's."""
        if entry.time is None or not entry.log.id.startswith(_SCHEDULER_LOG):
            return
        self._last_logged = max(entry.time, self._last_logged or entry.time)
        hold = parse_hold(entry.message, entry.where)
        if hold:
            _, times = self._logged_holds.setdefault(hold.reason, (hold, []))
            times.append(entry.time)

    def _list_sustained_holds(self) -> Iterator[Hold]:
        """Yield the limits that were logged without a break for a while, up to the log's end."""
        end = self._last_logged
        if end is None:
            return
        for hold, times in self._logged_holds.values():
            since = end
            for time in sorted(times, reverse=True):
                if since - time >= SUSTAINED:
                    break
                since = time
            if max(times) - since >= SUSTAINED:
                yield hold.model_copy(update={"since": since})

    def add(self, fact: AnySchedulingFact) -> None:
        """Keep a fact, unless a newer one about the same thing is known."""
        key = (fact.kind, fact.site, _identify(fact))
        known = self._facts.get(key, fact)
        older, newer = sorted((known, fact), key=lambda version: time_sort_key(version.last_event))
        if isinstance(older, Schedule) and isinstance(newer, Schedule):
            newer = newer.with_details_of(older)
        self._facts[key] = newer

    def settle(self, runs: Collection[Run], logs: Iterable[Log]) -> list[Run]:
        """Link the facts to the runs, and return the runs with what the facts add to them."""
        if not self._facts:
            return list(runs)
        started_ids = {run.id for run in runs}
        self._facts = {
            key: fact
            for key, fact in self._facts.items()
            if not (isinstance(fact, UnstartedTask) and fact.id in started_ids)
        }
        tasks: list[_Task] = [run for run in runs if run.traits.is_orchestrator]
        tasks += self._select(UnstartedTask)
        self._link_definitions(tasks)
        self._link_holds(tasks)
        return [*self._complete_tasks(runs), *self._list_whole_runs(runs, logs)]

    def _select(self, kind: type[_FactT]) -> list[_FactT]:
        return [fact for fact in self._facts.values() if isinstance(fact, kind)]

    def _link_definitions(self, tasks: Sequence[_Task]) -> None:
        """Give each file of definitions to the DAG that has those tasks."""
        jobs_by_file = defaultdict(set)
        for definition in self._select(TaskDefinition):
            jobs_by_file[definition.where].add(definition.job)
        pipelines = {}
        for where, jobs in jobs_by_file.items():
            fitting = [task for task in tasks if task.job in jobs]
            names = {task.pipeline for task in _prefer_named(fitting, where)}
            pipelines[where] = names.pop() if len(names) == 1 else None
        for key, fact in self._facts.items():
            if isinstance(fact, TaskDefinition) and not fact.pipeline:
                self._facts[key] = fact.model_copy(update={"pipeline": pipelines[fact.where]})

    def _link_holds(self, tasks: Sequence[_Task]) -> None:
        """Give each file of unmet dependencies to the oldest waiting task that it can be about."""
        # Airflow lists dependencies only for a task that has no state or is scheduled.
        waiting = [task for task in tasks if not isinstance(task, Run) or _may_be_held(task)]
        waiting.sort(key=lambda task: (task.parent_run or "", not isinstance(task, Run)))
        for key, hold in self._facts.items():
            if not isinstance(hold, Hold) or hold.task or hold.pipeline:
                continue
            candidates = _prefer_named(waiting, hold.where)
            if hold.constraint == "past":
                candidates = _prefer_tasks_that_failed_before(candidates, tasks)
            if candidates:
                link = {"task": candidates[0].id, "pipeline": candidates[0].pipeline}
                self._facts[key] = hold.model_copy(update=link)

    def _complete_tasks(self, runs: Iterable[Run]) -> Iterator[Run]:
        """Yield the runs, with their DAG runs' due times and `conf`, and their upstream tasks."""
        due_times = {dag_run.id: dag_run.due for dag_run in self._select(PipelineRun)}
        confs = {dag_run.id: dag_run.conf for dag_run in self._select(PipelineRun)}
        upstream = {
            (task.pipeline, task.job): task.upstream for task in self._select(TaskDefinition)
        }
        for run in runs:
            if not run.traits.is_orchestrator:
                yield run
                continue
            job = slugify(run.spec.get("task_id") or run.job)
            yield with_conf(run, confs.get(run.parent_run or "", ())).model_copy(
                update={
                    "due": run.due or due_times.get(run.parent_run or ""),
                    "upstream": run.upstream or upstream.get((run.pipeline, job), ()),
                }
            )

    def _list_whole_runs(self, runs: Collection[Run], logs: Iterable[Log]) -> Iterator[Run]:
        """Yield a run for each DAG run whose outcome no task and no log shows."""
        tasks = [run for run in runs if run.traits.is_orchestrator]
        task_logs = [log for log in logs if log.pipeline]
        described_pipelines = {task.pipeline for task in tasks}
        described_pipelines |= {log.pipeline for log in task_logs}
        with_tasks = {task.parent_run for task in tasks}
        with_failures = {task.parent_run for task in tasks if task.broke}
        logged = {(log.pipeline, (log.parent_run or "").rpartition("/")[2]) for log in task_logs}
        for dag_run in self._select(PipelineRun):
            if dag_run.state == "failed":
                is_logged = (dag_run.pipeline, dag_run.name) in logged
                if dag_run.id in with_tasks and dag_run.id not in with_failures:
                    yield _build_whole_run(dag_run, airflow.NO_FAILED_TASK_MESSAGE)
                elif dag_run.id not in with_tasks and not is_logged:
                    yield _build_whole_run(dag_run, _TASKS_NOT_GIVEN)
            elif dag_run.pipeline not in described_pipelines and dag_run.state != "queued":
                yield _build_whole_run(dag_run)


def _identify(fact: AnySchedulingFact) -> object:
    """Return what the fact is about, among the facts of its kind."""
    match fact:
        case Schedule() | Pool():
            return fact.name
        case PipelineRun() | UnstartedTask():
            return fact.id
        case ComponentHealth():
            return fact.component
        case _:
            return fact


def _may_be_held(task: Run) -> bool:
    return task.native_state in ("scheduled", "none")


def _prefer_named(tasks: Sequence[_Task], where: str) -> Sequence[_Task]:
    """Return the tasks that a file's path fits best, by their DAG, DAG run and own name."""
    path = f"_{slugify(where)}_"

    def score(task: _Task) -> int:
        return sum(len(part) for part in task.id.split("/") if f"_{slugify(part)}_" in path)

    best = max(map(score, tasks), default=0)
    return [task for task in tasks if score(task) == best]


def _prefer_tasks_that_failed_before(
    candidates: Sequence[_Task], tasks: Sequence[_Task]
) -> Sequence[_Task]:
    unsuccessful = {
        (task.pipeline, task.job) for task in tasks if isinstance(task, Run) and task.broke
    }
    return [task for task in candidates if (task.pipeline, task.job) in unsuccessful] or candidates


def _build_whole_run(dag_run: PipelineRun, error: str = "") -> Run:
    return Run(
        where=dag_run.where,
        id=f"{dag_run.id}/{airflow.WHOLE_RUN_TASK_ID}",
        system="airflow",
        job=dag_run.pipeline,
        pipeline=dag_run.pipeline,
        state="running" if dag_run.state == "queued" else dag_run.state,
        due=dag_run.due,
        logical=dag_run.logical,
        started=dag_run.started,
        ended=dag_run.ended,
        error=error,
    )
