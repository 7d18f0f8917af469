"""Runs all the queries of one diagnosis, under the SQL guard and within one byte budget."""

from policies.sql.lexer import Dialect
from tools.analysis.byte_budget import ByteBudget
from tools.analysis.guarded_query import run_guarded_query
from tools.records import DeniedRequest, ExecutedQuery, Row
from tools.sources.base import SourceError

MAX_RESULT_ROWS = 40_000
_MAX_RECORDED_SQL = 2000


class BudgetedQueries:
    """The queries of one tool call."""

    def __init__(self, budget: ByteBudget) -> None:
        self.budget = budget
        self.source = budget.source
        self.dialect: Dialect = self.source.sql_dialect or "bigquery"
        self.executed: list[ExecutedQuery] = []

    def run(self, sql: str) -> list[dict[str, str]]:
        """Return the rows. Raise `SourceError` if the query fails, is denied or costs too much."""
        rows = []
        for item in run_guarded_query(self.budget, sql, MAX_RESULT_ROWS):
            if isinstance(item, DeniedRequest):
                raise SourceError(item.reason)
            if isinstance(item, ExecutedQuery):
                self.executed.append(item.model_copy(update={"sql": sql[:_MAX_RECORDED_SQL]}))
            if isinstance(item, Row):
                rows.append(item.values)
        if len(rows) == MAX_RESULT_ROWS:
            raise SourceError(f"A query returned over {MAX_RESULT_ROWS:,} groups.")
        return rows


def read_number(row: dict[str, str], name: str) -> float:
    """Return a number in a row of a result. NULL, which is the sum of nothing, is zero."""
    text = row.get(name, "NULL")
    return 0 if text == "NULL" else float(text)
