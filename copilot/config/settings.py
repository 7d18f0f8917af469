"""Defines and loads settings: a checkout's `sre-copilot.toml`, and the user's profiles."""

import hashlib
import json
import os
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Self, TypeVar

import webencodings
from platformdirs import user_config_path
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from copilot.config.access import AccessSettings
from copilot.config.environment import EnvironmentRef
from copilot.config.peers import PeerSettings
from copilot.config.server import RestrictedSource, ServerSettings
from copilot.domain.errors import UsageError
from tools.actions.dbt import DbtSettings
from tools.actions.script import ScriptSettings
from tools.sources import named
from tools.sources.airflow import address
from tools.sources.cloud.settings import GoogleSettings
from tools.sources.external_mcp.settings import McpServerSettings
from tools.sources.model_filters import ModelFilterSettings
from tools.sources.tickets.settings import TicketSettings

_PROJECT_ID_HINT = "a project's id, like acme-prod (not its name or number)"
# What each setting must look like. It is shown in place of the regex that a value did not match.
_FORMAT_HINTS = {
    "projects": _PROJECT_ID_HINT,
    "billing_project": _PROJECT_ID_HINT,
    "impersonate": "a service account's address",
    "github": "a repository's name, like acme/pipelines",
    "jira_project": "a project's key, like DATA",
    "owns": "a project, dataset or table, like acme-prod.bronze",
    "token_variable": "the name of an environment variable",
    "regions": "a region, like us-central1",
    "log_views": "a view's name, like projects/P/locations/L/buckets/B/views/_AllLogs",
    "dlp": "a location's name, like projects/P/locations/L",
    "dlp_inspect_template": "a template's name, like projects/P/locations/L/inspectTemplates/T",
    "dlp_deidentify_template": (
        "a template's name, like projects/P/locations/L/deidentifyTemplates/T"
    ),
    "model_armor": "a template's name, like projects/P/locations/L/templates/T",
}
# Plainer messages for some of Pydantic's error types.
_ERROR_MESSAGES = {
    "extra_forbidden": "not a known setting",
    "unexpected_keyword_argument": "not a known key",
    "tuple_type": 'it must be a list, like ["a", "b"]',
}
_SHOWN_HASH_LENGTH = 16
# Before a full stop, these would read as other paths.
_FOLDER_NAMES = {".": "this file's folder", "..": "the folder above this file"}

ConfigT = TypeVar("ConfigT", bound=BaseModel)


class SettingsSection(BaseModel):
    """A table in a settings file. It cannot be changed, and it rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def _validate_source_key(key: str) -> str:
    if key not in named.SOURCE_KEYS:
        raise ValueError("not a known setting")
    return key


class EstateSettings(SettingsSection):
    """The `[estate]` table, which says where an environment's evidence is.

    It also accepts the key of any other module in `tools.sources.named`.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[Annotated[str, AfterValidator(_validate_source_key)], str]

    logs: str | None = None
    warehouse: str | None = None
    lineage: str | None = None
    partition_columns: dict[str, str] = {}
    replaced: tuple[str, ...] = ()
    repeatable: tuple[str, ...] = ()
    task_tables: dict[str, tuple[str, ...]] = {}
    dbt: str | None = None
    repository: str | None = None
    airflow: Annotated[str, AfterValidator(address.validate_airflow_address)] | None = None

    @property
    def paths(self) -> dict[str, str]:
        """Each key that names a file or a folder, with its value."""
        values = {key: getattr(self, key, None) for key in ("logs", "lineage", *named.SOURCE_KEYS)}
        return {key: value for key, value in values.items() if value}


