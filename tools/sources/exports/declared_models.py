"""Describes a dbt model from the manifest, since dbt keeps only its last command's results."""

from collections.abc import Iterable

from tools.names import slugify
from tools.records import Run
from tools.records.runs import DECLARED_MODEL_PREFIX
from tools.sources.parsers.dbt import DbtAlias


def describe_declared_model(
    run_id: str, aliases: Iterable[DbtAlias], runs: Iterable[Run]
) -> list[Run]:
    """Return a run that stands for the last build of the model that the id names, if any.

    The run has no times. It has the variables of dbt's last command, which a rebuild repeats.
    """
    name = run_id.removeprefix(DECLARED_MODEL_PREFIX)
    models = [alias for alias in aliases if alias.is_model and _is_named(alias, name)]
    if len(models) != 1:
        return []
    [model] = models
    _kind, package, model_name = model.name.split(".", 2)
    declared = Run(
        where=model.name,
        id=f"{DECLARED_MODEL_PREFIX}{model_name}",
        system="dbt",
        job=slugify(model_name),
        pipeline=slugify(package),
        # Its table may hold rows, so a rebuild must be as safe as one after a success.
        state="succeeded",
        inputs=model.parents,
        outputs=(model.table,),
        writing=model.write_mode,
        spec={"unique_id": model.name},
    )
    recorded = next((run for run in runs if run.system == "dbt" and "vars" in run.spec), None)
    if recorded is None:
        return [declared]
    spec = declared.spec | {"vars": recorded.spec["vars"]}
    return [declared.model_copy(update={"spec": spec})]


def _is_named(model: DbtAlias, name: str) -> bool:
    return name in (model.table, model.name.split(".", 2)[-1])
