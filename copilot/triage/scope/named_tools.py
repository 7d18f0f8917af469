"""Selects the jobs that a question names only by their tool, as in "why is dbt red?"."""

from collections.abc import Sequence

from copilot.evidence.run_history import RunHistory
from tools.names import split_words
from tools.records import Run

_SPARK_SYSTEMS = ("spark", "dataproc_batch", "dataproc_job")
_SYSTEMS_BY_TOOL = {
    "dbt": ("dbt",),
    "spark": _SPARK_SYSTEMS,
    "pyspark": _SPARK_SYSTEMS,
    "dataproc": _SPARK_SYSTEMS,
    "dataflow": ("dataflow",),
}


def runs_tool(run: Run, tool: str) -> bool:
    """Return whether the run is the tool's own, or a task that starts the tool."""
    if run.system in _SYSTEMS_BY_TOOL[tool] or tool in split_words(run.job):
        return True
    if tool == "dbt" and run.spec.get("dbt_use"):
        return True
    return tool in (run.spec.get("operator") or "").lower()


def list_runs_of_failing_tool(prose: str, runs: Sequence[Run]) -> list[Run]:
    """Return the runs of the tools that the question names, if one of them stands failed.

    Otherwise there are none, because a task may start the tool without showing that it does.
    """
    tools = [word for word in split_words(prose) if word in _SYSTEMS_BY_TOOL]
    jobs = {(run.pipeline, run.job) for run in runs for tool in tools if runs_tool(run, tool)}
    selected = [run for run in runs if (run.pipeline, run.job) in jobs]
    if selected and RunHistory(runs).list_open_failures(selected):
        return selected
    return []
