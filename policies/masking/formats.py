"""Masks secrets known by their own shape: vendors' tokens, credentials in URLs and private keys."""

import re
from dataclasses import dataclass
from functools import partial

from policies.masking.names import format_marker, is_harmless
from policies.patterns import compile_lazily

# The start of a word, which in escaped or URL-encoded text may directly follow `\n` or `%3D`.
_START = r"(?:(?<![\w-])|(?<=\\[nrt])|(?<=%[23][0-9A-F]))"


@dataclass(frozen=True)
class _Format:
    """One shape of secret."""

    kind: str
    hints: str
    """Lower-case fragments, one of which every match holds. They are quick to search for."""
    secret: str
    lead: str = _START
    """The pattern of what comes just before the secret, and is not masked."""


# A password in a URL can hold `@` and `/`. It ends at the last `@` before a query or another URL.
_URL_PASSWORD = r"""(?:(?!://|[?&;]\w{1,40}=|\\n|',)[^\s"]){1,256}(?=@[\w\[/%$({])"""
_DATABASE_SCHEME = (
    r"\b(?:postgres(?:ql)?|mysql|mariadb|mssql|oracle|redshift|mongodb|rediss?|amqps?)"
    r"(?:\+\w{1,20})?"
)
# The two parts of `etl/password@database`.
_ORACLE_USER = r"(?<![\w/.:@\\-])[A-Za-z][\w$#]{0,63}+/(?!_HOST@)"
_ORACLE_PASSWORD = r"""(?:\\*+"[^"\n]{1,128}+"|[^\s/"']{1,128})"""
_ORACLE_JDBC_USER = r"jdbc:oracle:\w{1,8}:[\w$#]{1,128}+/"
# The same shape names an image's digest, a package's version and a Kerberos principal.
_NOT_A_DATABASE = (
    r"(?!sha\d|v?\d+(?:\.\d+){0,2}(?![\w.])|[A-Z0-9-]+\.[A-Z0-9.-]+\b|main\b|master\b|latest\b)"
)
# It ends at a space or a quote, even an escaped one, or at an escaped line break.
_UNQUOTED_WORD = r"""(?:(?!\\++["'n])[^\s"'])++"""
# Words that a login follows: `connect as ` or `dsn=`.
_CONNECTING = (
    r"(?i:\b(?:conn|connect\w{0,10}(?: to| as| with| using| string)?|dsn|userid|logon))"
    r"""[\s=:("'\\]{1,6}+"""
)
_QUERY = r"(?:[?&]|&amp;|\\u0026|%3F|%26)"
_QUERY_NAME = (
    r"(?i:(?:app|sub|subscription-|user_?|x-)?key|code|auth_?code|code_verifier|appid|jwt|hmac|hash"
    r"|otp|ticket|sas|(?:client_)?assertion|session(?:_?id)?|sid|saml(?:response|request))"
)
# A status, a constant or a short word is not a key.
_QUERY_VALUE = (
    r"(?!(?:\d{1,5}|[a-z_.-]{1,7}|[A-Z]+(?:_[A-Z]+)+|\w{1,5})(?![\w%+/=.~-]))[\w%+/=.~!*$@-]++"
)

