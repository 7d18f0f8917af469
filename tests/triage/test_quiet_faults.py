"""Faults that leave every run green and the row count near to usual."""

import random
from datetime import timedelta

import pytest

from copilot.evidence.volume_baseline import find_outlier
from tests.triage.test_rewritten_history import IN_PENCE, PAID, deploy
from tests.triage.test_wrong_data import YESTERDAY, ask, build_sales, list_queries
from tools.complaints import find_complaints

BY_HOUR = "UPDATE trips SET started_at = started_at::DATE + to_hours((trip_id % 1000 // 10)::INT);"
LAST_DAY = f"started_at::DATE = '{YESTERDAY}'"


def build_load(folder, **changes):
    """Build the table of trips, with a good run that loaded it."""
    build_sales(folder, extra=", started_at::DATE AS dt", **changes)
    events = folder / "events.jsonl"
    events.write_text(events.read_text().replace("takings", "trips"))


@pytest.mark.parametrize(
    ("lost", "words"),
    [
        ("hour(started_at) >= 14", "no rows for hours 14 to 19 in main.trips"),
        ("hour(started_at) = 3", "no rows for hour 3 in main.trips"),
        ("city = 'york'", "no rows for city = york in main.trips"),
        ("trip_id % 5 = 0", "row count is 80% of its usual size in main.trips"),
    ],
)
async def test_a_steady_table_that_lost_rows_says_which(tmp_path, lost, words):
    build_load(tmp_path, after=f"{BY_HOUR} DELETE FROM trips WHERE {LAST_DAY} AND {lost}")
    diagnosis, _ = await ask(tmp_path, "is everything ok?")
    assert words in diagnosis.summary
    assert "rows are missing" in diagnosis.summary


def test_status_reports_lost_hours(tmp_path, cli):
    lost = f"DELETE FROM trips WHERE {LAST_DAY} AND hour(started_at) >= 14"
    build_load(tmp_path, after=BY_HOUR + lost)
    [problem] = cli("status", "--json", cwd=tmp_path).json["problems"]
    assert problem["cause"] == "missing_input"
    assert "hours 14 to 19" in problem["summary"]


@pytest.mark.parametrize("usual_rows", [25, 400, 90_000])
@pytest.mark.parametrize("noise", [0, 0.01, 0.1])
def test_ordinary_counts_are_no_outliers(usual_rows, noise):
    rng = random.Random(usual_rows)
    rows_by_day = {}
    for age in range(60):
        mean = usual_rows * (0.6 if age % 7 < 2 else 1) * 0.995**age * rng.gauss(1, noise)
        rows_by_day[YESTERDAY - timedelta(days=age)] = max(round(rng.gauss(mean, mean**0.5)), 1)
    assert not any(find_outlier(rows_by_day, day) for day in list(rows_by_day)[:20])


@pytest.mark.parametrize(
    ("question", "is_about_rows"),
    [
        ("did we get all the till receipts yesterday", True),
        ("have all the invoices arrived?", True),
        ("is the claims data complete?", True),
        ("is it complete", True),
        ("did the nightly job complete?", False),
        ("did we get all the alerts?", False),
    ],
)
def test_a_question_about_completeness_is_about_rows(question, is_about_rows):
    assert ("too_few_rows" in find_complaints(question)) == is_about_rows


@pytest.mark.parametrize("age", [1, 7])
async def test_a_day_that_copies_another_is_found(tmp_path, age):
    copy = f"""
        DELETE FROM trips WHERE {LAST_DAY};
        INSERT INTO trips SELECT * REPLACE (trip_id + 900000 AS trip_id,
            started_at + INTERVAL {age} DAY AS started_at)
        FROM trips WHERE started_at::DATE = DATE '{YESTERDAY}' - {age}
    """
    build_sales(tmp_path, after=copy)
    diagnosis, _ = await ask(tmp_path, "income for yesterday is identical to another day")
    assert f"fare_pence is an exact copy of {YESTERDAY - timedelta(days=age)}" in diagnosis.summary
    assert (diagnosis.origin.asset, diagnosis.since) == ("lake.main.trips", YESTERDAY)


async def test_a_table_that_never_varies_is_not_frozen(tmp_path):
    build_sales(tmp_path, fare="500 + n")
    diagnosis, _ = await ask(tmp_path, "the numbers look off")
    assert diagnosis.status == "healthy"


@pytest.mark.parametrize(
    ("question", "status"),
    [
        ("demand for yesterday is the same as the day before, suspicious", "inconclusive"),
        ("the numbers look off, every fare_pence ends in a nine", "inconclusive"),
        ("morning. anything on fire?", "healthy"),
        ("I was away yesterday, is everything ok?", "healthy"),
    ],
)
async def test_a_remark_that_is_not_settled_is_not_healthy(tmp_path, question, status):
    build_load(tmp_path)
    diagnosis, _ = await ask(tmp_path, question)
    assert diagnosis.status == status, diagnosis.summary


@pytest.mark.parametrize(
    ("sql", "days_ago", "status", "is_named"),
    [
        (IN_PENCE, 0, "diagnosed", True),
        (PAID.replace("city,", "city, coupon,"), 0, "healthy", False),
        (PAID.replace("> 0", "> {{ 0 }}"), 0, "healthy", True),
        (PAID.replace("city,", "city, coupon,"), 4, "healthy", False),
    ],
    ids=["breaks", "harmless", "not measured", "old"],
)
async def test_a_fresh_commit_has_its_table_compared(tmp_path, sql, days_ago, status, is_named):
    build_sales(tmp_path)
    events = tmp_path / "events.jsonl"
    events.write_text(events.read_text().replace("takings", "paid"))
    with (tmp_path / "sre-copilot.toml").open("a") as settings:
        settings.write('repository = "."\n')
    (tmp_path / ".gitignore").write_text("*.duckdb\n*.toml\n*.jsonl\n")
    deploy(tmp_path, PAID, 50)
    deploy(tmp_path, sql, days_ago, builds="{{" not in sql)
    diagnosis, tool_client = await ask(tmp_path, "anything wrong this morning?")
    assert (diagnosis.status, "commit" in diagnosis.summary) == (status, is_named)
    assert bool(list_queries(tool_client)) == (days_ago == 0)
