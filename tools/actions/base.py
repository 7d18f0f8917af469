"""What an action is: typed arguments in, one exact command out."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from policies.commands import Shape
from tools.causes import Cause
from tools.records import Record, Run

Risk = Literal["low", "medium", "high"]
Remedy = Literal["heap", "overhead", "manual"]


class Unfit(Exception):
    """The action cannot do this faithfully or safely. The message says why."""


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


@dataclass(frozen=True)
class Situation:
    """A diagnosed failure, as an action needs to see it."""

    cause: Cause
    run: Run
    last_good: Run | None = None
    remedy: Remedy = "heap"


class Script(Record):
    path: str
    sha256: str


class Plan(Record):
    """Everything that the review shows and an approval covers."""

    action: str
    arguments: dict[str, Any]
    argv: tuple[str, ...]
    target: str
    identity: str
    risk: Risk
    changes: tuple[str, ...] = ()
    undo: str
    writes: tuple[str, ...] = ()
    script: Script | None = None
    folder: str | None = None
    environment: tuple[str, ...] = ()
    seconds: int = 600
    advisory: str | None = None

    def fingerprint(self) -> str:
        covered = self.model_dump(include={"argv", "target", "identity", "script", "folder", "environment"})
        return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()[:32]


class Action(ABC):
    name: str
    summary: str
    answers: frozenset[Cause]
    risk: Risk
    arguments: type[Arguments]
    shapes: Sequence[Shape]

    @property
    def parameters(self) -> dict[str, dict[str, Any]]:
        """Each argument's type and bounds, in JSON Schema's words."""
        return {
            name: {key: value for key, value in schema.get("anyOf", [schema])[0].items() if key != "title"}
            for name, schema in self.arguments.model_json_schema()["properties"].items()
        }

    @abstractmethod
    def applies_to(self, run: Run) -> bool: ...

    @abstractmethod
    def suggest(self, situation: Situation) -> dict[str, Any] | None:
        """The arguments that answer this failure, or None if none do."""

    @abstractmethod
    def plan(self, situation: Situation, arguments: Any) -> Plan:
        """`arguments` is an instance of `self.arguments`. Raises `Unfit`."""
