"""Ten classes beside one head and scikit-learn, and the memory of a thousand."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from benchmarks import contenders as run
from benchmarks.measuring import medians_by_turns, peak_megabytes, print_peaks, verdict
from benchmarks.workloads import DATA, countries, day_name
from tests.heads.logs import vectors

_TOTAL = {"period": None, "segment": ()}


def class_log(rows: int, classes: int, days: int) -> Path:
    """`probability` is a float32 vector. `score` and `label` are the first class alone."""
    if not ((folder := DATA / f"classes-{rows}-{classes}-{days}") / "_SUCCESS").exists():
        for index in range(days):
            random, size = np.random.default_rng(index), rows // days
            kind = random.integers(classes, size=size, dtype=np.int32)
            evidence = random.standard_normal((size, classes), np.float32)
            evidence[np.arange(size), kind] += 2
            probability = softmax(2 * evidence, axis=1)
            columns = {
                "kind": kind,
                "probability": vectors(probability),
                "country": countries(random, size, 8, False),
            }
            columns |= {"label": (kind == 0).astype(np.int32), "score": probability[:, 0]}
            (day := folder / f"day={day_name(index)}").mkdir(parents=True, exist_ok=True)
            pq.write_table(pa.table(columns), day / "part-0.parquet", row_group_size=(1 << 24) // classes)
        (folder / "_SUCCESS").touch()
    return folder


def scikit_learn(path: Path) -> float:
    rows = pq.read_table(path, columns=["kind", "probability"])
    scores = np.concatenate([chunk.flatten().to_numpy() for chunk in rows["probability"].chunks])
    return roc_auc_score(rows["kind"].to_numpy(), scores.reshape(len(rows), -1), multi_class="ovr")


def of_classes(path: Path, classes: int, **settings) -> float:
    named = {"label": "kind", "score": "probability", "classes": range(classes)}
    return run.job(path, metric="macro_roc_auc", **named, **settings)


def heads(spark):
    path = class_log(20_000_000, 10, 10)
    truth, first = of_classes(path, 10, exact=True, **_TOTAL), run.job(path)
    (theirs,) = medians_by_turns(
        {"scikit-learn, one against the rest": (partial(scikit_learn, path), truth, 1e-9)}, rounds=1
    ).values()
    element = {"label": "label", "score": "probability", "score_element": 0}
    for engine in ("spark", "local"):
        ten, total, of_vector, of_column = medians_by_turns(
            {
                f"{engine}: ten classes": (partial(of_classes, path, 10, engine=engine), truth),
                "only their total": (partial(of_classes, path, 10, engine=engine, **_TOTAL), truth),
                "one head, from the same vectors": (partial(run.job, path, engine=engine, **element), first),
                "one head, from a column of its own": (partial(run.job, path, engine=engine), first),
            },
            rounds=3,
        ).values()
        verdict("ten classes / one head of the vectors", ten / of_vector, at_most=8)
        verdict("ten classes / one head of a column", ten / of_column, at_most=8)
        verdict("scikit-learn / ten classes by day and country", theirs / ten, at_least=10)
        verdict("scikit-learn / their total, which is all that it gives", theirs / total, at_least=10)


def thousand_classes(spark):
    path = class_log(200_000, 1000, 1)
    truth = scikit_learn(path)
    for reader in ("arrow", "spark"):
        with peak_megabytes() as peaks:
            job = partial(of_classes, path, 1000, reader=reader, **_TOTAL)
            medians_by_turns({f"Spark, with the {reader} reader": (job, truth, 1e-4)}, rounds=1)
        print_peaks(peaks)
        verdict("a worker's GB", peaks["worker"] / 1024, at_most=1)
    with peak_megabytes() as peaks:
        flags = ["--label=kind", "--score=probability", "--classes", *map(str, range(1000)), "--engine=local"]
        job = partial(run.command, path, *flags, metric="macro_roc_auc", by={})
        medians_by_turns({"the command, with two threads": (job, truth, 1e-4)}, rounds=1)
    print_peaks({"command": peaks["command"]})


CASES = (heads, thousand_classes)
