"""Finds the tables that a job's committed code reads, for a job that no scheduler describes."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from copilot.evidence.client import ToolClient
from tools.names import ends_with_name, slugify
from tools.records import CodeLine

_CODE_SUFFIXES = ("py", "sh", "bash", "sql", "r", "rb", "pl", "js", "ts")
_CODE_FILE = re.compile(rf"[\w./-]+\.(?:{'|'.join(_CODE_SUFFIXES)})\b", re.IGNORECASE)
_REDIRECTION = re.compile(r">>?|\|\s*tee\b")
_COMMENT = re.compile(r"\s*(?:#|--\s|//)")
# "from sales.orders", 'JOIN "sales"."orders"', "copy orders to", 'table("sales.orders")'
_READ = re.compile(
    r"""(?:(?<!delete )\bfrom\s|\bjoin\s|\bcopy\s|table\()[\s"'`\\]*"""
    r"""([\w-]+(?:["`\\]*\.["`\\]*\w+)*)"""
    r"(?![\w.]*\s+import\b)\b",
    re.IGNORECASE,
)
_QUOTES = re.compile(r'["`\\]')
_MAX_FILES = 6
_MAX_LINES = 400


async def find_tables_read_by_job(
    job: str, tables: Sequence[str], tool_client: ToolClient
) -> list[str]:
    """Return those of the tables that the job's files read, or the files that they name."""
    if len(job) <= 1 or not tool_client.has_tool("search_code"):
        return []
    paths = await _find_job_files(job, tool_client)
    names = set()
    # The list grows while it is read, because a script may run other files.
    for path in paths:
        lines = await tool_client.fetch(CodeLine, "read_code", path=path, lines=_MAX_LINES)
        code = "\n".join(line.line for line in lines if not _COMMENT.match(line.line))
        names |= {_QUOTES.sub("", name).lower() for name in _READ.findall(code)}
        if len(paths) < _MAX_FILES:
            named = await _find_named_files(code, tool_client)
            paths += [other for other in named if other not in paths][: _MAX_FILES - len(paths)]
    return [table for table in tables if any(ends_with_name(table.lower(), name) for name in names)]


async def _find_job_files(job: str, tool_client: ToolClient) -> list[str]:
    """Return the files that have the job's name, or whose output a command sends to its log."""
    paths = []
    for spelling in dict.fromkeys([job, job.replace("_", "-")]):
        for match in await tool_client.fetch(CodeLine, "search_code", text=spelling):
            if match.number:
                command, *logs = _REDIRECTION.split(match.line)
                if f"_{job}_" in f"_{slugify(' '.join(logs))}_" and not _COMMENT.match(command):
                    paths += await _find_named_files(command, tool_client)
            elif _is_named_after(match.path, job):
                paths.append(match.path)
    return list(dict.fromkeys(paths))[:_MAX_FILES]


def _is_named_after(path: str, job: str) -> bool:
    return bool(_CODE_FILE.fullmatch(path)) and slugify(PurePosixPath(path).stem) == job


async def _find_named_files(code: str, tool_client: ToolClient) -> list[str]:
    """Return the committed files that some code names. It may run from any folder."""
    names = dict.fromkeys(PurePosixPath(path).name for path in _CODE_FILE.findall(code))
    paths = []
    for name in list(names)[:_MAX_FILES]:
        matches = await tool_client.fetch(CodeLine, "search_code", text=name)
        files = [match.path for match in matches if not match.number]
        paths += [path for path in files if PurePosixPath(path).name == name]
    return paths
