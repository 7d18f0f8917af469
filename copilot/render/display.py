"""The building blocks of all terminal text: safe text, labelled rows, lists and marks.

All text from outside the program must pass through `render_text` before it is shown.
"""

import unicodedata
from collections.abc import Iterable, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tools.actions.plan import VerificationCheck
from tools.records import DeniedRequest

SENDERS_WORD = "(the sender's word)"
STATUS_STYLES = {
    **dict.fromkeys(("healthy", "verified", "recovered"), "bold green"),
    **dict.fromkeys(("diagnosed", "failed", "high"), "bold red"),
    **dict.fromkeys(
        ("inconclusive", "pending", "running", "unknown", "medium", "waiting", "unfinished"),
        "bold yellow",
    ),
    **dict.fromkeys(("advisory", "rejected", "expired", "low", "open"), "bold"),
}

# Control, format, surrogate, private and unassigned characters, and line and paragraph separators.
_UNPRINTABLE_CATEGORIES = {"Cc", "Cf", "Cs", "Co", "Cn", "Zl", "Zp"}
_CHECK_MARKS = {True: ("✓", "green"), False: ("✗", "red"), None: ("?", "yellow")}
_LABEL_WIDTH = 8

LabelledRow = tuple[str, Sequence[RenderableType]]


def escape_unprintable(text: str) -> str:
    """Escape control and invisible characters, which could move the cursor or hide text."""
    if text.isprintable():
        return text
    return "".join(map(_escape_character, text))


def _escape_character(character: str) -> str:
    if character in "\t\n":
        return " "
    if unicodedata.category(character) in _UNPRINTABLE_CATEGORIES:
        return character.encode("unicode_escape").decode()
    return character


def render_text(*parts: str | tuple[str, str]) -> Text:
    """Join strings or (string, style) pairs. Nothing in them is read as markup."""
    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((escape_unprintable(text), style) for text, style in pairs))


def fit_on_one_line(text: Text) -> Text:
    """Return a copy that ends in an ellipsis where it would otherwise wrap."""
    line = text.copy()
    line.no_wrap = True
    line.overflow = "ellipsis"
    return line


def mark_claim(claimed_state: str | None) -> str:
    """Return the words that follow a state for which a hand-over file is the only source."""
    return f" (the sender says {claimed_state}; not confirmed)" if claimed_state else ""


def render_damaged_incident(incident: str, record: str) -> Text:
    """Return the line that a list shows for an incident that cannot be read."""
    return render_text(
        f"{incident}  ",
        ("damaged", "bold red"),
        f"  It cannot be read: see {record} in the ledger.",
    )


def render_labelled_rows(rows: Iterable[LabelledRow]) -> Table:
    """Return a grid with a label beside each group of lines. Rows without lines are left out."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style="bold cyan", width=_LABEL_WIDTH, no_wrap=True)
    grid.add_column(overflow="fold")
    for label, lines in rows:
        if lines:
            grid.add_row(label, Group(*lines))
    return grid


def render_list(marks_and_lines: Iterable[tuple[str, RenderableType]]) -> list[RenderableType]:
    """Return items with their bullets or numbers, as the lines of a labelled row."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for mark, line in marks_and_lines:
        grid.add_row(render_text(mark), line)
    return [grid] if grid.rows else []


def render_bullets(lines: Iterable[RenderableType]) -> list[RenderableType]:
    """Return a bulleted list, as the lines of a labelled row."""
    return render_list(("•", line) for line in lines)


def render_optional(text: str | None, style: str = "") -> list[RenderableType]:
    """Return one line, or no lines if there is no text."""
    return [render_text((text, style))] if text else []


def render_refusal(denied: DeniedRequest) -> Text:
    """Return a denied request, the rule that denied it, and the reason."""
    return render_text(
        (denied.request, "italic"), " ", (f"[{denied.rule}]", "bold red"), f" {denied.reason}"
    )


def render_check(check: VerificationCheck) -> Text:
    """Return a check with a mark for passed, failed or unknown."""
    return render_text(_CHECK_MARKS[check.passed], f" {check.text}")
