"""Airflow 2.10's REST API on loopback, refusing what the real one refuses.

Model-written from its specification.

with FakeAirflow2(task_instances) as server:
    ...  # Point the code under test at server.url.

DAGs, tasks and runs are derived from the task instances. Nothing is scheduled: `on_clear` stands in
for that.
"""

import base64
import copy
import json
import re
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.message import Message
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qs, unquote, urlsplit

Json = dict[str, Any]
Reply = tuple[int, str, str]

VERSION = "2.10.5"
PAGE = 100
ERRORS = (
    f"https://airflow.apache.org/docs/apache-airflow/{VERSION}/stable-rest-api-ref.html#section/Errors/"
    ""
)
KINDS = {
    400: "BadRequest",
    401: "Unauthenticated",
    403: "PermissionDenied",
    404: "NotFound",
    405: "MethodNotAllowed",
}
NO_PAGE = (
    "<!DOCTYPE html>\n<html><body><h1>Airflow 404</h1><p>Page cannot be found.</p></body></html>"
)
FAILED = {"failed", "upstream_failed"}
FINISHED = FAILED | {"success", "skipped", "removed"}
STATES = FINISHED | {"none", "scheduled", "queued", "running", "restarting", "deferred"}
STATES |= {"up_for_retry", "up_for_reschedule"}
RUN_ORDER = (
    "id state dag_id execution_date dag_run_id start_date end_date updated_at external_trigger conf"
)

RANGES = [
    f"{name}_{end}"
    for name in ("execution_date", "start_date", "end_date", "updated_at")
    for end in ("gte", "lte")
]
PAGING = ["limit", "offset"]
LISTS = ["state", "pool", "queue", "executor"]
FILTERS = [*PAGING, *RANGES, *LISTS, "duration_gte", "duration_lte"]
RUN = "/dags/{}/dagRuns/{}"
TASK = RUN + "/taskInstances/{}"
# Method, path ({} is a name and # a number), handler, and the query parameters it takes.
ROUTES = [
    ("GET", "/version", "_version", []),
    ("GET", "/health", "_health", []),
    ("GET", "/importErrors", "_list_import_errors", [*PAGING, "order_by"]),
    (
        "GET",
        "/dags",
        "_list_dags",
        [*PAGING, "order_by", "tags", "only_active", "paused", "fields", "dag_id_pattern"],
    ),
    ("GET", "/datasets", "_list_datasets", [*PAGING, "order_by", "uri_pattern", "dag_ids"]),
    ("GET", "/dags/{}", "_get_dag", ["fields"]),
    ("GET", "/dags/{}/tasks", "_list_tasks", ["order_by"]),
    ("GET", "/dags/{}/dagRuns", "_list_runs", [*PAGING, *RANGES, "state", "order_by", "fields"]),
    ("GET", RUN, "_get_run", ["fields"]),
    ("GET", RUN + "/taskInstances", "_list_instances", FILTERS),
    ("GET", TASK, "_get_instance", []),
    ("GET", TASK + "/#", "_get_instance", []),
    ("GET", TASK + "/tries", "_list_tries", [*PAGING, "order_by"]),
    ("GET", TASK + "/listMapped", "_list_mapped", [*FILTERS, "order_by"]),
    ("GET", TASK + "/logs/#", "_get_log", ["full_content", "map_index", "token"]),
    ("POST", "/dags/~/dagRuns/list", "_batch_runs", []),
    ("POST", "/dags/~/dagRuns/~/taskInstances/list", "_batch_instances", []),
    ("PATCH", TASK, "_patch_instance", []),
    ("PATCH", TASK + "/#", "_patch_instance", []),
    ("POST", "/dags/{}/clearTaskInstances", "_clear", []),
    ("POST", "/dags/{}/updateTaskInstancesState", "_update_states", []),
]
REACH = dict.fromkeys(
    ["include_upstream", "include_downstream", "include_future", "include_past"], bool
)
CLEAR = REACH | {"task_ids": list, "dag_run_id": str, "start_date": str, "end_date": str}
CLEAR |= dict.fromkeys(
    ["only_failed", "only_running", "include_subdags", "include_parentdag", "reset_dag_runs"], bool
)
BATCH = {"page_offset": int, "page_limit": int, "dag_ids": list}
BATCH |= {name: str for name in RANGES if not name.startswith("updated_at")}
BATCH_RUNS = BATCH | {"states": list, "order_by": str}
# Task instances cannot be ordered.
BATCH_INSTANCES = BATCH | dict.fromkeys(["dag_run_ids", "task_ids", *LISTS], list)
BATCH_INSTANCES |= {"duration_gte": int, "duration_lte": int}
UPDATE = REACH | {"task_id": str, "new_state": str, "dag_run_id": str, "execution_date": str}


