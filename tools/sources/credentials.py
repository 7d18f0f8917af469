"""Decides who a command runs as, checks its permissions, and builds its environment variables."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tools.sources.airflow import variables as airflow
from tools.sources.base import SourceError
from tools.sources.tickets import tokens

if TYPE_CHECKING:
    from tools.sources.cloud.client import GoogleClient

_AIRFLOW_VARIABLES = (airflow.TOKEN_VARIABLE, airflow.USERNAME_VARIABLE, airflow.PASSWORD_VARIABLE)
_NETWORK_VARIABLES = (
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
)
# These variables say how to reach Google and how to start gcloud. No other gcloud setting is
# passed on, because it could change what a command does.
_GCLOUD_VARIABLE_PREFIXES = (
    "CLOUDSDK_API_ENDPOINT_OVERRIDES_",
    "CLOUDSDK_PYTHON",
    "CLOUDSDK_PROXY_",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "CLOUDSDK_METRICS_ENVIRONMENT",
    "GCE_METADATA_",
    "NO_GCE_CHECK",
)
_NON_INTERACTIVE_SETTINGS = {
    "CLOUDSDK_CORE_DISABLE_PROMPTS": "true",
    "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
    "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
    "CLOUDSDK_CORE_DISABLE_FILE_LOGGING": "true",
    "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
    "BIGQUERYRC": os.devnull,
}


@dataclass(frozen=True)
class CommandCredentials:
    """The credentials that approved commands run with.

    Methods block, and raise `SourceError`. Their `credentials` argument is a plan's `Credentials`.
    """

    cloud: "GoogleClient | None" = None

    def resolve_principal(self, credentials: str) -> tuple[str, str | None]:
        """Return the principal that the service will see, and who impersonates it, if anyone."""
        if credentials in tokens.TOKEN_VARIABLES:
            return f"the holder of {tokens.TOKEN_VARIABLES[credentials]}", None
        if credentials == "airflow":
            return _describe_airflow_principal(), None
        cloud = self._require_cloud()
        signed_in = cloud.resolve_principal()
        if cloud.settings.impersonate:
            return cloud.settings.impersonate, signed_in
        return signed_in, None

    def list_missing_permissions(self, resource: str, permissions: Sequence[str]) -> list[str]:
        """Return the permissions that commands do not have on a project or a service account."""
        from tools.sources.cloud.permissions import list_missing_permissions

        return list_missing_permissions(self._require_cloud().action_client, resource, permissions)

    def build_secret_environment(self, credentials: str) -> dict[str, str]:
        """Return the command's environment variables that hold secrets."""
        if credentials in tokens.TOKEN_VARIABLES:
            return tokens.build_command_environment(credentials)
        if credentials == "airflow":
            return {name: os.environ[name] for name in _AIRFLOW_VARIABLES if name in os.environ}
        token = self._require_cloud().action_client.get_access_token()
        if credentials == "composer":
            return {airflow.TOKEN_VARIABLE: token}
        # gcloud ignores Application Default Credentials, so it is given a token.
        return {"CLOUDSDK_AUTH_ACCESS_TOKEN": token}

    def build_environment(self, credentials: str, empty_folder: str) -> dict[str, str]:
        """Return the command's environment variables that are not secret."""
        environment = {
            name: value for name, value in os.environ.items() if name.upper() in _NETWORK_VARIABLES
        }
        if credentials != "google":
            return environment

        for name, value in os.environ.items():
            if name.startswith(_GCLOUD_VARIABLE_PREFIXES):
                environment[name] = value
        quota_project = self._require_cloud().action_client.identity.credentials.quota_project_id
        if quota_project:
            environment["CLOUDSDK_BILLING_QUOTA_PROJECT"] = quota_project
        environment.update(_NON_INTERACTIVE_SETTINGS)
        # With an empty configuration, gcloud cannot use any other account.
        environment["CLOUDSDK_CONFIG"] = empty_folder
        return environment

    def _require_cloud(self) -> "GoogleClient":
        if self.cloud is None:
            raise SourceError(
                "The evidence was read from a file, so it cannot be checked in Google Cloud. "
                "Add --project."
            )
        return self.cloud


def _describe_airflow_principal() -> str:
    if os.environ.get(airflow.TOKEN_VARIABLE):
        return f"the holder of {airflow.TOKEN_VARIABLE}"
    username = os.environ.get(airflow.USERNAME_VARIABLE) or "anonymous user"
    return f"Airflow's {username}"
