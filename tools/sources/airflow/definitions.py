"""Adds what a DAG's definition says about its tasks: their retries, order and dependencies."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from tools.records import Run
from tools.sources.airflow.server import AirflowServer, build_route
from tools.sources.base import SourceError, SourceNote
from tools.sources.parsers import MALFORMED_INPUT_ERRORS, airflow
from tools.sources.remote import start_in_thread


def with_definitions(
    server: AirflowServer, dags: list[str], tasks: Iterable[Run | SourceNote]
) -> Iterator[Run | SourceNote]:
    """Yield the tasks. Those of these DAGs get their declared retries and upstream tasks.

    Clearing a task changes the numbers in its instance, but not those in its definition.
    """
    items = list(tasks)
    futures_by_dag = {dag: start_in_thread(partial(_fetch_changes, server, dag)) for dag in dags}
    for item in items:
        if isinstance(item, Run) and item.spec.get("dag_id") in futures_by_dag:
            changes_by_task = futures_by_dag[item.spec["dag_id"]].result()
            changes = changes_by_task.get(item.spec["task_id"], {})
            yield item.model_copy(update=changes | {"spec": item.spec | changes.get("spec", {})})
        else:
            yield item


def _fetch_changes(server: AirflowServer, dag: str) -> dict[str, dict[str, Any]]:
    """Return the fields of a run that the definition sets, by task id.

    If they cannot be read, return none, so that each task keeps what its instance proves.
    """
    try:
        tasks = server.get(build_route("dags", dag, "tasks"))["tasks"]
        upstream = airflow.find_upstream_jobs(tasks)
        return {
            task["task_id"]: {
                "retries": int(task.get("retries") or 0),
                "upstream": upstream[task["task_id"]],
                "spec": {"depends_on_past": True} if task.get("depends_on_past") else {},
            }
            for task in tasks
        }
    except (SourceError, *MALFORMED_INPUT_ERRORS):
        return {}
