"""Secrets planted in event logs, Airflow's replies, archives, tables, plans and repositories."""

import json
import shutil

import pytest

from tests.e2e.test_secrets import contents
from tests.patching.test_patches import BAD_CODE, BEFORE_THE_RUN, BUG, GOOD_CODE, add_repository
from tests.support.copied_text import RESPELLINGS, SECRET_RESPELLINGS
from tests.support.estates import FILLS_DAY, make_estate
from tests.support.export_samples import (
    EVEN,
    build_full_pool,
    build_import_error,
    build_query_in_outage,
    save_sample,
)
from tests.support.fakes.gemini import Calls, Fail, FakeGemini
from tests.support.pilot_helpers import LARGE, create_app, read_screen, wait_until_idle
from tests.support.repositories import commit
from tests.support.spark_events import EventLog
from tests.triage.test_failed_tests import BAD_ROWS, SETTINGS, build_project, generic
from tests.triage.test_wrong_data import build_sales

SECRET = "Zq9" + "Planted"
# Wherever this text is cut, the cut is likely to be inside a password.
LONG_URLS = f" postgres://etl:{SECRET * 12}@db" * 40
PLANTED = (
    f"harmless password={SECRET}\n"
    f"  - value: {SECRET}\n    name: DB_PASSWORD\n"
    f"  api_token:\n{SECRET}\n"
    f"{LONG_URLS}"
)


@pytest.fixture
def follow(cli, isolated, tmp_path):
    """Return a function that takes an incident along every way out, and fails if one leaks."""

    def run(*target, cwd=None, question="", calls=(("list_runs", {}),), then=None):
        shown = []

        def call(*arguments, **options):
            result = cli(*arguments, cwd=cwd, **options)
            shown.append(result.out + result.err)
            return result

        call("status", *target)
        call("status", *target, "--json")
        with FakeGemini([Calls(*calls), Fail(400)]) as gemini:
            arguments = ("diagnose", question, *target, "--model=gemini", "--json")
            report = call(*arguments, env=gemini.env).json
        incident = report["incident"]
        if then:
            then(call, report)
        for arguments in (
            ("note", incident, f"noted password={SECRET}"),
            ("ask", incident, f"what was the error? token={SECRET}"),
            ("show", incident),
            ("report", incident),
            ("report", incident, "--chat"),
            ("capture", incident, tmp_path / "saved" / "capture"),
            ("handover", incident, tmp_path / "saved" / "handover.json"),
        ):
            assert call(*arguments).code in (0, 3), shown[-1]
        ways_out = {
            "terminal": "".join(shown),
            "model": "".join(request.raw for request in gemini.requests),
            "files": contents(tmp_path / "saved"),
            "ledger": contents(isolated / "state"),
        }
        assert [way for way, text in ways_out.items() if leaks(text)] == []
        assert [way for way, text in ways_out.items() if "harmless" not in text] == []
        return report

    return run


def leaks(text):
    """A name can be made from a secret, and half of a secret is a leak too."""
    return SECRET[:5].lower() in text.lower()


def build_application():
    settings = {
        "spark.driver.extraJavaOptions": f"-Dlogin={SECRET}",
        "spark.executorEnv.LOGIN": SECRET,
    }
    log = EventLog(f"load --password {SECRET}", settings=settings)
    log.events[1]["System Properties"] = {"sun.java.command": f"job.py {SECRET}"}
    log.stage(EVEN, failure=f"java.sql.SQLException: {PLANTED}")
    log.remove_executors(2, f"Lost{LONG_URLS}")
    return {"events.jsonl": log.end().events}


def build_airflow():
    files = build_import_error()
    [error] = files["import_errors.json"]["import_errors"]
    error["stack_trace"] = (
        f'Traceback (most recent call last):\n  File "/dags/orders.py", line 3, in <module>\n'
        f'    hook = connect(password="{SECRET}")\nValueError: {PLANTED}'
    )
    files["dag_runs.json"]["dag_runs"][0]["conf"] = {"login": SECRET}
    for task in files["task_instances.json"]["task_instances"]:
        task["note"] = f"db_password:\n{SECRET}\n"
        task["rendered_fields"] = {"bash_command": f"mysql -p{SECRET}", "env": {"API_KEY": SECRET}}
    return files


