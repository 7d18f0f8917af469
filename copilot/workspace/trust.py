"""Finds the outside paths that a checkout's settings lead to, and which of them are trusted.

A checkout can come from anyone, and what is read from it may be sent to a model.
"""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Self

from copilot.config.settings import Settings, expand_path, load_settings
from copilot.domain.checkout import find_git_root
from copilot.domain.errors import UsageError
from copilot.knowledge.notes import list_outside_notes
from copilot.ledger.store import Ledger
from tools.sources.boundary import PathBoundary, PathGrant, resolve_links
from tools.sources.exports.files import MAX_FILES

_DENIAL_REASON = "it leads outside the checkout. To allow it, run: sre-copilot trust"


@dataclass(frozen=True)
class CheckedSettings:
    """Settings, without anything that needs trust and does not have it."""

    settings: Settings
    boundary: PathBoundary | None
    """The paths that may be read. None allows every path."""
    needs_trust: bool
    is_trusted: bool
    has_model_filters: bool
    skipped_paths: tuple[str, ...]
    """The paths that were taken out of the settings."""

    @classmethod
    def from_user(cls, settings: Settings) -> Self:
        """Wrap settings that the user wrote, such as a profile. They are always trusted."""
        return cls(
            settings=settings,
            boundary=None,
            needs_trust=False,
            is_trusted=True,
            has_model_filters=settings.screens.is_enabled,
            skipped_paths=(),
        )


def load_checked_settings(path: Path, ledger: Ledger) -> CheckedSettings:
    """Load a checkout's settings, and remove the privileges and paths that are not trusted."""
    boundary = _build_boundary(path.parent)
    is_linked_outside = not boundary.is_allowed(path)
    try:
        stated = load_settings(path)
    except UsageError:
        if is_linked_outside:
            # The error could quote the outside file.
            raise UsageError(boundary.describe_skipped(str(path))) from None
        raise

    is_trusted = ledger.is_trusted(path, stated.fingerprint())
    if is_trusted:
        boundary = _with_stored_grants(boundary, path, stated, ledger)
    if is_linked_outside and not is_trusted:
        skipped = [path.name]
        settings = stated.with_only_restrictions()
    else:
        skipped = _list_forbidden_paths(stated, path.parent, boundary)
        settings = stated.without_paths(skipped)

    return CheckedSettings(
        settings=settings if is_trusted else settings.without_privileges(),
        boundary=boundary,
        needs_trust=stated.needs_trust or bool(skipped),
        is_trusted=is_trusted,
        has_model_filters=stated.screens.is_enabled,
        skipped_paths=tuple(skipped),
    )


def _list_forbidden_paths(settings: Settings, folder: Path, boundary: PathBoundary) -> list[str]:
    """Return the paths in the settings that lead outside the boundary, as they are written."""
    forbidden = [
        name for name in settings.list_paths() if not boundary.is_allowed(expand_path(name, folder))
    ]
    warehouse = settings.estate.warehouse
    if not warehouse or warehouse in forbidden:
        return forbidden
    logs = _list_linked_warehouse_logs(settings, folder)
    forbidden_logs = [log.name for log in logs if not boundary.is_allowed(log)]
    if forbidden_logs:
        forbidden += [warehouse, *forbidden_logs]
    return forbidden


def describe_trust(settings: Settings, grants: Sequence[PathGrant]) -> list[str]:
    """Return a sentence for each thing that trust allows."""
    outside = [
        f"It reads {grant.target}, outside the checkout, through {grant.path}." for grant in grants
    ]
    return [*settings.describe_privileges(), *outside]


def list_outside_paths(path: Path, settings: Settings) -> tuple[PathGrant, ...]:
    """Return the paths outside the checkout that the settings lead to now."""
    folder = path.parent
    boundary = _build_boundary(folder)
    for candidate in (path, *_list_paths_and_links(settings, folder)):
        if not boundary.is_allowed(candidate):
            boundary = boundary.with_grant_for(candidate)
    for note in list_outside_notes(folder, Path.cwd()):
        boundary = boundary.with_grant_for(note)
    return boundary.grants