class Settings(SettingsSection):
    """The contents of a checkout's settings file, or of one profile."""

    name: str | None = None
    # The empty tables are not validated, since that would build their validators at import.
    estate: EstateSettings = EstateSettings.model_construct()
    google: GoogleSettings = GoogleSettings.model_construct()
    dbt: DbtSettings = DbtSettings.model_construct()
    screens: ModelFilterSettings = ModelFilterSettings.model_construct()
    tickets: TicketSettings | None = None
    access: AccessSettings = AccessSettings.model_construct()
    peers: PeerSettings = PeerSettings.model_construct()
    server: ServerSettings = ServerSettings.model_construct()
    restricted: tuple[RestrictedSource, ...] = ()
    signatures: tuple[str, ...] = ()
    read_only: bool = False
    model: str | None = None
    allow_rows: bool = False
    scripts: tuple[ScriptSettings, ...] = ()
    mcp_servers: tuple[McpServerSettings, ...] = ()

    @model_validator(mode="after")
    def _require_distinct_names(self) -> Self:
        if len({script.name for script in self.scripts}) < len(self.scripts):
            raise ValueError("two scripts have the same name")
        if len({server.name for server in self.mcp_servers}) < len(self.mcp_servers):
            raise ValueError("two MCP servers have the same name")
        return self

    @property
    def needs_trust(self) -> bool:
        """Whether any setting takes effect only after `sre-copilot trust`."""
        return self.model_dump() != self.without_privileges().model_dump()

    def describe_privileges(self) -> Iterator[str]:
        """Yield a sentence for each thing that trusting these settings allows."""
        for script in self.scripts:
            short_hash = script.sha256[:_SHOWN_HASH_LENGTH]
            program = script.interpreter or "itself"
            yield f"Once approved, it may run {script.path} (sha256 {short_hash}…) with {program}."
        for server in self.mcp_servers:
            yield server.privilege_description
        yield from self._describe_what_is_sent()
        if self.estate.repository:
            place = _FOLDER_NAMES.get(self.estate.repository, self.estate.repository)
            yield f"It reads the committed code in {place}."
        if self.google.billing_project:
            yield f"It bills queries to {self.google.billing_project}."
        yield from self._describe_what_fixes_may_do()
        if self.allow_rows:
            yield "It lets a model read table rows."
        for key, value in (self.estate.model_extra or {}).items():
            yield f"It reads {key} at {value}."
        yield from self.access.describe_privileges()
        yield from self.peers.describe_privileges()
        yield from self.server.describe_privileges()

    def _describe_what_is_sent(self) -> Iterator[str]:
        if self.model and self.model != "none":
            yield f"It sends masked evidence to {self.model}."
        if self.estate.airflow:
            yield f"It sends Airflow credentials to {self.estate.airflow}."
        if self.tickets:
            if self.tickets.jira:
                yield f"It sends Jira credentials to {self.tickets.jira}."
            if self.tickets.github:
                yield f"It sends a GitHub token to {self.tickets.github_api}."
        model_filters = list(filter(None, (self.screens.dlp, self.screens.model_armor)))
        if model_filters:
            yield f"It sends what a model would read to {' and '.join(model_filters)}."

    def _describe_what_fixes_may_do(self) -> Iterator[str]:
        if self.google.impersonate:
            yield f"Once approved, fixes run as {self.google.impersonate}."
        if self.dbt.target:
            yield f"Once approved, it may run {self.dbt.program} on {self.dbt.target}."
        if self.estate.replaced:
            tables = ", ".join(self.estate.replaced)
            yield f"It lets a fix run on {tables} when its partition has rows."
        for task, written in self.estate.task_tables.items():
            tables = f"only {', '.join(written)}" if written else "no table"
            yield f"It declares that {task} writes {tables}."
        scripts = [f"script.{script.name}" for script in self.scripts if script.repeatable]
        repeatable = ", ".join([*self.estate.repeatable, *scripts])
        if repeatable:
            yield f"It declares that {repeatable} can run twice without doubling rows."

    def without_privileges(self) -> Self:
        """Return the settings that need no trust.

        They cannot start a program, send out data or credentials, or raise the cost limit.
        """
        # The harmless settings are listed, so that a new setting needs trust by default.
        restrictions = self.with_only_restrictions()
        return type(self)(
            name=self.name,
            signatures=self.signatures,
            restricted=restrictions.restricted,
            read_only=restrictions.read_only,
            model=restrictions.model,
            estate=_copy_fields(
                self.estate, ["logs", "warehouse", "lineage", "partition_columns", "dbt"]
            ),
            google=GoogleSettings(
                projects=self.google.projects,
                regions=self.google.regions,
                log_views=self.google.log_views,
                max_bytes_billed=min(
                    self.google.max_bytes_billed, GoogleSettings().max_bytes_billed
                ),
            ),
            server=self.server.without_privileges(),
        )

    def with_only_restrictions(self) -> Self:
        """Return only the settings that forbid something."""
        model = "none" if self.model == "none" else None
        return type(self)(restricted=self.restricted, read_only=self.read_only, model=model)

    def with_overrides(self, environment_ref: EnvironmentRef) -> Self:
        """Return the settings with the projects and the Airflow server that the user chose."""
        settings = self
        stated_projects = self.google.projects
        chosen_projects = environment_ref.projects
        if stated_projects and chosen_projects and set(stated_projects).isdisjoint(chosen_projects):
            # These settings are for another environment. For example, staging must not be read
            # with production's Airflow.
            settings = _copy_fields(self, ["model", "read_only", "screens", "restricted"])

        projects = chosen_projects or stated_projects
        airflow = environment_ref.airflow or settings.estate.airflow
        google = settings.google.model_copy(update={"projects": projects})
        estate = settings.estate.model_copy(update={"airflow": airflow})
        return settings.model_copy(update={"google": google, "estate": estate})

    def list_paths(self) -> list[str]:
        """Return each path that evidence or signatures are read from, as it is written."""
        return list(dict.fromkeys([*self.estate.paths.values(), *self.signatures]))

    def without_paths(self, paths: Collection[str]) -> Self:
        """Return the settings as if these paths had not been written."""
        dropped = {key for key, path in self.estate.paths.items() if path in paths}
        estate = EstateSettings(**self.estate.model_dump(exclude=dropped))
        signatures = tuple(path for path in self.signatures if path not in paths)
        return self.model_copy(update={"estate": estate, "signatures": signatures})

    def fingerprint(self) -> str:
        """Return a hash that changes with any value, but not with comments or layout.

        Ledgers store it to record trust, so the way it is computed must not change.
        """
        values = json.dumps(self.model_dump(exclude_defaults=True), sort_keys=True, default=sorted)
        return hashlib.sha256(values.encode()).hexdigest()


