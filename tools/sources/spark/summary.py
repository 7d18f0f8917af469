"""Decides which stages, settings and lost executors a summary of an application keeps."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from policies.masking.masker import mask_and_cut
from policies.patterns import compile_lazily
from tools.records import SparkMetrics, SparkStage

MAX_NAME_LENGTH = 80

_MAX_STAGES = 12
_MAX_UNFINISHED_STAGES = 4
_MAX_REASON_LENGTH = 400
_MAX_ERROR_LENGTH = 100_000
_MAX_SETTING_LENGTH = 40
_MAX_DISTINCT_REASONS = 100
# Other properties differ in every run, or may hold secrets.
_TUNING_PROPERTY = compile_lazily(
    r"spark\.(?:(?:executor|driver)\.(?:memory|memoryOverhead(?:Factor)?|cores|instances)"
    r"|executor\.pyspark\.memory|driver\.maxResultSize|task\.cpus|speculation|default\.parallelism"
    r"|memory\.(?:fraction|offHeap\.(?:size|enabled))"
    r"|dynamicAllocation\.(?:enabled|(?:min|max|initial)Executors)"
    r"|sql\.(?:shuffle\.partitions|autoBroadcastJoinThreshold|files\.maxPartitionBytes"
    r"|adaptive\.(?:enabled|skewJoin\.enabled|coalescePartitions\.enabled)))"
)
# Scaling down and shutting down remove executors too, and that is no loss.
_RELEASED_EXECUTOR = compile_lazily(
    r"killed by (?:the )?driver|\bidle\b|scal(?:e|ing)[ _-]?down|downscal|requested? to kill"
    r"|finished decommissioning|deleted by (?:a user or )?the framework|driver (?:terminated|"
    r"commanded)|exited with code 0\b|exit (?:code|status):? 0\b|^executor decommission\.?$",
    re.IGNORECASE,
)
_NUMBER = compile_lazily(r"\d+")


def select_settings(properties: Mapping[str, object]) -> dict[str, str]:
    """Return the properties that size or tune an application."""
    return {
        name: str(value)[:_MAX_SETTING_LENGTH]
        for name, value in sorted(properties.items())
        if _TUNING_PROPERTY.fullmatch(name)
    }


def mask_error(error: object) -> str:
    """Return an error masked. This must come before any of its lines is cut, joined or dropped."""
    return mask_and_cut(str(error or ""), _MAX_ERROR_LENGTH)


def shorten_reason(reason: object) -> str:
    """Return the start of an error as one line, without its stack frames."""
    lines = [line.strip() for line in mask_error(reason).splitlines()]
    text = " ".join(line for line in lines if line and not line.startswith("at "))
    return text[:_MAX_REASON_LENGTH]


@dataclass
class ApplicationSummary:
    """Gathers an application's figures. It holds only a few stages, however many there are."""

    settings: dict[str, str] = field(default_factory=dict)
    executors: int = 0
    peak_heap_bytes: int = 0
    _stages: list[SparkStage] = field(default_factory=list)
    _totals: Counter[str] = field(default_factory=Counter)
    _losses: Counter[str] = field(default_factory=Counter)
    _loss_examples: dict[str, str] = field(default_factory=dict)

    def add_stage(self, stage: SparkStage) -> None:
        """Count a stage in the totals, and keep it if it is among those that matter most."""
        self._totals.update(
            stage_ms=stage.duration_ms,
            input_bytes=0 if stage.reads_shuffle else stage.read_bytes.total,
            shuffled_bytes=stage.shuffled_bytes.total,
            disk_spill_bytes=stage.disk_spill_bytes,
            run_ms=stage.run_ms,
            gc_ms=stage.gc_ms,
        )
        self._stages = _select_stages([*self._stages, stage])

    def see_heap(self, used_bytes: int) -> None:
        """Keep the largest heap that any executor has used."""
        self.peak_heap_bytes = max(self.peak_heap_bytes, used_bytes)

    def add_removed_executor(self, reason: object) -> None:
        """Count an executor as lost, unless Spark released it."""
        text = shorten_reason(reason)
        if not text or _RELEASED_EXECUTOR.search(text):
            return
        self._totals["lost_executors"] += 1
        pattern = _NUMBER.sub("", text)
        if pattern in self._losses or len(self._losses) < _MAX_DISTINCT_REASONS:
            self._losses[pattern] += 1
            self._loss_examples.setdefault(pattern, text)

    def build_metrics(
        self, *, where: str, run: str, application: str, measured: datetime | None
    ) -> SparkMetrics:
        """Return the record."""
        commonest_loss = max(self._losses, key=self._losses.__getitem__, default="")
        return SparkMetrics(
            where=where,
            run=run,
            application=application,
            measured=measured,
            stages=tuple(sorted(self._stages, key=lambda stage: (stage.id, stage.attempt))),
            executors=self.executors,
            loss_reason=self._loss_examples.get(commonest_loss, ""),
            peak_heap_bytes=self.peak_heap_bytes,
            settings=self.settings,
            **self._totals,
        )


def _select_stages(stages: Iterable[SparkStage]) -> list[SparkStage]:
    """Return the longest stages, and the newest of those that did not succeed."""
    by_duration = sorted(stages, key=lambda stage: stage.duration_ms, reverse=True)
    if len(by_duration) <= _MAX_STAGES:
        return by_duration
    unfinished = [stage for stage in by_duration if stage.state != "succeeded"]
    newest = sorted(unfinished, key=lambda stage: stage.id)[-_MAX_UNFINISHED_STAGES:]
    newest_ids = {stage.id for stage in newest}
    longest = [stage for stage in by_duration if stage.id not in newest_ids]
    return [*newest, *longest][:_MAX_STAGES]
