"""Checks SQL. Exactly one pure read is allowed, and whatever is not understood is denied."""

from collections.abc import Mapping
from functools import lru_cache

from sqlglot import exp

from policies.harmful_sql import refuse_harmful_sql
from policies.sql import aggregates, calls, lexer, parser, partitions, reads
from policies.sql.lexer import Dialect
from policies.verdict import PolicyDeniedError, Verdict

_MAX_LENGTH_SEARCHED_FOR_HARM = 10_000
# Parsing is slow, and a server checks the same queries for each question about one incident.
_MAX_REMEMBERED_VERDICTS = 64
_MAX_REMEMBERED_TREES = 2


@lru_cache(_MAX_REMEMBERED_VERDICTS)
def check_sql(text: str, dialect: Dialect = "bigquery") -> Verdict:
    """Allow the SQL only if it is one query that reads, with built-in functions only."""
    try:
        _parse_read(text, dialect)
    except PolicyDeniedError as denial:
        return denial.verdict
    return Verdict("allow", "read", "One query that only reads, using built-in functions.")


@lru_cache(_MAX_REMEMBERED_VERDICTS)
def check_aggregate_only(text: str, dialect: Dialect = "bigquery") -> Verdict:
    """Allow only what `check_sql` allows, and only if it summarises rows and shows none."""
    try:
        aggregates.refuse_rows(_parse_read(text, dialect))
    except PolicyDeniedError as denial:
        return denial.verdict
    return Verdict("allow", "aggregate", "The result holds aggregates, not table rows.")


def check_partition_filters(text: str, columns: Mapping[str, str]) -> Verdict:
    """Allow a BigQuery read only if it filters each partitioned table on its partition column.

    `columns` gives the partition column of each partitioned table that the query reads.
    """
    return _check_partition_filters(text, tuple(columns.items()))


@lru_cache(_MAX_REMEMBERED_VERDICTS)
def _check_partition_filters(text: str, columns: tuple[tuple[str, str], ...]) -> Verdict:
    try:
        partitions.refuse_full_scans(_parse_read(text, "bigquery"), dict(columns))
    except PolicyDeniedError as denial:
        return denial.verdict
    return Verdict(
        "allow", "partition-filter", "Each partitioned table is filtered on its partition column."
    )


@lru_cache(_MAX_REMEMBERED_TREES)
def _parse_read(text: str, dialect: Dialect) -> exp.Expr:
    """Return the tree of a pure read. Raise `PolicyDeniedError` for any other SQL.

    The checks of one query share its tree, so they must not change it.
    """
    tokens = lexer.tokenize(text, dialect)
    try:
        statement = reads.extract_single_query(tokens, dialect)
        tree = parser.parse(statement, dialect)
        reads.refuse_non_reads(tree, dialect)
    except PolicyDeniedError:
        # Naming the harm helps more than saying that the text did not parse.
        refuse_harmful_sql(lexer.join_tokens(tokens)[:_MAX_LENGTH_SEARCHED_FOR_HARM])
        calls.refuse_outbound_calls(tokens, dialect)
        raise
    calls.refuse_unknown_calls(statement, dialect, tree)
    return tree
