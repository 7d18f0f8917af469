"""Running out of memory gives one clear error in every front end, and never a verdict."""

import pytest
from mcp.types import CallToolRequestParams
from starlette.testclient import TestClient

from copilot.a2a.auth import create_local_token
from copilot.a2a.server.app import A2AServer
from copilot.a2a.server.turn import ServerContext
from copilot.ledger.store import Ledger
from copilot.mcp_server.server import CopilotMcpServer
from copilot.workspace.workspace import Workspace
from tests.support.a2a_harness import message, state, status_text
from tests.support.estates import RECORDED
from tests.support.pilot_helpers import SMALL, create_app, wait_for_text
from tools.sources.exports.files import ExportFile

MESSAGE = "There is not enough memory."
READING = "tools.sources.exports.source.ExportsSource.read_log"
MASKING = "tools.servers.registration.mask_data"
ANALYSING = "copilot.triage.scope.inventory.analyze_lines"


@pytest.fixture
def exhaust(monkeypatch, caplog):
    def run_out_in(place, error=MemoryError):
        def fail(*_, **__):
            raise error

        monkeypatch.setattr(place, fail)

    yield run_out_in
    assert not [record for record in caplog.get_records("call") if record.exc_info]


@pytest.fixture
def workspace():
    return Workspace.from_files([ExportFile(RECORDED, "")], "recorded")


@pytest.mark.parametrize(
    ("place", "error"),
    [
        (READING, MemoryError()),
        (READING, RuntimeError("can't start new thread")),
        (MASKING, MemoryError()),
        (ANALYSING, ExceptionGroup("in a task group", [MemoryError()])),
    ],
)
def test_the_command_line(cli, exhaust, place, error):
    exhaust(place, error)
    result = cli("diagnose", f"--from={RECORDED}", "--json")
    assert (result.code, result.out) == (1, "")
    assert result.err.startswith(f"sre-copilot: {MESSAGE}")


@pytest.mark.parametrize("place", [READING, ANALYSING])
async def test_the_mcp_server(exhaust, workspace, place):
    server = CopilotMcpServer(workspace, Ledger(), None)
    exhaust(place)
    reply = await server.call_tool(None, CallToolRequestParams(name="diagnose"))
    assert (reply.is_error, reply.content[0].text.startswith(MESSAGE)) == (True, True)
    assert not (await server.call_tool(None, CallToolRequestParams(name="list_runs"))).is_error


def test_the_a2a_server(exhaust, workspace):
    ledger = Ledger()
    server = A2AServer(ServerContext(ledger, workspace, None), "http://127.0.0.1")
    token = create_local_token(ledger.folder, "asker", may_approve=False)
    headers = {"Authorization": f"Bearer {token}", "A2A-Version": "1.0"}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage"}
    with TestClient(server.config.app, headers=headers) as client:
        for place in (ANALYSING, READING):
            exhaust(place)
            reply = client.post("/", json=body | {"params": {"message": message("what failed?")}})
            task = reply.json()["result"]["task"]
            assert (state(task), status_text(task).startswith(MESSAGE)) == ("failed", True)


async def test_the_tui(exhaust):
    exhaust(ANALYSING)
    async with create_app(RECORDED).run_test(size=SMALL) as pilot:
        await wait_for_text(pilot, MESSAGE)
