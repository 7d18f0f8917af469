"""Finds a join that multiplies rows: one whose other table repeats the key that it is joined on."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlglot import exp

from tools.analysis.contents.profile import TableProfile
from tools.analysis.contents.queries import BudgetedQueries, read_number
from tools.analysis.table_sql import TableSql
from tools.analysis.writes import ParsedScript
from tools.names import split_words
from tools.records import Table

MAX_CHECKED_JOINS = 4
MAX_REPEATS_IN_LOOKUP = 1 / 3
"""A joined table that repeats its key more than this is meant to have several rows for each."""
# A query with one of these may give each key once, although its table does not.
_NARROWING_CLAUSES = ("group", "distinct", "qualify", "where", "joins")
_KEY_WORDS = frozenset({"id", "key", "code", "sk", "pk", "uuid", "no", "number", "name"})
_LAYER_WORDS = frozenset({"dim", "stg", "staging", "raw", "src", "base", "ref", "lookup", "master"})


@dataclass(frozen=True)
class Lookup:
    """A table that is joined, and the columns of it that the join compares."""

    table: str
    key: tuple[str, ...]
    is_plain: bool
    """Nothing but the key decides which rows match, so a repeated key must multiply rows."""


def has_join(script: ParsedScript) -> bool:
    """Return whether the SQL joins anything."""
    return any(write.query.find(exp.Join) for write in script.writes)


def list_joined_tables(script: ParsedScript) -> Iterator[str]:
    """Yield the stored tables that the SQL joins, on any condition."""
    for write in script.writes:
        ctes = {cte.alias.lower(): cte.this for cte in write.query.find_all(exp.CTE)}
        for join in write.query.find_all(exp.Join):
            table, _ = _find_stored_table(join.this, ctes)
            if table:
                yield script.resolve_table_name(table)


def list_lookups(script: ParsedScript) -> Iterator[Lookup]:
    """Yield the stored tables that the SQL joins on equal columns."""
    for lookup, _ in list_lookup_joins(script):
        yield lookup


def list_lookup_joins(script: ParsedScript) -> Iterator[tuple[Lookup, exp.Join]]:
    """Yield each stored table that the SQL joins on equal columns, with its join."""
    for write in script.writes:
        ctes = {cte.alias.lower(): cte.this for cte in write.query.find_all(exp.CTE)}
        for join in write.query.find_all(exp.Join):
            table, is_whole = _find_stored_table(join.this, ctes)
            key, has_only_key = _read_key(join)
            if table and key:
                name = script.resolve_table_name(table)
                yield Lookup(name, key, is_whole and has_only_key), join


def is_named_after_key(lookup: Lookup) -> bool:
    """Return whether the table's name ends as its key's does, as `shops` does for `shop_id`."""
    if len(lookup.key) != 1:
        return False
    words = _list_key_nouns(lookup)
    if not words:
        return lookup.key[0].lower() == "id"
    nouns = _list_table_nouns(lookup)
    noun = words[-1]
    return bool(nouns) and nouns[-1] in (noun, f"{noun}s", f"{noun}es", f"{noun[:-1]}ies")


def is_register_of_key(lookup: Lookup) -> bool:
    """Return whether the name says that it lists every key. `closed_shops` lists only some."""
    qualifiers = _list_table_nouns(lookup)[:-1]
    return is_named_after_key(lookup) and set(qualifiers) <= set(_list_key_nouns(lookup))


def _list_key_nouns(lookup: Lookup) -> list[str]:
    return [word for word in split_words(lookup.key[0]) if word not in _KEY_WORDS]


def _list_table_nouns(lookup: Lookup) -> list[str]:
    # By dbt's convention, `stg_crm__shops` has its source's name before the two underscores.
    name = lookup.table.rpartition(".")[2].rpartition("__")[2]
    return [word for word in split_words(name) if word not in _LAYER_WORDS]


def remove_repeats(script: ParsedScript, lookup: Lookup) -> exp.Query:
    """Return the script's query as it would be if the joined table had one row for each key."""
    query = script.writes[0].query.copy()
    ctes = {cte.alias.lower(): cte.this for cte in query.find_all(exp.CTE)}
    key = ", ".join(exp.to_identifier(name, quoted=True).sql(script.dialect) for name in lookup.key)
    for join in list(query.find_all(exp.Join)):
        table, _ = _find_stored_table(join.this, ctes)
        if table is None or _read_key(join)[0] != lookup.key:
            continue
        if script.resolve_table_name(table) == lookup.table:
            first_rows = exp.select("*").from_(join.this.copy())
            first_rows = first_rows.qualify(
                f"ROW_NUMBER() OVER (PARTITION BY {key}) = 1", dialect=script.dialect
            )
            join.set("this", first_rows.subquery(join.this.alias_or_name))
    return query


def _find_stored_table(node: exp.Expr, ctes: dict[str, exp.Expr]) -> tuple[exp.Table | None, bool]:
    """Return the table behind CTEs and subqueries, and whether all its rows come through."""
    is_whole = True
    unvisited = dict(ctes)
    while True:
        if isinstance(node, exp.Table) and (node.db or node.name.lower() not in unvisited):
            return node, is_whole
        query = unvisited.pop(node.name.lower()) if isinstance(node, exp.Table) else node.unnest()
        if not isinstance(query, exp.Select) or not query.args.get("from_"):
            return None, False
        is_whole = is_whole and not any(query.args.get(name) for name in _NARROWING_CLAUSES)
        node = query.args["from_"].this


def _read_key(join: exp.Join) -> tuple[tuple[str, ...], bool]:
    """Return the joined table's columns that must be equal, and whether that is the only test."""
    if join.args.get("using"):
        return tuple(column.name for column in join.args["using"]), True
    condition = join.args.get("on")
    if condition is None:
        return (), False
    condition = condition.unnest()
    terms = list(condition.flatten()) if isinstance(condition, exp.And) else [condition]
    alias = join.this.alias_or_name.lower()
    key = [
        side.name
        for term in terms
        if isinstance(term, exp.EQ)
        for side in (term.left, term.right)
        if isinstance(side, exp.Column) and side.table.lower() == alias
    ]
    return tuple(key), len(key) == len(terms)


def measure_repeats(
    lookup: Lookup, table: Table, profile: TableProfile | None, queries: BudgetedQueries
) -> float:
    """Return the share of the joined table's rows that repeat its key."""
    spellings = {column.lower(): column for column in table.columns}
    if not all(column.lower() in spellings for column in lookup.key):
        return 0
    sql = TableSql(table.name, queries.dialect, None)
    source = sql.whole_table
    if profile and table.partitioned:
        source = profile.sql.select_days(profile.days)
    columns = [sql.quote_column(spellings[column.lower()]) for column in lookup.key]
    has_key = " AND ".join(f"{column} IS NOT NULL" for column in columns)
    key = f"IF({has_key}, {sql.pack_values(columns)}, NULL)"
    [row] = queries.run(f"SELECT COUNT({key}) AS keyed, COUNT(DISTINCT {key}) AS ids FROM {source}")
    keyed = read_number(row, "keyed")
    return 1 - read_number(row, "ids") / keyed if keyed else 0
