"""A second event loop, so that slow log reads and ledger locks cannot freeze the screen."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from threading import Thread
from typing import Any, TypeVar

from copilot.domain.errors import explain_system_errors
from copilot.domain.stack import call_with_stack_room

T = TypeVar("T")
_CLOSE_TIMEOUT_SECONDS = 2


class WorkerLoop:
    """An event loop that runs in its own thread."""

    def __init__(self) -> None:
        self._closing = asyncio.Event()
        started_loop: Future[asyncio.AbstractEventLoop] = Future()

        async def run_until_closed() -> None:
            started_loop.set_result(asyncio.get_running_loop())
            await self._closing.wait()

        self._thread = Thread(
            target=call_with_stack_room, args=(asyncio.run, run_until_closed()), daemon=True
        )
        self._thread.start()
        self._loop = started_loop.result()

    async def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run `work` on this loop and return its result. Cancelling the call cancels the work."""
        future = asyncio.run_coroutine_threadsafe(work(), self._loop)
        with explain_system_errors():
            return await asyncio.wrap_future(future)

    def call_soon(self, callback: Callable[[], object]) -> None:
        """Schedule a callback on this loop, from any thread."""
        self._loop.call_soon_threadsafe(callback)

    def close(self) -> None:
        """Stop the loop, and wait a short time for its thread to end."""
        self.call_soon(self._closing.set)
        self._thread.join(_CLOSE_TIMEOUT_SECONDS)
