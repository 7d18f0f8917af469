"""Seeded damage to exports that each show a problem: no crash, and no false `healthy`."""

import gzip
import json
import random
import shutil

import pytest

from tests.support.export_samples import SAMPLES, list_places, replace_at, save_sample
from tools.sources.base import SourceError
from tools.sources.exports.source import ExportsSource

ODD_VALUES = [None, "", "text", -1, 10**30, 1e400, True, [], [[1]], {}, {"a": 1}, "\ud800", "[/]"]


@pytest.fixture
def diagnose(cli):
    def run(path):
        result = cli("diagnose", "--from", path, "--json")
        assert result.code in (0, 2, 3), result.err
        return result.json["status"] if result.out else "refused"

    return run


@pytest.mark.parametrize("name", SAMPLES)
def test_values_of_the_wrong_kind_crash_nothing(diagnose, tmp_path, name):
    files = SAMPLES[name]()
    assert diagnose(save_sample(files, tmp_path / "whole")) == "diagnosed"
    chance = random.Random(name)
    leaves = [path for path, value in list_places(files) if not isinstance(value, dict | list)]
    for number in range(3):
        changes = {path: chance.choice(ODD_VALUES) for path in chance.sample(leaves, 8)}
        diagnose(save_sample(replace_at(files, changes), tmp_path / str(number)))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_a_cut_archive_is_never_healthy(diagnose, tmp_path, kind):
    folder = save_sample(SAMPLES["import_error"](), tmp_path / "export")
    archive = tmp_path / shutil.make_archive(tmp_path / "packed", kind, folder)
    data = archive.read_bytes()
    assert diagnose(archive) == "diagnosed"
    for length in random.Random(0).sample(range(len(data)), 4):
        archive.write_bytes(data[:length])
        assert diagnose(archive) != "healthy"


def test_an_event_log_that_unpacks_past_the_limit_is_a_gap(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("tools.sources.exports.compression._ALWAYS_ALLOWED_BYTES", 10**6)
    log = save_sample(SAMPLES["skewed_application"](), tmp_path / "export") / "events.jsonl"
    log.write_bytes(gzip.compress(log.read_bytes() + b" " * 10**7))
    assert "limit" in " ".join(cli("diagnose", "--from", log, "--json").json["gaps"])


def test_half_of_a_surrogate_pair_loses_no_record(diagnose, tmp_path):
    files = SAMPLES["dead_scheduler"]()
    files["dag_runs.json"]["dag_runs"][0]["dag_run_id"] += "\ud83d"
    assert diagnose(save_sample(files, tmp_path / "export")) == "diagnosed"


def test_a_scheduler_that_could_not_be_read_is_not_healthy(diagnose, tmp_path, monkeypatch):
    def fail(*_):
        raise SourceError("Airflow answered 500.")

    monkeypatch.setattr(ExportsSource, "scheduling", fail)
    assert diagnose(save_sample(SAMPLES["dead_scheduler"](), tmp_path / "export")) == "inconclusive"


def build_task(name, state="success"):
    times = {"start_date": "2026-03-17T02:00:00Z", "end_date": "2026-03-17T02:05:00Z"}
    return {"dag_id": "tides", "dag_run_id": "manual", "task_id": name, "state": state, **times}


GOOD_LINE = json.dumps(build_task("extract")) + "\n"
FAILED_LINE = json.dumps(build_task("load", "failed")) + "\n"
GOOD_ROWS = """logName,severity,textPayload,timestamp
projects/acme/logs/load,INFO,job load completed successfully,2026-03-17T02:00:00Z
"""


@pytest.mark.parametrize(
    ("name", "whole", "damage"),
    [
        ("tasks.jsonl", GOOD_LINE, FAILED_LINE[30:]),
        ("tasks.jsonl", GOOD_LINE * 4, "\0" * 80 + "\n"),
        ("tasks.jsonl", GOOD_LINE, "... output truncated ...\n"),
        ("tasks.jsonl", GOOD_LINE, FAILED_LINE.replace("failed", "fai?ed")),
        ("entries.csv", GOOD_ROWS, "projects/acme/lo"),
        ("entries.csv", GOOD_ROWS, "[12 rows omitted]\n"),
    ],
    ids=["lost start", "nuls", "note", "state", "cut row", "omitted rows"],
)
def test_the_remains_of_a_record_forbid_healthy(diagnose, tmp_path, name, whole, damage):
    path = tmp_path / name
    path.write_text(f"{whole}$ exit\n")
    assert diagnose(path) == "healthy"
    path.write_text(whole + damage)
    assert diagnose(path) == "inconclusive"


def test_a_list_is_healthy_only_with_all_of_its_pages(diagnose, tmp_path):
    folder = tmp_path / "export"
    for page, status in enumerate(["inconclusive", "healthy"]):
        tasks = [build_task(f"copy_{page}_{number}") for number in range(40)]
        save_sample({f"{page}.json": {"task_instances": tasks, "total_entries": 80}}, folder)
        assert diagnose(folder) == status
