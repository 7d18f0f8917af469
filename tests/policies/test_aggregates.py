import pytest

from policies.sql.guard import check_aggregate_only, check_sql
from tests.policies.case_tables import split_cases

ALLOWED = split_cases("""
SELECT COUNT(*), COUNT(DISTINCT a), SUM(a) / NULLIF(COUNT(b), 0), ROUND(AVG(a), 2), STDDEV(a),
  ... 'x' FROM d.t HAVING COUNT(*) >= 5
SELECT MIN(a), CAST(MAX(DATE(ts)) AS STRING), CURRENT_DATE, COUNT(DISTINCT CONCAT(a, b)) FROM
  ... d.t HAVING COUNT(*) >= 5
SELECT CASE WHEN COUNT(*) > 0 THEN MAX(t.a) END FROM d.t AS t HAVING COUNT(*) >= 5
SELECT a, COUNT(*) FROM d.t GROUP BY a HAVING COUNT(*) >= 5
SELECT DATE(ts) AS day, COUNT(*) AS n FROM d.t GROUP BY day HAVING SUM(a) > 0 AND (n > 9) ORDER BY n
SELECT LOWER(a), MAX(b) FROM d.t GROUP BY 1 HAVING 5 <= COUNT(*)
SELECT a, b, COUNT(*) FROM d.t GROUP BY ALL HAVING COUNT(1) > 4
SELECT 'a', COUNT(*) FROM d.t UNION ALL (SELECT 'b', COUNT(*) FROM d.u)
SELECT (SELECT COUNT(*) FROM d.t) - (SELECT COUNT(*) FROM d.u) AS lost
WITH dupes AS (SELECT id, COUNT(*) AS n FROM d.t GROUP BY id) SELECT COUNT(*), MAX(n) FROM
  ... dupes HAVING COUNT(*) >= 5
SELECT MAX(amount) AS amount FROM (SELECT amount, CONCAT(a, b) AS c FROM d.t) HAVING COUNT(*) >= 5
""")

DENIED = split_cases("""
SELECT * FROM d.t
SELECT t.* FROM d.t AS t GROUP BY ALL HAVING COUNT(*) >= 5
SELECT DISTINCT email FROM d.t
SELECT email, COUNT(*) FROM d.t GROUP BY email
SELECT MAX(email) FROM d.t GROUP BY id
SELECT MIN(name), MIN(address) FROM d.t WHERE id = 7
SELECT SUM(salary) FROM d.t WHERE id = 7
SELECT email FROM d.t GROUP BY email HAVING COUNT(*) >= 4
SELECT email FROM d.t GROUP BY email HAVING COUNT(*) >= 5 OR TRUE
SELECT email FROM d.t GROUP BY email HAVING NOT COUNT(*) >= 5
SELECT email FROM d.t GROUP BY email HAVING COUNT(*) <= 5
SELECT email FROM d.t GROUP BY email HAVING SUM(5) >= 5
SELECT STRING_AGG(email) FROM d.t
SELECT ANY_VALUE(email), a FROM d.t GROUP BY ALL HAVING COUNT(*) >= 5
SELECT ARRAY_AGG(email) FROM d.t
SELECT MAX(email) OVER (PARTITION BY id) FROM d.t
SELECT MAX(t) FROM d.t HAVING COUNT(*) >= 5
SELECT MAX(CAST(x AS STRING)) FROM d.t AS x HAVING COUNT(*) >= 5
SELECT MIN(a || b) FROM d.t HAVING COUNT(*) >= 5
SELECT MIN(CONCAT(a, b)) FROM d.t HAVING COUNT(*) >= 5
SELECT MAX((a, b)) FROM d.t HAVING COUNT(*) >= 5
SELECT MAX(REPLACE('ab', 'a', email)) FROM d.t HAVING COUNT(*) >= 5
SELECT MAX(y) FROM (SELECT x AS y FROM (SELECT STRING_AGG(email) AS x FROM d.t)) HAVING
  ... COUNT(*) >= 5
SELECT MAX(x) FROM (SELECT 'a' AS x UNION ALL SELECT a || b FROM d.t) HAVING COUNT(*) >= 5
SELECT (SELECT email FROM d.t LIMIT 1)
SELECT (SELECT MAX(t.email)) FROM d.t AS t
SELECT ARRAY(SELECT email FROM d.t)
SELECT COUNT(*) FROM d.t UNION ALL SELECT id FROM d.t
""")

