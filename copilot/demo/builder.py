"""Builds the demos. Each is an ordinary environment, which no other code treats specially."""

import hashlib
import json
import random
import shutil
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

from copilot.config.environment import EnvironmentRef
from copilot.config.location import SETTINGS_FILE_NAME
from copilot.config.settings import load_settings
from copilot.demo.late_pipeline import write_late_pipeline
from copilot.domain.errors import CopilotError, UsageError
from copilot.ledger.store import Ledger
from copilot.workspace.workspace import Workspace
from tools.sources.exports.files import ExportFile

if TYPE_CHECKING:
    from copilot.demo.estate.pipeline import OrdersPipeline

DEMO_QUESTION = "why did the orders pipeline fail?"
BAD_DATA_DEMO_QUESTION = "every run is green, but revenue in gold.daily_revenue is half of normal"
LATE_DEMO_QUESTION = "why is orders_daily late?"

_RECORDED_INCIDENT = Path(__file__).parent / "dataproc"
_PIPELINE_FILES = Path(__file__).parent / "estate"
_MARKER_FILE_NAME = ".sre-copilot-demo"
_SCHEDULE_FILE_NAME = "schedule.toml"
_COMMITTER = b"sre-copilot demo <demo@example.com>"

_DAYS_OF_HISTORY = 21
_USUAL_ORDERS = 150_000
_TODAYS_ORDERS = 600_000
_LOWEST_DAILY_SHARE = 0.94
_WEEKEND_SHARE = 0.8
_SATURDAY = 5
_TODAYS_RUN_AGE = timedelta(minutes=10)
_SILVER_DELAY = timedelta(minutes=2)
_GOLD_DELAY = timedelta(minutes=4)


def open_recorded_incident() -> Workspace:
    """Return a workspace on the exported files of a Dataproc incident."""
    return Workspace.from_files([ExportFile(_RECORDED_INCIDENT, "")], "acme-prod")


def build_late_pipeline(folder: Path) -> Workspace:
    """Write the exports of a pipeline that is hours late, and return a workspace on them."""
    exports = folder / "exports"
    with _explain_write_errors(folder):
        _prepare_folder(folder)
        exports.mkdir(exist_ok=True)
        write_late_pipeline(exports)
    return Workspace.from_files([ExportFile(exports, "")], "acme-prod")


def build_broken_pipeline(folder: Path, ledger: Ledger, *, read_only: bool = False) -> Workspace:
    """Build a DuckDB pipeline whose latest run is out of memory, and trust its settings."""
    with _explain_write_errors(folder):
        _prepare_folder(folder)
        settings_path = _copy_pipeline_files(folder)
        _commit_schedule(folder)
        _run_until_today(folder)
    return _trust_and_open(settings_path, ledger, read_only=read_only)


def _trust_and_open(settings_path: Path, ledger: Ledger, *, read_only: bool) -> Workspace:
    ledger.trust(settings_path, load_settings(settings_path).fingerprint())
    environment = EnvironmentRef(settings_path=settings_path, read_only=read_only)
    return Workspace.from_environment(environment, ledger)


def build_wrong_revenue(folder: Path, ledger: Ledger, *, read_only: bool = False) -> Workspace:
    """Build a DuckDB pipeline whose runs are all green and whose revenue is wrong."""
    from copilot.demo import wrong_revenue

    script = folder / "payments.py"
    with _explain_write_errors(folder):
        _prepare_folder(folder)
        shutil.copyfile(wrong_revenue.__file__, script)
        settings_path = _write_settings(wrong_revenue.SETTINGS, script)
        wrong_revenue.run_payments_pipeline(folder)
    return _trust_and_open(settings_path, ledger, read_only=read_only)


@contextmanager
def _explain_write_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot build the demo in {folder}: {error.strerror}.") from error


def _prepare_folder(folder: Path) -> None:
    """Remove an earlier demo's data. Raise `UsageError` if the folder holds something else."""
    folder.mkdir(parents=True, exist_ok=True)
    marker = folder / _MARKER_FILE_NAME
    if any(folder.iterdir()) and not marker.exists():
        raise UsageError(f"{folder} already holds other files. Give --dir a new or empty folder.")
    marker.touch()
    for name in ("shop.duckdb", "shop.duckdb.wal", "lineage.jsonl"):
        (folder / name).unlink(missing_ok=True)
    if (folder / "logs").exists():
        shutil.rmtree(folder / "logs")


