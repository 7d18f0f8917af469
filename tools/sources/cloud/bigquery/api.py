"""The BigQuery calls that its sources share.

The client's own retries can run for minutes, so every call turns them off.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from google.cloud import bigquery

from tools.sources.base import NotFoundError, SourceError
from tools.sources.cloud.client import GoogleClient
from tools.sources.cloud.services import BIGQUERY_QUERIES, BIGQUERY_TABLES, GoogleService
from tools.sources.parsers.shards import WILDCARD

QUERY_LABEL = "sre-copilot"
"""Marks the copilot's own queries in a project's job history and its bill."""
_QUERY_TIMEOUT_FACTOR = 2
_PAGE_SIZE = 1000
_MAX_DATASET_PAGES = 5
_MILLISECONDS_PER_SECOND = 1000
_INVALID_NAME_CHARACTERS = "/`\\\n"


class TableName(NamedTuple):
    """The three parts of a BigQuery table's name."""

    project: str
    dataset: str
    table: str


def split_table_name(table: str) -> TableName | None:
    """Return the parts of a table's name, or None for a path or a name from another system."""
    if any(character in table for character in _INVALID_NAME_CHARACTERS):
        return None
    # Split from the right, because an old project id has a domain, as in "example.com:acme".
    parts = table.rsplit(".", 2)
    if len(parts) != len(TableName._fields) or not all(parts):
        return None
    name = TableName(*parts)
    has_system_prefix = ":" in name.project and "." not in name.project
    return None if has_system_prefix else name


@dataclass(frozen=True)
class QueryResult:
    """A query's rows, and its cost if BigQuery reported it."""

    rows: list[dict[str, Any]]
    bytes_processed: int | None
    bytes_billed: int | None


