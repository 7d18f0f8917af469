"""Tells a result that summarises a table from one that shows its rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from sqlglot import exp

from policies.sql.functions import (
    COLLECTOR_FUNCTIONS,
    EXTREME_VALUE_FUNCTIONS,
    QUANTILE_FUNCTIONS,
    STATISTIC_FUNCTIONS,
)
from policies.verdict import PolicyDeniedError, quote_untrusted

MIN_GROUP_SIZE = 5
MAX_QUANTILES = 100

_HAVING = f"HAVING COUNT(*) >= {MIN_GROUP_SIZE}"
_ADVICE = (
    "Select only aggregates such as COUNT(*), COUNT(DISTINCT x), SUM, AVG, MIN or MAX. "
    f"With GROUP BY, or any aggregate but a count, add {_HAVING}."
)
_COUNT_FUNCTIONS = ("COUNT", "COUNTIF", "COUNT_IF", "COUNT_STAR")
_SUMMARY_FUNCTIONS = STATISTIC_FUNCTIONS | EXTREME_VALUE_FUNCTIONS | QUANTILE_FUNCTIONS
_PLAIN_NUMBER = re.compile(r"\d+(?:\.\d+)?")
# DuckDB's `lower(payload -> '$.email')` parses as a lambda, which hides the column.
_ROW_BY_ROW = (exp.Star, exp.Columns, exp.Window, exp.Lambda)
# DuckDB's `COLUMNS('.*')` names its columns in a string, so the tree has no column for them.
_ROW_BY_ROW_FUNCTIONS = COLLECTOR_FUNCTIONS | {"COLUMNS"}
# Ways to fit many values into the one that MIN, MAX or a quantile returns.
_PACKING_NODES = (exp.DPipe, exp.Struct, exp.Tuple, exp.Array, exp.Map, exp.ToMap, exp.Columns)
_PACKING_CALLS = re.compile(
    r"CONCAT\w*|FORMAT|PRINTF|\w*TO_JSON\w*|JSON_(?:ARRAY|OBJECT|SET|ARRAY_APPEND|ARRAY_INSERT)"
    r"|ROW|STRUCT\w*|MAP|COLUMNS|LIST_(?:VALUE|CONCAT|ZIP)|ARRAY_(?:CONCAT|TO_STRING)"
)
# These put one value inside another, unless their later arguments are literals.
_SPLICING_CALLS = {"REPLACE", "REGEXP_REPLACE", "LPAD", "RPAD", "TRANSLATE"}


@dataclass(frozen=True)
class _Grouping:
    """What the GROUP BY of one SELECT names. All is empty if there is no GROUP BY."""

    columns: frozenset[str] = frozenset()
    positions: frozenset[str] = frozenset()
    is_all: bool = False

    def includes(self, output: exp.Expr, position: int) -> bool:
        """Return whether a whole output column is a grouping key. Positions start at 1."""
        if self.is_all or str(position) in self.positions:
            return True
        return output.alias.upper() in self.columns


def refuse_rows(tree: exp.Expr) -> None:
    """Raise `PolicyDeniedError` if the query's result could show a table's rows."""
    pending = [tree]
    shown_values: list[exp.Expr] = []
    while pending:
        query = pending.pop()
        if isinstance(query, exp.SetOperation):
            pending += [query.this, query.expression]
        elif isinstance(query, exp.Subquery):
            pending.append(query.this)
        elif isinstance(query, exp.Select):
            for node in _check_select(query):
                if isinstance(node, exp.Query):
                    pending.append(node)
                else:
                    shown_values.append(node)
        else:
            raise _build_denial(
                "Only a standard SELECT can be checked for this, not pipe syntax, VALUES or PIVOT."
            )
    if shown_values:
        _refuse_packed_values(tree, shown_values)


def _check_select(select: exp.Select) -> Iterator[exp.Expr]:
    """Check each output column, and yield what is left to check.

    That is the scalar subqueries, and the values that an aggregate such as MAX shows unchanged.
    """
    needs_large_groups = select.args.get("group") or _has_summary_other_than_count(select)
    if needs_large_groups and not _has_large_groups(select):
        raise _build_denial(
            f"Without {_HAVING} as a top-level AND term, a result can come from a single row."
        )
    grouping = _read_grouping(select)
    for position, output in enumerate(select.expressions, 1):
        is_key = grouping.includes(output, position)
        for node in output.walk(prune=_is_summary_or_query):
            _refuse_row_by_row(node, select)
            if isinstance(node, exp.Query):
                yield node
            elif _is_summary(node):
                yield from _find_shown_arguments(node)
            elif not is_key:
                _refuse_ungrouped_column(node, grouping)


def _read_grouping(select: exp.Select) -> _Grouping:
    group = select.args.get("group")
    if not group:
        return _Grouping()
    return _Grouping(
        columns=frozenset(column.name.upper() for column in group.find_all(exp.Column)),
        positions=frozenset(literal.name for literal in group.find_all(exp.Literal)),
        is_all=bool(group.args.get("all")),
    )


def _has_summary_other_than_count(select: exp.Select) -> bool:
    for output in select.expressions:
        for node in output.walk(prune=lambda node: isinstance(node, exp.Query)):
            if _get_function_name(node) in _SUMMARY_FUNCTIONS and not _is_count(node):
                return True
    return False


def _refuse_row_by_row(node: exp.Expr, select: exp.Select) -> None:
    function = _get_function_name(node)
    if isinstance(node, _ROW_BY_ROW) or function in _ROW_BY_ROW_FUNCTIONS:
        name = function or node.key.upper()
        raise _build_denial(f"{name} in the output returns values row by row.")
    if isinstance(node, exp.Query) and select.args.get("from_"):
        raise _build_denial(
            "A subquery in the output can repeat each row's values. Move it to FROM."
        )


def _refuse_ungrouped_column(node: exp.Expr, grouping: _Grouping) -> None:
    # `date(ts) 'alias'` parses as a typed literal, with the column as the type's size.
    is_hidden_column = isinstance(node, exp.DataTypeParam) and not node.name.isdigit()
    is_column = isinstance(node, exp.Column) or is_hidden_column
    if is_column and node.name.upper() not in grouping.columns:
        raise _build_denial(
            f"The output column {quote_untrusted(node.name)} would show table rows."
        )


def _is_summary_or_query(node: exp.Expr) -> bool:
    return _is_summary(node) or isinstance(node, exp.Query)


def _is_summary(node: exp.Expr) -> bool:
    if isinstance(node, exp.Filter | exp.WithinGroup):
        return _is_summary(node.this)
    return _get_function_name(node) in _SUMMARY_FUNCTIONS


def _find_shown_arguments(summary: exp.Expr) -> Iterator[exp.Expr]:
    """Yield the arguments whose values an aggregate returns unchanged, as MAX does."""
    if isinstance(summary, exp.Filter | exp.WithinGroup):
        yield from _find_shown_arguments(summary.this)
        if isinstance(summary, exp.WithinGroup):
            yield summary.expression
        return
    function = _get_function_name(summary)
    if function in STATISTIC_FUNCTIONS or not summary.expressions:
        return
    value, *options = summary.expressions
    for option in options:
        # DuckDB's max(x, 1000) returns a list of values.
        if function in EXTREME_VALUE_FUNCTIONS or not _asks_for_few_quantiles(option):
            raise _build_denial(
                f"{function} would list many values. "
                f"Ask for one, or at most {MAX_QUANTILES} quantiles."
            )
    yield value


def _asks_for_few_quantiles(option: exp.Expr) -> bool:
    if isinstance(option, exp.IgnoreNulls | exp.RespectNulls):
        option = option.this
    points = option.expressions if isinstance(option, exp.Array) else [option]
    if len(points) > MAX_QUANTILES + 1:
        return False
    numbers = [_read_number(point) for point in points]
    return all(number is not None and number <= MAX_QUANTILES for number in numbers)


def _refuse_packed_values(tree: exp.Expr, shown_values: list[exp.Expr]) -> None:
    """Deny a shown value that holds many values. Follow each through the aliases of subqueries."""
    tables = {node.alias_or_name.upper() for node in tree.find_all(exp.Table, exp.Subquery)} - {""}
    aliased_values = _group_values_by_alias(tree)
    pending = [*shown_values, *_find_values_renamed_by_position(tree)]
    visited: set[int] = set()
    while pending:
        node = pending.pop()
        if id(node) in visited or _get_function_name(node) in STATISTIC_FUNCTIONS:
            continue
        visited.add(id(node))
        if _names_whole_row(node, tables) or _packs_values(node):
            raise _build_denial(
                "MIN, MAX or a quantile of a whole row, struct or concatenation shows a row. "
                "Use one column."
            )
        if isinstance(node, exp.Column):
            pending += aliased_values.pop(node.name.upper(), [])
        if isinstance(node, exp.Select):
            pending += node.expressions
        else:
            pending += node.iter_expressions()


def _group_values_by_alias(tree: exp.Expr) -> dict[str, list[exp.Expr]]:
    values: dict[str, list[exp.Expr]] = {}
    for alias in tree.find_all(exp.Alias):
        values.setdefault(alias.alias.upper(), []).append(alias.this)
    return values


def _find_values_renamed_by_position(tree: exp.Expr) -> Iterator[exp.Expr]:
    """Yield the inner values that can reach the output under a name other than their own."""
    for node in tree.walk():
        if isinstance(node, exp.Unnest):
            for source in node.expressions:
                if isinstance(source, exp.Array):
                    yield from source.expressions
                else:
                    yield source
        elif isinstance(node, exp.SetOperation):
            yield node.expression
        elif isinstance(node, exp.TableAlias) and node.columns and node.parent:
            yield node.parent


def _names_whole_row(node: exp.Expr, tables: set[str]) -> bool:
    """Return whether the node is a table's name that is used as a value, as in `MAX(t)`."""
    return isinstance(node, exp.Column) and not node.table and node.name.upper() in tables


