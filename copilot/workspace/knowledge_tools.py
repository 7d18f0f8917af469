"""Builds the MCP server that gives a model the team's rules and past incidents."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from anyio import to_thread

from copilot.domain.report import Report
from copilot.knowledge.rules import TeamRule
from copilot.ledger.audience import Audience
from copilot.ledger.store import MAX_PAST_INCIDENTS, Ledger
from tools.names import slugify, split_words
from tools.records import KnowledgeItem, Result

if TYPE_CHECKING:
    from mcp.server import MCPServer

KNOWLEDGE_SERVER_NAME = "knowledge"
_MAX_SIMILAR_INCIDENTS = 5
# More are read than are returned, because several incidents can be about the same run.
_MAX_CANDIDATES = 4 * _MAX_SIMILAR_INCIDENTS
_INCIDENT_PREFIX = "incident:"
# Most summaries have these words, so they do not show that two incidents are similar.
_STOP_WORDS = frozenset(
    split_words("a an and at by did failed for has in is it its of on out ran the to was why with")
)


def build_knowledge_server(
    rules: Sequence[TeamRule], ledger: Ledger, environment_name: str
) -> "MCPServer":
    """Build the server. While working for a remote caller, it recalls only their own incidents."""
    # Imported here because the MCP SDK is slow to load.
    from tools.servers.registration import create_mcp_server

    audience = Audience.current()

    async def team_rules(job: str = "") -> Result[KnowledgeItem]:
        """Rules that the team has made from its corrections, for one job or for all."""
        matching = [rule for rule in rules if not job or rule.job in (None, slugify(job))]
        return Result(
            items=[KnowledgeItem(where=rule.where, lesson=rule.text) for rule in matching]
        )

    async def similar_incidents(about: str) -> Result[KnowledgeItem]:
        """Past incidents like this job, cause or error, and how each fix went."""
        diagnoses = await to_thread.run_sync(
            ledger.list_diagnoses, environment_name, MAX_PAST_INCIDENTS
        )
        candidates = _rank_by_similarity(filter(audience.may_read, diagnoses), about)
        reports = _keep_one_per_run(ledger.list_intact_reports(candidates[:_MAX_CANDIDATES]))
        shown = reports[:_MAX_SIMILAR_INCIDENTS]
        return Result(items=[_summarize_incident(report, audience) for report in shown])

    return create_mcp_server(KNOWLEDGE_SERVER_NAME, team_rules, similar_incidents)


def list_recalled_incidents(ledger: Ledger, incident: str) -> set[str]:
    """Return the incidents that `similar_incidents` gave during the work on this one."""
    incidents = set()
    for call in ledger.list_tool_calls(incident, "similar_incidents"):
        for item in call["result"]["items"]:
            incidents.add(item["where"].removeprefix(_INCIDENT_PREFIX))
    return incidents


def _rank_by_similarity(reports: Iterable[Report], query: str) -> list[str]:
    """Return the incidents that share words with the query: most words first, then newest."""
    query_words = set(split_words(query)) - _STOP_WORDS
    scored = []
    for report in reports:
        report_words = split_words(f"{report.summary} {report.cause} {report.run}")
        shared_words = query_words.intersection(report_words)
        if shared_words:
            scored.append((len(shared_words), report.created, report.incident))
    return [incident for _, _, incident in sorted(scored, reverse=True)]


def _keep_one_per_run(reports: Sequence[Report]) -> list[Report]:
    """Return one report for each run, because two questions about a run are not two incidents.

    A report in which a fix was tried is preferred, because it tells the most.
    """
    # These are sorted last, so they replace the others.
    kept = {_identify_subject(report): report for report in sorted(reports, key=_has_tried_a_fix)}
    return [report for report in reports if kept[_identify_subject(report)] is report]


def _identify_subject(report: Report) -> str:
    """Return the report's run or, for a finding about data that blames no run, its summary."""
    return report.run or report.summary


def _has_tried_a_fix(report: Report) -> bool:
    return any(proposal.has_run for proposal in report.proposals)


def _summarize_incident(report: Report, audience: Audience) -> KnowledgeItem:
    sentences = [f"On {report.created:%Y-%m-%d}, {report.cause}: {report.summary}"]
    for proposal in report.proposals:
        if proposal.has_run or proposal.state == "rejected":
            fix = " ".join([proposal.action, *proposal.changes])
            sentences.append(f"{fix} was {proposal.state}.")
    reasons = audience.list_rejection_reasons(report)
    if reasons:
        sentences.append(f"The reason: {reasons[-1]}")
    return KnowledgeItem(where=f"{_INCIDENT_PREFIX}{report.incident}", lesson=" ".join(sentences))
