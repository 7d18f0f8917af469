"""The choice of a live environment. The ledger needs it, and none of the other settings."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict

from tools.sources.airflow import address
from tools.sources.cloud.settings import ProjectId


class EnvironmentRef(BaseModel):
    """The options that chose a live environment.

    They are stored with an incident, so that its fix can be approved from any folder.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    settings_path: Path | None = None
    profile: str | None = None
    projects: tuple[ProjectId, ...] = ()
    read_only: bool = False
    airflow: Annotated[str, AfterValidator(address.validate_airflow_address)] | None = None

    def shares_settings_with(self, other: "EnvironmentRef | None") -> bool:
        """Return whether both use the same checkout or profile, whatever their other flags."""
        if other is None:
            return False
        return self.settings_path == other.settings_path and self.profile == other.profile

    def as_read_only(self) -> Self:
        """Return the same environment, with actions turned off."""
        return self.model_copy(update={"read_only": True})
