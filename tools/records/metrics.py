"""The records of what an engine measured about one run. Times are in milliseconds."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal, TypeAlias

from pydantic import Field

from tools.records.base import Fact, Record, format_details, format_size

StageState = Literal["succeeded", "failed", "running"]


def _format_seconds(milliseconds: int) -> str:
    return f"{milliseconds / 1000:,.1f} s" if milliseconds else ""


def _format_bytes(byte_count: int | None) -> str:
    return format_size(byte_count) if byte_count else ""


def _format_count(count: int) -> str:
    return f"{count:,}" if count else ""


def _drop_empty(figures: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in figures.items() if value}


class Spread(Record):
    """How one measure is spread over the tasks of a stage. It is all zeros if it is not known."""

    minimum: int = 0
    lower_quartile: int = 0
    median: int = 0
    upper_quartile: int = 0
    maximum: int = 0
    total: int = 0


class SparkStage(Record):
    """One attempt at a stage of a Spark application."""

    id: int
    attempt: int = 0
    name: str = ""
    state: StageState
    duration_ms: int = 0
    tasks: int = Field(default=0, description="How many tasks it has to run.")
    finished_tasks: int = 0
    failed_tasks: int = Field(default=0, description="Each failed try counts.")
    running_tasks: int = 0
    running_since: datetime | None = Field(
        default=None, description="When its oldest running task started."
    )
    task_ms: Spread = Spread()
    read_bytes: Spread = Spread()
    read_rows: Spread = Spread()
    shuffled_bytes: Spread = Field(default=Spread(), description="What its tasks wrote to shuffle.")
    reads_shuffle: bool = Field(default=False, description="Its rows reach their tasks by key.")
    expected_bytes: int = Field(default=0, description="What its parents shuffled, if known.")
    run_ms: int = 0
    gc_ms: int = 0
    memory_spill_bytes: int = 0
    disk_spill_bytes: int = 0
    failure: str = ""

    def describe(self) -> str:
        """Return the stage's figures in one line."""
        details = {
            "took": _format_seconds(self.duration_ms),
            "tasks finished": f"{self.finished_tasks:,} of {self.tasks:,}",
            "tasks running": _format_count(self.running_tasks),
            "tries failed": _format_count(self.failed_tasks),
            "longest task": _format_seconds(self.task_ms.maximum),
            "median task": _format_seconds(self.task_ms.median),
            "read": _format_bytes(self.read_bytes.total),
            "most read by a task": _format_bytes(self.read_bytes.maximum),
            "to read": _format_bytes(self.expected_bytes),
            "rows": _format_count(self.read_rows.total),
            "most rows in a task": _format_count(self.read_rows.maximum),
            "most shuffled by a task": _format_bytes(self.shuffled_bytes.maximum),
            "spilled to disk": _format_bytes(self.disk_spill_bytes),
            "run time": _format_seconds(self.run_ms),
            "garbage collection": _format_seconds(self.gc_ms),
            "failure": self.failure,
        }
        return format_details(f"stage {self.id} ({self.name or 'no name'}) {self.state}", details)


class SparkMetrics(Fact):
    """What Spark measured about one application."""

    kind: Literal["spark_metrics"] = "spark_metrics"
    run: str
    application: str
    measured: datetime | None = Field(default=None, description="The time of its newest event.")
    stages: tuple[SparkStage, ...] = Field(
        default=(), description="Its unfinished, failed and longest stages, in order."
    )
    stage_ms: int = Field(default=0, description="The sum of the durations of all its stages.")
    input_bytes: int = 0
    shuffled_bytes: int = 0
    disk_spill_bytes: int = 0
    run_ms: int = 0
    gc_ms: int = 0
    executors: int = 0
    lost_executors: int = Field(default=0, description="Those that Spark did not release itself.")
    loss_reason: str = Field(default="", description="The most common reason for losing one.")
    peak_heap_bytes: int = Field(default=0, description="Of any executor. A dead one reports none.")
    settings: dict[str, str] = Field(
        default={}, description="The sizes and tuning in force, which the job's code may have set."
    )

    @property
    def figures(self) -> dict[str, str]:
        """The totals that are worth comparing between runs, by name."""
        longest_task_ms = max((stage.task_ms.maximum for stage in self.stages), default=0)
        return _drop_empty(
            {
                "input": _format_bytes(self.input_bytes),
                "shuffled": _format_bytes(self.shuffled_bytes),
                "spilled to disk": _format_bytes(self.disk_spill_bytes),
                "run time": _format_seconds(self.run_ms),
                "garbage collection": _format_seconds(self.gc_ms),
                "longest task": _format_seconds(longest_task_ms),
                "executors": _format_count(self.executors),
                "executors lost": _format_count(self.lost_executors),
                "peak heap": _format_bytes(self.peak_heap_bytes),
            }
        )

    @property
    def headline(self) -> str:
        """The totals in one line."""
        details = self.figures | {"lost because": self.loss_reason}
        return format_details(f"Spark application {self.application}", details)

    def describe(self) -> str:
        """Return the totals, the settings and each stage, on a line each."""
        settings = ", ".join(f"{name}={value}" for name, value in self.settings.items())
        lines = [self.headline, f"settings in force: {settings or 'not known'}"]
        return "\n".join([*lines, *(stage.describe() for stage in self.stages)])


