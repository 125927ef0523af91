"""Many small groups: their tables, their stored counts, and monitoring them."""

import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

import binmetrics_spark as bm
from benchmarks import contenders as run
from benchmarks.measuring import (
    bytes_on_disk,
    checked_seconds,
    medians_by_turns,
    peak_megabytes,
    print_peaks,
    require,
    verdict,
)
from benchmarks.workloads import Workload


def groups(spark):
    path, few = Workload(10_000_000, 10, countries=1000).path, Workload(10_000_000, 10).path
    auc, group_aucs = run.rapid(path), run.duckdb_group_aucs(path)
    with tempfile.TemporaryDirectory() as output:
        rows = bm.evaluate(path, output=output, **run.BY_DAY_AND_COUNTRY).to_pandas("metrics")
        rows = rows.query("metric == 'roc_auc' and segment != 'all' and grain == 'day'")
        require("each group's AUC", rows.sort_values(["period", "segment"])["value"], group_aucs, 1e-12)
        stored, given = (sum(bytes_on_disk(folder).values()) for folder in (Path(output, "counts"), path))
    with peak_megabytes() as peaks:
        seconds = medians_by_turns(
            {
                "10M rows in 10,000 groups, on Spark": (partial(run.job, path), auc),
                "the same on the local engine": (partial(run.job, path, engine="local"), auc),
                "DuckDB's exact AUC of each group": (partial(run.duckdb_group_aucs, path), group_aucs, 1e-12),
                "10M rows in 80 groups, on Spark": (partial(run.job, few), run.rapid(few)),
            }
        )
    on_spark, local, duckdb, in_few = seconds.values()
    print_peaks(peaks)
    verdict("10,000 groups on Spark / DuckDB", on_spark / duckdb, at_most=1.2)
    verdict("10,000 groups on the local engine / DuckDB", local / duckdb, at_most=1.2)
    verdict("10,000 groups / 80 groups", on_spark / in_few, at_most=5)
    verdict(f"stored counts / input, {stored / 1e6:.0f} / {given / 1e6:.0f} MB", stored / given, at_most=1.2)


def sparse(spark):
    path = Workload(150_000, 30, countries=2000, skewed=True).path
    auc, rates = run.rapid(path), positive_rates(path)
    for engine in ("spark", "local"):
        times = []
        for _ in range(5):
            with tempfile.TemporaryDirectory() as output:
                job = partial(run.job, path, output=output, engine=engine)
                times.append((checked_seconds("evaluate", job, auc), monitor_seconds(output, engine, rates)))
        evaluating, monitoring = map(median, zip(*times, strict=True))
        name = f"monitor / evaluate, 2,000 sparse segments, {engine}, {monitoring:.2f} / {evaluating:.2f} s"
        verdict(name, monitoring / evaluating, at_most=2)


def positive_rates(path: Path) -> np.ndarray:
    """In the order of day and country."""
    rows = pl.scan_parquet(path / "**/*.parquet", hive_partitioning=True)
    rates = rows.group_by("day", "country").agg(pl.mean("label")).sort("day", "country")
    return rates.collect()["label"].to_numpy()


def monitor_seconds(output: str | Path, engine: str, rates: np.ndarray, **settings) -> float:
    started = time.perf_counter()
    result = bm.monitor(output, engine=engine, **settings)
    seconds = time.perf_counter() - started
    rows = result.to_pandas("drift").query(
        "signal == 'positive_rate' and segment != 'all' and grain == 'day'"
    )
    require("monitor", rows.sort_values(["period", "segment"])["value"], rates, 1e-12)
    return seconds


CASES = (groups, sparse)
