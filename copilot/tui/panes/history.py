"""The pane that lists earlier incidents from the ledger."""

from dataclasses import dataclass
from typing import ClassVar

from rich.console import Group
from textual.binding import Binding, BindingType

from copilot.domain.report import Report
from copilot.render import display
from copilot.service.results import IncidentListing
from copilot.tui.panes.base import ListPane, PaneRow


@dataclass(frozen=True)
class IncidentRef:
    """The value of a row: the incident to open."""

    id: str


class HistoryPane(ListPane):
    """Lists the stored incidents, and then those that cannot be read."""

    TITLE = "History"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "open", "Open and resume")]

    def on_mount(self) -> None:
        """Show the loading message."""
        self.show_placeholder("Reading the ledger…")

    def draw(self, listing: IncidentListing) -> None:
        """Show the incidents, with the cursor on the first."""
        rows = [_build_row(report) for report in listing.reports]
        for damage in listing.damaged:
            rows.append(PaneRow(display.render_damaged_incident(damage.incident, damage.record)))
        if rows:
            self.show(rows, select=rows[0].value)
        else:
            self.show_placeholder("There are no incidents yet. Press / to ask a question.")


def _build_row(report: Report) -> PaneRow:
    state = report.overall_state
    parts = [
        (f"{report.created:%b %d %H:%M}Z ", "dim"),
        (f"{state.upper():<13}", display.STATUS_STYLES[state]),
        (report.incident, "bold"),
    ]
    proposal = report.current_proposal
    if proposal:
        parts.append((f"  fix {proposal.state}", display.STATUS_STYLES[proposal.state]))
        parts.append((display.mark_claim(proposal.claimed_state), "yellow"))
    parts.append((f"  {report.estate}", "dim"))

    lines = [display.render_text(*parts), display.render_text(f"  {report.summary}")]
    return PaneRow(Group(*map(display.fit_on_one_line, lines)), IncidentRef(report.incident))
