"""Finds the tables in the SQL that a task's files hold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tools.records import WriteMode


@dataclass(frozen=True)
class SqlTables:
    """The known tables that some SQL writes and reads."""

    modes: dict[str, WriteMode | None] = field(default_factory=dict)
    """How it writes each output. Only appending is certain before a template is filled in."""
    inputs: tuple[str, ...] = ()
    links: tuple[tuple[str, str], ...] = ()
    """Each table that a statement reads, with the table which that statement writes."""


def find_sql_tables(scripts: Sequence[str], resolve_name: Callable[[str], str | None]) -> SqlTables:
    """Return the tables in templated SQL. `resolve_name` gives a known table's full name."""
    # The SQL parser is slow to load, and most tasks name no SQL file.
    from sqlglot import exp

    from tools.analysis.templated_sql import parse_templated_sql
    from tools.sources.parsers.write_modes import find_target_table, list_write_modes

    def resolve(table: exp.Table | None) -> str | None:
        return resolve_name(".".join(part.name for part in table.parts)) if table else None

    statements_by_output: dict[str, list[exp.Expr]] = {}
    named_tables = []
    links = []
    parsed = [statement for sql in scripts for statement in parse_templated_sql(sql) or []]
    for statement in parsed:
        output = resolve(find_target_table(statement))
        if output:
            statements_by_output.setdefault(output, []).append(statement)
        cte_names = {cte.alias for cte in statement.find_all(exp.CTE)}
        for table in statement.find_all(exp.Table):
            name = resolve(table) if table.db or table.name not in cte_names else None
            named_tables.append(name)
            if name and output and name != output:
                links.append((name, output))

    modes: dict[str, WriteMode | None] = {}
    for output, statements in statements_by_output.items():
        # What a deletion covers depends on the template's values.
        only_inserts = all(isinstance(statement, exp.Insert) for statement in statements)
        appends = only_inserts and set(list_write_modes(statements, "")) == {"append"}
        modes[output] = "append" if appends else None
    inputs = [table for table in dict.fromkeys(named_tables) if table and table not in modes]
    return SqlTables(modes, tuple(inputs), tuple(dict.fromkeys(links)))
