"""A forbidden, disabled, throttled, failing or slow source is a gap, and the others are read."""

import pytest
import requests

from tests.support.cloud_incidents import BATCH, BATCH_NAME, INCIDENTS, PROJECT, gap

pytestmark = pytest.mark.usefixtures("impatient")
HEAP_ERROR = (
    b"26/03/17 02:20:01 ERROR TaskSetManager: Task 4 in stage 3.0 failed 4 times; aborting job\n"
    b"org.apache.spark.SparkException: Job aborted due to stage failure: "
    b"Lost task 4.3 in stage 3.0 (TID 9) (10.0.0.3 executor 2): "
    b"java.lang.OutOfMemoryError: Java heap space\n"
)


def find_gap_texts(report, kind, subject=None):
    """Return the texts of the report's gaps of one kind, joined into one string."""
    return "\n".join(
        detail["text"]
        for detail in report["gap_details"]
        if detail["kind"] == kind and subject in (None, detail["subject"])
    )


@pytest.mark.parametrize(
    ("service", "role", "origin"),
    [
        ("datalineage", "roles/datalineage.viewer", True),
        ("bigquery", "roles/bigquery.metadataViewer", False),
        ("dataproc", "roles/dataproc.viewer", False),
    ],
)
@pytest.mark.parametrize("fault", ["deny", "disable"])
def test_a_refusal_names_its_role_or_api(incident, ask, fault, service, role, origin):
    getattr(incident(), fault)(service)
    report = ask()
    assert gap(
        report, role if fault == "deny" else f"gcloud services enable {service}.googleapis.com"
    )
    assert report["cause"] == "executor_oom"
    assert bool(report["origin"]) == origin


def test_without_lineage_job_history_is_used_with_a_note(incident, ask):
    incident().links.clear()
    report = ask()
    assert set(report["impact"]) == set(INCIDENTS["a01"]["impact"])
    assert "job history" in find_gap_texts(report, "note", "Dataplex lineage")


def test_without_logging_every_region_is_asked_and_the_driver_output_is_read(incident, ask):
    cloud = incident()
    cloud.deny("logging")
    output = cloud.batches[BATCH_NAME]["runtimeInfo"]["outputUri"]
    cloud.add_object(f"{output}.000000000", b"26/03/17 02:01:00 INFO SparkContext: Running Spark\n")
    cloud.add_object(f"{output}.000000001", HEAP_ERROR)
    report = ask()
    assert (report["run"], report["cause"]) == (BATCH, "executor_oom")
    assert report["evidence"][0]["where"] == f"{output}:3"
    assert gap(report, "Cloud Logging", "roles/logging.viewer")
    assert len(cloud.calls("logging")) == 1


def test_one_forbidden_project_does_not_hide_the_logs_of_another(incident, ask):
    cloud = incident()
    report = ask(projects=(PROJECT, "acme-secret"))
    assert report["cause"] == "executor_oom"
    assert "Cloud Logging" in find_gap_texts(report, "forbidden", "acme-secret")
    assert len(cloud.calls("logging")) <= 10


@pytest.mark.parametrize("service", ["logging", "bigquery", "dataproc", "datalineage"])
@pytest.mark.parametrize("fault", ["throttle", "fail"])
def test_a_temporary_failure_is_retried(incident, ask, fault, service):
    getattr(incident(), fault)(service, times=2)
    report = ask()
    assert (report["cause"], report["origin"]["change"], report["gaps"]) == (
        "executor_oom",
        "volume_spike",
        [],
    )


@pytest.mark.parametrize(
    ("fault", "expected"), [("throttle", "rate limit"), ("fail", "kept failing")]
)
def test_retries_are_few(incident, ask, fault, expected):
    cloud = incident()
    getattr(cloud, fault)("logging")
    assert gap(ask(), "Cloud Logging", expected)
    assert len(cloud.calls("logging")) <= 10


@pytest.mark.parametrize("trickle", [False, True])
def test_a_stalled_source_is_waited_for_once(incident, ask, trickle):
    cloud = incident()
    cloud.stall("datalineage", trickle=trickle)
    report = ask()
    assert (report["cause"], len(report["impact"])) == ("executor_oom", 3)
    assert " 2 s" in find_gap_texts(report, "timed_out", "Dataplex lineage")
    assert not any("gold" in str(request.body) for request in cloud.calls("datalineage"))


def test_a_stalled_source_leaves_the_others_their_share_of_a_time_limit(incident, ask, monkeypatch):
    monkeypatch.setattr("tools.sources.connect.REQUEST_TIMEOUT_SECONDS", 600)
    cloud = incident()
    cloud.stall("bigquery", path="/jobs")
    cloud.stall("bigquery", path="/queries")
    report = ask("orders", "--timeout", 20)
    assert report["cause"] == "executor_oom"
    assert find_gap_texts(report, "timed_out", "BigQuery job history")


def test_health_is_not_claimed_while_a_source_is_unreadable(incident, ask):
    cloud = incident("a03")
    cloud.deny("logging")
    cloud.deny("bigquery", path="/queries")
    for job in list(cloud.jobs):
        if "errorResult" in cloud.jobs[job]["status"]:
            del cloud.jobs[job]
    assert ask("")["status"] == "inconclusive"


def test_hidden_jobs_name_their_role(incident, ask):
    incident().redact_jobs = True
    assert gap(ask(), "hidden", "roles/bigquery.resourceViewer")


@pytest.mark.parametrize(
    ("token", "expected"),
    [
        (None, "gcloud auth application-default login"),
        ("stale-token", "CLOUDSDK_AUTH_ACCESS_TOKEN"),
    ],
)
def test_without_credentials_it_says_how_to_get_them(incident, cli, token, expected):
    incident()
    result = cli("diagnose", "--project", PROJECT, env={"CLOUDSDK_AUTH_ACCESS_TOKEN": token})
    assert result.code == 1
    assert result.err.count(expected) == 1
    assert "stale-token" not in result.err


def test_application_default_credentials_are_used(incident, cli, tmp_path):
    cloud = incident()
    account = f"oncall@{PROJECT}.iam.gserviceaccount.com"
    key = str(cloud.key_file(tmp_path / "key.json", account))
    env = {"CLOUDSDK_AUTH_ACCESS_TOKEN": None, "GOOGLE_APPLICATION_CREDENTIALS": key}
    assert cli("diagnose", "--project", PROJECT, "--json", env=env).json["cause"] == "executor_oom"
    assert {request.principal for request in cloud.requests if request.service != "oauth"} == {
        account
    }
    assert len(cloud.calls("oauth")) == 1


def test_a_record_that_is_not_understood_does_not_hide_the_others(incident, ask):
    cloud = incident()
    job = next(job for job in cloud.jobs.values() if "load" in job["configuration"])
    job["configuration"]["load"]["destinationTable"] = {"tableId": "alone"}
    report = ask()
    assert report["cause"] == "executor_oom"
    assert " 1 object" in find_gap_texts(report, "not_understood")


@pytest.mark.parametrize("reply", [[], {"batches": "none"}, {"batches": [1]}])
def test_a_page_of_the_wrong_shape_is_a_gap(incident, ask, monkeypatch, reply):
    incident()
    parse = requests.Response.json

    def parse_or_replace(response):
        return reply if "/batches?" in response.url else parse(response)

    monkeypatch.setattr(requests.Response, "json", parse_or_replace)
    assert "not understood" in find_gap_texts(ask(), "not_understood")
