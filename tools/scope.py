"""What a question asks about. The question is parsed once, and the `Scope` is passed along."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from typing import Any, Self, TypeVar
from urllib.parse import unquote

from pydantic import ConfigDict, field_validator

from tools import question_patterns as patterns
from tools.alert_references import (
    REGION_PATTERN,
    AlertReferences,
    RunReference,
    check_references,
    is_region,
    parse_alert_references,
)
from tools.causes import CauseKind
from tools.complaints import CONTENTS_COMPLAINTS, RUN_COMPLAINTS, Complaint, find_complaints
from tools.question_names import find_names
from tools.records import Record
from tools.sources.parsers.times import find_dates
from tools.spoken_dates import replace_spoken_dates

T = TypeVar("T")
_MAX_COLUMNS = 40
# "in us-central1" says where to search, and names no job.
_PLACE = re.compile(rf"\b(?:in (?:region )?|region ){REGION_PATTERN}(?![\w-])")


class Scope(Record):
    """The runs, names, places, dates and symptoms in a question."""

    model_config = ConfigDict(extra="forbid")

    references: AlertReferences = AlertReferences()
    """The projects, regions, jobs, tables and Airflow task that links and alert fields name."""
    run: str | None = None
    """The id of the run that the incident is known to be about."""
    run_ids: tuple[str, ...] = ()
    """The ids that the question calls a run's, as in "run 20260317-a"."""
    opaque_ids: tuple[str, ...] = ()
    """The generated ids, such as UUIDs, that the question gives for a run or a job."""
    words: tuple[str, ...] = ()
    """Each word as it was typed. Any of them may be a run's id."""
    names: tuple[str, ...] = ()
    """The words and phrases that the question uses as the name of a job, pipeline or table."""
    terms: tuple[str, ...] = ()
    """The lower-case words that may be part of a name."""
    columns: tuple[str, ...] = ()
    """The lower-case words that may name a column. Only the tables can say which of them do."""
    dates: tuple[date, ...] = ()
    """The days that the question asks about."""
    earliest_date: date | None = None
    """The first day that is mentioned anywhere, links included. Searches go back to it."""
    logical_day: str | None = None
    """Airflow's logical date as YYYY-MM-DD, if an alert gives it."""
    failure_day: date | None = None
    """The day meant by "failed yesterday". It is only a hint, since people use it loosely."""
    needs_today: bool = False
    """The question has a date such as "3 days ago", and `with_today` has not resolved it."""
    symptoms: tuple[CauseKind, ...] = ()
    """The kinds of problem that the question suggests."""
    complaints: tuple[Complaint, ...] = ()
    """What must be checked before the answer can be `healthy`."""

    @field_validator("references")
    @classmethod
    def _check_references(cls, references: AlertReferences) -> AlertReferences:
        # A scope can come from a hand-over file or a client, and its values go into requests.
        check_references(references)
        return references

    @property
    def prose(self) -> str:
        """The question without its links and side remarks."""
        return _extract_prose(self.references)

    @property
    def is_about_data(self) -> bool:
        """Whether the question complains of something that only the tables can show."""
        return any(complaint not in RUN_COMPLAINTS for complaint in self.complaints)

    @property
    def is_only_about_runs(self) -> bool:
        """Whether the question has complaints, and the runs alone can answer them all."""
        return bool(self.complaints) and not self.is_about_data

    @property
    def is_about_contents(self) -> bool:
        """Whether the question complains of what a table holds."""
        return any(complaint in CONTENTS_COMPLAINTS for complaint in self.complaints)

    def with_today(self, today: date) -> Self:
        """Return the scope with its relative dates resolved. They are resolved only once."""
        if not self.needs_today:
            return self
        prose = replace_spoken_dates(self.prose, today)
        dates = find_dates(prose)
        failure_day = None
        if "failure" in self.symptoms and patterns.YESTERDAY.search(prose):
            failure_day = today - timedelta(days=1)
        return self._replace(
            dates=tuple(sorted(dates)),
            earliest_date=_find_earliest(self.earliest_date, *dates),
            failure_day=failure_day,
            needs_today=False,
        )

    def with_run(self, run_id: str | None) -> Self:
        """Return the scope with the incident's run. Its id also hints at a job's name and a day."""
        if not run_id or run_id == self.run:
            return self
        hints = parse_scope(run_id)
        references = replace(
            self.references,
            text=_join_text(run_id, self.references.text),
            text_without_links=_join_text(run_id, self.references.text_without_links),
            runs=_merge(hints.references.runs, self.references.runs),
        )
        return self._replace(
            references=references,
            run=run_id,
            opaque_ids=_merge(hints.opaque_ids, self.opaque_ids),
            words=_merge(hints.words, self.words),
            names=self.names if self.words else hints.names,
            terms=_merge(hints.terms, self.terms),
            dates=_merge(hints.dates, self.dates),
            earliest_date=_find_earliest(hints.earliest_date, self.earliest_date),
        )

    def with_projects(self, *projects: str) -> Self:
        """Return the scope with more projects to search."""
        merged = _merge(self.references.projects, projects)
        return self._replace(references=replace(self.references, projects=merged))

    def with_tables(self, *tables: str) -> Self:
        """Return the scope with more tables, so that their projects are searched for writers."""
        references = replace(
            self.references,
            text=self._extend_text(tables),
            tables=_merge(self.references.tables, tables),
        )
        return self._replace(references=references)

    def with_jobs(self, *jobs: RunReference) -> Self:
        """Return the scope with more cloud jobs to find, and with their projects and regions."""
        located = [job for job in jobs if job.location]
        locations = [job.location.lower() for job in jobs if job.location]
        references = replace(
            self.references,
            text=self._extend_text(job.id for job in jobs),
            projects=_merge(self.references.projects, [job.project for job in jobs if job.project]),
            regions=_merge(self.references.regions, filter(is_region, locations)),
            runs=_merge(self.references.runs, located),
        )
        return self._replace(references=references)

    def to_argument(self) -> dict[str, Any]:
        """Return the scope as the `about` argument of `list_runs` or `list_tables`."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def _extend_text(self, names: Iterable[str]) -> str:
        """Return the text with the names added. Sources keep the runs that the text names."""
        text = self.references.text
        return _join_text(text, *(name for name in names if name not in text))

    def _replace(self, **changes: object) -> Self:
        # Unlike `model_copy`, this rejects a misspelt field.
        return self.model_validate(dict(self) | changes)


def parse_scope(question: str) -> Scope:
    """Return what a question asks about. Links in it are parsed, and never fetched."""
    references = parse_alert_references(question)
    prose = _extract_prose(references)
    # Any day will do here: this only keeps words such as "Monday" from being read as names.
    plain_prose = replace_spoken_dates(prose, datetime.now(UTC).date())
    naming_prose = _PLACE.sub(" ", plain_prose)
    words = {
        *patterns.WORD.findall(patterns.SIDE_REMARK.sub("", references.text)),
        *(run.id for run in references.runs),
    }
    logical_day = patterns.LOGICAL_DAY.search(references.text)
    return Scope(
        references=references,
        run_ids=tuple(patterns.RUN_ID.findall(plain_prose)),
        opaque_ids=tuple(word for word in sorted(words) if patterns.is_opaque_id(word, prose)),
        words=tuple(sorted(words)),
        names=tuple(find_names(naming_prose)),
        terms=tuple(sorted(patterns.find_terms(naming_prose))),
        columns=tuple(_find_possible_columns(naming_prose)),
        dates=tuple(sorted(find_dates(prose))),
        earliest_date=min(find_dates(references.text), default=None),
        logical_day=logical_day[1] if logical_day else None,
        needs_today=plain_prose != prose or bool(patterns.YESTERDAY.search(prose)),
        complaints=tuple(find_complaints(prose)),
        symptoms=tuple(patterns.find_symptoms(question)),
    )


def build_contents_scope(tables: Sequence[str], day: date | None) -> Scope:
    """Return the scope that has the tables' values checked, on one day or else on the latest."""
    text = " ".join(tables)
    return Scope(
        references=AlertReferences(text=text, text_without_links=text),
        words=tuple(sorted(tables)),
        terms=tuple(sorted(patterns.find_terms(text))),
        dates=(day,) if day else (),
        earliest_date=day,
        complaints=("wrong_values",),
    )


def add_missing_scope(record: Any, *, text_field: str, scope_field: str) -> Any:
    """Return a record's fields with a scope. Release 0.2.0 and earlier stored only the text."""
    if not isinstance(record, dict) or scope_field in record:
        return record
    text = record.get(text_field)
    if not isinstance(text, str):
        return record
    return record | {scope_field: parse_scope(text)}


def _find_possible_columns(prose: str) -> list[str]:
    """Return the whole words that are no filler. `sales.amount` gives `amount`."""
    words = {word.rpartition(".")[2].lower() for word in patterns.WORD.findall(prose)}
    return sorted(word for word in words if patterns.find_terms(word))[:_MAX_COLUMNS]


def _extract_prose(references: AlertReferences) -> str:
    """Return the question without its links and side remarks."""
    return patterns.SIDE_REMARK.sub("", unquote(references.text_without_links))


def _merge(first: Iterable[T], second: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys([*first, *second]))


def _join_text(*parts: str) -> str:
    return " ".join(part for part in parts if part)


def _find_earliest(*days: date | None) -> date | None:
    return min((day for day in days if day), default=None)
