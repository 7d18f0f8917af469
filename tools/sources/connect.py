"""Builds the sources that are reached over a network.

Google's clients are slow to import, so they are imported only if a project is configured.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tools.sources.airflow.address import is_composer
from tools.sources.airflow.server import SelfHostedServerProvider
from tools.sources.airflow.source import AirflowSource
from tools.sources.base import Focus, Source, SourceAnswer
from tools.sources.cloud.settings import GoogleSettings
from tools.sources.credentials import CommandCredentials
from tools.sources.remote import REQUEST_TIMEOUT_SECONDS, RequestRunner, fan_out, start_in_thread
from tools.sources.shared_reads import ReadRound
from tools.sources.tickets.github import GitHubSource
from tools.sources.tickets.jira import JiraSource
from tools.sources.tickets.settings import TicketSettings

if TYPE_CHECKING:
    from tools.sources.cloud.client import GoogleClient


def connect_sources(
    google: GoogleSettings,
    airflow: str | None,
    state_folder: Path,
    seconds: float | None = None,
    tickets: TicketSettings | None = None,
    *,
    read_round: ReadRound | None = None,
) -> tuple[list[Source], CommandCredentials]:
    """Return the configured remote sources, and the credentials that commands run with.

    `seconds` can shorten the time limit of each request. A server passes its `read_round`.
    """
    timeout_seconds = min(seconds or REQUEST_TIMEOUT_SECONDS, REQUEST_TIMEOUT_SECONDS)
    request_runner = RequestRunner(timeout_seconds, read_round)

    other_sources: list[Source] = []
    composer_address = None
    if airflow and is_composer(airflow):
        composer_address = airflow
    elif airflow:
        other_sources.append(AirflowSource(SelfHostedServerProvider(airflow, request_runner)))
    if tickets:
        other_sources.extend(build_trackers(tickets, request_runner))
    if not google.projects:
        return other_sources, CommandCredentials()

    from tools.sources.cloud.client import GoogleClient

    cloud = GoogleClient(google, request_runner)
    # Signing in takes as long as importing the clients, so the two are done at the same time.
    start_in_thread(cloud.require_identity)
    google_sources = _build_google_sources(cloud, composer_address, state_folder)
    return [*google_sources, *other_sources], CommandCredentials(cloud)


def read_ahead(sources: Sequence[Source], focus: Focus) -> None:
    """Start the requests that a diagnosis begins with, in the background.

    The sources keep each reply or failure, and report it when a tool asks for the same thing.
    """
    questions: list[Callable[[Source], SourceAnswer[object]]] = [
        lambda source: source.runs(focus),
        lambda source: source.tables(),
    ]
    if not focus.references.runs:
        # A question about one named run seldom needs the scheduler.
        questions.append(lambda source: source.scheduling(focus, False))
    for question in questions:
        start_in_thread(partial(fan_out, question, sources))


def build_trackers(
    settings: TicketSettings, request_runner: RequestRunner
) -> list[JiraSource | GitHubSource]:
    """Return a source for each configured ticket tracker."""
    trackers: list[JiraSource | GitHubSource] = []
    if settings.jira and settings.jira_project:
        trackers.append(JiraSource(settings.jira, settings.jira_project, request_runner))
    if settings.github:
        trackers.append(GitHubSource(settings.github_api, settings.github, request_runner))
    return trackers


def _build_google_sources(
    cloud: "GoogleClient", composer_address: str | None, state_folder: Path
) -> list[Source]:
    """Return the Google Cloud sources. If two describe the same thing, the later one is used."""
    from tools.sources.cloud.activity import ActivitySearch
    from tools.sources.cloud.bigquery.api import BigQueryApi
    from tools.sources.cloud.bigquery.jobs import BigQueryJobsSource
    from tools.sources.cloud.bigquery.tables import BigQueryTablesSource
    from tools.sources.cloud.composer import ComposerLogsSource
    from tools.sources.cloud.composer_scheduler import ComposerSchedulerSource
    from tools.sources.cloud.composer_servers import ComposerServerProvider
    from tools.sources.cloud.data_scans import DataScansSource
    from tools.sources.cloud.dataflow import DataflowSource
    from tools.sources.cloud.dataproc import DataprocSource
    from tools.sources.cloud.glossary import GlossarySource
    from tools.sources.cloud.lineage import DataplexLineageSource
    from tools.sources.cloud.logs import CloudLoggingSource
    from tools.sources.cloud.service_health import ServiceHealthSource
    from tools.sources.cloud.storage import CloudStorageSource

    bigquery = BigQueryApi(cloud)
    logging = CloudLoggingSource(cloud, state_folder)
    storage = CloudStorageSource(cloud)
    activity = ActivitySearch(cloud, logging)
    tables = BigQueryTablesSource(bigquery)
    jobs = BigQueryJobsSource(bigquery)
    composer_logs = ComposerLogsSource(activity)
    dataproc = DataprocSource(cloud, activity, storage)
    lineage = DataplexLineageSource(
        cloud=cloud,
        api=bigquery,
        tables=tables,
        dataproc=dataproc,
        composer=composer_logs,
        jobs=jobs,
    )
    glossary = GlossarySource(cloud, bigquery)

    sources: list[Source] = [
        logging,
        ServiceHealthSource(cloud),
        DataScansSource(cloud),
        composer_logs,
    ]
    if composer_address:
        servers = ComposerServerProvider(cloud, composer_logs, composer_address)
        sources.append(AirflowSource(servers))
    else:
        sources.append(ComposerSchedulerSource(activity, composer_logs))
    return [*sources, dataproc, DataflowSource(activity), jobs, tables, storage, lineage, glossary]
