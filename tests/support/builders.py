"""Builds incidents, as files exported from Google Cloud or as a local estate, and judges the report
on one.

The cases are model-written and model-labelled, without sight of the product's code. None is a
recording.
"""

import json
import uuid
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import duckdb

HISTORY = 35
EITHER = object()
EXIT_CODES = {"diagnosed": 0, "healthy": 0, "inconclusive": 3}

EXECUTOR_HEAP = """\
WARN TaskSetManager: Lost task 41.0 in stage 7.0 (TID 2210) (10.44.0.9 executor 3): \
java.lang.OutOfMemoryError: \
Java heap space
\tat org.apache.spark.util.collection.unsafe.sort.UnsafeSorterSpillReader.\
loadNext(UnsafeSorterSpillReader.java:112)
\tat org.apache.spark.executor.Executor$TaskRunner.run(Executor.scala:623)
ERROR TaskSchedulerImpl: Lost executor 3 on 10.44.0.9: Command exited with code 52
ERROR TaskSetManager: Task 41 in stage 7.0 failed 4 times; aborting job
org.apache.spark.SparkException: Job aborted due to stage failure: Task 41 in stage 7.0 \
failed 4 times, most recent \
failure: Lost task 41.3 in stage 7.0 (TID 2291) (10.44.0.12 executor 6): \
java.lang.OutOfMemoryError: Java heap space"""
DRIVER_HEAP = """\
INFO DAGScheduler: Job 4 finished: collect at /tmp/job/main.py:88, took 212.4 s
Traceback (most recent call last):
  File "/tmp/job/main.py", line 88, in <module>
    rows = frame.collect()
py4j.protocol.Py4JJavaError: An error occurred while calling o212.collectToPython.
: java.lang.OutOfMemoryError: Java heap space
\tat org.apache.spark.sql.execution.SparkPlan$$anon$1._next(SparkPlan.scala:415)
\tat org.apache.spark.sql.execution.SparkPlan.executeCollect(SparkPlan.scala:449)
\tat org.apache.spark.sql.Dataset.$anonfun$collectToPython$1(Dataset.scala:4149)"""


def denied(table):
    name = table.replace(".", ":", 1)
    return (
        "py4j.protocol.Py4JJavaError: An error occurred while calling o91.load.\n"
        f": com.google.cloud.bigquery.BigQueryException: Access Denied: Table {name}: "
        f"Permission bigquery.tables.get denied on table {name} (or it may not exist)."
    )


def traceback(error):
    return (
        'Traceback (most recent call last):\n  File "/tmp/job/main.py", line 31, in <module>\n   '
        f" main()\n{error}"
    )


def identifier(*parts):
    return str(uuid.uuid5(uuid.NAMESPACE_URL, repr(parts)))


def minutes(count):
    return timedelta(minutes=count)


def stamp(moment):
    return f"{moment:%Y-%m-%dT%H:%M:%S.%f}Z"


def millis(moment):
    return str(int(moment.timestamp() * 1000))


def volume(table, usual, ago, today, weekly):
    """A day's rows: within 6% of usual, times `weekly` on today's weekday, times `today` today."""
    noise = 0.94 + zlib.crc32(f"{table}{ago}".encode()) % 120 / 1000
    return int(usual * noise * (weekly if ago % 7 == 0 else 1) * (today if ago == 0 else 1))


def reference(table):
    return dict(zip(("projectId", "datasetId", "tableId"), table.split("."), strict=True))


@dataclass
class Pipeline:
    """A daily load, a Spark batch and one query a mart. Tables are given as dataset.table."""

    project: str
    region: str
    start: datetime
    dag: str
    job: str
    source: str
    output: str
    marts: tuple
    args: tuple = ("--day", "{day}", "--read", "{source}", "--write", "{output}")
    properties: dict = field(default_factory=dict)
    jar: bool = False

    def table(self, name):
        return f"{self.project}.{name}"

    @property
    def raw(self):
        return self.table(self.source)

    @property
    def impact(self):
        return [self.table(name) for name in (self.output, *self.marts)]

    def at(self, ago=0, later=0):
        return self.start - timedelta(days=ago) + minutes(later)

    def batch_id(self, ago=0, later=0):
        return f"{self.job}-{self.at(ago):%Y%m%d}-{identifier(self.job, ago, later)[:6]}"

    def arguments(self, ago=0):
        return [
            arg.format(day=self.at(ago).date(), source=self.raw, output=self.impact[0])
            for arg in self.args
        ]