def _packs_values(node: exp.Expr) -> bool:
    function = _get_function_name(node)
    if function in _SPLICING_CALLS:
        return not all(isinstance(argument, exp.Literal) for argument in node.expressions[1:])
    if isinstance(node, exp.Select):
        return node.args.get("kind") == "STRUCT"
    if isinstance(node, _PACKING_NODES) or function in COLLECTOR_FUNCTIONS:
        return True
    return _PACKING_CALLS.fullmatch(function) is not None


def _has_large_groups(select: exp.Select) -> bool:
    """Return whether a top-level term of HAVING keeps only groups of `MIN_GROUP_SIZE` or more."""
    having = select.args.get("having")
    if not having:
        return False
    count_aliases = {
        output.alias.upper() for output in select.expressions if _is_count(output.unalias())
    }
    # Such a name could mean the grouped column instead of the count.
    count_aliases -= _read_grouping(select).columns
    terms = [having.this]
    while terms:
        term = terms.pop().unnest()
        if isinstance(term, exp.And):
            terms += [term.left, term.right]
        elif _requires_large_count(term, count_aliases):
            return True
    return False


def _requires_large_count(term: exp.Expr, count_aliases: set[str]) -> bool:
    if isinstance(term, exp.GT | exp.GTE):
        larger = term.left
        minimum = _read_number(term.right)
    elif isinstance(term, exp.LT | exp.LTE):
        larger = term.right
        minimum = _read_number(term.left)
    else:
        return False
    if minimum is None:
        return False
    if isinstance(term, exp.GT | exp.LT):
        minimum += 1
    if minimum < MIN_GROUP_SIZE:
        return False
    if isinstance(larger, exp.Column):
        return not larger.table and larger.name.upper() in count_aliases
    return _is_count(larger)


def _is_count(node: exp.Expr) -> bool:
    """Return whether this is a form of COUNT. None exceeds COUNT(*), so any can limit a group."""
    return _get_function_name(node) in _COUNT_FUNCTIONS


def _read_number(node: exp.Expr) -> float | None:
    """Return the value of a plain, unsigned number, or None for any other node."""
    if isinstance(node, exp.Literal) and _PLAIN_NUMBER.fullmatch(node.name):
        return float(node.name)
    return None


def _get_function_name(node: exp.Expr) -> str:
    """Return the name that a call was written with, in upper case, or "" for any other node."""
    return node.name.upper() if isinstance(node, exp.Anonymous) else ""


def _build_denial(problem: str) -> PolicyDeniedError:
    return PolicyDeniedError("row-data", f"{problem} {_ADVICE}")
