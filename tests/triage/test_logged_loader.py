"""A loader that is known only from its logs feeds a table that another job rebuilds whole."""

import hashlib
import json
import sys
from datetime import UTC, datetime, time, timedelta

import duckdb
import pytest
import time_machine

from tests.support.estates import event

NOON = datetime.combine(datetime.now(UTC).date(), time(12), UTC)
WROTE = "Wrote 200 rows to raw.visits"
TRACEBACK = """\
Traceback (most recent call last):
  File "/srv/fetch.py", line 10, in <module>
ConnectionRefusedError: [Errno 111] Connection refused"""
RELOAD = """\
import sys, duckdb
with duckdb.connect("lake.duckdb") as lake:
    day = sys.argv[1].partition("=")[2]
    lake.execute("INSERT INTO raw.visits SELECT i, ? FROM range(200) AS a(i)", [day])
"""


def day(age):
    return NOON.date() - timedelta(days=age)


def write_log(folder, age, *lines):
    lines = [f"INFO Starting fetch for {day(age)}", *lines]
    text = "".join(f"{day(age - 1)} 02:00:0{n} {line}\n" for n, line in enumerate(lines))
    (folder / f"logs/fetch/{day(age)}.log").write_text(text)


@pytest.fixture
def build(tmp_path, cli):
    def run(*, failed=(), skipped=(), result=WROTE, built_hour=3, script='writes = ["raw.visits"]'):
        (tmp_path / "logs/fetch").mkdir(parents=True)
        loaded = [age for age in range(1, 15) if age not in (*failed, *skipped)]
        for age in loaded:
            write_log(tmp_path, age, f"INFO {result}", "INFO fetch finished successfully")
        for age in failed:
            write_log(tmp_path, age, f"ERROR fetch failed\n{TRACEBACK}")
        with duckdb.connect(tmp_path / "lake.duckdb") as lake:
            lake.execute(f"""
                CREATE SCHEMA raw; CREATE SCHEMA clean;
                CREATE TABLE raw.visits AS SELECT i AS id, DATE '{day(0)}' - age AS visited_on
                    FROM range(200) AS a(i), unnest({loaded}) AS b(age);
                CREATE TABLE clean.visits AS FROM raw.visits;
            """)
        rebuild = event("COMPLETE", "rebuild-1", NOON.replace(hour=built_hour))
        rebuild["run"]["facets"] = {}
        (tmp_path / "events.jsonl").write_text(json.dumps(rebuild) + "\n")
        (tmp_path / "reload.py").write_text(RELOAD)
        (tmp_path / "sre-copilot.toml").write_text(f"""
            estate = {{ logs = "logs", warehouse = "lake.duckdb", lineage = "events.jsonl" }}
            [[scripts]]
            name = "reload"
            summary = "Load a day again."
            interpreter = {json.dumps(sys.executable)}
            path = "reload.py"
            sha256 = "{hashlib.sha256(RELOAD.encode()).hexdigest()}"
            jobs = ["fetch"]
            answers = ["transient_service"]
            parameters.date.type = "date"
            {script}
        """)
        cli("trust", cwd=tmp_path)
        return lambda *arguments: cli(*arguments, "--json", cwd=tmp_path).json

    with time_machine.travel(NOON):
        yield run


@pytest.mark.parametrize("result", [WROTE, "Nothing to report"])
def test_a_pipeline_with_every_day_is_healthy(build, result):
    assert build(result=result)("status")["status"] == "healthy"


@pytest.mark.parametrize("result", [WROTE, "1,200 records inserted into table `lake.raw.visits`."])
def test_a_question_about_the_last_table_finds_the_failed_loader(build, result):
    report = build(failed=[1], result=result)("diagnose", "how is clean.visits?")
    assert report["cause"] == "transient_service"
    assert report["impact"] == ["lake.raw.visits", "lake.clean.visits"]


def test_a_failed_loader_that_names_no_table_prevents_healthy(build):
    ask = build(failed=[1], result="Nothing to report", script="")
    report = ask("diagnose", "how is clean.visits?")
    assert report["status"] == "inconclusive"
    assert "may be written by fetch" in report["summary"]


@pytest.mark.parametrize(
    ("result", "status"), [(WROTE, "diagnosed"), ("Nothing to report", "inconclusive")]
)
def test_a_loader_that_has_stopped_is_not_healthy(build, result, status):
    assert build(skipped=[1, 2], result=result, script="")("status")["status"] == status


@pytest.mark.parametrize(("skipped", "status"), [([1], "inconclusive"), ([], "healthy")])
def test_last_nights_load_is_not_healthy_during_its_grace_period(build, skipped, status):
    ask = build(skipped=skipped, built_hour=1)
    with time_machine.travel(NOON.replace(hour=3)):
        assert ask("diagnose", "did fetch run last night?")["status"] == status
        assert ask("status")["status"] == "healthy"


def test_a_run_id_with_a_date_covers_the_other_failed_days(build):
    ask = build(failed=[1, 2, 3])
    assert len(ask("diagnose", f"logs/fetch/{day(1)}.log")["failed_runs"]) == 3
    assert len(ask("diagnose", f"why did fetch fail for {day(3)}?")["failed_runs"]) == 1


