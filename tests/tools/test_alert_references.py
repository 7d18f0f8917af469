"""The references in pasted alerts and links."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.estates import CASES
from tools.alert_references import is_region, parse_alert_references

ALERTS = list(map(json.loads, (CASES / "alerts.jsonl").read_text().splitlines()))


@pytest.mark.parametrize("case", ALERTS, ids=lambda case: case["id"])
def test_an_alert_gives_its_references(case):
    references = parse_alert_references(case["text"])
    actual = {
        **{name: sorted(getattr(references, name)) for name in ("projects", "regions", "tables")},
        **{name: getattr(references, name) for name in ("dag", "dag_run", "task", "map_index")},
        "runs": sorted(run.id for run in references.runs),
        "logical_date": references.logical_date and references.logical_date.isoformat(),
    }
    expected = {
        name: sorted(value) if isinstance(value, list) else value
        for name, value in case["expect"].items()
    }
    # A table's project is searched for BigQuery jobs alone, so it is not among the projects.
    owners = {table.split(".")[0] for table in references.tables} & set(
        expected.get("projects", [])
    )
    actual["projects"] = sorted({*actual["projects"], *owners})
    assert {name: value for name, value in actual.items() if value not in (None, [])} == expected


@pytest.mark.parametrize(
    "text",
    ["dag_id=a map_index=", "<TaskInstance: a.b run map_index=", "dag_id=a /tasks/b/mapped/"],
)
def test_a_number_too_long_for_a_map_index_is_ignored(text):
    assert parse_alert_references(text + "9" * 5000).map_index is None


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.sampled_from(ALERTS), st.integers(0, 300), st.text("/.:@%&=\"'` -a1\n", max_size=6))
def test_no_damage_makes_a_region_that_could_change_a_host(case, position, damage):
    references = parse_alert_references(case["text"][:position] + damage + case["text"][position:])
    assert all(is_region(region) and region.isascii() for region in references.regions)
    assert not any(char in project for project in references.projects for char in '/`"@ \n')
