"""Finds the tables that a question means when it names a column or a dashboard."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import replace

from copilot.evidence.client import ToolClient
from copilot.evidence.run_history import is_ad_hoc
from copilot.triage.scope.inventory import Inventory
from copilot.triage.scope.named_exposures import find_named_exposures
from copilot.triage.scope.subject import QuestionSubject
from tools.analysis.contents.columns import is_measure
from tools.names import ends_with_name, split_words
from tools.question_names import is_identifier
from tools.records import Table
from tools.scope import Scope

_MAX_DESCRIBED_TABLES = 60
_MAX_LOOSE_WORDS = 10
# These are parts of many measures' names, and do not say what is measured.
_QUALIFIERS = frozenset(
    split_words(
        "total count number num sum avg average mean min max first last latest new old per net "
        "value time day daily week weekly month night high low good bad error warning run load"
    )
)


async def resolve_columns(
    subject: QuestionSubject, inventory: Inventory, tool_client: ToolClient
) -> QuestionSubject:
    """Return the subject with the tables of the columns or the exposures that the question names.

    This applies to a name that fits no job or table, and to a question in which no word does.
    """
    if subject.unconfirmed_run:
        return subject
    found = await _resolve_column_names(subject, inventory, tool_client)
    if found and found.tables:
        return found
    resolved = await _resolve_exposures(found or subject, inventory, tool_client)
    if resolved:
        return resolved
    return found or subject


async def _resolve_column_names(
    subject: QuestionSubject, inventory: Inventory, tool_client: ToolClient
) -> QuestionSubject | None:
    scope = inventory.scope
    unmatched = subject.list_unmatched_names()
    unknown = [*unmatched, *subject.missing]
    words = _list_loose_words(subject, scope)
    is_about_job = scope.is_only_about_runs or (unmatched and scope.complaints)
    if not (unknown or words) or (is_about_job and not scope.is_about_contents):
        return None
    if not tool_client.has_tool("check_contents"):
        return None
    tables = await _describe_tables(inventory, tool_client)
    owners = {
        name: [table.name for table in tables if _has_column(table, name)] for name in unknown
    }
    missing = [name for name in unknown if not owners[name]]
    owning_tables = []
    if unmatched or subject.is_guess:
        owning_tables = [table for names in owners.values() for table in names]
    owning_tables = list(dict.fromkeys(owning_tables)) or _list_tables_measuring(words, tables)
    if owning_tables and (unmatched or _should_replace_guess(subject, owning_tables, inventory)):
        return QuestionSubject([], tables=owning_tables, missing=missing, notes=subject.notes)
    if not unmatched:
        return replace(subject, missing=missing)
    if scope.is_about_contents and not any(map(is_identifier, missing)):
        # People name a figure in their own words. A fault may still be found, but not ruled out.
        runs = [run for run in inventory.history.runs if not is_ad_hoc(run)]
        return QuestionSubject(runs, missing=missing, is_guess=True)
    return None


def _should_replace_guess(
    guess: QuestionSubject, tables: Sequence[str], inventory: Inventory
) -> bool:
    """Return False if the guess is better: its good runs vouch for tables with no known job."""
    if any(map(inventory.history.list_writers, tables)):
        return True
    return bool(inventory.list_open_failures(guess.runs))


async def _resolve_exposures(
    subject: QuestionSubject, inventory: Inventory, tool_client: ToolClient
) -> QuestionSubject | None:
    unknown = [*subject.list_unmatched_names(), *subject.missing]
    if not subject.unmatched_name and not subject.is_guess:
        return None
    names = unknown or _list_loose_words(subject, inventory.scope)
    named = await find_named_exposures(names, inventory.tables, tool_client)
    if not named:
        return None
    tables = [table for found in named.values() for exposure in found for table in exposure.tables]
    notes = [
        f"“{name}” was taken to mean the tables that {exposure.name} reads."
        for name, found in named.items()
        for exposure in found
    ]
    return QuestionSubject(
        [],
        tables=list(dict.fromkeys(tables)),
        missing=[name for name in unknown if name not in named],
        notes=[*subject.notes, *notes],
    )


def _list_loose_words(subject: QuestionSubject, scope: Scope) -> list[str]:
    """Return the words that may say what a question with no known name is about."""
    # A pasted error or alert has many words, and they are about its run.
    is_pasted = "failure" in scope.symptoms or len(scope.columns) > _MAX_LOOSE_WORDS
    if not subject.is_guess or is_pasted:
        return []
    return [word for word in scope.columns if word.removesuffix("s") not in _QUALIFIERS]


async def _describe_tables(inventory: Inventory, tool_client: ToolClient) -> list[Table]:
    descriptions = await asyncio.gather(
        *(
            tool_client.fetch(Table, "describe_table", table=name)
            for name in inventory.tables[:_MAX_DESCRIBED_TABLES]
        )
    )
    return [table for versions in descriptions for table in versions]


def _list_tables_measuring(words: Collection[str], tables: Sequence[Table]) -> list[str]:
    """Return the tables with a measure that a loose word names, as "fares" does `fare_pence`.

    Other columns, such as `status`, have names that questions use for other things.
    """
    names = [
        table.name
        for table in tables
        for column in table.columns
        if is_measure(table, column) and any(_is_word_of(word, column) for word in words)
    ]
    return list(dict.fromkeys(names))


def _has_column(table: Table, name: str) -> bool:
    """Return whether a name is a column of the table, perhaps with the table's name before it."""
    qualifier, _, column = name.lower().rpartition(".")
    if qualifier and not ends_with_name(table.name, qualifier):
        return False
    if is_identifier(name):
        return any(own.lower() == column for own in table.columns)
    return any(_is_word_of(name, own) for own in table.columns)


def _is_word_of(name: str, column: str) -> bool:
    """Return whether the column has all the words of the name, in the singular or the plural."""
    stems = {word.removesuffix("s") for word in split_words(name)}
    return stems <= {word.removesuffix("s") for word in split_words(column)}
