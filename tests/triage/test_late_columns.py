"""A column that is filled in days later is no fault, unless it has fallen behind."""

from datetime import timedelta

import pytest

from tests.triage.test_wrong_data import YESTERDAY, ask, build_sales

PAID = "started_at + to_days((n // 4 % 4)::INT)"
QUESTION = "the numbers in main.trips look off"


def build_payments(last_day=YESTERDAY, condition="true"):
    """Return a time that is filled zero to three days after the trip, and what comes with it."""
    is_paid = f"({PAID})::DATE <= DATE '{last_day}' AND {condition}"
    return (
        f", IF({is_paid}, {PAID}, NULL) AS paid_at, IF({is_paid}, 40, NULL) AS card_fee"
        f", IF({is_paid}, 'paid', 'open') AS status"
    )


@pytest.mark.parametrize(
    ("extra", "is_healthy"),
    [
        (build_payments(), True),
        (build_payments(YESTERDAY - timedelta(days=2)), False),
        (build_payments(condition="NOT (city = 'york' AND age < 3)"), False),
        (build_payments() + ", IF(age = 0, NULL, 'ann') AS driver", False),
        (", IF(is_bad, NULL, started_at) AS paid_at", False),
        (", IF(age = 0, NULL, started_at + INTERVAL 5 DAY) AS pay_by", False),
    ],
    ids=["on time", "stopped", "one segment", "another column", "never late", "a plan"],
)
async def test_nulls_are_judged_by_the_age_of_their_rows(tmp_path, extra, is_healthy):
    build_sales(tmp_path, extra=extra)
    diagnosis, _ = await ask(tmp_path, QUESTION)
    assert diagnosis.status == ("healthy" if is_healthy else "diagnosed"), diagnosis.summary


async def test_a_column_that_stopped_is_dated_by_its_last_time(tmp_path):
    last_day = YESTERDAY - timedelta(days=1)
    build_sales(tmp_path, extra=f", IF(({PAID})::DATE <= '{last_day}', {PAID}, NULL) AS paid_at")
    diagnosis, _ = await ask(tmp_path, QUESTION)
    assert f"paid_at has no time after {last_day}" in diagnosis.summary
    assert f"from {YESTERDAY} on" in diagnosis.advice[0]
