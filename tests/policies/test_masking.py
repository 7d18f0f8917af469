import base64
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policies.masking.masker import is_masked, mask, mask_data
from tests.policies.case_tables import split_cases

quick = settings(derandomize=True, database=None, deadline=None, max_examples=150)

SECRET = "Zx9" + "qLm-Wv42"
BODY = base64.b64encode(random.Random(1).randbytes(48)).decode()
FILLER = "a1B2c3D4e5" * 4
BEGIN, END = (f"-----{word} PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))

FORMS = split_cases(r"""
postgresql://etl:§@db.example.com:5432/orders
redis://:§@cache/0
jdbc:mysql://db/orders?user=etl&password=§&ssl=true
jdbc:sqlserver://db;user=etl;Password={§};encrypt=true
jdbc:oracle:thin:etl/§@db:1521/orders
etl:§@tcp(db:3306)/orders
Server=db;Uid=etl;Pwd=§;
host=db password='§' dbname=orders
PGPASSWORD=§ psql
export DB_PASSWORD_PROD="§"
DB_PASSWORD_REPORTING=§
STRIPE_API_KEY_ACME_2=§
password_ro=§
machine api.example.com login etl password §
db.example.com:5439:orders:etl:§
AWS_SECRET_ACCESS_KEY = §
password\t=\t§
run\xa0--password §
--conf spark.hadoop.fs.s3a.secret.key=§ --verbose
spark.hadoop.fs.s3a.secret.key §
(spark.db.password,§)
fs.azure.account.key.acct.dfs.core.windows.net=§
<name>fs.s3a.secret.key</name><value>§</value>
<password>§</password>
.option("password", "§")
conf["apiKey"] = "§"
{"client_secret": "§", "user": "etl"}
{'password': '§'}
{"msg": "{\"password\": \"§\", \"a\": 1}"}
  password: § # rotated
login with password: §
could not use token: §
run --password § --user etl
['--db-password', '§']
mysql -u etl -p§ orders
curl -u etl:§ localhost
ALTER USER etl WITH PASSWORD '§'
CREATE USER etl IDENTIFIED BY '§'
ALTER USER etl IDENTIFIED BY § ACCOUNT UNLOCK
create user etl identified by "§";
create secret (type s3, key_id 'etl', secret '§')
SET s3_secret_access_key TO '§';
aws configure set aws_secret_access_key § --profile etl
airflow variables set crm_api_token §
Authorization: Bearer §
-H "Authorization: Basic §" -v
{"Authorization": "§"}
sent bearer § upstream
X-Goog-Api-Key: §
https://storage.googleapis.com/b/o?X-Goog-Signature=§&x=1
https://a.blob.core.windows.net/c?sv=1&sig=§
""")

READABLE = split_cases(r"""
API_KEY_REVOKED: ask the vendor for another
ACCESS_TOKEN_SCOPE_INSUFFICIENT: Request had insufficient authentication scopes
DB_PASSWORD_FILE=/run/db
invalid_grant: Invalid JWT Signature.
token expired
the user is identified by name, secret 'crm-login' was not found
could not set api_token for the client, or set password to the default
Error getting access token from metadata server at: http://metadata/computeMetadata/v1/token
Failed to refresh token: connection refused
Unable to acquire impersonated credentials: PERMISSION_DENIED
Unexpected token: }
FATAL: password authentication failed for user "etl"
Access denied for user 'etl'@'10.0.0.1' (using password: YES)
input_tokens=12 max_token=4096 partition_key=day primary_key: id spark.authenticate=true
  ... nextPageToken=abc123
Done. PASS=12 WARN=0 ERROR=1
GOOGLE_APPLICATION_CREDENTIALS=/etc/keys/etl.json PWD=/srv/etl password_file=/run/pw
secret=projects/p/secrets/db/versions/1 password=${DB_PASSWORD} password=None password=***
columns ['id', 'password', 'email', 'token', 'name']
google.auth.exceptions.RefreshError: Bearer token is missing
image@sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
123e4567-e89b-42d3-a456-426614174000 table@1700000000000 java.lang.Object@1a2b3c
abfss://container@account.dfs.core.windows.net/x git@github.com:acme/etl.git
spark://CoarseGrainedScheduler@m.c.acme.internal:7077
http://airflow:8080/dags/a@b https://host:443?x=a@b
serviceAccount:etl@acme-prod.iam.gserviceaccount.com
wrote 4111111111111112 rows at 1700000000000004, job_id=4111111111111111, 0.4111111111111111
AbstractTransactionalDataSourceSpringContextTestsFactoryBeanImpl
""")


@pytest.mark.parametrize("form", FORMS)
def test_only_the_secret_goes(form):
    masked = mask(form.replace("§", SECRET))
    before, after = form.replace("{§}", "§").split("§")
    assert masked.startswith(before + "[masked:")
    assert masked.endswith("]" + after)
    assert SECRET[:3] not in masked and SECRET[-3:] not in masked
    assert mask(masked) == masked


@pytest.mark.parametrize("form", FORMS)
def test_escaping_as_json_hides_nothing(form):
    masked = mask(json.dumps({"log": "start\n" + form.replace("§", SECRET) + "\nend"}))
    assert SECRET not in masked
    assert json.loads(masked)["log"].endswith("\nend")


@pytest.mark.parametrize(
    "secret",
    [
        *[
            prefix + FILLER
            for prefix in (
                "ya29.",
                "AIza",
                "1//0",
                "GOCSPX-",
                "ghp_",
                "github_pat_",
                "xoxb-",
                "sk-",
            )
        ],
        "AKIA" + "ABCDEFGH12345678",
        "eyJ" + f"{FILLER}.{FILLER}.{FILLER}",
        "ada.o'neil+etl@example.co.uk",
        "ada%40example.com",
        "4111 1111 1111 1111",
        "378282246310005",
        f"{BEGIN}\n{BODY}\nAb==\n{END}",
        f"{BEGIN}\\n{BODY}\\nAb==\\n{END}",
        f"{BEGIN}\n{BODY}\n{BODY[:20]}",
    ],
    ids=lambda secret: secret[:6],
)
def test_secrets_known_by_their_look(secret):
    before, _, after = mask(f"saw {secret} in the log").partition("]")
    assert (before[:12], after) == ("saw [masked:", " in the log")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (BODY, "[masked:private-key]"),
        (f"INFO - {BODY}", "INFO - [masked:private-key]"),
        ("postgres://etl:p@ss#1@db/x", "postgres://etl:[masked:password]@db/x"),
        ("postgres://etl:a/b+c@db/x", "postgres://etl:[masked:password]@db/x"),
        ("adminPass=4821 smtpPwd=48213", "adminPass=[masked:password] smtpPwd=[masked:password]"),
        ("account: 4111 1111 1111 1111", "account: [masked:card]"),
        ("password=a;b,c&d'e next", "password=[masked:password] next"),
        ('"password": "a\\"b c", "x": 1', '"password": "[masked:password]", "x": 1'),
        ('"password": "cut sho', '"password": "[masked:password]'),
        ("password: correct horse\nuser: etl", "password: [masked:password]\nuser: etl"),
        ("secret: |\n  one\n  two\nuser: etl", "secret: [masked:secret]\nuser: etl"),
        ("> Cookie: a=1; session=2", "> Cookie: [masked:cookie]"),
        (
            "hooks.slack.com/services/" + f"T1/B2/{FILLER}",
            "hooks.slack.com/services/[masked:webhook]",
        ),
    ],
)
def test_awkward_values(text, expected):
    assert mask(text) == expected


