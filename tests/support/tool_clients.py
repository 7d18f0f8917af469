"""The MCP client that a diagnosis would use, for some settings."""

import asyncio

from copilot.config.environment import EnvironmentRef
from copilot.config.settings import load_settings
from copilot.ledger.store import Ledger
from copilot.workspace.workspace import Workspace


async def tools_of(folder, settings, *, trusted=True, seconds=None):
    (path := folder / "sre-copilot.toml").write_text(settings)
    if trusted:
        Ledger().trust(path, load_settings(path).fingerprint())
    deadline = seconds and asyncio.get_running_loop().time() + seconds
    return (
        await Workspace.from_environment(EnvironmentRef(settings_path=path), Ledger()).connect(
            deadline=deadline
        )
    ).tool_client
