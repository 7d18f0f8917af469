"""Small screens that a key opens: help, and the offer of a model."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.screen import ModalScreen
from textual.widgets import Button, Static

from copilot import display
from copilot.tui.review import Choice

_KEYS = {
    "/": "Ask a question. Typing any other letter starts one too",
    "p": "Review the proposed fix. There, Tab then Enter runs it",
    "c": "Copy the proposed command",
    "Tab": "Move between the timeline, the finding and the prompt",
    "j k g G": "Scroll, as do the arrows, PgUp and PgDn",
    "Esc": "Stop the model and keep triage's answer; leave the prompt",
    "q": "Quit",
}


class Help(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark,enter", "dismiss")]

    def compose(self) -> ComposeResult:
        keys = Static(display.labelled((key, [display.text(does)]) for key, does in _KEYS.items()), classes="dialog")
        keys.border_title, keys.border_subtitle = "Keys", "Esc closes"
        yield keys


class GeminiOffer(ModalScreen[str | None]):
    AUTO_FOCUS = "#none"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss")]

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Static(
                "Gemini can read further than the rules do. Log lines, run settings, table statistics and GEMINI.md "
                "would go to it, with secrets and personal data masked. "
                "Your answer is remembered; --model overrides it.\n"
            )
            with Horizontal(id="choices"):
                yield Choice("Rules only", "none")
                yield Choice("Use Gemini", "gemini")

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.dismiss(event.button.id)