@dataclass
class Request:
    """One request as received.

    The path is decoded and includes any prefix; the body is parsed if it is JSON.
    """

    method: str
    path: str
    query: dict[str, list[str]]
    body: Any
    headers: Message = field(repr=False)

    def get(self, name: str, convert: Callable[[str], Any] = str, default: Any = None) -> Any:
        try:
            return convert(self.query[name][-1]) if name in self.query else default
        except (ValueError, KeyError):
            raise ApiProblemError(400, detail=f"Wrong type for query parameter '{name}'") from None

    def each(self, name: str) -> list[str]:
        return [item for value in self.query.get(name, []) for item in value.split(",")]


class ApiProblemError(Exception):
    def __init__(self, status: int, title: str | None = None, detail: str | None = None) -> None:
        kind = ERRORS + KINDS[status] if status in KINDS else "about:blank"
        body = {
            "detail": detail,
            "status": status,
            "title": title or HTTPStatus(status).phrase,
            "type": kind,
        }
        self.reply = status, "application/problem+json", json.dumps(body)


class FakeAirflow2:
    """Takes the bearer `token` if there is one, as on Composer, and otherwise the `basic` user and
    password.
    """

    def __init__(
        self,
        task_instances: Iterable[Json] = (),
        token: str | None = None,
        basic: tuple[str, str] | None = ("user", "pw"),
        prefix: str = "",
    ) -> None:
        self.task_instances = copy.deepcopy(list(task_instances))
        self.token, self.basic, self.prefix = token, basic, prefix
        self.requests: list[Request] = []
        # By (dag, run, task, try_number). Add the map index to give one mapped instance a log of
        # its own.
        self.logs: dict[tuple, str] = {}
        # Task instances as they were before a clear or a retry replaced them.
        self.earlier_tries: list[Json] = []
        self.import_errors: list[Json] = []
        self.downstream: dict[str, dict[str, list[str]]] = {}
        # By (dag, task). A task that is not here has no retries.
        self.retries: dict[tuple[str, str], int] = {}
        self.depends_on_past: set[tuple[str, str]] = set()
        # The URIs of each (dag, task).
        self.outlets: dict[tuple[str, str], list[str]] = {}
        self.inlets: dict[tuple[str, str], list[str]] = {}
        """Only Airflow 3 lists these, with its assets."""
        # The DAGs that are scheduled on each dataset, by its URI.
        self.consumers: dict[str, list[str]] = {}
        self.paused: set[str] = set()
        # Given the task instances that a clear, or marking their parent, has just reset. It may
        # change them.
        self.on_clear: Callable[[list[Json]], None] | None = None
        # The DAGs that the account may read, if not all. `~` and /dags leave out the others.
        self.readable: set[str] | None = None
        # Given each request before it is answered. It may wait, or raise a Problem.
        self.on_request: Callable[[Request], None] | None = None
        self.retry_after: str | None = None
        self.in_flight = self.peak_in_flight = 0
        self._counting = threading.Lock()
        self._held: dict[tuple[str, str], tuple[list[Json], Json]] = {}
        self._failure: tuple[int, int | None] = (500, 0)
        self._stalled = False
        self._errors: list[Exception] = []
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def __enter__(self) -> Self:
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.fake = self
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
        if self._errors:
            raise self._errors[0]

    @property
    def url(self) -> str:
        """The web server's base URL, with the prefix."""
        return f"http://127.0.0.1:{self._server.server_port}{self.prefix}"

    def fail(self, status: int, times: int | None = None) -> None:
        """Answers the next requests, or all of them, with this status. `times=0` ends it."""
        self._failure = status, times

    def stall(self) -> None:
        """Answers nothing from now on."""
        self._stalled = True

    def reply_to(self, request: Request) -> Reply:
        with self._counting:
            self.requests.append(request)
            self.in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            return self._reply_to(request)
        finally:
            with self._counting:
                self.in_flight -= 1

    def _reply_to(self, request: Request) -> Reply:
        if self._stalled:
            self._closing.wait()
            return ApiProblemError(504).reply
        try:
            if self.on_request:
                self.on_request(request)
            with self._lock:
                return self._route(request)
        except ApiProblemError as problem:
            return problem.reply
        except Exception as error:  # noqa: BLE001 - raised again on exit, so a broken test cannot pass as an outage
            self._errors.append(error)
            return ApiProblemError(500).reply

    def _route(self, request: Request) -> Reply:
        status, times = self._failure
        if times != 0:
            self._failure = status, times and times - 1
            raise ApiProblemError(status)
        root = f"{self.prefix}/api/v1"
        if not request.path.startswith(root):
            return 404, "text/html; charset=utf-8", NO_PAGE
        refusal = 404
        for method, path, handler, allowed in ROUTES:
            found = re.fullmatch(
                path.replace("{}", "([^/]+)").replace("#", r"(\d+)"),
                request.path.removeprefix(root),
            )
            if found and method != request.method:
                refusal = 405
            elif found:
                if extra := sorted(set(request.query) - set(allowed)):
                    raise ApiProblemError(
                        400, detail=f"Extra query parameter(s) {', '.join(extra)} not in spec"
                    )
                if path not in ("/version", "/health"):
                    self._authenticate(request)
                if path.startswith("/dags/{}") and found[1] != "~":
                    self._authorize([found[1]])
                result = getattr(self, handler)(request, *found.groups())
                if isinstance(result, str):
                    return 200, "text/plain", result
                return 200, "application/json", json.dumps(result)
        raise ApiProblemError(refusal)

    def _authenticate(self, request: Request) -> None:
        basic = self.basic and "Basic " + base64.b64encode(":".join(self.basic).encode()).decode()
        expected = f"Bearer {self.token}" if self.token else basic
        if expected and request.headers.get("Authorization") != expected:
            raise ApiProblemError(401)

    def _may_read(self, dag: str) -> bool:
        return self.readable is None or dag in self.readable

    def _authorize(self, dags: Iterable[str]) -> None:
        if not all(map(self._may_read, dags)):
            raise ApiProblemError(403)

    def _version(self, _: Request) -> Json:
        return {"version": VERSION, "git_version": None}

    def _health(self, _: Request) -> Json:
        return {
            "metadatabase": {"status": "healthy"},
            "scheduler": {"status": "healthy", "latest_scheduler_heartbeat": _now()},
            "triggerer": {"status": None, "latest_triggerer_heartbeat": None},
            "dag_processor": {"status": None, "latest_dag_processor_heartbeat": None},
        }

    def _list_import_errors(self, request: Request) -> Json:
        errors = [
            {"import_error_id": n, "timestamp": _now()} | error
            for n, error in enumerate(self.import_errors, 1)
        ]
        return _page(
            request, "import_errors", _order(request, errors, "import_error_id timestamp filename")
        )

    def _list_datasets(self, request: Request) -> Json:
        datasets: dict[str, Json] = {}
        for (dag, task), uris in self.outlets.items():
            for uri in uris:
                consumers = [{"dag_id": name} for name in self.consumers.get(uri, [])]
                blank = {"id": len(datasets), "uri": uri, "consuming_dags": consumers}
                producers = datasets.setdefault(uri, blank).setdefault("producing_tasks", [])
                producers.append({"dag_id": dag, "task_id": task})
        for (dag, task), uris in self.inlets.items():
            for uri in uris:
                dataset = datasets.setdefault(uri, {"id": len(datasets), "uri": uri})
                dataset.setdefault("consuming_tasks", []).append({"dag_id": dag, "task_id": task})
        return _page(request, "datasets", list(datasets.values()))

    def _dags(self) -> dict[str, Json]:
        names = {instance["dag_id"] for instance in self.task_instances} | set(self.downstream)
        broken = {error["filename"] for error in self.import_errors}
        return {
            name: {
                "dag_id": name,
                "dag_display_name": name,
                "description": None,
                "fileloc": f"/home/airflow/gcs/dags/{name}.py",
                "has_import_errors": f"/home/airflow/gcs/dags/{name}.py" in broken,
                "is_active": True,
                "is_paused": name in self.paused,
                "is_subdag": False,
                "max_active_runs": 16,
                "next_dagrun": None,
                "owners": ["airflow"],
                "schedule_interval": None,
                "tags": [],
                "timetable_description": None,
            }
            for name in filter(self._may_read, names)
        }

    def _list_dags(self, request: Request) -> Json:
        request.get("only_active", _boolean)
        paused, pattern = (
            request.get("paused", _boolean),
            request.get("dag_id_pattern", str.lower, ""),
        )
        dags = [
            dag
            for name, dag in self._dags().items()
            if pattern in name.lower()
            and paused in (None, dag["is_paused"])
            and not request.each("tags")
        ]
        return _page(request, "dags", _order(request, dags, "dag_id"))

    def _get_dag(self, request: Request, dag: str) -> Json:
        if dag not in self._dags():
            raise ApiProblemError(404, "DAG not found", f"The DAG with dag_id: {dag} was not found")
        return _fields(request, self._dags()[dag])

    def _graph(self, dag: str) -> dict[str, list[str]]:
        if dag not in self._dags():
            raise ApiProblemError(404, "DAG not found")
        edges = self.downstream.get(dag, {})
        tasks = [instance["task_id"] for instance in self._select(dag)]
        return {
            task: []
            for task in tasks + [child for children in edges.values() for child in children]
        } | edges

    def _list_tasks(self, request: Request, dag: str) -> Json:
        tasks = []
        for task, children in self._graph(dag).items():
            instances = self._select(dag, task=task)
            sample = instances[0] if instances else {}
            operator = sample.get("operator", "EmptyOperator")
            tasks.append(
                {
                    "task_id": task,
                    "task_display_name": task,
                    "class_ref": {"class_name": operator, "module_path": "airflow.operators"},
                    "operator_name": operator,
                    "depends_on_past": (dag, task) in self.depends_on_past,
                    "downstream_task_ids": children,
                    "is_mapped": any(_index(instance) >= 0 for instance in instances),
                    "owner": "airflow",
                    "retries": float(self.retries.get((dag, task), 0)),
                    "trigger_rule": "all_success",
                }
            )
        return {
            "tasks": _order(request, tasks, "task_id owner retries trigger_rule"),
            "total_entries": len(tasks),
        }

    def _select(
        self, dag: str | None, run: str | None = None, task: str | None = None
    ) -> list[Json]:
        wanted = {"dag_id": dag, "dag_run_id": run, "task_id": task}
        rows = [row for row in self.task_instances if self._may_read(row["dag_id"])]
        return [
            row for row in rows if all(value in (None, row[key]) for key, value in wanted.items())
        ]

    def _runs(self, dag: str | None) -> dict[tuple[str, str], Json]:
        groups: dict[tuple[str, str], list[Json]] = {}
        for instance in self._select(dag):
            groups.setdefault((instance["dag_id"], instance["dag_run_id"]), []).append(instance)
        runs = {}
        for key, instances in groups.items():
            # What a clear left stands until the test changes the run's task instances, as a
            # scheduler would.
            as_cleared, run = self._held.get(key, (None, {}))
            edges = self.downstream.get(key[0], {})
            runs[key] = run if instances == as_cleared else _derive_run(instances, edges)
        return runs

    def _list_runs(self, request: Request, dag: str) -> Json:
        runs = _order(request, _filter(request, self._runs(_wild(dag)).values()), RUN_ORDER)
        return _page(request, "dag_runs", runs)

    def _batch_runs(self, request: Request) -> Json:
        """DAGs that may not be read are left out silently."""
        body = _form(request, BATCH_RUNS, has_dry_run=False)
        query = _as_query(request, body)
        runs = [
            run
            for run in self._runs(None).values()
            if run["dag_id"] in body.get("dag_ids", [run["dag_id"]])
        ]
        return _batch_page(body, "dag_runs", _order(query, _filter(query, runs), RUN_ORDER))

    def _batch_instances(self, request: Request) -> Json:
        """One DAG that may not be read refuses the whole request."""
        body = _form(request, BATCH_INSTANCES, has_dry_run=False)
        self._authorize(body.get("dag_ids", []))
        rows = _filter(_as_query(request, body), self._select(None))
        for column in ("dag_id", "dag_run_id", "task_id"):
            if f"{column}s" in body:
                rows = [row for row in rows if row[column] in body[f"{column}s"]]
        return _batch_page(body, "task_instances", rows)

    def _get_run(self, request: Request, dag: str, run: str) -> Json:
        if not self._select(dag, run):
            raise ApiProblemError(
                404,
                "DAGRun not found",
                f"DAGRun with DAG ID: '{dag}' and DagRun ID: '{run}' not found",
            )
        return _fields(request, self._runs(dag)[dag, run])

    def _list_instances(self, request: Request, dag: str, run: str) -> Json:
        if set(request.each("state")) - STATES:
            raise ApiProblemError(500)  # The real one does not catch this.
        return _page(
            request, "task_instances", _filter(request, self._select(_wild(dag), _wild(run)))
        )

    def _list_tries(self, request: Request, dag: str, run: str, task: str) -> Json:
        tries = [
            row
            for row in [*self.earlier_tries, *self.task_instances]
            if (row["dag_id"], row["dag_run_id"], row["task_id"]) == (dag, run, task)
        ]
        return _page(request, "task_instances", tries)

    def _list_mapped(self, request: Request, dag: str, run: str, task: str) -> Json:
        if not any(_index(instance) >= 0 for instance in self._select(dag, task=task)):
            raise ApiProblemError(404, f"Task id {task} is not mapped")
        instances = _filter(
            request, [row for row in self._select(dag, run, task) if _index(row) >= 0]
        )
        return _page(
            request,
            "task_instances",
            _order(request, instances, "map_index state duration start_date end_date"),
        )

    def _instance(self, dag: str, run: str, task: str, index: int) -> Json:
        instances = self._select(dag, run, task)
        for instance in instances:
            if _index(instance) == index:
                return instance
        detail = (
            "Task instance is mapped, add the map_index value to the URL"
            if instances and index < 0
            else None
        )
        raise ApiProblemError(404, "Task instance not found", detail)

    def _get_instance(self, _: Request, dag: str, run: str, task: str, index: str = "-1") -> Json:
        return self._instance(dag, run, task, int(index))

    def _get_log(self, request: Request, dag: str, run: str, task: str, attempt: str) -> Json | str:
        request.get("full_content", _boolean)
        instance = self._instance(dag, run, task, request.get("map_index", int, -1))
        key, host = (dag, run, task, int(attempt)), instance.get("hostname", "")
        log = self.logs.get((*key, _index(instance)), self.logs.get(key))
        # A missing log is a 200 too.
        source = (
            "Could not read served logs: 404 Client Error: NOT FOUND"
            if log is None
            else "Found local files:"
        )
        text = (
            f" INFO - ::group::Log message source details\n*** {source}\n INFO - "
            f"::endgroup::\n{log or ''}"
        )
        if int(attempt) < 1:
            host, text = (
                "default_host",
                f"Error fetching the logs. Try number {attempt} is invalid.",
            )
        if request.get("token") not in (None, "end-of-log"):
            raise ApiProblemError(
                400, "Bad Signature. Please use only the tokens provided by the API."
            )
        if re.search(r"text/plain|text/\*|^\*/\*$", request.headers.get("Accept", "")):
            return f"{host}\n{text}\n"
        # The content is the repr of a Python list, not the text. A token is given even at the end.
        return {
            "content": repr([(host, "" if request.get("token") else text)]),
            "continuation_token": "end-of-log",
        }

    def _relatives(self, dag: str, tasks: Iterable[str], body: Json) -> set[str]:
        edges = [(task, child) for task, children in self._graph(dag).items() for child in children]
        found = set(tasks)
        for flag, links in (
            ("include_downstream", edges),
            ("include_upstream", [edge[::-1] for edge in edges]),
        ):
            reached = set(tasks)
            while body.get(flag) and (
                more := {end for start, end in links if start in reached} - reached
            ):
                reached |= more
            found |= reached
        return found

    def _between(self, dag: str, start: str | None, end: str | None, body: Json) -> list[Json]:
        low = None if body.get("include_past") else start
        high = None if body.get("include_future") else end
        return [
            row
            for row in self._select(dag)
            if not (low and _date(row["execution_date"]) < _date(low))
            and not (high and _date(row["execution_date"]) > _date(high))
        ]

    def _clear(self, request: Request, dag: str) -> Json:
        body = {"only_failed": True} | _form(request, CLEAR)
        start, end, run = body.get("start_date"), body.get("end_date"), body.get("dag_run_id")
        if body["only_failed"] and body.get("only_running"):
            raise _invalid("_schema", "only_failed and only_running both are set to True")
        if start and end and _date(start) > _date(end):
            raise _invalid("_schema", "end_date is sooner than start_date")
        if run and (start or end):
            raise _invalid(
                "_schema", "Exactly one of dag_run_id or (start_date and end_date) must be provided"
            )
        tasks = self._relatives(dag, body.get("task_ids") or self._graph(dag), body)
        if run is not None:
            if not self._select(dag, run):
                raise ApiProblemError(404, f"Dag Run id {run} not found in dag {dag}")
            start = end = self._select(dag, run)[0]["execution_date"]
        states = (
            FAILED
            if body["only_failed"]
            else {"running"}
            if body.get("only_running")
            else STATES | {None}
        )
        chosen = [
            row
            for row in self._between(dag, start, end, body)
            if row["task_id"] in tasks and row["state"] in states
        ]
        if not body["dry_run"]:
            self._reset(
                dag, chosen, requeue=body.get("reset_dag_runs", False), before=self._runs(dag)
            )
        return {"task_instances": [_reference(instance) for instance in chosen]}

    def _reset(
        self, dag: str, instances: list[Json], requeue: bool, before: dict[tuple[str, str], Json]
    ) -> None:
        for instance in instances:
            instance["state"] = "restarting" if instance["state"] == "running" else None
            instance["max_tries"] = instance.get("try_number", 0) + self.retries.get(
                (dag, instance["task_id"]), 0
            )
        for name in {instance["dag_run_id"] for instance in instances}:
            run = before[dag, name]
            if requeue and run["state"] in FINISHED:
                run = run | {"state": "queued", "start_date": None, "end_date": None}
            self._held[dag, name] = copy.deepcopy(self._select(dag, name)), run
        if instances and self.on_clear:
            self.on_clear(instances)

    def _mark(self, dag: str, task: str, scope: list[Json], chosen: list[Json], state: str) -> None:
        before = self._runs(dag)
        for instance in chosen:
            instance.update(state=state, end_date=instance.get("end_date") or _now())
            name = instance["dag_run_id"]
            self._held[dag, name] = copy.deepcopy(self._select(dag, name)), before[dag, name]
        # Whatever the new state, failed tasks below are cleared, and only that puts the run back in
        # the queue.
        below = self._relatives(dag, [task], {"include_downstream": True}) - {task}
        blocked = [row for row in scope if row["task_id"] in below and row["state"] in FAILED]
        self._reset(dag, blocked, requeue=True, before=before)

    def _update_states(self, request: Request, dag: str) -> Json:
        body = _form(request, UPDATE, required=["task_id", "new_state", *REACH])
        task, run, date = body["task_id"], body.get("dag_run_id"), body.get("execution_date")
        if bool(run) == bool(date):
            raise _invalid(
                "_schema", "Exactly one of execution_date or dag_run_id must be provided"
            )
        date = date or self._instance(dag, run, task, -1)["execution_date"]
        if not any(row["task_id"] == task for row in self._between(dag, date, date, {})):
            raise ApiProblemError(
                404, detail=f"Task instance not found for task {task!r} on execution_date {date}"
            )
        scope, tasks = self._between(dag, date, date, body), self._relatives(dag, [task], body)
        chosen = [
            row for row in scope if row["task_id"] in tasks and row["state"] != body["new_state"]
        ]
        if not body["dry_run"]:
            self._mark(dag, task, scope, chosen, body["new_state"])
        return {"task_instances": [_reference(instance) for instance in chosen]}

    def _patch_instance(
        self, request: Request, dag: str, run: str, task: str, index: str = "-1"
    ) -> Json:
        body = _form(request, {"new_state": str}, required=["new_state"])
        instance = self._instance(dag, run, task, int(index))
        if body["dry_run"]:
            return _reference(instance)
        self._mark(dag, task, self._select(dag, run), [instance], body["new_state"])
        return {}  # The real one serialises a list as if it were one task instance.


