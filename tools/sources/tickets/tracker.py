"""The base class of the trackers. It signs requests, explains refusals, and limits searches."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from http import HTTPStatus
from itertools import islice
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import requests

from policies.masking.masker import mask
from tools.records import Gap, Ticket
from tools.sources.base import Source, SourceAnswer, SourceError
from tools.sources.http_auth import skip_netrc
from tools.sources.parsers import MALFORMED_INPUT_ERRORS
from tools.sources.remote import RequestRunner, TransientError, parse_items
from tools.sources.tickets.tokens import TOKEN_VARIABLES, build_authorization_header

MAX_TICKETS = 10
MAX_PAGES = 3
_MAX_REPLY_BYTES = 20_000_000
_CHUNK_BYTES = 64 * 1024
_MAX_LENGTH_TO_MASK = 20_000
_MAX_EXCERPT_LENGTH = 600
# The share of a request's time limit that may be spent waiting for a rate limit to end.
_MAX_WAIT_SHARE = 0.25
_REFUSED_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_UNKNOWN_PROJECT_STATUSES = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.NOT_FOUND,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)
_TRANSIENT_STATUSES = (
    HTTPStatus.INTERNAL_SERVER_ERROR,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)

T = TypeVar("T")
Json = dict[str, Any]


class IssuePage(NamedTuple):
    """One page of search results."""

    issues: list[Json]
    has_more: bool


def build_masked_excerpt(text: str) -> str:
    """Return the start of the text, masked and on one line.

    The text is masked before it is cut, because half a secret would not be recognised.
    """
    masked = mask(text[:_MAX_LENGTH_TO_MASK])
    return " ".join(masked.split())[:_MAX_EXCERPT_LENGTH]


class TrackerSource(Source):
    """Serves the tickets of one Jira project or one GitHub repository."""

    serves = frozenset({"tickets"})
    kind: str
    """The tracker's key in settings."""
    title: str
    """The tracker's name in messages."""
    access_hint: str
    """What to tell the user about the token when the tracker refuses access."""

    def __init__(self, url: str, project: str, request_runner: RequestRunner) -> None:
        self.url = url
        self.project = project
        """The key of the Jira project, or the name of the GitHub repository."""
        self.name = f"{self.title} at {urlsplit(url).netloc}"
        self._request_runner = request_runner
        self._rate_limited_until = 0.0

    def search_pages(self, words: Sequence[str]) -> Iterator[IssuePage]:
        """Yield pages of the issues that contain all the words."""
        raise NotImplementedError

    def list_labelled_issues(self, label: str) -> Iterable[Json]:
        """Return the issues with this label."""
        raise NotImplementedError

    def parse_ticket(self, issue: Json, where: str) -> Iterator[Ticket]:
        """Yield the ticket for one issue."""
        raise NotImplementedError

    def probe(self) -> None:
        """Raise `SourceError` if the project or the repository cannot be read."""
        raise NotImplementedError

    def check(self) -> str:
        """Return a line for `doctor`. Raise `SourceError` if the tracker cannot be read."""
        self.probe()
        return f"{self.project} is readable in {self.name}"

    def search_tickets(self, words: Sequence[str]) -> SourceAnswer[Ticket]:
        """Yield the first tickets that contain all the words, and a gap if there may be more."""
        remaining = MAX_TICKETS
        pages = self._translate_parse_errors(lambda: self.search_pages(words))
        for page in islice(pages, MAX_PAGES):
            yield from self._parse_tickets(page.issues[:remaining])
            remaining -= len(page.issues)
            if remaining >= 0 and not page.has_more:
                return
            if remaining <= 0:
                break
        yield Gap(
            kind="truncated",
            subject=self.project,
            text=f"More tickets in {self.project} may match. Add a word to narrow the search.",
        )

    def filed(self, tracker: str, label: str) -> SourceAnswer[Ticket]:
        """Return the tickets with this label, if `tracker` names this tracker."""
        if tracker != self.kind:
            return ()
        issues = self._translate_parse_errors(lambda: self.list_labelled_issues(label))
        return self._parse_tickets(issues)

    def _parse_tickets(self, issues: Iterable[Json]) -> SourceAnswer[Ticket]:
        located = ((issue, f"a ticket in {self.project}") for issue in issues)
        return parse_items(self.parse_ticket, located, could_hide_problem=True)

    def _translate_parse_errors(self, read: Callable[[], Iterable[T]]) -> Iterator[T]:
        """Yield what `read` returns. Raise `SourceError` if a reply has an unexpected shape."""
        try:
            yield from read()
        except MALFORMED_INPUT_ERRORS as error:
            raise SourceError(
                f"{self.name} gave a reply that was not understood.",
                kind="not_understood",
                subject=self.name,
            ) from error

    def get(self, route: str, **query: str | int) -> Any:
        """Return the JSON reply to a signed GET request."""
        headers = {
            "Accept": "application/json",
            "Authorization": build_authorization_header(self.kind),
        }

        def request(seconds: float) -> Any:
            """Make one attempt, with this timeout."""
            try:
                with requests.get(
                    self.url + route,
                    params=query,
                    headers=headers,
                    auth=skip_netrc,
                    # The target of a redirect must not get the token.
                    allow_redirects=False,
                    timeout=seconds,
                    stream=True,
                ) as reply:
                    self._raise_if_rate_limited(reply)
                    self._raise_for_status(reply)
                    return self._read_json(reply)
            except requests.RequestException as error:
                raise TransientError(
                    f"{self.name} could not be reached ({type(error).__name__})."
                ) from error

        cache_key = ("api", route, repr(query))
        return self._request_runner(self.name, cache_key, request, before=self._wait_for_rate_limit)

    def _read_json(self, reply: requests.Response) -> Any:
        content = bytearray()
        for chunk in reply.iter_content(_CHUNK_BYTES):
            content += chunk
            if len(content) > _MAX_REPLY_BYTES:
                raise SourceError(f"{self.name} gave a reply of over 20 MB.", subject=self.name)
        try:
            return json.loads(content)
        except (ValueError, RecursionError) as error:
            raise SourceError(
                f"{self.name} did not answer in JSON. Is {self.url} its base URL?",
                kind="not_understood",
                subject=self.name,
            ) from error

    def _wait_for_rate_limit(self) -> None:
        """Sleep through a short rate limit. During a long one, raise so that nothing is sent."""
        seconds = self._rate_limited_until - time.time()
        if seconds > self._request_runner.timeout_seconds * _MAX_WAIT_SHARE:
            raise SourceError(
                f"{self.name} is limiting requests for another {seconds:.0f} s.", subject=self.name
            )
        time.sleep(max(0, seconds))

    def _raise_if_rate_limited(self, reply: requests.Response) -> None:
        """Raise `TransientError` if the reply reports a rate limit, and remember when it ends."""
        if not _is_rate_limited(reply):
            return
        retry_after = reply.headers.get("Retry-After", "")
        reset_time = reply.headers.get("X-RateLimit-Reset", "")
        if retry_after.isdecimal():
            self._rate_limited_until = time.time() + float(retry_after)
        elif _is_quota_used_up(reply) and reset_time.isdecimal():
            self._rate_limited_until = float(reset_time)
        raise TransientError(f"{self.name} is limiting requests.")

    def _raise_for_status(self, reply: requests.Response) -> None:
        status = reply.status_code
        # Jira treats a bad token as an anonymous user, and answers 200 with nothing found.
        has_login_failed = "FAILED" in reply.headers.get("X-Seraph-LoginReason", "")
        if status in _REFUSED_STATUSES or has_login_failed:
            raise SourceError(
                f"{self.name} refused access. "
                f"Check {TOKEN_VARIABLES[self.kind]}: {self.access_hint}",
                kind="forbidden",
                subject=self.name,
            )
        if reply.is_redirect:
            raise SourceError(
                f"{self.name} answered with a redirect, which is not followed. "
                f"Has {self.project} moved?",
                subject=self.name,
            )
        failure = f"{self.name} gave status {status}."
        if status in _UNKNOWN_PROJECT_STATUSES:
            raise SourceError(
                f"{failure} Check that {self.project} exists, and that the token can read it.",
                subject=self.name,
            )
        if status in _TRANSIENT_STATUSES:
            raise TransientError(failure)
        if not reply.ok:
            raise SourceError(failure)


def _is_rate_limited(reply: requests.Response) -> bool:
    # GitHub also reports a rate limit with status 403.
    if reply.status_code == HTTPStatus.FORBIDDEN:
        return _is_quota_used_up(reply) or "Retry-After" in reply.headers
    return reply.status_code == HTTPStatus.TOO_MANY_REQUESTS


def _is_quota_used_up(reply: requests.Response) -> bool:
    return reply.headers.get("X-RateLimit-Remaining") == "0"
