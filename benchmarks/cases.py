"""One function for each comparison."""

import os
import shutil
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from itertools import count

import psutil
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.ml.evaluation import BinaryClassificationEvaluator

from benchmarks import contenders as run
from benchmarks import diagnosis, features, formats, groups, heads, labels, logs, nights, units, wide
from benchmarks.measuring import median_seconds, medians_by_turns, peak_megabytes, print_peaks, verdict
from benchmarks.workloads import BILLION, HUNDRED_MILLION, TWENTY_MILLION, Workload, day_name, link_day
from binmetrics_spark.ml import BinaryEvaluator


@cache
def truth(workload):
    """By a full sort. Repeating every row, as the hard links do, leaves the AUC as it is."""
    return run.rapid(HUNDRED_MILLION.path if workload == BILLION else workload.path)


def job_seconds(name, workload, **options):
    return median_seconds(name, partial(run.job, workload.path), truth(workload), **options)


def peers(spark):
    path, auc = TWENTY_MILLION.path, truth(TWENTY_MILLION)
    job = job_seconds("the job, 20M rows", TWENTY_MILLION)
    scikit_learn = median_seconds("scikit-learn", partial(run.scikit_learn, path), auc, 1e-12, repeats=3)
    verdict("scikit-learn / the job", scikit_learn / job, at_least=3)
    mllib = median_seconds("MLlib", partial(run.mllib, spark, path), auc, 1e-3, repeats=1)
    verdict("MLlib / the job", mllib / job, at_least=50)


def frames(spark):
    path, auc = TWENTY_MILLION.path, truth(TWENTY_MILLION)

    def from_frame(*columns):
        return run.job(
            spark.read.parquet(str(path)).where("score > 0").selectExpr(*columns, "label", "country", "day")
        )

    paths, plain, computed = medians_by_turns(
        {
            "the job from paths, 20M rows": (partial(run.job, path), auc),
            "from a DataFrame that reads, filters and selects": (partial(from_frame, "score"), auc),
            "from one that computes its score": (partial(from_frame, "sqrt(score) AS score"), auc),
        }
    ).values()
    verdict("a plain DataFrame / paths", plain / paths, at_most=2)
    verdict("any other DataFrame / paths", computed / paths, at_most=3.5)


def evaluator(spark):
    """On cached rows, as a validator has them."""
    path = Workload(5_000_000, days=10).path
    scored, auc = spark.read.parquet(str(path)).select("label", "score").cache(), run.rapid(path)
    scored.count()
    for bins, our_error, their_error in ((0, 1e-12, 1e-9), (1000, 1e-5, 1e-3)):
        ours, theirs = (
            partial(kind(rawPredictionCol="score", numBins=bins).evaluate, scored)
            for kind in (BinaryEvaluator, BinaryClassificationEvaluator)
        )
        contenders = {
            f"BinaryEvaluator, 5M rows, numBins={bins}": (ours, auc, our_error),
            "MLlib's evaluator": (theirs, auc, their_error),
        }
        our_seconds, their_seconds = medians_by_turns(contenders, rounds=3).values()
        print(f"MLlib's evaluator / ours, numBins={bins}: {their_seconds / our_seconds:.1f}")
    scored.unpersist()


def exact(spark):
    path, auc = TWENTY_MILLION.path, truth(TWENTY_MILLION)
    total = partial(run.job, path, period=None, segment=[])
    binned, sorting, rapid = medians_by_turns(
        {
            "the total alone, 20M rows": (total, auc),
            "the total with --exact": (partial(total, exact=True), auc, 1e-12),
            "rapidstats": (partial(run.rapid, path), auc, 1e-12),
        }
    ).values()
    verdict("what --exact adds / rapidstats", (sorting - binned) / rapid, at_most=0.8)


def scan(spark):
    path = HUNDRED_MILLION.path
    positives = pc.sum(pq.read_table(path, columns=["label"])["label"]).as_py()
    auc = truth(HUNDRED_MILLION)
    for _ in range(5):  # the JVM compiles its reader only now
        run.bare_scan(spark, path)
    job, local, bare, counting, duckdb = medians_by_turns(
        {
            "the job on Spark, 100M rows": (partial(run.job, path), auc),
            "the job on the local engine": (partial(run.job, path, engine="local"), auc),
            "Spark's bare scan": (partial(run.bare_scan, spark, path), positives, 0),
            "counting alone": (partial(run.counting_alone, spark, path), positives, 0),
            "DuckDB's histogram": (partial(run.duckdb_histogram, path), auc),
        }
    ).values()
    verdict("the job on Spark / the bare scan", job / bare, at_most=1.2)
    verdict("the job on the local engine / the bare scan", local / bare, at_most=1.2)
    verdict("counting alone / DuckDB", counting / duckdb, at_most=1)


