"""The checks of `doctor` for the sources that are files: dbt, the warehouse, logs and lineage."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from copilot.workspace.discovery.dbt import PROJECT_FILE_NAME, has_been_run, load_profile
from copilot.workspace.workspace import Workspace
from tools.actions.dbt import DbtSettings
from tools.actions.script import is_installed
from tools.records import Gap, Run, Table, format_time
from tools.sources import named
from tools.sources.base import Source, SourceError, build_focus, catch_source_errors
from tools.sources.diagnostics import DoctorResult
from tools.sources.exports.files import ExportFile, InputLimitError
from tools.sources.exports.source import ExportsSource

_SUBJECTS = {"dbt": "dbt", "warehouse": "Warehouse", "logs": "Logs", "lineage": "Lineage"}
_MAX_GAPS = 3
_MAX_COUNTED_TABLES = 50


def check_file_sources(workspace: Workspace) -> Iterator[DoctorResult]:
    """Read each source that the settings name, as a diagnosis would."""
    for key, subject in _SUBJECTS.items():
        written = workspace.settings.estate.paths.get(key)
        if written is None:
            continue
        path = workspace.resolve_path(written)
        if not path.exists():
            yield DoctorResult(subject, passed=False, text=f"{written} does not exist.")
            continue
        day_columns = workspace.settings.estate.partition_columns
        place = named.Place(written, path, day_columns, boundary=workspace.boundary)
        try:
            if key == "dbt":
                yield from _check_dbt(place, workspace.settings.dbt)
            elif key == "warehouse":
                yield from _check_warehouse(place)
            else:
                source = ExportsSource([ExportFile(path, written, boundary=workspace.boundary)])
                yield from _check_runs(subject, written, source)
                if key == "logs":
                    yield from _check_jobs(workspace)
        except (SourceError, InputLimitError) as error:
            yield DoctorResult(subject, passed=False, text=str(error))


def _check_jobs(workspace: Workspace) -> Iterator[DoctorResult]:
    """Check the jobs that only logs show. With a live source, that would be a whole search."""
    if workspace.settings.estate.airflow or workspace.settings.google.projects:
        return
    from copilot.cli.doctor_logs import check_logged_jobs

    yield from check_logged_jobs(workspace)


def _check_dbt(place: named.Place, settings: DbtSettings) -> Iterator[DoctorResult]:
    if has_been_run(place.path):
        yield from _check_runs("dbt", place.written, named.opened("dbt", place))
    elif (place.path / PROJECT_FILE_NAME).exists():
        text = (
            f"{place.written} has no target/run_results.json and no logs/dbt.log. "
            "Until dbt has run there, no answer can be healthy."
        )
        yield DoctorResult("dbt", passed=None, text=text)
    else:
        text = f"{place.written} has no {PROJECT_FILE_NAME}, and no results."
        yield DoctorResult("dbt", passed=False, text=text)
    if settings.target:
        yield _check_dbt_target(place.path, settings)


def _check_dbt_target(project: Path, settings: DbtSettings) -> DoctorResult:
    """Check that a fix could run dbt. A diagnosis does not need to."""
    subject = "dbt target"
    profile = load_profile(project)
    if profile and all(target.name != settings.target for target in profile.targets):
        names = ", ".join(target.name for target in profile.targets)
        text = f"{profile.path} has no target {settings.target}. It has: {names}."
        return DoctorResult(subject, passed=False, text=text)
    if profile is None:
        text = "No profile was found, so fixes cannot run dbt. Set DBT_PROFILES_DIR."
        return DoctorResult(subject, passed=None, text=text)
    if not is_installed(settings.program, project):
        text = f"{settings.program} is not on PATH. Fixes need it, but diagnosis does not."
        return DoctorResult(subject, passed=None, text=text)
    return DoctorResult(subject, passed=True, text=f"fixes build {settings.target}")


def _check_warehouse(place: named.Place) -> Iterator[DoctorResult]:
    source = named.opened("warehouse", place)
    tables = [item for item in source.tables() if isinstance(item, Table)]
    if not tables:
        yield DoctorResult("Warehouse", passed=None, text=f"{place.written} has no tables.")
        return
    yield DoctorResult("Warehouse", passed=True, text=f"{len(tables)} table(s) in {place.written}")
    for table in tables[:_MAX_COUNTED_TABLES]:
        for item in catch_source_errors(partial(source.partitions, table.name)):
            if isinstance(item, Gap) and item.subject == table.name:
                yield DoctorResult("Warehouse", passed=None, text=item.text)


def _check_runs(subject: str, written: str, source: Source) -> Iterator[DoctorResult]:
    answer = list(source.runs(build_focus()))
    runs = [item for item in answer if isinstance(item, Run)]
    log_count = len(list(source.logs()))
    gaps = [item for item in answer if isinstance(item, Gap)]
    for gap in gaps[:_MAX_GAPS]:
        yield DoctorResult(subject, passed=False if gap.could_hide_problem else None, text=gap.text)
    if runs or log_count:
        text = f"{log_count} log(s) in {written}"
        if runs:
            text = f"{len(runs)} run(s) and {text}"
        newest = max(filter(None, (run.ended for run in runs)), default=None)
        if newest:
            text += f", the newest from {format_time(newest)}"
        yield DoctorResult(subject, passed=True, text=text)
    elif not gaps:
        yield DoctorResult(subject, passed=None, text=f"{written} holds no runs or logs.")