class Export:
    """What an engineer on call would download: runs, logs, table metadata and lineage."""

    def __init__(self):
        self.parts = defaultdict(list)
        self.text_logs = defaultdict(list)

    def link(self, source, target):
        ends = {"source": source, "target": target}
        self.parts["lineage"].append(
            {"name": f"projects/402117/locations/eu/links/p:{identifier(source, target)[:8]}"}
            | {end: {"fullyQualifiedName": f"bigquery:{table}"} for end, table in ends.items()}
        )

    def table(self, name, written, usual, today=1, weekly=1, columns=("id", "site", "reading")):
        """`written` is when today's partition is due; `today=0` means that it never came."""
        project, dataset, table = name.split(".")
        days = [
            (written - timedelta(days=ago), volume(name, usual, ago, today, weekly))
            for ago in range(HISTORY + 1)
        ]
        days = [(moment, rows) for moment, rows in days if rows]
        self.parts["partitions"] += [
            {
                "table_catalog": project,
                "table_schema": dataset,
                "table_name": table,
                "partition_id": f"{moment:%Y%m%d}",
                "total_rows": str(rows),
                "total_logical_bytes": str(rows * 140),
                "last_modified_time": f"{moment:%Y-%m-%d %H:%M:%S}",
                "storage_tier": "ACTIVE",
            }
            for moment, rows in days
        ]
        fields = [{"name": column, "type": "STRING"} for column in columns] + [
            {"name": "event_day", "type": "DATE"}
        ]
        self.parts["tables"].append(
            {
                "kind": "bigquery#table",
                "id": f"{project}:{dataset}.{table}",
                "tableReference": reference(name),
                "type": "TABLE",
                "schema": {"fields": fields},
                "timePartitioning": {"type": "DAY", "field": "event_day"},
                "numRows": str(sum(rows for _, rows in days)),
                "creationTime": millis(written - timedelta(days=400)),
                "lastModifiedTime": millis(days[0][0]),
            }
        )

    def entry(self, pipeline, log, moment, text, resource, **extra):
        self.parts["logs"].append(
            {
                "insertId": identifier(len(self.parts["logs"]))[:13],
                "logName": f"projects/{pipeline.project}/logs/{log}",
                "resource": resource,
                "timestamp": stamp(moment),
                "severity": "INFO",
                "textPayload": text,
            }
            | extra
        )

    def batch(
        self,
        pipeline,
        ago=0,
        later=0,
        error=None,
        state=None,
        properties=None,
        library="2.14.0",
        log="",
    ):
        """One run of the Spark job, with its driver output."""
        start, batch_id = pipeline.at(ago, later), pipeline.batch_id(ago, later)
        state = state or ("FAILED" if error else "SUCCEEDED")
        end = start + minutes(2 if state == "RUNNING" else 19)
        place = f"projects/{pipeline.project}/locations/{pipeline.region}"
        name, code = f"{place}/batches/{batch_id}", f"gs://{pipeline.project}-artifacts"
        settings = {
            "spark.app.name": name,
            "spark.driver.cores": "4",
            "spark.driver.memory": "6g",
            "spark.executor.cores": "4",
            "spark.executor.memory": "7g",
            "spark.executor.instances": "5",
            **pipeline.properties,
            **(properties or {}),
        }
        if pipeline.jar:
            kind, work = (
                "sparkBatch",
                {"mainClass": "com.example.Main", "jarFileUris": [f"{code}/app-{library}.jar"]},
            )
        else:
            kind, work = "pysparkBatch", {"mainPythonFileUri": f"{code}/{pipeline.job}/main.py"}
            work["pythonFileUris"] = [f"{code}/pipekit-{library}-py3-none-any.whl"]
        batch = {
            "name": name,
            "uuid": identifier(batch_id),
            "createTime": stamp(start),
            "creator": f"scheduler@{pipeline.project}.iam.gserviceaccount.com",
            "state": state,
            "stateTime": stamp(end),
            "stateHistory": [{"state": "PENDING", "stateStartTime": stamp(start)}],
            "labels": {
                "airflow-dag-id": pipeline.dag.replace("_", "-"),
                "airflow-task-id": pipeline.job,
                "goog-dataproc-batch-id": batch_id,
                "cost-centre": "cc-204",
            },
            kind: work | {"args": pipeline.arguments(ago)},
            "runtimeConfig": {
                "version": "2.3.11",
                "properties": {f"spark:{k}": v for k, v in settings.items()},
            },
            "environmentConfig": {
                "executionConfig": {
                    "serviceAccount": f"batch-runner@{pipeline.project}.iam.gserviceaccount.com",
                    "subnetworkUri": "data-private",
                    "ttl": "7200s",
                },
                "peripheralsConfig": {"sparkHistoryServerConfig": {}},
            },
        }
        if error:
            batch["stateMessage"] = "Google Cloud Dataproc Agent reports job failure."
        self.parts["batches"].append(batch)
        lines = [
            "INFO SparkContext: Running Spark version 3.5.3",
            *log.splitlines(),
            *(error or "").splitlines(),
        ]
        if state != "RUNNING":
            lines.append("INFO SparkContext: Successfully stopped SparkContext")
        labels = {"batch_id": batch_id, "location": pipeline.region, "project_id": pipeline.project}
        for number, line in enumerate(lines):
            moment = end - timedelta(seconds=len(lines) - number) if number else start + minutes(1)
            text = (
                f"{moment:%y/%m/%d %H:%M:%S} {line}"
                if line.startswith(("INFO", "WARN", "ERROR"))
                else line
            )
            resource = {"type": "cloud_dataproc_batch", "labels": labels}
            self.entry(pipeline, "dataproc.googleapis.com%2Foutput", moment, text, resource)
            self.text_logs[batch_id].append(text)

    def task(
        self, pipeline, task, state, ago=0, later=0, took=1, operator="BigQueryInsertJobOperator"
    ):
        start, logical = pipeline.at(ago, later), pipeline.at(ago + 1).isoformat()
        self.parts["tasks"].append(
            {
                "dag_id": pipeline.dag,
                "dag_run_id": f"scheduled__{logical}",
                "execution_date": logical,
                "task_id": task.replace("-", "_"),
                "operator": operator,
                "state": state,
                "try_number": int(state != "upstream_failed"),
                "max_tries": 0,
                "map_index": -1,
                "start_date": (start - timedelta(seconds=4)).isoformat(),
                "end_date": (start + minutes(took) + timedelta(seconds=4)).isoformat(),
            }
        )

    def job(self, pipeline, name, configuration, ago=0, later=0, error=None):
        start, job_id = pipeline.at(ago, later), f"{name}_{identifier(name, ago)[:8]}"
        status = {"state": "DONE"}
        if error:
            problem = dict(zip(("reason", "message"), error, strict=True))
            status |= {"errorResult": problem, "errors": [problem]}
        times = {"creationTime": start, "startTime": start, "endTime": start + minutes(1)}
        self.parts["jobs"].append(
            {
                "kind": "bigquery#job",
                "id": f"{pipeline.project}:EU.{job_id}",
                "jobReference": {"projectId": pipeline.project, "jobId": job_id, "location": "EU"},
                "configuration": configuration,
                "statistics": {key: millis(moment) for key, moment in times.items()},
                "status": status,
            }
        )

    def load(self, pipeline, ago=0, error=None):
        uri = f"gs://{pipeline.project}-drop/{pipeline.at(ago):%Y/%m/%d}/*.csv"
        load = {
            "sourceUris": [uri],
            "sourceFormat": "CSV",
            "destinationTable": reference(pipeline.raw),
        }
        self.job(pipeline, "load", {"jobType": "LOAD", "load": load}, ago, -50, error)

    def query(self, pipeline, source, target, ago=0, later=21, error=None):
        task = f"fill_{target.rpartition('.')[2]}"
        sql = (
            f"INSERT INTO `{target}`\nSELECT id, site, reading, event_day\nFROM `{source}`\n"
            f"WHERE event_day = '{pipeline.at(ago).date()}'"
        )
        labels = {"airflow-dag": pipeline.dag, "airflow-task": task}
        configuration = {
            "jobType": "QUERY",
            "query": {"query": sql, "useLegacySql": False},
            "labels": labels,
        }
        self.job(pipeline, f"airflow_{pipeline.dag}_{task}", configuration, ago, later, error)
        self.task(pipeline, task, "failed" if error else "success", ago, later)

    def day(self, pipeline, ago=0, error=None, **batch):
        """One scheduled run of the DAG."""
        self.batch(pipeline, ago, error=error, **batch)
        state = "failed" if error else "success"
        self.task(
            pipeline, pipeline.job, state, ago, took=19, operator="DataprocCreateBatchOperator"
        )
        for mart in pipeline.impact[1:]:
            if error:
                self.task(
                    pipeline, f"fill_{mart.rpartition('.')[2]}", "upstream_failed", ago, 20, took=0
                )
            else:
                self.query(pipeline, pipeline.impact[0], mart, ago)

    def add(self, pipeline, error=None, today=1, weekly=1, written=None, earlier=None, **batch):
        """A pipeline's tables, lineage and week of runs.

        `earlier` maps days ago to that day's error.
        """
        self.table(pipeline.raw, pipeline.at(later=-49), 2_600_000, today, weekly)
        written = (0 if error else today) if written is None else written
        self.table(pipeline.impact[0], pipeline.at(later=18), 2_400_000, written, weekly)
        self.link(pipeline.raw, pipeline.impact[0])
        for mart in pipeline.impact[1:]:
            self.table(mart, pipeline.at(later=22), 90_000, written, weekly)
            self.link(pipeline.impact[0], mart)
        for ago in range(7, 0, -1):
            self.day(pipeline, ago, (earlier or {}).get(ago))
        self.day(pipeline, 0, error, **batch)
        text = "Adopting or resetting orphaned tasks for active dag runs"
        resource = {
            "type": "cloud_composer_environment",
            "labels": {"project_id": pipeline.project},
        }
        self.entry(pipeline, "airflow-scheduler", pipeline.at(later=185), text, resource)
        return self

    def write(self, folder, only=None, text_logs=False):
        folder.mkdir(parents=True, exist_ok=True)
        for part, items in self.parts.items():
            if only and part not in only:
                continue
            if part == "logs" and text_logs:
                for batch_id, lines in self.text_logs.items():
                    (folder / f"{batch_id}.driveroutput.txt").write_text("\n".join(lines) + "\n")
                continue
            if part == "logs":
                items = sorted(items, key=lambda entry: entry["timestamp"], reverse=True)
            wrapper = {"lineage": "links", "tasks": "task_instances"}.get(part)
            (folder / f"{part}.json").write_text(
                json.dumps({wrapper: items} if wrapper else items, indent=1)
            )
        return folder


