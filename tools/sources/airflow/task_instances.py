"""Reads the task instances of DAG runs, many runs to a request."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import Any

from tools.records import Gap, Run
from tools.sources.airflow.dag_runs import (
    DagRun,
    DagRunSearch,
    build_unread_failures_gap,
    get_run_key,
)
from tools.sources.airflow.server import (
    AirflowServer,
    build_route,
    can_retry_individually,
)
from tools.sources.base import SourceError, SourceNote
from tools.sources.parsers import airflow
from tools.sources.parsers.times import parse_timestamp
from tools.sources.remote import fan_out, parse_items
from tools.sources.throttle import MAX_IN_FLIGHT

_BATCH_ROUTE = "/dags/~/dagRuns/~/taskInstances/list"
_BATCH_PAGE_SIZE = 500
_MAX_BATCH_INSTANCES = 5_000
_MAX_PAGES_PER_RUN = 10
_MAX_FAILED_TASK_PAGES = 4
_MAX_FAILURES_READ_SINGLY = 10

TaskInstance = dict[str, Any]


def read_tasks(server: AirflowServer, dag_runs: list[DagRun]) -> Iterator[Run | SourceNote]:
    """Yield the tasks of these DAG runs, and each DAG run that failed though no task did."""
    # A few runs take one round of requests either way, and Airflow 3 writes each batch request to
    # its audit log.
    if len(dag_runs) <= MAX_IN_FLIGHT:
        yield from fan_out(partial(_read_one_run, server), dag_runs)
        return
    try:
        instances = _fetch_batch(server, dag_runs)
    except SourceError as error:
        if not can_retry_individually(error):
            raise
        yield from fan_out(partial(_read_one_run, server), dag_runs)
        return
    if instances is None:
        middle = len(dag_runs) // 2
        yield from fan_out(partial(read_tasks, server), [dag_runs[:middle], dag_runs[middle:]])
        return
    yield from _parse_batch(server, dag_runs, instances)


def read_other_failures(
    server: AirflowServer, search: DagRunSearch, chosen: list[DagRun]
) -> Iterator[Run | SourceNote]:
    """Yield the failures outside the chosen DAG runs. If there are any, it takes one request."""
    chosen_keys = set(map(get_run_key, chosen))
    listed = search.list_failed_runs()
    others = [run for run in listed if get_run_key(run) not in chosen_keys]
    if not others and not search.has_unread_dags and len(listed) >= search.failed_run_count:
        return
    try:
        instances, is_complete = _fetch_failed_instances(server, search.since)
    except SourceError as error:
        if not can_retry_individually(error):
            raise
        yield from fan_out(partial(_read_one_run, server), others[:_MAX_FAILURES_READ_SINGLY])
        yield build_unread_failures_gap(server)
        return

    yield from _parse_unchosen(server, instances, chosen_keys)
    keys_with_failed_task = set(map(get_run_key, instances))
    known_keys = keys_with_failed_task.union(map(get_run_key, listed))
    if not is_complete or len(known_keys) < search.failed_run_count:
        yield build_unread_failures_gap(server)
    for run in others:
        if is_complete and get_run_key(run) not in keys_with_failed_task:
            yield from _add_dag_run_failure(server, run, tasks=[])


def _parse_unchosen(
    server: AirflowServer, instances: list[TaskInstance], chosen_keys: set[tuple[str, str]]
) -> Iterator[Run | SourceNote]:
    for instance in instances:
        dag, dag_run = get_run_key(instance)
        if dag != airflow.PROBE_DAG and (dag, dag_run) not in chosen_keys:
            yield from _parse_instances(server, f"{dag}/{dag_run}", [instance])


def _fetch_failed_instances(
    server: AirflowServer, since: datetime
) -> tuple[list[TaskInstance], bool]:
    """Return the failed instances of all DAGs, and whether that is all of them."""
    filters: dict[str, Any] = {
        "state": ["failed"],
        # A task that failed in the queue has no start date.
        "end_date_gte": since.isoformat(),
    }
    instances: list[TaskInstance] = []
    for _ in range(_MAX_FAILED_TASK_PAGES):
        page = _fetch_batch_page(server, filters, offset=len(instances))
        instances += page["task_instances"]
        if len(instances) >= page["total_entries"]:
            return instances, _count_distinct(instances) >= page["total_entries"]
    return instances, False


def _fetch_batch(server: AirflowServer, dag_runs: list[DagRun]) -> list[TaskInstance] | None:
    """Return every instance, or None if there are too many or the pages missed some."""
    filters: dict[str, Any] = {
        "dag_ids": sorted({run["dag_id"] for run in dag_runs}),
        "dag_run_ids": sorted({run["dag_run_id"] for run in dag_runs}),
    }
    instances: list[TaskInstance] = []
    while True:
        page = _fetch_batch_page(server, filters, offset=len(instances))
        total = page["total_entries"]
        if total > _MAX_BATCH_INSTANCES:
            return None
        instances += page["task_instances"]
        if len(instances) >= total or not page["task_instances"]:
            break
    # Airflow 2 pages in no order, so one page may repeat a row of another and leave one out.
    if _count_distinct(instances) < total:
        return None
    return instances


def _fetch_batch_page(
    server: AirflowServer, filters: dict[str, Any], offset: int
) -> dict[str, Any]:
    # Airflow 2 cannot sort task instances.
    order = {"order_by": "id"} if server.is_airflow_3 else {}
    paging = {"page_limit": _BATCH_PAGE_SIZE, "page_offset": offset}
    return server.search(_BATCH_ROUTE, "task_instances", **filters, **order, **paging)


def _count_distinct(instances: list[TaskInstance]) -> int:
    keys = {
        (instance["dag_id"], instance["dag_run_id"], instance["task_id"], instance.get("map_index"))
        for instance in instances
    }
    return len(keys)


def _parse_batch(
    server: AirflowServer, dag_runs: list[DagRun], instances: list[TaskInstance]
) -> Iterator[Run | SourceNote]:
    # The batch's filters are independent. A run id that two DAGs share therefore also brings runs
    # that were not chosen, and those are dropped here.
    instances_by_run: dict[tuple[str, str], list[TaskInstance]] = defaultdict(list)
    for instance in instances:
        instances_by_run[instance["dag_id"], instance["dag_run_id"]].append(instance)
    for dag_run in dag_runs:
        dag = dag_run["dag_id"]
        run_id = dag_run["dag_run_id"]
        tasks = _parse_instances(server, f"{dag}/{run_id}", instances_by_run[dag, run_id])
        yield from _add_dag_run_failure(server, dag_run, list(tasks))


def _read_one_run(server: AirflowServer, dag_run: DagRun) -> Iterator[Run | SourceNote]:
    tasks = list(read_tasks_of_run(server, dag_run["dag_id"], dag_run["dag_run_id"]))
    return _add_dag_run_failure(server, dag_run, tasks)


def read_tasks_of_run(server: AirflowServer, dag: str, dag_run: str) -> Iterator[Run | SourceNote]:
    """Yield the tasks of one DAG run. For a very large run, only the first and the failed ones."""
    route = build_route("dags", dag, "dagRuns", dag_run, "taskInstances")
    run_name = f"{dag}/{dag_run}"
    instances, has_more = server.list_items(route, "task_instances", _MAX_PAGES_PER_RUN)
    if has_more:
        failed, _ = server.list_items(route, "task_instances", _MAX_PAGES_PER_RUN, state="failed")
        instances += failed
        yield Gap(
            kind="truncated",
            subject=run_name,
            text=f"{run_name} has many tasks. "
            f"After the first {_MAX_PAGES_PER_RUN} pages, only failed ones were read.",
        )
    yield from _parse_instances(server, run_name, instances)


def _parse_instances(
    server: AirflowServer, run_name: str, instances: list[TaskInstance]
) -> Iterator[Run | SourceNote]:
    where = f"airflow:{run_name}"
    located = ((instance, where) for instance in instances)
    for item in parse_items(airflow.parse_task_instance, located, could_hide_problem=True):
        if isinstance(item, Run):
            yield _with_server(item, server)
        else:
            yield item


def _add_dag_run_failure(
    server: AirflowServer, dag_run: DagRun, tasks: list[Run | SourceNote]
) -> Iterator[Run | SourceNote]:
    """Yield the tasks, and then the DAG run itself if it failed though no task did."""
    due = airflow.find_due_time(dag_run)
    for task in tasks:
        yield task.model_copy(update={"due": due}) if isinstance(task, Run) else task
    if dag_run["state"] != "failed":
        return
    if any(isinstance(task, Run) and task.broke for task in tasks):
        return
    dag = dag_run["dag_id"]
    run_id = dag_run["dag_run_id"]
    ended = parse_timestamp(dag_run.get("end_date"))
    failure = airflow.build_failed_dag_run(
        dag, run_id, ended, airflow.NO_FAILED_TASK_MESSAGE, f"airflow:{dag}/{run_id}"
    )
    yield _with_site(failure, server)


def build_task_route(instance: TaskInstance, resource: str) -> str:
    """Return the route of a task instance's resource, such as its `tries`."""
    path = ["dags", instance["dag_id"], "dagRuns", instance["dag_run_id"], "taskInstances"]
    path.append(instance["task_id"])
    if instance.get("map_index", airflow.NOT_MAPPED) != airflow.NOT_MAPPED:
        path.append(instance["map_index"])
    return build_route(*path, resource)


def _with_server(task: Run, server: AirflowServer) -> Run:
    """Return the task with what is needed to reach its server again."""
    spec = task.spec | server.address | {"api_version": server.api_version}
    return _with_site(task.model_copy(update={"spec": spec}), server)


def _with_site(run: Run, server: AirflowServer) -> Run:
    """Return the run with the project and site of its Composer environment, if it has one."""
    if not server.site:
        return run
    return run.model_copy(update={"project": server.site.partition(":")[0], "site": server.site})
