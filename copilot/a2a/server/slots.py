"""Limits how many investigations run at once. Questions that share their work share a slot."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

MAX_AT_ONCE_IN_SLOT = 16


class _Party:
    """The questions that enter on one slot. The last to leave gives it back."""

    def __init__(self, free_slots: asyncio.Semaphore) -> None:
        self._free_slots = free_slots
        self._places = asyncio.Semaphore(MAX_AT_ONCE_IN_SLOT)
        self._taking_slot = asyncio.Lock()
        self.size = 0
        self.entered_at = math.inf
        """When it got its slot, on the monotonic clock."""

    @asynccontextmanager
    async def join(self) -> AsyncIterator[None]:
        """Wait for the party's slot, and for a place in it."""
        self.size += 1
        try:
            # If the question that waits for the slot is cancelled, the next one takes over.
            async with self._taking_slot:
                if self.entered_at == math.inf:
                    await self._free_slots.acquire()
                    self.entered_at = time.monotonic()
            async with self._places:
                yield
        finally:
            self.size -= 1
            if not self.size and self.entered_at != math.inf:
                self._free_slots.release()


class InvestigationSlots:
    """A first-come queue for a fixed number of slots. Use it from one event loop."""

    def __init__(self, count: int) -> None:
        self._free_slots = asyncio.Semaphore(count)
        self._latest_parties: dict[Hashable, _Party] = {}

    @asynccontextmanager
    async def take(self, group: Hashable | None, asked_at: float) -> AsyncIterator[None]:
        """Hold a slot. It is shared with the group's questions that were asked before it was free.

        `asked_at` is a time on the monotonic clock. With no group, the slot is not shared.
        """
        if group is None:
            async with self._free_slots:
                yield
            return

        party = self._latest_parties.get(group)
        if party is None or party.entered_at <= asked_at:
            party = self._latest_parties[group] = _Party(self._free_slots)
        try:
            async with party.join():
                yield
        finally:
            if not party.size and self._latest_parties.get(group) is party:
                del self._latest_parties[group]
