"""`init`, the offer at a first start, and `doctor` on what they wrote."""

import os
import shutil
import tomllib
from pathlib import Path

import duckdb
import pytest

from copilot.cli import diagnose
from tests.support.cloud_incidents import PROJECT
from tests.support.estates import CASES
from tests.support.fakes.airflow import FakeAirflow2

HEARTBEAT = "2026-03-17T02:14:00+00:00"
DRILL_PROJECT = Path(__file__).parents[2] / "drills" / "project"
BIGQUERY_PROFILE = """\
acme:
  target: dev
  outputs:
    dev: {type: bigquery, project: acme-sandbox, dataset: me}
    prod:
      type: bigquery
      project: "{{ env_var('GCP_PROJECT', 'unset-project') }}"
      dataset: "{{ env_var('DBT_ENV_SECRET_DATASET') }}"
      keyfile_json: {private_key: hunter2}
      token: hunter2
"""


@pytest.fixture
def repository(isolated, monkeypatch):
    """The drill's repository with a warehouse, as the current folder."""
    for name in ("AIRFLOW_HOME", "AIRFLOW_CONFIG", "DBT_PROFILES_DIR"):
        monkeypatch.delenv(name, raising=False)
    folder = isolated / "acme-data"
    shutil.copytree(DRILL_PROJECT, folder)
    (folder / ".git").mkdir()
    (folder / "var").mkdir()
    with duckdb.connect(folder / "var" / "warehouse.duckdb") as warehouse:
        warehouse.execute("CREATE TABLE orders AS SELECT 1 AS id")
    monkeypatch.chdir(folder)
    return folder


def read_settings(folder):
    return tomllib.loads((folder / "sre-copilot.toml").read_text())


def run_doctor(cli):
    return {check["subject"]: check["passed"] for check in cli("doctor", "--json").json}


def write_gcloud_config(text):
    folder = Path(os.environ.get("CLOUDSDK_CONFIG") or Path.home() / ".config" / "gcloud")
    (folder / "configurations").mkdir(parents=True)
    (folder / "active_config").write_text("work\n")
    (folder / "configurations" / "config_work").write_text(text)


def test_init_finds_a_local_stack_and_asks_once(cli, repository):
    write_gcloud_config("[core]\nproject = unrelated-project\n")
    (repository / "airflow" / "airflow.cfg").write_text(
        "[core]\nfernet_key = hunter2\n[api]\nbase_url = http://me:hunter2@127.0.0.1:9/\n"
    )
    result = cli("init", stdin="y\n")
    settings = read_settings(repository)
    assert settings["estate"] == {
        "airflow": "http://127.0.0.1:9",
        "dbt": "analytics",
        "warehouse": "var/warehouse.duckdb",
        "repository": ".",
    }
    assert (settings["dbt"], settings["google"]) == ({"target": "prod"}, {})
    shown, _, after = result.out.partition("Trust these settings?")
    assert "It sends Airflow credentials to http://127.0.0.1:9." in shown
    assert "Trusted" in after
    assert "hunter2" not in result.out + (repository / "sre-copilot.toml").read_text()
    assert "Trust these" not in cli("init").out


@pytest.mark.parametrize("answer", ["", "n\n"])
def test_init_trusts_nothing_without_a_yes(cli, repository, answer):
    assert cli("init", stdin=answer).code == 0
    assert run_doctor(cli)["Settings"] is False


def test_init_finds_a_warehouse_without_dbt(cli, repository):
    shutil.rmtree(repository / "analytics")
    cli("init")
    assert read_settings(repository)["estate"]["warehouse"] == "var/warehouse.duckdb"


def test_init_in_a_subfolder_writes_paths_from_there(cli, repository):
    cli("init", cwd=repository / "analytics" / "models")
    assert read_settings(repository / "analytics" / "models")["estate"] == {
        "dbt": "..",
        "warehouse": "../../var/warehouse.duckdb",
        "repository": "../..",
    }


@pytest.mark.parametrize(
    ("name", "text", "address"),
    [
        ("airflow.cfg", "[webserver]\nweb_server_port = 8123", "http://localhost:8123"),
        (".env", 'export AIRFLOW__API__BASE_URL="https://af.example/x"', "https://af.example/x"),
        (
            "docker-compose.yaml",
            "services:\n  db: {image: adminer, ports: ['1:8080']}\n"
            "  web:\n    image: apache/airflow\n    command: api-server\n"
            "    environment:\n      AIRFLOW__API__BASE_URL: http://web:8080\n"
            "    ports: ['${PORT:-8081}:8080']",
            "http://localhost:8081",
        ),
        ("airflow.cfg", 'nonsense\n[api]\nbase_url = http://a"\n[[scripts]]', None),
        ("compose.yml", "services: [", None),
        ("compose.yml", "services: !!bool maybe", None),
        ("compose.yml", "services: !!timestamp soon", None),
    ],
)
def test_init_reads_airflow_s_address(cli, repository, name, text, address):
    (repository / name).write_text(text, encoding="utf-16")
    assert cli("init").code == 0
    assert read_settings(repository)["estate"].get("airflow") == address


