"""Code's check on a model's conclusion. Each fault goes back to the model in these words."""

import re
from collections.abc import Iterator

from copilot.agent.brief import Brief, Conclusion
from copilot.agent.outcome import Outcome
from copilot.report import Diagnosis, Evidence, Origin
from copilot.toolbox import Toolbox
from policies.masking import mask_data
from tools.actions import Fix
from tools.records import LogLine, Refusal

_MIN_QUOTE = 12
_SUCCESS = re.compile(r"\b(?:succe\w+|completed?|finished|done|(?:code|status) 0)\b", re.IGNORECASE)
_MAX_PROSE = 600
_MAX_ITEMS = 12
# A tired person may paste what advice spells out, and then no policy has seen it.
_COMMAND = re.compile(
    r"\b(?:gcloud|gsutil|kubectl|curl|wget|sudo)\s+(?!(?:is|was|and|or|has|command|failed)\b)[a-z-]"
    r"|\bbq\s+(?:-|rm|cp|mk|load|query|update|extract)|\brm\s+\S|\b(?:ba)?sh\s+-c|--full-refresh"
)
_WRITE = re.compile(
    r"\b(?:(?:DROP|TRUNCATE|ALTER|REPLACE)\s+(?:TABLE|SCHEMA|VIEW)|DELETE\s+FROM|MERGE\s+INTO|INSERT\s+INTO)\s+(?:`|\w[\w-]*\.\w)"
    r"|\bUPDATE\s+\S+\s+SET\b|(?-i:\b(?:DROP|TRUNCATE) TABLE|\bDELETE FROM)",
    re.IGNORECASE,
)


def read_conclusion(conclusion: Conclusion, model: str, brief: Brief) -> Outcome:
    said = Conclusion.model_validate(mask_data(conclusion.model_dump()))
    triaged, is_diagnosed = brief.finding.diagnosis, said.status == "diagnosed"
    fix = (
        Fix(action=said.fix_action, arguments={each.name: each.value for each in said.fix_arguments})
        if said.fix_action
        else None
    )
    diagnosis = Diagnosis(
        analyst=model,
        status=said.status,
        summary=said.summary[:_MAX_PROSE],
        cause=said.cause if is_diagnosed else None,
        origin=Origin(asset=said.origin_table, change=said.origin_change)
        if is_diagnosed and said.origin_change
        else None,
        run=triaged.run,
        evidence=[
            Evidence(
                claim=each.claim[:_MAX_PROSE], where=each.where.removeprefix("[").removesuffix("]"), quote=each.quote
            )
            for each in said.evidence[:_MAX_ITEMS]
        ],
        impact=[] if said.status == "healthy" else triaged.impact,
        gaps=triaged.gaps,
        advice=[each[:_MAX_PROSE] for each in said.advice[:_MAX_ITEMS]],
    )
    return Outcome(diagnosis, fix)


def faults(outcome: Outcome, brief: Brief, toolbox: Toolbox) -> Iterator[str]:
    diagnosis, finding, triaged = outcome.diagnosis, brief.finding, brief.finding.diagnosis
    for each in diagnosis.evidence:
        if len(each.quote.strip()) < _MIN_QUOTE:
            yield f"The quote {each.quote!r} is too short to show anything."
        elif not toolbox.supports(each.where, each.quote):
            yield f"No tool returned {each.quote[:200]!r} at [{each.where[:200]}]. Copy both exactly."
    if diagnosis.status != "inconclusive" and not diagnosis.evidence:
        yield "The conclusion cites no evidence."
    if diagnosis.status == "diagnosed" and not diagnosis.cause:
        yield "A diagnosis needs a cause."
    if diagnosis.status != "inconclusive" and finding.unknown:
        yield f"The question is about {finding.unknown}, which is not here. Another run cannot stand in for it."
    if diagnosis.status == "healthy":
        # Only logs that triage could not read at all are open to a model's reading of success.
        if triaged.status != "healthy" and (triaged.run or triaged.impact):
            yield f"It cannot be healthy while this stands: {triaged.summary}"
        elif not any(_SUCCESS.search(each.quote) for each in diagnosis.evidence):
            yield "Healthy needs a quote that shows a run succeeding."
    if finding.failed and diagnosis.cause not in (None, triaged.cause):
        places = {fact.where for fact in toolbox.facts if isinstance(fact, LogLine)}
        if not any(each.where in {*places, finding.failed.where} for each in diagnosis.evidence):
            yield "A cause that triage did not find must also quote the failed run's log or error."
    if diagnosis.origin and diagnosis.origin.asset and diagnosis.origin.asset not in finding.lineage:
        yield f"{diagnosis.origin.asset[:200]} is not one of the tables around this run. Give its full name, or none."
    for refusal in _refusals(outcome, brief):
        toolbox.deny(refusal)
        yield f"Denied: {refusal.reason}"


def _refusals(outcome: Outcome, brief: Brief) -> Iterator[Refusal]:
    diagnosis = outcome.diagnosis
    prose = [diagnosis.summary, *(each.claim for each in diagnosis.evidence), *diagnosis.advice]
    for text in (text for text in prose if _COMMAND.search(text) or _WRITE.search(text)):
        reason = "A model may not write a command for a person to run. Choose an action, or say it in words."
        yield Refusal(request=text, rule="written-command", reason=reason)
    if outcome.fix and isinstance(vetted := brief.propose(outcome.fix, diagnosis), Refusal):
        yield vetted


def disagreement(outcome: Outcome, brief: Brief) -> str | None:
    """What a person should know before trusting the model over the rules."""
    theirs, ours = outcome.diagnosis, brief.finding.diagnosis
    if (theirs.status, theirs.cause, theirs.origin) != (ours.status, ours.cause, ours.origin):
        return f"Triage said: {ours.summary}"
    if not brief.suggested:
        return "Triage proposed no fix." if outcome.fix else None
    arguments = {name: str(value) for name, value in brief.suggested.arguments.items()}
    if outcome.fix == Fix(action=brief.suggested.action, arguments=arguments):
        return None
    return " ".join(["Triage proposed", brief.suggested.action, *(f"{k}={v}" for k, v in arguments.items())]) + "."
