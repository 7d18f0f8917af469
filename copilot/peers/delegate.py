"""Asks another team's agent when a finding leads to a table that the team owns."""

import asyncio
import importlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import chain
from typing import Any

from copilot.config.peers import PeerSettings, find_table_owner
from copilot.domain.consent import Consent
from copilot.domain.report import AccessRequest, Diagnosis
from copilot.evidence.client import AnyResult, ToolClient
from copilot.evidence.lineage import is_table
from copilot.peers.merge import merge_peer_answer
from copilot.triage.finding import Finding
from tools.causes import CAUSES
from tools.names import shorten_table_name
from tools.records import Gap, Ownership, PeerAnswer

MAX_HOPS = 3
_MAX_TABLES = 25
_MAX_QUESTIONS = 3
_TOOLS_THAT_RETURN_ANSWERS = ("ask_peer", "answer_peer")


async def register_peer_tools(
    tool_client: ToolClient, settings: PeerSettings, hops: Sequence[str] = ()
) -> None:
    """Add the tools that call peers. `hops` names the agents that the question came through."""
    # The A2A SDK takes most of a second to import, which must not freeze the TUI.
    await asyncio.to_thread(importlib.import_module, "copilot.peers.tools")
    from copilot.peers.tools import build_peer_server

    await tool_client.register_servers(build_peer_server(settings, hops))


def list_suspect_tables(finding: Finding) -> list[str]:
    """Return the table where the problem began, and the inputs that could explain it."""
    assets = _list_origin_assets(finding.diagnosis)
    run = finding.failed_run
    cause = finding.diagnosis.cause
    if run and (cause is None or CAUSES[cause].may_start_upstream):
        origin = finding.diagnosis.origin
        # Inputs matter only if the problem has not already been traced to another table.
        if origin is None or origin.asset in run.outputs:
            assets += run.inputs
    tables = [asset for asset in dict.fromkeys(assets) if is_table(asset)]
    return tables[:_MAX_TABLES]


def _list_origin_assets(diagnosis: Diagnosis) -> list[str]:
    if diagnosis.origin and diagnosis.origin.asset:
        return [diagnosis.origin.asset]
    return []


def _get_affected_day(finding: Finding) -> date | None:
    if finding.late_day:
        return finding.late_day
    if finding.situation:
        return finding.situation.run.partition
    return None


def restore_peer_answers(tool_client: ToolClient, calls: Iterable[dict[str, Any]]) -> None:
    """Load peers' recorded answers, so that a follow-up can cite them without asking again."""
    for call in calls:
        if call["tool"] in _TOOLS_THAT_RETURN_ANSWERS:
            tool_client.recalled_facts += AnyResult.model_validate(call["result"]).items


@dataclass
class PeerDelegator:
    """Finds the owners of a finding's suspect tables, and asks their agents."""

    settings: PeerSettings
    environment_name: str
    tool_client: ToolClient
    consent: Consent
    hops: Sequence[str]
    """The agents that the question has passed through before this one."""

    @property
    def _own_name(self) -> str:
        return self.settings.known_as or self.environment_name

    async def add_peer_answers(self, finding: Finding) -> Finding:
        """Return the finding with the peers' answers, and a gap for each peer that was skipped."""
        # A finding that is still waiting for access to a source may name the wrong table.
        if self.consent.pending_requests:
            return finding
        tables = list_suspect_tables(finding)
        owners = self._find_configured_owners(tables)
        tables_for_gateway = []
        if self.settings.gateway:
            tables_for_gateway = [table for table in tables if table not in owners]
        if not owners and not tables_for_gateway:
            return finding

        await register_peer_tools(self.tool_client, self.settings, [*self.hops, self._own_name])
        if tables_for_gateway:
            owners |= await self._fetch_owners(tables_for_gateway)
        owners_to_ask, gaps = self._choose_owners_to_ask(owners)

        diagnosis = finding.diagnosis
        # While an access request is pending, nobody is asked: the whole diagnosis will run again.
        if not self.consent.pending_requests:
            for answer in await self._ask_owners(owners_to_ask, _get_affected_day(finding)):
                diagnosis = merge_peer_answer(diagnosis, answer)
        return replace(
            finding,
            diagnosis=diagnosis.with_gaps(*gaps, *self.tool_client.list_gaps()),
            related_tables=finding.related_tables.union(_list_origin_assets(diagnosis)),
        )

    def _find_configured_owners(self, tables: list[str]) -> dict[str, str]:
        """Return the name of each table's owner, for the tables that the settings assign."""
        owners = {}
        for table in tables:
            peer = find_table_owner(table, self.settings.agents)
            if peer:
                owners[table] = peer.name
        return owners

    async def _fetch_owners(self, tables: list[str]) -> dict[str, str]:
        ownerships = await self.tool_client.fetch(Ownership, "find_owners", tables=tables)
        return {ownership.table: ownership.peer for ownership in ownerships}

    def _choose_owners_to_ask(self, owners: dict[str, str]) -> tuple[dict[str, str], list[Gap]]:
        """Return the owner to ask about each table, and a gap for each that may not be asked."""
        other_owners = {table: peer for table, peer in owners.items() if peer != self._own_name}
        owners_to_ask = {}
        gaps = []
        for position, (table, peer) in enumerate(other_owners.items()):
            reason = self._find_reason_to_skip(peer, position)
            if reason is None:
                owners_to_ask[table] = peer
                continue
            text = f"The peer {peer} was not asked about {shorten_table_name(table)}: {reason}."
            gaps.append(Gap(kind="not_checked", subject=peer, text=text))
        return owners_to_ask, gaps

    def _find_reason_to_skip(self, peer: str, position: int) -> str | None:
        """Return why the peer may not be asked, or None. This may record an access request."""
        if peer in self.hops or self._own_name in self.hops:
            return "the question would go round in a circle"
        if len(self.hops) >= MAX_HOPS:
            return f"the question has passed through {MAX_HOPS} agents already"
        if position >= _MAX_QUESTIONS:
            return f"peers are asked about {_MAX_QUESTIONS} tables at most"
        if not self.consent.request_access(AccessRequest(kind="peer", name=peer)):
            return "access to it has not been approved"
        return None

    async def _ask_owners(self, owners: dict[str, str], day: date | None) -> list[PeerAnswer]:
        day_text = str(day) if day else None
        calls = [
            self.tool_client.fetch(PeerAnswer, "ask_peer", peer=peer, table=table, day=day_text)
            for table, peer in owners.items()
        ]
        return list(chain.from_iterable(await asyncio.gather(*calls)))
