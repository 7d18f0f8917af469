"""Reads a dbt project: the artifacts of its last command, and its log."""

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from tools.records import Gap, Log, Run, Table
from tools.sources.base import Focus, SearchedLocation, SourceAnswer
from tools.sources.boundary import PathBoundary
from tools.sources.exports.files import ExportFile
from tools.sources.exports.source import ExportsSource
from tools.sources.named import Place

_ARTIFACTS = ("manifest.json", "run_results.json", "sources.json")


class DbtSource(ExportsSource):
    """Serves the runs of a dbt project's last command, and the log of each command."""

    def __init__(self, folder: Path, label: str, boundary: PathBoundary | None = None) -> None:
        def locate(*parts: str) -> ExportFile:
            return ExportFile(Path(folder, *parts), str(Path(label, *parts)), boundary=boundary)

        artifacts = [locate("target", name) for name in _ARTIFACTS]
        log = locate("logs", "dbt.log")
        self._existing_files = [file for file in [*artifacts, log] if file.path.exists()]
        self._label = label
        super().__init__(self._existing_files)

    def runs(self, focus: Focus) -> SourceAnswer[Run]:
        """Return the runs in the artifacts, or a gap if dbt has never run in this project."""
        if self._existing_files:
            return super().runs(focus)
        gap = Gap(
            kind="not_found",
            subject=self._label,
            text=f"The dbt project {self._label} has no target/run_results.json "
            "and no logs/dbt.log.",
            could_hide_problem=True,
        )
        return [gap]

    def tables(self) -> SourceAnswer[Table]:
        """Return no tables, only a note that the project was searched."""
        return [SearchedLocation(f"dbt's artifacts and log in {self._label}")]

    def logs(self) -> Iterable[Log]:
        """Return the log of each command, newest first.

        For a command that wrote no results, such as one that could not parse the project, the log
        is the only evidence.
        """
        logs = list(super().logs())
        if not logs:
            return logs
        last, *earlier = logs
        # The text log has times of day but no dates.
        # Without that log, an artifact that is not JSON has been read as one.
        last_file = self._existing_files[-1]
        written = datetime.fromtimestamp(last_file.path.stat().st_mtime, UTC)
        changes = {"job": last.job or "dbt", "started": last.started or written}
        return [last.model_copy(update=changes), *earlier]


def opened(place: Place) -> DbtSource:
    """Return the source for the dbt project at this place."""
    return DbtSource(place.path, place.written, place.boundary)
