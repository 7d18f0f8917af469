"""The command line's start-up, exit codes, output and usage errors."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.estates import RECORDED


def test_another_projects_policies_package_never_loads(spawn, tmp_path):
    for name in ("policies", "tools"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise SystemExit('a stranger')")
    process = spawn(
        "policy",
        "check",
        "--sql",
        "DROP TABLE a.b",
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": "."},
    )
    assert process.communicate(timeout=60)[0].startswith("deny")


def test_python_dash_m_works():
    assert "sre-copilot, version" in subprocess.check_output(
        [sys.executable, "-m", "copilot", "--version"], text=True
    )


def test_policy_check_keeps_the_order_of_its_arguments(cli):
    vetted = "gcloud dataproc batches submit pyspark gs://code/job.py --region=us-central1 --async"
    result = cli(
        "policy",
        "check",
        "--command",
        "bq rm -f a:b.c",
        "--sql",
        "SELECT 1",
        "--command",
        vetted,
        "--sql=DROP TABLE a.b",
        "--json",
    )
    assert (result.code, [verdict["verdict"] for verdict in result.json]) == (
        4,
        ["deny", "allow", "ask", "deny"],
    )
    assert all(verdict["rule"] and verdict["reason"] for verdict in result.json)
    assert cli("policy", "check", "--sql", "SELECT 1").code == 0


def test_actions_lists_a_script_only_once_it_is_trusted(cli, estate, isolated):
    folder = estate()
    script, *_ = cli("actions", "--json", cwd=folder).json
    assert (script["name"], script["arguments"]["memory"]["maximum"]) == ("script.rebuild", 512)
    assert "script.rebuild" in cli("actions", cwd=folder).out
    elsewhere = cli("actions", cwd=folder, env={"SRE_COPILOT_HOME": str(isolated / "other")})
    assert "script.rebuild" not in elsewhere.out
    assert "sre-copilot trust" in elsewhere.err


def test_exported_files_supply_no_settings(cli, estate):
    folder = estate()
    report = cli("diagnose", "--from", folder / "events.jsonl", "--json", cwd=folder).json
    assert (report["cause"], report["proposals"]) == ("worker_oom", [])


def test_events_are_json_lines_that_end_in_the_report(cli):
    events = [
        json.loads(line)
        for line in cli("diagnose", "--from", RECORDED, "--events").out.splitlines()
    ]
    assert all(event["time"] for event in events)
    assert (events[0]["type"], events[-1]["type"]) == ("tool_call", "report")
    assert events[-1]["report"]["usage"]["tool_calls"] == sum(
        event["type"] == "tool_result" for event in events
    )


@pytest.mark.parametrize(
    ("arguments", "code"),
    [([], 0), (["--exit-code"], 6), (["why did the billing pipeline fail?"], 3)],
)
def test_the_exit_code_tells_the_outcome(cli, arguments, code):
    assert cli("diagnose", "--from", RECORDED, *arguments).code == code


def test_plain_output_shows_hostile_text_as_text(cli, tmp_path):
    (tmp_path / "a.log").write_text("ERROR [/usr/bin] \x1bc\x9b1A No space left on device\n")
    assert r"[/usr/bin] \x1bc\x9b1A No space" in cli("diagnose", "--from", tmp_path).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["diagnose"], "nothing to diagnose"),
        (["diagnose", "--from", "nowhere"], "does not exist"),
        (["diagnose", "--from", RECORDED, "--json", "--events"], "not both"),
        (["diagnose", "--from", RECORDED, "--model", "a b"], "not a model"),
        (["diagnose", "x" * 20_001, "--from", RECORDED], "limit of 20,000"),
        (["--from", RECORDED], "needs a terminal"),
        (["--from", RECORDED, "diagnose"], "after 'diagnose'"),
        (["show", "nothing"], "No incident"),
        (["approve", "nothing", "--digest", "0"], "No incident"),
        (["policy", "check"], "at least one"),
        (["trust"], "no sre-copilot.toml"),
    ],
)
def test_bad_usage_names_its_cause(cli, arguments, message):
    result = cli(*arguments)
    assert (result.code, result.out) == (2, "")
    assert message in result.err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[estate]", "[estate", "not valid TOML"),
        ("warehouse =", "warehuose =", "estate.warehuose: not a known setting"),
        ('"worker_oom"', '"oom"', "scripts.0.answers"),
        ("min = 64, max = 512", "min = 64", "max: Field required"),
        ("min = 64", "min = 999", "in that order"),
        ('type = "date"', 'type = "text"', "scripts.0.parameters.date"),
    ],
)
def test_bad_settings_name_the_file_and_the_key(cli, estate, old, new, message):
    settings = estate() / "sre-copilot.toml"
    settings.write_text(settings.read_text().replace(old, new))
    result = cli("diagnose", cwd=settings.parent)
    assert result.code == 2
    assert message in result.err
    assert str(settings) in result.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_saved_on_windows_are_the_same_settings(cli, estate, encoding):
    settings = estate() / "sre-copilot.toml"
    settings.write_text(settings.read_text(), encoding, newline="\r\n")
    assert cli("diagnose", "--json", cwd=settings.parent).json["proposals"][0]["state"] == "pending"


def test_a_missing_part_of_an_environment_is_a_gap_and_all_of_it_is_an_error(cli, estate):
    folder = estate()
    (folder / "lake.duckdb").unlink()
    report = cli("diagnose", "--json", cwd=folder).json
    assert report["cause"] == "worker_oom"
    assert [gap for gap in report["gaps"] if "Could not read lake.duckdb" in gap]
    assert not (folder / "lake.duckdb").exists()

    (folder / "events.jsonl").unlink()
    (folder / "logs" / "today.log").unlink()
    assert cli("diagnose", cwd=folder).code == 1


def test_the_settings_in_the_manual_are_valid(cli, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text()
    (tmp_path / "sre-copilot.toml").write_text(page.split("```toml")[1].split("```")[0])
    assert cli("trust", cwd=tmp_path).code == 0
    assert cli("actions", "--json", cwd=tmp_path).json[0]["name"] == "script.rerun_silver"


def test_a_terminal_that_lacks_a_character_gets_the_report(spawn):
    environment = os.environ | {"PYTHONIOENCODING": "latin-1"}
    process = spawn("diagnose", "--from", RECORDED, env=environment, encoding="latin-1")
    out, err = process.communicate(timeout=60)
    assert (process.returncode, err) == (0, "")
    assert "DIAGNOSED" in out


def test_a_user_with_no_login_is_asked_for_the_token_s_name(cli, monkeypatch):
    for name in ("LOGNAME", "USER", "LNAME", "USERNAME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    result = cli("token")
    assert (result.code, "--name" in result.err) == (2, True)
