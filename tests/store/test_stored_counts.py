import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import binmetrics_spark as bm
from binmetrics_spark.counts.kernel import count_rows
from binmetrics_spark.filesystems.paths import locate
from binmetrics_spark.settings import FIELDS, REUSE
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.decoding import decode
from binmetrics_spark.sources.source import FileSource
from binmetrics_spark.store.layout import RunFolders
from binmetrics_spark.store.ledger import load_ledger, save_ledger
from binmetrics_spark.store.signature import Signature
from tests.support.files import assert_same_tables, predictions, rows_by, run_of, write, write_days
from tests.support.jobs import plan_of


def files(result):
    return run_of(result)["files_read"], run_of(result)["files_reused"]


def test_of_100_days_only_the_new_and_the_rewritten_are_read(warehouse):
    write_days(warehouse.input, days=100, rows=60)
    warehouse.run()
    write(warehouse.day(100) / "part-0.parquet", predictions(60, seed=100))
    write(warehouse.day(40) / "part-0.parquet", predictions(90, seed=101))
    result = warehouse.run()
    assert files(result) == (2, 99)
    assert_same_tables(result, warehouse.from_scratch())
    assert files(warehouse.run(full=True)) == (101, 0)


def test_any_sequence_of_changes_equals_a_run_from_scratch(warehouse):
    random, counted_as = np.random.default_rng(5), {}
    shaping = [
        {"segment": "country"},
        {"segment": []},
        {"threshold": 0.3},
        {"weight": "weight"},
        {"bins": 32},
    ]
    presenting = [{"grain": ["week", "3d"]}, {"since": "2026-01-03"}, {"since": None}, {"min_recall": 0.9}]
    settings, content = {"keep_runs": 1, "tolerance": 1, "keep_expired": False}, dict.fromkeys(range(5), 0)
    write_days(warehouse.input, days=5, rows=80)
    for step, action in enumerate(
        ["none", *random.permutation(["add", "rewrite", "delete", "shape", "present"] * 2)]
    ):
        day = max(content) + 1 if action == "add" else int(random.choice(list(content)))
        if action in ("add", "rewrite"):
            write(warehouse.day(day) / "part-0.parquet", predictions(80, seed=100 + step))
            content[day] = step
        elif action == "delete":
            shutil.rmtree(warehouse.day(day))
            del content[day]
        elif action == "shape":
            change = shaping.pop(random.integers(len(shaping)))
            counted_as = counted_as if change == {"segment": []} and "segment" not in settings else {}
            settings |= change
        elif action == "present":
            settings |= presenting.pop(random.integers(len(presenting)))
        in_range = {day: version for day, version in content.items() if day >= 2 or not settings.get("since")}
        result = warehouse.run(**settings)
        assert run_of(result)["files_read"] == len(in_range.items() - counted_as.items()), (step, action)
        assert_same_tables(result, warehouse.from_scratch(**settings))
        counted_as |= in_range


def test_counts_by_the_hour_serve_a_second_scan_by_the_day(warehouse):
    hours = pa.array(np.datetime64("2026-01-01T00:00:00") + np.arange(300) % 30 * 3600)
    write(warehouse.input / "f.parquet", predictions(300).append_column("at", hours))
    warehouse.run(period="at", grain="hour", bins=16, tolerance=1)
    by_day = {"period": "at", "bins": 16, "exact": True, "group": "user", "unit": ""}
    result = warehouse.run(**by_day)
    assert files(result) == (0, 1)
    assert_same_tables(result, warehouse.from_scratch(**by_day))


def test_a_file_that_changes_during_the_scan_is_read_again(warehouse, monkeypatch):
    write_days(warehouse.input, days=2, rows=50)
    review, rewrites = FileSource.review_blank, [predictions(70)]

    def rewrite_after_the_scan(source, blank):
        if rewrites:
            write(warehouse.day(0) / "part-0.parquet", rewrites.pop())
        review(source, blank)

    monkeypatch.setattr(FileSource, "review_blank", rewrite_after_the_scan)
    assert rows_by(warehouse.run(), "period") == {"2026-01-01": 70, "2026-01-02": 50}
    assert len(list(warehouse.output.glob("runs/*"))) == 1


@pytest.mark.parametrize("folder", ["counts", "partitions"])
def test_damaged_counts_are_recounted_with_a_warning(engine, warehouse, folder):
    write_days(warehouse.input, days=2, rows=50)
    mirror = {"keep_expired": False if folder == "partitions" else None}  # or the ledger might list history
    expected = warehouse.run(engine="local", **mirror)
    (path,) = warehouse.output.glob(f"{folder}/*/*.parquet")
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)
    result = warehouse.run()
    assert "damaged" in run_of(result)["warnings"][0]
    assert files(result) == (2, 0)
    assert_same_tables(result, expected)


