"""Saying that wrong data is fixed checks it again, as `resume` does."""

import duckdb

from tests.support.bad_data import Warehouse


def diagnose_wrong_units(tmp_path, cli):
    warehouse = Warehouse(tmp_path, 3, "unit_change", rows=300)
    warehouse.views = set()
    warehouse.build()
    with (tmp_path / "sre-copilot.toml").open("a") as settings:
        settings.write('[dbt]\ntarget = "prod"\nprogram = "true"\n')
    cli("trust", cwd=tmp_path)
    incident = cli("diagnose", "the numbers look off", "--json", cwd=tmp_path).json["incident"]
    return warehouse, incident


def test_a_claim_is_checked_against_the_data(tmp_path, cli):
    warehouse, incident = diagnose_wrong_units(tmp_path, cli)

    def say_fixed():
        return cli("ask", incident, "I fixed it", "--json", cwd=tmp_path).json

    report = say_fixed()
    assert (report["recovery"]["state"], report["proposals"]) == ("waiting", [])
    assert "still wrong" in report["answers"][-1]["text"]

    sound = Warehouse(tmp_path / "sound", 3, "unit_change", rows=300)
    sound.fault = None
    sound.build()
    with duckdb.connect(tmp_path / "lake.duckdb") as lake:
        lake.execute(f"ATTACH '{tmp_path}/sound/lake.duckdb' AS sound (READ_ONLY)")
        lake.execute(f"CREATE OR REPLACE TABLE {sound.raw} AS FROM sound.{sound.raw}")
    [proposal] = say_fixed()["proposals"]
    assert (proposal["action"], proposal["state"]) == ("dbt.rerun_models", "pending")

    cli("reject", incident, cwd=tmp_path)
    with duckdb.connect(tmp_path / "lake.duckdb") as warehouse.lake:
        warehouse.build_models()
    report = say_fixed()
    assert report["recovery"]["state"] == "recovered"
    assert "has recovered" in report["answers"][-1]["text"]


def test_a_proposed_rebuild_starts_at_the_first_wrong_model(tmp_path, cli):
    warehouse, incident = diagnose_wrong_units(tmp_path, cli)
    [proposal] = cli("propose", incident, "dbt.rerun_models", "--json").json["proposals"]
    models = " ".join(name.split(".")[1] for name in warehouse.models)
    assert proposal["argv"][2] == f"--select={models}"


def test_a_proposed_rebuild_of_a_stale_model_starts_at_its_first_stale_input(tmp_path, cli):
    warehouse = Warehouse(tmp_path, 3, "unit_change", rows=300)
    warehouse.views = set()
    warehouse.fault = None
    warehouse.build()
    _first, *stale = warehouse.models
    with duckdb.connect(tmp_path / "lake.duckdb") as lake:
        for table in stale:
            columns = lake.execute(f"DESCRIBE {table}").fetchall()
            day = next(name for name, kind, *_ in columns if kind.startswith(("DATE", "TIMESTAMP")))
            lake.execute(f"DELETE FROM {table} WHERE {day} >= current_date - 3")
    with (tmp_path / "sre-copilot.toml").open("a") as settings:
        settings.write('[dbt]\ntarget = "prod"\nprogram = "true"\n')
    cli("trust", cwd=tmp_path)
    report = cli("diagnose", f"{warehouse.mart} is stale", "--json", cwd=tmp_path).json
    proposals = cli("propose", report["incident"], "dbt.rerun_models", "--json").json["proposals"]
    assert proposals[-1]["argv"][2] == "--select=" + " ".join(name.split(".")[1] for name in stale)
