"""A join multiplies rows before they are grouped, in a table that is rebuilt whole."""

import duckdb
import pytest

from copilot.triage.data.request import request_contents
from tests.triage.test_rewritten_history import SETTINGS, deploy
from tests.triage.test_wrong_data import ask, build_sales
from tools.records.measures import ContentsRequest

TOWNS = "unnest(['derby', 'leeds', 'york', 'bath'{}]) AS a(city)"
SQL = """create or replace table paid as
with places as (select * from {lookup})
select t.started_at::date as dt, t.city, p.area, {measure} as fares
from trips t join places p on p.city = t.city
group by 1, 2, 3;
"""


def build(folder, lookup="cities", repeated=", 'york'", measure="sum(t.fare_pence)"):
    towns = TOWNS.format(repeated)
    build_sales(folder, after=f"CREATE TABLE {lookup} AS SELECT city, 'north' AS area FROM {towns}")
    (folder / "sre-copilot.toml").write_text(SETTINGS)
    (folder / ".gitignore").write_text("*.duckdb\n*.toml\n")
    deploy(folder, SQL.format(lookup=lookup, measure=measure), 50)


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"repeated": ""}, "healthy"),
        ({"measure": "count(distinct t.trip_id)"}, "healthy"),
        ({"lookup": "city_labels"}, "inconclusive"),
    ],
)
async def test_only_a_repeat_of_a_lookups_own_key_is_blamed(tmp_path, changes, status):
    build(tmp_path, **changes)
    diagnosis, _ = await ask(tmp_path, "the numbers in main.paid look off")
    assert diagnosis.status == status, diagnosis.summary


async def test_the_table_stays_wrong_until_it_is_rebuilt(tmp_path):
    build(tmp_path)
    diagnosis, tool_client = await ask(tmp_path, "is main.paid ok?")
    assert diagnosis.cause == "duplicate_keys"
    assert "city repeats in main.cities" in diagnosis.summary
    with duckdb.connect(tmp_path / "lake.duckdb") as lake:
        lake.execute("CREATE OR REPLACE TABLE cities AS SELECT DISTINCT * FROM cities")
    table = diagnosis.origin.asset
    request = ContentsRequest(tables=(table,), inflated_table=table)
    origin = (await request_contents(request, tool_client)).origin
    assert (origin.mechanism, origin.input) == ("join", None)


async def test_nulls_from_a_lookup_are_not_called_usual(tmp_path):
    build(tmp_path, repeated="")
    with duckdb.connect(tmp_path / "lake.duckdb") as lake:
        lake.execute("UPDATE cities SET area = NULL WHERE city = 'york'")
        lake.execute((tmp_path / "sql/paid.sql").read_text())
    diagnosis, _ = await ask(tmp_path, "are there nulls in main.paid?")
    assert diagnosis.status == "inconclusive"
    assert "area is null in 25.0% of its newest rows" in str(diagnosis.checked)
