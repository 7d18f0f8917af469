"""From a described Dataproc batch to the `gcloud` command that submits it again, with nothing lost."""

from collections.abc import Iterator, Mapping
from typing import Any

from policies.commands import Shape
from tools.actions.base import Unfit
from tools.sources.parsers.dataproc import properties as submitted_properties

_SUBMIT = ("gcloud", "dataproc", "batches", "submit")
_URI = r"(?:gs|file|hdfs|https?)://\S+"
_NAME = r"[\w.:/@-]+"
_SCENARIOS = "runtimeConfig.autotuningConfig.scenarios"
_OUTPUT_ONLY = {
    *("name", "uuid", "createTime", "runtimeInfo", "state", "stateMessage", "stateTime", "creator", "operation"),
    "stateHistory",
}
# The gcloud subcommand for each kind of workload, and the field that is its positional argument.
_WORKLOADS = {
    "pysparkBatch": ("pyspark", "mainPythonFileUri"),
    "sparkBatch": ("spark", None),
    "sparkRBatch": ("spark-r", "mainRFileUri"),
    "sparkSqlBatch": ("spark-sql", "queryFileUri"),
}
# Each field that a flag can carry, and what the flag's value looks like.
_FLAGS = {
    "workload.mainClass": ("--class", r"[\w.$]+"),
    "workload.mainJarFileUri": ("--jar", _URI),
    "workload.pythonFileUris": ("--py-files", rf"(?:\^.\^)?{_URI}"),
    "workload.jarFileUris": ("--jars", rf"(?:\^.\^)?{_URI}"),
    "workload.fileUris": ("--files", rf"(?:\^.\^)?{_URI}"),
    "workload.archiveUris": ("--archives", rf"(?:\^.\^)?{_URI}"),
    "workload.queryVariables": ("--vars", r".+=.*"),
    "runtimeConfig.version": ("--version", r"\d+\.\d+"),
    "runtimeConfig.containerImage": ("--container-image", _NAME),
    "runtimeConfig.cohort": ("--cohort", _NAME),
    _SCENARIOS: ("--autotuning-scenarios", r"[\w,-]+"),
    "environmentConfig.executionConfig.serviceAccount": ("--service-account", _NAME),
    "environmentConfig.executionConfig.networkUri": ("--network", _NAME),
    "environmentConfig.executionConfig.subnetworkUri": ("--subnet", _NAME),
    "environmentConfig.executionConfig.networkTags": ("--tags", r"[\w,-]+"),
    "environmentConfig.executionConfig.kmsKey": ("--kms-key", _NAME),
    "environmentConfig.executionConfig.ttl": ("--ttl", r"(?:\d+[dhms])+"),
    "environmentConfig.executionConfig.stagingBucket": ("--staging-bucket", _NAME),
    "environmentConfig.executionConfig.authenticationConfig.userWorkloadAuthenticationType": (
        "--user-workload-authentication-type",
        r"\w+",
    ),
    "environmentConfig.peripheralsConfig.metastoreService": ("--metastore-service", _NAME),
    "environmentConfig.peripheralsConfig.sparkHistoryServerConfig.dataprocCluster": ("--history-server-cluster", _NAME),
    "runtimeConfig.properties": ("--properties", r".+=.*"),
    "labels": ("--labels", r"[\w=,-]+"),
}
_MAPPINGS = {"workload.queryVariables", "runtimeConfig.properties", "labels"}
_OWN_FLAGS = {
    "--project": r"[a-z0-9][a-z0-9.:-]*",
    "--region": r"[a-z]+-[a-z]+\d+",
    "--batch": r"[a-z0-9][a-z0-9-]{2,61}[a-z0-9]",
    "--request-id": r"[\w-]{1,40}",
    "--async": None,
}


def shapes(action: str) -> list[Shape]:
    return [
        Shape(
            action=action,
            words=(*_SUBMIT, command),
            positionals=(_URI,) if main else (),
            flags={**_OWN_FLAGS, **dict(_FLAGS.values())},
            required=frozenset({"--region"}),
            trailing=command != "spark-sql",
        )
        for command, main in _WORKLOADS.values()
    ]


def properties(batch: Mapping[str, Any]) -> dict[str, str]:
    return submitted_properties(batch.get("runtimeConfig", {}).get("properties", {}))


def submit_command(batch: Mapping[str, Any], changed: Mapping[str, str], batch_id: str, request_id: str) -> list[str]:
    kind = next((key for key in batch if key in _WORKLOADS), None)
    if kind is None:
        raise Unfit("gcloud cannot submit this kind of batch.")
    command, main = _WORKLOADS[kind]
    _, project, _, region, _, _ = batch["name"].split("/")
    inputs = {("workload" if key == kind else key): value for key, value in batch.items() if key not in _OUTPUT_ONLY}
    fields = dict(_flattened(inputs))
    if version := fields.get("runtimeConfig.version"):
        fields["runtimeConfig.version"] = ".".join(str(version).split(".")[:2])
    if scenarios := fields.get(_SCENARIOS):
        fields[_SCENARIOS] = [str(each).lower().replace("_", "-") for each in scenarios]
    fields["runtimeConfig.properties"] = {**properties(batch), **changed}
    fields["labels"] = {key: value for key, value in fields.get("labels", {}).items() if not key.startswith("goog-")}

    positional = [fields.pop(f"workload.{main}", "")] if main else []
    job_arguments = [str(argument) for argument in fields.pop("workload.args", [])]
    if lost := sorted(fields.keys() - _FLAGS.keys()):
        raise Unfit(f"gcloud has no flag for {', '.join(lost)}, so the batch cannot be reproduced faithfully.")
    for uri in [*positional, *(uri for name, uris in fields.items() if name.endswith("Uris") for uri in uris)]:
        if "://" not in uri:
            raise Unfit(f"gcloud would look for {uri!r} on this machine, because it has no scheme.")
    return [
        *_SUBMIT,
        command,
        *positional,
        f"--project={project}",
        f"--region={region}",
        f"--batch={batch_id}",
        f"--request-id={request_id}",
        *(f"{flag}={_flag_value(fields[name])}" for name, (flag, _) in _FLAGS.items() if fields.get(name)),
        "--async",
        *(["--", *job_arguments] if job_arguments else []),
    ]


def _flattened(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        if isinstance(value, dict) and prefix + key not in _MAPPINGS:
            yield from _flattened(value, f"{prefix}{key}.")
        elif value not in (None, "", [], {}):
            yield prefix + key, value


def _flag_value(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in sorted(value.items())]
    if not isinstance(value, list):
        return str(value)
    # gcloud splits on commas, silently, unless the value opens with another delimiter between carets.
    for delimiter in ",|~;@#":
        if not any(delimiter in item for item in value):
            return ("" if delimiter == "," else f"^{delimiter}^") + delimiter.join(value)
    raise Unfit("A value holds every delimiter that could separate it from the next.")