# The order matters: each format sees the text as the earlier ones left it.
_FORMATS = [
    # Passwords in URLs: plain, with escaped slashes, and URL-encoded.
    _Format(
        "password",
        hints="://",
        lead=r"""://[^\s:/?#"\[;]{0,128}+:""",
        secret=r"(?!\d+[/?,;])" + _URL_PASSWORD,
    ),
    _Format(
        "password",
        hints="://",
        secret=r"(?!\d+/\w+[?;])" + _URL_PASSWORD,
        lead=_DATABASE_SCHEME + r"://[\w.-]{1,128}+:",
    ),
    _Format(
        "password",
        hints=":\\",
        secret=r"(?!\d+\\)" + _URL_PASSWORD,
        lead=r":\\++/\\++/[\w.@%-]{0,128}+:",
    ),
    _Format(
        "password",
        hints="%2f%2f",
        secret=r"[\w%.~!*+-]{1,256}(?=%40\w)",
        lead=r"(?i:%2F%2F[\w.-]{0,128}+%3A)(?!\d+%2F)",
    ),
    _Format(
        "password",
        hints="%3d",
        secret=r"(?:(?!%26|%3[Bb])[\w%.~!*+-])++",
        lead=r"(?i:(?:password|passwd|pwd|secret|token|api_?key|%26sig|signature)%3D)",
    ),
    # jdbc:oracle:thin:etl/password@database
    _Format(
        "password", hints="jdbc:oracle", secret=_ORACLE_PASSWORD + "(?=@)", lead=_ORACLE_JDBC_USER
    ),
    _Format("password", hints="jdbc:oracle", secret=r"[^\s@]{1,128}+(?=@)", lead=_ORACLE_JDBC_USER),
    # Oracle's user/password@database, known by its address, its context or its password.
    _Format(
        "password",
        hints="@",
        secret=_ORACLE_PASSWORD + r"(?=@(?://\w|\((?i:description)|[\w.-]++:\d{4}[/:]\w))",
        lead=_ORACLE_USER,
    ),
    _Format(
        "password",
        hints="@",
        secret=rf"{_ORACLE_PASSWORD}(?=@{_NOT_A_DATABASE}\w)",
        lead=_CONNECTING + _ORACLE_USER,
    ),
    _Format(
        "password",
        hints="@",
        secret=rf"(?=[^\s/@]{{0,64}}?[A-Z])(?=[^\s/@]{{0,64}}?[\d!#$%])"
        rf"{_ORACLE_PASSWORD}(?=@{_NOT_A_DATABASE}\w)",
        lead=_ORACLE_USER,
    ),
    # Go's drivers, and addresses with no scheme.
    _Format(
        "password",
        hints="@",
        secret=r"(?!//)\S{1,128}(?=@(?:(?:tcp[46]?|unix|cloudsql[\w-]{0,20})?\([\w/\[:)]|/\w))",
        lead=r"(?<![\w:\[.-])[\w.-]{1,64}+:(?!\[masked)",
    ),
    _Format(
        "password",
        hints="@",
        secret=r"""(?![/\d]++[/:,]|/)[^\s"':]{1,128}"""
        r"""(?=@(?!sha\d)[\w.-]++(?::\d{2,5}\b|/\w++[/?]))""",
        lead=r"""(?<![^\s"'=(])(?!(?:serviceAccount|user|mailto):[\w.-]+@[\w-]+\.)"""
        r"[A-Za-z][\w.-]{0,63}+:",
    ),
    # Teradata's `.LOGON host/etl,password`.
    _Format(
        "password", hints=".logon", secret=r"[^\s;,]++", lead=r"(?i:\.logon) [^\s,]{1,200}+, ?"
    ),
    # `echo password | docker login --password-stdin`.
    _Format(
        "password",
        hints="-stdin kinit chpasswd",
        secret=r"""[^\s"'|$][^"'|\n]{0,200}?"""
        r"""(?=\\*+["']? ?\|[^|\n]{0,200}?(?:--password-stdin|kinit|chpasswd))""",
        lead=r"""\becho (?:-n )?\\*+["']?""",
    ),
    # A line of .netrc.
    _Format(
        "password",
        hints="login",
        secret=_UNQUOTED_WORD,
        lead=_START + r"(?:machine \S{1,253}+|default)\s++login \S{1,128}+\s++password ",
    ),
    # A line of .pgpass, with the port of PostgreSQL, PgBouncer or Redshift.
    _Format(
        "password",
        hints=":543 :6432: :6543:",
        secret=_UNQUOTED_WORD,
        lead=r":(?:543\d|6432|6543):[\w*-]{1,64}+:[\w*-]{1,64}+:",
    ),
    # Keys and tokens in query strings, SQL, URLs and headers.
    _Format("key", hints="? & \\u0026", secret=_QUERY_VALUE, lead=rf"{_QUERY}{_QUERY_NAME}="),
    _Format(
        "password",
        hints="identified",
        secret=r"[^'\n]++",
        lead=r"(?i:IDENTIFIED (?:WITH \w{1,40} )?BY) '",
    ),
    # Oracle's password has double quotes or none, so only its statement tells it from prose.
    _Format(
        "password",
        hints="identified",
        secret=r"""(?<=")[^"\\\n]++|(?!(?i:values|password|random) )[^\s"';\\]++""",
        lead=r"""(?i:(?:create|alter) user \S{1,128}+ identified by) (?:\\*+")?""",
    ),
    # An option of DuckDB's CREATE SECRET. In prose, `secret 'x'` gives a secret's name.
    _Format(
        "secret",
        hints="secret",
        secret=r"[^'\n]++",
        lead=r"(?i:create (?:\w{1,10} ){0,3}secret)\b[^;\n]{0,300}?[(,] ?secret '",
    ),
    _Format("token", hints="://", secret=r"(?=[A-Za-z_-]*+\d)\w{32,}+(?=@)", lead=r"https?://"),
    _Format(
        "token",
        hints="bearer",
        secret=r"(?=[A-Za-z._~+/-]*+\d|[\w.~+/-]{20})[\w.~+/-]{6,}+=*",
        lead=r"\b(?i:bearer)(?: +|%20)",
    ),
    _Format(
        "signature",
        hints="signature=",
        secret=r"[\w%+/=~.-]{6,}+",
        lead=r"(?:[?&;]|\\u0026)(?i:[a-z_-]{0,30}signature)=",
    ),
    # Tokens that start with a known prefix.
    _Format("jwt", hints="eyj", secret=r"eyJ[\w-]{8,}+(?:\.[\w-]*+){1,4}"),
    _Format("google-token", hints="ya29. 1//", secret=r"ya29\.[\w.-]{8,}+|1//[\w-]{20,}+"),
    _Format("google-key", hints="aiza gocspx-", secret=r"AIza[\w-]{20,}+|GOCSPX-[\w-]{10,}+"),
    _Format("aws-key", hints="akia asia", secret=r"(?:AKIA|ASIA)[A-Z0-9]{16}\b"),
    _Format(
        "github-token",
        hints="ghp_ gho_ ghu_ ghs_ ghr_ github_pat_",
        secret=r"(?:gh[pousr]|github_pat)_\w{20,}+",
    ),
    _Format("slack-token", hints="xox xapp-", secret=r"(?:xox[a-z]|xapp)-[\w-]{10,}+"),
    _Format(
        "webhook",
        hints="hooks.slack.com",
        secret=r"[\w/-]{10,}+",
        lead=r"hooks\.slack\.com/(?:services|workflows|triggers)/",
    ),
    _Format(
        "webhook",
        hints="/api/webhooks/ webhook.office",
        secret=r"[\w/@-]{20,}+",
        lead=r"(?:/api/webhooks|\.com/webhookb2)/",
    ),
    _Format(
        "key",
        hints="sk- _live_ _test_",
        secret=r"sk-(?=[a-z_-]*+[A-Z0-9])[\w-]{32,}+|[sr]k_(?:live|test)_[A-Za-z0-9]{16,}+",
    ),
    _Format("key", hints="sg.", secret=r"SG\.[\w-]{16,}+\.[\w-]{16,}+"),
    _Format("token", hints="glpat- pypi- hvs.", secret=r"(?:glpat-|pypi-AgE|hvs\.)[\w-]{20,}+"),
    _Format(
        "token",
        hints="npm_ hf_ dapi dbt",
        secret=r"(?:npm|hf)_[A-Za-z0-9]{30,}+|dapi[0-9a-f]{32}|dbt[cu]_[\w-]{40,}+",
    ),
]
_PATTERNS = [
    (form.kind, form.hints.split(), compile_lazily(f"({form.lead})({form.secret})", re.ASCII))
    for form in _FORMATS
]
_ALL_HINTS = " ".join(form.hints for form in _FORMATS).split()
_ANY_HINT = compile_lazily("|".join(re.escape(hint) for hint in _ALL_HINTS))

