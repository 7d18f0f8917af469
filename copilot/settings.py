"""`sre-copilot.toml`: a local estate, and the team's vetted scripts."""

import hashlib
import json
import tomllib
from pathlib import Path
from typing import Self

import webencodings
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from copilot.errors import UsageError
from tools.actions.script import ScriptSettings

FILE_NAME = "sre-copilot.toml"


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class EstateSettings(_Section):
    logs: str | None = None
    warehouse: str | None = None
    lineage: str | None = None
    partition_columns: dict[str, str] = {}


class Settings(_Section):
    name: str | None = None
    estate: EstateSettings = EstateSettings()
    model: str | None = None
    allow_rows: bool = False
    scripts: tuple[ScriptSettings, ...] = ()

    @model_validator(mode="after")
    def _script_names_differ(self) -> Self:
        if len({script.name for script in self.scripts}) < len(self.scripts):
            raise ValueError("two scripts have the same name")
        return self

    @property
    def needs_trust(self) -> bool:
        return self != self.without_powers()

    def without_powers(self) -> Self:
        """What is left when nothing may start a program or send data out."""
        model = self.model if self.model == "none" else None
        return self.model_copy(update={"model": model, "allow_rows": False, "scripts": ()})

    def fingerprint(self) -> str:
        """Changes with any value, but not with comments or layout."""
        values = json.dumps(self.model_dump(exclude_defaults=True), sort_keys=True, default=sorted)
        return hashlib.sha256(values.encode()).hexdigest()


def find_settings(folder: Path) -> Path | None:
    return next((path for parent in (folder, *folder.parents) if (path := parent / FILE_NAME).is_file()), None)


def load_settings(path: Path) -> Settings:
    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", "replace")
        return Settings.model_validate(tomllib.loads(text))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from error
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, fault['loc'])) or 'settings'}: "
            + ("not a known setting" if fault["type"] == "extra_forbidden" else fault["msg"])
            for fault in error.errors()
        )
        raise UsageError(f"{path}: {'; '.join(faults)}.") from error
