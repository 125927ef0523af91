"""Folders as warehouses leave them."""

import json
import re
import shutil

import pyarrow as pa
import pytest
from deltalake import write_deltalake

import binmetrics_spark as bm
from binmetrics_spark.engine.local import LocalEngine
from binmetrics_spark.filesystems.paths import locate
from binmetrics_spark.sources.listing import list_inputs
from binmetrics_spark.sources.walking import ArrowWalker
from tests.support.files import assert_same_tables, row_of, rows_by, rows_of, run_of, write, write_days

TABLE = pa.table({"label": [1, 0], "score": [0.75, 0.25]})


def listed(*inputs, output=None):
    """File names by partition, without Spark."""
    places = [locate(str(path), None) for path in inputs]
    listing = list_inputs(places, output and locate(str(output), None), ArrowWalker(), LocalEngine())
    listing.review("the input")
    return {name: [file.location.name for file in files] for name, files in listing.partitions.items()}


def test_partition_values_are_decoded_and_kept_apart(evaluate, folder):
    values = {v: v for v in ("007", "7", "1.1", "1.10", "a b", "x[1]", "x1", "東京", "a+b")}
    values |= {"a%2Fb": "a/b", "12%3A30": "12:30", "100%25": "100%", "__HIVE_DEFAULT_PARTITION__": None}
    for name in values:
        write(folder / f"d={name}" / "f.parquet", TABLE)
    rows = rows_of(evaluate(segment="d"), "class_balance", segment=...)
    found = {row["segment_values"][0][1]: row["rows"] for row in rows if row["segment"] != "all"}
    assert found == dict.fromkeys(values.values(), 2)


def test_a_colon_in_a_folder_name(evaluate, reader, folder):
    write(folder / "at=12:30" / "f.parquet", TABLE)
    assert rows_by(evaluate(segment="at"), "segment") == {"at=12%3A30": 2}


def test_what_is_not_data_is_skipped(evaluate, folder):
    day = folder / "day=1"
    for name in ("f.parquet", "000000_0", "f.parquet.tmp", "g.parquet._COPYING_", "_temporary/0/f.parquet"):
        write(day / name, TABLE)
    write(folder / "stray.parquet", TABLE)
    for name in ("_SUCCESS", ".g.parquet.crc", "notes.txt", "day=1_$folder$"):
        (day / name).write_text("x")
    (day / "empty.parquet").touch()
    (folder / "day=2").mkdir()
    result = evaluate(segment="day")
    assert rows_by(result, "segment") == {"day=1": 4, "day=__HIVE_DEFAULT_PARTITION__": 2}
    not_data, empty, stray = run_of(result)["warnings"][:3]
    assert all(text in not_data for text in ("2 files", "f.parquet.tmp", "notes.txt"))
    assert "empty.parquet" in empty
    assert "stray.parquet" in stray


def test_a_truncated_file_is_refused_by_name(evaluate, folder, tmp_path):
    write(folder / "b.parquet", TABLE)
    (folder / "a.parquet").write_bytes((folder / "b.parquet").read_bytes()[:-20])
    with pytest.raises(bm.InputError, match=r"a\.parquet"):
        evaluate(output=tmp_path / "out")
    assert not [path for path in (tmp_path / "out").rglob("*") if path.is_file()]


def test_no_rows(evaluate, folder):
    with pytest.raises(bm.InputError, match="no rows"):
        evaluate(write(folder / "f.parquet", TABLE.slice(0, 0)))


@pytest.mark.parametrize("name", ["f.dat", "f.parquet"])
def test_nobody_is_told_to_remove_a_file_that_may_be_sound(folder, name):
    folder.mkdir()
    (folder / name).write_text("label,score\n1,0.5\n")
    with pytest.raises(bm.InputError, match=rf"{name}.*Parquet.*must be named .csv") as refusal:
        bm.evaluate(folder / name)
    assert not re.search(r"(?i)remove|delete", str(refusal.value).replace(str(folder), ""))


def test_inputs_without_data_are_refused(folder):
    with pytest.raises(bm.InputError, match="does not exist"):
        listed(folder)
    folder.mkdir()
    with pytest.raises(bm.InputError, match="no Parquet, CSV or JSON Lines files"):
        listed(folder)
    (folder / "f.xlsx").write_text("label,score")
    with pytest.raises(bm.InputError, match=r"no Parquet.*only .*f\.xlsx"):
        listed(folder)
    with pytest.raises(bm.InputError, match="no file matches"):
        listed(folder / "day=*")


def test_results_are_not_mistaken_for_predictions(tmp_path):
    bm.evaluate({"label": [0, 1], "score": [0.2, 0.7]}, output=tmp_path / "out", engine="local")
    with pytest.raises(bm.InputError, match="holds results, and this job reads predictions"):
        listed(tmp_path / "out")


def test_an_output_inside_the_input_is_refused(folder, tmp_path):
    write(folder / "day=1" / "f.parquet", TABLE)
    (tmp_path / "link").symlink_to(folder)
    for source, output in (
        (folder, folder / "out"),
        (folder, tmp_path / "link/out"),
        (folder / "*", folder / "out"),
    ):
        with pytest.raises(bm.InputError, match="lies inside the input"):
            listed(source, output=output)
    assert listed(folder / "day=*", output=folder / "out") == {"day=1": ["f.parquet"]}