def _copy_fields(section: ConfigT, names: Collection[str]) -> ConfigT:
    """Return a section that has only these fields set. The others have their defaults."""
    return type(section)(**{name: getattr(section, name) for name in names})


class UserSettings(SettingsSection):
    """The contents of the user's own settings file."""

    profiles: dict[str, Settings] = {}


def expand_path(written: str, folder: Path) -> Path:
    """Return the path that a setting means, given the folder of its file."""
    if written.startswith("~/"):
        return Path.home() / written.removeprefix("~/")
    return folder / written


def load_settings(path: Path) -> Settings:
    """Load a checkout's settings file. Raise `UsageError` if it is invalid."""
    return load_toml(Settings, path)


def get_user_settings_path() -> Path:
    """Return the path of the user's own settings file, which may not exist."""
    folder = os.environ.get("SRE_COPILOT_HOME") or user_config_path("sre-copilot")
    return Path(folder).expanduser().absolute() / "settings.toml"


def load_profile(name: str) -> Settings:
    """Load one of the user's profiles. Raise `UsageError` if it does not exist."""
    path = get_user_settings_path()
    profiles = load_toml(UserSettings, path).profiles if path.exists() else {}
    if name not in profiles:
        known_names = ", ".join(profiles) or "none"
        raise UsageError(f"{path} has no [profiles.{name}]. It has: {known_names}.")
    return profiles[name]


def validate_config(model_type: type[ConfigT], values: object, origin: object) -> ConfigT:
    """Build a model from values, or raise a `UsageError` that names `origin` and each problem."""
    try:
        return model_type.model_validate(values)
    except ValidationError as error:
        problems = "; ".join(_describe_error(details) for details in error.errors())
        raise UsageError(f"{origin}: {problems}.") from error


def _describe_error(details: ErrorDetails) -> str:
    """Return a validation error as the name of the setting, and what is wrong with it."""
    keys = [str(part) for part in details["loc"]]
    setting = ".".join(keys) or "settings"
    if details["type"] == "string_pattern_mismatch":
        for key in keys:
            if key in _FORMAT_HINTS:
                return f"{setting}: {details['input']!r} is not {_FORMAT_HINTS[key]}"
    original_message = details["msg"].removeprefix("Value error, ")
    return f"{setting}: {_ERROR_MESSAGES.get(details['type'], original_message)}"


def load_toml(model_type: type[ConfigT], path: Path) -> ConfigT:
    """Load a TOML file into a model. Raise `UsageError` if it is unreadable or invalid."""
    try:
        # This also reads a file with a byte order mark, as some Windows editors write.
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", "replace")
        return validate_config(model_type, tomllib.loads(text), path)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from error
