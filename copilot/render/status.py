"""Draws an environment's status as terminal text."""

import shlex

from rich.console import Group, RenderableType

from copilot.domain.report import Diagnosis
from copilot.domain.status import EnvironmentStatus, StatusProblem
from copilot.render import display
from copilot.render.diagnosis import build_advice_and_gap_rows, render_footnotes
from copilot.render.error import list_error_lines
from tools.names import list_briefly, shorten_table_name

_MAX_LISTED_NAMES = 4


def render_headline(status: EnvironmentStatus, name: str) -> RenderableType:
    """Return the status, the environment's name and the summary, on one line."""
    label = (status.status.upper(), display.STATUS_STYLES[status.status])
    if status.problems:
        # A problem is certain, even if its cause is not.
        label = ("UNHEALTHY", display.STATUS_STYLES["failed"])
    return display.render_text(label, f"  {name}: {status.summary}")


def render_problem(problem: StatusProblem) -> RenderableType:
    """Return a problem's cause, its error's own words, and what it affects."""
    cause = (problem.cause or "unknown cause", "bold")
    error_lines = list_error_lines(problem.error, is_brief=True) if problem.error else []
    return display.render_labelled_rows(
        [
            (problem.kind.upper(), [display.render_text(cause, f"  {problem.summary}")]),
            ("Error", [display.render_text(line) for line in error_lines]),
            ("Runs", _render_names(problem.runs)),
            ("Tables", _render_names(list(map(shorten_table_name, problem.tables)))),
        ]
    )


def render_next_command(problem: StatusProblem, flags: list[str]) -> RenderableType:
    """Return the command that diagnoses the problem."""
    question = [problem.question] if problem.question else []
    command = shlex.join(["sre-copilot", "diagnose", *flags, *question])
    return display.render_text(("Next     ", "bold cyan"), (command, "dim"))


def render_notes(status: EnvironmentStatus) -> RenderableType:
    """Return the advice, what could not be read, and what was checked."""
    notes = Diagnosis(
        status=status.status,
        summary=status.summary,
        checked=status.checked,
        gaps=status.gaps,
        advice=status.advice,
    )
    rows = build_advice_and_gap_rows(notes)
    return Group(display.render_labelled_rows(rows), render_footnotes(notes))


def _render_names(names: list[str]) -> list[RenderableType]:
    return display.render_optional(list_briefly(names, _MAX_LISTED_NAMES))
