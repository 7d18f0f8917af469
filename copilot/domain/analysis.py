"""Defines the result of an analysis, whether the rules or a model made it."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from copilot.domain.report import Answer, Diagnosis, Patch, Usage
from tools.actions.registry import Fix
from tools.records import Gap


@dataclass(frozen=True)
class AnalysisResult:
    """A diagnosis, with the fix, answers and views that came with it."""

    diagnosis: Diagnosis
    fix: Fix | None
    patch: Patch | None = None
    answers: list[Answer] = field(default_factory=list)
    views: list[dict[str, Any]] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)

    def with_gaps(self, *gaps: Gap) -> Self:
        """Return the result with these gaps added to its diagnosis, without duplicates."""
        return replace(self, diagnosis=self.diagnosis.with_gaps(*gaps))