class Estate:
    """A ferry operator's daily jobs on DuckDB. The latest round began about an hour ago."""

    RAW, CLEAN, MART = (
        "harbour.landing.crossings",
        "harbour.core.voyages",
        "harbour.marts.route_load",
    )
    COLUMNS = ("vessel", "route", "passengers")

    def __init__(self, folder, day_column="load_date", declared=False):
        self.folder, self.day_column, self.declared = folder, day_column, declared
        self.start = datetime.now(UTC).replace(microsecond=0) - minutes(60)
        if (self.start + minutes(30)).date() != self.start.date():
            self.start -= minutes(30)  # A round stays within one calendar day.
        self.events, self.logs, self.tables = [], {}, {}

    def table(self, name, usual=400, today=1, weekly=1, columns=COLUMNS):
        self.tables[name] = (
            columns,
            [volume(name, usual, ago, today, weekly) for ago in range(HISTORY + 1)],
        )

    def dataset(self, name, columns):
        fields = [{"name": column, "type": "VARCHAR"} for column in columns]
        fields.append({"name": self.day_column, "type": "DATE"})
        return {
            "namespace": "duckdb://harbour.duckdb",
            "name": name,
            "facets": facets(schema={"fields": fields}),
        }

    def run(
        self,
        job,
        reads,
        writes,
        ago=0,
        later=0,
        error=None,
        running=False,
        memory="512MB",
        **details,
    ):
        """One run's events and log.

        `details`: columns `read` and `wrote`, `sql`, and a log that is `anonymous`.
        """
        nominal = self.start - timedelta(days=ago)
        start, run_id = nominal + minutes(later), identifier(job, ago, later)
        end = start + minutes(2)
        parameters = [
            {"key": "day", "value": str(nominal.date())},
            {"key": "memory_limit", "value": memory},
        ]
        common = facets(
            nominalTime={"nominalStartTime": stamp(nominal)},
            executionParameters={"parameters": parameters},
        )
        ending = (
            facets(errorMessage={"message": error, "programmingLanguage": "python"})
            if error
            else {}
        )
        steps = [("START", start, {}), ("FAIL" if error else "COMPLETE", end, ending)]
        sql = facets(sql={"query": details["sql"]}) if "sql" in details else {}
        self.events += [
            {
                "eventType": kind,
                "eventTime": stamp(moment),
                "producer": "https://example.com/harbour",
                "schemaURL": "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/RunEvent",
                "run": {"runId": run_id, "facets": common | extra},
                "job": {"namespace": "harbour", "name": job, "facets": sql},
                "inputs": [self.dataset(name, details.get("read", self.COLUMNS)) for name in reads],
                "outputs": [
                    self.dataset(name, details.get("wrote", self.COLUMNS)) for name in writes
                ],
            }
            for kind, moment, extra in steps[: 1 if running else 2]
        ]
        anonymous = details.get("anonymous")
        lines = [
            f"{start:%Y-%m-%dT%H:%M:%SZ} INFO starting" + ("" if anonymous else f" run {run_id}")
        ]
        if not running:
            lines.append(
                f"{end:%Y-%m-%dT%H:%M:%SZ} "
                + (f"ERROR failed\n{traceback(error)}" if error else "INFO done")
            )
        path = f"{job}/{start:%Y%m%d-%H%M}.log" if anonymous else f"worker-{run_id[-6:]}.log"
        self.logs[path] = "\n".join(lines) + "\n"
        return run_id

    def load(self, ago=0, **options):
        return self.run("land_crossings", [], [self.RAW], ago, 0, **options)

    def clean(self, ago=0, later=10, **options):
        sql = (
            f"INSERT INTO core.voyages SELECT {', '.join(self.COLUMNS)}, {self.day_column} FROM "
            "landing.crossings"
        )
        return self.run("build_voyages", [self.RAW], [self.CLEAN], ago, later, sql=sql, **options)

    def mart(self, ago=0, later=20, **options):
        return self.run("sum_route_load", [self.CLEAN], [self.MART], ago, later, **options)

    def history(self, today=1, written=0, weekly=1):
        """The tables, and every good round before the latest."""
        self.table(self.RAW, today=today, weekly=weekly)
        for name in (self.CLEAN, self.MART):
            self.table(name, today=written, weekly=weekly)
        for ago in range(8, 0, -1):
            self.load(ago), self.clean(ago), self.mart(ago)
        return self

    def write(self, without=None):
        parts = {"logs": "logs", "warehouse": "harbour.duckdb", "lineage": "events.jsonl"}
        parts.pop(without, None)
        settings = ["[estate]", *(f'{key} = "{value}"' for key, value in parts.items())]
        if self.declared:
            settings.append("[estate.partition_columns]")
            settings += [
                f'"{name.partition(".")[2]}" = "{self.day_column}"' for name in self.tables
            ]
        (self.folder / "sre-copilot.toml").write_text("\n".join(settings) + "\n")
        if "lineage" in parts:
            events = sorted(self.events, key=lambda event: event["eventTime"])
            (self.folder / "events.jsonl").write_text(
                "".join(json.dumps(event) + "\n" for event in events)
            )
        if "logs" in parts:
            for name, text in self.logs.items():
                path = self.folder / "logs" / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text)
        if "warehouse" in parts:
            self.write_warehouse()
        return self.folder

    def write_warehouse(self):
        with duckdb.connect(self.folder / "harbour.duckdb") as database:
            for name, (columns, counts) in self.tables.items():
                # A value that came back every day would be a segment, which a quiet day loses.
                values = ", ".join(f"'v' || ago || '-' || n AS {column}" for column in columns)
                days = ", ".join(f"({ago}, {count})" for ago, count in enumerate(counts))
                database.execute(f"CREATE SCHEMA IF NOT EXISTS {name.split('.')[1]}")
                database.execute(
                    f"CREATE TABLE {name} AS SELECT {values}, DATE '{self.start.date()}' - ago AS "
                    f"{self.day_column} "
                    f"FROM (SELECT ago, unnest(range(total)) AS n FROM (VALUES {days}) AS "
                    "days(ago, total))"
                )


