"""What `sre-copilot mcp` costs on Google Cloud, and how fresh it stays."""

from datetime import timedelta

import pytest
from mcp.types import CallToolRequestParams

from copilot.config.environment import EnvironmentRef
from copilot.config.location import find_settings
from copilot.ledger.store import Ledger
from copilot.mcp_server import connections
from copilot.mcp_server.server import CopilotMcpServer
from copilot.workspace.workspace import Workspace
from tests.support.cloud_incidents import BATCH, PROJECT


@pytest.fixture
def serve(isolated, monkeypatch):
    monkeypatch.setattr(connections, "BURST_SECONDS", 600)

    def start():
        environment = EnvironmentRef(projects=(PROJECT,), settings_path=find_settings(isolated))
        ledger = Ledger()
        server = CopilotMcpServer(Workspace.from_environment(environment, ledger), ledger, None)
        return lambda tool, **arguments: server.call_tool(
            None, CallToolRequestParams(name=tool, arguments=arguments)
        )

    return start


async def test_a_burst_shares_its_searches_and_a_repeat_searches_again(incident, serve):
    cloud = incident()
    call = serve()
    await call("list_runs")
    await call("describe_run", run=BATCH)
    assert len(cloud.calls("logging")) == 1
    await call("list_runs")
    assert len(cloud.calls("logging")) == 2


async def test_a_spent_logging_budget_is_renewed(incident, serve):
    incident()
    call = serve()
    assert [
        (await call("search_logs", text=f"needle {number}")).is_error for number in range(12)
    ] == [False] * 12


async def test_an_old_run_is_still_known_after_reconnecting(incident, serve, monkeypatch):
    incident()
    incident.clock.shift(timedelta(days=20))
    monkeypatch.setattr(connections, "BURST_SECONDS", 0)
    call = serve()
    assert (await call("describe_run", run=BATCH)).structured_content["items"] == []
    await call("list_runs", days=25)
    assert "heap space" in (await call("read_log", log=BATCH)).content[0].text


async def test_model_filters_cover_what_a_client_is_sent(cloud, cli, isolated, serve):
    (isolated / "job.log").write_text("ERROR no order for Ada Lovelace\n")
    settings = f'estate.logs = "job.log"\nscreens.dlp = "projects/{PROJECT}/locations/europe-west4"'
    (isolated / "sre-copilot.toml").write_text(settings)
    call = serve()
    assert "not trusted" in (await call("read_log", log="job.log")).content[0].text
    cli("trust")
    reply = (await call("read_log", log="job.log")).model_dump_json()
    assert ("[PERSON_NAME]" in reply, "Lovelace" in reply) == (True, False)
