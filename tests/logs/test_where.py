from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import binmetrics_spark as bm
from binmetrics_spark.config import plan_for
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.where.filtering import filtered
from tests.support.files import predictions, row_of, rows_by, run_of, write

ATOMS = [
    *("n > 1", "n <> 2", "2 >= n", "n = x", "x < 0.7", "x BETWEEN 0.1 AND 2", "n NOT BETWEEN -1 AND 1.5"),
    *("n IN (1, 2)", "n NOT IN (1, NULL)", "x IN (0, 0.7)", "n IS NULL", "t IS NOT NULL", "n = NULL"),
    *(
        "n IS DISTINCT FROM 2",
        "t IS NOT DISTINCT FROM c",
        "t = c",
        "t >= 'b'",
        "c IN ('a', 'B%')",
        "c <> 'a'",
    ),
    *("t LIKE 'a%'", "t NOT LIKE '_'", "c ILIKE 'b_'", "lower(c) = 'b%'", "length(t) > 1", "upper(t) = 'AB'"),
    *("flag", "flag = false", "flag IS NOT TRUE", "(n > 1) IS NULL", "(n > 1 OR flag) IS FALSE", "1 = 1"),
    *("coalesce(flag, true)", "coalesce(n, 0) < 1", "coalesce(c, 'a') = 'a'", "abs(n) = 1", "-n > 0"),
    *("n % 2 = -1", "n * x + 1 > 2", "x / 2 - n < 0", "money >= 10.10", "money = 3", "money > n"),
    *("d >= '2026-01-02'", "d = DATE '2026-01-01'", "ts < TIMESTAMP '2026-01-01 12:00:00'", "ts >= d"),
    *("d IN ('2026-01-01', '2026-01-03')", "big = 9007199254740993", "n = '2'", "small = 0.7", "s.a > 1"),
]


def table(rows=300):
    random = np.random.default_rng(0)

    def drawn(values, kind=None):
        return pa.array([*values, None], kind).take(random.integers(len(values) + 1, size=rows))

    return pa.table(
        {
            "label": np.arange(rows),
            "n": drawn([-3, -1, 0, 1, 2, 5], pa.int16()),
            "x": drawn([-0.0, 0.1, 0.7, 2.0, 9.5]),
            "small": drawn([0.7, 0.8], pa.float32()),
            "big": drawn([2**53, 2**53 + 1, 2**64 - 1], pa.uint64()),
            "money": drawn([Decimal("10.10"), Decimal("3.00"), Decimal("10.09")]),
            "t": drawn(["a", "ab", "b", "", "é"]),
            "c": drawn(["a", "b", "B%"]).dictionary_encode(),
            "flag": drawn([True, False]),
            "d": drawn([date(2026, 1, number) for number in (1, 2, 3)]),
            "ts": drawn([datetime(2026, 1, 1, 11), datetime(2026, 1, 2)]),
            "s": pa.StructArray.from_arrays([drawn([1, 2])], ["a"]),
        }
    )


def kept(rows, where, **settings):
    rows = rows.flatten()
    reading = plan_for("evaluate", {"where": where} | settings).reading
    batch = filtered(reading, ["label"], Batch.of_table(rows))
    return batch.array("label").to_pylist()


def random_condition(random, depth):
    if not depth:
        return random.choice(ATOMS)
    left, right = (random_condition(random, random.integers(depth)) for _ in range(2))
    return random.choice([f"({left}) AND ({right})", f"({left}) OR ({right})", f"NOT ({left})"])


def test_conditions_keep_the_rows_that_duckdb_keeps():
    import duckdb

    database, rows, random = duckdb.connect(), table(), np.random.default_rng(0)
    database.from_arrow(rows).create("log")
    negated = (f"NOT ({atom})" for atom in ATOMS)
    for where in (*ATOMS, *negated, *(random_condition(random, 4) for _ in range(60))):
        expected = database.sql(f"SELECT label FROM log WHERE {where} ORDER BY label").fetchall()
        assert kept(rows, str(where)) == [label for (label,) in expected], where