@dataclass(frozen=True)
class BigQueryApi:
    """Calls BigQuery. Methods block, and raise `SourceError`."""

    cloud: GoogleClient

    @property
    def client(self) -> bigquery.Client:
        """Google's BigQuery client."""
        return self.cloud.get_api_client(bigquery.Client, BIGQUERY_TABLES)

    def list_pages(
        self,
        *,
        service: GoogleService,
        resource: str,
        collection: str,
        list_method: Callable[..., Any],
        max_pages: int,
        **arguments: Any,
    ) -> Iterator[tuple[list[dict[str, Any]], bool]]:
        """Yield each page of raw items from one of the client's list methods, and if more follow.

        `collection` is the reply's field that holds the items. `arguments` go to the method.
        """

        def request(token: str | None, seconds: float) -> Any:
            pager = list_method(
                **arguments, page_size=_PAGE_SIZE, page_token=token, retry=None, timeout=seconds
            )
            return next(pager.pages).raw_page

        token = None
        for _ in range(max_pages):
            key = (collection, token, *arguments.values())
            page = self.cloud.call(service, resource, key=key, request=partial(request, token))
            token = page.get("nextPageToken")
            yield page.get(collection, []), bool(token)
            if not token:
                return

    def list_items(self, **arguments: Any) -> list[dict[str, Any]]:
        """Return the items of all the pages that `list_pages` yields for these arguments."""
        return [item for items, _ in self.list_pages(**arguments) for item in items]

    def list_datasets(self, project: str) -> dict[str, str]:
        """Return the location of each dataset in the project, by dataset id."""
        datasets = self.list_items(
            service=BIGQUERY_TABLES,
            resource=project,
            collection="datasets",
            list_method=self.client.list_datasets,
            max_pages=_MAX_DATASET_PAGES,
            project=project,
        )
        return {
            dataset["datasetReference"]["datasetId"]: dataset.get("location", "")
            for dataset in datasets
        }

    def get_table(self, table: str) -> dict[str, Any] | None:
        """Return the table's raw description, or None if BigQuery has no such table."""
        name = split_table_name(table)
        if not name:
            return None
        reference = bigquery.DatasetReference(name.project, name.dataset).table(name.table)

        def request(seconds: float) -> dict[str, Any]:
            """Return the table as the JSON that the parsers read."""
            description = self.client.get_table(
                reference,
                retry=None,  # type: ignore[arg-type]
                timeout=seconds,
            )
            return description.to_api_repr()

        dataset = f"{name.project}.{name.dataset}"
        try:
            return self.cloud.call(BIGQUERY_TABLES, dataset, key=("table", table), request=request)
        except NotFoundError:
            return None

    def get_table_location(self, table: str) -> str | None:
        """Return the table's location, or None if BigQuery has no such table."""
        location = self._find_listed_location(table)
        if location or table.endswith(WILDCARD):
            return location
        description = self.get_table(table) or {}
        return description.get("location")

    def _find_listed_location(self, table: str) -> str | None:
        """Return the location from a configured project's dataset list, which is fetched anyway."""
        name = split_table_name(table)
        if not name or name.project not in self.cloud.settings.projects:
            return None
        try:
            return self.list_datasets(name.project).get(name.dataset)
        except SourceError:
            return None

    def choose_billing_project(self, project: str | None = None) -> str:
        """Return the project that pays for a query. It is always one that the settings name."""
        settings = self.cloud.settings
        if settings.billing_project:
            return settings.billing_project
        if project and project in settings.projects:
            return project
        return settings.projects[0]

    def request_dry_run(
        self, sql: str, billing_project: str, seconds: float, **options: Any
    ) -> bigquery.QueryJob:
        """Ask BigQuery to plan a query without running it. Use it only inside `cloud.call`."""
        return self.client.query(
            sql,
            self._build_job_config(dry_run=True, **options),
            project=billing_project,
            retry=None,  # type: ignore[arg-type]
            job_retry=None,
            timeout=seconds,
        )

    def run_query(
        self,
        sql: str,
        *,
        resource: str,
        description: str,
        billing_project: str,
        location: str | None,
        max_rows: int,
        parameters: Sequence[bigquery.ScalarQueryParameter] = (),
        service: GoogleService = BIGQUERY_QUERIES,
    ) -> QueryResult:
        """Run a query, with limits on its cost and time. A gap shows the `description`."""

        def request(seconds: float) -> QueryResult:
            """Run the query and fetch its rows, so that the time limit covers both."""
            row_iterator = self.client.query_and_wait(
                sql,
                job_config=self._build_job_config(query_parameters=list(parameters)),
                project=billing_project,
                location=location,
                max_results=max_rows,
                api_timeout=seconds,
                retry=None,  # type: ignore[arg-type]
                job_retry=None,  # type: ignore[arg-type]
            )
            # The client has no property for the billed bytes. They are missing if the query
            # takes longer than its first request.
            first_page = row_iterator._first_page_response or {}
            bytes_billed = first_page.get("totalBytesBilled")
            return QueryResult(
                rows=[dict(row.items()) for row in row_iterator],
                bytes_processed=row_iterator.total_bytes_processed,
                bytes_billed=None if bytes_billed is None else int(bytes_billed),
            )

        values = [parameter.value for parameter in parameters]
        key = (f"query for {service.role}", sql, location, max_rows, *values)
        return self.cloud.call(
            service,
            resource,
            key=key,
            request=request,
            description=description,
            patience=_QUERY_TIMEOUT_FACTOR,
        )

    def _build_job_config(self, **options: Any) -> bigquery.QueryJobConfig:
        timeout_seconds = self.cloud.request_runner.timeout_seconds * _QUERY_TIMEOUT_FACTOR
        return bigquery.QueryJobConfig(
            use_legacy_sql=False,
            labels={QUERY_LABEL: "read"},
            maximum_bytes_billed=self.cloud.settings.max_bytes_billed,
            job_timeout_ms=round(timeout_seconds * _MILLISECONDS_PER_SECOND),
            **options,
        )
