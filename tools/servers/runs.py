from mcp.server import MCPServer

from tools.names import slug
from tools.records import Result, Run, time_order
from tools.servers.serving import Limit, first, reply, serve
from tools.sources.base import Estate


def server(estate: Estate) -> MCPServer:
    async def list_runs(job: str = "", limit: Limit = 20) -> Result[Run]:
        """Runs of jobs and tasks, newest first. `job` narrows them by job or pipeline name."""
        found = await estate.ask(lambda source: source.runs())
        alive = (run for run in found.items if run.state != "running" or run.id not in estate.dead_runs)
        runs = [run for run in alive if slug(job) in f"{run.job} {run.pipeline or ''}"]
        runs.sort(key=lambda run: time_order(run.started or run.ended), reverse=True)
        listed = first(found, runs, limit, "runs")
        brief = [run.model_copy(update={"code": "", "settings": {}, "spec": {}}) for run in listed.items]
        return Result(items=brief, gaps=[*listed.gaps, *estate.problems()], now=estate.now())

    async def describe_run(run: str) -> Result[Run]:
        """One run by id, with its settings, its code or SQL, and its error."""
        found = await estate.ask(lambda source: (each for each in source.runs() if each.id == run))
        return found if found.items else reply(found, [], f"No run has the id {run}.")

    return serve("runs", list_runs, describe_run)
