"""Task instances from Airflow's REST API, versions 2 and 3."""

from collections.abc import Iterator
from typing import Any

from tools.names import slug
from tools.records import Run, RunState
from tools.sources.parsers.times import timestamp

_STATES: dict[str, RunState] = {
    "success": "succeeded",
    "failed": "failed",
    "upstream_failed": "blocked",
    **dict.fromkeys(("running", "queued", "scheduled", "deferred", "restarting"), "running"),
    **dict.fromkeys(("up_for_retry", "up_for_reschedule"), "running"),
}


def task_instance(item: dict[str, Any], where: str) -> Iterator[Run]:
    """Skipped, removed and unscheduled tasks never ran."""
    if state := _STATES.get(item["state"]):
        index = item.get("map_index", -1)
        yield Run(
            where=where,
            id=f"{item['dag_id']}/{item['dag_run_id']}/{item['task_id']}" + (f"[{index}]" if index >= 0 else ""),
            system="airflow",
            job=slug(item["task_id"]) + (f"_{index}" if index >= 0 else ""),
            pipeline=slug(item["dag_id"]),
            state=state,
            started=timestamp(item.get("start_date")),
            ended=timestamp(item.get("end_date")),
        )