def _now() -> str:
    return datetime.now(UTC).isoformat()


def _date(text: str) -> datetime:
    # An unescaped + in a query arrives as a space, which Airflow forgives.
    date = datetime.fromisoformat(text.replace(" ", "+"))
    if not date.tzinfo:
        raise ValueError("Naive datetime is disallowed")
    return date


def _boolean(text: str) -> bool:
    return {"true": True, "false": False}[text.lower()]


def _wild(name: str) -> str | None:
    return None if name == "~" else name


def _index(instance: Json) -> int:
    return instance.get("map_index", -1)


def _reference(instance: Json) -> Json:
    return {key: instance[key] for key in ("dag_id", "dag_run_id", "execution_date", "task_id")}


def _derive_run(instances: list[Json], downstream: dict[str, list[str]]) -> Json:
    first, states = instances[0], {instance["state"] for instance in instances}
    # Airflow judges a run by its last tasks only.
    present = {instance["task_id"] for instance in instances}
    leaves = [row for row in instances if present.isdisjoint(downstream.get(row["task_id"], []))]
    has_failed = any(leaf["state"] in FAILED for leaf in leaves)
    state = "running" if states - FINISHED else "failed" if has_failed else "success"
    starts, ends = (
        [row[key] for row in instances if row.get(key)] for key in ("start_date", "end_date")
    )
    kind = first["dag_run_id"].partition("__")[0]
    kind = kind if kind in ("scheduled", "backfill", "dataset_triggered") else "manual"
    dates = ("execution_date", "logical_date", "data_interval_start", "data_interval_end")
    return dict.fromkeys(dates, first["execution_date"]) | {
        "dag_id": first["dag_id"],
        "dag_run_id": first["dag_run_id"],
        "state": state,
        "start_date": min(starts, key=_date, default=None),
        "end_date": None if state == "running" else max(ends, key=_date, default=None),
        "run_type": kind,
        "external_trigger": kind == "manual",
        "last_scheduling_decision": None,
        "conf": {},
        "note": None,
    }


