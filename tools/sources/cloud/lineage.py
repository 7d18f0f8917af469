"""Reads Dataplex lineage, and adds the links that it lacks from job history and views."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from tools.records import Direction, Gap, LineageLink, Run
from tools.sources.base import SearchedLocation, Source, SourceAnswer, SourceError, SourceNote
from tools.sources.cloud.bigquery.api import BigQueryApi, TableName, split_table_name
from tools.sources.cloud.bigquery.tables import BigQueryTablesSource
from tools.sources.cloud.client import GoogleClient
from tools.sources.cloud.composer import ComposerLogsSource
from tools.sources.cloud.dataproc import DataprocSource
from tools.sources.cloud.dataproc_api import parse_run_location
from tools.sources.cloud.services import LINEAGE
from tools.sources.parsers import lineage
from tools.sources.parsers.times import parse_timestamp
from tools.sources.remote import fan_out, parse_items, run_concurrently
from tools.sources.run_source import RunSource

_PAGE_SIZE = 100
_MAX_PAGES = 5
# If a link was last used longer ago than this, its table is checked to see if it still exists.
_STALE_LINK_AGE = timedelta(days=2)
# The near end of a link is the asset that was asked about. The far end is its neighbour.
_NEAR_END = {"upstream": "target", "downstream": "source"}
_FAR_END = {"upstream": "source", "downstream": "target"}
_INFERRED_LINEAGE_NOTE = Gap(
    kind="note",
    subject=LINEAGE.title,
    text="Some lineage is taken from job history and arguments, because Dataplex does not have "
    "it. Dataplex can be a day late, and Spark reports lineage only if that is turned on.",
)


class DataplexLineageSource(Source):
    """The links between tables and other assets in Google Cloud."""

    def __init__(
        self,
        *,
        cloud: GoogleClient,
        api: BigQueryApi,
        tables: BigQueryTablesSource,
        dataproc: DataprocSource,
        composer: ComposerLogsSource,
        jobs: RunSource,
    ) -> None:
        self._cloud = cloud
        self._api = api
        self._tables = tables
        self._dataproc = dataproc
        self._composer = composer
        self._run_sources: Sequence[RunSource] = (dataproc, jobs)
        # Each asset that a link has led to, with its Dataplex name and the link's location.
        # An asset that is not a table can only be searched for with these.
        self._discovered_assets: dict[str, tuple[str, str]] = {}

    def links(self, table: str, direction: Direction) -> Iterator[LineageLink | SourceNote]:
        """Yield the table's direct links in one direction."""
        parts = run_concurrently(
            partial(self._find_recorded_links, table, direction),
            partial(self._find_view_links, table, direction),
        )
        yield from parts
        known_pairs = {
            (part.source, part.target) for part in parts if isinstance(part, LineageLink)
        }
        for link in self._infer_links(table, direction):
            pair = (link.source, link.target)
            if pair not in known_pairs:
                known_pairs.add(pair)
                yield link
                yield _INFERRED_LINEAGE_NOTE

    def _infer_links(self, table: str, direction: Direction) -> Iterator[LineageLink]:
        """Yield the table's links that follow from the inputs and outputs of known runs."""
        for run in self._find_runs_using(table):
            for link in lineage.infer_links(run):
                if getattr(link, _NEAR_END[direction]) == table:
                    yield link

    def _find_runs_using(self, table: str) -> Iterator[Run]:
        for source in self._run_sources:
            for run in source.known_runs.values():
                if run.state != "cancelled" and table in (*run.inputs, *run.outputs):
                    yield run

    def _find_view_links(self, table: str, direction: Direction) -> SourceAnswer[LineageLink]:
        """Return the upstream links that a view's SQL shows."""
        parts = self._tables.describe_table(table)
        if direction != "upstream":
            return []
        return [part for part in parts if isinstance(part, LineageLink)]

    def _find_recorded_links(self, asset: str, direction: Direction) -> SourceAnswer[LineageLink]:
        """Return the links that Dataplex has for the asset.

        Lineage is stored where the job ran: in the table's location for BigQuery, in the
        job's region for Spark, and in the environment's region for Composer.
        """
        spark_runs = self._dataproc.known_runs.values()
        locations = {region for _, region, _ in map(parse_run_location, spark_runs)}
        locations |= self._composer.list_regions()
        locations.discard("global")

        dataplex_name = None
        table_name = split_table_name(asset)
        if table_name:
            dataplex_name = _format_dataplex_name(table_name)
            table_location = self._api.get_table_location(asset)
            if table_location:
                locations.add(table_location.lower())
        if asset in self._discovered_assets:
            dataplex_name, link_location = self._discovered_assets[asset]
            locations.add(link_location)
        if dataplex_name is None:
            return ()
        return fan_out(partial(self._search_location, dataplex_name, direction), sorted(locations))

    def _search_location(
        self, dataplex_name: str, direction: Direction, location: str
    ) -> Iterator[LineageLink | SourceNote]:
        # This project only pays for the call. Links come from every project that the user can read.
        project = self._cloud.settings.projects[0]
        query = {
            _NEAR_END[direction]: {"fullyQualifiedName": dataplex_name},
            "pageSize": _PAGE_SIZE,
        }
        token = ""
        for _ in range(_MAX_PAGES):
            body = query | {"pageToken": token} if token else query
            page = self._cloud.call(
                LINEAGE,
                project,
                key=("links", location, dataplex_name, direction, token),
                request=partial(request_links, self._cloud, project, location, body),
            )
            for item in page["links"]:
                yield from self._read_link(item, direction, location)
            token = page.get("nextPageToken", "")
            if not token:
                yield SearchedLocation(f"Dataplex lineage in {location}")
                return
        yield Gap(
            kind="truncated",
            subject=dataplex_name,
            text=f"Only the first {_MAX_PAGES} pages of lineage {direction} of {dataplex_name} "
            "were read.",
        )

    def _read_link(
        self, item: dict[str, Any], direction: Direction, location: str
    ) -> Iterator[LineageLink | Gap]:
        """Parse one link, remember the asset that it leads to, and yield it if it is useful."""
        far_end = _FAR_END[direction]
        for part in parse_items(lineage.parse_link, [(item, f"lineage:{location}")]):
            if not isinstance(part, LineageLink):
                yield part
                continue
            neighbour = getattr(part, far_end)
            self._discovered_assets[neighbour] = (item[far_end]["fullyQualifiedName"], location)
            if direction == "upstream" or not self._is_dead_end(part.target, item):
                yield part

    def _is_dead_end(self, target: str, item: dict[str, Any]) -> bool:
        """Return whether a link's target is a deleted table or a query's hidden result table.

        Dataplex keeps a link for a month after its table is deleted, and adds one for every query.
        """
        name = split_table_name(target)
        if not name:
            return False
        if self._is_deleted(name, last_used=parse_timestamp(item.get("endTime"))):
            return True
        return name.dataset.startswith("_") and name.table.startswith("anon")

    def _is_deleted(self, name: TableName, last_used: datetime | None) -> bool:
        if not last_used or last_used >= datetime.now(UTC) - _STALE_LINK_AGE:
            return False
        if self._tables.is_listed(name):
            return False
        try:
            return self._api.get_table(".".join(name)) is None
        except SourceError:
            return False


def request_links(
    cloud: GoogleClient, project: str, location: str, body: dict[str, Any], seconds: float
) -> dict[str, Any]:
    """Request one page of links. Use it only inside `GoogleClient.call`."""
    url = f"{LINEAGE.get_endpoint()}/v1/projects/{project}/locations/{location}:searchLinks"
    return cloud.request_page("POST", url, seconds, collection="links", json=body)


def _format_dataplex_name(name: TableName) -> str:
    """Return the table's fully qualified name. A part that contains a separator is quoted."""
    parts = [f"`{part}`" if re.search(r"[.:\s]", part) else part for part in name]
    return "bigquery:" + ".".join(parts)
