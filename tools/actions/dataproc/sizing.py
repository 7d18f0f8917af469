"""Works out what a Spark driver or executor has, and the most that Dataproc will give it.

Memory is in megabytes throughout.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tools.actions.base import PreconditionError

SparkRole = Literal["executor", "driver"]

MB_PER_GB = 1024
_MB_PER_UNIT = {"b": 1 / 1024**2, "k": 1 / 1024, "m": 1, "g": MB_PER_GB, "t": 1024 * MB_PER_GB}
_MIN_OVERHEAD_MB = 384
_UNKNOWN_LIMIT_MB = 2**20

# The limits of Dataproc Serverless.
_ALLOWED_CORES = (4, 8, 16)
_MIN_MB_PER_CORE = 1024
_MAX_STANDARD_MB_PER_CORE = 7424
_MAX_PREMIUM_MB_PER_CORE = 24576
_MIN_DISK_GB = 250
_DEFAULT_DISK_GB_PER_CORE = 100
_PREMIUM_DISKS_GB = (375, 750, 1500, 3000, 6000, 9000)
_PREMIUM_DISKS_GB_FOR_16_CORES = (750, 1500, 3000, 6000, 9000)


def parse_megabytes(size: str, default_unit: Literal["b", "m"] = "m") -> int:
    """Return the megabytes in a Spark size such as "16g". Raise `PreconditionError` if invalid."""
    match = re.fullmatch(r"(\d+)(?:([kmgt])b?|(b))?", size.strip().lower())
    if not match:
        raise PreconditionError(f"{size!r} is not a Spark memory size.")
    number, prefix, byte_suffix = match.groups()
    unit = prefix or byte_suffix or default_unit
    return int(int(number) * _MB_PER_UNIT[unit])


def format_megabytes(megabytes: int) -> str:
    """Return a Spark size, in gigabytes if they are a whole number."""
    if megabytes % MB_PER_GB == 0:
        return f"{megabytes // MB_PER_GB}g"
    return f"{megabytes}m"


class _Defaults(NamedTuple):
    """What a driver or executor gets when the properties do not say."""

    cores: int
    heap_per_core: int | None
    """This is None if only the cluster's properties can tell."""
    overhead_factor: float


