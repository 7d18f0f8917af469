"""The Textual app. It draws its first frame while it imports the rest, which is slow to load."""

from __future__ import annotations

import asyncio
import importlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar

from textual import events
from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import Static

from copilot.domain.errors import CopilotError
from copilot.domain.stack import call_with_stack_room
from copilot.tui import colours

if TYPE_CHECKING:
    from copilot.domain.report import Report
    from copilot.tui.main_screen import MainScreen
    from copilot.tui.session import LaunchOptions


class CopilotApp(App[CopilotError]):
    """The TUI. If an error stops it from opening, that error is its return value."""

    CSS_PATH = "app.tcss"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (140, "-wide")]
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c", "interrupt", show=False, priority=True)
    ]

    def __init__(self, load_options: Callable[[], LaunchOptions]) -> None:
        super().__init__()
        self.ansi_theme_dark = colours.DARK_THEME
        self.ansi_theme_light = colours.LIGHT_THEME
        self.main_screen: MainScreen | None = None
        self._load_options = load_options
        self._typed_ahead: list[events.Key | events.Paste] = []

    @property
    def report(self) -> Report | None:
        """The report on screen, if there is one."""
        return self.main_screen.session.report if self.main_screen else None

    def compose(self) -> ComposeResult:
        """Lay out the frame that shows while the main screen loads."""
        yield Static("[b]sre-copilot[/b]", classes="bar")
        yield Static("Checking what is broken…", id="starting")
        yield Static("[b]q[/b] Quit", classes="bar")

    def on_mount(self) -> None:
        """Start loading the main screen, while the first frame is drawn."""
        self.run_worker(self._open_main_screen())

    async def _open_main_screen(self) -> None:
        try:
            options = await asyncio.to_thread(call_with_stack_room, self._load_options)
            # Importing in a thread keeps the app responsive. The next two lines are then instant.
            await asyncio.to_thread(
                call_with_stack_room, importlib.import_module, "copilot.tui.main_screen"
            )
            from copilot.tui.main_screen import MainScreen
            from copilot.tui.session import TuiSession

            session = await asyncio.to_thread(TuiSession, options)
            main_screen = MainScreen(session)
        except CopilotError as error:
            self.exit(error)
            return
        if self.return_code is not None:
            # The user has quit. Textual would build half of the screen, and then fail to draw it.
            return
        await self.push_screen(main_screen)
        self.main_screen = main_screen
        for event in self._typed_ahead:
            self.post_message(event)

    async def on_event(self, event: events.Event) -> None:
        """Let the main screen see each key and paste before Textual handles it."""
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            if self.main_screen is None:
                self._handle_early_input(event)
                return
            if self.main_screen.intercept_input(event):
                return
        await super().on_event(event)

    def _handle_early_input(self, event: events.Key | events.Paste) -> None:
        """Quit, or keep the input until the main screen has loaded."""
        key = event.key if isinstance(event, events.Key) else None
        # After other keys, q is part of a question.
        is_first_key_q = key == "q" and not self._typed_ahead
        if is_first_key_q or key in ("ctrl+c", "ctrl+q"):
            self.exit()
        else:
            self._typed_ahead.append(event)

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        """Yield the commands of the palette."""
        if self.main_screen and screen is self.main_screen:
            yield from self.main_screen.list_palette_commands()
        yield SystemCommand("Theme", "Light, dark and others", self.action_change_theme)
        yield SystemCommand("Quit", "A running fix continues", self.action_quit)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Return whether an action is available. The palette opens only on the main screen."""
        return action != "command_palette" or self.screen is self.main_screen

    def action_interrupt(self) -> None:
        """Pass Ctrl+C to the main screen."""
        if self.main_screen:
            self.main_screen.action_interrupt()
