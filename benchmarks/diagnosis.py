"""`diagnose` on ten features, with a fault in 1% of the rows. Each run must find just that."""

import tempfile
from functools import partial

import numpy as np
import pyarrow.parquet as pq
from sliceline import Slicefinder

import binmetrics_spark as bm
from benchmarks.measuring import median_seconds, medians_by_turns, peak_megabytes, print_peaks, verdict
from benchmarks.workloads import DATA, day_name
from tests.diagnosis.planted import FEATURES, NAMES, calibrated, planted

_FAULT = "channel = 'direct' AND browser = 'b7'"


def feature_log(rows, days):
    folder = DATA / f"features-{rows}"
    if not (folder / "_SUCCESS").exists():
        for index in range(days):
            log = calibrated(rows // days, index)
            where = (log.columns["channel"] == 1) & (log.columns["browser"] == 7)
            (day := folder / f"day={day_name(index)}").mkdir(parents=True, exist_ok=True)
            pq.write_table(planted(log, where, "badly ordered").table, day / "part-0.parquet")
        (folder / "_SUCCESS").touch()
    return folder


def _diagnose(path, **settings):
    with tempfile.TemporaryDirectory() as output:
        spots = bm.diagnose(path, feature=FEATURES, output=output, **settings).to_arrow("weak_spots")
    return spots["condition"].to_pylist() == [_FAULT]


def _sliceline(path, found):
    """On log loss, with numbers cut at their deciles, and pairs at most. `found` gets its best slice."""
    rows = pq.read_table(path, columns=["label", "score", *FEATURES])

    def codes(name):
        if name in NAMES:
            return rows[name].combine_chunks().dictionary_encode().indices.to_numpy()
        values = rows[name].to_numpy()
        return np.searchsorted(np.quantile(values, np.arange(1, 10) / 10), values)

    label, score = rows["label"].to_numpy(), rows["score"].to_numpy()
    finder = Slicefinder(alpha=0.95, k=10, max_l=2, min_sup=1000, verbose=False)
    finder.fit(np.column_stack(list(map(codes, FEATURES))), -np.log(np.where(label, score, 1 - score)))
    found[:] = [name for name, code in zip(FEATURES, finder.top_slices_[0], strict=True) if code is not None]
    return True


def bare_scan(spark, path):
    """It decodes every column that the job does. This was the quickest of three queries."""
    sums = (
        f"sum(octet_length({name}))" if name in NAMES else f"sum({name})"
        for name in ("label", "score", *FEATURES)
    )
    return spark.read.parquet(str(path)).selectExpr("count(*)", *sums).first()[0]


def weak_spots(spark):
    # On 2M rows, sliceline needs more than 22 GB.
    small, large, found = feature_log(500_000, 2), feature_log(100_000_000, 20), []
    on_spark = median_seconds("diagnose on Spark, 500,000 rows", partial(_diagnose, small), True, 0, 3)
    local = median_seconds(
        "the same on the local engine", partial(_diagnose, small, engine="local"), True, 0, 3
    )
    sliceline = median_seconds("sliceline", partial(_sliceline, small, found), True, 0, 3)
    print(f"  its first slice is by {' and '.join(found)}")
    verdict("sliceline / diagnose on Spark", sliceline / on_spark, at_least=1)
    verdict("sliceline / diagnose on the local engine", sliceline / local, at_least=1)
    for _ in range(2):  # the JVM compiles its reader only now
        bare_scan(spark, large)
    with peak_megabytes() as peaks:
        on_spark, bare = medians_by_turns(
            {
                "diagnose on Spark, 100M rows": (partial(_diagnose, large), True, 0),
                "Spark's bare scan": (partial(bare_scan, spark, large), 100_000_000, 0),
            },
            rounds=3,
        ).values()
    print_peaks(peaks)
    verdict("diagnose / the bare scan", on_spark / bare, at_most=5)
    verdict("a worker's GB", peaks["worker"] / 1024, at_most=1)


CASES = (weak_spots,)
