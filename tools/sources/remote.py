"""Shared code for sources that are reached over a network.

Requests run concurrently, equal requests are sent once, and each has a time limit and few retries.
"""

import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, wait
from datetime import UTC, datetime
from functools import partial
from threading import Lock, Semaphore, Thread
from typing import Any, TypeVar, cast

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential_jitter

from tools.records import Gap, GapKind
from tools.sources.base import (
    SourceAnswer,
    SourceError,
    SourceNote,
    catch_source_errors,
)
from tools.sources.parsers import MALFORMED_INPUT_ERRORS
from tools.sources.shared_reads import ReadRound
from tools.sources.throttle import Throttle

REQUEST_TIMEOUT_SECONDS = 10.0
MAX_ATTEMPTS = 3
_MAX_CONCURRENT_QUERIES = 16
# These two pauses are fractions of the request's time limit.
_FIRST_RETRY_PAUSE = 1 / 40
_PAUSE_AFTER_STALL = 1 / 2

T = TypeVar("T")
U = TypeVar("U")

_RequestKind = tuple[str, Hashable]
"""The name of a service, and the first item of a request's key."""


class TransientError(SourceError):
    """A temporary failure. Another attempt may succeed."""

    is_temporary = True


class OverloadedError(TransientError):
    """The server replied that it is overloaded."""

    def __init__(self, message: str, wait_seconds: float = 0) -> None:
        super().__init__(message)
        self.wait_seconds = wait_seconds


class StalledError(SourceError):
    """The server did not answer in time.

    It may still be working on the request, so another attempt would add to its load.
    """

    kind: GapKind = "timed_out"


def start_in_thread(work: Callable[[], T]) -> Future[T]:
    """Start the work on a daemon thread, and return its future.

    An executor's threads are not daemons, so a stalled server would keep the process from ending.
    """
    future: Future[T] = Future()
    Thread(target=_run_into, args=(future, work), daemon=True).start()
    return future


