"""A source has renamed a value for good, and a commit has adapted the later code to that."""

from datetime import UTC, datetime, timedelta

import duckdb
import pytest

from tests.support.repositories import commit
from tests.triage.test_wrong_data import YESTERDAY, ask, build_sales

PAID = """create or replace table paid as
select started_at::date as dt, city, fare_pence * case city {} else 1 end as fare
from trips where city in ('derby', 'leeds', 'york', 'bath'{})"""
BEFORE = PAID.format("when 'york' then 3", "")


@pytest.mark.parametrize(
    ("committed", "built", "status"),
    [
        ("whole", "whole", "healthy"),
        ("whole", "none", "diagnosed"),
        ("half", "half", "diagnosed"),
    ],
)
async def test_a_rename_is_no_fault_once_the_tables_are_right(tmp_path, committed, built, status):
    versions = {
        "none": BEFORE,
        "half": PAID.format("when 'york' then 3", ", 'ebor'"),
        "whole": PAID.format("when 'york' then 3 when 'ebor' then 3", ", 'ebor'"),
    }
    rename = f"UPDATE trips SET city = 'ebor' WHERE city = 'york' AND started_at >= '{YESTERDAY}'"
    build_sales(tmp_path, after=rename)
    with duckdb.connect(tmp_path / "lake.duckdb") as lake:
        lake.execute(versions[built])
    events = tmp_path / "events.jsonl"
    reads = '"inputs": [{"namespace": "duckdb", "name": "lake.main.trips"}], "outputs"'
    events.write_text(events.read_text().replace("takings", "paid").replace('"outputs"', reads))
    with (tmp_path / "sre-copilot.toml").open("a") as settings:
        settings.write('repository = "."\n')
    now = datetime.now(UTC)
    files = {"sql/paid.sql": BEFORE, ".gitignore": "*.duckdb\n*.toml\n*.jsonl\n"}
    commit(tmp_path, files, when=now - timedelta(days=50))
    fix = commit(tmp_path, {"sql/paid.sql": versions[committed]}, when=now - timedelta(minutes=5))
    diagnosis, _ = await ask(tmp_path, "do the numbers in main.paid look right?")
    assert diagnosis.status == status, diagnosis.summary
    assert (f"{fix[:7]} allows for it" in diagnosis.summary) == (status == "healthy")
