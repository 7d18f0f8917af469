"""Lets a server's investigations share their requests, without giving any of them old evidence.

A round of reads is shared only by questions that were asked before it began. So each answer is at
least as new as it would have been if the question had been worked on alone, and at once.
"""

import asyncio
import math
import time
from collections.abc import Callable, Hashable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from datetime import UTC, datetime
from threading import Lock
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from tools.sources.base import SourceError

MIN_SECONDS_BETWEEN_ROUNDS = 0.5
"""Questions that arrive just after a round has begun wait this long, to share the next one."""
MAX_SECONDS_TO_JOIN = 30

T = TypeVar("T")


class _Reply(Future[Any]):
    """The reply to a request that may not have been sent yet."""

    sent_at = math.inf
    """A time on the monotonic clock."""


class _RationedRequests:
    """The latest requests that need a quota. Any round that began before one was sent may use it.

    Other requests are shared only within a round, so that no table is read before the runs are.
    """

    def __init__(self) -> None:
        self.lock = Lock()
        # A reply is kept for as long as a round that has used it.
        self.replies = WeakValueDictionary[Hashable, _Reply]()


class ReadRound:
    """The replies that several investigations share. Its methods block."""

    def __init__(self, group: Hashable, rationed: _RationedRequests) -> None:
        self.began = datetime.now(UTC)
        self.began_on_clock = time.monotonic()
        self.tool_results: dict[Hashable, Any] = {}
        """What the investigations have made of the replies. It ends with the round."""
        self._group = group
        self._rationed = rationed
        self._replies: dict[Hashable, _Reply] = {}

    def fetch(self, key: Hashable, before: Callable[[], None] | None, send: Callable[[], T]) -> T:
        """Return the reply to the request with this key, and send it only if nobody else has.

        `before` waits for a quota, and only the sender calls it. If it raises, the others try for
        themselves.
        """
        key = (self._group, key)
        while True:
            reply, is_sender = self._find_or_claim(key, is_rationed=before is not None)
            if is_sender:
                _send_into(reply, before=before, send=send)
            with suppress(CancelledError):
                return cast(T, reply.result())

    def _find_or_claim(self, key: Hashable, *, is_rationed: bool) -> tuple[_Reply, bool]:
        """Return the request's reply, and whether the caller has to send the request."""
        with self._rationed.lock:
            for reply in (self._replies.get(key), self._rationed.replies.get(key)):
                if reply and self._may_use(reply):
                    self._replies[key] = reply
                    return reply, False
            reply = self._replies[key] = _Reply()
            if is_rationed:
                self._rationed.replies[key] = reply
            return reply, True

    def _may_use(self, reply: _Reply) -> bool:
        return reply.sent_at >= self.began_on_clock and not _needs_another_attempt(reply)


def _send_into(
    reply: _Reply, *, before: Callable[[], None] | None, send: Callable[[], object]
) -> None:
    try:
        if before:
            before()
        reply.sent_at = time.monotonic()
        try:
            reply.set_result(send())
        except SourceError as error:
            reply.set_exception(error)
    finally:
        # Any other error is the sender's own. A reply that has been set is not changed by this.
        reply.cancel()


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
        self._rationed = _RationedRequests()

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
        new_round = ReadRound(group, self._rationed)
        self._latest_rounds[group] = new_round
        asyncio.get_running_loop().call_later(MAX_SECONDS_TO_JOIN, self._close, group, new_round)
        return new_round

    def _close(self, group: Hashable, old_round: ReadRound) -> None:
        if self._latest_rounds.get(group) is old_round:
            del self._latest_rounds[group]
