"""How each cause is put to a person, and what they should do about it."""

from typing import NamedTuple

from tools.causes import Cause


class Wording(NamedTuple):
    happened: str
    advice: str


WORDING: dict[Cause, Wording] = {
    "executor_oom": Wording(
        "ran out of executor memory", "Give the executors more memory, or split the work into more partitions."
    ),
    "driver_oom": Wording(
        "ran out of driver memory", "Give the driver more memory, or stop collecting or broadcasting large results."
    ),
    "worker_oom": Wording("ran out of memory", "Give the job more memory, or have it hold less data at once."),
    "data_skew": Wording(
        "was held up by skewed data", "Find the hot key, then filter it out, salt it or combine before grouping."
    ),
    "disk_full": Wording("ran out of disk", "Give the workers more disk, or shuffle less data."),
    "preemption": Wording(
        "lost the machines that it ran on", "Run it again; if this recurs, use fewer preemptible workers."
    ),
    "quota_exceeded": Wording("hit a quota", "Wait for the quota to refill, ask for less, or have it raised."),
    "query_resources": Wording(
        "needed more resources than a query may use",
        "Simplify or split the query; a plain rerun will fail the same way.",
    ),
    "permission_denied": Wording("was denied access", "Have the missing permission granted before any rerun."),
    "auth_expired": Wording("could not authenticate", "Renew or replace the job's credentials before any rerun."),
    "schema_drift": Wording(
        "met a schema that it does not expect",
        "Bring the job and the table's schema back in line; a plain rerun will fail the same way.",
    ),
    "bad_data": Wording(
        "met data that it cannot accept", "Repair or set aside the bad records; a plain rerun will fail the same way."
    ),
    "duplicate_keys": Wording(
        "met duplicate keys", "Find where the duplicates came in and remove them before any rerun."
    ),
    "missing_input": Wording("could not find its input", "Find out why the input is not there, and rerun once it is."),
    "stale_upstream": Wording(
        "was waiting on data that is late", "Chase the upstream load, then rebuild the affected tables in order."
    ),
    "timeout": Wording("ran out of time", "Find what made it slow before raising the limit."),
    "transient_service": Wording(
        "hit a passing service error", "Run it again, and give the task retries so that this heals by itself."
    ),
    "concurrent_write": Wording(
        "clashed with another writer", "Run it again once the other writer is done, and keep their schedules apart."
    ),
    "dependency_error": Wording("is missing a dependency", "Install or pin the library in the job's environment."),
    "code_error": Wording(
        "hit an error in its own code", "Fix or roll back the code; a plain rerun will fail the same way."
    ),
    "config_error": Wording("is misconfigured", "Correct the setting; a plain rerun will fail the same way."),
    "other": Wording("failed", "Read the evidence."),
}
