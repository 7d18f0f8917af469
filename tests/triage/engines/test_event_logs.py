"""Spark event logs, given with `--from`."""

import gzip
import json
import random
from datetime import timedelta

import pytest

from tests.support.estates import CASES
from tests.support.spark_events import MB, OUT_OF_MEMORY, START, EventLog, Task
from tools.records import Run, SparkMetrics
from tools.sources.exports.files import ExportFile
from tools.sources.spark.event_logs import read_event_logs

LABELS = [json.loads(line) for line in (CASES / "engines/cases.jsonl").read_text().splitlines()]
EVEN = [Task()] * 20
HOT = [*EVEN, Task(600, read=9000 * MB)]


@pytest.fixture
def diagnose(cli, tmp_path):
    def run(evidence, *question):
        path = evidence.save(tmp_path / "events") if isinstance(evidence, EventLog) else evidence
        return cli("diagnose", *question, "--from", path, "--json").json

    return run


def is_unremarkable(report):
    """Return whether the only doubt is the driver's outcome, which no event log records."""
    results = {check["name"]: check["result"] for check in report["checked"]}
    return (results["engine"], results.get("driver_outcome"), report["gaps"]) == (
        "passed",
        "skipped",
        [],
    )


def read(path, kind):
    records = read_event_logs([ExportFile(path, path.name)])
    return [record for record in records if isinstance(record, kind)]


@pytest.mark.parametrize("label", LABELS, ids=lambda label: label["id"])
def test_the_recorded_cases(diagnose, label):
    report = diagnose(CASES / "engines" / label["file"], label.get("question", ""))
    assert report["status"] == label["status"]
    assert report["cause"] in label.get("accept", [None])
    assert all(name in report["summary"] for name in label.get("names", []))
    assert any(label.get("key", "") in evidence["quote"] for evidence in report["evidence"])


@pytest.mark.parametrize(
    ("tasks", "cause", "words"),
    [
        (HOT, "data_skew", "longest task of stage 0 took 10 min against a median of 10.0 s"),
        ([Task(90, spilled=80 * MB)] * 20, "spill", "stage 0 spilled 1.6 GB"),
        ([Task(90, gc_share=0.5)] * 20, "slow_run", "garbage collection (GC) took 50%"),
        ([*EVEN, Task(900)], "slow_run", "no sign of uneven data"),
    ],
)
def test_each_bottleneck_is_named_with_its_stage(diagnose, tasks, cause, words):
    report = diagnose(EventLog().stage(tasks).end())
    assert (report["kind"], report["cause"], report["proposals"]) == ("delay", cause, [])
    assert words in report["summary"]


@pytest.mark.parametrize(
    "log",
    [
        EventLog().stage([Task(25), *[Task(1)] * 19]),
        EventLog().stage([Task(60, read=900 * MB, spilled=5 * MB)] * 20),
        EventLog().stage([Task(8, read=900 * MB), *[Task(1)] * 19]).stage([Task(900)] * 20),
        EventLog().stage([Task(12, read=128 * MB), Task(1, read=MB)], is_scan=True),
        EventLog().stage(EVEN).remove_executors(3, "Executor killed by driver."),
        EventLog().stage(EVEN).end_job("Job 3 cancelled: Adaptive query execution has replanned"),
    ],
    ids=["warm-up", "little spill", "cheap skew", "two files", "scaled down", "replanned"],
)
def test_ordinary_unevenness_is_no_alarm(diagnose, log):
    assert is_unremarkable(diagnose(log.end()))


def test_a_stage_of_one_task_is_named_only_in_answer_to_a_complaint(diagnose):
    log = EventLog().stage(EVEN).stage([Task(600)]).end()
    assert is_unremarkable(diagnose(log))
    assert "stage 1 ran as a single task" in diagnose(log, "why is sessionize slow?")["summary"]


@pytest.mark.parametrize("name", ["sessionize", "{batch}"])
def test_an_event_log_explains_the_exported_batch_that_ran_it(diagnose, tmp_path, name):
    batches = []
    for days_ago in range(5, -1, -1):
        start = START - timedelta(days=days_ago)
        end = start + timedelta(seconds=60 if days_ago else 650)
        batch = f"projects/acme/locations/us-central1/batches/sessionize-{start:%Y%m%d}"
        times = {"createTime": str(start), "stateTime": str(end)}
        batches.append({"name": batch, "state": "SUCCEEDED"} | times)
    EventLog(name.format(batch=batch)).stage(HOT).end().save(tmp_path / "export")
    (tmp_path / "export/batches.json").write_text(json.dumps(batches))
    report = diagnose(tmp_path / "export")
    assert (report["cause"], report["run"]) == ("data_skew", "sessionize-20260317")


