"""Lets the questions of one round of reads share tool results, so that each is worked out once.

A source's answer can depend on what it was asked before. So two questions share a result only if
their searches have found the same runs, and any other calls that it depends on were the same too.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Hashable, Mapping
from functools import partial
from typing import Any

from tools.records import AnyFact, Result, Run

_AnyResult = Result[AnyFact]
_Call = Callable[[], Awaitable[_AnyResult]]

_SEARCH_TOOL = "list_runs"
# These depend only on the runs that have been found. A tool that reads the question's words is
# never shared.
_PLAIN_TOOLS = frozenset(
    {
        "describe_run",
        "describe_table",
        "engine_metrics",
        "partition_volumes",
        "read_log",
        "run_status",
        "schema_changes",
    }
)
# These also use and change what a question's sources remember: the byte budget, and the places
# where lineage was found.
_STATEFUL_TOOLS = frozenset(
    {"check_contents", "count_duplicates", "count_failing_rows", "trace_lineage"}
)


class SharedResults:
    """One question's use of the results of its round."""

    def __init__(self, round_results: dict[Hashable, asyncio.Future[_AnyResult]]) -> None:
        """`round_results` holds the calls that the round's questions have started, on one loop."""
        self._round_results = round_results
        self._searches: tuple[Hashable, ...] = ()
        self._stateful_calls: tuple[Hashable, ...] = ()
        self._skipped_calls: list[_Call] = []
        """The stateful calls whose results were reused. This question's sources never saw them."""
        self._catching_up = asyncio.Lock()

    async def call(
        self,
        tool: str,
        handler: Callable[[dict[str, Any]], Awaitable[_AnyResult]],
        arguments: dict[str, Any],
    ) -> _AnyResult:
        """Return the result that another question has got for this call, or else make the call."""
        own_call = partial(handler, arguments)
        if tool == _SEARCH_TOOL:
            listing = await own_call()
            self._searches += (_identify_search(arguments, listing),)
            return listing

        request = (tool, json.dumps(arguments, sort_keys=True, default=str))
        if tool in _PLAIN_TOOLS:
            return await self._find_or_call(request, own_call)
        if tool not in _STATEFUL_TOOLS:
            return await self._call_after_catching_up(own_call)
        self._stateful_calls += (request,)
        return await self._find_or_call(
            self._stateful_calls,
            partial(self._call_after_catching_up, own_call),
            on_reuse=partial(self._skipped_calls.append, own_call),
        )

    async def _find_or_call(
        self, request: Hashable, call: _Call, *, on_reuse: Callable[[], None] = lambda: None
    ) -> _AnyResult:
        key = (self._searches, request)
        outcome = self._round_results.get(key)
        if outcome is None:
            outcome = self._round_results[key] = asyncio.ensure_future(call())
            # A question that is cancelled must not cancel the call for the others.
            return await asyncio.shield(outcome)
        if not outcome.done():
            await asyncio.wait([outcome])
        if not _is_complete(outcome):
            return await call()
        on_reuse()
        return outcome.result()

    async def _call_after_catching_up(self, call: _Call) -> _AnyResult:
        """Make the skipped calls first. The round has their replies, so no request is repeated."""
        async with self._catching_up:
            while self._skipped_calls:
                await self._skipped_calls.pop(0)()
        return await call()


def _identify_search(arguments: Mapping[str, Any], listing: _AnyResult) -> Hashable:
    """Return a value that is equal for two searches only if they have found the same runs."""
    if arguments.get("job") or _has_missed_something(listing):
        # The sources may know runs that are not listed.
        return object()
    runs = frozenset((run.id, run.where, run.state) for run in listing.select(Run))
    return runs, frozenset(listing.scope)


def _is_complete(outcome: asyncio.Future[_AnyResult]) -> bool:
    """Return whether a call missed nothing. A failure may be temporary, or its caller's own."""
    if outcome.cancelled() or outcome.exception():
        return False
    return not _has_missed_something(outcome.result())


def _has_missed_something(result: _AnyResult) -> bool:
    return any(gap.kind != "note" for gap in result.gaps)
