"""Asks an Airflow server what it means to run, and what holds it back.

Its health and its DAGs are always read. The rest is read only where something is waiting.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from tools.names import slugify
from tools.records import Gap, Run, time_sort_key
from tools.records.scheduling import (
    AnySchedulingFact,
    AssetUpdate,
    PipelineRun,
    Schedule,
    TaskDefinition,
    UnstartedTask,
)
from tools.sources.airflow.dag_runs import DagRunSearch
from tools.sources.airflow.outlets import list_assets
from tools.sources.airflow.server import (
    AirflowServer,
    ForbiddenError,
    NotApiReplyError,
    build_route,
)
from tools.sources.airflow.task_instances import build_task_route
from tools.sources.base import Focus, NotFoundError, SourceAnswer, SourceNote
from tools.sources.parsers import airflow
from tools.sources.parsers import airflow_scheduling as parsers
from tools.sources.remote import fan_out, parse_items, run_concurrently

_MAX_DAG_PAGES = 10
_MAX_PAGES = 3
_MAX_DETAILED_DAGS = 4
_MAX_STALLED_RUNS = 3
_MAX_EXPLAINED_TASKS = 3
_RECENT_RUNS = 10
_ACTIVE_TASK_STATES = ["running", "queued", "scheduled", "deferred"]
_FINISHED_TASK_STATES = ("success", "skipped", "failed", "upstream_failed", "removed")

SchedulingAnswer = SourceAnswer[AnySchedulingFact | Run]
_Part = AnySchedulingFact | Run | SourceNote
_Parser = Callable[[dict[str, Any], str], Iterable[AnySchedulingFact | Run]]


class SchedulingReader:
    """Reads the scheduling facts of one server."""

    def __init__(self, server: AirflowServer) -> None:
        self._server = server

    def read(self, focus: Focus, tasks: Sequence[Run], *, explain_waits: bool) -> Iterator[_Part]:
        """Yield the facts. `tasks` are this server's runs, as a search has found them."""
        questions = [self.read_health, self._list_dags]
        if explain_waits:
            questions += [partial(self._list_recent_runs, focus), self._list_active_runs]
        parts = run_concurrently(*questions)
        if not explain_waits:
            yield from parts
            return

        dag_runs = list({part.id: part for part in parts if isinstance(part, PipelineRun)}.values())
        schedules = [part for part in parts if isinstance(part, Schedule)]
        detailed = _choose_dags_to_detail(schedules, dag_runs, focus)
        stalled = _list_stalled_runs(dag_runs, tasks, focus)
        follow_ups: list[Callable[[], SchedulingAnswer]] = [
            *(partial(self.read_dag, schedule.name) for schedule in detailed),
            *(partial(self._explain_stalled_run, dag_run) for dag_run in stalled),
        ]
        scheduled = [task for task in tasks if task.waiting == "scheduled"]
        if scheduled:
            follow_ups += [self._list_pools, self._list_active_tasks]
            follow_ups += [
                partial(self._read_holds, task.spec) for task in scheduled[:_MAX_EXPLAINED_TASKS]
            ]
        yield from parts
        yield from run_concurrently(*follow_ups)

    def read_health(self) -> Iterator[_Part]:
        """Yield the health of the scheduler and the other components."""
        route = "/monitor/health" if self._server.is_airflow_3 else "/health"
        try:
            reply = self._server.get(route)
        except (NotFoundError, NotApiReplyError):
            text = f"{self._server.name} does not serve {route}, so its scheduler was not checked."
            yield Gap(kind="not_checked", subject=self._server.name, text=text)
            return
        yield from self._parse(parsers.parse_health, [reply], "health")

    def read_dag(self, dag: str) -> Iterator[_Part]:
        """Yield a DAG's details, its latest runs however old, and its unused asset updates."""
        details = self._server.get(build_route("dags", dag, "details"))
        parts = list(self._parse(parsers.parse_dag, [details], dag))
        yield from parts
        order = "-run_after" if self._server.is_airflow_3 else "-execution_date"
        runs = self._server.get(
            build_route("dags", dag, "dagRuns"),
            items_key="dag_runs",
            order_by=order,
            limit=_RECENT_RUNS,
        )
        dag_runs = list(self._parse(parsers.parse_dag_run, runs["dag_runs"], dag))
        yield from dag_runs
        if any(isinstance(part, Schedule) and part.waits_for_assets for part in parts):
            queued = list(self._list_asset_updates(dag))
            yield from queued
            yield from self._list_dropped_updates(dag, [*dag_runs, *queued])

    def read_definitions(self, dag: str) -> Iterator[_Part]:
        """Yield what the DAG's code declares about its tasks."""
        reply = self._server.get(build_route("dags", dag, "tasks"))
        yield from self._parse(parsers.parse_tasks, [reply], dag, pipeline=slugify(dag))

    def _list_dags(self) -> Iterator[_Part]:
        # A DAG whose file no longer imports is left out by default.
        query = {"exclude_stale" if self._server.is_airflow_3 else "only_active": "false"}
        dags, has_more = self._server.list_items("/dags", "dags", _MAX_DAG_PAGES, **query)
        yield from self._parse(parsers.parse_dag, dags, "dags")
        if has_more:
            text = f"Only the first {len(dags)} DAGs were checked for a pause or a missed run."
            yield Gap(kind="truncated", subject=self._server.name, text=text)

    def _list_recent_runs(self, focus: Focus) -> Iterator[_Part]:
        """Yield the DAG runs that the search for tasks saw. Its requests are not sent again."""
        search = DagRunSearch(self._server, focus)
        search.choose()
        return self._parse(parsers.parse_dag_run, search.list_seen_runs(), "dagRuns")

    def _list_active_runs(self) -> Iterator[_Part]:
        # A queued run has no start date, so a search by that date can miss it.
        runs = self._list_across_dags("/dags/~/dagRuns", "dag_runs", ["queued", "running"])
        return self._parse(parsers.parse_dag_run, runs, "dagRuns")

    def _list_active_tasks(self) -> Iterator[_Part]:
        route = "/dags/~/dagRuns/~/taskInstances"
        instances = self._list_across_dags(route, "task_instances", _ACTIVE_TASK_STATES)
        return self._parse(airflow.parse_task_instance, instances, "taskInstances")

    def _list_across_dags(self, route: str, key: str, states: list[str]) -> list[dict[str, Any]]:
        try:
            items, _ = self._server.list_items(route, key, _MAX_PAGES, state=states)
        except ForbiddenError:
            # The account may read only some DAGs. The search for tasks has read those.
            return []
        return items

    def _list_pools(self) -> Iterator[_Part]:
        try:
            pools, _ = self._server.list_items("/pools", "pools", _MAX_DAG_PAGES)
        except ForbiddenError:
            text = f"This account may not read the pools of {self._server.name}."
            yield Gap(kind="forbidden", subject=self._server.name, text=text)
            return
        yield from self._parse(parsers.parse_pool, pools, "pools")

    def _list_asset_updates(self, dag: str) -> Iterator[_Part]:
        path = (
            ("assets", "queuedEvents") if self._server.is_airflow_3 else ("datasets", "queuedEvent")
        )
        try:
            reply = self._server.get(build_route("dags", dag, *path))
        except NotFoundError:
            # This is how Airflow says that nothing is queued.
            return
        yield from self._parse(parsers.parse_queued_event, reply.get("queued_events", []), dag)

    def _list_dropped_updates(self, dag: str, known: Sequence[_Part]) -> Iterator[AssetUpdate]:
        """Yield the asset updates since the DAG's last run that are not queued for it.

        Airflow 3 queues no update for a paused DAG, and does not make up for that later.
        """
        dag_runs = [part for part in known if isinstance(part, PipelineRun)]
        last_run = max(filter(None, (run.queued or run.began for run in dag_runs)), default=None)
        if last_run is None or not self._server.is_airflow_3:
            return
        queued_assets = {part.asset for part in known if isinstance(part, AssetUpdate)}
        assets = list_assets(self._server)
        for update in self._parse(parsers.parse_last_asset_event, assets, "assets"):
            if not isinstance(update, AssetUpdate) or update.pipeline != slugify(dag):
                continue
            if update.time > last_run and update.asset not in queued_assets:
                yield update

    def _explain_stalled_run(self, dag_run: PipelineRun) -> Iterator[_Part]:
        """Yield the tasks that are next in the DAG run, and why they have not been scheduled."""
        dag = dag_run.id.partition("/")[0]
        route = build_route("dags", dag, "dagRuns", dag_run.name, "taskInstances")
        instances, _ = self._server.list_items(route, "task_instances", _MAX_PAGES)
        unfinished = [item for item in instances if item["state"] not in _FINISHED_TASK_STATES]
        unstarted = [item for item in unfinished if item["state"] is None]
        if not unstarted:
            return
        definitions = list(self.read_definitions(dag))
        yield from definitions
        unfinished_jobs = {slugify(item["task_id"]) for item in unfinished}
        later_jobs = {
            part.job
            for part in definitions
            if isinstance(part, TaskDefinition) and unfinished_jobs.intersection(part.upstream)
        }
        next_tasks = [item for item in unstarted if slugify(item["task_id"]) not in later_jobs]
        next_tasks = next_tasks[:_MAX_EXPLAINED_TASKS]
        parts = self._parse(parsers.parse_any_task_instance, next_tasks, dag_run.id)
        yield from (part for part in parts if isinstance(part, UnstartedTask))
        yield from fan_out(self._read_holds, next_tasks)

    def _read_holds(self, task: dict[str, Any]) -> Iterator[_Part]:
        try:
            reply = self._server.get(build_task_route(task, "dependencies"))
        except NotFoundError:
            # Airflow has this route from 2.10.
            return
        task_id = airflow.format_task_id(task)
        link = {"task": task_id, "pipeline": slugify(task["dag_id"])}
        yield from self._parse(parsers.parse_dependencies, [reply], task_id, **link)

    def _parse(
        self, parse: _Parser, items: Iterable[dict[str, Any]], place: str, **fields: object
    ) -> Iterator[_Part]:
        """Parse the items, and say in each fact which server it is from."""
        for part in parse_items(parse, ((item, f"airflow:{place}") for item in items)):
            if isinstance(part, Gap):
                yield part
                continue
            changes = fields | {"site": self._server.site}
            if isinstance(part, Schedule | Run):
                changes["spec"] = part.spec | self._server.address
            yield part.model_copy(update=changes)


