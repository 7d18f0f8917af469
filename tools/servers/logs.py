"""The tools that list, read and search logs."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from mcp.server import MCPServer
from pydantic import Field

from policies.masking.masker import mask
from tools.records import Gap, Log, LogLine, Result, time_sort_key
from tools.servers.log_lines import read_lines_around
from tools.servers.log_selection import select_logs
from tools.servers.registration import About, Limit, create_mcp_server, limit_items, replace_items
from tools.sources.base import Source, SourceSet
from tools.sources.logs.digest import is_error

_LineCount = Annotated[int, Field(ge=0, le=500)]
_MAX_LOGS_SEARCHED = 20


def build_server(sources: SourceSet) -> MCPServer:
    """Return the `logs` server."""

    async def list_logs(about: About, containing: str = "", limit: Limit = 30) -> Result[Log]:
        """Logs, newest first. `containing` narrows them by id. Among many, the logs of good tasks
        are sampled, except those of a run or day named in `about`."""
        result = await sources.ask(Source.logs)
        logs = [log for log in result.items if containing.lower() in log.id.lower()]
        logs.sort(key=lambda log: time_sort_key(log.started), reverse=True)
        listed, gaps = select_logs(logs, about, limit)
        return replace_items(result, listed, *gaps)

    async def read_log(log: str, limit: Limit = 40) -> Result[LogLine]:
        """A log's errors, warnings and last lines, oldest first, with repeats collapsed. `log` is
        an id from list_logs."""
        result = await sources.ask(Source.read_log, log)
        gaps = []
        if not result.items and not result.gaps:
            text = f"Log {log} is not there, or has no lines."
            gaps.append(Gap(kind="not_found", subject=log, text=text))
        lines = _select_lines(result.items, limit)
        return replace_items(result, lines, *gaps, *sources.list_problems())

    async def search_logs(
        text: Annotated[str, Field(min_length=2)], log: str = "", limit: Limit = 20
    ) -> Result[LogLine]:
        """Lines that contain `text` (not a regex; any case), in one log or in all, with repeats
        collapsed."""
        result = await sources.ask(Source.search_logs, text, log or None)
        # A match inside a masked value would let a caller guess a secret letter by letter.
        lines = [line for line in result.items if text.lower() in mask(line.line).lower()]
        lines.reverse()
        return limit_items(result, lines, limit, "matching lines")

    async def read_lines(
        where: str = "", log: str = "", before: _LineCount = 20, after: _LineCount = 20
    ) -> Result[LogLine]:
        """The lines around a place, such as job.log:120, with nothing collapsed. Add the id of its
        `log` if the place does not start with that. With only `log`, its last lines."""
        logs = await sources.ask(Source.logs)
        gaps = [gap for gap in logs.gaps if gap.could_hide_problem]
        for candidate in _list_logs_with_place(logs.items, where, log, is_live=sources.is_live):
            read = partial(
                read_lines_around,
                log=candidate.id,
                file=candidate.part_of or candidate.id,
                where="" if where == candidate.id else where,
                before=before,
                after=after,
            )
            result = await sources.query_all(read)
            if result.items:
                return replace_items(result, result.select(LogLine))
            gaps += result.gaps
        text = f"No line was found at {where or log}. Give a place and a log that a tool returned."
        gaps.append(Gap(kind="not_found", subject=where or log, text=text))
        return Result(gaps=gaps, blind=any(gap.could_hide_problem for gap in gaps))

    return create_mcp_server("logs", list_logs, read_log, read_lines, search_logs)


def _list_logs_with_place(logs: list[Log], where: str, name: str, *, is_live: bool) -> list[Log]:
    """Return the logs that may hold the place. The places of a text log start with its file."""
    names = {name} if name else {where, where.rpartition(":")[0]}
    named = [log for log in logs if log.id in names or log.part_of in names]
    if named or name or is_live or not where:
        # With a live source, each guess would be another request.
        return named[:1]
    logs = sorted(logs, key=lambda log: log.where.rpartition(":")[0] not in names)
    return logs[:_MAX_LOGS_SEARCHED]


def _select_lines(lines: Sequence[LogLine], limit: int) -> list[LogLine]:
    """Return at most `limit` lines in their order. Errors are kept first, and then later lines."""
    ranked_positions = sorted(range(len(lines)), key=lambda index: is_error(lines[index].line))
    return [lines[index] for index in sorted(ranked_positions[-limit:])]
