"""The paths that real teams take, on a log with ids, two scores, users, and a label for every row."""

import os
import shutil
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit

import binmetrics_spark as bm
from benchmarks import contenders as run
from benchmarks.measuring import checked_seconds, medians_by_turns, peak_megabytes, print_peaks, verdict
from benchmarks.workloads import DATA, countries, day_name, write
from binmetrics_spark.counts.arrays import mixed

_USERS, _WINDOW_DAYS = 1_000_000, 7


@dataclass(frozen=True)
class WideLog:
    """The files also hold the joined `label`, which only a job without `labels` reads."""

    rows: int
    days: int

    @property
    def predictions(self) -> Path:
        return self._folder / "predictions"

    @property
    def labels(self) -> Path:
        return self._folder / "labels"

    @property
    def _folder(self) -> Path:
        folder = DATA / f"wide-{self.rows}-{self.days}"
        if not (folder / "_SUCCESS").exists():
            for index in range(self.days):
                for name, table in zip(("predictions", "labels"), self.day(index), strict=True):
                    write(table, folder / name / f"day={day_name(index)}/part-0.parquet")
            (folder / "_SUCCESS").touch()
        return folder

    def day(self, index: int) -> tuple[pa.Table, pa.Table]:
        """Its rows, and their labels in another order."""
        size, random = self.rows // self.days, np.random.default_rng([index, 2])
        logit = random.normal(-3, 1.6, size)
        rows = pa.table(
            {
                "id": mixed(np.arange(index * size, (index + 1) * size, dtype=np.uint64)).view(np.int64),
                "score": expit(logit),
                "second": expit(logit + random.normal(0, 0.5, size)),
                "user": random.integers(_USERS, size=size),
                "country": countries(random, size),
                "label": (random.random(size) < expit(logit)).astype(np.int32),
            }
        )
        return rows, rows.select(["id", "label"]).take(random.permutation(size))


WIDE, WIDER = WideLog(20_000_000, 10), WideLog(100_000_000, 20)


def all_labelled(spark):
    for log, rounds in ((WIDE, 5), (WIDER, 3)):
        job = partial(run.job, log.predictions, labels=log.labels, id="id")
        auc, size = run.rapid(log.predictions), f"{log.rows // 10**6}M"
        with peak_megabytes() as peaks:
            local, on_spark, peer = medians_by_turns(
                {
                    **{
                        f"{size} labels apart, {name}": (partial(job, engine=name), auc)
                        for name in run.ENGINES
                    },
                    "DuckDB's join and histogram": (
                        partial(run.duckdb_histogram, log.predictions, log.labels),
                        auc,
                    ),
                },
                rounds,
            ).values()
        print_peaks(peaks)
        verdict(f"{size} labels apart, local / DuckDB", local / peer, at_most=1)
        verdict(f"{size} labels apart, on Spark / DuckDB", on_spark / peer, at_most=1.5)
        verdict("a worker's GB", peaks["worker"] / 1024, at_most=1)


def labelled_nights(spark):
    """Every row gets a label within a week, and each day's labels come in a file of their own."""
    log, seconds = WideLog(30_500_000, 305), defaultdict(list)
    window = {"id": "id", "label_time": "reported", "label_window": f"{_WINDOW_DAYS}d"}
    for engine, length in product(run.ENGINES, (30, 300)):
        with tempfile.TemporaryDirectory(dir=DATA) as name:
            folder, known = Path(name), []
            job = partial(run.job, folder / "in", labels=folder / "labels", output=folder / "out", **window)
            for today in range(length + 4):
                rows, _ = log.day(today)
                write(rows.drop_columns("label"), folder / f"in/day={day_name(today)}/part-0.parquet")
                delay = np.random.default_rng(today).integers(_WINDOW_DAYS + 1, size=len(rows))
                reported = np.datetime64(day_name(today)) + delay
                known.append(rows.append_column("reported", pa.array(reported)))
                new = pa.concat_tables(known[-_WINDOW_DAYS - 1 :])
                new = new.filter(pc.field("reported") == np.datetime64(day_name(today)).item())
                write(new.select(["id", "label", "reported"]), folder / f"labels/{today}.parquet")
                if today >= length - 4:
                    due = pl.from_arrow(pa.concat_tables(known).select(["label", "score", "reported"]))
                    due = due.filter(pl.col("reported") <= np.datetime64(day_name(today)).item())
                    auc = run.rapidstats.metrics.roc_auc(due["label"], due["score"])
                    seconds[engine, length].append(checked_seconds(name, partial(job, engine=engine), auc))
    for engine in run.ENGINES:
        _print_nights(f"labels apart, {engine}", seconds[engine, 30], seconds[engine, 300])


