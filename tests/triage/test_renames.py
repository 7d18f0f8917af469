"""Tests when triage gives a missing column's new name, and when it must not guess one."""

import duckdb
import pytest

from copilot.domain.report import Origin
from copilot.triage.origin.changes import OriginEvidence
from copilot.triage.origin.renames import find_rename
from tests.support.estates import make_estate
from tools.records import Hunk


@pytest.mark.parametrize(
    ("columns", "summary"),
    [
        (["orderTotal"], "the column order_total of raw.visits is now called orderTotal"),
        (["order_total_gross"], "order_total of raw.visits is gone, and is probably now"),
        (["order_net_total"], "order_total of raw.visits is gone, and is probably now"),
        (["order_total_type"], 'Referenced column "order_total" not found'),
        (["net_order_total", "order_total_gross"], 'Referenced column "order_total" not found'),
        (["order_count"], 'Referenced column "order_total" not found'),
        (["orderTotal", "order_totals"], 'Referenced column "order_total" not found'),
    ],
)
def test_the_inputs_one_similar_column_is_the_new_name(cli, tmp_path, columns, summary):
    error = 'Binder Error: Referenced column "order_total" not found in FROM clause!'
    folder = make_estate(tmp_path / "estate", error=error)
    with duckdb.connect(folder / "lake.duckdb") as lake:
        for column in columns:
            lake.execute(f"ALTER TABLE raw.visits ADD COLUMN {column} INT")
    cli("trust", cwd=folder)
    report = cli("diagnose", "--json", cwd=folder).json
    assert summary in report["summary"]
    assert report["origin"]["column"] == "order_total"


@pytest.mark.parametrize(
    ("column", "suggestion", "is_rename"),
    [
        ("customerId", "customer_id", True),
        ("created_at", "updated_at", False),
        ("address_line_1", "address_line_2", False),
    ],
)
def test_an_engines_suggestion_counts_only_if_it_is_alike(column, suggestion, is_rename):
    assert (find_rename(column, suggestion, None, []) is not None) == is_rename


@pytest.mark.parametrize(
    ("removed", "added", "new_name"),
    [
        ("select id, total from t", "select id, total as amount from t", "amount"),
        ("  sum(x) AS total,", "  sum(x) AS amount,", "amount"),
        ("select id, total from t", "select id from t", None),
        ("select id, total from t", "select id, tax from t", None),
        ("select amount from t", "select total from t", None),
    ],
)
def test_a_commit_shows_a_rename_only_by_an_alias(removed, added, new_name):
    lines = (f"-{removed}", f"+{added}")
    change = OriginEvidence(
        origin=Origin(asset=None, change="code_change"),
        description="",
        evidence=[],
        hunk=Hunk(where="git:1", commit="1", path="a.sql", tail="a.sql", lines=lines),
    )
    rename = find_rename("total", None, change, [])
    assert (rename and rename.new) == new_name


@pytest.mark.parametrize(
    ("removed", "is_typo"), [("select id from t", True), ("select wieght_grams from t", False)]
)
def test_a_name_that_a_commit_brought_in_is_a_typo(removed, is_typo):
    lines = (f"-{removed}", "+select id, wieght_grams from t")
    change = OriginEvidence(
        origin=Origin(asset=None, change="code_change"),
        description="",
        evidence=[],
        hunk=Hunk(where="git:1", commit="1", path="a.sql", tail="a.sql", lines=lines),
    )
    assert find_rename("wieght_grams", "weight_grams", change, []).is_typo == is_typo
