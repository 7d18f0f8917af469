"""Copying from a terminal, which may be inside tmux or at the far end of SSH."""

import os
import shutil
import subprocess
from typing import Any

from textual.app import App


def copy(app: App[Any], text: str) -> str:
    """Returns what can honestly be said about it: a terminal gives no receipt."""
    # tmux's default settings drop the escape sequence, but its own buffer works.
    if os.environ.get("TMUX") and shutil.which("tmux"):
        loaded = subprocess.run(
            ["tmux", "load-buffer", "-w", "-"], input=text.encode(), capture_output=True, check=False
        )
        if loaded.returncode == 0:
            return "The command is in tmux's buffer."
    app.copy_to_clipboard(text)
    return "Sent to the terminal's clipboard. If it is not there, sre-copilot show prints it."
