"""Checks the user's access to each Google API, and gives the commands that fix what fails."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from tools.sources.base import SourceError
from tools.sources.cloud import services
from tools.sources.cloud.client import GoogleClient
from tools.sources.cloud.errors import ApiDisabledError, PermissionDeniedError
from tools.sources.cloud.identity import LOGIN_COMMAND, TOKEN_VARIABLE, RejectedError, SetupError
from tools.sources.cloud.model_filters import ModelFilters
from tools.sources.cloud.permissions import list_missing_permissions
from tools.sources.cloud.probes import Probe, list_probes
from tools.sources.cloud.services import GoogleService
from tools.sources.diagnostics import DoctorResult
from tools.sources.model_filters import ModelFilterSettings
from tools.sources.remote import run_concurrently

_LOGIN_COMMANDS = (
    LOGIN_COMMAND,
    f"{LOGIN_COMMAND} --no-launch-browser"
    "  # on a bastion: open its link on any machine, and paste the code back",
)
# No cheap read shows that these permissions are missing. Each maps to the role that grants it and
# to what it lets a diagnosis read.
_UNPROBED_PERMISSIONS = {
    "bigquery.jobs.listAll": ("roles/bigquery.resourceViewer", "other people's BigQuery jobs"),
    "bigquery.tables.getData": ("roles/bigquery.dataViewer", "partition volumes"),
    "storage.objects.list": ("roles/storage.objectViewer", "landed files and driver output"),
    "monitoring.timeSeries.list": (
        "roles/monitoring.viewer",
        "Composer's heartbeat and slots, which are optional,",
    ),
    "servicehealth.events.list": (
        "roles/servicehealth.viewer",
        "Google's own outages, which are optional,",
    ),
    "dataplex.datascans.getData": (
        "roles/dataplex.dataScanDataViewer",
        "the results of quality scans, which are optional,",
    ),
}
# A diagnosis has less detail without these services, but it still works.
_OPTIONAL_SERVICES = (services.LINEAGE, services.GLOSSARY)
_SAMPLE_TEXT = "The orders job failed."


class _RejectedCredentialsResult(DoctorResult):
    """A check that failed because Google did not accept the credentials."""


def check_google_cloud(cloud: GoogleClient) -> list[DoctorResult]:
    """Check the credentials, impersonation, and each service in each configured project."""
    try:
        principal = cloud.identity.principal
    except SourceError as error:
        problem, _ = _split_problem_and_fixes(error)
        return [DoctorResult("Credentials", passed=False, text=problem, mend=_LOGIN_COMMANDS)]

    member = _format_iam_member(principal)
    project_results = _check_projects(cloud, member)
    rejections = [
        result for result in project_results if isinstance(result, _RejectedCredentialsResult)
    ]
    if rejections:
        fixes = (f"unset {TOKEN_VARIABLE}", *_LOGIN_COMMANDS)
        return [DoctorResult("Credentials", passed=False, text=rejections[0].text, mend=fixes)]

    results = [DoctorResult("Credentials", passed=True, text=_describe_credentials(principal))]
    if cloud.settings.impersonate:
        results.append(_check_impersonation(cloud, cloud.settings.impersonate, member))
    return results + project_results


def check_model_filters(settings: ModelFilterSettings) -> Iterator[DoctorResult]:
    """Send a sample text through each configured model filter."""
    model_filters = ModelFilters(settings)
    check = partial(_check_model_filter, cloud=model_filters.cloud)
    if settings.dlp:
        yield check(services.DLP, settings.dlp, model_filters.deidentify)
    if settings.model_armor:
        yield check(services.MODEL_ARMOR, settings.model_armor, model_filters.list_armor_findings)


def _check_model_filter(
    service: GoogleService,
    resource: str,
    apply_filter: Callable[[str], object],
    *,
    cloud: GoogleClient,
) -> DoctorResult:
    try:
        apply_filter(_SAMPLE_TEXT)
    except SourceError as error:
        problem, fixes = _split_problem_and_fixes(error)
        if isinstance(error, PermissionDeniedError):
            # The resource starts with projects/PROJECT.
            project = resource.split("/")[1]
            member = _format_iam_member(cloud.identity.principal)
            fixes += [_build_grant_command(project, member, role) for role in error.roles]
        return DoctorResult(service.title, passed=False, text=problem, mend=tuple(fixes))
    return DoctorResult(
        service.title, passed=True, text=f"{resource} filters the text that is sent to a model"
    )


def _check_impersonation(cloud: GoogleClient, account: str, member: str) -> DoctorResult:
    try:
        cloud.action_client.get_access_token()
    except SourceError as error:
        problem, fixes = _split_problem_and_fixes(error)
        fixes.append(
            f"gcloud iam service-accounts add-iam-policy-binding {account} "
            f"--member={member} --role={services.IAM_CREDENTIALS.role}"
        )
        return DoctorResult("Impersonation", passed=False, text=problem, mend=tuple(fixes))
    return DoctorResult("Impersonation", passed=True, text=f"fixes run as {account}")


def _check_projects(cloud: GoogleClient, member: str) -> list[DoctorResult]:
    """Run every check of every configured project concurrently."""
    checks: list[Callable[[], list[DoctorResult]]] = []
    for project in cloud.settings.projects:
        checker = _ProjectChecker(cloud, project, member)
        checks += [partial(checker.check_service, probe) for probe in list_probes(cloud, project)]
        checks.append(checker.check_roles)
    return [part for part in run_concurrently(*checks) if isinstance(part, DoctorResult)]


@dataclass(frozen=True)
class _ProjectChecker:
    """Checks one IAM member's access to one project."""

    cloud: GoogleClient
    project: str
    member: str

    def check_service(self, probe: Probe) -> list[DoctorResult]:
        """Send the probe's request, and return one result."""
        subject = f"{probe.name} in {self.project}"
        try:
            self.cloud.call(probe.service, self.project, key=(probe.name,), request=probe.request)
        except RejectedError as error:
            return [_RejectedCredentialsResult(subject, passed=False, text=error.problem)]
        except SourceError as error:
            problem, fixes = _split_problem_and_fixes(error)
            if isinstance(error, PermissionDeniedError) and error.roles:
                # Any further role is granted on a dataset or a view, and not on the project.
                fixes.append(_build_grant_command(self.project, self.member, error.roles[0]))
            passed = None if _is_only_a_warning(probe.service, error) else False
            return [DoctorResult(subject, passed=passed, text=problem, mend=tuple(fixes))]
        return [DoctorResult(subject, passed=True, text="readable")]

    def check_roles(self) -> list[DoctorResult]:
        """Return a warning for each missing permission that no probe tests."""
        subject = f"Roles in {self.project}"
        permissions = list(_UNPROBED_PERMISSIONS)
        try:
            missing = list_missing_permissions(self.cloud, self.project, permissions)
        except SourceError as error:
            text = f"The roles could not be listed. {error}"
            return [DoctorResult(subject, passed=None, text=text)]
        if not missing:
            text = "job history, partitions, files, Monitoring, outages and scans are allowed"
            return [DoctorResult(subject, passed=True, text=text)]

        warnings = []
        for permission in missing:
            role, evidence = _UNPROBED_PERMISSIONS[permission]
            text = f"Without {role} on the project or the resource, {evidence} cannot be read."
            grant = _build_grant_command(self.project, self.member, role)
            warnings.append(DoctorResult(subject, passed=None, text=text, mend=(grant,)))
        return warnings


def _is_only_a_warning(service: GoogleService, error: SourceError) -> bool:
    if service in _OPTIONAL_SERVICES:
        return True
    # A project may simply not use Dataproc.
    is_unused = isinstance(error, ApiDisabledError) and not error.could_hide_problem
    return service is services.DATAPROC and is_unused


def _describe_credentials(principal: str | None) -> str:
    origin = TOKEN_VARIABLE if os.environ.get(TOKEN_VARIABLE) else "Application Default Credentials"
    return f"{principal}, from {origin}" if principal else origin


def _format_iam_member(principal: str | None) -> str:
    if not principal:
        return "user:YOUR_EMAIL"
    if principal.endswith("gserviceaccount.com"):
        return f"serviceAccount:{principal}"
    return f"user:{principal}"


def _build_grant_command(project: str, member: str, role: str) -> str:
    return (
        f"gcloud projects add-iam-policy-binding {project} "
        f"--member={member} --role={role} --condition=None"
    )


def _split_problem_and_fixes(error: SourceError) -> tuple[str, list[str]]:
    """Return what is wrong, and the commands that the error suggests."""
    if isinstance(error, SetupError) and error.command:
        return error.problem, [error.command]
    return str(error), []