@dataclass(frozen=True)
class SparkSizing(ABC):
    """The cores and memory of a run's driver or of one of its executors."""

    properties: Mapping[str, str]
    role: SparkRole
    is_pyspark: bool

    @property
    @abstractmethod
    def _defaults(self) -> _Defaults:
        """Return the platform's defaults."""

    @property
    @abstractmethod
    def limit(self) -> int:
        """Return the most that heap and overhead may add up to."""

    @abstractmethod
    def check(self) -> None:
        """Raise `PreconditionError` if the platform would refuse this size."""

    @property
    def cores(self) -> int:
        """Return the number of cores."""
        cores = self._get_role_property("cores")
        if not cores:
            return self._defaults.cores
        if not cores.isdecimal():
            raise PreconditionError(f"{cores!r} is not a number of cores.")
        return int(cores)

    @property
    def heap(self) -> int:
        """Return the size of the JVM heap. Raise `PreconditionError` if it is unknown."""
        memory = self._get_role_property("memory")
        if memory:
            return parse_megabytes(memory)
        heap_per_core = self._defaults.heap_per_core
        if heap_per_core is None:
            raise PreconditionError(
                f"The job does not say how much memory its {self.role} had, "
                "and its cluster was not read."
            )
        return heap_per_core * self.cores

    @property
    def overhead(self) -> int:
        """Return the memory outside the heap. By default it is a fraction of the heap."""
        overhead = self._get_role_property("memoryOverhead")
        if overhead:
            return parse_megabytes(overhead)
        return max(_MIN_OVERHEAD_MB, int(self.heap * self._overhead_factor))

    @property
    def largest_heap(self) -> int:
        """Return the largest heap that fits within the limit, together with its overhead."""
        if self._get_role_property("memoryOverhead"):
            return self.limit - self.overhead
        return int(self.limit / (1 + self._overhead_factor))

    def has_more_memory_per_task_than(self, other: "SparkSizing") -> bool:
        """Return True if each task gets more heap or more overhead than in `other`.

        Twice the memory with twice the cores is not more.
        """
        heap, overhead = self._compute_memory_per_task()
        other_heap, other_overhead = other._compute_memory_per_task()
        return heap > other_heap or overhead > other_overhead

    def _compute_memory_per_task(self) -> tuple[float, float]:
        """Return one task's share of the heap and of the overhead."""
        tasks = self._concurrent_tasks
        return self.heap / tasks, self.overhead / tasks

    @property
    def _concurrent_tasks(self) -> int:
        """Return how many tasks share the memory at the same time."""
        if self.role == "driver":
            return 1
        setting = self.properties.get("spark.task.cpus", "1")
        cpus_per_task = max(1, int(setting)) if setting.isdecimal() else 1
        return max(1, self.cores // cpus_per_task)

    @property
    def _overhead_factor(self) -> float:
        factor = self._get_role_property("memoryOverheadFactor")
        if factor and re.fullmatch(r"\d*\.?\d+", factor):
            return float(factor)
        return self._defaults.overhead_factor

    @property
    def _off_heap(self) -> int:
        """Return the configured off-heap memory, which only executors have."""
        if self.role == "driver":
            return 0
        # Unlike the other sizes, Spark reads this one as bytes if it has no unit.
        size = self.properties.get("spark.memory.offHeap.size", "0")
        return parse_megabytes(size, default_unit="b")

    def _get_role_property(self, name: str) -> str | None:
        return self.properties.get(f"spark.{self.role}.{name}")


class ServerlessSizing(SparkSizing):
    """The size of a driver or executor on Dataproc Serverless."""

    @property
    def _defaults(self) -> _Defaults:
        if self.is_pyspark:
            return _Defaults(cores=4, heap_per_core=2400, overhead_factor=0.4)
        return _Defaults(cores=4, heap_per_core=3050, overhead_factor=0.1)

    @property
    def limit(self) -> int:
        """Return the memory that the compute tier allows for these cores, minus off-heap memory."""
        tier = self._get_dataproc_property("compute.tier") or self.properties.get("dataproc.tier")
        per_core = _MAX_PREMIUM_MB_PER_CORE if tier == "premium" else _MAX_STANDARD_MB_PER_CORE
        off_heap = self._off_heap
        return per_core * self.cores - off_heap

    @property
    def disk_gb(self) -> int:
        """Return the size of the disk in gigabytes."""
        size = self._get_dataproc_property("disk.size")
        if size:
            return parse_megabytes(size) // MB_PER_GB
        return _DEFAULT_DISK_GB_PER_CORE * self.cores

    def check(self) -> None:
        """Raise `PreconditionError` if Dataproc would refuse the cores, the memory or the disk."""
        total = self.heap + self.overhead
        if self.cores not in _ALLOWED_CORES:
            raise PreconditionError(
                f"Dataproc would refuse it: the {self.role} can have 4, 8 or 16 cores."
            )
        minimum = _MIN_MB_PER_CORE * self.cores
        if not minimum <= total <= self.limit:
            raise PreconditionError(
                f"Dataproc would refuse it: {self.role} memory and overhead come to {total}m, "
                f"and {self.cores} cores allow {minimum}m to {self.limit}m."
            )
        if self._get_dataproc_property("disk.size") is not None:
            self._check_disk()

    def _check_disk(self) -> None:
        if self._get_dataproc_property("disk.tier") == "premium":
            sizes = _PREMIUM_DISKS_GB_FOR_16_CORES if self.cores == 16 else _PREMIUM_DISKS_GB
            is_allowed = self.disk_gb in sizes
            allowed = f"one of {', '.join(map(str, sizes))}"
        else:
            is_allowed = self.disk_gb >= _MIN_DISK_GB
            allowed = f"at least {_MIN_DISK_GB}"
        if not is_allowed:
            raise PreconditionError(
                f"Dataproc would refuse it: the {self.role}'s disk must be {allowed} GB."
            )

    def _get_dataproc_property(self, name: str) -> str | None:
        return self.properties.get(f"spark.dataproc.{self.role}.{name}")


class YarnSizing(SparkSizing):
    """The size of a driver or executor on a cluster.

    `properties` holds the cluster's properties, overridden by the job's.
    """

    @property
    def _defaults(self) -> _Defaults:
        return _Defaults(cores=1, heap_per_core=None, overhead_factor=0.1)

    @property
    def limit(self) -> int:
        """Return the size of the cluster's largest container, minus off-heap memory."""
        uses_off_heap = self.properties.get("spark.memory.offHeap.enabled") == "true"
        off_heap = self._off_heap if uses_off_heap else 0
        largest_container = self.properties.get("yarn.scheduler.maximum-allocation-mb", "")
        if not largest_container.isdecimal():
            return _UNKNOWN_LIMIT_MB
        return int(largest_container) - off_heap

    def check(self) -> None:
        """Raise `PreconditionError` if the memory does not fit in the largest container."""
        if not self._get_role_property("memory"):
            return
        total = self.heap + self.overhead
        if total > self.limit:
            raise PreconditionError(
                f"YARN would refuse it: {self.role} memory and overhead come to {total}m, "
                f"and the cluster's largest container has room for {self.limit}m."
            )