def test_init_finds_bigquery_and_composer_and_copies_no_secret(cli, repository, cloud):
    name = f"projects/{PROJECT}/locations/europe-west1/environments/main"
    cloud.environments[name] = {"name": name, "state": "RUNNING"}
    write_gcloud_config(f"[core]\nproject={PROJECT}\n[composer]\nlocation=europe-west1")
    (repository / "analytics" / "profiles.yml").unlink()
    (Path.home() / ".dbt").mkdir()
    (Path.home() / ".dbt" / "profiles.yml").write_text(BIGQUERY_PROFILE)
    result = cli("init", env={"GCP_PROJECT": "acme-marts", "DBT_ENV_SECRET_DATASET": "hunter2"})
    settings = read_settings(repository)
    assert settings["google"]["projects"] == ["acme-marts", PROJECT]
    assert settings["estate"]["airflow"] == name
    assert settings["dbt"]["environment"] == ["GCP_PROJECT", "DBT_ENV_SECRET_DATASET"]
    assert "hunter2" not in result.out + str(settings)


@pytest.mark.parametrize("answer", ["y\n", "n\n"])
def test_a_first_start_offers_the_dbt_project(cli, repository, monkeypatch, answer):
    opened = []
    monkeypatch.setattr(diagnose, "_has_terminal", lambda: True)
    monkeypatch.setattr(diagnose, "_run_tui", lambda load: opened.append(load().workspace))
    result = cli(stdin=answer)
    if answer == "y\n":
        assert (opened[0].settings.dbt.target, opened[0].is_untrusted) == ("prod", False)
    else:
        assert (result.code, (repository / "sre-copilot.toml").exists()) == (2, False)


def test_a_first_start_offers_gcloud_s_project_and_writes_nothing(cli, isolated, monkeypatch):
    opened = []
    monkeypatch.setattr(diagnose, "_has_terminal", lambda: True)
    monkeypatch.setattr(diagnose, "_run_tui", lambda load: opened.append(load().workspace))
    cli(stdin="\n", env={"CLOUDSDK_CORE_PROJECT": PROJECT})
    assert opened[0].settings.google.projects == (PROJECT,)
    assert not (isolated / "sre-copilot.toml").exists()


def test_doctor_checks_what_is_configured_and_nothing_else(cli, repository):
    assert run_doctor(cli) == {"Estate": False, "Model": True}
    cli("init", "--yes")
    checks = run_doctor(cli)
    assert (checks["dbt"], checks["Warehouse"], checks["Repository"]) == (None, True, False)
    assert "Credentials" not in checks

    shutil.copytree(CASES / "dbt" / "healthy", repository / "analytics" / "target")
    (repository / "var" / "warehouse.duckdb").write_text("not a database")
    (repository / "analytics" / "profiles.yml").write_text("acme: {outputs: {dev: {}}}")
    checks = run_doctor(cli)
    assert (checks["dbt"], checks["Warehouse"], checks["dbt target"]) == (True, False, False)


def test_doctor_only_warns_of_the_optional_roles(cli, incident):
    incident().missing_permissions = {
        "monitoring.timeSeries.list",
        "servicehealth.events.list",
        "dataplex.datascans.getData",
    }
    result = cli("doctor", "--project", PROJECT)
    assert result.code == 0
    assert "--role=roles/monitoring.viewer" in result.out
    assert "--role=roles/servicehealth.viewer" in result.out
    assert "--role=roles/dataplex.dataScanDataViewer" in result.out


@pytest.mark.parametrize(
    ("scheduler", "passed", "words"),
    [
        ({"status": "healthy", "latest_scheduler_heartbeat": HEARTBEAT}, True, "02:14"),
        ({"status": "unhealthy", "latest_scheduler_heartbeat": HEARTBEAT}, False, "02:14"),
        ({"status": None, "latest_scheduler_heartbeat": None}, None, "does not report"),
    ],
)
def test_doctor_checks_the_scheduler_s_heartbeat(cli, monkeypatch, scheduler, passed, words):
    monkeypatch.setattr(FakeAirflow2, "_health", lambda *_: {"scheduler": scheduler})
    with FakeAirflow2(token="test-token") as airflow:
        login = {"SRE_COPILOT_AIRFLOW_TOKEN": "test-token"}
        result = cli("doctor", "--airflow", airflow.url, "--json", env=login)
    [check] = [check for check in result.json if check["subject"] == "Scheduler"]
    assert (check["passed"], result.code) == (passed, 1 if passed is False else 0)
    assert words in check["text"]


def test_actions_are_listed_without_schema_words(cli):
    text = cli("actions").out
    assert all(action["name"] in text for action in cli("actions", "--json").json)
    assert not any(word in text for word in ("pattern", "minimum", "anyOf", "type string"))