def test_days_are_still_counted_after_a_gap(build):
    [proposal] = build(failed=[2], skipped=[3])("diagnose", "why did fetch fail?")["proposals"]
    [write] = proposal["reruns"][0]["writes"]
    assert (write["table"], write["rows"]) == ("lake.raw.visits", 0)


def test_a_rerun_that_is_appended_to_the_days_log_is_the_same_job(build, tmp_path):
    ask = build(failed=[1])
    with (tmp_path / f"logs/fetch/{day(1)}.log").open("a") as log:
        log.write(f"{day(0)} 04:00:00 INFO Starting fetch for {day(1)}\n")
        log.write(f"{day(0)} 04:00:01 ERROR fetch failed\n{TRACEBACK}\n")
    report = ask("diagnose", "how is clean.visits?")
    assert report["run"].startswith(f"logs/fetch/{day(1)}.log#")
    assert report["summary"].startswith("fetch failed")


@pytest.mark.parametrize(("built_hour", "status"), [(3, "diagnosed"), (1, "healthy")])
def test_a_table_is_stale_if_its_build_missed_a_late_load(build, tmp_path, built_hour, status):
    ask = build(skipped=[1], built_hour=built_hour)
    lines = [f"Starting fetch for {day(1)}", WROTE, "fetch finished successfully"]
    text = "".join(f"{day(0)} 04:00:00 INFO {line}\n" for line in lines)
    (tmp_path / f"logs/fetch/{day(1)}.log").write_text(text)
    with duckdb.connect(tmp_path / "lake.duckdb") as lake:
        lake.execute("INSERT INTO raw.visits SELECT i, ? FROM range(200) AS a(i)", [day(1)])
    assert ask("status")["status"] == status


def test_logged_tables_alone_do_not_make_a_rerun_safe(build):
    report = build(failed=[1], script="")("diagnose")
    assert report["proposals"] == []
    assert [denial["rule"] for denial in report["denied"]] == ["unknown-safety"]


@pytest.mark.parametrize("result", [WROTE, "Nothing to report"])
def test_a_reload_has_not_recovered_the_tables_downstream(build, result):
    ask = build(failed=[1], result=result)
    report = ask("diagnose")
    digest = report["proposals"][0]["digest"]
    recovery = ask("approve", report["incident"], "--digest", digest)["recovery"]
    assert recovery["state"] == "unfinished"
    assert recovery["to_do"] == [
        "Still to rebuild or check, in order: clean.visits.",
        f"To check again, run: sre-copilot resume {report['incident']}",
    ]


@pytest.mark.parametrize("result", [WROTE, "Nothing to report"])
def test_a_verified_script_closes_a_failure_that_only_a_log_shows(build, tmp_path, result):
    ask = build(failed=[1], result=result)
    report = ask("diagnose")
    ask("approve", report["incident"], "--digest", report["proposals"][0]["digest"])
    assert [problem["kind"] for problem in ask("status")["problems"]] == ["delay"]
    with duckdb.connect(tmp_path / "lake.duckdb") as lake:
        lake.execute("CREATE OR REPLACE TABLE clean.visits AS FROM raw.visits")
    assert ask("status")["status"] == "healthy"

    log = tmp_path / f"logs/fetch/{day(1)}.log"
    log.write_text(log.read_text().replace(" 02:00:", " 05:00:"))
    assert ask("status")["problems"][0]["cause"] == "transient_service"


def test_only_the_scripts_of_the_failures_at_hand_are_loaded(build, tmp_path, monkeypatch):
    ask = build(failed=[1])
    report = ask("diagnose")
    ask("approve", report["incident"], "--digest", report["proposals"][0]["digest"])
    (tmp_path / f"logs/fetch/{day(1)}.log").unlink()
    monkeypatch.setattr("copilot.ledger.rows._parse_proposal_row", pytest.fail)
    assert ask("status")["checked"]


def test_a_follow_up_repeats_the_command_that_approves_a_pending_fix(build, cli, tmp_path):
    report = build(failed=[1])("diagnose")
    reply = cli("ask", report["incident"], "what was the digest again?", cwd=tmp_path).out
    assert "is pending" in reply
    assert f"--digest {report['proposals'][0]['digest']}" in reply


def test_how_a_name_was_read_is_not_the_next_step(build, cli, tmp_path):
    report = build(failed=[1])("diagnose", "why did fetsh fail?")
    assert any("taken to mean" in advice for advice in report["advice"])
    assert "taken to mean" not in cli("report", "--chat", cwd=tmp_path).out


def test_a_missed_load_that_is_made_by_hand_recovers(build, tmp_path):
    ask = build(skipped=[1])
    report = ask("diagnose", "why is raw.visits late")
    assert "fetch did not run" in report["summary"]
    assert report["recovery"]["to_do"][0].startswith(f"Run fetch for {day(1)}")
    assert ask("resume", report["incident"])["recovery"]["state"] == "waiting"
    write_log(tmp_path, 1, f"INFO {WROTE}", "INFO fetch finished successfully")
    with duckdb.connect(tmp_path / "lake.duckdb") as lake:
        lake.execute("INSERT INTO raw.visits SELECT i, ? FROM range(200) AS a(i)", [day(1)])
        lake.execute("CREATE OR REPLACE TABLE clean.visits AS FROM raw.visits")
    assert ask("resume", report["incident"])["recovery"]["state"] == "recovered"