@pytest.mark.parametrize(
    ("values", "where", "rows"),
    [
        ([np.nan, 1.0, None], "v > 0", [1]),
        ([np.nan, 1.0, None], "v IS NULL", [0, 2]),
        (["9", "10", " 11.5", ""], "v > 9", [1, 2]),
        (["9007199254740992", "9007199254740993"], "v IN (9007199254740993)", [1]),
        (["TRUE", "false", None], "NOT v", [1]),
        ([0, 1], "v", [1]),
        ([-(2**63), 0, 2**63 - 1], "abs(v) > 1 AND -v <> 0 AND v * v > 1", [0, 2]),
        (pa.DictionaryArray.from_arrays([0, 1], ["2", "5", "in no row"]), "v > 3", [1]),
        ([True, False], "v = 0", [1]),
        ([True, False], "v = 'true'", [0]),
        ([0, 4], "8 / v = 2 OR 8 % v IS NULL", [0, 1]),
        (["it's", "a_b", "axb"], r"""v = "it's" OR v LIKE 'a\_b'""", [0, 1]),
        (pa.nulls(2), "v IS NULL AND coalesce(v, 'a') = 'a' AND (v > 1) IS NULL", [0, 1]),
        (pa.array(["a", "b"], pa.string_view()), "v = 'b'", [1]),
        ([datetime(2026, 1, 1, hour, tzinfo=UTC) for hour in (14, 15)], "v >= '2026-01-02'", [1]),
    ],
)
def test_values_as_people_store_them(values, where, rows):
    assert kept(pa.table({"label": range(len(values)), "v": values}), where, timezone="Asia/Tokyo") == rows


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("t > 1", r'test of "t" meets ".*", which is not a number'),
        ("n = 'two'", r'test of "n" meets "two", which is not a number'),
        ("d > '01/02/2026'", "ambiguous or not a time"),
        ("d > 5", "not numbers"),
        ("n", "not true or false"),
    ],
)
def test_values_that_cannot_be_compared_are_refused(where, message):
    with pytest.raises(bm.InputError, match=message):
        kept(table(), where)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("id IN (SELECT id FROM tests)", "cannot hold a subquery"),
        ("a > (SELECT 1)", "cannot hold a subquery"),
        ("EXISTS (SELECT 1)", "cannot hold a subquery"),
        ("a = 1; DROP TABLE t", "`where`"),
        ("a = 1 UNION SELECT 1", "`where`"),
        ("reflect('java.lang.System', 'exit') = 1", "cannot hold"),
        ("rand() < 0.5", "cannot hold"),
        ("day < current_date", "cannot hold"),
        ("a BETWEEN SYMMETRIC 2 AND 1", "cannot hold"),
        ("a LIKE 'x!%' ESCAPE '!'", "cannot hold"),
        ("a LIKE b", "must be quoted text"),
        ("country IN (DE, FR)", "Text needs quotes"),
        ('"age" >= 16', "without quotes, or in backticks"),
        ("name = 'O''Brien'", "two texts side by side"),
        ("amount > 1,000", "not a SQL condition"),
        ("WHERE a = 1", "not a SQL condition"),
        ("a = 'x", "unclosed quote"),
        ("a + 1", "true or false"),
        ("-- a = 1", "not a SQL condition"),
        ("a > 1e999", "too large"),
        pytest.param("NOT " * 60 + "a", "nested", id="deep"),
        pytest.param("(" * 5000 + "a" + ")" * 5000, "`where` is", id="deeper"),
        pytest.param("a" * 100_001, "100,000 characters", id="long"),
    ],
)
def test_nothing_but_a_condition_is_accepted(where, message):
    with pytest.raises(bm.SettingsError, match=message):
        plan_for("evaluate", {"where": where})


def test_a_long_chain_is_not_deep():
    assert kept(table(), " OR ".join(f"label = {2 * number}" for number in range(100))) == [*range(0, 200, 2)]


