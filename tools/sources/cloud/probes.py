"""One small read of each Google API, with which `doctor` tests the user's access."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from google.cloud.dataplex_v1 import BusinessGlossaryServiceClient

from tools.sources.cloud import filters, lineage, logs, services
from tools.sources.cloud.bigquery.api import BigQueryApi
from tools.sources.cloud.client import GoogleClient
from tools.sources.cloud.dataproc_api import DataprocRegion
from tools.sources.cloud.services import GoogleService

_DEFAULT_REGION = "us-central1"


@dataclass(frozen=True)
class Probe:
    """A cheap request that fails if the user cannot use the service."""

    name: str
    service: GoogleService
    request: Callable[[float], object]


def list_probes(cloud: GoogleClient, project: str) -> list[Probe]:
    """Return a probe for each service that a diagnosis reads in the project."""
    requests = _ProbeRequests(cloud, project)
    return [
        Probe("Cloud Logging", logs.choose_logging_service(cloud), requests.list_log_entries),
        Probe("BigQuery tables", services.BIGQUERY_TABLES, requests.list_datasets),
        Probe("BigQuery jobs", services.BIGQUERY_JOBS, requests.list_jobs),
        Probe("BigQuery queries", services.BIGQUERY_QUERIES, requests.dry_run_query),
        Probe("Dataproc", services.DATAPROC, requests.list_batches),
        Probe("Lineage", services.LINEAGE, requests.search_lineage),
        Probe("Glossary", services.GLOSSARY, requests.list_glossaries),
    ]


class _ProbeRequests:
    """The probes' requests for one project. Each takes its time limit in seconds."""

    def __init__(self, cloud: GoogleClient, project: str) -> None:
        self._cloud = cloud
        self._project = project
        self._bigquery = BigQueryApi(cloud)
        regions = [region for region in cloud.settings.regions if region != "global"]
        self._region = regions[0] if regions else _DEFAULT_REGION

    def list_log_entries(self, seconds: float) -> object:
        """Read one log entry from the last minute."""
        body = {
            "resourceNames": logs.list_resource_names(self._cloud, [self._project]),
            "filter": filters.between(datetime.now(UTC) - timedelta(minutes=1)),
            "pageSize": 1,
        }
        return logs.request_entries(self._cloud, body, seconds)

    def list_datasets(self, seconds: float) -> object:
        """List one dataset."""
        client: Any = self._bigquery.client
        return list(client.list_datasets(self._project, max_results=1, retry=None, timeout=seconds))

    def list_jobs(self, seconds: float) -> object:
        """List one BigQuery job of any user."""
        client: Any = self._bigquery.client
        jobs = client.list_jobs(
            self._project, all_users=True, max_results=1, retry=None, timeout=seconds
        )
        return list(jobs)

    def dry_run_query(self, seconds: float) -> object:
        """Plan a query without running it."""
        billing_project = self._bigquery.choose_billing_project(self._project)
        return self._bigquery.request_dry_run("SELECT 1", billing_project, seconds)

    def list_batches(self, seconds: float) -> object:
        """List one Dataproc batch."""
        region = DataprocRegion(self._cloud, self._project, self._region)
        return region.request_page("batches", {"pageSize": 1}, seconds)

    def search_lineage(self, seconds: float) -> object:
        """Search for the lineage of a table that does not need to exist."""
        target = {"fullyQualifiedName": f"bigquery:{self._project}.none.none"}
        body = {"target": target, "pageSize": 1}
        return lineage.request_links(self._cloud, self._project, self._region, body, seconds)

    def list_glossaries(self, seconds: float) -> object:
        """List one glossary."""
        client = self._cloud.get_api_client(
            BusinessGlossaryServiceClient, services.GLOSSARY, transport="rest"
        )
        query = {"parent": f"projects/{self._project}/locations/{self._region}", "page_size": 1}
        return client.list_glossaries(query, retry=None, timeout=seconds)
