"""Each night's tables equal those of all rows, as the format's own library reads them."""

import pyarrow as pa
import pytest
from deltalake import Field
from pyiceberg.manifest import FileFormat
from pyiceberg.transforms import BucketTransform, DayTransform
from pyiceberg.types import StringType
from sklearn.metrics import roc_auc_score

import binmetrics_spark as bm
from tests.formats.lakes import Delta, Iceberg, scored
from tests.support.files import assert_same_tables, row_of, rows_by, run_of


class Nights:
    def __init__(self, lake, output, engine, **settings):
        self.lake, self.output, self.engine, self.settings = lake, output, engine, settings
        self.files = set()

    def run(self, reads=None):
        """`reads` is "new" for just the files that have come since the night before."""
        result = bm.evaluate(
            self.lake.path, output=self.output, engine=self.engine, keep_runs=1, **self.settings
        )
        rows, run, files = self.lake.read(), run_of(result), self.lake.files()
        assert_same_tables(result, bm.evaluate(rows, engine="local", **self.settings))
        score = self.settings.get("score", "score")
        assert result.value("roc_auc") == pytest.approx(roc_auc_score(rows["label"], rows[score]), abs=1e-12)
        assert (run["reader"], run["engine"], run["snapshot"]) == ("arrow", self.engine, self.lake.snapshot)
        assert run["files_read"] + run["files_reused"] == len(files)
        assert reads is None or run["files_read"] == (len(files - self.files) if reads == "new" else reads)
        self.files = files
        return result


def with_device(rows):
    return rows.append_column("device", pa.repeat("phone", len(rows)))


@pytest.mark.parametrize("partition_by", ["day", pytest.param(None, id="flat")])
@pytest.mark.slow
def test_ten_nights_of_a_delta_table(tmp_path, partition_by):
    ten_nights_of_delta(tmp_path, "local", partition_by)


def ten_nights_of_delta(tmp_path, engine, partition_by):
    lake = Delta(tmp_path / "t", partition_by, enableDeletionVectors="true")
    nights = Nights(lake, tmp_path / "out", engine, period="day", segment="country", keep_expired=False)
    lake.append(pa.concat_tables([scored(1), scored(2)]))
    nights.run("new")
    lake.append(pa.concat_tables([scored(3), scored(2, 15, seed=40)]))
    nights.run("new")
    lake.delete("country = 'FR' AND id < 20000")
    nights.run(reads=partition_by and 1)
    lake.overwrite(scored(3, 90, seed=41), "day = '2026-01-03'")
    nights.run(reads=partition_by and 1)
    lake.compact()
    nights.run(reads=1)
    lake.append(scored(4))
    lake.delete_by_vector([0, 7, 119])
    nights.run("new")
    lake.delete_by_vector([0, 7, 8, 9, 119])
    nights.run(reads=partition_by and 1)
    lake.table.alter.add_columns(Field("device", "string"))
    lake.append(with_device(scored(5)))
    nights.run("new")
    lake.rename(score="other", other="score")
    nights.run(reads=len(nights.files))
    lake.rename(score="champion")
    lake.table.create_checkpoint()
    lake.table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    nights.settings |= {"score": "champion", "segment": "device"}
    assert rows_by(nights.run(), "segment")["device=phone"] == 120


def test_ten_nights_of_an_iceberg_table(tmp_path):
    ten_nights_of_iceberg(tmp_path, "local")


def ten_nights_of_iceberg(tmp_path, engine):
    lake = Iceberg(tmp_path / "lake")
    nights = Nights(lake, tmp_path / "out", engine, period="ts", segment="country", timezone="Asia/Tokyo")
    lake.append(pa.concat_tables([scored(1), scored(2)]))
    nights.run("new")
    lake.append(scored(3))
    nights.run("new")
    with lake.table.update_spec() as spec:
        spec.add_field("ts", DayTransform())
    lake.append(pa.concat_tables([scored(4, 300), scored(3, 15, seed=40)]))
    nights.run("new")
    lake.delete_by_file([0, 7, 299])
    nights.run(reads=1)
    lake.delete_by_file([7, 8, 9], FileFormat.PUFFIN)
    nights.run(reads=1)
    with lake.table.update_spec() as spec:
        spec.add_identity("country").add_field("id", BucketTransform(2))
    lake.append(scored(5))
    nights.run("new")
    lake.delete("country = 'FR' AND id < 20000")
    lake.overwrite(scored(2, 90, seed=41), "day = '2026-01-02'")
    nights.run()
    lake.compact()
    nights.run("new")
    with lake.table.update_schema() as schema:
        schema.add_column("device", StringType())
    lake.append(with_device(scored(6)))
    nights.run("new")
    lake.rename(score="champion", country="market")
    nights.settings |= {"score": "champion", "segment": ["device", "market"]}
    assert rows_by(nights.run(), "segment")["device=phone"] == 120


@pytest.mark.exhaustive
def test_the_same_nights_on_spark(spark, tmp_path):
    ten_nights_of_delta(tmp_path / "delta", "spark", "day")
    ten_nights_of_iceberg(tmp_path / "iceberg", "spark")


def test_an_append_and_deleted_rows_on_spark(spark, tmp_path):
    lake = Delta(tmp_path / "t", columnMapping_mode="id", enableDeletionVectors="true")
    nights = Nights(lake, tmp_path / "out", "spark", period="day")
    for day in (1, 2):
        lake.append(scored(day))
        lake.delete_by_vector([day, 50])
        result = nights.run(reads=1)
    assert row_of(result, "class_balance")["rows"] == 236


def test_history_outlives_a_retention_delete(lake, tmp_path):
    def night():
        return bm.evaluate(lake.path, period="day", output=tmp_path / "out")

    for day in (1, 2, 3):
        lake.append(scored(day))
        night()
    lake.delete("day = '2026-01-01'")
    assert row_of(night(), "class_balance")["rows"] == 360
    lake.compact()
    lake.append(scored(4))
    everything = pa.concat_tables(map(scored, (1, 2, 3, 4)))
    assert_same_tables(night(), bm.evaluate(everything, period="day"))


def test_history_outlives_a_cut_off_in_the_middle_of_a_day(lake, tmp_path):
    def night(**settings):
        return bm.evaluate(lake.path, period="day", output=tmp_path / "out", **settings)

    lake.append(everything := pa.concat_tables([scored(1), scored(2)]))
    night()
    for first_id in (10_060, 20_060):
        lake.delete(f"id < {first_id}")
        assert_same_tables(result := night(), bm.evaluate(everything, period="day"))
        assert ("60 of the 120 rows" in str(run_of(result)["warnings"])) == (first_id == 10_060)
    assert rows_by(night(forget="2026-01-02"), "period") == {"2026-01-01": 120, "2026-01-02": 60}
