"""Finds a commit that changed all of a table's history, by running the SQL from before it.

A table that is rebuilt whole agrees with its own past, however wrong it is.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from itertools import groupby

from tools.analysis.contents.earlier_sql import undo_edit
from tools.analysis.contents.other_sql import find_difference, list_compared_days, measure_figures
from tools.analysis.contents.profile import TableProfile
from tools.analysis.contents.queries import BudgetedQueries
from tools.analysis.contents.tables import CheckedTable
from tools.analysis.writes import ParsedScript, parse_definition
from tools.names import shorten_commit_id, shorten_table_name, slugify
from tools.records import FaultOrigin, MeasureShift
from tools.records.measures import ContentsFact, ContentsRequest, SqlEdit
from tools.sources.base import SourceError

_MAX_VERSIONS = 5
_LEAST_CHANGE = 0.08


@dataclass(frozen=True)
class _Version:
    """A table's SQL as it once was."""

    script: ParsedScript
    replaced_by: SqlEdit | None


class RewriteFinder:
    """Compares a table with what its earlier SQL gives from the same inputs."""

    def __init__(self, queries: BudgetedQueries, request: ContentsRequest, today: date) -> None:
        self._queries = queries
        self._edits = request.edits
        self._accepted = request.accepted
        self._today = today
        self.doubts: dict[str, str] = {}
        """For each table, a recent commit whose effect could not be measured."""

    def find(self, table: CheckedTable) -> list[ContentsFact]:
        """Return the shift and its origin, if a recent commit has changed the table's figures."""
        name = slugify(table.name.rpartition(".")[2])
        edits = [edit for edit in self._edits if edit.name == name]
        if not any(edit.is_recent and not self._is_accepted(edit) for edit in edits):
            return []
        if table.profile is None:
            # A seed or a lookup has no days to compare, and may have changed every day of others.
            self._add_doubt(table, edits[0])
            return []
        histories = [list(_list_versions(script, edits)) for script in table.scripts]
        try:
            return self._compare(table.profile, max(histories, key=len, default=[]))
        except SourceError:
            self._add_doubt(table, edits[0])
            return []

    def _is_accepted(self, edit: SqlEdit) -> bool:
        return any(change.is_from(edit.commit) for change in self._accepted)

    def _add_doubt(self, table: CheckedTable, edit: SqlEdit) -> None:
        self.doubts[table.name] = (
            f"commit {shorten_commit_id(edit.commit)} changed the code of "
            f"{shorten_table_name(table.name)}, and its effect could not be measured"
        )

    def _compare(self, profile: TableProfile, versions: list[_Version]) -> list[ContentsFact]:
        days = list_compared_days(profile, self._today)
        if not days or len(versions) <= 1:
            raise SourceError("There is no earlier SQL to run.")
        stored = measure_figures(profile, days, None, self._queries)
        is_reproduced = False
        fault: list[ContentsFact] = []
        failure: SourceError | None = None
        for version in versions:
            query = version.script.writes[0].query
            try:
                figures = measure_figures(profile, days, query, self._queries)
            except SourceError as error:
                if failure or not is_reproduced:
                    raise
                # A version that does not run may be a mistake that the next commit put right.
                failure = error
                continue
            edit = version.replaced_by
            if is_reproduced and not fault and edit and self._is_accepted(edit):
                # An older commit is judged by what the table would hold without this one.
                stored = figures
                continue
            shift = find_difference(profile, stored, figures, least_change=_LEAST_CHANGE)
            if shift and failure and not fault:
                raise failure
            failure = None
            if shift is None and fault:
                # The commit put back what an older one had changed.
                return []
            if shift is None:
                is_reproduced = True
            elif is_reproduced and not fault and version.replaced_by:
                if not version.replaced_by.is_recent:
                    return []
                fault = [shift, _build_origin(shift, version.replaced_by)]
        if failure and not fault:
            raise failure
        if not is_reproduced:
            raise SourceError("No version of the SQL gives what the table holds.")
        return fault


def _list_versions(script: ParsedScript, edits: list[SqlEdit]) -> Iterator[_Version]:
    """Yield the script, and then the script without each commit that it has, newest first."""
    if len(script.writes) != 1:
        return
    yield _Version(script, None)
    commits = [list(blocks) for _, blocks in groupby(edits, key=lambda edit: edit.commit)]
    for blocks in commits[:_MAX_VERSIONS]:
        sql: str | None = script.definition.sql
        for block in blocks:
            if block.before is None:
                sql = None
            elif sql:
                sql = undo_edit(sql, block.before, block.after)
        earlier = parse_definition(script.definition.model_copy(update={"sql": sql or ""}))
        if earlier and len(earlier.writes) == 1:
            script = earlier
            yield _Version(script, blocks[0])


def _build_origin(shift: MeasureShift, edit: SqlEdit) -> FaultOrigin:
    return FaultOrigin(
        where=shift.where,
        table=shift.table,
        column=shift.column,
        mechanism="transform",
        is_sql_changed=True,
        commit=edit.commit,
    )
