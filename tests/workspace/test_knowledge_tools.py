"""The past incidents that a model is told about."""

from datetime import UTC, datetime

from copilot.domain.events import ignore_event
from copilot.domain.report import Report
from copilot.evidence.client import ToolClient
from copilot.ledger.store import Ledger
from copilot.workspace.knowledge_tools import build_knowledge_server
from tools.records import KnowledgeItem


async def test_incidents_without_a_run_are_told_apart_by_their_findings():
    ledger = Ledger()
    for number, table in enumerate(["orders", "visits", "visits"]):
        report = Report(
            incident=f"incident-{number}",
            created=datetime.now(UTC),
            question="",
            estate="lake",
            status="diagnosed",
            cause="duplicate_keys",
            summary=f"{table} has duplicate keys.",
        )
        ledger.open_incident(report, None, [])
    client = ToolClient(ignore_event, None)
    await client.register_servers(build_knowledge_server([], ledger, "lake"))
    recalled = await client.fetch(KnowledgeItem, "similar_incidents", about="duplicate keys")
    assert sorted(item.lesson.split()[3] for item in recalled) == ["orders", "visits"]
