"""Lets a server's investigations share their requests, without giving any of them old evidence.

A round of reads is shared only by questions that were asked before it began. So each answer is at
least as new as it would have been if the question had been worked on alone, and at once.
"""

import asyncio
import time
from collections.abc import Callable, Hashable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from datetime import UTC, datetime
from threading import Lock
from typing import Any, TypeVar, cast

from tools.sources.base import SourceError

MIN_SECONDS_BETWEEN_ROUNDS = 0.5
"""Questions that arrive just after a round has begun wait this long, to share the next one."""
MAX_SECONDS_TO_JOIN = 30

T = TypeVar("T")


class _UnsentRequests:
    """The requests that wait for a quota. Any round may use them, as they are yet to be sent."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.replies: dict[Hashable, Future[Any]] = {}


class ReadRound:
    """The replies that several investigations share. Its methods block."""

    def __init__(self, group: Hashable, unsent: _UnsentRequests) -> None:
        self.began = datetime.now(UTC)
        self.began_on_clock = time.monotonic()
        self.tool_results: dict[Hashable, Any] = {}
        """What the investigations have made of the replies. It ends with the round."""
        self._group = group
        self._unsent = unsent
        self._replies: dict[Hashable, Future[Any]] = {}

    def fetch(self, key: Hashable, before: Callable[[], None], send: Callable[[], T]) -> T:
        """Return the reply to the request with this key, and send it only if nobody else has.

        `before` is called only by the sender. If it raises, the others try for themselves.
        """
        key = (self._group, key)
        while True:
            reply, is_sender = self._find_or_claim(key)
            if is_sender:
                self._send(key, reply, before=before, send=send)
            with suppress(CancelledError):
                return cast(T, reply.result())

    def _find_or_claim(self, key: Hashable) -> tuple[Future[Any], bool]:
        """Return the request's reply, and whether the caller has to send the request."""
        with self._unsent.lock:
            reply = self._replies.get(key)
            if reply and not _needs_another_attempt(reply):
                return reply, False
            is_sender = key not in self._unsent.replies
            self._replies[key] = self._unsent.replies.setdefault(key, Future())
            return self._replies[key], is_sender

    def _send(
        self,
        key: Hashable,
        reply: Future[Any],
        *,
        before: Callable[[], None],
        send: Callable[[], object],
    ) -> None:
        try:
            self._wait_until_sendable(key, before)
            try:
                reply.set_result(send())
            except SourceError as error:
                reply.set_exception(error)
        finally:
            # Any other error is the sender's own. A reply that has been set is not changed by this.
            reply.cancel()

    def _wait_until_sendable(self, key: Hashable, before: Callable[[], None]) -> None:
        try:
            before()
        finally:
            with self._unsent.lock:
                del self._unsent.replies[key]


def _needs_another_attempt(reply: Future[Any]) -> bool:
    """Return whether the request was not sent, or failed for a reason that may have passed."""
    if not reply.done():
        return False
    if reply.cancelled():
        return True
    error = reply.exception()
    return isinstance(error, SourceError) and error.is_temporary


class SharedReads:
    """Gives each of a server's questions its round of reads. Use it from one event loop."""

    def __init__(self) -> None:
        self._latest_rounds: dict[Hashable, ReadRound] = {}
        self._unsent = _UnsentRequests()

    async def join(self, group: Hashable, asked_at: float) -> ReadRound:
        """Return a round that began after `asked_at`, which is a time on the monotonic clock.

        Nothing is shared between groups.
        """
        while latest := self._latest_rounds.get(group):
            if latest.began_on_clock > asked_at:
                return latest
            wait = latest.began_on_clock + MIN_SECONDS_BETWEEN_ROUNDS - time.monotonic()
            if wait <= 0:
                break
            await asyncio.sleep(wait)
        new_round = ReadRound(group, self._unsent)
        self._latest_rounds[group] = new_round
        asyncio.get_running_loop().call_later(MAX_SECONDS_TO_JOIN, self._close, group, new_round)
        return new_round

    def _close(self, group: Hashable, old_round: ReadRound) -> None:
        if self._latest_rounds.get(group) is old_round:
            del self._latest_rounds[group]
