"""Follows an incident whose dbt result is gone, because each dbt command replaces the last's."""

from collections.abc import Awaitable, Callable

from copilot.domain.report import Diagnosis, Report
from copilot.evidence.client import ToolClient
from copilot.triage.data.failed_tests import count_failing_rows
from copilot.triage.finding import Finding
from copilot.triage.scope.inventory import build_inventory
from tools.names import slugify
from tools.records import Log
from tools.scope import Scope, parse_scope
from tools.servers.limits import MAX_ITEMS


async def triage_replaced_node(
    report: Report, triage: Callable[[Scope], Awaitable[Finding]], tool_client: ToolClient
) -> Finding | None:
    """Return the state of the incident's dbt node now, or None if its result was not replaced."""
    invocation, _, node = (report.run or "").partition("/")
    kind = node.partition(".")[0]
    if not report.job or kind not in ("model", "seed", "snapshot", "source", "test", "unit_test"):
        return None
    scope = parse_scope(report.job)
    inventory = await build_inventory(scope, tool_client)
    results = [run.id.partition("/") for run in inventory.history.runs if run.traits.runs_models]
    later_nodes = {later for other, _, later in results if other != invocation}
    if not later_nodes:
        return None
    finding = await triage(scope)
    if node in later_nodes or finding.failed_run:
        return finding
    # A test that passes is not listed as a run, so its table speaks for it.
    table = next(iter(report.impact), None)
    is_test = kind in ("test", "unit_test")
    if is_test and table and await _has_test_passed(report, table, tool_client):
        return await triage(parse_scope(table))
    diagnosis = Diagnosis(
        status="inconclusive",
        summary=f"A later dbt command replaced the result of {report.job}, and does not show "
        "that it has passed.",
        advice=["Run it again with dbt build, so that dbt's results or its log show the outcome."],
    )
    return Finding(diagnosis)


async def _has_test_passed(report: Report, table: str, tool_client: ToolClient) -> bool:
    """Return whether no row fails the test now. If none can be counted, go by dbt's log."""
    test = report.job or ""
    count = await count_failing_rows(report.run or "", tool_client)
    if count is not None:
        return count == 0
    invocation = (report.run or "").partition("/")[0]
    model = slugify(table.rpartition(".")[2])
    for log in await tool_client.fetch(Log, "list_logs", about=parse_scope(test), limit=MAX_ITEMS):
        if log.ending != "succeeded" or log.is_superseded or log.parent_run == invocation:
            continue
        nodes = set(map(slugify, log.nodes))
        # `dbt build` runs all of a model's tests, so one that it lacks has been removed.
        if test in nodes or (log.job == "dbt_build" and model in nodes):
            return True
    return False