def comparison(spark):
    path, scores = WIDE.predictions, ["score", "second"]
    first, second = (run.rapid(path, name) for name in scores)
    for engine in run.ENGINES:
        compare = partial(auc_difference, path, scores, engine=engine)
        evaluate = partial(run.job, path, score=scores, model="score", engine=engine)
        for name, units in (("", {}), (" with unit", {"unit": "user"})):
            comparing, evaluating = medians_by_turns(
                {
                    f"compare{name}, {engine}": (partial(compare, **units), second - first),
                    f"evaluate{name}": (partial(evaluate, **units), first),
                },
                rounds=3,
            ).values()
            verdict(f"compare / evaluate{name}, {engine}", comparing / evaluating, at_most=5)


def compared_nights(spark):
    log, scores = WideLog(30_500_000, 305), ["score", "second"]
    for engine in run.ENGINES:
        seconds = defaultdict(list)
        for length in (30, 300):
            with tempfile.TemporaryDirectory(dir=DATA) as name:
                path = Path(name, "in")
                job = partial(auc_difference, path, scores, engine=engine, output=Path(name, "out"))
                for today in range(length + 4):
                    day = f"day={day_name(today)}"
                    shutil.copytree(log.predictions / day, path / day, copy_function=os.link)
                    if today >= length - 4:
                        first, second = (run.rapid(path, score) for score in scores)
                        seconds[length].append(checked_seconds(name, job, second - first))
        _print_nights(f"compare, {engine}", seconds[30], seconds[300])


def _print_nights(name: str, *seconds: list[float]) -> None:
    """The first of each is a first run."""
    short, long = (np.mean(own[1:]) for own in seconds)
    verdict(
        f"{name}: a night after 300 days / after 30, {long:.2f} / {short:.2f} s", long / short, at_most=1.5
    )


def auc_difference(path: Path, scores: list[str], **settings) -> float:
    with tempfile.TemporaryDirectory() as output:
        result = bm.compare(path, score=scores, **{"output": output} | run.BY_DAY_AND_COUNTRY | settings)
        rows = result.to_pandas("comparison")
    return rows.query("metric == 'roc_auc' and segment == 'all' and period == 'all'")["difference"].item()


def group_auc(spark):
    path, auc = WIDE.predictions, _polars_group_auc(WIDE.predictions)
    job = partial(run.job, path, "group_auc", group="user")
    *ours, peer = medians_by_turns(
        {
            **{
                f"{name}, {engine}": (partial(job, engine=engine, **by), auc, 1e-9)
                for engine in run.ENGINES
                for name, by in (("the total", {"period": None, "segment": []}), ("by day and country", {}))
            },
            "DuckDB's window query of the total": (partial(_duckdb_group_auc, path), auc, 1e-9),
        },
        rounds=3,
    ).values()
    for engine, seconds in zip(run.ENGINES, ours[::2], strict=True):
        verdict(f"group_auc of the total, {engine} / DuckDB", seconds / peer, at_most=1)


def _duckdb_group_auc(path: Path) -> float:
    return duckdb.sql(f"""
        WITH ranked AS (
            SELECT "user", label, (rank() OVER scores + count(*) OVER scores) / 2 AS mid_rank
            FROM read_parquet('{path}/*/*.parquet') WINDOW scores AS (PARTITION BY "user" ORDER BY score)
        ), users AS (
            SELECT count(*) AS rows,
                   (sum(mid_rank * label) / sum(label) - (sum(label) + 1) / 2) / sum(1 - label) AS auc
            FROM ranked GROUP BY "user" HAVING sum(label) BETWEEN 1 AND count(*) - 1
        )
        SELECT sum(auc * rows) / sum(rows) FROM users
    """).fetchall()[0][0]


def _polars_group_auc(path: Path) -> float:
    positives, rows = pl.sum("label"), pl.len()
    ranks = (pl.col("score").rank() * pl.col("label")).sum()
    users = pl.scan_parquet(path / "**/*.parquet").group_by("user")
    users = users.agg(auc=(ranks / positives - (positives + 1) / 2) / (rows - positives), rows=rows)
    both = users.filter(pl.col("auc").is_finite()).collect()
    return np.average(both["auc"], weights=both["rows"])


def exact_groups(spark):
    path, auc = WIDE.predictions, run.rapid(WIDE.predictions)
    for engine in run.ENGINES:
        job = partial(run.job, path, engine=engine)
        sorting, plain = medians_by_turns(
            {
                f"exact by day and country, {engine}": (partial(job, exact=True), auc, 1e-12),
                "the plain job": (job, auc),
            }
        ).values()
        verdict(f"exact / the plain job, {engine}", sorting / plain, at_most=5)


CASES = (all_labelled, labelled_nights, comparison, compared_nights, group_auc, exact_groups)