class QueryStage(Record):
    """One stage of a BigQuery query, with BigQuery's own insights about it."""

    id: int
    name: str = ""
    duration_ms: int = 0
    slot_ms: int = 0
    rows_read: int = 0
    rows_written: int = 0
    mean_wait_ms: int = 0
    mean_compute_ms: int = 0
    longest_compute_ms: int = 0
    spill_bytes: int = 0
    is_join: bool = False
    has_slot_contention: bool = False
    lacks_shuffle_quota: bool = False
    has_partition_skew: bool = False
    join_rows: tuple[int, int, int] | None = Field(
        default=None, description="The left, right and output rows of a high-cardinality join."
    )
    input_growth_percent: float = Field(default=0, description="Rows read, against an earlier run.")

    def describe(self) -> str:
        """Return the stage's figures and insights in one line."""
        insights = {
            "slot contention": self.has_slot_contention,
            "insufficient shuffle quota": self.lacks_shuffle_quota,
            "partition skew": self.has_partition_skew,
        }
        join = "{:,} and {:,} rows gave {:,}".format(*self.join_rows) if self.join_rows else ""
        growth = f"{self.input_growth_percent:+,.0f}%" if self.input_growth_percent else ""
        details = {
            "took": _format_seconds(self.duration_ms),
            "rows read": _format_count(self.rows_read),
            "rows written": _format_count(self.rows_written),
            "mean wait": _format_seconds(self.mean_wait_ms),
            "mean compute": _format_seconds(self.mean_compute_ms),
            "longest compute": _format_seconds(self.longest_compute_ms),
            "spilled to disk": _format_bytes(self.spill_bytes),
            "insights": ", ".join(name for name, is_flagged in insights.items() if is_flagged),
            "high-cardinality join": join,
            "input change": growth,
        }
        return format_details(f"stage {self.id} ({self.name or 'no name'})", details)


class QueryMetrics(Fact):
    """What BigQuery measured about one query."""

    kind: Literal["query_metrics"] = "query_metrics"
    run: str
    stages: tuple[QueryStage, ...] = Field(
        default=(), description="Its flagged and longest stages, in order."
    )
    queue_ms: int = 0
    execution_ms: int = 0
    usual_execution_ms: int = Field(default=0, description="BigQuery's mean for the same query.")
    slot_ms: int = 0
    billed_bytes: int = Field(default=0, description="Or the bytes processed, if none are billed.")
    starved_ms: int = Field(default=0, description="How long more work waited for slots than ran.")
    reservation: str = ""

    @property
    def figures(self) -> dict[str, str]:
        """The totals that are worth comparing between runs, by name."""
        return _drop_empty(
            {
                "billed": _format_bytes(self.billed_bytes),
                "queued": _format_seconds(self.queue_ms),
                "ran": _format_seconds(self.execution_ms),
                "slot time": _format_seconds(self.slot_ms),
                "short of slots": _format_seconds(self.starved_ms),
                "reservation": self.reservation,
            }
        )

    @property
    def headline(self) -> str:
        """The totals in one line."""
        details = self.figures | {"usually runs": _format_seconds(self.usual_execution_ms)}
        return format_details(f"BigQuery job {self.run}", details)

    def describe(self) -> str:
        """Return the totals and each stage, on a line each."""
        return "\n".join([self.headline, *(stage.describe() for stage in self.stages)])


EngineMetrics: TypeAlias = SparkMetrics | QueryMetrics
