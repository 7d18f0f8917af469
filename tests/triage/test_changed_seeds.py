"""A commit to a dbt seed, whose effect shows only in the tables that read it."""

from datetime import UTC, datetime, timedelta

import duckdb
import pytest

from tests.support.repositories import commit
from tests.triage.test_rewritten_history import SETTINGS
from tests.triage.test_wrong_data import ask, build_sales

ZONES = 'city,zone,rate,note\nyork,north,1.0,\nbath,south,1.0,"a, b"\nnowhere,none,1.0,\n'
MODELS = {
    "tariffs": "create or replace view tariffs as select city, zone, rate from zones",
    "paid": """create or replace table paid as
        select started_at::date as dt, zone, fare_pence * coalesce(t.rate, 1) as fare
        from trips left join tariffs t using (city)""",
}


def deploy(folder, zones, days_ago=0, *, builds=True):
    files = {f"sql/{name}.sql": sql for name, sql in MODELS.items()}
    files |= {"seeds/zones.csv": zones, ".gitignore": "*.duckdb\n*.toml\n*.jsonl\n"}
    commit(folder, files, "Update zones", when=datetime.now(UTC) - timedelta(days=days_ago))
    if builds:
        with duckdb.connect(folder / "lake.duckdb") as lake:
            lake.execute(f"create or replace table zones as from '{folder}/seeds/zones.csv'")
            lake.execute(";".join(MODELS.values()))


@pytest.fixture
def project(tmp_path):
    build_sales(tmp_path)
    (tmp_path / "sre-copilot.toml").write_text(SETTINGS)
    deploy(tmp_path, ZONES, 50)
    return tmp_path


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ("north,1.0", "north,10.0", "diagnosed"),
        ("north", "North", "inconclusive"),
        (",note\nyork,north,1.0,", ",memo\nyork,north,1.0,x", "healthy"),
        ("none,1.0", "none,9.0", "healthy"),
    ],
)
async def test_a_change_to_a_seed_is_measured_through_a_view(project, old, new, status):
    deploy(project, ZONES.replace(old, new), 1)
    diagnosis, _ = await ask(project, "is main.paid ok?")
    assert diagnosis.status == status, diagnosis.summary


def test_a_seed_recovers_only_when_its_revert_is_built(project, cli):
    deploy(project, ZONES.replace("north,1.0", "north,10.0"), 1)
    cli("trust", cwd=project)
    report = cli("diagnose", "fare in main.paid looks wrong", "--json", cwd=project).json
    assert "changed the seed seeds/zones.csv" in report["summary"]
    assert "+york,north,1.0" in report["patch"]["diff"]
    for builds, is_recovered in [(False, False), (True, True)]:
        deploy(project, ZONES + "\n" * builds, builds=builds)
        recovery = cli("resume", report["incident"], "--json", cwd=project).json["recovery"]
        assert (recovery["state"] == "recovered") == is_recovered, recovery
