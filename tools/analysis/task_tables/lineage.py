"""Adds to the lineage what the tasks' own SQL and inlets show."""

from collections.abc import Iterable

from tools.records import Direction, LineageLink
from tools.sources.base import Source


class TaskLineage(Source):
    """The links of the tasks that have been listed so far."""

    def __init__(self) -> None:
        self._links: dict[tuple[str, str], LineageLink] = {}

    def can_answer(self, question: str) -> bool:
        """Return False while no task has shown a link, since there is then no lineage to search."""
        return bool(self._links) and super().can_answer(question)

    def add_links(self, pairs: Iterable[tuple[str, str]], *, where: str) -> None:
        """Remember that the second table of each pair is built from the first."""
        for source, target in pairs:
            if source != target:
                self._links[source, target] = LineageLink(where=where, source=source, target=target)

    def links(self, table: str, direction: Direction) -> list[LineageLink]:
        """Return the table's direct links in one direction."""
        # The copy lets another thread add links meanwhile.
        links = list(self._links.values())
        if direction == "upstream":
            return [link for link in links if link.target == table]
        return [link for link in links if link.source == table]
