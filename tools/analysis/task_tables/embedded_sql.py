"""Finds the SQL in the strings of a Python file, without running it."""

import ast
import re
import warnings

_STATEMENT_START = re.compile(
    r"\s*(?:select|with|insert|merge|create|update|delete)\s", re.IGNORECASE
)
# The parameters of database drivers: "%s" and "%(day)s".
_PARAMETER = re.compile(r"%(?:\(\w+\))?s|\{\}")
_PLACEHOLDER = "{value}"
_MAX_STATEMENTS = 30
_FILE_NAME = "<task>"

# Python warns of an odd escape in the code that it parses. That code is not the copilot's own.
warnings.filterwarnings("ignore", module=_FILE_NAME)


def list_embedded_sql(source: str) -> list[str]:
    """Return each string that starts as a statement does, with placeholders for its values."""
    try:
        tree = ast.parse(source, _FILE_NAME)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    texts = []
    nodes: list[ast.AST] = [tree]
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            texts.append("".join(_read_text(part) or _PLACEHOLDER for part in node.values))
        elif isinstance(node, ast.Constant):
            texts.append(_read_text(node))
        elif not _is_docstring(node):
            nodes.extend(ast.iter_child_nodes(node))
    statements = list(filter(_STATEMENT_START.match, texts))[:_MAX_STATEMENTS]
    return [_PARAMETER.sub(_PLACEHOLDER, statement) for statement in statements]


def _read_text(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