def _copy_pipeline_files(folder: Path) -> Path:
    """Copy the script, the notes and the settings. Return the path of the settings."""
    script = folder / "pipeline.py"
    shutil.copyfile(_PIPELINE_FILES / script.name, script)
    notes = folder / "GEMINI.md"
    # Existing notes may hold rules that were learned in an earlier demo.
    if not notes.exists():
        shutil.copyfile(_PIPELINE_FILES / notes.name, notes)
    return _write_settings((_PIPELINE_FILES / SETTINGS_FILE_NAME).read_text("utf-8"), script)


def _write_settings(template: str, script: Path) -> Path:
    """Write the settings beside the script that they pin, and return their path."""
    settings = Template(template).substitute(
        python=json.dumps(sys.executable, ensure_ascii=False),
        sha256=hashlib.sha256(script.read_bytes()).hexdigest(),
    )
    settings_path = script.parent / SETTINGS_FILE_NAME
    settings_path.write_text(settings, "utf-8")
    return settings_path


def _commit_schedule(folder: Path) -> None:
    """Put the jobs' settings in a git repository, so that the fix can become a patch."""
    from dulwich import porcelain

    schedule = folder / _SCHEDULE_FILE_NAME
    shutil.copyfile(_PIPELINE_FILES / schedule.name, schedule)
    if (folder / ".git").exists():
        return
    first_day = datetime.now(UTC) - timedelta(days=_DAYS_OF_HISTORY + 1)
    with porcelain.init(folder) as repository:
        worktree = repository.get_worktree()
        worktree.stage([schedule.name])
        worktree.commit(
            b"Schedule the orders pipeline",
            committer=_COMMITTER,
            author=_COMMITTER,
            commit_timestamp=first_day.timestamp(),
            sign=False,
            no_verify=True,
        )


def _run_until_today(folder: Path) -> None:
    today = datetime.now(UTC) - _TODAYS_RUN_AGE
    earlier_days = [today - timedelta(days=days) for days in range(_DAYS_OF_HISTORY, 0, -1)]
    _load_orders(folder, earlier_days, today)
    _build_tables(folder, earlier_days, today)
    # DuckDB had no memory left to merge its write-ahead log into the file. Reopening does that.
    _open_pipeline(folder, "load_orders").warehouse.close()


def _load_orders(folder: Path, earlier_days: list[datetime], today: datetime) -> None:
    """Load a usual number of orders for each earlier day, and a spike for today."""
    from copilot.demo.estate.pipeline import LOAD_ORDERS, SCHEMA

    noise = random.Random(0)
    pipeline = _open_pipeline(folder, "load_orders")
    with pipeline.warehouse:
        pipeline.warehouse.execute(SCHEMA)
        for start in earlier_days:
            weekday_orders = _USUAL_ORDERS * noise.uniform(_LOWEST_DAILY_SHARE, 1)
            orders = _adjust_for_weekend(weekday_orders, start)
            pipeline.run(LOAD_ORDERS, start.date(), start, orders=orders)
        orders = _adjust_for_weekend(_TODAYS_ORDERS, today)
        pipeline.run(LOAD_ORDERS, today.date(), today, orders=orders)


def _adjust_for_weekend(orders: float, day: datetime) -> int:
    if day.weekday() >= _SATURDAY:
        return round(orders * _WEEKEND_SHARE)
    return round(orders)


def _build_tables(folder: Path, earlier_days: list[datetime], today: datetime) -> None:
    """Build Silver and Gold for each day, with too little memory for today's orders."""
    from copilot.demo.estate.pipeline import GOLD_REVENUE, SILVER_ORDERS

    pipeline = _open_pipeline(folder, "silver_orders")
    with pipeline.warehouse:
        for start in [*earlier_days, today]:
            should_succeed = start != today
            has_succeeded = pipeline.run(SILVER_ORDERS, start.date(), start + _SILVER_DELAY)
            if has_succeeded != should_succeed:
                raise CopilotError(
                    "This version of DuckDB does not run out of memory where the demo needs it to."
                )
            if has_succeeded:
                pipeline.run(GOLD_REVENUE, start.date(), start + _GOLD_DELAY)


def _open_pipeline(folder: Path, job: str) -> "OrdersPipeline":
    """Open the pipeline with a job's scheduled memory, and without printing."""
    # The recorded demo never needs to import DuckDB.
    from copilot.demo.estate.pipeline import OrdersPipeline

    schedule = tomllib.loads((folder / _SCHEDULE_FILE_NAME).read_text("utf-8"))
    return OrdersPipeline(folder, schedule[job]["memory_mb"], echo=lambda line: None)
