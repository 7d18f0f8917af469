"""A rerun that fills the day with wrong values has not recovered."""

import duckdb
import pytest

from tests.support.estates import DAY, make_estate

LOAD = """\
import duckdb
with duckdb.connect("lake.duckdb") as lake:
    lake.execute("INSERT INTO clean.visits SELECT id, dt, {} FROM raw.visits WHERE dt = ?", [day])
record()
"""


@pytest.mark.parametrize(
    ("seconds", "state", "words"),
    [
        ("30 + id % 9", "recovered", "in their usual range in clean.visits"),
        ("IF(id % 5 = 0, NULL, 30 + id % 9)", "unfinished", "seconds is null in 20.0% of rows"),
    ],
)
def test_the_rewritten_day_is_compared(cli, tmp_path, seconds, state, words):
    folder = make_estate(tmp_path / "estate", LOAD.format(seconds))
    with duckdb.connect(folder / "lake.duckdb") as lake:
        lake.execute("ALTER TABLE clean.visits ADD COLUMN seconds INT")
        lake.execute("UPDATE clean.visits SET seconds = 30 + id % 9 WHERE dt < ?", [DAY])
    cli("trust", cwd=folder)
    report = cli("diagnose", "--json", cwd=folder).json
    digest = report["proposals"][0]["digest"]
    recovery = cli("approve", report["incident"], "--digest", digest, "--json").json["recovery"]
    assert recovery["state"] == state
    assert words in recovery["checks"][-1]["text"]
