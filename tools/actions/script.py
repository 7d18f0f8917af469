"""Runs a team's own script, which people have vetted and settings pin by its hash."""

import hashlib
import os
import pwd
import shutil
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, create_model

from policies.commands import Shape
from tools.actions.base import Action, Arguments, PreconditionError
from tools.actions.plan import PinnedScript, Plan, Risk, Situation
from tools.actions.script_parameters import DateParameter, IntegerParameter, ScriptParameter
from tools.causes import Cause
from tools.names import ends_with_name, slugify
from tools.records import Run

ScriptIdentifier = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
TimeoutSeconds = Annotated[int, Field(ge=1, le=86_400)]

_SETTINGS_UNCHANGED = (
    "The fix changes only what it reruns. The job's own settings stay as they are, "
    "so its next run can fail the same way."
)


class ScriptSettings(Arguments):
    """One `[[scripts]]` table of the settings."""

    name: ScriptIdentifier
    summary: str
    path: str
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")]
    interpreter: str | None = None
    jobs: Annotated[tuple[str, ...], Field(min_length=1)]
    answers: Annotated[frozenset[Cause], Field(min_length=1)]
    writes: tuple[str, ...] = ()
    repeatable: bool = False
    risk: Risk = "medium"
    undo: str = "Its settings do not say."
    environment: tuple[VariableName, ...] = ()
    timeout_seconds: TimeoutSeconds = 600
    parameters: dict[ScriptIdentifier, ScriptParameter] = {}

    @property
    def action_name(self) -> str:
        """The name of the script's action."""
        return f"script.{self.name}"


def find_declared_outputs(scripts: Iterable[ScriptSettings]) -> dict[str, str]:
    """Return each job's table, from the scripts that have one job and one table.

    Any other script does not show which job writes what. It may also rebuild tables downstream.
    """
    return {
        slugify(script.jobs[0]): script.writes[0]
        for script in scripts
        if len(script.jobs) == 1 and len(script.writes) == 1
    }


def get_operator_name() -> str:
    """Return user@host for this process.

    The user comes from the system account, because anyone can set an environment variable.
    """
    try:
        user = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        user = f"uid {os.geteuid()}"
    return f"{user}@{socket.gethostname()}"


def read_pinned_script(script: PinnedScript, folder: str | Path) -> bytes:
    """Return the script's content. Raise `PreconditionError` if it is unreadable or has changed."""
    try:
        content = Path(folder, script.path).read_bytes()
    except OSError as error:
        raise PreconditionError(f"Cannot read {script.path}: {error.strerror}.") from error
    if hashlib.sha256(content).hexdigest() != script.sha256:
        raise PreconditionError(
            f"{script.path} has changed since it was vetted: "
            "its sha256 no longer matches the one in settings."
        )
    return content


def is_installed(program: str, folder: Path) -> bool:
    """Return True if the program can be run. A path is relative to `folder`; a name is on PATH."""
    if "/" in program:
        return shutil.which(folder / program) is not None
    return shutil.which(program) is not None


