"""The stored bins, held to plain NumPy on the rows."""

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import binmetrics_spark as bm
from binmetrics_spark.counts.feature_bins import FEATURE_BINS, MOST_TEXTS, Kind
from binmetrics_spark.counts.state import merge
from binmetrics_spark.pipeline.updating import ledger_of
from binmetrics_spark.store.state_files import load_state_file
from tests.support.files import PUBLIC_DATA, assert_same_tables, needs_public_data, write
from tests.support.jobs import in_tasks


def stored_bins(table, output, tasks=1, **settings):
    with in_tasks(tasks):
        result = bm.evaluate(table, output=output, engine="local", **settings)
    ledger = ledger_of(result._tables.by_job["evaluate"])
    names = {name for entry in ledger.entries for name in entry.by_feature}
    return merge([load_state_file(ledger.home, name) for name in sorted(names)], 4096).features


def inside(name, values):
    """The rows in a bin of the tables, by its name alone."""
    if name == "NULL" or values.dtype == object:
        return values != values if name == "NULL" else values == name.strip('"')
    words = name.replace("under", "-inf to").replace("and over", "to inf").split()
    return (
        values == float(name) if len(words) == 1 else (values >= float(words[0])) & (values < float(words[2]))
    )


def assert_as_numpy(row, now, before):
    tables = [np.array([inside(name, side).sum() for name in row["bins"]], float) for side in (now, before)]
    if "a rare value" in row["bins"]:
        for table, side in zip(tables, (now, before), strict=True):
            table[row["bins"].index("a rare value")] = len(side) - table.sum()
    assert [table.sum() for table in tables] == [len(now), len(before)]
    assert row["shares"] == pytest.approx(tables[0] / len(now))
    assert row["expected_shares"] == pytest.approx(tables[1] / len(before))
    p, q = (np.where(table > 0, table, 0.5) / table.sum() for table in tables)
    assert row["psi"] == pytest.approx(np.sum((p - q) * np.log(p / q)), rel=1e-9, abs=1e-15)


