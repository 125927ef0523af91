"""Numba's loops equal their twins in NumPy, and a job works wherever they cannot be loaded or cached."""

import os
import pickle
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, roc_auc_score

import binmetrics_spark as bm
from binmetrics_spark.counts import arrays, compiled, hashing, kernel
from binmetrics_spark.counts.kernel import Kernel, count_rows
from binmetrics_spark.counts.rows import FIRST_INVALID, Status
from binmetrics_spark.counts.state import Counts, merge
from binmetrics_spark.diagnosis import search
from binmetrics_spark.join import hash_table
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.decoding import decode
from tests.counts.strategies import ANY_SCORES, seeded
from tests.support.files import ROOT, assert_same_tables, predictions, run_of, write, write_days
from tests.support.jobs import plan_of
from tests.support.shapes import HARD_SHAPES, SHAPES

FAULTY = st.sampled_from([None, float("nan"), float("inf")])
EVERYTHING = {
    "weight": "weight",
    "amount": "amount",
    "model_column": "version",
    "threshold": (0.5, "a=0.1", "a=0.7"),
    "negatives_kept_in_training": 0.2,
}


@contextmanager
def using(loops):
    """These loops for the smallest arrays too, or with None only NumPy."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiled, "COMPILED_FROM_ITEMS", 1)
        for module in (compiled, hashing, hash_table, search):
            patch.setattr(module, "loaded_loops", lambda: loops)
        yield loops


def assert_twins(columns, settings):
    table, found = pa.table(columns), []
    halves = [decode(Batch.of_table(half), settings) for half in (table[::2], table[1::2]) if len(half)]
    for loops in (None, compiled.load_loops()):
        with using(loops), pytest.MonkeyPatch.context() as patch:
            patch.setattr(kernel, "_GRID_BYTES", 0)  # running grids add in another order
            parts = [counts for rows in halves for counts in count_rows(rows, settings, loops)]
            found.append(Counts.concat([*parts, merge(parts, settings.measuring.bins)]))
    ours, theirs = found
    assert ours.keys == theirs.keys
    assert ours.sums.keys() == theirs.sums.keys()
    for name, values in ours.sums.items():
        rounding = 1e-12 if name in ("log_loss", "brier", "calibration_gaps") else 0
        np.testing.assert_allclose(values, theirs.sums[name], rounding, rounding, err_msg=name)
    for left, right in ((ours.labelled, theirs.labelled), (ours.unlabelled, theirs.unlabelled)):
        assert_same_bins(left, right)


def assert_running_grids_change_no_bin(columns, settings, batches=4):
    """Returns how many histograms came from one."""
    table, found = pa.table(columns), []
    step = len(table) // batches + 1
    for loops in (None, compiled.load_loops()):
        counter = Kernel(settings)
        rows = (decode(Batch.of_table(table[at : at + step]), settings) for at in range(0, len(table), step))
        parts = [
            *(counts for its in rows for counts in counter.add(replace(its, loops=loops))),
            *counter.close(),
        ]
        whole = merge(parts, settings.measuring.bins)
        found.append(whole.take(np.array(sorted(range(len(whole)), key=whole.keys.__getitem__))))
    ours, theirs = (counts.labelled for counts in found)
    assert found[0].keys == found[1].keys
    np.testing.assert_array_equal(found[0].sums["rows"], found[1].sums["rows"])
    for name in ("offsets", "low", "high"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
    assert [*ours.sums] == [*theirs.sums]
    for name, values in ours.sums.items():
        rounding = 1e-12 if settings.heads.weight or name == "score_sum" else 0
        np.testing.assert_allclose(values, theirs.sums[name], rounding, rounding, err_msg=name)
    return sum(len(part) for part in parts if not part.sums["rows"].any())


@pytest.mark.parametrize("settings", [{}, EVERYTHING], ids=len)
@pytest.mark.parametrize("shape", SHAPES | HARD_SHAPES)
def test_a_running_grid_gives_the_same_bins_for_every_shape_of_scores(shape, settings):
    labels, scores = (SHAPES | HARD_SHAPES)[shape](30_000)
    random, size = np.random.default_rng(0), len(labels)
    columns = {
        "label": pa.array(labels, mask=random.random(size) < 0.02),
        "score": pa.array(scores, mask=random.random(size) < 0.01),
        "country": np.minimum(random.zipf(1.5, size), 40),
        "day": np.arange(size) * 3 // size,
        "weight": random.uniform(-0.1, 3, size),
        "amount": np.ones(size),
        "version": random.choice(["a", "b"], size),
    }
    assert_running_grids_change_no_bin(
        columns, plan_of(segment=("country",), period="day", bins=32, **settings), 7
    )


def test_a_running_grid_takes_the_fine_scores_and_leaves_a_coarse_or_a_moved_segment():
    random, country = np.random.default_rng(1), np.tile(["fine", "coarse", "moved"], 8000)
    score = random.uniform(0.1, 0.2, len(country))
    score[country == "coarse"] = score[country == "coarse"].round(2)
    score[(country == "moved") & (np.arange(len(country)) > 12_000)] *= -300
    columns = {"label": random.integers(2, size=len(country)), "score": score, "country": country}
    assert assert_running_grids_change_no_bin(columns, plan_of(segment=("country",), bins=64)) == 2


def test_buckets_of_units_are_counted_alike(tmp_path, monkeypatch):
    write_days(tmp_path, days=2, rows=100_000)
    settings = {"unit": "user", "segment": "country", "weight": "weight", "amount": "other", "bins": 256}
    with using(None):
        expected = bm.evaluate(tmp_path, **settings)
    monkeypatch.setattr(compiled, "COMPILED_FROM_BYTES", 0)
    found = bm.evaluate(tmp_path, **settings)
    assert (run_of(found)["kernel"], run_of(expected)["kernel"]) == ("numba", "numpy")
    assert_same_tables(found, expected)


def test_a_table_of_pairs_is_added_up_alike():
    random, tables = np.random.default_rng(0), []
    sizes = ((10, np.uint8), (300, np.uint16), (70, np.uint16))
    places, values = (
        [random.integers(size, size=5000, dtype=kind) for size, kind in sizes],
        random.random(5000),
    )
    np.add.at(expected := np.ones((10, 300, 70)), tuple(places), values)
    for loops in (None, compiled.load_loops()):
        with using(loops):
            tables.append(np.ones_like(expected))
            search.add_to_table(*places, values, tables[-1])
    np.testing.assert_allclose(tables, [expected] * 2)


def assert_same_bins(left, right):
    assert [*left.sums] == [*right.sums]
    for columns in zip(
        *([its.offsets, its.low, its.high, *its.sums.values()] for its in (left, right)), strict=True
    ):
        np.testing.assert_array_equal(*columns)


def test_the_loops_repeat_the_statuses_rightly():
    loops = compiled.load_loops()
    assert (loops._POSITIVE, loops._FIRST_INVALID, loops._IGNORED) == (
        Status.POSITIVE,
        FIRST_INVALID,
        Status.IGNORED,
    )


@pytest.mark.parametrize("settings", [{}, {"threshold": tuple(np.linspace(-1, 1, 41))}, EVERYTHING], ids=len)
@seeded(60)
@given(data=st.data(), rows=st.sampled_from([1, 7, 90]), bins=st.sampled_from([2, 3, 64]))
def test_any_rows_are_counted_alike(settings, data, rows, bins):
    def column(values, kind=None):
        return pa.array(data.draw(st.lists(values, min_size=rows, max_size=rows)), kind)

    columns = {
        "label": column(st.sampled_from([0, 0, 1, None]), pa.int32()),
        "score": column(st.one_of(ANY_SCORES, ANY_SCORES, FAULTY), pa.float64()),
        "weight": column(st.one_of(st.floats(0.01, 100), st.sampled_from([0, -1, None])), pa.float64()),
        "amount": column(st.one_of(st.floats(0, 1e6), FAULTY), pa.float64()),
        "country": column(st.sampled_from("xxxxy")),
        "version": column(st.sampled_from("ab")),
    }
    assert_twins(columns, plan_of(segment=("country",), bins=bins, **settings))


@pytest.mark.parametrize("shape", SHAPES | HARD_SHAPES)
def test_every_shape_of_scores_is_counted_alike_in_groups_of_all_sizes(shape):
    labels, scores = (SHAPES | HARD_SHAPES)[shape](30_000)
    country = np.minimum(np.random.default_rng(0).zipf(1.5, len(labels)), 40)
    assert_twins(
        {"label": labels, "score": scores, "country": country}, plan_of(segment=("country",), bins=256)
    )


@seeded(60)
@given(st.lists(st.one_of(st.none(), st.binary(max_size=40)), min_size=2))
def test_texts_get_the_same_hashes(texts):
    column = pa.array(texts, pa.large_binary())[1:]
    with using(None):
        expected = hashing.hashes_of(column)
    with using(compiled.load_loops()):
        assert hashing.hashes_of(column).tolist() == expected.tolist()


@seeded(60)
@given(st.lists(st.one_of(st.none(), st.integers(-(2**63), 2**63 - 1))))
def test_a_unit_gets_the_same_hash_as_a_number_and_as_text(numbers):
    column = pa.array(numbers, pa.int64())
    with using(None):
        expected = hashing.hashes_of_units(column).tolist()
    assert [found == 0 for found in expected] == [number is None for number in numbers]
    with using(compiled.load_loops()):
        for ids in (column, column.cast(pa.large_string()).cast(pa.large_binary())):
            assert hashing.hashes_of_units(ids).tolist() == expected


def test_the_probe_finds_the_same_labels():
    rows = predictions(3000).append_column("id", [[f"payment {number}" for number in range(3000)]])
    listed, found = rows.select(["id"]).filter(np.equal(rows["label"], 1)), []
    for loops in (None, compiled.load_loops()):
        with using(loops):
            found.append(bm.evaluate(rows.drop_columns("label"), labels=listed, id="id", positives_only=True))
    assert_same_tables(*found)
    assert found[1].value("roc_auc") == pytest.approx(roc_auc_score(rows["label"], rows["score"]), abs=1e-12)


@seeded(60)
@given(st.lists(ANY_SCORES, min_size=1, max_size=30), st.booleans(), st.sampled_from([2, 64]))
def test_packing_loses_nothing(scores, is_weighted, bins):
    columns = {"label": np.arange(len(scores)) % 2, "score": scores, "weight": np.arange(len(scores)) / 7 + 1}
    settings = plan_of(weight="weight" if is_weighted else None, bins=bins)
    (counts,) = count_rows(decode(Batch.of_table(pa.table(columns)), settings), settings)
    packed = pickle.loads(pickle.dumps(counts.labelled.packed()))
    assert_same_bins(counts.labelled.unpacked(counts.labelled.offsets, packed), counts.labelled)


@pytest.mark.parametrize("job", [bm.evaluate, bm.compare])
def test_a_large_input_is_counted_by_numba_and_runs_says_so(engine, job, tmp_path, monkeypatch):
    rows, settings = write_days(tmp_path, days=2, rows=500), {"score": ["score", "other"], "engine": engine}
    small = job(tmp_path, **settings)
    monkeypatch.setattr(compiled, "COMPILED_FROM_BYTES", 1000)
    large = job(tmp_path, **settings)
    assert [run_of(its, job.__name__)["kernel"] for its in (small, large)] == ["numpy", "numba"]
    assert_same_tables(large, small, ["metrics", "curves", "comparison"])
    if job is bm.evaluate:
        assert large.value("log_loss") == pytest.approx(log_loss(rows["label"], rows["score"]), rel=1e-12)


@pytest.mark.parametrize(
    ("install", "kernel"),
    [("read-only", "numba"), ("zipped", "numba"), ("without numba", "numpy"), ("switched off", "numpy")],
)
@pytest.mark.slow
def test_every_kind_of_install_counts(install, kernel, tmp_path):
    package = tmp_path / "lib/binmetrics_spark"
    shutil.copytree(ROOT / "binmetrics_spark", package, ignore=shutil.ignore_patterns("__pycache__"))
    # Permissions do not stop root, but nobody can make a folder where a file is.
    (blocked := package / "counts/__pycache__").touch()
    variables = {
        "PYTHONPATH": str(package.parent),
        "HOME": str(blocked),
        "XDG_CACHE_HOME": str(blocked),
        "NUMBA_CACHE_DIR": str(blocked),
    }
    if install == "zipped":
        variables["PYTHONPATH"] = shutil.make_archive(str(tmp_path / "shipped"), "zip", package.parent)
    variables["NUMBA_DISABLE_JIT"] = str(int(install == "switched off"))
    if install == "without numba":
        (package.parent / "numba.py").write_text("raise ImportError('Numba needs another NumPy')")
    rows = predictions(300)
    program = f"""