def billion(spark):
    seconds = {}
    for name, workload in (("20M", TWENTY_MILLION), ("100M", HUNDRED_MILLION), ("1B", BILLION)):
        truth(workload)
        with peak_megabytes() as peaks:
            seconds[name] = job_seconds(f"the job, {name} rows", workload, repeats=3)
        print_peaks(peaks)
    verdict("1B / 100M", seconds["1B"] / seconds["100M"], at_most=11)
    verdict("a worker's GB", peaks["worker"] / 1024, at_most=1)
    with (
        tempfile.TemporaryDirectory() as output,
        tempfile.TemporaryDirectory(dir=BILLION.path.parent) as folder,
    ):
        shutil.copytree(BILLION.path, folder, copy_function=os.link, dirs_exist_ok=True)
        run.job(folder, output=output)
        days = count(BILLION.days)

        def next_night():
            index = next(days)
            (day := BILLION.path.parent / folder / f"day={day_name(index)}").mkdir()
            link_day(BILLION, index, day)
            return run.job(folder, output=output)

        nightly = median_seconds("1B rows stored, one new day", next_night, truth(BILLION), 1e-4)
    verdict("one new day / the full run", nightly / seconds["1B"], at_most=0.2)


def files(spark):
    layouts = {
        "20M rows in 10 files": TWENTY_MILLION,
        "20M rows in 10,000 files": replace(TWENTY_MILLION, files_per_day=1000),
        "20M rows in one file": replace(TWENTY_MILLION, in_one_file=True),
    }
    ten, small, one = medians_by_turns(
        {name: (partial(run.job, its.path), truth(its)) for name, its in layouts.items()}
    ).values()
    verdict("10,000 files / 10 files", small / ten, at_most=4)
    verdict("one file / 10 files", one / ten, at_most=1.3)


def cores(spark):
    two = job_seconds("100M rows on two cores", HUNDRED_MILLION)
    with _on_one_core(spark):
        one = job_seconds("100M rows on one core", HUNDRED_MILLION)
    verdict("one core / two cores", one / two, at_least=1.7)


def cold(spark):
    path, auc = TWENTY_MILLION.path, truth(TWENTY_MILLION)
    command = median_seconds("the whole command, 20M rows", partial(run.command, path), auc)
    median_seconds("the same on Spark", partial(run.command, path, "--engine", "spark"), auc, repeats=3)
    process = partial(run.scikit_learn_process, path)
    scikit_learn = median_seconds("a process that calls scikit-learn", process, auc, 1e-12, repeats=3)
    verdict("scikit-learn's process / the command", scikit_learn / command, at_least=5)


def local(spark):
    on_spark = job_seconds("100M rows on Spark", HUNDRED_MILLION, repeats=3)
    job, auc = partial(run.job, HUNDRED_MILLION.path, engine="local"), truth(HUNDRED_MILLION)
    two = median_seconds("100M rows on the local engine", job, auc, repeats=3)
    with _on_one_core(spark):
        one = median_seconds("the same on one core", job, auc, repeats=3)
    print(f"local / Spark: {two / on_spark:.2f}; one core / two cores: {one / two:.2f}")
    for size, workload, flags, within in (
        ("1B", BILLION, [], 1e-5),
        ("20M", TWENTY_MILLION, ["--exact"], 1e-12),
    ):
        name = " ".join([f"the whole command, {size} rows", *flags])
        with peak_megabytes() as peaks:
            median_seconds(
                name, partial(run.command, workload.path, *flags), truth(workload), within, repeats=1
            )
        verdict("its GB", peaks["command"] / 1024, at_most=2)


@contextmanager
def _on_one_core(spark):
    """Pins every thread of this process and of Spark's, so the same warm session has half the machine."""

    def pin(cpus):
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            with suppress(psutil.Error, ProcessLookupError):
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, cpus)

    cpus = os.sched_getaffinity(0)
    pin({min(cpus)})
    try:
        yield
    finally:
        pin(cpus)


CASES = {
    case.__name__: case
    for case in (
        scan,
        *groups.CASES,
        *nights.CASES,
        *formats.CASES,
        exact,
        billion,
        files,
        cores,
        cold,
        local,
        peers,
        frames,
        evaluator,
        *wide.CASES,
        *labels.CASES,
        *logs.CASES,
        *diagnosis.CASES,
        *features.CASES,
        *heads.CASES,
        *units.CASES,
    )
}
