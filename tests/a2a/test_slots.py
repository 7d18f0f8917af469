"""Which questions share a slot, and when it is given back."""

import asyncio
import time

import pytest

from copilot.a2a.server.slots import MAX_AT_ONCE_IN_SLOT, InvestigationSlots


class Crowd:
    """Questions for a server with one slot. Each works until it is cancelled."""

    def __init__(self):
        self.slots = InvestigationSlots(1)
        self.working = set()
        self.tasks = {}

    async def work(self, name, group, asked_at):
        async with self.slots.take(group, asked_at):
            self.working.add(name)
            try:
                await asyncio.Event().wait()
            finally:
                self.working.remove(name)

    async def ask(self, **groups):
        asked_at = time.monotonic()
        for name, group in groups.items():
            self.tasks[name] = asyncio.create_task(self.work(name, group, asked_at))
        return await self.settle()

    async def cancel(self, *names):
        for name in names:
            self.tasks.pop(name).cancel()
        return await self.settle()

    async def settle(self):
        for _ in range(10):
            await asyncio.sleep(0)
        return "".join(sorted(self.working))


@pytest.fixture
async def crowd():
    crowd = Crowd()
    yield crowd
    await crowd.cancel(*crowd.tasks)


async def test_only_questions_of_one_group_that_waited_together_share_a_slot(crowd):
    assert await crowd.ask(a="same", b="same", c="other", d=None, e=None) == "ab"
    assert await crowd.ask(f="same") == "ab"
    assert await crowd.ask(g="same") == "ab"
    assert [await crowd.cancel(name) for name in "abcde"] == ["b", "c", "d", "e", "fg"]


async def test_a_question_that_is_cancelled_while_it_waits_leaves_its_turn_to_the_others(crowd):
    await crowd.ask(a=None, b="same", c="same", d="other", e=None)
    await crowd.cancel("b", "d", "e")
    assert await crowd.cancel("a") == "c"
    assert await crowd.ask(f=None, g=None) == "c"
    assert await crowd.cancel("c") == "f"


async def test_a_slot_has_a_limit_of_its_own(crowd):
    await crowd.ask(**dict.fromkeys(map(str, range(MAX_AT_ONCE_IN_SLOT + 1)), "same"))
    assert len(crowd.working) == MAX_AT_ONCE_IN_SLOT
