"""Calls to one built-in server share a client, which closes when it is idle."""

import asyncio

from copilot.evidence import mcp_session
from tools.servers import tables
from tools.sources.base import SourceSet


async def test_calls_share_a_client_and_an_idle_one_is_replaced(monkeypatch):
    opened = []

    class CountedClient(mcp_session.Client):
        async def __aenter__(self):
            opened.append(self)
            return await super().__aenter__()

    monkeypatch.setattr(mcp_session, "Client", CountedClient)
    monkeypatch.setattr(mcp_session, "IDLE_SECONDS", 0)
    session = mcp_session.McpSession(tables.build_server(SourceSet([], True), {}, allow_rows=False))
    other_tasks = asyncio.all_tasks()
    cancelled, *calls = [
        asyncio.create_task(session.call_tool("list_tables", {})) for _ in range(3)
    ]
    await asyncio.sleep(0)
    cancelled.cancel()
    assert [reply.is_error for reply in await asyncio.gather(*calls)] == [False, False]
    assert len(opened) == 1

    await asyncio.wait(asyncio.all_tasks() - other_tasks)
    assert not (await session.call_tool("list_tables", {})).is_error
    assert len(opened) == 2
