import pytest

import binmetrics_spark as bm
from binmetrics_spark.tables.schemas import EVALUATION
from tests.heads.logs import assert_same_as_alone
from tests.support.files import predictions, rows_by, run_of, write, write_days

COLUMNS = "label int, score double, country string"


@pytest.mark.parametrize(
    "definition",
    [
        f"({COLUMNS}, day string) USING parquet PARTITIONED BY (day)",
        f"({COLUMNS}) PARTITIONED BY (day string) STORED AS PARQUET",
    ],
)
def test_a_parquet_table_follows_the_catalogs_partitions(spark, folder, tmp_path, definition):
    name = f"scores_{len(definition)}"
    write_days(folder, days=3, rows=20)
    spark.sql(f"CREATE EXTERNAL TABLE {name} {definition} LOCATION '{folder}'")
    spark.sql(f"ALTER TABLE {name} ADD PARTITION (day = '2026-01-01') PARTITION (day = '2026-01-02')")
    result = bm.evaluate(table=name, period="day", output=tmp_path / "out")
    assert run_of(result)["reader"] == "arrow"
    assert rows_by(result, "period") == {"2026-01-01": 20, "2026-01-02": 20}

    moved = write(tmp_path / "else where 100%" / "day=wrong" / "f.parquet", predictions(7)).parent
    spark.sql(f"ALTER TABLE {name} PARTITION (day = '2026-01-02') SET LOCATION '{moved}'")
    result = bm.evaluate(table=f"default.{name}", period="day", output=tmp_path / "out")
    assert rows_by(result, "period") == {"2026-01-01": 20, "2026-01-02": 7}
    assert [run_of(result)[column] for column in ("reader", "files_read", "files_reused")] == ["arrow", 1, 1]


def test_a_view_takes_the_spark_reader(spark, folder, tmp_path):
    write(folder / "f.parquet", predictions(100))
    spark.sql(f"CREATE TABLE flat ({COLUMNS}) USING parquet LOCATION '{folder}'")
    spark.sql("CREATE VIEW renamed AS SELECT label AS fraud, score, country FROM flat")
    view = bm.evaluate(table="renamed", label="fraud", segment="country", output=tmp_path / "view")
    table = bm.evaluate(table="flat", segment="country", output=tmp_path / "table")
    assert (run_of(view)["reader"], run_of(table)["reader"]) == ("spark", "arrow")
    assert_same_as_alone(view, "fraud", table, [*EVALUATION])


@pytest.mark.parametrize("name", ["nowhere", "no.where", "a; DROP TABLE b"])
def test_a_table_that_is_not_there(spark, name):
    with pytest.raises(bm.InputError, match="cannot read the table"):
        bm.evaluate(table=name)


def test_a_default_stands_in_the_files_from_before_its_column(spark, reader, tmp_path):
    name = f"defaults_{reader}"
    spark.sql(f"CREATE TABLE {name} (label int, score double) USING parquet")
    spark.sql(f"INSERT INTO {name} VALUES (1, 0.75), (0, 0.25)")
    spark.sql(
        f"ALTER TABLE {name} ADD COLUMNS (country string DEFAULT 'DE', plain string, "
        "seen timestamp DEFAULT timestamp'2026-01-01 23:30:00Z', "
        "shop struct<tier: int> DEFAULT named_struct('tier', 2))"
    )
    spark.sql(f"INSERT INTO {name} VALUES (1, 0.5, NULL, 'x', timestamp'2026-01-02 00:30:00Z', struct(3))")
    result = bm.evaluate(table=name, reader=reader, segment=["country", "shop.tier"], period="seen")
    assert run_of(result)["reader"] == reader
    assert rows_by(result, "period") == {"2026-01-01": 2, "2026-01-02": 1}
    segments = {"country=DE": 2, "country=__HIVE_DEFAULT_PARTITION__": 1, "shop.tier=2": 2, "shop.tier=3": 1}
    assert rows_by(result, "segment") == segments


def test_a_hive_acid_table_is_refused(spark):
    layout = "CLUSTERED BY (label) INTO 1 BUCKETS STORED AS ORC"
    spark.sql(f"CREATE TABLE acid ({COLUMNS}) {layout} TBLPROPERTIES ('transactional' = 'true')")
    with pytest.raises(bm.InputError, match="Hive ACID table"):
        bm.evaluate(table="acid")
