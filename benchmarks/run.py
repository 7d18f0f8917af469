"""Whole-process time and peak memory of the commands that people wait for."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("sre-copilot"))
RECORDED = Path(__file__).parents[1] / "copilot" / "demo" / "dataproc"
LOG_LINES = 1_000_000


def measure(name, arguments, home, runs):
    seconds, megabytes = [], []
    for _ in range(runs):
        started = time.perf_counter()
        environment = os.environ | {"SRE_COPILOT_HOME": str(home), "SRE_COPILOT_MODEL": "none"}
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        _, status, usage = os.wait4(subprocess.Popen([COMMAND, *map(str, arguments)], env=environment, **quiet).pid, 0)
        if status:
            sys.exit(f"{name} failed")
        seconds.append(time.perf_counter() - started)
        megabytes.append(usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
    spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
    print(f"{name:<24} {statistics.median(seconds):6.2f} s ({spread}, {runs} runs) {max(megabytes):5.0f} MB")


def write_log(path):
    with path.open("w") as log:
        for number in range(LOG_LINES):
            print(
                f"26/03/17 02:10:00 INFO TaskSetManager: Finished task {number}.0 in stage 3.0 (TID {number})",
                end="",
                file=log,
            )
            print(" in 412 ms on 10.66.0.23 (executor 3) (12/400)", file=log)
        print('Exception in thread "main" java.lang.OutOfMemoryError: Java heap space', file=log)


with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    write_log(scratch / "driver.log")
    measure("--help", ["--help"], scratch / "state", 9)
    measure(
        "the recorded incident",
        ["diagnose", "why did the orders pipeline fail?", "--from", RECORDED, "--json"],
        scratch / "state",
        9,
    )
    measure("demo, with its diagnosis", ["demo", "--json"], scratch / "state", 3)
    measure("a million-line log", ["diagnose", "--from", scratch / "driver.log", "--json"], scratch / "state", 3)