@pytest.mark.parametrize(
    ("where", "months"),
    [
        ("month >= 10", ["10", "11"]),
        ("month >= '10'", ["10", "11"]),
        ("MONTH <> 10 AND score >= 0", ["11", "9"]),
        ("NOT (month = 9 OR score < 0)", ["10", "11"]),
        ("month IS NULL OR month IN (9)", ["9", "__HIVE_DEFAULT_PARTITION__"]),
    ],
)
def test_partitions_that_cannot_match_are_never_opened(tmp_path, where, months):
    for month in ("9", "10", "11", "__HIVE_DEFAULT_PARTITION__"):
        path = write(tmp_path / f"month={month}/f.parquet", predictions(20))
        if month not in months:
            path.write_bytes(b"not Parquet")
    result = bm.evaluate(tmp_path, where=where, segment="month")
    assert rows_by(result, "segment") == {f"month={month}": 20 for month in months}
    assert [run_of(result)[name] for name in ("files_read", "files_pruned", "rows_filtered")] == [2, 2, 0]


@pytest.mark.parametrize("reader", ["arrow", pytest.param("spark", marks=pytest.mark.spark)])
def test_both_readers_keep_what_spark_sql_keeps(request, reader, tmp_path):
    where = "(n NOT IN (1, 2) OR c LIKE 'B%') AND NOT flag AND (d > '2026-01-01' OR s.a IS NULL OR part = 1)"
    rows = table().drop_columns("big").append_column("score", [np.full(300, 0.5)])
    rows = rows.set_column(0, "label", [np.arange(300) % 2])
    for part in (1, 2):
        write(tmp_path / f"part={part}/f.parquet", rows)
    if reader == "spark":
        expected = request.getfixturevalue("spark").read.parquet(str(tmp_path)).where(where).count()
    else:
        import duckdb

        [(expected,)] = duckdb.sql(f"SELECT count(*) FROM '{tmp_path}/*/*.parquet' WHERE {where}").fetchall()
    result = bm.evaluate(
        tmp_path, where=where, reader=reader, output=tmp_path.with_name(f"{tmp_path.name}-out")
    )
    assert (row_of(result, "class_balance")["rows"], run_of(result)["rows_filtered"]) == (
        expected,
        600 - expected,
    )


@pytest.mark.parametrize("join", [{}, {"probe_megabytes": 1}, {"probe_megabytes": 0}], ids=str)
def test_rows_that_are_left_out_cannot_spoil_a_run(tmp_path, join):
    good = {"id": [1, 2], "label": [0, 1], "score": [0.1, 0.9], "day": ["2026-01-01"] * 2, "ok": [True] * 2}
    write(
        tmp_path / "a=1/f.parquet",
        **{name: [*values, values[0]] for name, values in good.items()}
        | {
            "score": [0.1, 0.9, np.nan],
            "day": ["2026-01-01", "2026-01-01", "unknown"],
            "ok": [True, True, None],
        },
    )
    write(tmp_path / "a=2/f.parquet", **good | {"label": ["x", "y"], "ok": [False] * 2})
    labels = {"labels": pa.table({"id": [2]}), "id": "id", "positives_only": True}
    labels |= {"label_window": "1d", "as_of": "2026-02-01"}
    result = bm.evaluate(tmp_path, where="ok", period="day", group="ok", **join and labels | join)
    assert (result.value("roc_auc"), run_of(result)["rows_filtered"]) == (1, 3)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("score > 2", "`where` leaves no row"),
        ("part = 2", "`where` leaves no row"),
        ("contry = 'DE'", 'no column "contry".*Did you mean "country"'),
        ("country = DE", 'no column "DE".*without quotes'),
    ],
)
def test_a_condition_that_does_not_fit_the_input_publishes_nothing(tmp_path, where, message):
    write(tmp_path / "in/part=1/f.parquet", predictions(20))
    with pytest.raises(bm.InputError, match=message):
        bm.evaluate(tmp_path / "in", where=where, output=tmp_path / "out")
    assert not list(tmp_path.glob("out/*/*"))
