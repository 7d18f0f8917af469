"""Signs in to Google with gcloud's access token if set, or else Application Default Credentials."""

import os
from dataclasses import dataclass
from functools import partial
from typing import Any

import google.auth
from google.auth import exceptions, jwt
from google.auth.transport.requests import AuthorizedSession, Request
from google.oauth2.credentials import Credentials

from tools.sources.base import SourceError
from tools.sources.cloud.tls import SharedTlsAdapter
from tools.sources.remote import TransientError

TOKEN_VARIABLE = "CLOUDSDK_AUTH_ACCESS_TOKEN"
LOGIN_COMMAND = "gcloud auth application-default login"
OAUTH_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_CONNECTION_POOL_SIZE = 32


@dataclass(frozen=True)
class GoogleIdentity:
    """Google credentials, and an HTTP session that uses them."""

    credentials: Any
    session: AuthorizedSession

    @property
    def principal(self) -> str | None:
        """The account's email, or None for an access token, which does not name its owner."""
        for attribute in ("service_account_email", "account"):
            account: str | None = getattr(self.credentials, attribute, None)
            if account:
                return account
        id_token = getattr(self.credentials, "id_token", None)
        if not id_token:
            return None
        claims = jwt.decode(id_token, verify=False)  # type: ignore[no-untyped-call]
        return claims.get("email") or None


class SetupError(SourceError):
    """Google Cloud cannot be read until a person changes the setup. `command` may do that."""

    def __init__(self, problem: str, command: str | None = None, *, lead_in: str = "Run") -> None:
        message = f"{problem} {lead_in}: {command}" if command else problem
        super().__init__(message)
        self.problem = problem
        self.command = command


class RejectedError(SetupError):
    """Google did not accept the credentials."""


def build_rejected_credentials_error() -> SourceError:
    """Return an error that names the rejected credentials and says how to renew them."""
    if os.environ.get(TOKEN_VARIABLE):
        return RejectedError(
            f"Google rejected {TOKEN_VARIABLE}, which may have expired. Renew it or unset it."
        )
    return RejectedError(
        "Google rejected your Application Default Credentials, which may have expired.",
        LOGIN_COMMAND,
    )


def sign_in(seconds: float) -> GoogleIdentity:
    """Return the user's identity. Raise `SourceError` if there are no valid credentials."""
    try:
        credentials = _load_credentials(seconds)
    except exceptions.DefaultCredentialsError as error:
        key_file = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
        if key_file:
            raise SourceError(
                f"GOOGLE_APPLICATION_CREDENTIALS names {key_file}, which holds no credentials."
            ) from error
        raise SetupError("There are no Application Default Credentials.", LOGIN_COMMAND) from error
    except exceptions.TransportError as error:
        raise TransientError("Google's sign-in service could not be reached.") from error
    except exceptions.GoogleAuthError as error:
        raise build_rejected_credentials_error() from error
    return _build_identity(credentials)


def build_token_identity(token: str, account: str) -> GoogleIdentity:
    """Return an identity for an access token whose account is known."""
    return _build_identity(Credentials(token, account=account))  # type: ignore[no-untyped-call]


def _load_credentials(seconds: float) -> Any:
    token = os.environ.get(TOKEN_VARIABLE)
    if token:
        quota_project = os.environ.get("CLOUDSDK_BILLING_QUOTA_PROJECT")
        return Credentials(  # type: ignore[no-untyped-call]
            token.strip(), quota_project_id=quota_project
        )
    credentials: Any
    credentials, _ = google.auth.default(OAUTH_SCOPES)
    # Refresh now. Otherwise each of the requests that are about to start together would do it.
    credentials.refresh(partial(Request(), timeout=seconds))
    return credentials


def _build_identity(credentials: Any) -> GoogleIdentity:
    session = AuthorizedSession(credentials)  # type: ignore[no-untyped-call]
    for scheme in ("https://", "http://"):
        session.mount(scheme, SharedTlsAdapter(pool_maxsize=_CONNECTION_POOL_SIZE))
    return GoogleIdentity(credentials, session)
