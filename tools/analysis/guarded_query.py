"""Runs SQL under the guard and the byte budget. All SQL from tools goes this way."""

from collections.abc import Iterator

from policies.sql.guard import check_aggregate_only, check_sql
from tools.analysis.byte_budget import ByteBudget, OverBudgetError
from tools.records import DeniedRequest, ExecutedQuery, Row
from tools.sources.base import TOO_COSTLY, SourceNote

_MAX_QUOTED_SQL = 2000


def run_guarded_query(
    budget: ByteBudget, sql: str, max_rows: int = 1, allow_rows: bool = False
) -> Iterator[ExecutedQuery | Row | SourceNote]:
    """Yield the query's cost and rows, or a `DeniedRequest` if it is unsafe or costs too much."""
    check = check_sql if allow_rows else check_aggregate_only
    verdict = check(sql, budget.source.sql_dialect or "bigquery")
    request = sql[:_MAX_QUOTED_SQL]
    if verdict.denied:
        yield DeniedRequest(request=request, rule=verdict.rule, reason=verdict.reason)
        return
    try:
        cost = budget.reserve(sql)
    except OverBudgetError as error:
        # The source's own reason, such as a missing partition filter, says what to change.
        denial = budget.source.find_denial(sql)
        if denial is None or denial.rule == TOO_COSTLY:
            denial = DeniedRequest(request=request, rule=TOO_COSTLY, reason=str(error))
        yield denial
        return
    for item in budget.source.query(sql, max_rows):
        if isinstance(item, DeniedRequest):
            budget.refund(cost)
        if isinstance(item, ExecutedQuery):
            budget.count_query()
        yield item
