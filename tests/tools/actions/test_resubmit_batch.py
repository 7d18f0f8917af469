"""Tests the command that resubmits a failed Dataproc Serverless batch."""

import json
import shlex

import pytest

from tests.support.estates import RECORDED

HEAP_ERROR = (
    "Lost task 1.3 in stage 2.0 (TID 9) (10.0.0.2 executor 1): "
    "java.lang.OutOfMemoryError: Java heap space"
)


@pytest.fixture
def resubmit(cli, tmp_path):
    """Return a function that diagnoses a changed copy of the recorded batch."""

    def diagnose(error=HEAP_ERROR, properties=None, **fields):
        """Return the report. A field that is given as None is removed from the batch."""
        batch = json.loads((RECORDED / "batches.json").read_text())[0]
        batch["stateMessage"] = error
        for name, value in (properties or {}).items():
            batch["runtimeConfig"]["properties"][f"spark:{name}"] = value
        batch = {key: value for key, value in (batch | fields).items() if value is not None}
        (tmp_path / "batch.json").write_text(json.dumps(batch))
        # The empty partition is what makes a resubmission safe.
        partitions = RECORDED / "partitions" / "silver.json"
        return cli("diagnose", "--from", tmp_path, "--from", partitions, "--json").json

    return diagnose


def read_flags(report):
    """Return the value of each gcloud flag in the proposed command."""
    argv = report["proposals"][0]["argv"]
    flags = {}
    for argument in argv[: argv.index("--async")]:
        if argument.startswith("--"):
            name, _, value = argument.partition("=")
            flags[name] = value
    return flags


def test_everything_but_the_memory_is_kept(resubmit, cli):
    """The command repeats the failed batch, and has a shape that the policy accepts."""
    report = resubmit()
    argv = report["proposals"][0]["argv"]
    assert argv[:6] == [
        "gcloud",
        "dataproc",
        "batches",
        "submit",
        "pyspark",
        "gs://acme-prod-code/jobs/orders_enrich.py",
    ]
    assert read_flags(report) | {"--batch": "", "--request-id": ""} == {
        "--project": "acme-prod",
        "--region": "us-central1",
        "--batch": "",
        "--request-id": "",
        "--py-files": "gs://acme-prod-code/libs/acme_etl-3.8.1.zip",
        "--version": "2.2",
        "--service-account": "spark-etl@acme-prod.iam.gserviceaccount.com",
        "--subnet": "projects/acme-prod/regions/us-central1/subnetworks/etl",
        "--ttl": "14400s",
        "--properties": (
            "spark.dataproc.lineage.enabled=true,spark.dataproc.scaling.version=2,"
            "spark.driver.cores=4,spark.driver.memory=8g,"
            "spark.dynamicAllocation.executorAllocationRatio=0.3,"
            "spark.dynamicAllocation.maxExecutors=16,spark.executor.cores=4,"
            "spark.executor.instances=8,spark.executor.memory=16g,spark.sql.shuffle.partitions=400"
        ),
        "--labels": (
            "airflow-dag-id=orders-daily,airflow-task-id=orders-enrich,"
            "pipeline=orders,team=data-eng"
        ),
    }
    verdicts = cli("policy", "check", "--command", shlex.join(argv), "--json").json
    assert verdicts[0]["verdict"] == "ask"


def test_the_batch_id_follows_the_failed_run_and_the_request_id_follows_the_fix(resubmit):
    """Two people must start one batch, even if they choose different sizes."""
    first = read_flags(resubmit())
    same_fix = read_flags(resubmit())
    other_fix = read_flags(resubmit(properties={"spark.executor.memory": "6g"}))
    assert first == same_fix
    assert first["--batch"] == other_fix["--batch"] != "orders-enrich-20260317-97a599"
    assert first["--request-id"] != other_fix["--request-id"]


def test_the_batch_id_stays_within_the_length_limit(resubmit):
    report = resubmit(name="projects/p-1234/locations/us-east1/batches/" + "a" * 63)
    assert len(read_flags(report)["--batch"]) <= 63