def build_waiting_task():
    files = build_full_pool()
    files["orders.load.dependencies.json"]["dependencies"][0]["reason"] = PLANTED
    for task in files["task_instances.json"]["task_instances"]:
        task["queue"] = f"password={SECRET}"
        task["pool"] = task["pool"].replace("warehouse", "harmless")
    files["pools.json"]["pools"][-1]["name"] = "harmless"
    return files


def build_query():
    files = build_query_in_outage()
    files["jobs.json"][0]["status"]["errorResult"]["message"] += PLANTED
    files["service_health.json"]["events"][0]["title"] = PLANTED
    return files


@pytest.mark.parametrize(
    ("build", "call"),
    [
        (build_application, ("engine_metrics", {"run": "application_1773_0007"})),
        (
            build_airflow,
            ("describe_run", {"run": "orders/scheduled__2026-03-17T02:00:00+00:00/load"}),
        ),
        (build_waiting_task, ("scheduler_status", {})),
        (build_query, ("describe_run", {"run": "scheduled_query_1"})),
    ],
    ids=["event log", "import error", "waiting task", "outage"],
)
def test_exports(follow, tmp_path, build, call):
    follow("--from", save_sample(build(), tmp_path / "export"), calls=[call])


def test_each_line_of_a_log_in_an_archive(follow, tmp_path):
    (tmp_path / "export").mkdir()
    (tmp_path / "export" / "job.log").write_text(f"MemoryError: {PLANTED}\n")
    archive = shutil.make_archive(tmp_path / "logs", "zip", tmp_path / "export")
    log = f"{archive.rpartition('/')[2]}/job.log"
    places = [{"where": f"{log}:{line}", "before": 0, "after": 0} for line in range(1, 7)]
    follow("--from", archive, calls=[("read_lines", place) for place in places])


async def test_the_list_of_pipelines(tmp_path):
    folder = save_sample(build_application() | build_airflow() | build_query(), tmp_path / "export")
    async with create_app(folder).run_test(size=LARGE) as pilot:
        await wait_until_idle(pilot)
        screens = []
        for _ in range(4):
            screens.append(read_screen(pilot.app))
            await pilot.press("down")
    assert "harmless" in screens[0]
    assert not leaks("".join(screens))


def test_a_failed_test_and_its_segment(follow, tmp_path):
    folder = tmp_path / "shop"
    folder.mkdir()
    change = f"state = '{SECRET}', city = 'harmless password={SECRET}'"
    test = generic("accepted_values", "status", values=["paid"])
    build_project(folder, f"UPDATE raw SET {change} WHERE {BAD_ROWS}", *test)
    (folder / "sre-copilot.toml").write_text(SETTINGS)
    assert follow(cwd=folder)["origin"]["segment"].startswith("city = harmless")


@pytest.mark.parametrize(
    ("column", "value"), [("city", f"harmless{LONG_URLS[:150]}"), ("harmless_api_key", SECRET)]
)
def test_the_segment_of_a_shift(follow, tmp_path, column, value):
    folder = tmp_path / "lake"
    folder.mkdir()
    after = f"UPDATE trips SET city = '{value}' WHERE city = 'derby';"
    after += f"ALTER TABLE trips RENAME city TO {column}"
    build_sales(folder, "IF(is_bad AND city = 'derby', fare * 100, fare)", after=after)
    report = follow(cwd=folder, question="revenue in takings looks wrong")
    assert "[masked:" in report["origin"]["segment"]


def test_a_plan_and_its_output(follow, estate):
    prints = f"print('password=' + {SECRET[::-1]!r}[::-1])\n"
    folder = estate(prints + FILLS_DAY, error=f"MemoryError: {PLANTED}", red_days=2)

    def approve(call, report):
        [plan] = report["proposals"]
        assert len(plan["items"]) == 2
        assert call("approve", report["incident"], "--digest", plan["digest"]).code == 0

    follow(cwd=folder, then=approve)


