"""Reads the trackers' credentials, which come only from environment variables."""

import os

from tools.sources.base import SourceError
from tools.sources.http_auth import format_basic_credentials, read_token

TOKEN_VARIABLES = {"jira": "SRE_COPILOT_JIRA_TOKEN", "github": "SRE_COPILOT_GITHUB_TOKEN"}
JIRA_EMAIL_VARIABLE = "SRE_COPILOT_JIRA_EMAIL"


def build_authorization_header(tracker: str) -> str:
    """Return the value of the `Authorization` header. Raise `SourceError` if there is no token.

    Jira Cloud takes an email address with its token. Data Center and GitHub take only a token.
    """
    token = _require_token(tracker)
    email = os.environ.get(JIRA_EMAIL_VARIABLE, "").strip()
    if tracker == "jira" and email:
        return format_basic_credentials(email, token)
    return f"Bearer {token}"


def build_command_environment(tracker: str) -> dict[str, str]:
    """Return the variables that the script which files a ticket signs in with.

    Raise `SourceError` if the token is missing or malformed.
    """
    _require_token(tracker)
    names = [TOKEN_VARIABLES[tracker]]
    if tracker == "jira":
        names.append(JIRA_EMAIL_VARIABLE)
    return {name: os.environ[name] for name in names if name in os.environ}


def _require_token(tracker: str) -> str:
    variable = TOKEN_VARIABLES[tracker]
    token = read_token(variable, subject=tracker)
    if not token:
        raise SourceError(f"{variable} is not set.", subject=tracker)
    return token