def grant_trust(path: Path, settings: Settings, ledger: Ledger) -> tuple[PathGrant, ...]:
    """Trust the settings, and the outside paths that they lead to now. Return those paths."""
    grants = list_outside_paths(path, settings)
    targets = {str(grant.path): str(grant.target) for grant in grants}
    ledger.set_preference(_build_grants_key(path, settings), json.dumps(targets))
    ledger.trust(path, settings.fingerprint())
    return grants


def _build_boundary(folder: Path) -> PathBoundary:
    """Return a boundary that allows only the checkout that the folder is in."""
    real_folder = folder.resolve()
    return PathBoundary(
        roots=(find_git_root(real_folder) or real_folder,), denial_reason=_DENIAL_REASON
    )


def _build_grants_key(path: Path, settings: Settings) -> str:
    """Return the name of the stored preference that lists the trusted outside paths."""
    return f"outside paths {path} {settings.fingerprint()}"


def _with_stored_grants(
    boundary: PathBoundary, path: Path, settings: Settings, ledger: Ledger
) -> PathBoundary:
    """Return the boundary, widened to the outside paths that were trusted with these settings."""
    stored = ledger.get_preference(_build_grants_key(path, settings))
    if stored is not None:
        return replace(boundary, grants=_parse_grants(stored))
    # Release 0.2.0 stored no paths. Its trust covers those that the trusted values spell out.
    for name in settings.list_paths():
        written = expand_path(name, path.parent)
        if not _passes_through_a_link(written, boundary):
            boundary = boundary.with_grant_for(written)
    return boundary


def _parse_grants(stored: str) -> tuple[PathGrant, ...]:
    """Return the stored grants. A damaged list grants nothing, so trust is asked for again."""
    try:
        targets = json.loads(stored)
        return tuple(PathGrant(Path(name), Path(target)) for name, target in targets.items())
    except (ValueError, TypeError, AttributeError):
        return ()


def _passes_through_a_link(path: Path, boundary: PathBoundary) -> bool:
    """Return whether a link inside the checkout, which a pull can change, is part of a path."""
    links = filter(os.path.islink, (path, *path.parents))
    return any(boundary.is_allowed(link.parent) for link in links)


def _list_paths_and_links(settings: Settings, folder: Path) -> Iterator[Path]:
    """Yield each path in the settings, and then the links in the folders that are searched."""
    for name in settings.list_paths():
        yield expand_path(name, folder)
    yield from _list_linked_warehouse_logs(settings, folder)

    estate = settings.estate
    searched = [
        expand_path(name, folder)
        for name in (estate.logs, estate.lineage, *settings.signatures)
        if name
    ]
    if estate.dbt:
        searched += [expand_path(estate.dbt, folder) / name for name in ("target", "logs")]
    for root in searched:
        yield root
        # The walk is limited, because a link can lead to a whole disk.
        yield from filter(os.path.islink, islice(_walk_through_links(root), MAX_FILES))


def _list_linked_warehouse_logs(settings: Settings, folder: Path) -> list[Path]:
    """Return the warehouse's write-ahead logs that are links.

    DuckDB reads them with the database, and they contain rows.
    """
    written = settings.estate.warehouse
    if not written:
        return []
    database = resolve_links(expand_path(written, folder))
    if database is None:
        return []
    # DuckDB puts the suffix before any question mark.
    start, mark, rest = str(database).partition("?")
    logs = [Path(start + suffix + mark + rest) for suffix in (".wal", ".wal.checkpoint")]
    return [log for log in logs if resolve_links(log) != log]


def _walk_through_links(root: Path) -> Iterator[Path]:
    """Yield everything under a folder that is not hidden. Each real folder is entered once."""
    real_root = resolve_links(root)
    if real_root is None:
        return
    entered = set()
    for folder, subfolders, files in os.walk(root, followlinks=True):
        real_folder = resolve_links(Path(folder))
        if real_folder is None or real_folder in entered:
            subfolders.clear()
            continue
        # A link such as Airflow's `latest` is skipped. Its target is walked under its own name.
        is_alias = Path(folder) != root and Path(folder).is_symlink()
        if is_alias and real_folder.is_relative_to(real_root):
            subfolders.clear()
            continue
        entered.add(real_folder)
        subfolders[:] = _sort_visible(subfolders)
        for name in (*subfolders, *_sort_visible(files)):
            yield Path(folder, name)


def _sort_visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))
