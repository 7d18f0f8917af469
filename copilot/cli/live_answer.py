"""Shows a model's answer on the terminal while it is being written."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.segment import SegmentLines

from copilot.cli import output
from copilot.domain import events
from copilot.render.markdown import render_markdown
from copilot.render.progress import render_progress
from copilot.workspace.workspace import Workspace


class _Draft:
    """The end of the text so far. What has scrolled off the screen could not be erased."""

    text = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = console.render_lines(render_markdown(self.text), options, pad=False)
        yield SegmentLines(lines[-max(1, console.height - 2) :], new_lines=True)


@contextmanager
def show_work(workspace: Workspace, model: str | None) -> Iterator[events.EventHandler]:
    """Give a handler that shows every step, if the work is slow and a person is watching.

    A model's text goes to stderr and is erased at the end, so that stdout holds only the answer
    that passed the checks.
    """
    if not sys.stderr.isatty() or not (model or workspace.settings.google.projects):
        yield output.print_file_progress
        return
    if not model:
        yield output.print_progress
        return
    draft = _Draft()
    console = Console(stderr=True, highlight=False)
    live = Live(draft, console=console, transient=True, auto_refresh=False, redirect_stdout=False)

    def show(event: events.Event) -> None:
        """Redraw the draft, or print a line of progress above it."""
        if isinstance(event, events.AnswerTextEvent):
            draft.text = event.add_to(draft.text)
            live.start()
            live.refresh()
            return
        line = render_progress(event)
        if line:
            console.print(line, soft_wrap=True)

    try:
        yield show
    finally:
        live.stop()
