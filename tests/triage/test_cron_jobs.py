"""Jobs that cron starts, and that are known only from their logs."""

import hashlib
import os
from datetime import UTC, datetime, time, timedelta

import pytest
import time_machine

NOON = datetime.combine(datetime.now(UTC).date(), time(12), UTC)
IMPORT_ERROR = """\
Traceback (most recent call last):
  File "/srv/pull_tides.py", line 2, in <module>
    import harbour
ModuleNotFoundError: No module named 'harbour'
"""
RERUN = """\
day=${1#--date=}
for line in "Starting pull_tides for $day" "pull_tides finished successfully"; do
    echo "$(cat now) INFO $line" >> logs/pull_tides.log
done
"""


def day(age):
    return NOON.date() - timedelta(days=age)


def night(age):
    """Return when the day of this age is loaded."""
    return NOON - timedelta(days=age - 1, hours=8)


def opening(age, job="pull_tides"):
    return f"{night(age):%F %T} INFO Starting {job} for {day(age)}\n"


def good_run(age, job="pull_tides", seconds=20):
    end = night(age) + timedelta(seconds=seconds)
    return f"{opening(age, job)}{end:%F %T} INFO {job} finished successfully\n"


def good_runs(oldest, newest):
    return "".join(map(good_run, range(oldest, newest - 1, -1)))


class Project:
    def __init__(self, folder, cli):
        self.folder = folder
        self.cli = cli

    def write(self, path, text, at):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        os.utime(file, (at.timestamp(), at.timestamp()))

    def ask(self, *arguments):
        return self.cli(*arguments, "--json", cwd=self.folder).json

    def list_offered_days(self):
        report = self.ask("diagnose")
        assert report["status"] == "diagnosed"
        return [proposal["arguments"]["date"] for proposal in report["proposals"]]


@pytest.fixture
def project(tmp_path, cli):
    (tmp_path / "logs").mkdir()
    (tmp_path / "now").write_text(f"{NOON + timedelta(minutes=1):%F %T}")
    (tmp_path / "rerun.sh").write_text(RERUN)
    (tmp_path / "sre-copilot.toml").write_text(f"""
        estate = {{ logs = "logs" }}
        [[scripts]]
        name = "rerun"
        summary = "Load a day again."
        interpreter = "sh"
        path = "rerun.sh"
        sha256 = "{hashlib.sha256(RERUN.encode()).hexdigest()}"
        jobs = ["pull_tides"]
        answers = ["dependency_error", "missing_input", "hung"]
        repeatable = true
        parameters.date.type = "date"
    """)
    cli("trust", cwd=tmp_path)
    with time_machine.travel(NOON):
        yield Project(tmp_path, cli)


def test_a_run_that_dies_before_its_first_line_is_for_the_next_day(project):
    project.write("logs/pull_tides.log", good_runs(9, 2) + IMPORT_ERROR, night(1))
    [proposal] = project.ask("diagnose")["proposals"]
    assert proposal["arguments"] == {"date": str(day(1))}
    assert any("inferred" in caution for caution in proposal["cautions"])


@pytest.mark.parametrize(
    ("oldest", "written"),
    [(9, night(2) + timedelta(hours=5)), (9, night(1) - timedelta(hours=3)), (2, night(1))],
)
def test_no_rerun_is_offered_if_the_day_is_not_known(project, oldest, written):
    project.write("logs/pull_tides.log", good_runs(oldest, 2) + IMPORT_ERROR, written)
    assert project.list_offered_days() == []


def test_a_death_between_two_good_runs_is_for_the_day_that_they_skip(project):
    text = good_runs(9, 4) + IMPORT_ERROR + good_runs(2, 1)
    project.write("logs/pull_tides.log", text, night(1))
    assert project.list_offered_days() == [str(day(3))]


def test_a_rerun_closes_a_death_before_the_first_line(project):
    project.write("logs/pull_tides.log", good_runs(9, 2) + IMPORT_ERROR, night(1))
    report = project.ask("diagnose")
    done = project.ask("approve", report["incident"], "--digest", report["proposals"][0]["digest"])
    assert done["proposals"][0]["state"] == "verified"
    assert project.ask("status")["status"] == "healthy"


@pytest.mark.parametrize("last_line", ["ERROR pull_tides exited with status 1\n", ""])
def test_a_shell_job_that_stops_at_a_commands_error_has_failed(project, last_line):
    for age in range(2, 6):
        project.write(f"logs/pull_tides-{day(age)}.log", good_run(age), night(age))
    error = "mv: cannot stat 'drop/tides.csv': No such file or directory\n"
    project.write(f"logs/pull_tides-{day(1)}.log", opening(1) + error + last_line, night(1))
    assert project.list_offered_days() == [str(day(1))]


@pytest.mark.parametrize(
    ("seconds", "status"), [(0, "healthy"), (25, "healthy"), (900, "diagnosed")]
)
def test_speed_is_judged_among_the_logs_of_many_jobs(project, seconds, status):
    for age in range(1, 13):
        for job in ("pull_tides", "pull_winds", "pull_swell", "pull_rain", "pull_fog", "pull_ice"):
            took = seconds if (age, job) == (1, "pull_tides") else 20
            project.write(f"logs/{job}/{day(age)}.log", good_run(age, job, took), night(age))
    assert project.ask("diagnose", "was anything slow today")["status"] == status