def test_a_newer_format_is_refused_untouched(warehouse):
    write_days(warehouse.input, days=1, rows=50)
    warehouse.run()
    (path,) = warehouse.output.glob("runs/*/*.parquet")
    row = pq.ParquetFile(path).read()
    write(path, row.set_column(row.column_names.index("format_version"), "format_version", pa.array([4])))
    before = set(warehouse.output.rglob("*"))
    for use in (warehouse.run, lambda: bm.load(warehouse.output)):
        with pytest.raises(bm.OutputError, match=r"format version 4.*Upgrade"):
            use()
    assert set(warehouse.output.rglob("*")) == before


@pytest.mark.parametrize(
    "change",
    [
        *({name: "other"} for name in ("score", "weight")),
        *({name: "flag"} for name in ("label", "prediction", "segment", "period")),
        {"positive": 0},
        {"negative": 1},
        {"score_element": 0},
        {"weight_kind": "frequency"},
        {"threshold": 0.3},
        {"timezone": "Asia/Tokyo"},
        {"bins": 8},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_setting_that_shapes_the_counts_recounts(warehouse, change):
    write(warehouse.day(0) / "f.parquet", predictions(50).append_column("flag", [[0, 1] * 25]))
    warehouse.run()
    assert files(warehouse.run(**change)) == (1, 0)


def test_the_first_scan_reads_no_setting_that_is_declared_to_reuse_counts():
    read = set()

    class Watched:
        def __init__(self, part):
            self._part = part

        def __getattr__(self, name):
            read.add(name)
            return getattr(self._part, name)

    rows = predictions(50).append_column("flag", [[0, 1] * 25]).append_column("day", [["2026-01-01"] * 50])
    plan = plan_of(prediction="flag", weight="weight", segment=("country",), period="day")
    parts = ("settings", "heads", "timing", "segmenting", "joining", "reading", "measuring", "limits")
    vars(plan).update({name: Watched(getattr(plan, name)) for name in parts})
    assert list(count_rows(decode(Batch.of_table(rows), plan), plan))
    assert {"bins", "weight", "timezone"} <= read
    reusing = {name for name in read & FIELDS.keys() if FIELDS[name].metadata["counts"] == REUSE}
    # Limits only refuse and `group` is for the second scan. The ledger lists a partition's hours and sums.
    accounted_for = {"group", "grain", "since", "until", "amount", "unit"}
    assert {name for name in reusing if not name.startswith("max_")} <= accounted_for


def test_counts_from_before_a_setting_existed_serve_its_default(warehouse):
    write_days(warehouse.input, days=1, rows=50)
    run = RunFolders(locate(str(warehouse.output), None), run_of(warehouse.run())["run_id"])
    ledger, (path,) = load_ledger(run, plan_of().settings), warehouse.output.glob("partitions/*/*")
    (entry,) = ledger.entries
    older = {name: value for name, value in entry.signature.values.items() if name != "timezone"}
    path.unlink()
    save_ledger(run, replace(ledger, entries=[replace(entry, signature=Signature(json.dumps(older)))]))
    assert files(warehouse.run()) == (0, 1)


@pytest.mark.parametrize(
    ("change", "hidden"),
    [
        ({"label": "flag"}, 'the label "label"'),
        ({"score": "other"}, '"score"'),
        ({"score": ["score", "other"]}, None),
    ],
)
def test_a_run_that_hides_another_labels_or_models_results_says_so(warehouse, change, hidden):
    write(warehouse.day(0) / "f.parquet", predictions(50).append_column("flag", [[0, 1] * 25]))
    first = run_of(warehouse.run())["run_id"]
    warnings = run_of(warehouse.run(**change))["warnings"]
    assert [f"hides the results for {hidden} (run {first})" in text for text in warnings] == [True] * bool(
        hidden
    )


def test_monitor_sends_damaged_counts_back_to_evaluate(engine, warehouse):
    write_days(warehouse.input, days=2, rows=50)
    warehouse.run(engine="local")
    for path in warehouse.output.glob("counts/*/*.parquet"):
        path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(bm.OutputError, match=r"damaged.*Run `evaluate` again"):
        bm.monitor(warehouse.output)
    warehouse.run(engine="local")
    assert len(bm.monitor(warehouse.output).to_arrow("drift"))