def test_lost_executors_get_the_cause_of_their_loss(diagnose):
    log = EventLog().stage([*EVEN, *[Task(ending="ExecutorLostFailure")] * 4])
    log.remove_executors(2, "Container marked as failed. Container released on a *lost* node.")
    report = diagnose(log.end())
    assert report["cause"] == "preemption"
    assert "lost 2 of its 4 executors" in report["summary"]


def test_a_stage_that_waits_for_its_last_task_is_skewed_by_what_is_left_to_read(diagnose):
    log = EventLog().stage(EVEN, is_scan=True, writes=9000 * MB)
    log.stage([*EVEN, Task(1800, ending=None)]).remove_executors(1, "Executor killed by driver.")
    report = diagnose(log, "is sessionize stuck?")
    assert report["cause"] == "data_skew"
    assert "still running after 30 min" in report["summary"]
    assert "hold 8.0 GB of its 9.0 GB" in report["summary"]


@pytest.mark.parametrize(("shuffled", "cause"), [(9000, "data_skew"), (1050, "executor_oom")])
def test_a_task_that_dies_is_blamed_on_skew_only_if_its_share_was_large(diagnose, shuffled, cause):
    log = EventLog().stage(EVEN, is_scan=True, writes=shuffled * MB)
    log.stage([*EVEN, Task(ending="ExecutorLostFailure")], failure=OUT_OF_MEMORY)
    report = diagnose(log.end())
    assert (report["kind"], report["cause"]) == ("failure", cause)
    assert OUT_OF_MEMORY in report["error"]["message"]


def test_a_lost_shuffle_file_is_not_a_missing_input(diagnose):
    failure = "FetchFailedException: java.nio.file.NoSuchFileException: /tmp/shuffle_5_8_0.index"
    log = EventLog().stage(EVEN, failure=failure)
    log.events.pop()
    report = diagnose(log.end_job("Job 0 cancelled because SparkContext was shut down").end())
    assert (report["kind"], report["cause"]) == ("failure", None)


def test_a_slow_task_is_followed_into_the_application_that_its_log_names(diagnose, tmp_path):
    tasks = []
    for days_ago in range(6):
        start = START - timedelta(days=days_ago)
        end = start + timedelta(seconds=40 if days_ago else 620)
        run = {"dag_id": "clicks", "task_id": "submit", "dag_run_id": f"scheduled__{start:%F}"}
        tasks.append(run | {"state": "success", "start_date": str(start), "end_date": str(end)})
    folder = tmp_path / "export"
    log = EventLog().stage(HOT).end()
    log.save(folder)
    (folder / "tasks.json").write_text(json.dumps({"task_instances": tasks}))
    task_log = folder / "dag_id=clicks/run_id=scheduled__2026-03-17/task_id=submit/attempt=1.log"
    task_log.parent.mkdir(parents=True)
    task_log.write_text(f"[2026-03-17T02:00:05.000+0000] INFO - Submitted application {log.app}\n")
    report = diagnose(folder, "why was clicks slow?")
    assert (report["cause"], report["run"]) == ("data_skew", log.app)
    assert all(words in report["summary"] for words in ("submit", "usually 40 s", "stage 0"))


def test_the_parts_of_a_rolling_log_are_read_in_order_and_a_missing_one_is_a_gap(
    diagnose, tmp_path
):
    lines = EventLog().stage(EVEN).end().text.splitlines(keepends=True)
    folder = tmp_path / "eventlog_v2_application_1773_0007"
    folder.mkdir()
    for number, start in enumerate(range(0, len(lines), 5), start=1):
        part = "".join(lines[start : start + 5]).encode()
        (folder / f"events_{number}_application_1773_0007.gz").write_bytes(gzip.compress(part))
    assert is_unremarkable(diagnose(folder))
    (folder / "events_4_application_1773_0007.gz").unlink()
    report = diagnose(folder)
    assert report["status"] == "inconclusive"
    assert "lacks 1 part" in " ".join(report["gaps"])


def test_a_log_that_is_cut_anywhere_is_never_a_success(tmp_path):
    text = EventLog().stage(HOT).end().text.encode()
    chance = random.Random(0)
    path = tmp_path / "app.inprogress"
    for data in (text, gzip.compress(text)):
        for _ in range(20):
            path.write_bytes(data[: chance.randrange(len(data) - 60)])
            assert [run.state for run in read(path, Run)] == ["running"]


