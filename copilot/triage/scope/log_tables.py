"""Finds the tables that a job writes, for a job that is known only from its logs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from copilot.triage.logs.analysis import LogAnalysis
from copilot.triage.logs.written_rows import list_written_tables
from copilot.triage.scope.log_runs import InferredRun
from tools.names import ends_with_name
from tools.records import Run


def add_logged_outputs(
    inferred: Sequence[InferredRun],
    analyses: Mapping[str, LogAnalysis],
    tables: Sequence[str],
    *,
    declared: Mapping[str, str],
) -> list[Run]:
    """Return the runs with the known tables that their logs say they wrote.

    A run that failed or wrote nothing names no table, so each run also gets the tables that its
    job's good runs have in common. `analyses` has the logs that were read, by id. A job whose
    logs name no table gets the one that `declared` has for it.
    """
    logged_tables: dict[str, set[str]] = defaultdict(set)
    usual_tables: dict[str, set[str]] = {}
    for run, logs in inferred:
        for log in logs:
            if log.id in analyses:
                logged_tables[run.id] |= _find_written_tables(analyses[log.id], tables)
        written = logged_tables[run.id]
        if written and run.state == "succeeded" and not run.pipeline:
            usual_tables[run.job] = usual_tables.get(run.job, written) & written

    runs = []
    for run, _ in inferred:
        outputs = logged_tables[run.id] | usual_tables.get(run.job, set())
        if not outputs and run.job in declared:
            outputs = _find_known_table(declared[run.job], tables)
        # A task gets its tables from Airflow, and from the jobs that it starts.
        if run.pipeline or not outputs:
            runs.append(run)
            continue
        changes = {"outputs": tuple(sorted(outputs)), "may_write_more": True}
        runs.append(run.model_copy(update=changes))
    return runs


def _find_written_tables(analysis: LogAnalysis, tables: Sequence[str]) -> set[str]:
    written = set()
    for line in analysis.lines:
        for name in list_written_tables(line.line):
            written |= _find_known_table(name, tables)
    return written


def _find_known_table(name: str, tables: Sequence[str]) -> set[str]:
    """Return the table that has this name, or nothing if none or several have it."""
    matches = {table for table in tables if ends_with_name(table, name.replace(":", "."))}
    return matches if len(matches) == 1 else set()
