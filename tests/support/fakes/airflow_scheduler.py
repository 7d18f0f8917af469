"""The fake Airflow 2 with a scheduler's routes: DAG details, pools, health, pausing and triggering.

It serves what a `Replies` holds. Nothing is scheduled, except that `on_unpause` may add runs, and
a triggered run ends at once in `triggered_state`.
"""

import json
import re

from tests.support.fakes.airflow import ApiProblemError, FakeAirflow2

DAG = r"/api/v1/dags/([^/~]+)"


class FakeScheduler(FakeAirflow2):
    def __init__(self, replies):
        super().__init__(basic=None)
        self.replies = replies
        self.task_instances = replies.tasks
        self.on_unpause = lambda: None
        self.triggered_state = "success"
        self.queued_events = []

    def _route(self, request):
        for method, path, handler in (
            ("GET", f"{DAG}/details", self._get_dag),
            ("GET", "/api/v1/pools", self._list_pools),
            ("GET", f"{DAG}/dagRuns/[^/]+/taskInstances/([^/]+)/dependencies", self._list_holds),
            ("GET", f"{DAG}/datasets/queuedEvent", self._list_queued_events),
            ("PATCH", DAG, self._patch_dag),
            ("POST", f"{DAG}/dagRuns", self._trigger),
        ):
            match = re.fullmatch(path, request.path)
            if match and method == request.method:
                return 200, "application/json", json.dumps(handler(request, *match.groups()))
        return super()._route(request)

    def _health(self, _):
        return self.replies.health

    def _dags(self):
        return self.replies.dags

    def _list_dags(self, request):
        page = super()._list_dags(request)
        if request.get("only_active", str.lower, "true") == "true":
            page["dags"] = [dag for dag in page["dags"] if dag["is_active"]]
        return page

    def _runs(self, dag):
        return {
            (run["dag_id"], run["dag_run_id"]): run | {"execution_date": run["logical_date"]}
            for run in self.replies.runs
            if dag in (None, run["dag_id"])
        }

    def _get_run(self, request, dag, run):
        if (dag, run) not in self._runs(dag):
            raise ApiProblemError(404, "DAGRun not found")
        return self._runs(dag)[dag, run]

    def _list_pools(self, _):
        return {"pools": self.replies.pools, "total_entries": len(self.replies.pools)}

    def _list_queued_events(self, _, dag):
        events = [event for event in self.queued_events if event["dag_id"] == dag]
        if not events:
            raise ApiProblemError(404, "Queue event not found")
        return {"queued_events": events, "total_entries": len(events)}

    def _list_holds(self, _, dag, task):
        return self.replies.others.get(f"{dag}.{task}.dependencies", {"dependencies": []})

    def _patch_dag(self, request, dag):
        if set(request.body) != {"is_paused"}:
            raise ApiProblemError(400, detail="Property is read-only")
        self.replies.dags[dag] |= request.body
        self.on_unpause()
        return self.replies.dags[dag]

    def _trigger(self, request, dag):
        body = request.body
        for run in self._runs(dag).values():
            if (
                body["dag_run_id"] == run["dag_run_id"]
                or body["logical_date"] == run["logical_date"]
            ):
                raise ApiProblemError(409, "Conflict", "The DAG run already exists")
        run = body | {"dag_id": dag, "run_type": "manual", "state": self.triggered_state}
        self.replies.runs.append(run | {"start_date": self.replies.dags[dag]["last_parsed_time"]})
        return run