@pytest.mark.parametrize(
    ("properties", "changes"),
    [
        ({"spark.executor.memory": "9600m"}, ["spark.executor.memory: 9600m → 18g"]),
        ({"spark.executor.memory": "12G"}, ["spark.executor.memory: 12G → 20g"]),
        (
            {"spark.executor.memory": "16g", "spark.executor.cores": "8"},
            ["spark.executor.memory: 16g → 32g"],
        ),
        (
            {"spark.executor.memory": "20g", "spark.dataproc.executor.compute.tier": "premium"},
            ["spark.executor.memory: 20g → 40g"],
        ),
        (
            {"spark.executor.memory": "12g", "spark.executor.memoryOverhead": "10g"},
            ["spark.executor.memory: 12g → 19g"],
        ),
        (
            {"spark.executor.memory": "12g", "spark.memory.offHeap.size": str(2 * 1024**3)},
            ["spark.executor.memory: 12g → 19g"],
        ),
        (
            {"spark.executor.memory": f"{12 * 1024**3}b"},
            [f"spark.executor.memory: {12 * 1024**3}b → 20g"],
        ),
        (
            {"spark.executor.memory": "20g"},
            ["spark.sql.shuffle.partitions: 400 → 800", "spark.task.cpus: default → 2"],
        ),
    ],
)
def test_memory_grows_within_the_services_limits(resubmit, properties, changes):
    assert resubmit(properties=properties)["proposals"][0]["changes"] == changes


def test_a_kill_from_outside_the_heap_raises_the_overhead(resubmit):
    report = resubmit(
        "ExecutorLostFailure (executor 4 exited) Reason: Command exited with code 137"
    )
    assert report["proposals"][0]["changes"] == ["spark.executor.memoryOverhead: default → 6552m"]


def test_a_comma_in_a_property_switches_the_delimiter(resubmit):
    report = resubmit(properties={"spark.jars.packages": "a:b:1,c=d", "spark.x": "p|q"})
    properties = read_flags(report)["--properties"].removeprefix("^~^").split("~")
    assert "spark.jars.packages=a:b:1,c=d" in properties
    assert "spark.x=p|q" in properties


def test_autotuning_scenarios_are_spelled_as_gcloud_wants_them(resubmit):
    report = resubmit(
        runtimeConfig={"autotuningConfig": {"scenarios": ["SCALING", "BROADCAST_HASH_JOIN"]}}
    )
    assert read_flags(report)["--autotuning-scenarios"] == "scaling,broadcast-hash-join"


def test_a_jar_and_its_arguments_are_kept(resubmit):
    """Job arguments pass unchanged, even if they are empty or look like gcloud flags."""
    arguments = ["--project=other", "", "a b,c", "--mode=overwrite"]
    report = resubmit(
        pysparkBatch=None,
        sparkBatch={
            "mainClass": "a.Main",
            "jarFileUris": ["gs://c/a.jar", "file:///b.jar"],
            "args": arguments,
        },
    )
    argv = report["proposals"][0]["argv"]
    assert argv[4] == "spark"
    assert argv[-5:] == ["--", *arguments]
    assert read_flags(report)["--class"] == "a.Main"
    assert read_flags(report)["--jars"] == "gs://c/a.jar,file:///b.jar"


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        (
            {"pysparkBatch": None, "pysparkNotebookBatch": {"notebookFileUri": "gs://c/a.ipynb"}},
            "cannot submit",
        ),
        (
            {
                "runtimeConfig": {
                    "repositoryConfig": {"pypiRepositoryConfig": {"pypiRepository": "x"}}
                }
            },
            "no flag for",
        ),
        (
            {"pysparkBatch": {"mainPythonFileUri": "gs://c/a.py", "fileUris": ["conf.yaml"]}},
            "no scheme",
        ),
        (
            {"pysparkBatch": {"mainPythonFileUri": "gs://c/a.py", "args": ["DROP TABLE a.b"]}},
            "DROP",
        ),
    ],
)
def test_what_cannot_be_reproduced_exactly_or_safely_is_refused(resubmit, fields, reason):
    report = resubmit(**fields)
    assert report["cause"] == "executor_oom"
    assert report["proposals"] == []
    assert reason in report["denied"][0]["reason"]


def test_a_command_that_would_carry_a_secret_is_masked_and_advisory(resubmit):
    report = resubmit(properties={"spark.db.password": "hunter2hunter2"})
    assert "hunter2" not in json.dumps(report)
    assert "masked" in report["proposals"][0]["advisory"]


@pytest.mark.parametrize(("task_share", "is_kept"), [("0.25", False), ("0.5", True)])
def test_gpu_amounts_that_serverless_fills_in_are_left_out(resubmit, task_share, is_kept):
    properties = {
        "spark.dataproc.executor.resource.accelerator.type": "l4",
        "spark.executor.cores": "4",
        "spark.executor.resource.gpu.amount": "1",
        "spark.task.resource.gpu.amount": task_share,
    }
    command = " ".join(resubmit(properties=properties)["proposals"][0]["argv"])
    assert "spark.executor.resource.gpu.amount" not in command
    assert ("spark.task.resource.gpu.amount" in command) == is_kept