def _column(row: Json, name: str) -> Any:
    """A value to filter or sort by.

    Replies do not show `updated_at` and `id`, so dates stand in for them.
    """
    if name == "updated_at":
        return _date(row.get("end_date") or row.get("start_date") or row["execution_date"])
    name = "execution_date" if name == "id" else name
    value = row.get(name)
    return (
        _date(value)
        if value and name.endswith("_date")
        else str(value)
        if name == "conf"
        else value
    )


def _filter(request: Request, rows: Iterable[Json]) -> list[Json]:
    kept = list(rows)
    for name in request.query:
        column, _, end = name.rpartition("_")
        if end in ("gte", "lte"):
            bound = request.get(name, float if column == "duration" else _date)
            known = [(row, value) for row in kept if (value := _column(row, column)) is not None]
            kept = [
                row for row, value in known if (value >= bound if end == "gte" else value <= bound)
            ]
        elif name in LISTS:
            kept = [row for row in kept if (row.get(name) or "none") in request.each(name)]
    return kept


def _order(request: Request, rows: list[Json], allowed: str) -> list[Json]:
    """The first of the allowed columns is the default.

    Nulls sort as in PostgreSQL: first when descending.
    """
    order = request.get("order_by", default=allowed.split()[0])
    name = order.lstrip("-")
    if name not in allowed.split():
        raise ApiProblemError(
            400,
            detail=(
                f"Ordering with '{name}' is disallowed or the attribute does not exist on the model"
            ),
        )
    return sorted(
        rows,
        key=lambda row: (_column(row, name) is None, _column(row, name)),
        reverse=order != name,
    )


