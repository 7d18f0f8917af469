"""Validates the `airflow` setting, which is a Composer environment or a server's URL."""

import re
from urllib.parse import urlsplit

COMPOSER_ENVIRONMENT_PATTERN = r"projects/[\w.:-]+/locations/[\w-]+/environments/[\w-]+"
# For example: https://abc-dot-europe-west1.composer.googleusercontent.com
_COMPOSER_URL_PATTERN = (
    r"https://[\w.-]+\.composer\.(?:googleusercontent\.com|cloud\.google\.com)/?"
)
_COMPOSER_PATTERN = rf"composer|{COMPOSER_ENVIRONMENT_PATTERN}|{_COMPOSER_URL_PATTERN}"
# A host, with an optional port and path. For example: http://airflow.internal:8080/prod
_URL_PATTERN = r"https?://(?:[\w.-]+|\[[\d:a-f]+\])(?::\d{1,5})?(?:/[\w.~/-]*)?"
# What follows the base URL in the address of a page. For example: /dags/orders/grid
_PAGE_SUFFIX_PATTERN = r"/(?:home|dags|api/v\d)(?:/.*)?$|/+$"


def is_composer(address: str) -> bool:
    """Return True if the address is Cloud Composer's. No other is sent Google credentials."""
    return re.fullmatch(_COMPOSER_PATTERN, address, re.ASCII) is not None


def validate_airflow_address(address: str) -> str:
    """Return the address, with a URL cut to its base. Raise `ValueError` if it is not valid."""
    if not is_composer(address) and not _is_server_url(address):
        raise ValueError(
            "it must be composer, projects/P/locations/L/environments/E, "
            "or a server's base URL with no password in it"
        )
    if "://" not in address:
        return address
    # People copy the address of the page that they are on.
    url = urlsplit(address)
    return url._replace(path=re.sub(_PAGE_SUFFIX_PATTERN, "", url.path)).geturl()


def _is_server_url(address: str) -> bool:
    if not re.fullmatch(_URL_PATTERN, address, re.ASCII):
        return False
    try:
        # This raises for a port that is out of range, or a malformed IPv6 address.
        return urlsplit(address).port != 0
    except ValueError:
        return False


def format_composer_site(environment: str) -> str:
    """Return `project:location:name` for `projects/P/locations/L/environments/E`."""
    return ":".join(environment.split("/")[1::2])
