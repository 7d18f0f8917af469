"""What is being looked at, exported files or a local estate, and what may be done there."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from copilot.errors import UsageError
from copilot.events import Emit
from copilot.ledger import Ledger
from copilot.settings import FILE_NAME, Settings, find_settings, load_settings
from copilot.toolbox import Toolbox
from tools.actions import Registry
from tools.actions.script import VettedScript
from tools.servers import build_servers
from tools.sources.base import Estate, Source
from tools.sources.exports import Exports, File, LimitError


def _within(folder: Path, path: str) -> Path:
    return Path.home() / path[2:] if path.startswith("~/") else folder / path


@dataclass(frozen=True)
class Workspace:
    name: str
    files: Sequence[File]
    settings: Settings
    settings_path: Path | None = None
    untrusted: bool = False
    dead_runs: frozenset[str] = frozenset()

    @classmethod
    def recorded(cls, files: Sequence[File], name: str) -> Self:
        return cls(name, files, Settings())

    @classmethod
    def local(cls, settings_path: Path, ledger: Ledger) -> Self:
        settings, folder = load_settings(settings_path), settings_path.parent
        untrusted = settings.needs_trust and not ledger.trusts(settings_path, settings.fingerprint())
        named = filter(None, (settings.estate.logs, settings.estate.lineage))
        files = [File(_within(folder, path), path) for path in named]
        usable = settings.without_powers() if untrusted else settings
        return cls(settings.name or folder.name, files, usable, settings_path, untrusted, ledger.dead_runs())

    @classmethod
    def nearest(cls, ledger: Ledger) -> Self:
        if path := find_settings(Path.cwd()):
            return cls.local(path, ledger)
        raise UsageError(
            f"There is nothing to look at. Name exported files with --from, or describe an estate in {FILE_NAME}. "
            "To see it work first, run: sre-copilot demo"
        )

    @property
    def is_live(self) -> bool:
        return self.settings_path is not None

    @property
    def folder(self) -> Path:
        return self.settings_path.parent if self.settings_path else Path.cwd()

    @property
    def gaps(self) -> list[str]:
        off = f"{self.settings_path} is not trusted, so its scripts, model and allow_rows are off."
        return [f"{off} Read it, then run: sre-copilot trust"] if self.untrusted else []

    @property
    def registry(self) -> Registry:
        return Registry(VettedScript(script, self.folder) for script in self.settings.scripts)

    async def look(self, emit: Emit, deadline: float | None = None) -> Toolbox:
        """Tools over the estate as it is at this moment."""
        try:
            sources: list[Source] = [Exports(self.files)]
        except LimitError as error:
            raise UsageError(str(error)) from error
        if path := self.settings.estate.warehouse:
            from tools.sources.warehouse import Warehouse

            sources.append(Warehouse(_within(self.folder, path), self.settings.estate.partition_columns))
        servers = build_servers(Estate(sources, self.is_live, self.dead_runs), allow_rows=self.settings.allow_rows)
        return await Toolbox.open(servers, emit, deadline)