def test_a_field_of_the_wrong_kind_never_crashes_the_reader(tmp_path):
    chance = random.Random(0)
    for _ in range(150):
        log = EventLog().stage(HOT[-3:], failure=OUT_OF_MEMORY).end()
        parent = chance.choice(log.events)
        key = chance.choice(list(parent))
        while isinstance(parent[key], dict) and parent[key] and chance.random() < 0.8:
            parent = parent[key]
            key = chance.choice(list(parent))
        parent[key] = chance.choice([None, "text", -1, 10**30, 1e400, [], {"a": 1}, [[1]]])
        assert len(read(log.save(tmp_path), SparkMetrics)) == 1


def test_a_large_application_keeps_exact_extremes_and_its_longest_stages(tmp_path):
    log = EventLog().stage([Task(seconds) for seconds in range(1, 9001)])
    for _ in range(100):
        log.stage([Task(1)])
    [metrics] = read(log.end().save(tmp_path), SparkMetrics)
    times = metrics.stages[0].task_ms
    assert (times.minimum, times.maximum) == (1000, 9_000_000)
    assert times.median == pytest.approx(4_500_000, rel=0.01)
    assert (len(metrics.stages), metrics.stage_ms) == (12, 9_100_000)


def test_only_tuning_settings_are_kept(tmp_path):
    settings = {"spark.executor.memory": "2g", "spark.hadoop.fs.s3a.secret.key": "made-up"}
    [metrics] = read(EventLog(settings=settings).end().save(tmp_path), SparkMetrics)
    assert metrics.settings == {"spark.executor.memory": "2g"}


@pytest.mark.parametrize(
    ("name", "opening"),
    [
        ("driver.log", "YarnClientImpl: Submitted application application_1773_0007"),
        ("driver.log", "SparkContext: Running Spark version 3.5.1"),
        ("sessionize.log", "SparkContext: Submitted application: sessionize"),
    ],
)
@pytest.mark.parametrize(
    ("error", "status"),
    [
        ("", "healthy"),
        ('Traceback (most recent call last):\n  File "job.py", line 9\nKeyError: 7\n', "diagnosed"),
    ],
)
def test_the_drivers_log_says_how_the_application_ended(
    diagnose, tmp_path, name, opening, error, status
):
    folder = EventLog().stage(EVEN).end().save(tmp_path / "export").parent
    (folder / name).write_text(
        f"26/03/17 02:00:00 INFO {opening}\n"
        f"26/03/17 02:00:10 INFO DAGScheduler: Job 0 finished: save at job.py:9\n{error}"
        "26/03/17 02:00:10 INFO SparkContext: Successfully stopped SparkContext\n"
    )
    assert diagnose(folder)["status"] == status


@pytest.mark.parametrize(("hour", "status"), [(2, "healthy"), (1, "inconclusive")])
def test_only_a_task_that_outlasted_the_application_speaks_for_it(diagnose, tmp_path, hour, status):
    folder = EventLog().stage(EVEN).end().save(tmp_path / "export").parent
    start = START.replace(hour=hour)
    task = {"dag_id": "clicks", "task_id": "submit", "dag_run_id": "manual", "state": "success"}
    task |= {"start_date": str(start), "end_date": str(start + timedelta(seconds=30))}
    (folder / "tasks.json").write_text(json.dumps({"task_instances": [task]}))
    assert diagnose(folder)["status"] == status


def end_after_failed_stage():
    log = EventLog().stage(EVEN, failure="java.lang.RuntimeException: bad row")
    log.events.pop()
    return log.end()


@pytest.mark.parametrize(
    ("log", "operator", "question", "is_healthy"),
    [
        (EventLog().stage(EVEN, failure=OUT_OF_MEMORY).end(), "Bash", "is clicks ok?", False),
        (EventLog().stage(EVEN).end(), "Bash", "is clicks ok?", True),
        (end_after_failed_stage(), "Bash", "", False),
        (EventLog().stage(EVEN).end(), "ExternalTaskSensor", "", False),
    ],
    ids=["failed", "good", "failed stage", "sensor"],
)
def test_a_green_task_does_not_hide_its_application(
    diagnose, tmp_path, log, operator, question, is_healthy
):
    folder = log.save(tmp_path / "export").parent
    task = {"dag_id": "clicks", "task_id": "submit", "dag_run_id": "manual", "state": "success"}
    task |= {"start_date": str(START), "end_date": str(START + timedelta(seconds=30))}
    (folder / "tasks.json").write_text(json.dumps([task | {"operator": operator}]))
    report = diagnose(folder, question)
    assert (report["status"] == "healthy") == is_healthy
    assert is_healthy or "sessionize" in report["summary"]