def test_globs_lists_and_literal_brackets(folder):
    for name in ("d=1", "d=2", "d=10", "d=x[1]", "d=x1"):
        write(folder / name / "f.parquet", TABLE)
    assert list(listed(folder / "d=?")) == ["d=1", "d=2"]
    assert list(listed(folder / "d={2,10}" / "*.parquet")) == ["d=10", "d=2"]
    assert list(listed(folder / "d=x[1]")) == ["d=x[1]"]
    assert listed(folder / "d=1", folder / "d=1/f.parquet") == {"d=1": ["f.parquet"]}


def test_a_file_that_two_inputs_name_counts_once(folder, tmp_path):
    write(folder / "sub" / "f.parquet", TABLE)
    (tmp_path / "link").symlink_to(folder)
    assert sum(map(len, listed(folder, folder / "sub", tmp_path / "link").values())) == 1


def test_a_delta_table_is_never_read_as_loose_files(evaluate, reader, folder):
    for _ in range(2):
        write_deltalake(
            folder / "t", TABLE.append_column("day", [["1", "1"]]), mode="overwrite", partition_by="day"
        )
    if reader == "spark":
        with pytest.raises(bm.InputError, match=r"Delta.*delta-spark"):
            evaluate(folder / "t")
    else:
        assert row_of(evaluate(folder / "t"), "class_balance")["rows"] == 2
    for source in (folder, folder / "t" / "day=1", folder / "t" / "*", [folder / "t", folder / "more"]):
        with pytest.raises(bm.InputError, match=r"Delta.*deleted rows"):
            evaluate(source)


@pytest.mark.parametrize(
    ("log", "name"), [(".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_other_table_formats_name_their_connector(spark, folder, log, name):
    write(folder / "data" / "f.parquet", TABLE)
    (folder / log).parent.mkdir()
    (folder / log).write_text("{}")
    with pytest.raises(bm.InputError, match=rf"{name}.*--packages [\w.]+:[\w.-]+_2\.13:\d"):
        bm.evaluate(folder, reader="spark")
    with pytest.raises(bm.InputError, match=f"{name}.*deleted rows"):
        listed(folder / "data")


def test_only_the_committed_files_of_a_databricks_write_count(folder):
    def part(write_id, attempt=0):
        return write(
            folder / "day=1" / f"part-00000-tid-{write_id}-9e1c-{attempt}-1-c000.snappy.parquet", TABLE
        ).name

    def mark(write_id, **commit):
        (folder / f"day=1/_started_{write_id}").touch()
        if commit:
            (folder / f"day=1/_committed_{write_id}").write_text(json.dumps({"removed": []} | commit))

    vacuumed, replaced, current = part(1), part(2), part(3)
    mark(2, added=[replaced])
    mark(3, added=[current], removed=[replaced])
    part(3, attempt=1)
    for unfinished in (4, 5):
        part(unfinished)
        mark(unfinished)
    (folder / "day=1/_committed_5").touch()
    for source in (folder, folder / "*/*.parquet"):
        assert listed(source) == {"day=1": [vacuumed, current]}
    assert row_of(bm.evaluate(folder), "class_balance")["rows"] == 4
    (folder / "day=1/_committed_5").write_text("{")
    with pytest.raises(bm.InputError, match=r"commit marker .*_committed_5"):
        listed(folder)


@pytest.mark.parametrize(
    "name",
    ["base_0000005", "base_0000005_v0000031", "delta_0000006_0000006_0000", "delete_delta_0000007_0000007"],
)
def test_hive_acid_folders_are_refused(folder, name):
    for innocent in ("base_20260101", "delta_1_2", "base_model"):
        write(folder / innocent / "f.parquet", TABLE)
    assert len(listed(folder)) == 3
    write(folder / "day=1" / name / "000000_0", TABLE)
    with pytest.raises(bm.InputError, match=f"{name} is a folder of a Hive ACID table"):
        listed(folder)


def test_a_streaming_sink_counts_only_its_committed_files(evaluate, spark, folder, tmp_path):
    write(tmp_path / "source" / "f.parquet", TABLE)
    stream = spark.readStream.schema("label long, score double").parquet(str(tmp_path / "source")).writeStream
    stream.trigger(availableNow=True).start(
        str(folder), checkpointLocation=str(tmp_path / "log")
    ).awaitTermination()
    shutil.copy(next(folder.glob("*.parquet")), folder / "part-of-a-failed-task.parquet")
    assert row_of(evaluate(), "class_balance")["rows"] == 2


def test_a_filesystem_that_only_hadoop_opens(spark, folder, tmp_path, tmp_path_factory, caplog):
    write_days(folder, days=2, rows=100)
    mounted = f"viewfs://test/data/{folder.relative_to(tmp_path_factory.getbasetemp())}"
    with caplog.at_level("INFO", "binmetrics_spark"):
        result = bm.evaluate(mounted, period="day", output=tmp_path / "hadoop")
    assert "PyArrow cannot open viewfs://" in caplog.text
    assert run_of(result)["reader"] == "spark"
    assert_same_tables(result, bm.evaluate(folder, period="day", output=tmp_path / "arrow"))
    with pytest.raises(bm.InputError, match="PyArrow cannot open"):
        bm.evaluate(mounted, reader="arrow")
