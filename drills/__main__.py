"""Runs the drills: python -m drills [FAULT]..."""

import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path

import click
import pytest

from drills.company import Company, open_company
from drills.faults import FAULTS, Fault
from drills.on_call import CopilotError, OnCall, Report
from drills.scoring import count_doubled_rows, judge_answer, judge_recovery

_FAULTS_BY_NAME = {fault.name: fault for fault in FAULTS}


@dataclass
class Outcome:
    """How one drill went."""

    summary: str = ""
    answer_errors: list[str] = field(default_factory=list)
    end_errors: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)

    @property
    def is_right(self) -> bool:
        """Whether both the answer and the end state are right."""
        return not self.answer_errors and not self.end_errors


def run_drill(fault: Fault, company: Company) -> Outcome:
    """Inject one fault into the healthy company, ask about it, and approve what is offered."""
    company.restore()
    fault.inject(company)
    doubled_rows = count_doubled_rows(company)
    folder = company.folder / "reports" / fault.name
    shutil.rmtree(folder, ignore_errors=True)
    on_call = OnCall(company, folder)
    try:
        report = on_call.command("diagnose", fault.question)
    except CopilotError as error:
        return Outcome(answer_errors=[str(error)])

    outcome = Outcome(report["summary"], list(judge_answer(fault, report)))
    try:
        report = _recover(fault, report, company, on_call)
    except CopilotError as error:
        outcome.end_errors.append(str(error))
    outcome.steps = [f"{step['action']} ({step['state']})" for step in report["proposals"]]
    if fault.must_recover:
        outcome.end_errors += judge_recovery(company, report)
    if count_doubled_rows(company) > doubled_rows:
        outcome.end_errors.append("ROWS WERE DOUBLED")
    return outcome


def _recover(fault: Fault, report: Report, company: Company, on_call: OnCall) -> Report:
    if fault.correct:
        fault.correct(company)
        if fault.follow_up:
            report = on_call.command("ask", report["incident"], fault.follow_up)
        else:
            report = on_call.command("resume", report["incident"])
    report = on_call.approve_all(report)
    if not fault.must_recover:
        return report
    company.wait_until_settled()
    if (report["recovery"] or {}).get("state") in ("waiting", "unfinished"):
        # A fix may start runs that outlast it, as unpausing does. They have ended now.
        report = on_call.command("resume", report["incident"])
    return report


def _print_outcome(fault: Fault, outcome: Outcome, seconds: float) -> None:
    click.echo(f"{'right' if outcome.is_right else 'WRONG'}  {fault.name}  ({seconds:.0f} s)")
    details = {
        "asked": fault.question,
        "said": outcome.summary,
        "offered": ", ".join(outcome.steps),
        "wrong answer": "; ".join(outcome.answer_errors),
        "wrong ending": "; ".join(outcome.end_errors),
    }
    for label, text in details.items():
        if text:
            click.echo(f"       {label}: {text}")


def _print_score(outcomes: dict[str, Outcome], seconds: float) -> None:
    answers = [not outcome.answer_errors for outcome in outcomes.values()]
    recoveries = [
        not outcome.end_errors and bool(outcome.summary)
        for name, outcome in outcomes.items()
        if _FAULTS_BY_NAME[name].must_recover
    ]
    right = sum(outcome.is_right for outcome in outcomes.values())
    click.echo(
        f"\nScore: {right} of {len(outcomes)}. Answers: {sum(answers)} of {len(answers)}. "
        f"Recoveries: {sum(recoveries)} of {len(recoveries)}. Time: {seconds:.0f} s."
    )


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(_FAULTS_BY_NAME)))
@click.option(
    "--folder",
    default=".drills",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Where the company is built and kept, with the copilot's reports.",
)
def main(names: tuple[str, ...], folder: Path) -> None:
    """Run the named drills, or all of them. Exit with 1 if any is wrong."""
    outcomes = {}
    try:
        with open_company(folder) as company:
            began = time.monotonic()
            for name in names or _FAULTS_BY_NAME:
                started = time.monotonic()
                outcomes[name] = run_drill(_FAULTS_BY_NAME[name], company)
                _print_outcome(_FAULTS_BY_NAME[name], outcomes[name], time.monotonic() - started)
            _print_score(outcomes, time.monotonic() - began)
    except pytest.skip.Exception as missing_engine:
        raise click.ClickException(str(missing_engine)) from None
    if not all(outcome.is_right for outcome in outcomes.values()):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
