"""Reads the assets that tasks declare as their outlets. Airflow 2 calls them datasets."""

from collections.abc import Iterator
from typing import Any

from tools.sources.airflow.server import AirflowServer
from tools.sources.base import Outlet, SourceError
from tools.sources.parsers import MALFORMED_INPUT_ERRORS

_MAX_PAGES = 5


def list_outlets(server: AirflowServer) -> list[Outlet]:
    """Return every task's outlets, or none unless all of them can be read.

    A part of the list would make a task seem to write fewer tables than it does.
    """
    try:
        return [outlet for asset in list_assets(server) for outlet in _parse_asset(asset)]
    except MALFORMED_INPUT_ERRORS:
        return []


def list_assets(server: AirflowServer) -> list[dict[str, Any]]:
    """Return the server's assets, or none unless all of them can be read."""
    kind = "assets" if server.is_airflow_3 else "datasets"
    try:
        assets, has_more = server.list_items(f"/{kind}", kind, _MAX_PAGES)
    except (SourceError, *MALFORMED_INPUT_ERRORS):
        return []
    return [] if has_more else assets


def _parse_asset(asset: dict[str, Any]) -> Iterator[Outlet]:
    for task in asset.get("producing_tasks") or []:
        yield Outlet(dag=task["dag_id"], task=task["task_id"], uri=asset["uri"])
    # Only Airflow 3 lists inlets.
    for task in asset.get("consuming_tasks") or []:
        yield Outlet(dag=task["dag_id"], task=task["task_id"], uri=asset["uri"], is_inlet=True)
