"""Decides which names are those of secrets, and which values are clearly not secret."""

import re
from functools import lru_cache

from policies.patterns import compile_lazily

NAME_HINTS = ("pass", "pw", "secret", "token", "key", "cred", "auth", "cookie", "sig")
"""Lower-case text, one of which every secret's name holds."""

MARKER = compile_lazily(r"\[masked:([a-z-]+)\]")
"""What replaces a secret. The group is the secret's kind."""

_MAX_NAME_LENGTH = 200
_MAX_COUNT_DIGITS = 5

# One word of a name in any style: `DB`, `Password` or `password`.
_WORD = compile_lazily(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# Words that can follow a secret's name without changing what it is, as in `password_prod`.
_QUALIFIERS = (
    r"(?:_(?:value|val|string|str|text|plain|raw|hash|b|base|enc|encoded|encrypted|json|data|pem"
    r"|old|new|v|prod|production|staging|stg|dev|test|qa|uat|confirm|confirmation|ro|rw|readonly"
    r"|admin|primary|secondary|replica|backup|eu|us|uk))*"
)
# A team can put any word after a variable's name, as in `DB_PASSWORD_REPORTING`.
_VARIABLE_NAME = compile_lazily(
    r"(?:\w*_)?(?P<secret>PASSWORD|PASSWD|(?:API|SECRET|PRIVATE|ACCESS)_?KEY|CLIENT_SECRET"
    r"|(?:API|AUTH|ACCESS|BOT)_TOKEN)(?P<suffix>(?:_[A-Z0-9]+){1,3})"
)
# These words make it a fact about the secret, or an error code such as `API_KEY_REVOKED`.
_ABOUT_A_SECRET = compile_lazily(
    r"_(?:ID|NAME|FILE|PATH|DIR|URL|URI|ARN|ENV|VAR|SECRET|VERSION|TYPE|HEADER|PARAM|FIELD|PREFIX"
    r"|SOURCE|COMMAND|CMD|LENGTH|MIN|MAX|POLICY|ALGORITHM|SCOPES?|TTL|AGE|EXPIR[A-Z]+|LIFETIME"
    r"|TIMEOUT|ROTAT[A-Z]+|RESETS?|CHANGE|INVALID|MISSING|ERROR|NOT|(?!SHARED)[A-Z]+ED)"
    r"(?![A-Z])"
)
# The last word decides: `db_password` is a secret, `password_file` and `input_tokens` are not.
# These match a name that is rewritten in lower case, with `_` before each word.
_NAME_ENDINGS = {
    "password": (
        r"password|passwd|pass_?phrase|passcode|_pwd?|_pass"
        r"|(?:store|key|db|ssh|bind)pass|(?:db|mysql|user)pwd"
    ),
    "secret": r"secret|_credentials?|_creds|_auth|_secret_key_base",
    "token": r"(?<!page_)(?<!next_)(?<!continuation_)(?<!sync_)(?<!resume_)token|_authorization",
    "cookie": r"_cookies?",
    "signature": r"_(?:goog|amz|oauth)_signature|^_sig",
    "key": (
        r"(?:api|secret|private|_access|_account|_encryption|_signing|_auth|_master|_license"
        r"|_shared|_client|_fernet|_sas|_subscription|_hmac|_ssh|_app|_routing|_integration)_?key"
        r"|_azure_account_key_\w+"
    ),
}
_NAME_PATTERNS = {
    kind: compile_lazily(rf"(?:{ending}){_QUALIFIERS}$") for kind, ending in _NAME_ENDINGS.items()
}
# What stands in place of a secret: nothing, `None`, `***`, `${NAME}` or a Secret Manager path.
_PLACEHOLDER = compile_lazily(
    r"|true|false|yes|no|null|none|nil|string|undefined|required|missing"
    r"|\*+(?:\(redacted\))?|[\[<(]?(?:redacted|hidden)[\]>)]?|(?:\w+ )?\[masked:[a-z-]+\]"
    r"|\$\{\w+\}|\{\{[^{}]*\}\}|%s|\?|projects/[\w-]+/secrets/[\w/-]+",
    re.IGNORECASE,
)
_PATH = compile_lazily(r"(?:gs://|[~.]?/)[\w./-]*")


def format_marker(kind: str) -> str:
    """Return the text that replaces a secret of this kind."""
    return f"[masked:{kind}]"


def may_name_a_secret(text: str) -> bool:
    """Return whether the text could name a secret. This is quick, and may wrongly say yes."""
    lowered = text.lower()
    return any(hint in lowered for hint in NAME_HINTS)


def classify_secret_name(name: str) -> str | None:
    """Return the kind of secret that a name stands for, or None if it is an ordinary name."""
    return _classify_short_name(name[-_MAX_NAME_LENGTH:])


@lru_cache(maxsize=4096)
def _classify_short_name(name: str) -> str | None:
    normalised = "_" + "_".join(_WORD.findall(name)).lower()
    for kind, pattern in _NAME_PATTERNS.items():
        if pattern.search(normalised):
            return kind
    variable = _VARIABLE_NAME.fullmatch(name)
    if variable and not _ABOUT_A_SECRET.search(variable["suffix"]):
        return _classify_short_name(variable["secret"])
    return None


def is_harmless(name: str, value: str) -> bool:
    """Return whether a value is safe to show although its name looks secret."""
    if _PLACEHOLDER.fullmatch(value):
        return True
    lowered = name.lower()
    # A small number is a count, as in dbt's PASS=12, unless it is clearly a password.
    if value.isdigit() and len(value) <= _MAX_COUNT_DIGITS:
        return lowered == "pass" or classify_secret_name(name) != "password"
    if lowered.endswith(("credentials", "creds")) or lowered == "pwd":
        return _PATH.fullmatch(value) is not None
    # A word is a mechanism, as in auth=KERBEROS.
    return lowered.endswith("auth") and value.isalpha()
