"""Which model, if any, was chosen. Credentials lying around are never a choice."""

import os
import re

from copilot.errors import UsageError
from copilot.ledger import Ledger
from copilot.workspace import Workspace

DEFAULT_GEMINI = "gemini-3.8-flash"
_REMEMBERED = "model"


def _choice(flag: str | None, workspace: Workspace, ledger: Ledger) -> str | None:
    return flag or os.environ.get("SRE_COPILOT_MODEL") or workspace.settings.model or ledger.choice(_REMEMBERED)


def chosen_model(flag: str | None, workspace: Workspace, ledger: Ledger) -> str | None:
    choice = (_choice(flag, workspace, ledger) or "none").strip()
    if not re.fullmatch(r"\w[\w./@-]*", choice):
        raise UsageError(f"{choice!r} is not a model. Give gemini, a Gemini model's id, or none.")
    return {"none": None, "gemini": DEFAULT_GEMINI}.get(choice.lower(), choice)


def could_offer_gemini(flag: str | None, workspace: Workspace, ledger: Ledger) -> bool:
    """Whether there are credentials for Gemini, and nobody has yet said yes or no to it."""
    has_key = any(map(os.environ.get, ("GEMINI_API_KEY", "GOOGLE_API_KEY")))
    on_vertex = any(
        os.environ.get(name, "").lower() in ("1", "true")
        for name in ("GOOGLE_GENAI_USE_ENTERPRISE", "GOOGLE_GENAI_USE_VERTEXAI")
    )
    return (has_key or on_vertex) and not _choice(flag, workspace, ledger)


def remember_model(ledger: Ledger, choice: str) -> None:
    ledger.choose(_REMEMBERED, choice)