import binmetrics_spark as bm
from binmetrics_spark.counts import compiled
compiled.COMPILED_FROM_BYTES = 0
result = bm.evaluate({str(write(tmp_path / "in/rows.parquet", rows))!r}, period="country", output="out")
print(bm.__file__, result.to_arrow("runs")["kernel"][0], result.value("roc_auc"), sep="\\n")
"""
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    origin, ran, auc = done.stdout.splitlines()
    assert (origin.startswith(variables["PYTHONPATH"]), ran) == (True, kernel)
    assert float(auc) == pytest.approx(roc_auc_score(rows["label"], rows["score"]), abs=1e-12)


@pytest.mark.parametrize("size", [0, 1, 3000])
@pytest.mark.parametrize("bits", [2**64 - 1, 0xFFF, 0xFF << 56], ids=["random", "one slot", "repeats"])
def test_a_hash_table_finds_what_a_dict_does(size, bits):
    hashes, others = np.random.default_rng(size).integers(2**64, size=(2, size), dtype=np.uint64) & np.uint64(
        bits
    )
    wanted = np.concatenate([others, hashes[::-1], np.zeros(1, np.uint64)])
    first = {value: place for place, value in reversed(list(enumerate(hashes.tolist())))}
    expected = [[row, first[value]] for row, value in enumerate(wanted.tolist()) if value in first]
    for loops in (None, compiled.load_loops()):
        with using(loops):
            table = hash_table.HashTable.of(hashes)
            assert table.repeats.tolist() == sorted({*range(size)} - {*first.values()})
            assert np.transpose(table.find(wanted)).tolist() == expected


def test_sums_have_the_same_bits():
    random, found = np.random.default_rng(0), []
    values, codes = random.lognormal(0, 5, 600), random.integers(7, size=600, dtype=np.int8)
    for loops in (None, compiled.load_loops()):
        with using(loops):
            by_code = (arrays.sum_by(codes, each, 9) for each in (values, None))
            between = arrays.sums_between(values, np.array([0, 1, 5, 599]))
            running = arrays.running_sums(values.reshape(3, -1)[:, ::-1])
            found.append(
                [part.tolist() for part in (*by_code, between, running, *arrays.order_by_code(codes, 9))]
            )
    assert found[0] == found[1]