SHAPES = {
    "normal": lambda random, rows: random.normal(size=rows),
    "narrow": lambda random, rows: random.normal(2026, 0.01, rows),
    "mostly zero": lambda random, rows: random.lognormal(0, 3, rows) * (random.random(rows) < 0.3),
    "a sentinel": lambda random, rows: np.where(random.random(rows) < 0.2, -999, random.normal(40, 1, rows)),
    "codes": lambda random, rows: random.integers(5, size=rows).astype(float),
    "infinite": lambda random, rows: np.where(random.random(rows) < 0.05, -np.inf, random.random(rows)),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_bin_has_the_sums_of_its_rows_however_they_were_split(shape, tmp_path):
    random, rows = np.random.default_rng(0), 20_000
    x = np.where(random.random(rows) < 0.1, np.nan, SHAPES[shape](random, rows))
    score, weight, is_known = random.random(rows), random.integers(3, size=rows), random.random(rows) < 0.7
    label = random.random(rows) < score
    table = pa.table({"x": x, "score": score, "w": weight, "label": pa.array(label, mask=~is_known)})
    whole, split = (stored_bins(table, tmp_path / str(n), n, feature="x", weight="w") for n in (1, 7))
    assert sorted(zip(whole.bins.low, whole.bins.high, strict=True)) == sorted(
        zip(split.bins.low, split.bins.high, strict=True)
    )
    assert len(split.bins.low) <= FEATURE_BINS + 1
    terms = {"weight": 1, "scores": score, "squares": score**2, "positives": label & is_known}
    terms |= {
        "labelled": is_known,
        "labelled_scores": score * is_known,
        "labelled_squares": score**2 * is_known,
    }
    x = np.maximum(x, -1e290)
    for at, code in enumerate(split.values.codes):
        is_null = split.values.values[code].kind == Kind.NULL
        own = np.isnan(x) if is_null else (x >= split.bins.low[at]) & (x <= split.bins.high[at])
        found = {name: sums[at] for name, sums in split.bins.sums.items()}
        assert found == pytest.approx({name: (weight * term)[own].sum() for name, term in terms.items()})
    assert split.bins.sum("weight").sum() == weight.sum()


@pytest.mark.parametrize("shape", SHAPES)
def test_the_table_has_the_shares_of_the_bins_that_it_names(shape):
    random = np.random.default_rng(1)
    before, now = SHAPES[shape](random, 30_000), SHAPES[shape](random, 2_000) * 1.001
    now[:100] = np.nan
    table = pa.table({"x": np.append(before, now), "run": np.repeat([1, 2], [len(before), len(now)])})
    table = table.append_column("score", [random.random(len(table))])
    result = bm.monitor(
        bm.evaluate(table, label="", period="run", feature="x", engine="local"), reference_until="1"
    )
    row = result.to_arrow("feature_drift").to_pylist()[-1]
    assert_as_numpy(row, *(np.maximum(side, -1e290) for side in (now, before)))
    assert (row["null_rate"], row["expected_null_rate"]) == (0.05, 0)
    assert max(row["expected_shares"]) < {"mostly zero": 0.75, "codes": 0.22}.get(shape, 0.35)


def test_text_keeps_its_most_common_values(tmp_path):
    random = np.random.default_rng(2)
    codes = np.minimum(random.zipf(1.3, 60_000), 3000)
    table = pa.table({"t": codes.astype(str), "score": random.random(len(codes))})
    found = stored_bins(table, tmp_path, 5, label="", feature="t")
    weights = {
        found.values.values[code][1:]: w
        for code, w in zip(found.values.codes, found.bins.sum("weight"), strict=True)
    }
    assert (len(weights), sum(weights.values())) == (MOST_TEXTS + 1, len(codes))
    assert weights[Kind.OTHER, ""] < len(codes) / 5
    assert [weights[Kind.TEXT, str(code)] for code in range(1, 40)] == np.bincount(codes)[1:40].tolist()


@needs_public_data
def test_the_census_psi_by_year_is_that_of_numpy():
    log = PUBLIC_DATA / "census_log"
    rows = ds.dataset(log / "predictions", partitioning="hive").to_table().to_pandas()
    features = [name for name in rows.columns if name.isupper()]
    settings = {"id": "id", "label": "employed", "score": "predicted_probability", "period": "year"}
    result = bm.evaluate(
        log / "predictions", labels=log / "labels", feature=features, engine="local", **settings
    )
    result = bm.monitor(result, reference_until="2015")
    found = [row for row in result.to_arrow("feature_drift").to_pylist() if row["period"] != "2015"]
    assert len(found) == 3 * len(features) == 48
    for row in found:
        years = (rows[rows.year == year][row["feature"]].to_numpy() for year in (int(row["period"]), 2015))
        assert_as_numpy(row, *years)
    assert not any(row["alert"] or row["p_value"] is None for row in found)


def test_a_column_may_be_missing_or_change_its_type(tmp_path):
    random = np.random.default_rng(3)
    for day, kind in enumerate([pa.int32(), pa.float64(), pa.string(), None], 1):
        columns = {"x": pa.array(np.arange(600) % 6).cast(kind)} if kind else {}
        write(tmp_path / f"day={day}/f.parquet", score=random.random(600), **columns)
    result = bm.evaluate(tmp_path, label="", period="day", feature="x", engine="local")
    rows = bm.monitor(result, reference_until="1").to_pandas("feature_drift")[1:]
    assert rows.psi.tolist()[:2] == pytest.approx([0, 0])
    assert rows.message.tolist()[-1] == "x is NULL in 100% of these rows (usually 0%)"


@pytest.mark.parametrize(
    ("values", "name", "message"),
    [
        (np.arange(3000).astype(str), "session", "most rows have a value of their own"),
        (np.arange(300_000), "number", "most rows have a value of their own"),
        (np.arange(90_000) % 11_000, "user_id", "more than 10,000 values"),
        (np.zeros(10, "datetime64[us]"), "at", "give a date or a number"),
        (np.array(["x" * 5000]), "essay", "more than 4,096 characters"),
    ],
    ids=["text", "running", "named", "times", "long"],
)
@pytest.mark.parametrize("job", [bm.evaluate, bm.diagnose])
def test_what_diagnose_refuses_is_refused(job, values, name, message):
    rows = max(len(values), 2)
    table = pa.table(
        {name: np.resize(values, rows), "score": np.full(rows, 0.5), "label": np.arange(rows) % 2}
    )
    with in_tasks(2), pytest.raises(bm.InputError, match=message):
        job(table, feature=name, engine="local")


def test_too_many_features_and_the_label_are_refused_before_the_input_is_opened(tmp_path):
    with pytest.raises(bm.SettingsError, match="51 features are more than 50"):
        bm.evaluate(tmp_path / "absent", feature=[f"x{at}" for at in range(51)])
    with pytest.raises(bm.SettingsError, match="cannot be a `feature`"):
        bm.evaluate(tmp_path / "absent", feature="label")


def test_features_change_no_other_table():
    random = np.random.default_rng(4)
    columns = {"score": random.random(5000), "x": random.normal(size=5000), "run": np.arange(5000) // 500}
    table = pa.table(columns | {"label": random.random(5000) < columns["score"]})
    plain, watched = (
        bm.monitor(bm.evaluate(table, period="run", bins=8, exact=True, feature=feature, engine="local"))
        for feature in ([], ["x"])
    )
    assert_same_tables(watched, plain)
    assert_same_tables(watched, plain, ["drift", "drift_causes"])