def test_a_patch_beside_a_secret(follow, cli, tmp_path):
    folder = make_estate(tmp_path / "estate", error=f"{BUG} harmless")
    login = f'smtp.login(\n    "etl",\n    "{SECRET}",\n)\n'
    repository = add_repository(cli, folder, {"jobs/build.py": login + GOOD_CODE})
    commit(repository, {"jobs/build.py": login + BAD_CODE}, f"Use token={SECRET}", BEFORE_THE_RUN)

    def print_patch(call, report):
        assert "+    return rows\n" in call("patch", report["incident"]).out

    calls = [("read_code", {"path": "jobs/build.py", "start": 3}), ("search_code", {"text": "9P"})]
    follow(cwd=folder, calls=calls, then=print_patch)


def test_init_copies_no_secret(cli, isolated, tmp_path, monkeypatch):
    monkeypatch.setenv("DB_TOKEN", SECRET)
    outputs = {
        "prod": {"type": "duckdb", "path": f"md:harmless?motherduck_token={SECRET}"},
        "dev": {"type": "postgres", "pass": SECRET, "schema": "{{ env_var('DB_TOKEN') }}"},
    }
    files = {
        "dbt_project.yml": "profile: shop",
        "profiles.yml": json.dumps({"shop": {"outputs": outputs}}),
        ".env": f"AIRFLOW__API__BASE_URL=http://etl:{SECRET}@localhost:9/?token={SECRET}",
        "compose.yml": f"services: [{SECRET}",
        "airflow.cfg": f"{SECRET}\n[api]\nbase_url = http://etl:{SECRET}@localhost:9",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    result = cli("init", cwd=tmp_path)
    assert "profiles.yml" in result.out
    written = (tmp_path / "sre-copilot.toml").read_text() + contents(isolated / "state")
    assert not leaks(result.out + result.err + written)


def test_secrets_that_went_through_a_chat(cli, isolated, tmp_path):
    forms = (
        f'{{"password": "x {SECRET}"}} and token = {SECRET} and --api-key {SECRET} '
        f"and mysql -u etl -p'x {SECRET}' and postgres://etl:{SECRET}@db/shop"
    )
    copies = [respell(forms) for respell in SECRET_RESPELLINGS.values()]

    def plant(place):
        return f"in-the-{place}\n" + "\n".join(copies)

    split = [respell(f'db_password = (\n  "{SECRET}"\n)') for respell in RESPELLINGS.values()]
    folder = make_estate(tmp_path / "estate", error=f"MemoryError: {plant('error')}")
    add_repository(cli, folder, {"jobs/build.py": "\n".join([plant("code"), *split])})
    shown = []

    def run(*arguments, **options):
        result = cli(*arguments, cwd=folder, **options)
        assert result.code in (0, 3), result.err
        shown.append(result.out + result.err)
        return result

    script = [Calls(("read_code", {"path": "jobs/build.py"})), Fail(400), Fail(400)]
    with FakeGemini(script) as gemini:
        question = f"why did build fail? {plant('question')}"
        report = run("diagnose", question, "--model=gemini", "--json", env=gemini.env).json
        incident = report["incident"]
        run("note", incident, plant("note"))
        run("reject", incident, "--because", plant("reason"))
        follow_up = f"could the driver be to blame? {plant('reply')}"
        run("ask", incident, follow_up, "--model=gemini", "--json", env=gemini.env)
    run("show", incident, "--json")
    run("capture", incident, tmp_path / "capture")
    ways_out = {
        "terminal": ("".join(shown), "question note reason"),
        "model": ("".join(request.raw for request in gemini.requests), "question code reply"),
        "capture": (contents(tmp_path / "capture"), "question error code"),
        "ledger": (contents(isolated / "state"), "question error code note reason reply"),
    }
    assert [way for way, (text, _) in ways_out.items() if leaks(text)] == []
    for way, (text, places) in ways_out.items():
        assert [place for place in places.split() if f"in-the-{place}" not in text] == [], way