def _is_named(pipeline: str, focus: Focus) -> bool:
    return pipeline in slugify(focus.references.text)


def _choose_dags_to_detail(
    schedules: Sequence[Schedule], dag_runs: Sequence[PipelineRun], focus: Focus
) -> list[Schedule]:
    """Return the DAGs that are named, and those that ran lately and are paused or need assets."""
    recent = {dag_run.pipeline for dag_run in dag_runs}
    present = [schedule for schedule in schedules if not schedule.is_stale]
    named = [schedule for schedule in present if _is_named(schedule.pipeline, focus)]
    paused = [schedule for schedule in present if schedule.is_paused]
    paused = [schedule for schedule in paused if schedule.pipeline in recent]
    waiting = [schedule for schedule in present if schedule.waits_for_assets]
    chosen = {schedule.name: schedule for schedule in [*named, *paused, *waiting]}
    return list(chosen.values())[:_MAX_DETAILED_DAGS]


def _list_stalled_runs(
    dag_runs: Sequence[PipelineRun], tasks: Sequence[Run], focus: Focus
) -> list[PipelineRun]:
    """Return the oldest running DAG run of each DAG, if none of its tasks is under way."""
    busy = {task.parent_run for task in tasks if task.is_under_way}
    running = [run for run in dag_runs if run.state == "running" and run.id not in busy]
    running.sort(key=lambda run: time_sort_key(run.began))
    oldest = {run.pipeline: run for run in reversed(running)}
    ranked = sorted(oldest.values(), key=lambda run: not _is_named(run.pipeline, focus))
    return ranked[:_MAX_STALLED_RUNS]
