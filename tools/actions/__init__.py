"""The registry: the only fixes that can be proposed."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from policies.commands import Shape
from tools.actions.base import Action, Plan, Situation, Unfit
from tools.actions.resubmit_batch import ResubmitBatch
from tools.records import Record


class Fix(Record):
    """A choice of action and arguments. This is all that triage or a model can ask for."""

    action: str
    arguments: dict[str, Any] = {}


class Registry:
    def __init__(self, scripts: Iterable[Action] = ()) -> None:
        # A team's own script knows the job better than a general action, so it comes first.
        self._actions = {action.name: action for action in (*scripts, ResubmitBatch())}

    def __iter__(self) -> Iterator[Action]:
        return iter(self._actions.values())

    @property
    def shapes(self) -> list[Shape]:
        return [shape for action in self for shape in action.shapes]

    def suggest(self, situation: Situation) -> Fix | None:
        for action in self if situation.remedy != "manual" else ():
            fits = situation.cause in action.answers and action.applies_to(situation.run)
            if fits and (arguments := action.suggest(situation)) is not None:
                return Fix(action=action.name, arguments=arguments)
        return None

    def plan(self, fix: Fix, situation: Situation) -> Plan:
        action = self._actions.get(fix.action)
        if action is None:
            raise Unfit(f"{fix.action} is not a registered action.")
        if not action.applies_to(situation.run):
            raise Unfit(f"{action.name} does not apply to {situation.run.job}.")
        if situation.cause not in action.answers:
            raise Unfit(f"{action.name} does not answer {situation.cause}.")
        return action.plan(situation, _validated(action, fix.arguments))


def _validated(action: Action, arguments: Mapping[str, Any]) -> Any:
    try:
        return action.arguments.model_validate(arguments)
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise Unfit(f"Bad arguments for {action.name}. {faults}.") from error
