"""Reads what a table's columns mean from the Dataplex business glossary."""

from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import quote

from google.protobuf.json_format import MessageToDict

from tools.records import Gap, GlossaryTerm
from tools.sources.base import Source, SourceNote
from tools.sources.cloud.bigquery.api import BigQueryApi, TableName, split_table_name
from tools.sources.cloud.client import GoogleClient
from tools.sources.cloud.services import GLOSSARY
from tools.sources.remote import fan_out

_PAGE_SIZE = 10
_MAX_PAGES = 10


class GlossarySource(Source):
    """The glossary terms that are linked to BigQuery columns."""

    def __init__(self, cloud: GoogleClient, api: BigQueryApi) -> None:
        self._cloud = cloud
        self._api = api

    def terms(self, table: str) -> Iterator[GlossaryTerm | SourceNote]:
        """Yield the terms that define the table's columns."""
        name = split_table_name(table)
        if not name:
            return
        location = self._api.get_table_location(table)
        if not location:
            return
        links, has_more = self._list_definition_links(table, _build_link_query(name, location))
        if has_more:
            text = f"Only the first {_PAGE_SIZE * _MAX_PAGES} glossary links of {table} were read."
            yield Gap(kind="truncated", subject=table, text=text)
        yield from fan_out(partial(self._fetch_term, table), links)

    def _list_definition_links(
        self, table: str, query: dict[str, Any]
    ) -> tuple[list[dict[str, Any]], bool]:
        """Return the table's links to glossary terms, and whether there are more."""
        from google.cloud.dataplex_v1 import CatalogServiceClient, LookupEntryLinksResponse

        def request(token: str, seconds: float) -> dict[str, Any]:
            client = self._cloud.get_api_client(CatalogServiceClient, GLOSSARY, transport="rest")
            page_query = query | {"page_token": token}
            pager = client.lookup_entry_links(page_query, retry=None, timeout=seconds)
            return MessageToDict(LookupEntryLinksResponse.pb(next(pager.pages)))

        links = []
        token = ""
        for _ in range(_MAX_PAGES):
            page = self._cloud.call(
                GLOSSARY, table, key=("links", token), request=partial(request, token)
            )
            links += page.get("entryLinks", [])
            token = page.get("nextPageToken", "")
            if not token:
                break
        # Only the end is compared, because the type's name may have a project's number or its id.
        definitions = [link for link in links if link["entryLinkType"].endswith("/definition")]
        return definitions, bool(token)

    def _fetch_term(self, table: str, link: dict[str, Any]) -> Iterator[GlossaryTerm]:
        """Yield the term that the link leads to, if it links a column to a term."""
        from google.cloud.dataplex_v1 import BusinessGlossaryServiceClient

        ends = {end.get("type"): end for end in link.get("entryReferences", [])}
        column = ends.get("SOURCE", {}).get("path", "").removeprefix("Schema.")
        term_name = ends.get("TARGET", {}).get("name", "").partition("/entries/")[2]
        if not column or "/terms/" not in term_name:
            return

        def request(seconds: float) -> Any:
            client = self._cloud.get_api_client(
                BusinessGlossaryServiceClient, GLOSSARY, transport="rest"
            )
            return client.get_glossary_term(name=term_name, retry=None, timeout=seconds)

        term = self._cloud.call(GLOSSARY, term_name, key=("term",), request=request)
        yield GlossaryTerm(
            where=f"glossary:{table}.{column}",
            table=table,
            column=column,
            name=term.display_name or term_name.rpartition("/")[2],
            meaning=term.description,
        )


def _build_link_query(name: TableName, location: str) -> dict[str, Any]:
    parent = f"projects/{name.project}/locations/{location.lower()}"
    resource = f"projects/{name.project}/datasets/{name.dataset}/tables/{quote(name.table)}"
    return {
        "name": parent,
        "entry": f"{parent}/entryGroups/@bigquery/entries/bigquery.googleapis.com/{resource}",
        "page_size": _PAGE_SIZE,
    }
