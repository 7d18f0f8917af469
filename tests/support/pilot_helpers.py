"""Helpers that open the real TUI, drive it with Textual's pilot, and read its screen."""

import asyncio
import io

from rich.console import Console

from copilot.config.environment import EnvironmentRef
from copilot.ledger.store import Ledger
from copilot.tui.app import CopilotApp
from copilot.tui.main_screen import POLLER_WORKER_GROUP
from copilot.tui.review import INPUT_GUARD_SECONDS
from copilot.tui.session import LaunchOptions
from copilot.workspace.workspace import Workspace
from tools.sources.exports.files import ExportFile

SMALL = (80, 24)
LARGE = (200, 50)
TIMEOUT_SECONDS = 60
POLL_SECONDS = 0.05


def create_app(folder, model=None, **options):
    """Return an app for the folder's settings file or, if it has none, for its exported files."""

    def load_options():
        """Open the ledger and the workspace."""
        ledger = Ledger()
        settings = folder / "sre-copilot.toml"
        if settings.exists():
            workspace = Workspace.from_environment(EnvironmentRef(settings_path=settings), ledger)
        else:
            workspace = Workspace.from_files([ExportFile(folder, "")], folder.name)
        return LaunchOptions(workspace, ledger, model, **options)

    return CopilotApp(load_options)


def read_screen(app):
    """Return the text that the terminal shows."""
    console = Console(width=app.size.width, height=app.size.height, file=io.StringIO(), record=True)
    console.print(
        app.screen._compositor.render_update(full=True, screen_stack=app._background_screens)
    )
    return console.export_text()


async def wait_for(pilot, condition):
    """Wait until the condition is true. On a timeout, fail and show the screen."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + TIMEOUT_SECONDS
    while not condition():
        assert loop.time() < deadline, read_screen(pilot.app)
        await asyncio.sleep(POLL_SECONDS)


async def wait_for_text(pilot, text):
    """Wait until the screen shows the text."""
    await wait_for(pilot, lambda: text in read_screen(pilot.app))


async def wait_until_idle(pilot):
    """Wait until the main screen is open and no job, refresh or other worker is running."""
    await wait_for(pilot, lambda: _is_idle(pilot.app))
    await pilot.pause()


def _is_idle(app):
    main = app.main_screen
    if main is None or main.job_runner.current_job or main.poller.is_refreshing:
        return False
    return all(worker.group == POLLER_WORKER_GROUP for worker in app.workers)


async def open_review(pilot):
    """Open the review screen, and wait until it accepts keys."""
    await wait_for_text(pilot, "Press p")
    await wait_until_idle(pilot)
    await pilot.press("p")
    await wait_for_text(pilot, "Cancel")
    await pilot.pause(2 * INPUT_GUARD_SECONDS)


async def run_palette_command(pilot, title):
    """Run the palette command that has this title."""
    await wait_until_idle(pilot)
    await pilot.press("colon")
    await wait_for_text(pilot, "Search for commands")
    pilot.app.screen.query_one("Input").value = title
    choices = pilot.app.screen.query_one("CommandList")
    await wait_for(
        pilot, lambda: choices.option_count and choices.get_option_at_index(0).hit.text == title
    )
    await pilot.pause()
    await pilot.press("enter")


async def submit_text(pilot, text):
    """Set the focused field's text and press Enter. The pilot would take 0.1 s for each key."""
    field = pilot.app.focused
    if hasattr(field, "text"):
        field.text = text
    else:
        field.value = text
    await pilot.pause()
    await pilot.press("enter")
