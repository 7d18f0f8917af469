"""Helpers for sources that write their own `Authorization` header."""

import os
from base64 import b64encode
from typing import TypeVar

from tools.sources.base import SourceError

RequestT = TypeVar("RequestT")


def skip_netrc(request: RequestT) -> RequestT:
    """Return the request as it is. Pass this as `auth`, or ~/.netrc replaces the credentials."""
    return request


def read_token(variable: str, subject: str) -> str:
    """Return the token in an environment variable, or "" if there is none.

    Raise `SourceError` if the token cannot be sent in a header.
    """
    token = os.environ.get(variable, "").strip()
    if not is_valid_token(token):
        raise SourceError(
            f"{variable} has characters that are not valid in a token.", subject=subject
        )
    return token


def is_valid_token(token: str) -> bool:
    """Return whether every character can be sent in a header."""
    return token.isascii() and token.isprintable()


def format_basic_credentials(username: str, password: str) -> str:
    """Return the header's value for a user name and password that come from the environment."""
    return "Basic " + b64encode(os.fsencode(f"{username}:{password}")).decode()
