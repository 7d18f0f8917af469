"""Checks everything that a diagnosis depends on, so problems are found before an incident."""

import asyncio
import math
import shutil
from collections.abc import Iterator, Sequence

from copilot.cli.doctor_files import check_file_sources
from copilot.config.environment import EnvironmentRef
from copilot.ledger.store import Ledger
from copilot.tracing import spans
from copilot.workspace.model_choice import (
    can_offer_gemini,
    list_model_setup_commands,
    resolve_model,
)
from copilot.workspace.workspace import Workspace
from policies.masking.masker import mask
from tools.records import Run, format_time
from tools.records.scheduling import ComponentHealth
from tools.sources.base import SourceError, build_focus, is_failed_request
from tools.sources.diagnostics import DoctorResult

_GCLOUD_INSTALL_URL = "https://cloud.google.com/sdk/docs/install"


def run_doctor_checks(
    environment: EnvironmentRef | None, model_flag: str | None, ledger: Ledger
) -> list[DoctorResult]:
    """Return the result of every check that applies to the environment."""
    workspace = Workspace.from_environment(environment or EnvironmentRef(), ledger)
    return [
        *_check_settings(workspace),
        *check_file_sources(workspace),
        *_check_google_cloud(workspace),
        *_check_airflow(workspace),
        *_check_repository(workspace),
        *_check_tickets(workspace),
        *_check_model_filters(workspace),
        *_check_mcp_servers(workspace),
        *_check_tracing(),
        _check_model(model_flag, workspace, ledger),
    ]


def _passed(subject: str, text: str, *commands: str) -> DoctorResult:
    return DoctorResult(subject, passed=True, text=text, mend=commands)


def _failed(subject: str, text: str, *commands: str) -> DoctorResult:
    """Return a failed check, with the commands that fix it."""
    return DoctorResult(subject, passed=False, text=text, mend=commands)


def _warning(subject: str, text: str, *commands: str) -> DoctorResult:
    return DoctorResult(subject, passed=None, text=text, mend=commands)


def _check_settings(workspace: Workspace) -> Iterator[DoctorResult]:
    estate = workspace.settings.estate
    has_sources = estate.paths or estate.airflow or workspace.settings.google.projects
    if workspace.is_untrusted:
        yield _failed("Settings", f"{workspace.settings_path} is not trusted.", "sre-copilot trust")
    elif not has_sources:
        yield _failed("Estate", "No environment is chosen.", "sre-copilot init")
    elif workspace.settings_path:
        yield _passed("Settings", str(workspace.settings_path))


def _check_google_cloud(workspace: Workspace) -> Iterator[DoctorResult]:
    google = workspace.settings.google
    if not google.projects:
        return
    from tools.sources.cloud import doctor
    from tools.sources.cloud.client import GoogleClient
    from tools.sources.remote import RequestRunner

    yield from doctor.check_google_cloud(GoogleClient(google, RequestRunner()))
    gcloud_path = shutil.which("gcloud")
    if gcloud_path:
        yield _passed("gcloud", gcloud_path)
    else:
        text = "It is not on PATH. Fixes and login need it, but diagnosis does not."
        yield _warning("gcloud", text, _GCLOUD_INSTALL_URL)


def _check_airflow(workspace: Workspace) -> Iterator[DoctorResult]:
    address = workspace.settings.estate.airflow
    if not address:
        return
    from copilot.cli.doctor_tasks import check_task_tables
    from tools.sources.airflow.source import AirflowSource
    from tools.sources.connect import connect_sources

    sources, _ = connect_sources(workspace.settings.google, address, workspace.state_folder)
    runs = []
    errors = []
    health: list[ComponentHealth] = []
    for source in sources:
        if not isinstance(source, AirflowSource):
            continue
        for result in source.runs(build_focus()):
            if isinstance(result, Run):
                runs.append(result)
            elif is_failed_request(result):
                errors.append(result.text)
        facts = source.scheduling(build_focus(), explain_waits=False)
        health += [fact for fact in facts if isinstance(fact, ComponentHealth)]
    for error in dict.fromkeys(errors):
        yield _failed("Airflow", error)
    if not errors:
        yield _passed("Airflow", f"{len(runs)} recent task(s) are readable")
        yield from check_task_tables(workspace)
    if health or not errors:
        yield from _check_scheduler(health)