def _fields(request: Request, row: Json) -> Json:
    names = request.each("fields") or row
    if unknown := set(names) - set(row):
        raise ApiProblemError(400, detail=f"Invalid fields: {sorted(unknown)}")
    return {name: row[name] for name in names}


def _page(request: Request, key: str, rows: list[Json]) -> Json:
    limit, offset = request.get("limit", int, PAGE), request.get("offset", int, 0)
    if limit < 0 or offset < 0:
        raise ApiProblemError(400, detail=f"{min(limit, offset)} is less than the minimum of 0")
    # Stricter than 2.10.5, which does not apply its cap to task instances.
    page = rows[offset : offset + min(limit or PAGE, PAGE)]
    return {key: [_fields(request, row) for row in page], "total_entries": len(rows)}


def _as_query(request: Request, body: Json) -> Request:
    """A batch form's filters, as the GET endpoints take them."""
    query = {
        name: value if isinstance(value, list) else [str(value)] for name, value in body.items()
    }
    if "states" in query:
        query["state"] = query.pop("states")
    return Request(request.method, request.path, query, None, request.headers)


def _batch_page(body: Json, key: str, rows: list[Json]) -> Json:
    """The batch endpoints do not apply `maximum_page_limit`."""
    limit, offset = body.get("page_limit", PAGE), body.get("page_offset", 0)
    if limit < 1 or offset < 0:
        raise ApiProblemError(400, detail="page_limit or page_offset is less than its minimum")
    return {key: rows[offset : offset + limit], "total_entries": len(rows)}


