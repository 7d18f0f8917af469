"""The registry of actions. Only an action in the registry can be proposed as a fix."""

import pkgutil
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from pydantic import ValidationError

from policies.commands import Shape
from tools import actions
from tools.actions.base import Action, Arguments, PreconditionError
from tools.actions.plan import Plan, Situation
from tools.records import Record


class Fix(Record):
    """An action and its arguments. This is all that triage, a model or an operator can ask for."""

    action: str
    arguments: dict[str, Any] = {}

    @property
    def argument_words(self) -> list[str]:
        """Return the arguments in the form that `sre-copilot propose` takes."""
        return [f"{name}={value}" for name, value in self.arguments.items() if value is not None]


class ActionRegistry:
    """The built-in and configured actions, in order of priority."""

    def __init__(self, *configured: Action) -> None:
        """Register the built-in actions and the configured ones.

        `configured` holds a team's scripts, and the built-in actions that have settings. Each of
        those replaces the unconfigured action with the same name.
        """
        built_in = [action_class() for action_class in _discover_action_classes()]
        by_name = {action.name: action for action in (*built_in, *configured)}
        by_priority = sorted(by_name.values(), key=lambda action: action.priority)
        self._actions = {action.name: action for action in by_priority}

    def __iter__(self) -> Iterator[Action]:
        return iter(self._actions.values())

    def __getitem__(self, name: str) -> Action:
        if name not in self._actions:
            raise PreconditionError(f"{name} is not a registered action.")
        return self._actions[name]

    @property
    def shapes(self) -> list[Shape]:
        """Return the shape of every command that a registered action can plan."""
        shapes: list[Shape] = []
        for action in self:
            shapes.extend(action.shapes)
        return shapes

    def suggest(self, situation: Situation, *, may_rerun: bool = True) -> Fix | None:
        """Return the first fix that fits. If `may_rerun` is False, skip fixes that rerun a job."""
        if may_rerun and situation.correction:
            rerun = self._suggest_rerun(situation)
            if rerun:
                return rerun
        is_rerun_allowed = may_rerun and situation.remedy != "manual"
        for action in self:
            if action.reruns_job and not is_rerun_allowed:
                continue
            if not action.applies_to(situation) or not action.fixes_cause(situation):
                continue
            arguments = action.suggest(situation)
            if arguments is not None:
                return Fix(action=action.name, arguments=arguments)
        return None

    def _suggest_rerun(self, situation: Situation) -> Fix | None:
        """Return a rerun for a failure whose cause has been corrected.

        A rerun that is meant for the cause comes first. A script for another cause comes last.
        """
        reruns = [action for action in self if action.reruns_job and action.applies_to(situation)]
        reruns.sort(key=lambda rerun: (not rerun.fixes_cause(situation), rerun.runs_custom_program))
        without_cause = situation.model_copy(update={"cause": None})
        for action in reruns:
            arguments = action.suggest(situation) if action.fixes_cause(situation) else None
            if arguments is None:
                arguments = action.suggest(without_cause)
            if arguments is not None:
                return Fix(action=action.name, arguments=arguments)
        return None

    def plan(self, fix: Fix, situation: Situation) -> Plan:
        """Return the plan for a fix. Raise `PreconditionError` if the fix does not fit."""
        action = self[fix.action]
        if not action.applies_to(situation):
            message = f"{action.name} does not apply to {situation.run.job}."
            raise PreconditionError(f"{message} {action.not_applicable_hint}".strip())
        arguments = _validate_arguments(action, fix.arguments)
        given = arguments.model_dump(exclude_none=True)
        arguments_fix_cause = action.arguments_fix_cause(situation, given)
        answers_cause = action.fixes_cause(situation) or arguments_fix_cause
        follows_correction = action.reruns_job and situation.correction
        if not (answers_cause or follows_correction or situation.by_operator):
            raise PreconditionError(f"{action.name} does not fix {situation.cause}.")
        plan = action.plan(situation, arguments)
        caution = _describe_lasting_cause(situation)
        # The review must say what has changed before work that succeeded is done again.
        is_after_change = situation.correction and situation.run.state == "succeeded"
        if action.reruns_job and caution and (is_after_change or not answers_cause):
            return plan.with_first_caution(caution)
        return plan


def _describe_lasting_cause(situation: Situation) -> str | None:
    """Return the caution for a rerun that does not itself remove the cause."""
    has_failed = situation.run.state != "succeeded"
    if situation.correction:
        outcome = "the job will fail again" if has_failed else "the fault will come back"
        return f"{situation.correction} If the cause is still there, {outcome}."
    if situation.cause is None:
        return None
    if not has_failed:
        return "This helps only if the job's input and code are right now."
    return (
        f"This does nothing about {situation.cause}. "
        "Unless you have fixed that, the job will fail the same way."
    )


@cache
def _discover_action_classes() -> list[type[Action]]:
    """Import every module of this package, and return the action classes in them."""
    classes: list[type[Action]] = []
    for module in pkgutil.walk_packages(actions.__path__, "tools.actions."):
        # A `call` module is the stand-alone script of an action, and defines no action.
        if not module.name.endswith(".call"):
            classes.extend(_list_action_classes(import_module(module.name)))
    # A class is found again in each module that imports it.
    return list(dict.fromkeys(classes))


def _list_action_classes(module: ModuleType) -> list[type[Action]]:
    """Return the module's actions. A class with no `name` of its own is only a base class."""
    classes = [member for member in vars(module).values() if isinstance(member, type)]
    return [cls for cls in classes if issubclass(cls, Action) and "name" in vars(cls)]


def _validate_arguments(action: Action, arguments: Mapping[str, Any]) -> Arguments:
    """Return the typed arguments. Raise `PreconditionError` with every problem in them."""
    try:
        return action.arguments.model_validate(arguments)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            location = ".".join(map(str, problem["loc"]))
            problems.append(f"{location}: {problem['msg']}")
        accepted = ", ".join(action.parameters) or "none"
        raise PreconditionError(
            f"Bad arguments for {action.name}. {'; '.join(problems)}. It takes: {accepted}."
        ) from error
