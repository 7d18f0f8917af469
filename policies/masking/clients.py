"""Lists the programs that take a password on their command line, and where each takes it.

A short flag means nothing by itself: `-p` is a password to `sshpass` and a port to `ssh`.
"""

from dataclasses import dataclass

from policies.masking.spans import QUOTE

# What stands between two arguments: `a b`, `'a', 'b'`, `"a","b"`, `"a" "b"` or `a, b`.
_GAP = rf"(?:(?:{QUOTE})?,?(?:\s|\\++[nt](?=\s)|\\++(?=\s))++|{QUOTE},)"
_NEXT = rf"{_GAP}(?:{QUOTE})?"
_ARGUMENT_START = r"""(?<=[\s"',\[])"""
_PLAIN_ARGUMENT = r"""[^\s"'\\,-][^\s"'\\,]{0,200}+"""


@dataclass(frozen=True)
class Client:
    """Programs that take a password in the same way. Each field is a pattern."""

    programs: str
    """Their names, with `|` between them."""
    lead: str
    """What comes just before the password."""
    subcommand: str = ""
    """What must follow the program's name, if only some of its commands take a password."""
    has_oracle_login: bool = False
    """Whether the password is written as `user/password@database`."""


def _after_flag(flags: str) -> str:
    """Return the lead for a value that is joined to its flag, or that follows it."""
    return rf"{_ARGUMENT_START}(?:{flags})(?:{_GAP}|=|(?!{QUOTE}(?:[\s,\])]|$)))"


def _after_word(flags: str) -> str:
    """Return the lead for a value that is never joined to its flag."""
    return rf"{_ARGUMENT_START}(?:{flags})(?:{_GAP}|=)"


def _after_user(flags: str, separator: str) -> str:
    """Return the lead for a value such as `user:password`."""
    user = rf"""[^\s"'{separator}]{{0,128}}+"""
    return rf"{_after_flag(flags)}(?P<quote>{QUOTE})?{user}(?<!\[masked){separator}(?!//)"


def _after_arguments(count: int) -> str:
    """Return the lead for a value that follows `count` arguments, flags aside."""
    flags = rf"(?:{_NEXT}-\w{{1,20}}+){{0,4}}+"
    return rf"\A{flags}(?:{_NEXT}{_PLAIN_ARGUMENT}){{{count}}}{_GAP}(?![<>|&])"


_MYSQL = (
    "mysql|mysqldump|mysqladmin|mysqlimport|mysqlcheck|mysqlpump|mysqlsh|mysqlshow|mysqlslap|"
    "mysqlbinlog|mysql_upgrade|mariadb|mariadb-dump|mariadb-admin|mariadb-import|mariadb-check|"
    "mariabackup|xtrabackup|singlestore"
)
_ORACLE = "sqlplus|sqlldr|sqlcl|expdp|impdp|rman|dgmgrl"
_MONGO = (
    "mongo|mongosh|mongodump|mongorestore|mongoexport|mongoimport|mongostat|mongotop|mongofiles"
)
_LDAP = (
    "ldapsearch|ldapadd|ldapmodify|ldapdelete|ldapwhoami|ldappasswd|ldapcompare|ldapmodrdn|ldapexop"
)
_SAMBA = "smbclient|smbget|smbcacls|smbtree|rpcclient|winexe"
_REGISTRIES = "docker|podman|buildah|skopeo|nerdctl|helm|oras|crane|az|oc|cf|argocd|fly"
# The word `login`, after at most four other arguments.
_LOGIN = rf"(?:{_NEXT}-{{0,2}}{_PLAIN_ARGUMENT}){{0,4}}?{_NEXT}login\b"
# The `etl/` of `etl/password@database`.
_ORACLE_LOGIN = rf"""(?<=[\s"',=])(?P<quote>{QUOTE})?[A-Za-z][\w$#\[\]]{{0,127}}+/(?!/)"""
# After these clients, a separate word is a database's name, unless it does not look like one.
_MYSQL_FLAG = (
    rf"{_ARGUMENT_START}-p(?!(?:ort|rint0?|rune|erm|ath)\b)"
    rf"(?:{_GAP}(?=(?:{QUOTE})?[a-z]*+[A-Z!@#%])|(?![\s,\])]|{QUOTE}(?:[\s,\])]|$)))"
)

CLIENTS = [
    Client(_MYSQL, _MYSQL_FLAG),
    Client("sqlcmd|bcp|isql|osql|tsql|sqsh|freebcp|mssql-cli|ipmitool", _after_flag("-P")),
    Client("mosquitto_pub|mosquitto_sub|zip|unzip|zipcloak", _after_word("-P")),
    Client("mysqladmin|mariadb-admin", _after_word("password")),
    Client("isql|iusql", _after_arguments(2)),
    Client("sshpass", rf"\A(?:{_NEXT}-v)?{_NEXT}{_after_flag('-p')}"),
    Client("redis-cli|valkey-cli|keydb-cli|redis-benchmark", _after_word("-a")),
    Client(f"{_MONGO}|mydumper|myloader|7z|7za|unrar", _after_flag("-p")),
    Client("beeline|sqlline|cqlsh|cypher-shell|influx|rabbitmqadmin|hdbsql", _after_word("-p")),
    Client("couchbase-cli|cbimport|cbexport|ncftpput|ncftpget|twine|smbmap", _after_word("-p")),
    Client("vsql|db2", _after_word("-w|using|USING")),
    Client("nzsql|nzload|nodetool|plink|pscp|psftp", _after_word("-pw")),
    Client(_LDAP, _after_flag("-w")),
    Client("ldappasswd", _after_word("-[as]")),
    Client(_REGISTRIES, _after_flag("-p"), subcommand=_LOGIN),
    Client("az", _after_word("-p"), subcommand=rf"{_NEXT}(?:sql|postgres|mysql)\b"),
    Client("airflow", _after_word("-p"), subcommand=rf"{_NEXT}users\b"),
    Client("keytool", _after_word("-new")),
    Client("openssl", rf"{_after_word('-[kK]')}|\bpass:"),
    Client("rabbitmqctl", rf"(?:add_user|change_password){_NEXT}{_PLAIN_ARGUMENT}{_GAP}"),
    Client("htpasswd", rf"\A{_NEXT}-(?=\w*b)\w++(?:{_NEXT}{_PLAIN_ARGUMENT}){{1,2}}{_GAP}"),
    Client("curl", _after_user("-[sSLkfviIG]{0,6}[uU]|--user|--proxy-user", ":")),
    Client("etcdctl|skopeo|podman", _after_user("--(?:src-|dest-)?creds", ":")),
    Client("etcdctl|http|https|xh", _after_user("-a|--auth|--user", ":")),
    Client("lftp", _after_user("-u", ",")),
    Client(_SAMBA, _after_user("-U|--user", "%")),
    Client("smbclient", _after_arguments(1)),
    Client(_ORACLE, _ORACLE_LOGIN, has_oracle_login=True),
]