def _check_scheduler(health: Sequence[ComponentHealth]) -> Iterator[DoctorResult]:
    schedulers = [report for report in health if report.component == "scheduler"]
    if not schedulers:
        yield _warning("Scheduler", "Airflow does not report its heartbeat.")
    for report in schedulers:
        heartbeat = format_time(report.heartbeat) if report.heartbeat else "unknown"
        place = f" in {report.site}" if report.site else ""
        if report.is_healthy:
            yield _passed("Scheduler", f"alive{place}, with its last heartbeat at {heartbeat}")
        else:
            yield _failed("Scheduler", f"It is down{place}. Its last heartbeat: {heartbeat}.")


def _check_repository(workspace: Workspace) -> Iterator[DoctorResult]:
    folder = workspace.settings.estate.repository
    if not folder:
        return
    from tools.sources.git.source import GitSource

    try:
        yield _passed("Repository", GitSource(workspace.resolve_path(folder)).check())
    except SourceError as error:
        yield _failed("Repository", str(error))


def _check_tickets(workspace: Workspace) -> Iterator[DoctorResult]:
    if not workspace.settings.tickets:
        return
    from tools.sources.connect import build_trackers
    from tools.sources.remote import RequestRunner

    for tracker in build_trackers(workspace.settings.tickets, RequestRunner()):
        try:
            yield _passed("Tickets", tracker.check())
        except SourceError as error:
            yield _failed("Tickets", str(error))


def _check_model_filters(workspace: Workspace) -> Iterator[DoctorResult]:
    if not workspace.settings.screens.is_enabled:
        return
    from tools.sources.cloud import doctor

    yield from doctor.check_model_filters(workspace.settings.screens)


def _check_mcp_servers(workspace: Workspace) -> Iterator[DoctorResult]:
    if not workspace.settings.mcp_servers:
        return
    from copilot.agent.external_tools import ExternalMcpTools

    async def start_and_stop() -> ExternalMcpTools:
        async with ExternalMcpTools(await workspace.connect()) as servers:
            await servers.attach(math.inf, asyncio.Event())
        return servers

    servers = asyncio.run(start_and_stop())
    tool_client = servers.connection.tool_client
    if tool_client.external_tools:
        names = ", ".join(tool.name for tool in tool_client.external_tools)
        yield _passed("MCP", f"ready for a model: {names}")
    for gap in servers.gaps:
        yield _failed("MCP", gap.text)
    for warning in tool_client.warnings:
        yield _warning("MCP", f"{warning.claim} [{warning.where}]: {warning.quote}")


def _check_tracing() -> Iterator[DoctorResult]:
    endpoint = spans.get_otlp_endpoint()
    if not endpoint:
        return
    from copilot.tracing.export import probe_collector

    error = probe_collector()
    if error:
        yield _failed("Tracing", mask(f"{endpoint}: {error}"))
    else:
        yield _passed("Tracing", mask(f"{endpoint} accepts spans"))


def _check_model(model_flag: str | None, workspace: Workspace, ledger: Ledger) -> DoctorResult:
    model = resolve_model(model_flag, workspace, ledger)
    if not model:
        text = "none is chosen, so only rules diagnose, and nothing is sent to a model"
        if can_offer_gemini(model_flag, workspace, ledger):
            return _passed("Model", text, "export SRE_COPILOT_MODEL=gemini")
        return _passed("Model", text)
    from copilot.agent.providers import probe_model

    error = probe_model(model)
    if error:
        return _failed("Model", error, *list_model_setup_commands(model))
    return _passed("Model", f"{model} answers")
