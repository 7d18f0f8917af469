"""Sets up a folder from what is in it: for `init`, and for a first start without settings."""

import io
import os
import select
import sys
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import click

from copilot.cli import output
from copilot.cli.options import TargetOptions
from copilot.cli.templates.writer import (
    format_path,
    read_template,
    render_settings,
    write_if_missing,
)
from copilot.config.environment import EnvironmentRef
from copilot.config.location import SETTINGS_FILE_NAME
from copilot.config.settings import (
    Settings,
    load_settings,
    validate_config,
)
from copilot.domain.errors import UsageError
from copilot.knowledge.notes import NOTES_FILE_NAME
from copilot.ledger.store import Ledger
from copilot.render import display
from copilot.workspace import trust
from copilot.workspace.discovery.dbt import has_been_run
from copilot.workspace.discovery.surroundings import (
    Surroundings,
    add_composer_environments,
    look_around,
)
from policies.masking.masker import mask
from tools.sources.airflow.address import is_composer
from tools.sources.airflow.variables import PASSWORD_VARIABLE, TOKEN_VARIABLE, USERNAME_VARIABLE

_SECONDS_FOR_PIPED_ANSWER = 0.5
_LABEL_WIDTH = 11


def set_up_folder(projects: Sequence[str], airflow: str | None, *, assume_yes: bool) -> None:
    """Write the files that the current folder lacks, and offer to trust its settings."""
    chosen = validate_config(EnvironmentRef, {"projects": projects, "airflow": airflow}, "init")
    ledger = Ledger()
    path = Path.cwd() / SETTINGS_FILE_NAME
    text = ""
    if not os.path.lexists(path):
        found = look_around(path.parent, chosen.projects, chosen.airflow)
        text, _ = _draft_settings(found, ledger)
    _write(path, text)
    _write(path.with_name(NOTES_FILE_NAME), read_template("notes.md"))

    checked = trust.load_checked_settings(path, ledger)
    if checked.needs_trust and not checked.is_trusted:
        if path.is_symlink() or not _offer_trust(path, ledger, assume_yes=assume_yes):
            _print_lines("Not trusted. To allow it later, read it, then run: sre-copilot trust")
        checked = trust.load_checked_settings(path, ledger)
    _print_lines("", *_list_next_steps(checked.settings))


def offer_to_start(target: TargetOptions) -> TargetOptions:
    """Offer the dbt project or gcloud's project that is at hand. Return what to open."""
    found = look_around(Path.cwd())
    if not found.dbt_projects:
        project = found.gcloud_project
        if project and click.confirm(f"Start on gcloud's project, {project}?", default=True):
            return replace(target, projects=(project,))
        return target
    ledger = Ledger()
    path = found.folder / SETTINGS_FILE_NAME
    text, settings = _draft_settings(found, ledger)
    _print_privileges(path, settings)
    if click.confirm(f"Write {path.name}, trust it, and start here?"):
        # A file that has appeared meanwhile has other values, so the trust does not cover it.
        _write(path, text)
        trust.grant_trust(path, settings, ledger)
    return target


def _draft_settings(found: Surroundings, ledger: Ledger) -> tuple[str, Settings]:
    """Print what was found, and return the settings as text and as values."""
    found = add_composer_environments(found, ledger.folder)
    for label, text in _describe_findings(found):
        line = display.render_text((f"{label:<{_LABEL_WIDTH}}", "bold cyan"), mask(text))
        output.print_unwrapped(line)
    click.echo()
    text = render_settings(found)
    try:
        # Encoding fails on a folder's name that is not UTF-8, as writing the file would.
        values = tomllib.load(io.BytesIO(text.encode()))
    except (UnicodeError, tomllib.TOMLDecodeError) as error:
        raise UsageError("A folder here has a name that settings cannot hold.") from error
    return text, validate_config(Settings, values, SETTINGS_FILE_NAME)


