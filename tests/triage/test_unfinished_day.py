"""A source of events has only part of today, which is no fault while the events keep coming."""

import json
from datetime import UTC, datetime, time

import pytest
import time_machine

from tests.triage.test_wrong_data import ask, build_sales

MORNING = datetime.combine(datetime.now(UTC).date(), time(5), UTC)
TODAYS_TRIPS = f"""
    INSERT INTO trips SELECT trip_id + 500000, TIMESTAMP '{MORNING:%F} 04:30:00', city,
        fare_pence, coupon FROM trips WHERE trip_id BETWEEN 5000 AND 5027;
    CREATE TABLE rides AS SELECT trip_id, started_at::DATE AS dt, city, fare_pence FROM trips
"""


@pytest.mark.parametrize(
    ("built_hour", "fare", "status"),
    [
        (5, "fare", "healthy"),
        (14, "fare", "diagnosed"),
        (5, "IF(age = 0, fare // 2, fare)", "diagnosed"),
    ],
)
async def test_part_of_today_is_no_fault_and_hides_none(tmp_path, built_hour, fare, status):
    build_sales(tmp_path, fare, after=TODAYS_TRIPS)
    events = tmp_path / "events.jsonl"
    event = json.loads(events.read_text()) | {
        "eventTime": MORNING.replace(hour=built_hour).isoformat(),
        "inputs": [{"namespace": "duckdb", "name": "lake.main.trips"}],
        "outputs": [{"namespace": "duckdb", "name": "lake.main.rides"}],
    }
    events.write_text(json.dumps(event) + "\n")
    with time_machine.travel(MORNING.replace(hour=15)):
        diagnosis, _ = await ask(tmp_path, "the numbers look off")
    assert diagnosis.status == status, diagnosis.summary