def _run_into(future: Future[T], work: Callable[[], T]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:  # noqa: BLE001 - raised again by whoever takes the result
        future.set_exception(error)


def fan_out(query: Callable[[U], SourceAnswer[T]], targets: Iterable[U]) -> list[T | SourceNote]:
    """Run the query for every target concurrently, and return the answers in order.

    A target that fails becomes a gap, and the other targets still answer.
    """
    slots = Semaphore(_MAX_CONCURRENT_QUERIES - 1)

    def query_target(target: U) -> list[T | SourceNote]:
        with slots:
            return list(catch_source_errors(partial(query, target)))

    targets = list(targets)
    if not targets:
        return []
    futures = [start_in_thread(partial(query_target, target)) for target in targets[1:]]
    # This thread would only wait, so it takes a target too.
    parts = list(catch_source_errors(partial(query, targets[0])))
    for future in futures:
        parts.extend(future.result())
    return parts


def run_concurrently(*queries: Callable[[], SourceAnswer[T]]) -> list[T | SourceNote]:
    """Run different queries concurrently. A query that fails becomes a gap."""
    return fan_out(lambda query: query(), queries)


def parse_items(
    parser: Callable[[dict[str, Any], str], Iterable[T]],
    items: Iterable[tuple[dict[str, Any], str]],
    *,
    could_hide_problem: bool = False,
) -> Iterator[T | Gap]:
    """Parse each pair of an object and its location.

    Malformed objects are skipped and reported in one gap, so that the others are still read.
    Pass `could_hide_problem` if a skipped object may change the answer, as a failed run would.
    """
    malformed = []
    for item, where in items:
        try:
            # The list keeps an object that fails halfway from yielding anything.
            yield from list(parser(item, where))
        except MALFORMED_INPUT_ERRORS:
            malformed.append(where)
    if malformed:
        yield Gap(
            kind="not_understood",
            subject=malformed[0],
            text=f"Did not understand {len(malformed)} object(s), such as {malformed[0]}.",
            could_hide_problem=could_hide_problem,
        )


class SingleFlight:
    """Runs work once for each key. Every caller with that key gets the same result or error."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._futures: dict[Hashable, Future[Any]] = {}

    def __call__(self, key: Hashable, work: Callable[[], T]) -> T:
        with self._lock:
            is_first = key not in self._futures
            future = self._futures.setdefault(key, Future())
        if is_first:
            _run_into(future, work)
        return cast(T, future.result())


class RequestRunner:
    """Sends the requests of one investigation."""

    def __init__(
        self, seconds: float = REQUEST_TIMEOUT_SECONDS, read_round: ReadRound | None = None
    ) -> None:
        """Set each request's time limit. A server passes the round of reads to share."""
        self.timeout_seconds = seconds
        self._read_round = read_round
        self.single_flight = SingleFlight()
        self._stall_messages: dict[_RequestKind, str] = {}

    @property
    def waits_for_quota(self) -> bool:
        """Whether waiting for a quota has no time limit. A server's questions take turns."""
        return self._read_round is not None

    def get_read_time(self) -> datetime:
        """Return the time that replies count as being from: now, or when a shared round began."""
        return self._read_round.began if self._read_round else datetime.now(UTC)

    def __call__(
        self,
        who: str,
        key: tuple[Hashable, ...],
        request: Callable[[float], T],
        *,
        patience: float = 1,
        before: Callable[[], None] | None = None,
        throttle: Throttle | None = None,
    ) -> T:
        """Send a request with a time limit and retries, and return its result.

        Args:
            who: The name of the service, as messages show it.
            key: Identifies the request. Equal requests are sent only once. The first item names
                the kind of request: after one has stalled, others of its kind fail immediately.
            request: Takes its time limit in seconds, and raises `SourceError` if it fails.
            patience: Multiplies the time limit.
            before: Waits for a quota, before each attempt.
            throttle: Gives each attempt a slot. The time limit starts once the attempt has one.
        """
        seconds = self.timeout_seconds * patience
        kind = (who, key[0])
        first_pause = seconds * _FIRST_RETRY_PAUSE
        retrying = Retrying(
            retry=retry_if_exception_type(TransientError),
            stop=stop_after_attempt(MAX_ATTEMPTS),
            wait=wait_exponential_jitter(initial=first_pause, jitter=first_pause),
            reraise=True,
        )

        def attempt() -> T:
            self._raise_if_stalled(kind)
            send = partial(self._send_once, request, kind=kind, seconds=seconds, throttle=throttle)
            if self._read_round:
                return self._read_round.fetch((who, key), before, send)
            if before:
                before()
            return send()

        def send_with_retries() -> T:
            """Retry temporary failures, and remember if the server is overloaded."""
            try:
                return retrying(attempt)
            except (OverloadedError, StalledError) as error:
                # Later requests would fail too, and each would add to the load.
                self._stall_messages.setdefault(kind, str(error))
                raise

        try:
            return self.single_flight((who, key), send_with_retries)
        except SourceError as error:
            error.subject = error.subject or who
            raise

    def _raise_if_stalled(self, kind: _RequestKind) -> None:
        if kind in self._stall_messages:
            raise StalledError(self._stall_messages[kind])

    def _send_once(
        self,
        request: Callable[[float], T],
        *,
        kind: _RequestKind,
        seconds: float,
        throttle: Throttle | None,
    ) -> T:
        """Make one attempt. Raise `StalledError` if it gets no slot or no answer in time."""
        service, _ = kind
        # A socket's timeout starts again with each byte, so it cannot be the real time limit.
        # It only ends the thread that is abandoned below.
        send: Callable[[], T] = partial(request, seconds + 1)
        if throttle:
            if not throttle.acquire(seconds, partial(self._raise_if_stalled, kind)):
                raise StalledError(
                    f"{service} is busy: it asked for a pause, or did not answer earlier requests."
                )
            send = partial(_send_in_slot, throttle, send, seconds)

        started = time.monotonic()
        future = start_in_thread(send)
        if wait([future], seconds).done:
            return future.result()

        message = self._stall_messages.setdefault(
            kind, f"{service} did not answer within {round(seconds, 1):g} s."
        )
        if throttle:
            throttle.record_overload(started, seconds * _PAUSE_AFTER_STALL)
        raise StalledError(message)


def _send_in_slot(throttle: Throttle, send: Callable[[], T], seconds: float) -> T:
    """Send a request, report the outcome to the throttle, and free the slot when it has ended."""
    started = time.monotonic()
    try:
        answer = send()
    except OverloadedError as error:
        throttle.record_overload(started, error.wait_seconds)
        raise
    except StalledError:
        throttle.record_overload(started, seconds * _PAUSE_AFTER_STALL)
        raise
    except TransientError:
        throttle.record_failure(started)
        raise
    except SourceError:
        throttle.record_answer(started)
        raise
    else:
        throttle.record_answer(started)
        return answer
    finally:
        throttle.release()
