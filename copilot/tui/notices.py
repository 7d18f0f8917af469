"""Shows notices whose text may come from outside the program."""

from textual.notifications import SeverityLevel
from textual.widget import Widget

from copilot.render import display

_NOTICE_SECONDS = 10


def show_notice(screen: Widget, text: str, severity: SeverityLevel = "information") -> None:
    """Show the text as it is written. Textual would read its markup, and pass on its escapes."""
    safe_text = display.escape_unprintable(text)
    screen.notify(safe_text, severity=severity, markup=False, timeout=_NOTICE_SECONDS)
