"""Finds commands in text that is meant only to be read, and marks them."""

import re

from policies.patterns import compile_lazily

UNVETTED_MARK = "(not vetted)"

# A program's name is a command only before one of its own verbs, so that "the gcloud client timed
# out" and "dbt test failures" are not.
_SUBCOMMANDS = {
    "gcloud": "alpha|beta|auth|config|compute|composer|container|dataproc|dataflow|dataplex"
    "|functions|iam|kms|logging|organizations|projects|pubsub|run|scheduler|secrets|services"
    "|spanner|sql|storage|workflows",
    "gsutil": "acl|cat|cp|du|iam|ls|mb|mv|rb|rm|rsync",
    "bq": "cancel|cp|extract|head|load|ls|mk|query|rm|show|update",
    "kubectl": "apply|cordon|create|delete|describe|drain|edit|exec|get|logs|patch|rollout|scale",
    "terraform|tofu|pulumi": "apply|destroy|import|plan|state|taint|up",
    "helm": "install|rollback|uninstall|upgrade",
    "docker": "exec|kill|restart|rm|rmi|run|system",
    "git": "apply|checkout|clean|push|rebase|reset|revert",
    "pip3?|uv|npm|apt(?:-get)?|conda": "install|remove|uninstall",
    "systemctl": "disable|restart|start|stop",
    "airflow": "(?:backfill|connections|dags|db|pools|tasks|variables) "
    "(?:add|backfill|clean|clear|create|delete|pause|reset|run|set|test|trigger|unpause)",
    "aws": "ec2|iam|s3",
    "hdfs|hadoop": "dfs|fs",
}
_PROGRAMS = "|".join([*_SUBCOMMANDS, "dbt", "psql", "mysql", "spark-submit", "kill", "chmod"])
_SHELL_COMMAND = compile_lazily(
    "|".join(
        [
            *(rf"\b(?:{program})\s+(?:{verbs})\b" for program, verbs in _SUBCOMMANDS.items()),
            rf"\b(?:{_PROGRAMS})\s+--?\w",
            r"\bdbt\s+[a-z-]+\s+--?\w|--full-refresh|\brm\s+\S|\b(?:ba)?sh\s+-c|\|\s*(?:ba)?sh\b",
            r"\b(?:curl|wget)\s+(?:-|\S+[./]\w)|\bsudo\s+(?!(?:is|was|and|or|has|failed)\b)[a-z-]",
        ]
    )
)
# `drop table shop.orders` or `DROP TABLE`, but not "drop table permissions".
_SQL_WRITE = compile_lazily(
    r"\b(?:(?:DROP|TRUNCATE|ALTER|REPLACE)\s+(?:TABLE|SCHEMA|VIEW)"
    r"|DELETE\s+FROM|MERGE\s+INTO|INSERT\s+INTO)\s+(?:`|\w[\w-]*\.\w)"
    r"|\bUPDATE\s+\S+\s+SET\b|(?-i:\b(?:DROP|TRUNCATE) TABLE|\bDELETE FROM)",
    re.IGNORECASE,
)
_CODE_SPAN = compile_lazily(r"`([^`]+)`")
# Any program with a flag or a path, a known program with anything, or a script.
_CODE_COMMAND = compile_lazily(
    rf"[a-z][\w.-]*(?: [\w.-]+)* (?:--?[a-z]|\.?/)|(?:{_PROGRAMS}|make|python3?|bash) \w|\./\w"
)
_FENCE = compile_lazily(r"\s*(?:```|~~~)(?P<language>\w*)[^`]*$")
_SHELL_LANGUAGES = ("bash", "sh", "shell", "console", "zsh", "powershell")


def contains_command(text: str) -> bool:
    """Return whether the text spells out a shell command or SQL that writes.

    A tired person may paste a command from advice, and then no policy has checked it.
    """
    if _SHELL_COMMAND.search(text) or _SQL_WRITE.search(text):
        return True
    return any(_CODE_COMMAND.match(span) for span in _CODE_SPAN.findall(text))


def mark_commands(text: str) -> str:
    """Return Markdown with a mark after each line, and each code block, that holds a command."""
    lines = []
    block: list[str] | None = None
    for line in text.split("\n"):
        is_fence = _FENCE.match(line) is not None
        if block is None and not is_fence:
            lines.append(_mark_line(line))
            continue
        lines.append(line)
        if block is None:
            block = [line]
        elif is_fence:
            lines += _list_block_marks(block)
            block = None
        else:
            block.append(line)
    return "\n".join(lines + _list_block_marks(block or []))


def _mark_line(line: str) -> str:
    if not contains_command(line):
        return line
    # Text after a table's last bar would not be shown.
    body = line.rstrip().removesuffix("|").rstrip()
    return f"{body} {UNVETTED_MARK}{line[len(body) :]}"


def _list_block_marks(block: list[str]) -> list[str]:
    fence = _FENCE.match(block[0]) if block else None
    if fence is None:
        return []
    has_command = contains_command("\n".join(block)) or any(map(_CODE_COMMAND.match, block))
    return [UNVETTED_MARK] if has_command or fence["language"] in _SHELL_LANGUAGES else []
