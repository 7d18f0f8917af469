"""An incident's evidence, arranged for display. It uses recorded results and calls no tool."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any, Literal, Self

from copilot.domain.report import Diagnosis, Evidence
from copilot.evidence.citations import find_blamed_hunk, is_quoted_from
from copilot.evidence.client import ToolCall
from copilot.evidence.lineage import LineageGraph
from copilot.evidence.run_history import RunHistory
from copilot.evidence.table_history import TableState
from tools.records import (
    Commit,
    Fact,
    FactT,
    Hunk,
    LineageLink,
    Log,
    LogLine,
    MeasureShift,
    Partition,
    Run,
    SchemaChange,
    SparkMetrics,
    SparkStage,
    Table,
)
from tools.records.comparison import collect_settings

TableRole = Literal["origin", "failed", "wrong", "affected"]

# These tools return a fact with the most detail around it.
_DETAILED_TOOLS = ("read_log", "describe_run")


@dataclass(frozen=True)
class SettingComparison:
    """One setting's value in the last good run and in the diagnosed run."""

    name: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class RecordedEvidence:
    """The runs, tables, lineage and logs in an incident's tool calls."""

    diagnosis: Diagnosis
    calls: Sequence[ToolCall]

    @classmethod
    def from_stored_calls(cls, diagnosis: Diagnosis, calls: Iterable[dict[str, Any]]) -> Self:
        """Return the evidence in calls as the ledger stores them."""
        numbered = [ToolCall(number=number, **call) for number, call in enumerate(calls, 1)]
        return cls(diagnosis, numbered)

    def _list_facts(self, kind: type[FactT], tool: str) -> list[FactT]:
        facts = []
        for call in self.calls:
            if call.tool == tool:
                facts += call.result.select(kind)
        return facts

    @cached_property
    def lineage(self) -> LineageGraph:
        """All the lineage that was traced."""
        return LineageGraph.merge(self._list_facts(LineageLink, "trace_lineage"))

    @cached_property
    def history(self) -> RunHistory:
        """All the runs that were listed."""
        return RunHistory({run.id: run for run in self._list_facts(Run, "list_runs")}.values())

    @property
    def now(self) -> datetime | None:
        """The time at which the evidence was read or, for exported files, their newest time."""
        return max(filter(None, (call.result.now for call in self.calls)), default=None)

    @cached_property
    def fault_path(self) -> list[MeasureShift]:
        """How wrong data was traced, from the first table that has it to where it was noticed."""
        for call in self.calls:
            shifts = call.result.select(MeasureShift)
            if shifts and self.diagnosis.kind == "data":
                return shifts[::-1]
        return []

    def list_stages(self) -> list[SparkStage]:
        """Return the Spark stages that were measured for the diagnosed run."""
        for call in self.calls:
            if call.tool == "engine_metrics" and call.arguments.get("run") == self.diagnosis.run:
                applications = call.result.select(SparkMetrics)
                return [stage for application in applications for stage in application.stages]
        return []

    @cached_property
    def _described_runs(self) -> dict[str, Run]:
        return {run.id: run for run in self._list_facts(Run, "describe_run")}

    @cached_property
    def run(self) -> Run | None:
        """The diagnosed run, with its details if they were fetched."""
        runs = [*self._described_runs.values(), *self.history.runs]
        return next((run for run in runs if run.id == self.diagnosis.run), None)

    @property
    def last_good(self) -> Run | None:
        """The last good run before the diagnosed one, if its details were fetched."""
        if not self.run:
            return None
        return RunHistory(self._described_runs.values()).find_last_good_run(self.run)

    @cached_property
    def first_failure(self) -> tuple[str, datetime] | None:
        """The id of the incident's first run, and when it failed or, if it has not ended, began."""
        run_ids = {*self.diagnosis.failed_runs, self.diagnosis.run}
        # A run that is known only from a log is in no listing of runs, and has its log's id.
        times = {
            log.run or log.id: log.ended or log.started
            for log in self._list_facts(Log, "list_logs")
        }
        for run in filter(None, [*self.history.runs, self.run]):
            times[run.id] = run.ended or run.started
        known = [(run_id, time) for run_id, time in times.items() if time and run_id in run_ids]
        return min(known, key=lambda failure: failure[1], default=None)

    @property
    def failed_at(self) -> datetime | None:
        """The time of `first_failure`."""
        return self.first_failure[1] if self.first_failure else None

    @cached_property
    def blamed_hunk(self) -> Hunk | None:
        """The committed change in which the problem began."""
        return find_blamed_hunk(self.diagnosis, self._list_facts(Hunk, "show_commit"))

    @property
    def blamed_commit(self) -> Commit | None:
        """The commit in which the problem began."""
        if self.blamed_hunk is None:
            return None
        commits = self._list_facts(Commit, "show_commit")
        return next((commit for commit in commits if commit.id == self.blamed_hunk.commit), None)

    @property
    def setting_comparisons(self) -> list[SettingComparison]:
        """Every setting of the last good run and the diagnosed run, changed or not."""
        before = collect_settings(self.last_good)
        after = collect_settings(self.run)
        names = sorted(before.keys() | after.keys())
        return [SettingComparison(name, before.get(name), after.get(name)) for name in names]

    @property
    def job(self) -> str | None:
        """The job that the incident is about."""
        # A run that is known only from a log is in no listing.
        return self.run.job if self.run else self.diagnosis.job

    @property
    def day(self) -> date | None:
        """The day of data that the incident is about."""
        if self.run and self.run.partition:
            return self.run.partition
        return self.diagnosis.day

    def list_recent_days(self, state: TableState, most: int) -> list[date]:
        """Return a table's latest days, up to the incident's, including those with no rows."""
        first_day = min(state.rows_by_day)
        last_day = max(*state.rows_by_day, self.day or first_day)
        days = [last_day - timedelta(days=age) for age in reversed(range(most))]
        return [day for day in days if day >= first_day]

    def find_log_id(self, call: ToolCall, line: LogLine) -> str | None:
        """Return the log that a line is from. A search of all logs gives only the line's place."""
        likely_ids = (call.arguments.get("log"), line.where.rpartition(":")[0])
        for log_id, lines in self.logs.items():
            if log_id in likely_ids or any(other.where == line.where for other in lines):
                return log_id
        return None

    def list_table_roles(self, table: str) -> list[TableRole]:
        """Return the parts that a table plays in the incident."""
        roles: list[TableRole] = []
        origin = self.diagnosis.origin
        if origin and origin.asset == table:
            roles.append("origin")
        if self._is_failed_output(table):
            roles.append("failed")
        elif not roles and any(shift.table == table for shift in self.fault_path):
            roles.append("wrong")
        elif table in self.diagnosis.impact:
            roles.append("affected")
        return roles

    def _is_failed_output(self, table: str) -> bool:
        if not self.run or not self.run.broke:
            return False
        if self.run.outputs:
            return table in self.run.outputs
        # The impact is in build order, so it starts with the run's own table.
        return table == next(iter(self.diagnosis.impact), None)

    @cached_property
    def tables(self) -> dict[str, TableState]:
        """The tables that were checked. The origin is first, and then any others with a role."""
        described = {table.name: table for table in self._list_facts(Table, "describe_table")}
        partitions: dict[str, dict[str, Partition]] = {}
        for partition in self._list_facts(Partition, "partition_volumes"):
            if partition.is_within_day:
                partitions.setdefault(partition.table, {})[partition.id] = partition
        changes: dict[str, dict[str, SchemaChange]] = {}
        for change in self._list_facts(SchemaChange, "schema_changes"):
            changes.setdefault(change.table, {})[change.change] = change

        states = {}
        for name in sorted({*described, *partitions, *changes}, key=self._rank_table):
            states[name] = TableState(
                name=name,
                table=described.get(name),
                partitions=sorted(partitions.get(name, {}).values(), key=lambda part: part.id),
                schema_changes=list(changes.get(name, {}).values()),
                writers=self.history.list_writers(name),
            )
        return states

    def _rank_table(self, table: str) -> tuple[bool, bool, str]:
        roles = self.list_table_roles(table)
        return "origin" not in roles, not roles, table

    @cached_property
    def logs(self) -> dict[str, list[LogLine]]:
        """The lines of each log that was read. The logs that are cited come first."""
        lines_by_log = {}
        # When a log was read twice, the longer result comes last and is kept.
        for call in sorted(self.calls, key=lambda call: len(call.result.items)):
            if call.tool == "read_log" and call.result.items:
                lines_by_log[str(call.arguments["log"])] = call.result.select(LogLine)
        citation_order: dict[str, int] = {}
        for position, evidence in enumerate(self.diagnosis.evidence):
            citation_order.setdefault(evidence.where, position)
        not_cited = len(self.diagnosis.evidence)

        def find_first_citation(log_id: str) -> int:
            return min(citation_order.get(line.where, not_cited) for line in lines_by_log[log_id])

        log_ids = sorted(lines_by_log, key=find_first_citation)
        return {log_id: lines_by_log[log_id] for log_id in log_ids}

    def find_cited_fact(self, evidence: Evidence) -> tuple[ToolCall, Fact] | None:
        """Return the call and the fact that a citation quotes."""
        for call in sorted(self.calls, key=lambda call: call.tool not in _DETAILED_TOOLS):
            for fact in call.result.items:
                if is_quoted_from(fact, evidence.where, evidence.quote):
                    return call, fact
        return None