def _describe_findings(found: Surroundings) -> Iterator[tuple[str, str]]:
    yield "Repository", str(found.repository or "none")
    yield from _describe_dbt(found)
    yield "Warehouse", _describe_warehouse(found)
    if found.logs:
        yield "Logs", format_path(found.logs, found)
    if found.airflow:
        source = found.airflow.source
        place = format_path(source, found) if isinstance(source, Path) else source
        yield "Airflow", f"{found.airflow.address}, from {place}"
    elif not found.composer_environments:
        yield "Airflow", "no address was found. To add it, set airflow under [estate]"
    if found.projects:
        yield "Google", ", ".join(found.projects)
    elif found.gcloud_project:
        yield "Google", f"gcloud's {found.gcloud_project} is left out, because dbt runs on DuckDB"
    for environment in found.composer_environments:
        yield "Composer", environment
    if found.composer_error and found.projects:
        yield "Composer", f"not searched. {found.composer_error}"


def _describe_dbt(found: Surroundings) -> Iterator[tuple[str, str]]:
    if not found.dbt_projects:
        yield "dbt", "none"
        return
    project, *others = (format_path(path, found) for path in found.dbt_projects)
    if not has_been_run(found.dbt_projects[0]):
        project += ", which has no results yet"
    if others:
        project += f" (not used: {', '.join(others)})"
    yield "dbt", project
    target = found.dbt_target
    if found.dbt_profile is None or target is None:
        yield "Profile", "none could be read"
        return
    yield "Profile", f"target {target.name} in {format_path(found.dbt_profile.path, found)}"


def _describe_warehouse(found: Surroundings) -> str:
    target = found.dbt_target
    if found.warehouse:
        return f"DuckDB, in {format_path(found.warehouse, found)}"
    if target and target.project:
        return f"BigQuery, in {target.project}.{target.dataset}".removesuffix(".")
    if found.duckdb_files:
        names = ", ".join(format_path(path, found) for path in found.duckdb_files)
        return f"none was chosen. Set warehouse under [estate] to one of: {names}"
    return "no DuckDB file was found"


def _write(path: Path, text: str) -> None:
    was_written = write_if_missing(path, text)
    click.echo(f"Wrote {path.name}." if was_written else f"Left {path.name} as it is.")


def _offer_trust(path: Path, ledger: Ledger, *, assume_yes: bool) -> bool:
    """Show what the settings allow, and trust them if the user agrees."""
    settings = load_settings(path)
    click.echo()
    _print_privileges(path, settings)
    if not assume_yes and not _confirm("Trust these settings?"):
        return False
    trust.grant_trust(path, settings, ledger)
    _print_lines(f"Trusted {path}.")
    return True


def _print_privileges(path: Path, settings: Settings) -> None:
    privileges = trust.describe_trust(settings, trust.list_outside_paths(path, settings))
    if is_composer(settings.estate.airflow or ""):
        privileges.append("Composer registers a new user of its REST API with the Op role.")
    if privileges:
        _print_lines("With your trust:", *(f"  {privilege}" for privilege in privileges))


def _confirm(question: str) -> bool:
    """Ask for a yes. A script that gives no answer gets a no, and is not kept waiting."""
    if not _may_answer():
        return False
    try:
        return click.confirm(question)
    except click.Abort:
        click.echo()
        return False


def _may_answer() -> bool:
    if sys.stdin.isatty():
        return True
    try:
        readable, _, _ = select.select([sys.stdin], [], [], _SECONDS_FOR_PIPED_ANSWER)
    except io.UnsupportedOperation:
        # It is in memory, so reading it cannot block.
        return True
    return bool(readable)


def _list_next_steps(settings: Settings) -> Iterator[str]:
    airflow = settings.estate.airflow
    has_login = os.environ.get(TOKEN_VARIABLE) or os.environ.get(USERNAME_VARIABLE)
    if airflow and not is_composer(airflow) and not has_login:
        yield f"For Airflow, set {USERNAME_VARIABLE} and {PASSWORD_VARIABLE}, or {TOKEN_VARIABLE}."
    if airflow and not settings.estate.task_tables:
        yield (
            "A task's data is checked only if dbt, a SQL file or an outlet names its tables. "
            "doctor lists the other tasks: add them to task_tables under [estate]."
        )
    yield "To check the set-up, run: sre-copilot doctor"
    yield "To see what is wrong, run: sre-copilot status"


def _print_lines(*lines: str) -> None:
    output.print_unwrapped(*map(display.render_text, lines))
