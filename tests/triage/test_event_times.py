"""A table that has times and no date is counted by day, and an empty load is never healthy."""

from datetime import UTC, datetime, time, timedelta

import duckdb
import pytest
import time_machine

NOON = datetime.combine(datetime.now(UTC).date(), time(12), UTC)
TODAY = NOON.date()


@pytest.fixture
def build(tmp_path, cli):
    def run(rows_by_age, columns="t AS scanned_at", after=""):
        (tmp_path / "logs/fetch").mkdir(parents=True)
        with duckdb.connect(tmp_path / "lake.duckdb") as lake:
            lake.execute("CREATE TABLE staged (scan_id INT, t TIMESTAMP)")
            for age in range(1, 12):
                day = TODAY - timedelta(days=age)
                rows = rows_by_age.get(age, 200)
                lake.execute(f"""
                    INSERT INTO staged SELECT {age} * 1000 + n % 200,
                        TIMESTAMP '{day}' + to_minutes(n % 200 * 7) FROM range({rows}) AS a(n)
                """)
                lines = [
                    f"Starting fetch for {day}",
                    f"Wrote {rows} rows to main.scans",
                    "fetch finished successfully",
                ]
                start = f"{day + timedelta(days=1)} 02:00:0"
                text = "".join(f"{start}{n} INFO {line}\n" for n, line in enumerate(lines))
                (tmp_path / f"logs/fetch/{day}.log").write_text(text)
            lake.execute(f"CREATE TABLE scans AS SELECT scan_id, {columns} FROM staged")
            lake.execute(f"DROP TABLE staged; {after}")
        settings = 'estate = { logs = "logs", warehouse = "lake.duckdb" }'
        (tmp_path / "sre-copilot.toml").write_text(settings)
        return lambda *arguments: cli(*arguments, "--json", cwd=tmp_path).json

    with time_machine.travel(NOON):
        yield run


@pytest.mark.parametrize(
    ("rows", "cause"), [(200, None), (0, "stale_upstream"), (400, "duplicate_keys")]
)
def test_a_table_is_counted_by_its_event_time(build, rows, cause):
    status = build({1: rows}, "t + INTERVAL 1 HOUR AS _loaded_at, t AS scanned_at")("status")
    assert [problem["cause"] for problem in status["problems"]] == ([cause] if cause else [])
    assert ("fetch succeeded with no rows" in str(status["problems"])) == (rows == 0)


@pytest.mark.parametrize("last_rows", [200, 0])
def test_a_stray_row_in_the_future_is_not_counted(build, last_rows):
    run = build({1: last_rows}, after="INSERT INTO scans VALUES (1, '2090-01-01')")
    causes = [problem["cause"] for problem in run("status")["problems"]]
    assert causes == ([] if last_rows else ["stale_upstream"])


def test_a_small_table_with_a_steady_count_is_counted(build):
    run = build(dict.fromkeys(range(2, 12), 4) | {1: 0})
    assert [problem["cause"] for problem in run("status")["problems"]] == ["stale_upstream"]


@pytest.mark.parametrize(
    ("rows_by_age", "columns"),
    [
        ({age: 1 + age % 5 for age in range(12)}, "t AS scanned_at"),
        ({}, "t + INTERVAL 4 DAY AS scanned_at"),
    ],
    ids=["few rows", "days ahead"],
)
def test_a_table_that_cannot_be_counted_is_a_gap(build, tmp_path, cli, rows_by_age, columns):
    status = build(rows_by_age, columns)("status")
    assert status["status"] == "healthy"
    assert "main.scans is not counted by day" in str(status["gaps"])
    assert "scanned_at" in cli("doctor", cwd=tmp_path).out


def test_times_that_disagree_are_a_gap_until_one_is_named(build, tmp_path, cli):
    run = build({}, "t AS scanned_at, t - INTERVAL 3 DAY AS printed_at")
    assert "but printed_at would give other counts" in str(run("status")["gaps"])
    assert "printed_at" in cli("doctor", cwd=tmp_path).out
    settings = tmp_path / "sre-copilot.toml"
    named = ', partition_columns = { "main.scans" = "scanned_at" } }'
    settings.write_text(settings.read_text().replace(" }", named))
    assert "printed_at" not in cli("doctor", cwd=tmp_path).out


@pytest.mark.parametrize(
    ("rows_by_age", "is_healthy"), [({1: 0}, False), ({1: 0, 7: 0, 8: 0}, True)]
)
def test_an_empty_load_of_a_table_with_no_days_goes_by_earlier_logs(build, rows_by_age, is_healthy):
    run = build(rows_by_age, "t AS updated_at")
    assert (run("status")["status"] == "healthy") == is_healthy
    summary = run("diagnose", "did everything run?")["summary"]
    assert ("wrote 0 rows where it usually writes 200" in summary) != is_healthy, summary