@pytest.mark.parametrize("text", READABLE)
def test_diagnostics_stay_readable(text):
    assert mask(text) == text
    assert not is_masked(text)


def test_data_is_masked_by_key_and_by_flag():
    data = {
        "properties": {"spark:spark.db.password": SECRET, "spark.executor.memory": "4g"},
        "args": ["--password", SECRET, "--api-key=a b", "--day", "1"],
        "env": [{"name": "DB_PASS", "value": SECRET}],
        "owners": {"a@example.com": 1, "b@example.com": 2},
        "rest": [None, True, 1.5, {"input_tokens": 12, "has_password": True}],
    }
    masked = mask_data(data)
    assert SECRET not in str(masked) and SECRET in str(data)
    assert masked["args"] == [
        "--password",
        "[masked:password]",
        "--api-key=[masked:key]",
        "--day",
        "1",
    ]
    assert masked["properties"]["spark.executor.memory"] == "4g"
    assert list(masked["owners"].values()) == [1, 2] and "@" not in str(masked["owners"])
    assert masked["rest"] == data["rest"]
    assert mask_data(masked) == masked


PIECES = [
    *" \n\\\"'=:@,;&{}[]()",
    "password",
    "token",
    "--secret",
    "Authorization",
    "Bearer ",
    "x://",
    "a.io",
    SECRET,
]


@quick
@given(
    st.lists(st.sampled_from([*PIECES, BEGIN, END, BODY]) | st.text(max_size=2), max_size=20).map(
        "".join
    )
)
def test_masking_is_idempotent(text):
    assert mask(mask(text)) == mask(text)


@pytest.mark.parametrize(
    "piece", ["a", "\\", "\\n", "token ", "a@", "x://a:", "eyJ-", "token>", BEGIN]
)
def test_a_long_line_is_masked_to_its_end(piece):
    assert SECRET not in mask(END + piece * (100_000 // len(piece)) + f" password={SECRET}")


WRAPPERS = [
    repr,
    json.dumps,
    "({})".format,
    "ERROR é {} done".format,
    "a\n{}\r\nb".format,
    "a\xa0{}".format,
]
ASSIGNMENTS = [
    "{}={}",
    "{}\t=\t{}",
    '"{}": "{}"',
    "--{} {}",
    "<{0}>{1}</{0}>",
    "https://h/p?a=1&{}={}&b=2",
]


@quick
@given(
    st.sampled_from(ASSIGNMENTS),
    st.sampled_from(["password", "apiKey", "x-api-key", "CLIENT_SECRET"]),
    st.lists(st.sampled_from(WRAPPERS), max_size=3),
)
def test_a_secret_is_masked_however_its_line_is_wrapped(form, name, wrappers):
    text = form.format(name, SECRET)
    for wrap in wrappers:
        text = wrap(text)
    assert SECRET not in mask(text)