_MIN_KEY_LINE_LENGTH = 48
_LABEL = r"[A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
_BREAK = r"(?:\s|\\++[nr])"
# A private key in PEM form: a whole one, one that is cut short, or the end of one.
_PEM = compile_lazily(
    rf"-----BEGIN{_LABEL}(?:(?:[^-]|-(?!----)){{0,16000}}+-----END{_LABEL}"
    rf"|(?:{_BREAK}*+(?:[A-Za-z0-9+/=]{{16,}}+|(?:Proc-Type|DEK-Info): [\w,-]++))*+"
    rf"(?:{_BREAK}++[A-Za-z0-9+/=]++(?=\.\.\.|\Z))?)"
    rf"|(?<![A-Za-z0-9+/=])[A-Za-z0-9+/=]++{_BREAK}{{1,8}}+-----END{_LABEL}"
)
# A line of a key's body: alone, or at a PEM line's width after a log prefix.
_BODY_LINE = compile_lazily(
    rf"(?:^[ \t]*+[A-Za-z0-9+/]{{{_MIN_KEY_LINE_LENGTH},}}+={{0,2}}"
    r"|(?:(?<=[ \t\"'])|(?<=\\n))[A-Za-z0-9+/=]{64}(?:[A-Za-z0-9+/=]{6}){0,2})"
    r"(?=[ \t]*+\r?$|\\+[nr]|[\"'])",
    re.MULTILINE,
)


def mask_formats(text: str) -> str:
    """Return the text with each secret of a known shape masked, except private keys."""
    lowered = text.lower()
    if not _ANY_HINT.search(lowered):
        return text
    for kind, hints, pattern in _PATTERNS:
        if any(hint in lowered for hint in hints):
            text = pattern.sub(partial(_mask_match, kind), text)
    return text


def _mask_match(kind: str, match: re.Match[str]) -> str:
    lead, secret = match.group(1, 2)
    if is_harmless(kind, secret):
        return match[0]
    return lead + format_marker(kind)


def mask_private_keys(text: str) -> str:
    """Return the text with private keys, and single lines of them, masked."""
    if "PRIVATE KEY" in text:
        text = _PEM.sub(format_marker("private-key"), text)
    if len(text) < _MIN_KEY_LINE_LENGTH:
        return text
    return _BODY_LINE.sub(_mask_if_random, text)


def _mask_if_random(match: re.Match[str]) -> str:
    """Mask a line that mixes its cases evenly, as Base64 does and a digest or path does not."""
    line = match[0]
    upper_count = sum(map(str.isupper, line))
    lower_count = sum(map(str.islower, line))
    if min(upper_count, lower_count) >= len(line) / 5:
        return format_marker("private-key")
    return line
