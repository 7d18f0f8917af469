"""Describes the failed tasks that name no day, and that count as closed without being repeated."""

from collections.abc import Sequence

from copilot.evidence.run_data import find_run_data
from copilot.evidence.run_history import RunHistory, get_start_time
from copilot.evidence.run_identity import has_same_inputs
from tools.records import Run


def describe_runs_left_failed(runs: Sequence[Run], history: RunHistory) -> str | None:
    """Return a note on these jobs' tasks that are still red, and that another DAG run closed."""
    jobs = {(run.pipeline, run.job) for run in runs}
    undated = [
        run
        for run in history.runs
        if run.broke
        and run.traits.is_orchestrator
        and (run.pipeline, run.job) in jobs
        and not find_run_data(run).is_dated
    ]
    left_failed = [run for run in undated if _is_closed_without_repeat(run, history)]
    if not left_failed:
        return None
    newest = max(left_failed, key=get_start_time)
    return (
        f"{len(left_failed)} earlier run(s) failed and were not run again, most recently "
        f"{newest.id}. They name no day, so a later success is taken to cover their work. "
        "If it does not, clear them in Airflow."
    )


def _is_closed_without_repeat(failed: Run, history: RunHistory) -> bool:
    successes = [
        later
        for later in history.list_later_runs(failed)
        if later.state == "succeeded"
        and later.system == failed.system
        and later.parent_run != failed.parent_run
    ]
    if not successes or history.list_unclosed_failures([failed]):
        return False
    has_inputs = bool(failed.given_inputs or failed.partition)
    return not (has_inputs and any(has_same_inputs(failed, later) for later in successes))
