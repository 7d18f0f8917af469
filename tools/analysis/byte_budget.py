"""Counts what the queries of one diagnosis cost, whichever tool makes them."""

from collections.abc import Iterable, Mapping
from threading import Lock

from tools.records import QuerySpend, format_size
from tools.sources.base import Source, SourceError


class OverBudgetError(SourceError):
    """A query would bill more than is left."""


class ByteBudget:
    """What has been spent on one warehouse. Queries on several threads may share it."""

    def __init__(self, source: Source, limit: int | None) -> None:
        """Start with nothing spent. With no limit, queries are only counted."""
        self.source = source
        self._limit = limit
        self._spent = 0
        self._query_count = 0
        self._lock = Lock()

    @property
    def remaining(self) -> int | None:
        """The bytes that are left, or None if there is no limit."""
        return None if self._limit is None else self._limit - self._spent

    def reserve(self, sql: str) -> int:
        """Set aside and return what a query will bill. Raise `OverBudgetError` if too much."""
        if self._limit is None:
            return 0
        cost = self.source.estimate_bytes(sql)
        with self._lock:
            remaining = self._limit - self._spent
            if cost > remaining:
                raise OverBudgetError(
                    f"A query would bill {format_size(cost)}, and "
                    f"{format_size(remaining)} of the byte budget is left."
                )
            self._spent += cost
        return cost

    def refund(self, cost: int) -> None:
        """Give back what was set aside for a query that did not run."""
        with self._lock:
            self._spent -= cost

    def count_query(self) -> None:
        """Record that a query has run."""
        with self._lock:
            self._query_count += 1

    def summarize(self) -> QuerySpend:
        """Return what the queries have cost so far."""
        return QuerySpend(
            where=self.source.sql_dialect or "bigquery",
            queries=self._query_count,
            bytes=self._spent,
            budget=self._limit,
        )


Budgets = Mapping[Source, ByteBudget]


def create_budgets(sources: Iterable[Source]) -> Budgets:
    """Return a full budget for each source that can run SQL."""
    warehouses = [source for source in sources if source.sql_dialect]
    return {source: ByteBudget(source, source.byte_budget) for source in warehouses}
