"""Labels in a table of their own, beside the same rows joined beforehand."""

import os
import tempfile
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F
from scipy.special import expit

import binmetrics_spark as bm
from benchmarks import contenders as run
from benchmarks.measuring import median_seconds, medians_by_turns, peak_megabytes, print_peaks, verdict
from benchmarks.workloads import DATA, countries, day_name, write
from binmetrics_spark.counts.arrays import mixed

_WINDOW_DAYS = 45
_CHARGEBACKS = {
    "id": "id",
    "positives_only": True,
    "label_time": "reported",
    "label_window": f"{_WINDOW_DAYS}d",
}


@dataclass(frozen=True)
class Payments:
    """1% are positive. The files also hold the joined `label`, which only a job without `labels` reads."""

    rows: int
    days: int
    text_ids: bool = False

    @property
    def path(self) -> Path:
        folder = DATA / f"payments-{self.rows}-{self.days}-{self.text_ids}"
        if not (folder / "_SUCCESS").exists():
            for index in range(self.days):
                rows, chargebacks = self.day(index)
                write(rows, folder / f"predictions/day={day_name(index)}/part-0.parquet")
                write(chargebacks, folder / f"chargebacks/part-{index}.parquet")
            (folder / "_SUCCESS").touch()
        return folder

    def day(self, index: int) -> tuple[pa.Table, pa.Table]:
        """Its rows, with ids in no order, and their chargebacks, all within the window."""
        size, random = self.rows // self.days, np.random.default_rng([index, 1])
        score = expit(random.normal(-5.8, 1.6, size))
        ids = mixed(np.arange(index * size, (index + 1) * size, dtype=np.uint64)).view(np.int64)
        if self.text_ids:
            digits = np.column_stack([ids, ids[::-1]]).tobytes().hex().encode()
            ids = pa.Array.from_buffers(pa.binary(32), size, [None, pa.py_buffer(digits)]).cast(pa.string())
        label = (random.random(size) < score).astype(np.int32)
        rows = pa.table({"id": ids, "score": score, "label": label, "country": countries(random, size)})
        delay = np.minimum(random.lognormal(np.log(12), 0.9, label.sum()), _WINDOW_DAYS)
        reported = np.datetime64(day_name(index), "us") + (delay * 86_400).astype("timedelta64[s]")
        return rows, pa.table({"id": rows["id"].filter(label == 1), "reported": reported})


@cache
def _truth(payments):
    return run.rapid(payments.path / "predictions")


def _apart(spark, payments, name, rounds):
    """The seconds on Spark with the labels apart."""
    path, auc, seconds = payments.path / "predictions", _truth(payments), {}
    apart = _CHARGEBACKS | {
        "labels": payments.path / "chargebacks",
        "as_of": day_name(payments.days + _WINDOW_DAYS),
    }
    for engine in run.ENGINES:
        job = partial(run.job, path, engine=engine)
        with peak_megabytes() as peaks:
            joined, reading, seconds[engine] = medians_by_turns(
                {
                    f"100M joined rows, {engine}": (job, auc),
                    "reading the ids": (
                        partial(run.read_column, spark, engine, path, "id"),
                        payments.rows,
                        0,
                    ),
                    f"1M labels apart, {name}": (partial(job, **apart), auc),
                },
                rounds,
            ).values()
        verdict(
            f"labels apart / (joined + reading), {engine}", seconds[engine] / (joined + reading), at_most=1.5
        )
    print_peaks(peaks)
    verdict("a worker's GB", peaks["worker"] / 1024, at_most=1)
    return seconds["spark"]


def labels(spark):
    payments = Payments(100_000_000, 20)
    probing = _apart(spark, payments, "int64 ids", 5)

    def by_spark():
        rows = spark.read.parquet(str(payments.path / "predictions")).drop("label")
        listed = spark.read.parquet(str(payments.path / "chargebacks")).select("id", F.lit(1).alias("label"))
        return rows.join(F.broadcast(listed), "id", "left").fillna(0, "label").drop("id")

    def through_files():
        with tempfile.TemporaryDirectory() as folder:
            by_spark().write.mode("overwrite").parquet(folder)
            return run.job(folder)

    ways = {"as a DataFrame": lambda: run.job(by_spark()), "through files": through_files}
    seconds = [
        median_seconds(f"Spark's join, {how}", way, _truth(payments), repeats=1) for how, way in ways.items()
    ]
    verdict("Spark's join and the job / labels apart", min(seconds) / probing, at_least=1)


def text_ids(spark):
    _apart(spark, Payments(100_000_000, 20, text_ids=True), "ids of 32 characters", 3)


def label_night(spark):
    """The files of closed days are overwritten with zeros, so a night that opened one would fail."""
    payments = Payments(30_000_000, 300)
    rows, chargebacks = zip(*map(payments.day, range(payments.days + 3)), strict=True)
    chargebacks = pa.concat_tables(chargebacks)

    def truth(today):
        closed = pa.concat_tables(rows[: today - _WINDOW_DAYS])
        return run.rapidstats.metrics.roc_auc(closed["label"].to_numpy(), closed["score"].to_numpy())

    with tempfile.TemporaryDirectory(dir=DATA) as name:
        folder, seconds = Path(name), []
        files = [folder / f"in/day={day_name(index)}/part-0.parquet" for index in range(len(rows))]
        job = partial(run.job, folder / "in", labels=folder / "labels", output=folder / "out", **_CHARGEBACKS)
        for today in range(payments.days - 1, len(rows)):
            for index in (index for index in range(today + 1) if not files[index].exists()):
                write(rows[index], files[index])
            known = pc.field("reported") < np.datetime64(day_name(today + 1), "us")
            write(chargebacks.filter(known), folder / "labels/all.parquet")
            seconds.append(median_seconds(f"{today + 1} days of 100,000 rows", job, truth(today), repeats=1))
            facts = bm.load(folder / "out").to_arrow("runs").to_pylist()[0]
            print(
                "    files: "
                + ", ".join(f"{facts[f'files_{how}']} {how}" for how in ("read", "probed", "rescanned"))
            )
            for file in files[: today - _WINDOW_DAYS]:
                before = file.stat()
                file.write_bytes(bytes(before.st_size))
                os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    print(f"a night / the first run: {np.median(seconds[1:]) / seconds[0]:.2f}")


CASES = (labels, text_ids, label_night)
