"""One question from end to end: triage, then the agent if a model was chosen, then a proposal in the ledger."""

import asyncio
import importlib
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from copilot.agent.outcome import Outcome
from copilot.errors import CopilotError, UsageError
from copilot.events import Emit, Found, Step, ignore
from copilot.gate.vetting import vet
from copilot.knowledge import team_notes
from copilot.ledger import Entry, Ledger
from copilot.report import Diagnosis, Proposal, Report, Usage
from copilot.toolbox import Toolbox
from copilot.triage import Finding, NoEvidence, triage
from copilot.workspace import Workspace
from policies.masking import mask
from tools.actions import Fix
from tools.actions.base import Unfit
from tools.names import slug, words
from tools.records import Refusal

MAX_QUESTION = 20_000
MODEL_SECONDS = 120


@dataclass
class Investigation:
    workspace: Workspace
    ledger: Ledger
    model: str | None = None
    timeout: float | None = None
    emit: Emit = ignore
    enough: asyncio.Event = field(default_factory=asyncio.Event)
    """Set it to stop the model and keep triage's answer."""

    async def diagnose(self, question: str) -> Report:
        if len(question) > MAX_QUESTION:
            raise UsageError(f"The question is over the limit of {MAX_QUESTION:,} characters. Pass logs with --from.")
        question = mask(question.strip())
        deadline = asyncio.get_running_loop().time() + self.timeout if self.timeout else None
        toolbox = await self.workspace.look(self.emit, deadline)
        finding = await self._triage(question, toolbox)
        outcome = Outcome(finding.diagnosis, self._suggest(finding, toolbox))
        if self.model:
            self.emit(Found(diagnosis=_numbered(finding.diagnosis)))
            outcome = await self._consult(self.model, question, finding, outcome, toolbox, deadline)
        return self._record(question, finding, outcome, toolbox)

    async def _triage(self, question: str, toolbox: Toolbox) -> Finding:
        try:
            finding = await triage(question, toolbox)
        except NoEvidence as error:
            kind = CopilotError if self.workspace.is_live or toolbox.timed_out else UsageError
            raise kind(f"No evidence in {self.workspace.name}. {error}") from error
        for earlier in self.ledger.fixes_for(finding.failed, self.workspace.settings_path) if finding.failed else ():
            finding = _in_light_of(earlier, finding)
        return finding

    def _suggest(self, finding: Finding, toolbox: Toolbox) -> Fix | None:
        situation = finding.situation(finding.diagnosis.cause)
        if situation is None or finding.no_rerun:
            return None
        try:
            fix = self.workspace.registry.suggest(situation)
        except Unfit as error:
            toolbox.deny(Refusal(request=f"a rerun of {situation.run.job}", rule="registry", reason=str(error)))
            return None
        return fix if fix and self._propose(fix, finding, finding.diagnosis, toolbox) else None

    def _vet(self, fix: Fix, finding: Finding, diagnosis: Diagnosis) -> Proposal | Refusal:
        situation = finding.situation(diagnosis.cause)
        if situation is None or finding.no_rerun:
            reason = finding.no_rerun or "A fix needs a failed run in this incident, and a cause."
            return Refusal(request=mask(fix.action)[:200], rule="no-rerun", reason=reason)
        vetted = vet(fix, situation, self.workspace)
        return vetted.model_copy(update={"cautions": finding.cautions}) if isinstance(vetted, Proposal) else vetted

    def _propose(self, fix: Fix, finding: Finding, diagnosis: Diagnosis, toolbox: Toolbox) -> Proposal | None:
        vetted = self._vet(fix, finding, diagnosis)
        if isinstance(vetted, Refusal):
            toolbox.deny(vetted)
            return None
        return vetted

    async def _consult(
        self, model: str, question: str, finding: Finding, standing: Outcome, toolbox: Toolbox, deadline: float | None
    ) -> Outcome:
        self.emit(Step(text=f"Asking {model}"))
        # ADK takes seconds to import, which must not freeze a screen.
        await asyncio.to_thread(importlib.import_module, "copilot.agent.workflow")
        from copilot.agent.brief import Brief
        from copilot.agent.workflow import consult

        notes, unread = team_notes(self.workspace.folder)
        brief = Brief(
            question=question,
            finding=finding,
            suggested=standing.fix,
            actions=[
                action for action in self.workspace.registry if finding.failed and action.applies_to(finding.failed)
            ],
            notes=notes,
            vet=lambda fix, diagnosis: self._vet(fix, finding, diagnosis),
        )
        deadline = deadline or asyncio.get_running_loop().time() + MODEL_SECONDS
        outcome = await consult(model, brief, toolbox, self.emit, deadline, self.enough)
        return outcome.with_gaps(*unread)

    def _record(self, question: str, finding: Finding, outcome: Outcome, toolbox: Toolbox) -> Report:
        diagnosis = outcome.diagnosis
        proposal = self._propose(outcome.fix, finding, diagnosis, toolbox) if outcome.fix else None
        advice, gaps = list(diagnosis.advice), list(diagnosis.gaps)
        if proposal and proposal.changes:
            advice.append(
                "The fix changes one run. The job's own settings stay as they are, so the next can fail the same way."
            )
        for script in self.workspace.settings.scripts if finding.failed and not outcome.fix else ():
            if (
                finding.failed
                and diagnosis.cause in script.answers
                and finding.failed.job not in map(slug, script.jobs)
            ):
                advice.append(
                    f"script.{script.name} answers this cause, but its jobs do not include {finding.failed.job}."
                )
        if self.workspace.untrusted:
            gaps.append(
                f"{self.workspace.settings_path} is not trusted, so its scripts, model and allow_rows are off. "
                "Read it, then run: sre-copilot trust"
            )
        now, subject = datetime.now(UTC), finding.failed
        name = words((subject.pipeline or subject.job) if subject else self.workspace.name)
        report = Report(
            **dict(_numbered(diagnosis)) | {"advice": advice, "gaps": gaps},
            incident=f"{now:%Y%m%d}-{name[0][:20] if name else 'estate'}",
            created=now,
            question=question,
            estate=self.workspace.name,
            proposals=[proposal] if proposal else [],
            denied=toolbox.denied,
            usage=Usage(**dict(outcome.usage) | {"tool_calls": len(toolbox.calls)}),
        )
        calls = (
            {
                "number": call.number,
                "tool": call.tool,
                "arguments": call.arguments,
                "result": call.result.model_dump(mode="json"),
            }
            for call in toolbox.calls
        )
        return self.ledger.report(
            self.ledger.open_incident(report, finding.failed, self.workspace.settings_path, calls)
        )


def _in_light_of(earlier: Entry, finding: Finding) -> Finding:
    """The ledger knows of attempts that the estate's own records may not show."""
    state = earlier.proposal.state
    if state not in ("running", "unknown", "failed", "verified"):
        return finding
    note = f"A fix for this run has been tried, and is {state}: sre-copilot show {earlier.incident}"
    if state != "verified" and finding.no_rerun:
        note += f". If a run that it began is dead: sre-copilot resume {earlier.incident} --mark-failed"
    return replace(
        finding,
        diagnosis=finding.diagnosis.model_copy(update={"advice": [note, *finding.diagnosis.advice]}),
        cautions=(note, *finding.cautions),
        no_rerun=finding.no_rerun or (note if state == "verified" else None),
    )


def _numbered(diagnosis: Diagnosis) -> Diagnosis:
    distinct = {(each.where, each.quote, each.claim): each for each in diagnosis.evidence}.values()
    evidence = [each.model_copy(update={"id": f"e{number}"}) for number, each in enumerate(distinct, 1)]
    return diagnosis.model_copy(update={"evidence": evidence})
