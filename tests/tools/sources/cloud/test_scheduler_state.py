"""Composer's scheduler through its metrics and logs, and Google's own outages."""

import pytest

from tests.support.cloud_incidents import PROJECT, ago, ending, entry, gap, stamp

ENVIRONMENT = {"environment_name": "acme-composer", "location": "us-central1"}
AT_LIMIT = (
    "Not executing <TaskInstance: orders.load scheduled__2 [scheduled]> since the number of tasks "
    "running or queued from DAG orders is >= to the DAG's max_active_tasks limit of 4"
)
RESET = "Task failed with exception\nConnectionResetError: [Errno 104] Connection reset by peer"


def add_metric(cloud, name, value_at, **labels):
    """`value_at` gives the value so many minutes ago, or None where there is no point."""
    values = {minutes: value_at(minutes) for minutes in range(2, 120, 2)}
    points = [
        {"interval": {"endTime": stamp(ago(minutes=minutes))}, "value": {"int64Value": str(value)}}
        for minutes, value in values.items()
        if value is not None
    ]
    resource = {"type": "cloud_composer_environment"}
    cloud.time_series.append(
        {
            "metric": {"type": f"composer.googleapis.com/environment/{name}", "labels": labels},
            "resource": resource | {"labels": ENVIRONMENT | {"project_id": PROJECT}},
            "points": points,
        }
    )


def log(cloud, text, time, name="airflow-scheduler", **fields):
    cloud.add(entry(name, "cloud_composer_environment", text, time, ENVIRONMENT, **fields))


@pytest.fixture
def composer(cloud):
    cloud.add(ending("orders", "load", "success", ago(hours=1)))
    return cloud


@pytest.mark.parametrize("silence", [0, None])
def test_a_scheduler_without_heartbeats_is_down(composer, ask, silence):
    add_metric(composer, "scheduler_heartbeat_count", lambda age: 24 if age > 40 else silence)
    report = ask("is everything ok?")
    assert (report["status"], report["cause"]) == ("diagnosed", "scheduler_down")


def test_late_points_and_a_brief_limit_are_no_problem(composer, ask):
    add_metric(composer, "scheduler_heartbeat_count", lambda age: 24 if age > 4 else None)
    add_metric(composer, "pool/open_slots", lambda age: 0 if age < 6 else 3, pool_name="spark")
    log(composer, AT_LIMIT, ago(seconds=30))
    report = ask("is anything waiting?")
    assert report["status"] == "healthy"
    assert {"name": "scheduler", "result": "passed"}.items() <= report["checked"][1].items()


@pytest.mark.parametrize(
    ("metric", "value", "labels", "words"),
    [
        ("pool/open_slots", 0, {"pool_name": "spark"}, "spark"),
        ("executor/open_slots", 0, {}, "parallelism"),
        ("task_queue_length", 40, {}, "worker"),
    ],
)
def test_a_lasting_limit_explains_a_wait(composer, ask, metric, value, labels, words):
    add_metric(composer, metric, lambda age: value, **labels)
    report = ask("why has orders not started?")
    assert report["cause"] == "no_capacity"
    assert words in report["summary"]


def test_a_task_that_the_scheduler_keeps_holding_is_found_unasked(composer, ask):
    log(composer, AT_LIMIT, ago(minutes=11))
    log(composer, AT_LIMIT, ago(seconds=30))
    report = ask("is everything ok?")
    assert report["cause"] == "no_capacity"
    assert "orders.load" in report["summary"]


def test_a_hold_that_has_ended_is_no_problem_though_the_search_reaches_it(composer, ask):
    log(composer, AT_LIMIT, ago(minutes=11))
    log(composer, AT_LIMIT, ago(seconds=121))
    assert ask("is everything ok?")["status"] == "healthy"


def test_without_the_monitoring_role_the_report_says_so(composer, ask):
    composer.deny("monitoring")
    assert gap(ask("is everything ok?"), "scheduler was not checked", "roles/monitoring.viewer")


def fail_with_event(cloud, product="Cloud Composer", place="us-central1", **changes):
    labels = {"workflow": "orders", "task-id": "load", "run-id": "scheduled__1", "try-number": "1"}
    log(cloud, RESET, ago(minutes=30, seconds=10), "airflow-worker", labels=labels)
    cloud.add(ending("orders", "load", "failed", ago(minutes=30)))
    impact = {"product": {"productName": product}, "location": {"locationName": place}}
    event = {
        "name": f"projects/{PROJECT}/locations/global/events/E1",
        "title": "Elevated errors",
        "category": "INCIDENT",
        "state": "ACTIVE",
        "relevance": "IMPACTED",
        "eventImpacts": [impact],
        "startTime": stamp(ago(hours=3)),
        "updateTime": stamp(ago(hours=2)),
    }
    cloud.health_events.append(event | changes)


@pytest.mark.parametrize("place", ["us-central1", "us-central1-b", "global"])
def test_an_open_outage_is_cited_for_a_failure(cloud, ask, place):
    fail_with_event(cloud, place=place)
    report = ask()
    assert report["cause"] == "transient_service"
    assert any("Elevated errors" in item["quote"] for item in report["evidence"])
    assert any("hold any rerun" in advice for advice in report["advice"])


@pytest.mark.parametrize(
    "changes",
    [
        {"product": "Cloud Spanner"},
        {"place": "europe-west1"},
        {"relevance": "NOT_IMPACTED"},
        {"state": "CLOSED", "endTime": stamp(ago(hours=2)), "updateTime": stamp(ago(minutes=1))},
        {"startTime": stamp(ago(minutes=-60))},
    ],
)
def test_an_outage_elsewhere_or_at_another_time_is_not(cloud, ask, changes):
    fail_with_event(cloud, **changes)
    assert "Elevated errors" not in str(ask())
    assert cloud.calls("servicehealth")


def test_service_health_is_not_asked_about_a_healthy_pipeline(composer, ask):
    assert ask("is everything ok?")["status"] == "healthy"
    assert not composer.calls("servicehealth")