DIALECTS = ["bigquery", "duckdb"]


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        *[(dialect, sql) for dialect in DIALECTS for sql in ALLOWED],
        ("duckdb", "SELECT count(COLUMNS('.*')) FROM t"),
        (
            "bigquery",
            "SELECT TIMESTAMP_DIFF(CURRENT_TIMESTAMP(), MAX(ts), HOUR), COUNTIF(a IS "
            "NULL) FROM d.t HAVING COUNT(*) >= 5",
        ),
        (
            "bigquery",
            "SELECT APPROX_QUANTILES(a, 100)[OFFSET(50)], SAFE.LOG(SUM(a)), "
            "DATE_TRUNC(MAX(d), DAY) FROM d.t HAVING COUNT(*) >= 5",
        ),
        (
            "duckdb",
            "SELECT count(*) FILTER (WHERE a IS NULL), quantile_cont(a, [0.5, 0.9]), "
            "median(a) FROM t HAVING COUNT(*) >= 5",
        ),
        (
            "duckdb",
            "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY a), date_diff('day', "
            "min(d), max(d)) FROM t HAVING COUNT(*) >= 5",
        ),
    ],
)
def test_summaries_pass(dialect, sql):
    assert check_aggregate_only(sql, dialect).rule == "aggregate"


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        *[(dialect, sql) for dialect in DIALECTS for sql in DENIED],
        ("bigquery", "SELECT MAX(TO_JSON_STRING(STRUCT(a, b))) FROM d.t HAVING COUNT(*) >= 5"),
        ("bigquery", "SELECT APPROX_QUANTILES(email, 100000) FROM d.t HAVING COUNT(*) >= 5"),
        ("bigquery", "SELECT MAX(x) FROM d.t, UNNEST([a || b]) AS x HAVING COUNT(*) >= 5"),
        ("bigquery", "SELECT HLL_COUNT.INIT(email) FROM d.t"),
        ("bigquery", "SELECT COUNT(*) FROM d.t |> CROSS JOIN d.t"),
        ("duckdb", "FROM t"),
        ("duckdb", "SELECT COLUMNS('.*') FROM t"),
        ("duckdb", "SELECT lower(COLUMNS(['email'])) FROM t"),
        ("duckdb", "SELECT list_value(*COLUMNS('name|email')) FROM t"),
        ("duckdb", "SELECT date(ts) 'day' FROM t"),
        ("duckdb", "SELECT lower(payload -> '$.email') FROM t"),
        ("duckdb", "SELECT max(email, 1000) FROM t HAVING COUNT(*) >= 5"),
        ("duckdb", "SELECT max({'a': a, 'b': b}) FROM t HAVING COUNT(*) >= 5"),
        ("duckdb", "SELECT max(COLUMNS(*)) FROM t HAVING COUNT(*) >= 5"),
        ("duckdb", "SELECT max(x) FROM (SELECT a || b FROM t) AS s(x) HAVING COUNT(*) >= 5"),
        ("duckdb", "SELECT mode(a) FROM t"),
        ("duckdb", "SELECT (email).list() FROM t GROUP BY ALL HAVING count(*) >= 5"),
        ("duckdb", "SELECT histogram(a) FILTER (WHERE b) FROM t"),
    ],
)
def test_rows_are_denied_with_advice(dialect, sql):
    assert not check_sql(sql, dialect).denied
    verdict = check_aggregate_only(sql, dialect)
    assert (verdict.verdict, verdict.rule) == ("deny", "row-data")
    assert "HAVING COUNT(*) >= 5" in verdict.reason


def test_a_write_is_still_a_write():
    assert (
        check_aggregate_only("SELECT COUNT(*) FROM t; DROP TABLE t", "duckdb").rule == "loses-data"
    )
