"""The MCP servers, as any client sees them."""

import asyncio
import threading

import duckdb
import pytest
from mcp import Client

from copilot.domain.events import ignore_event
from copilot.evidence.client import ToolClient
from copilot.triage.diagnose import run_triage
from tests.support.estates import RECORDED, make_estate
from tools.records import AnyFact, LineageLink, Result, Run, gap_texts
from tools.scope import Scope, parse_scope
from tools.servers.factory import build_servers
from tools.sources.base import Source, SourceError, SourceSet
from tools.sources.exports.files import ExportFile
from tools.sources.exports.source import ExportsSource
from tools.sources.named.warehouse import source
from tools.sources.named.warehouse.source import DuckDbSource


@pytest.fixture
def lake(tmp_path):
    return make_estate(tmp_path) / "lake.duckdb"


async def connect(*sources, deadline=None, **options):
    tool_client = ToolClient(ignore_event, deadline)
    await tool_client.register_servers(*build_servers(SourceSet(sources, is_live=False), **options))
    return tool_client


async def test_every_tool_is_read_only_described_and_gives_a_valid_result(lake):
    arguments = {
        "log": "orders-enrich-20260317-97a599",
        "run": "orders-enrich-20260317-97a599",
        "text": "heap",
        "table": "bronze.orders_raw",
        "direction": "downstream",
        "sql": "SELECT count(*) FROM raw.visits",
        "uri": "gs://acme-prod-landing/",
        "column": "order_id",
        "project": "acme-prod",
        "since": "2026-03-17T00:00:00Z",
    }
    servers = build_servers(
        SourceSet(
            [ExportsSource([ExportFile(RECORDED, "")]), DuckDbSource(lake, {})], is_live=False
        )
    )
    assert [server.name for server in servers] == ["logs", "runs", "tables", "lineage", "checks"]
    for server in servers[:-1]:
        async with Client(server) as client:
            for tool in (await client.list_tools()).tools:
                needed = tool.input_schema.get("required", [])
                if tool.name == "read_lines":
                    needed = ["log"]
                reply = await client.call_tool(
                    tool.name, {name: arguments[name] for name in needed}
                )
                assert tool.annotations.read_only_hint is True
                assert tool.description
                assert reply.is_error is False
                Result[AnyFact].model_validate(reply.structured_content)
                assert reply.structured_content["items"] or tool.name in (
                    "schema_changes",
                    "column_terms",
                    "list_files",
                    "engine_metrics",
                    "compare_runs",
                    "scheduler_status",
                    "service_outages",
                    "table_health",
                    "column_lineage",
                )


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
async def test_an_invalid_result_is_a_gap_that_does_not_quote_it():
    class Careless(Source):
        def runs(self, focus=None):
            run = Run(where="cron", id="a", job="a", system="cron", state="failed")
            return [run.model_copy(update={"state": "private words"})]

    tool_client = await connect(Careless())
    result = await tool_client.call("list_runs", {})
    assert (result.items, result.blind) == ([], True)
    assert [gap.text for gap in result.gaps] == ["list_runs returned an invalid result."]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("trace_lineage", {"table": "raw.visits", "direction": "upstream"}),
        ("schema_changes", {"table": "raw.visits"}),
        ("read_lines", {"where": "load.log:3"}),
    ],
)
async def test_a_source_that_cannot_be_read_is_not_an_empty_result(tool, arguments):
    class Down(Source):
        def links(self, *arguments):
            raise SourceError("It is down.")

        table_versions = logs = links

    result = await (await connect(Down())).call(tool, arguments)
    assert result.blind
    assert any("It is down" in text for text in gap_texts(result.gaps))


async def test_triage_calls_its_tools_concurrently_and_every_claim_is_supported():
    meeting = threading.Barrier(2, timeout=30)

    class Rendezvous(Source):
        """Answers only if runs and tables are both being asked for at once."""

        met = False

        def runs(self, focus=None):
            if not self.met:
                meeting.wait()
                self.met = True
            return ()

        tables = runs

    tool_client = await connect(ExportsSource([ExportFile(RECORDED, "")]), Rendezvous())
    diagnosis = (await run_triage(parse_scope("orders"), tool_client)).diagnosis
    assert (diagnosis.cause, diagnosis.gaps) == ("executor_oom", [])
    assert all(tool_client.has_quote(cited.where, cited.quote) for cited in diagnosis.evidence)


async def test_a_source_that_cannot_be_read_is_a_gap_and_the_rest_goes_on():
    class Down(Source):
        def links(self, table, direction):
            raise SourceError("The lineage service is down.")

    diagnosis = (
        await run_triage(Scope(), await connect(ExportsSource([ExportFile(RECORDED, "")]), Down()))
    ).diagnosis
    assert (diagnosis.cause, gap_texts(diagnosis.gaps)) == (
        "executor_oom",
        ["The lineage service is down."],
    )


async def test_a_source_that_hangs_is_left_behind_at_the_deadline():
    released = threading.Event()

    class Stuck(Source):
        def runs(self, focus):
            released.wait(60)
            return ()

    tool_client = await connect(Stuck(), deadline=asyncio.get_running_loop().time() + 0.2)
    [gap] = (await tool_client.call("list_runs", {})).gaps
    assert (gap.kind, gap.subject) == ("timed_out", "list_runs")
    assert "time limit" in gap.text
    released.set()


async def test_a_lineage_cycle_ends():
    class Ring(Source):
        def links(self, table, direction):
            return [LineageLink(where="ring", source=table, target={"a": "b", "b": "a"}[table])]

    links = await (await connect(Ring())).fetch(
        LineageLink, "trace_lineage", table="a", direction="downstream"
    )
    assert [link.text for link in links] == ["a -> b", "b -> a"]


async def test_the_warehouse_is_not_held_between_calls(lake):
    await (await connect(DuckDbSource(lake, {}))).call("partition_volumes", {"table": "raw.visits"})
    with duckdb.connect(lake) as writer:
        assert writer.execute("DELETE FROM raw.visits").fetchall() == [(1200,)]


@pytest.mark.parametrize(
    "sql", ["SELECT * FROM read_text('{path}')", "DELETE FROM raw.visits", "SELECT 1; SELECT 2"]
)
def test_the_warehouse_holds_even_without_the_guard(lake, sql):
    with pytest.raises(SourceError):
        DuckDbSource(lake, {}).query(sql.format(path=lake.with_name("fix.py")), 5)


@pytest.mark.parametrize(
    "expression", ["CAST(unit AS INTEGER)", "epoch(strptime(unit, '%Y'))", "length(json(unit))"]
)
async def test_an_error_does_not_quote_a_row(lake, expression):
    result = await (await connect(DuckDbSource(lake, {}))).call(
        "query", {"sql": f"SELECT sum({expression}) FROM raw.visits HAVING count(*) >= 5"}
    )
    assert "failed with" in result.gaps[0].text
    assert "euros" not in result.model_dump_json()
    assert "cents" not in result.model_dump_json()


def test_a_slow_query_is_stopped(lake, monkeypatch):
    monkeypatch.setattr(source, "QUERY_SECONDS", 0.5)
    with pytest.raises(SourceError, match="stopped after"):
        DuckDbSource(lake, {}).query(
            "SELECT count(*) FROM range(1000000000000) WHERE random() < 0", 5
        )
