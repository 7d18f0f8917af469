"""Commands that ask a new question: the TUI, `diagnose` and `demo`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from copilot.cli.loading import defer_class_builds
from copilot.cli.options import (
    TargetOptions,
    is_read_only,
    json_option,
    model_option,
    read_only_option,
    screenshot_options,
    target_options,
    timeout_option,
)
from copilot.domain.errors import UsageError

if TYPE_CHECKING:
    from copilot.agent.context import Screenshot
    from copilot.domain.report import Status
    from copilot.ledger.store import Ledger
    from copilot.tui.session import LaunchOptions
    from copilot.workspace.workspace import Workspace

_EXIT_INCONCLUSIVE = 3
_EXIT_DIAGNOSED = 6


def _has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def open_tui(target: TargetOptions, model: str | None, incident: str | None) -> None:
    """Run the TUI on the selected environment, or on the one that the incident belongs to."""
    if not _has_terminal() or target.reads_stdin:
        raise UsageError(
            "The TUI needs a terminal for its keys. Without one, run: sre-copilot diagnose"
        )
    if not incident and not target.names_environment():
        from copilot.cli.first_run import offer_to_start

        target = offer_to_start(target)

    def load_options() -> LaunchOptions:
        """Open the ledger and the workspace."""
        from copilot.ledger.store import Ledger
        from copilot.tui.session import LaunchOptions
        from copilot.workspace.workspace import Workspace

        ledger = Ledger()
        if incident and target.is_empty:
            workspace = Workspace.for_incident(incident, ledger, read_only=is_read_only())
        else:
            workspace = target.open_workspace(ledger)
        return LaunchOptions(workspace, ledger, model, incident=incident)

    _run_tui(load_options)


def _run_tui(load_options: Callable[[], LaunchOptions]) -> None:
    """Run the TUI, and exit. `load_options` is called on another thread."""
    from copilot.tui.app import CopilotApp

    context = click.get_current_context()

    def load_in_click_context() -> LaunchOptions:
        defer_class_builds()
        with context.scope(cleanup=False):
            return load_options()

    app = CopilotApp(load_in_click_context)
    error = app.run()
    if error:
        raise error
    if app.report:
        click.echo(f"To open it again, run: sre-copilot --incident {app.report.incident}", err=True)
    raise click.exceptions.Exit(app.return_code or 0)


def _diagnose_and_print(
    workspace: Workspace,
    ledger: Ledger,
    *,
    question: str,
    model_flag: str | None,
    as_json: bool,
    as_events: bool = False,
    timeout: float | None = None,
    fail_if_diagnosed: bool = False,
    screenshot: Screenshot | None = None,
) -> None:
    """Diagnose without the TUI, print the report, and exit with the code for its status."""
    import asyncio

    from copilot.cli import output
    from copilot.cli.live_answer import show_work
    from copilot.domain.events import ReportEvent
    from copilot.service.incidents import IncidentService
    from copilot.workspace.model_choice import can_offer_gemini, resolve_model

    model = resolve_model(model_flag, workspace, ledger)
    question = click.format_filename(question)
    with show_work(workspace, model) as show:
        service = IncidentService(ledger, model, emit=output.print_event if as_events else show)
        report = asyncio.run(
            service.diagnose(workspace, question, timeout=timeout, screenshot=screenshot)
        )
    if as_events:
        output.print_event(ReportEvent(report=report))
    else:
        output.print_report(report, as_json=as_json)
    if can_offer_gemini(model_flag, workspace, ledger):
        output.print_hint(
            "Gemini credentials are set, but nothing was sent to it. To use it, add --model gemini."
        )
    exit_for_status(report.status, fail_if_diagnosed=fail_if_diagnosed)


def exit_for_status(status: Status, *, fail_if_diagnosed: bool) -> None:
    """Exit with the status's code, unless that is 0."""
    if status == "inconclusive":
        raise click.exceptions.Exit(_EXIT_INCONCLUSIVE)
    if status == "diagnosed" and fail_if_diagnosed:
        raise click.exceptions.Exit(_EXIT_DIAGNOSED)


@click.command()
@click.argument("question", nargs=-1)
@target_options()
@model_option
@timeout_option
@screenshot_options
@json_option
@click.option(
    "--events",
    "as_events",
    is_flag=True,
    help="Stream events as JSON Lines. The last is the report.",
)
@click.option("--exit-code", is_flag=True, help="Exit with 6 when a failure is diagnosed.")
def diagnose(
    question: tuple[str, ...],
    target: TargetOptions,
    model: str | None,
    timeout: float | None,
    as_json: bool,
    as_events: bool,
    exit_code: bool,
    screenshot: Screenshot | None,
) -> None:
    """Diagnose a failure. Never prompts, never runs a fix.

    QUESTION is a question, a run's id, or a pasted alert or link. Without one, the most recent
    failure is diagnosed.
    """
    if as_json and as_events:
        raise click.UsageError("Give --json or --events, not both.")
    from copilot.ledger.store import Ledger

    ledger = Ledger()
    text = " ".join(question)
    _diagnose_and_print(
        target.open_workspace(ledger, text),
        ledger,
        question=text,
        model_flag=model,
        as_json=as_json,
        as_events=as_events,
        timeout=timeout,
        fail_if_diagnosed=exit_code,
        screenshot=screenshot,
    )


@click.command()
@click.argument("which", required=False, type=click.Choice(["dataproc", "late", "bad-data"]))
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to build the pipeline.",
)
@model_option
@read_only_option
@json_option
def demo(which: str | None, folder: Path | None, model: str | None, as_json: bool) -> None:
    """Build a small real pipeline, break it, and diagnose it.

    `demo dataproc` opens a recorded Google Cloud incident instead. `demo late` follows a delay
    from Airflow into Spark. `demo bad-data` traces wrong revenue behind green runs.
    """
    from copilot.demo import builder
    from copilot.ledger.store import Ledger

    ledger = Ledger()
    question = builder.DEMO_QUESTION
    if which == "dataproc":
        workspace = builder.open_recorded_incident()
    elif which == "late":
        question = builder.LATE_DEMO_QUESTION
        workspace = builder.build_late_pipeline((folder or ledger.folder / "demo-late").resolve())
    elif which == "bad-data":
        question = builder.BAD_DATA_DEMO_QUESTION
        folder = (folder or ledger.folder / "demo-bad-data").resolve()
        workspace = builder.build_wrong_revenue(folder, ledger, read_only=is_read_only())
    else:
        folder = (folder or ledger.folder / "demo").resolve()
        click.echo(f"Building three weeks of a DuckDB pipeline in {folder}", err=True)
        workspace = builder.build_broken_pipeline(folder, ledger, read_only=is_read_only())
    if as_json or not _has_terminal():
        _diagnose_and_print(workspace, ledger, question=question, model_flag=model, as_json=as_json)
        return
    from copilot.tui.session import LaunchOptions

    _run_tui(lambda: LaunchOptions(workspace, ledger, model, question=question))


COMMANDS = (diagnose, demo)
