"""Finds a commit that changed all of a table's history, by running the SQL from before it.

A table that is rebuilt whole agrees with its own past, however wrong it is.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from itertools import groupby

from tools.analysis.contents.earlier_sql import undo_edit
from tools.analysis.contents.other_sql import (
    Figures,
    find_difference,
    list_compared_days,
    measure_figures,
)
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

_Measured = tuple[SqlEdit | None, Figures | SourceError]
"""The commit that replaced a version, and the version's figures or why it did not run."""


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

        def measure(version: _Version) -> Figures:
            return measure_figures(profile, days, version.script.writes[0].query, self._queries)

        for position, version in enumerate(versions):
            if _find_shift(profile, stored, measure(version)) is None:
                older = versions[position + 1 :]
                return self._blame_commit(profile, stored, _measure_versions(older, measure))
        raise SourceError("No version of the SQL gives what the table holds.")

    def _blame_commit(
        self, profile: TableProfile, stored: Figures, older: Iterator[_Measured]
    ) -> list[ContentsFact]:
        """Return the shift and origin of the newest commit that moved the figures, if it is recent.

        `older` holds the versions before the one that gives what the table holds, newest first.
        """
        failure: SourceError | None = None
        for edit, figures in older:
            if isinstance(figures, SourceError):
                if failure:
                    raise figures
                # A version that does not run may be a mistake that the next commit put right.
                failure = figures
            elif edit and self._is_accepted(edit):
                # An older commit is judged by what the table would hold without this one.
                stored = figures
            elif (shift := _find_shift(profile, stored, figures)) is None:
                failure = None
            elif failure:
                raise failure
            elif edit:
                if not edit.is_recent or _was_put_back(profile, stored, older):
                    return []
                return [shift, _build_origin(shift, edit)]
        if failure:
            raise failure
        return []


def _find_shift(profile: TableProfile, stored: Figures, other: Figures) -> MeasureShift | None:
    return find_difference(profile, stored, other, least_change=_LEAST_CHANGE)


def _measure_versions(
    versions: list[_Version], measure: Callable[[_Version], Figures]
) -> Iterator[_Measured]:
    """Yield each version's figures. A query is made only when its result is asked for."""
    for version in versions:
        try:
            yield version.replaced_by, measure(version)
        except SourceError as error:
            yield version.replaced_by, error


def _was_put_back(profile: TableProfile, stored: Figures, older: Iterator[_Measured]) -> bool:
    """Return whether a still older version gives the stored figures, so a commit only undid one."""
    has_just_failed = False
    for _, figures in older:
        if isinstance(figures, SourceError):
            if has_just_failed:
                raise figures
        elif _find_shift(profile, stored, figures) is None:
            return True
        has_just_failed = isinstance(figures, SourceError)
    return False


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
