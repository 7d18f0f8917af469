"""Finds the list replies that hold fewer items than they say there are."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tools.records import Gap
from tools.sources.exports.files import build_unread_gap

# The newest DAG runs are enough, but any task or import error that is left out may be a failure.
_NEEDED_LISTS = {"task_instances": "task instances", "import_errors": "import errors"}


@dataclass
class ListPage:
    """One reply of Airflow's API."""

    label: str
    key: str
    """The field that holds its list."""
    count: int = 0
    total: int = 0
    """The items on all pages, or 0 if the reply does not say."""


def describe_missing_pages(pages: Iterable[ListPage]) -> Iterator[Gap]:
    """Yield a gap for each list that lacks items. Its pages may be in several files."""
    counts: Counter[tuple[str, int]] = Counter()
    labels: dict[tuple[str, int], str] = {}
    for page in pages:
        if page.key in _NEEDED_LISTS:
            counts[page.key, page.total] += page.count
            labels.setdefault((page.key, page.total), page.label)
    for (key, total), label in labels.items():
        count = counts[key, total]
        if count < total:
            text = (
                f"{label} is one page of a longer list: the files hold {count} of {total} "
                f"{_NEEDED_LISTS[key]}. Export the other pages too."
            )
            yield build_unread_gap("truncated", label, text)
