"""Finds secrets in lists and calls, as in `auth=('etl', 'x')` and `login('etl', 'x')`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from policies.masking.names import classify_secret_name, is_harmless
from policies.masking.spans import OPENING_QUOTE, QUOTE, SecretSpan, Span, find_quoted
from policies.patterns import compile_lazily

# The limit keeps a line full of open brackets from being read again for each bracket.
_MAX_TOKENS = 64
_MAX_FUNCTION_NAME = 80
# A bracket, a comma, a quote or a line break. The last two may be escaped.
_TOKEN = compile_lazily(r"""[()\[\]{},\r\n]|(?<!\\)(?:\\*+["']|\\++n)""")
# What can stand before a positional string: spaces, and a prefix as in b'x'.
_BEFORE_STRING = compile_lazily(r"\s*+[bruf]{0,2}")
# The start of a tuple, list, set or call: `(`, `[`, `{'a',` or `new Login(`.
_LIST_OPENING = compile_lazily(
    rf"(?:new )?[\w.]{{0,{_MAX_FUNCTION_NAME}}}+\(|\[(?!\s*+\{{)|\{{(?={QUOTE}[^\"'\n]*+[\"'],)"
)
# A name that is given a value, as in `auth=` or `"auth": `.
_ASSIGNED_NAME = compile_lazily(
    rf"(?<![\w.-])(?P<name>[\w.-]++)(?:{QUOTE}\]?)? *+(?:=>|:=|[:=]) *+"
)
# The bracket of a call that has a string among its first arguments.
_CALL_BRACKET = compile_lazily(
    r"""\((?<=\w\()(?=[^"'()\n]{0,200}+(?:["']|\([^()\n]{0,200}+\), ))"""
)
_FUNCTION_NAME = compile_lazily(r"(?<![\w.])[\w.]++\Z")
_GETTER = compile_lazily(r"(?:get|load|read|fetch|find|has|is)(?!connection$)", re.IGNORECASE)
# Calls such as HTTPBasicAuth(user, password), smtp.login(...) and Credentials.basic(...).
_TAKES_USER_FIRST = compile_lazily(
    r"(?:auth|credentials?|creds|authenticat(?:e|or|ion|iontoken)|authprovider|log_?[io]n|connect"
    r"|simple_bind(?:_s)?|userpassword|(?:credentials?|authtokens)\.(?:basic|create|of))$",
    re.IGNORECASE,
)
# Calls such as DriverManager.getConnection(url, user, password).
_TAKES_ADDRESS_FIRST = compile_lazily(r"getConnection|FTP|FTP_TLS")
# Calls such as BearerAuth(token) and AzureKeyCredential(key).
_TAKES_ONLY_A_SECRET = compile_lazily(r"(?:bearer|token|key|sas)_?(?:auth|credentials?)$", re.I)
# Calls such as setPassword(password) and builder.password(password).
_SETTER = compile_lazily(r"(?:set|with|add)[_A-Z]|Set[A-Z]|password$")

CALL_HINTS = (
    "login(",
    "logon(",
    "log_in(",
    "log_on(",
    "connect(",
    "getconnection(",
    "ftp(",
    "ftp_tls(",
    "simple_bind",
)
"""Lower-case text of the calls that take a password and have no secret-looking name."""


class _Arguments(NamedTuple):
    """What stands between a pair of brackets."""

    strings: dict[int, Span]
    """The inside of each argument that is a quoted string, by the argument's position."""
    last_position: int
    end: int
    """The offset after the closing bracket, or the end of the line if there is no such bracket."""
    is_closed: bool


def find_list_value(text: str, start: int) -> Span | None:
    """Return the whole tuple, list or call that begins at `start`, if there is one."""
    opening = _LIST_OPENING.match(text, start)
    if not opening:
        return None
    arguments = _read_arguments(text, opening.end())
    if arguments.is_closed or arguments.strings:
        return start, arguments.end
    return None


def find_call_secrets(text: str) -> Iterator[SecretSpan]:
    """Yield the strings that a call takes by position as a password or a token."""
    for bracket in _CALL_BRACKET.finditer(text):
        function = _find_function_name(text, bracket.start())
        if not _takes_a_secret(function):
            continue
        arguments = _read_arguments(text, bracket.end())
        first_secret = _find_first_secret_position(function, arguments)
        for position, (start, end) in arguments.strings.items():
            if position >= first_secret and not is_harmless("password", text[start:end]):
                yield SecretSpan(start, end, "password")


def find_list_secrets(text: str) -> Iterator[SecretSpan]:
    """Yield each string in a list that is the value of a secret's name."""
    for assignment in _ASSIGNED_NAME.finditer(text):
        kind = classify_secret_name(assignment["name"])
        opening = _LIST_OPENING.match(text, assignment.end())
        if not kind or not opening:
            continue
        for start, end in _read_arguments(text, opening.end()).strings.values():
            if not is_harmless("password", text[start:end]):
                yield SecretSpan(start, end, kind)


def _find_function_name(text: str, bracket: int) -> str:
    """Return the dotted name that stands before a bracket."""
    name = _FUNCTION_NAME.search(text[max(0, bracket - _MAX_FUNCTION_NAME) : bracket])
    return name[0] if name else ""


def _takes_a_secret(function: str) -> bool:
    method = function.rpartition(".")[2]
    if _GETTER.match(method):
        return False
    if _TAKES_USER_FIRST.search(function) or _TAKES_ADDRESS_FIRST.fullmatch(method):
        return True
    return _is_secret_setter(method)


def _is_secret_setter(method: str) -> bool:
    return _SETTER.match(method) is not None and classify_secret_name(method) is not None


def _find_first_secret_position(function: str, arguments: _Arguments) -> int:
    """Return the position from which a call's strings are masked.

    Libraries differ in the order of the later arguments, so all of those count as secret.
    """
    method = function.rpartition(".")[2]
    if _TAKES_ADDRESS_FIRST.fullmatch(method):
        return 2
    if _TAKES_ONLY_A_SECRET.search(method):
        return 0
    if _is_secret_setter(method) and arguments.last_position == 0:
        return 0
    return 1


def _read_arguments(text: str, start: int) -> _Arguments:
    """Read from just after an opening bracket to its closing bracket, within one line."""
    strings: dict[int, Span] = {}
    position = 0
    depth = 1
    argument_start = start
    offset = start
    for _ in range(_MAX_TOKENS):
        token = _TOKEN.search(text, offset)
        if not token:
            break
        offset = token.end()
        symbol = token[0][-1]
        if symbol in ("\r", "\n", "n"):
            return _Arguments(strings, last_position=position, end=token.start(), is_closed=False)
        if symbol in "\"'":
            inside, offset = _read_string(text, token.start())
            if _BEFORE_STRING.fullmatch(text, argument_start, token.start()):
                strings[position] = inside
        elif symbol in "([{":
            depth += 1
        elif symbol in ")]}":
            depth -= 1
        elif depth == 1:
            position += 1
            argument_start = offset
        if depth == 0:
            return _Arguments(strings, last_position=position, end=offset, is_closed=True)
    return _Arguments(
        strings, last_position=position, end=_find_line_end(text, offset), is_closed=False
    )


def _read_string(text: str, start: int) -> tuple[Span, int]:
    """Return the inside of the string whose quote is at `start`, and the offset after it."""
    opening = OPENING_QUOTE.match(text, start)
    assert opening is not None
    inside_start, inside_end = find_quoted(opening)
    if text.startswith(opening[0], inside_end):
        return (inside_start, inside_end), inside_end + len(opening[0])
    return (inside_start, inside_end), inside_end


def _find_line_end(text: str, start: int) -> int:
    end = text.find("\n", start)
    return end if end >= 0 else len(text)