def _invalid(name: str, message: str) -> ApiProblemError:
    return ApiProblemError(400, detail=str({name: [message]}))


def _form(
    request: Request, types: dict[str, type], required: Iterable[str] = (), has_dry_run: bool = True
) -> Json:
    if request.headers.get_content_type() != "application/json":
        raise ApiProblemError(415, detail="Invalid Content-type, expected JSON data")
    if not isinstance(request.body, dict):
        raise ApiProblemError(400, detail="Request body is not valid JSON")
    body = ({"dry_run": True} if has_dry_run else {}) | request.body
    for name, value in body.items():
        kind = bool if has_dry_run and name == "dry_run" else types.get(name)
        if not kind:
            raise _invalid(name, "Unknown field.")
        if not isinstance(value, kind) and not (
            name == "dag_run_id" and value is None and types is CLEAR
        ):
            raise _invalid(name, f"{value!r} is not of the right type.")
        if kind is list and not (value and all(isinstance(item, str) for item in value)):
            raise _invalid(name, "Must be one or more strings.")
        if name == "new_state" and value not in ("success", "failed", "skipped"):
            raise _invalid(name, "Must be one of: success, failed, skipped.")
        if name.endswith("_date"):
            try:
                _date(value)
            except ValueError as error:
                raise ApiProblemError(400, "Invalid datetime format", str(error)) from None
    for name in required:
        if name not in body:
            raise _invalid(name, "Missing data for required field.")
    return body


class _Server(ThreadingHTTPServer):
    request_queue_size = 64
    fake: FakeAirflow2


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def _serve(self) -> None:
        url = urlsplit(self.path)
        body = (
            self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")
            or None
        )
        with suppress(ValueError):
            body = body and json.loads(body)
        query = parse_qs(url.query, keep_blank_values=True)
        status, kind, text = self.server.fake.reply_to(
            Request(self.command, unquote(url.path), query, body, self.headers)
        )
        with suppress(ConnectionError):  # The client may have given up waiting.
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(text.encode())))
            if status in (429, 503) and self.server.fake.retry_after:
                self.send_header("Retry-After", self.server.fake.retry_after)
            self.end_headers()
            self.wfile.write(text.encode())

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = _serve  # noqa: N815

    def log_message(self, *_: Any) -> None:
        pass
