"""Adds a peer's answer to a diagnosis.

An answer may change the summary, the evidence, the origin and the advice. It never changes the
status or the cause, because a fix depends on those.
"""

import textwrap
from collections.abc import Iterable
from typing import Any, TypeVar

from copilot.domain.report import Diagnosis, Evidence, Origin
from copilot.domain.summary import add_clause
from copilot.ledger.additions import PeerUpdate
from tools.actions.base import MISSING_INPUT_CAUSES
from tools.names import shorten_table_name
from tools.records import Fact, PeerAnswer

DiagnosisT = TypeVar("DiagnosisT", bound=Diagnosis)
_MAX_QUOTE_IN_SUMMARY = 130
_MISSING_DATA_CHANGES = ("late_data", "upstream_failure")


def merge_peer_answer(diagnosis: DiagnosisT, answer: PeerAnswer) -> DiagnosisT:
    """Return the diagnosis with the answer as evidence. The summary quotes each peer only once."""
    merged = _with_evidence_and_origin(diagnosis, answer)
    if not answer.summary or answer.peer in diagnosis.quoted_peers:
        return merged
    return _with_quote_and_advice(merged, answer)


def _with_evidence_and_origin(diagnosis: DiagnosisT, answer: PeerAnswer) -> DiagnosisT:
    known_quotes = {item.quote for item in diagnosis.evidence if item.where == answer.where}
    new_evidence = [item for item in _build_evidence(answer) if item.quote not in known_quotes]
    return diagnosis.model_copy(
        update={
            "evidence": [*diagnosis.evidence, *new_evidence],
            "origin": _choose_origin(diagnosis, answer),
        }
    )


def _build_evidence(answer: PeerAnswer) -> list[Evidence]:
    evidence = []
    if answer.summary:
        table = shorten_table_name(answer.table)
        claim = f"{answer.peer}, which owns {table}, says so (not verified here)"
        evidence.append(Evidence(claim=claim, where=answer.where, quote=answer.summary))
    for detail in answer.details:
        evidence.append(
            Evidence(claim=f"{answer.peer} also says", where=answer.where, quote=detail)
        )
    return evidence


def _with_quote_and_advice(diagnosis: DiagnosisT, answer: PeerAnswer) -> DiagnosisT:
    quote = textwrap.shorten(answer.summary, _MAX_QUOTE_IN_SUMMARY, placeholder="…")
    advice = list(diagnosis.advice)
    if answer.cause:
        advice.append(
            f"{shorten_table_name(answer.table)} belongs to the team that runs {answer.peer}. "
            "Ask them when it will be fixed."
        )
    return diagnosis.model_copy(
        update={
            "summary": add_clause(diagnosis.summary, f"{answer.peer} says: “{quote}”"),
            "quoted_peers": [*diagnosis.quoted_peers, answer.peer],
            "advice": advice,
        }
    )


def _choose_origin(diagnosis: Diagnosis, answer: PeerAnswer) -> Origin | None:
    """Return the peer's origin if it traces the same problem further upstream, or else ours."""
    origin = diagnosis.origin
    if not answer.cause:
        return origin
    if origin and origin.asset != answer.table:
        return origin

    is_data_missing = _is_data_missing(diagnosis)
    is_same_change = origin is not None and origin.change == answer.change
    explains_our_problem = is_data_missing or is_same_change
    is_downstream = answer.asset in diagnosis.impact
    if answer.change and explains_our_problem and not is_downstream:
        return Origin(asset=answer.asset, change=answer.change)
    if is_data_missing and answer.cause not in MISSING_INPUT_CAUSES:
        return Origin(asset=answer.table, change="upstream_failure")
    return origin


def _is_data_missing(diagnosis: Diagnosis) -> bool:
    if diagnosis.origin:
        return diagnosis.origin.change in _MISSING_DATA_CHANGES
    return diagnosis.cause in MISSING_INPUT_CAUSES


def collect_peer_update(facts: Iterable[Fact]) -> PeerUpdate:
    """Return the views and questions in each peer's latest answer about each table."""
    latest = {(fact.peer, fact.table): fact for fact in facts if isinstance(fact, PeerAnswer)}
    views: dict[str, list[dict[str, Any]]] = {}
    questions = []
    for answer in latest.values():
        if answer.views:
            views.setdefault(answer.peer, []).extend(answer.views)
        if answer.question:
            questions.append(answer.question)
    return PeerUpdate(answered=list(latest), questions=questions, views=views)
