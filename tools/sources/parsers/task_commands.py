"""Reads a task's rendered fields for the day that it works on, its SQL files and its dbt use."""

import re
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from pathlib import PurePosixPath
from typing import Any, Literal

from tools.sources.parsers.times import find_single_date

DbtUse = Literal["builds", "reads", "among_other_work"]
"""A task that `builds` or `reads` does nothing but run dbt."""

_COMMAND_FIELDS = ("bash_command", "command", "cmds", "arguments")
_ARGUMENT_FIELDS = (*_COMMAND_FIELDS, "op_args", "op_kwargs", "templates_dict", "vars", "filepath")
# A date that is further from the run's own is a constant, such as the first day of a history.
_MAX_DAY_DISTANCE = timedelta(days=7)
# Cosmos's operators, such as DbtRunLocalOperator and DbtTestKubernetesOperator.
_DBT_OPERATOR = re.compile(r"Dbt(?P<verb>Run(?!Operation)|Build|Seed|Snapshot|Test|Source)[A-Z]")
_QUOTED = re.compile(r"""'[^']*'|"[^"$`]*\"""")
_SEPARATOR = re.compile(r"(?<!>)&|[;|\n`]|\$\(")
_SQL_FILE = re.compile(r"(?<![\w./-])[\w./-]{1,300}\.sql(?![\w./-])")
_PYTHON_FILE = re.compile(r"(?<![\w./-])[\w./-]{1,300}\.py(?![\w./-])")
_SHELL_FILE = re.compile(r"(?<![\w./-])[\w./-]{1,300}\.(?:ba)?sh(?![\w./-])")
_PYTHON_MODULE = re.compile(r"\bpython[\d.]* -m ([\w.]{1,300})")
_ASSIGNMENT = re.compile(r"\w+=")
_SETUP_PROGRAMS = frozenset({"cd", "export", "set", "source", ".", "echo", "tee", "true"})
_BUILDING_VERBS = frozenset({"build", "run", "seed", "snapshot"})
_READING_VERBS = frozenset({"test", "source", "deps", "debug", "compile", "docs", "parse", "ls"})


def find_task_day(fields: Mapping[str, Any], run_time: datetime | None) -> date | None:
    """Return the one day that a task's arguments name, if it is near the time of its DAG run."""
    day = find_single_date(list_arguments(fields))
    if day is None or run_time is None or abs(day - run_time.date()) > _MAX_DAY_DISTANCE:
        return None
    return day


def list_sql_files(fields: Mapping[str, Any]) -> list[str]:
    """Return the paths of the SQL files that a task's arguments name, in order."""
    text = " ".join(list_arguments(fields))
    return list(dict.fromkeys(_SQL_FILE.findall(text)))


def list_python_files(fields: Mapping[str, Any]) -> list[str]:
    """Return the paths of the Python files and modules that a task's command runs."""
    command = _read_command(fields)
    modules = [f"{name.replace('.', '/')}.py" for name in _PYTHON_MODULE.findall(command)]
    return list(dict.fromkeys([*_PYTHON_FILE.findall(command), *modules]))


def list_shell_files(fields: Mapping[str, Any]) -> list[str]:
    """Return the paths of the shell scripts that a task's command runs."""
    return list(dict.fromkeys(_SHELL_FILE.findall(_read_command(fields))))


def list_arguments(fields: Mapping[str, Any]) -> list[str]:
    """Return the text of each field that holds a task's command or arguments."""
    return [str(fields[name]) for name in _ARGUMENT_FIELDS if fields.get(name)]


def find_dbt_use(operator: str, fields: Mapping[str, Any]) -> DbtUse | None:
    """Return how a task uses dbt, or None if neither its operator nor its command shows that."""
    match = _DBT_OPERATOR.match(operator)
    if match:
        return "builds" if match["verb"].lower() in _BUILDING_VERBS else "reads"
    commands = _split_commands(_read_command(fields))
    work = [words for words in commands if words[0] not in _SETUP_PROGRAMS]
    dbt_commands = [words for words in work if "dbt" in map(_get_file_name, words)]
    if not dbt_commands:
        return None
    if not all(map(_is_plain_dbt, work)):
        return "among_other_work"
    builds = any(not _BUILDING_VERBS.isdisjoint(words) for words in dbt_commands)
    return "builds" if builds else "reads"


def _read_command(fields: Mapping[str, Any]) -> str:
    """Return the shell command of a Bash task, or the command of a container."""
    words: list[Any] = []
    for name in _COMMAND_FIELDS:
        value = fields.get(name) or []
        words += value if isinstance(value, list) else [value]
    if words[1:2] == ["-c"]:
        words = words[2:]
    return " ".join(map(str, words))


def _split_commands(script: str) -> list[list[str]]:
    """Return the words of each command in a script, without quoted text and variable settings."""
    script = _QUOTED.sub("_", script.replace("\\\n", " "))
    commands = [
        [word.strip('"') for word in command.split() if not _ASSIGNMENT.match(word)]
        for command in _SEPARATOR.split(script)
    ]
    return [words for words in commands if words and not words[0].startswith("#")]


def _is_plain_dbt(words: list[str]) -> bool:
    # A macro that `run-operation` calls may write anything.
    has_known_verb = not (_BUILDING_VERBS | _READING_VERBS).isdisjoint(words)
    return _get_file_name(words[0]) == "dbt" and has_known_verb and "run-operation" not in words


def _get_file_name(word: str) -> str:
    return PurePosixPath(word).name