class ScriptAction(Action):
    """Runs one script from the settings, with a flag for each of its parameters."""

    # A team's own script knows its job best.
    priority = 0
    runs_custom_program = True

    def __init__(self, settings: ScriptSettings, folder: Path) -> None:
        self._settings = settings
        self._folder = folder
        self._command = _build_command(settings)
        self._script = PinnedScript(path=self._command[-1], sha256=settings.sha256.lower())

        self.name = settings.action_name
        self.summary = settings.summary
        self.answers = settings.answers
        self.risk = settings.risk
        self.is_repeatable = settings.repeatable
        self.arguments = _build_arguments_model(settings)
        flags = {
            _format_flag(name): parameter.pattern for name, parameter in settings.parameters.items()
        }
        self.shapes = [
            Shape(action=self.name, words=self._command, flags=flags, required=frozenset(flags))
        ]

    def applies_to(self, situation: Situation) -> bool:
        """Return True if the settings list the run's job."""
        return situation.run.job in map(slugify, self._settings.jobs)

    def fixes_cause(self, situation: Situation) -> bool:
        """Return True if the run failed, and the settings list its cause.

        This holds even for an input that has not arrived, because the script may fetch it.
        """
        return situation.cause in self.answers and situation.run.broke

    def suggest(self, situation: Situation) -> dict[str, Any] | None:
        """Return a value for every parameter. Raise `PreconditionError` if one is unknown."""
        parameters = self._settings.parameters
        values = {name: parameter.suggest(situation) for name, parameter in parameters.items()}
        unknown = [name for name, value in values.items() if value is None]
        if unknown:
            raise PreconditionError(
                f"{self.name} needs {', '.join(unknown)}, which the failed run does not record."
            )
        return values

    def adapt_arguments(self, arguments: Mapping[str, Any], situation: Situation) -> dict[str, Any]:
        """Give each date this run's own day, and each missing argument its suggested value."""
        adapted = dict(arguments)
        for name, parameter in self._settings.parameters.items():
            if name not in adapted or isinstance(parameter, DateParameter):
                adapted[name] = parameter.suggest(situation)
        return adapted

    def plan(self, situation: Situation, arguments: Arguments) -> Plan:
        """Return the script's command, after checking the arguments and the script's hash."""
        settings = self._settings
        run = situation.run
        values = arguments.model_dump(by_alias=True)
        for name, parameter in settings.parameters.items():
            parameter.check(name, values[name], run)
        self._require_runnable()

        replaced = self._find_replaced_values(run, values)
        flags = [f"{_format_flag(name)}={value}" for name, value in values.items()]
        return Plan(
            action=self.name,
            arguments=arguments.model_dump(by_alias=True, mode="json"),
            argv=(*self._command, *flags),
            target=run.job,
            identity=get_operator_name(),
            risk=self.risk,
            changes=tuple(f"{name}: {old} → {values[name]}" for name, old in replaced.items()),
            new_values={name: str(values[name]) for name in replaced},
            undo=settings.undo,
            afterwards=(_SETTINGS_UNCHANGED,) if replaced else (),
            writes=_list_written_tables(settings, run),
            script=self._script,
            folder=str(self._folder),
            environment=settings.environment,
            seconds=settings.timeout_seconds,
        )

    def _require_runnable(self) -> None:
        """Raise `PreconditionError` if the script has changed or its interpreter is missing."""
        read_pinned_script(self._script, self._folder)
        interpreter = self._settings.interpreter
        if interpreter and not is_installed(interpreter, self._folder):
            raise PreconditionError(
                f"The interpreter of {self.name}, {interpreter}, is not installed."
            )

    def _find_replaced_values(self, run: Run, new_values: Mapping[str, Any]) -> dict[str, int]:
        """Return the failed run's value of each integer parameter that the fix changes."""
        replaced = {}
        for name, parameter in self._settings.parameters.items():
            if not isinstance(parameter, IntegerParameter):
                continue
            old_value = parameter.read_run_value(run)
            if old_value is not None and old_value != new_values[name]:
                replaced[name] = old_value
        return replaced


def _build_command(settings: ScriptSettings) -> tuple[str, ...]:
    """Return the start of the command. Its last word is the script's path."""
    if settings.interpreter:
        return (settings.interpreter, settings.path)
    if "/" in settings.path:
        return (settings.path,)
    # A bare name would be searched for on PATH.
    return (f"./{settings.path}",)


def _build_arguments_model(settings: ScriptSettings) -> type[Arguments]:
    """Return a model with one field for each of the script's parameters."""
    # Fields use aliases, because pydantic reserves names such as `schema` and `copy`.
    fields: dict[str, Any] = {
        f"{name}_": (parameter.annotation, _build_field(name, parameter))
        for name, parameter in settings.parameters.items()
    }
    return create_model(settings.name, __base__=Arguments, **fields)


def _build_field(name: str, parameter: ScriptParameter) -> Any:
    """Return a field that is required, unless its value is the same default for every run."""
    if isinstance(parameter, DateParameter) or parameter.default is None:
        return Field(alias=name)
    if isinstance(parameter, IntegerParameter) and parameter.from_setting:
        return Field(alias=name)
    return Field(default=parameter.default, alias=name)


def _format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _list_written_tables(settings: ScriptSettings, run: Run) -> tuple[str, ...]:
    """Return the tables that the settings list, under their full names, or else the run's."""
    if not settings.writes:
        # A log may not mention all the tables that its job writes.
        return () if run.traits.is_inferred and run.may_write_more else run.outputs
    tables = []
    for name in settings.writes:
        full_names = [table for table in run.outputs if ends_with_name(table, name)]
        tables.append(full_names[0] if len(full_names) == 1 else name)
    return tuple(tables)
