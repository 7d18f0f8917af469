"""Dataproc Serverless's limits on a driver's or an executor's memory."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tools.actions.base import Unfit

Role = Literal["executor", "driver"]

_MEGABYTES_A_CORE = {"standard": 7424, "premium": 24576}
_LEAST_A_CORE = 1024
_UNITS = {"k": 1 / 1024, "m": 1, "": 1, "g": 1024, "t": 1024**2}


def megabytes(size: str) -> int:
    found = re.fullmatch(r"(\d+)([kmgt]?)b?", size.strip().lower())
    if not found:
        raise Unfit(f"{size!r} is not a Spark memory size.")
    return int(int(found[1]) * _UNITS[found[2]])


def size(megabytes: int) -> str:
    return f"{megabytes}m" if megabytes % 1024 else f"{megabytes // 1024}g"


@dataclass(frozen=True)
class Sizing:
    properties: Mapping[str, str]
    role: Role
    pyspark: bool

    def _get(self, name: str) -> str | None:
        return self.properties.get(f"spark.{self.role}.{name}")

    @property
    def cores(self) -> int:
        cores = self._get("cores") or "4"
        if not cores.isdecimal():
            raise Unfit(f"{cores!r} is not a number of cores.")
        return int(cores)

    @property
    def heap(self) -> int:
        return megabytes(memory) if (memory := self._get("memory")) else (2400 if self.pyspark else 3050) * self.cores

    @property
    def _overhead_share(self) -> float:
        factor = self._get("memoryOverheadFactor") or ""
        return float(factor) if re.fullmatch(r"\d*\.?\d+", factor) else 0.4 if self.pyspark else 0.1

    @property
    def overhead(self) -> int:
        stated = self._get("memoryOverhead")
        return megabytes(stated) if stated else int(self.heap * self._overhead_share)

    @property
    def limit(self) -> int:
        """The most that heap and overhead may add up to."""
        tier = self.properties.get(f"spark.dataproc.{self.role}.compute.tier") or self.properties.get("dataproc.tier")
        off_heap = megabytes(self.properties.get("spark.memory.offHeap.size", "0")) if self.role == "executor" else 0
        return _MEGABYTES_A_CORE["premium" if tier == "premium" else "standard"] * self.cores - off_heap

    @property
    def largest_heap(self) -> int:
        if self._get("memoryOverhead"):
            return self.limit - self.overhead
        return int(self.limit / (1 + self._overhead_share))

    def check(self) -> None:
        total = self.heap + self.overhead
        if not _LEAST_A_CORE * self.cores <= total <= self.limit:
            raise Unfit(
                f"Dataproc would refuse it: {self.role} memory and overhead come to {total}m, and {self.cores} cores "
                f"allow {_LEAST_A_CORE * self.cores}m to {self.limit}m."
            )