def facets(**named):
    base = {
        "_producer": "https://example.com/harbour",
        "_schemaURL": "https://openlineage.io/spec/facets/",
    }
    return {name: base | facet for name, facet in named.items()}


def expect(
    result, status="diagnosed", cause=None, origin=EITHER, impact=EITHER, quote=None, fix=EITHER
):
    """Checks a report and returns it.

    A set holds the answers that are equally right; `origin` is (asset, change).
    """
    report = result.json
    began = report["origin"]
    found = {
        "status": (status, report["status"]),
        "exit code": (EXIT_CODES[report["status"]], result.code),
        "cause": (cause, report["cause"]),
        "origin": (origin, began and (began["asset"], began["change"])),
        "fix": (fix, bool(report["proposals"])),
    }
    if impact is not EITHER:
        found["impact"] = (sorted(impact), sorted(report["impact"]))
        found["first to rebuild"] = (impact[:1], report["impact"][:1])
    if quote:
        found[f"quotes {quote!r}"] = (
            True,
            any(quote in e["quote"] and e["where"] for e in report["evidence"]),
        )
    wrong = [
        f"{name}: expected {wanted!r}, got {got!r}"
        for name, (wanted, got) in found.items()
        if wanted is not EITHER
        and not (got in wanted if isinstance(wanted, set) else got == wanted)
    ]
    assert not wrong, f"[{report['status']}] {'; '.join(wrong)}\n{json.dumps(report, indent=1)}"
    return report


class Resubmit:
    """The first proposal, read as gcloud would read it."""

    def __init__(self, report):
        assert report["proposals"], "no proposal"
        proposal = report["proposals"][0]
        assert (proposal["action"], proposal["state"]) == ("dataproc.resubmit_batch", "advisory")
        argv = proposal["argv"]
        split = argv.index("--") if "--" in argv else len(argv)
        self.words, self.arguments = argv[:split], argv[split + 1 :]
        self.properties = self.mapping("--properties")

    def flag(self, name):
        values = [word.partition("=")[2] for word in self.words if word.startswith(f"{name}=")]
        values += [self.words[index + 1] for index, word in enumerate(self.words) if word == name]
        assert len(values) <= 1, f"{name} is repeated"
        return values[0] if values else None

    def mapping(self, name):
        text, delimiter = self.flag(name), ","
        if text.startswith("^"):
            _, delimiter, text = text.split("^", 2)
        return dict(pair.split("=", 1) for pair in text.split(delimiter))

    def megabytes(self, role):
        size = self.properties[f"spark.{role}.memory"].lower().removesuffix("b")
        return int(size[:-1]) * {"g": 1024, "m": 1}[size[-1]]
