"""What `diagnose` finds, and that its figures are those of the rows that its conditions select."""

from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit, logit
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

import binmetrics_spark as bm
from binmetrics_spark.cli import main
from binmetrics_spark.diagnosis.observations import Condition
from binmetrics_spark.diagnosis.search import shortlist
from binmetrics_spark.sources.source import FrameSource
from tests.diagnosis.planted import FAULTS, FEATURES, advertisers, calibrated, planted, spots_of
from tests.support.files import PUBLIC_DATA, assert_same_tables, needs_public_data, row_of, write
from tests.support.jobs import in_tasks

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LOG = calibrated(100_000, 0, level=-2)
SOME = ["country", "channel", "device", "amount"]
PAIR = (LOG.columns["channel"] == 1) & (LOG.columns["amount"] >= 50)
FAULTY, CONDITION = planted(LOG, PAIR, "too high", 3).table, "channel = 'direct' AND amount >= 50"


def found(source, **settings):
    return [(spot["condition"], spot["kind"]) for spot in spots_of(source, **{"feature": SOME} | settings)]


def with_columns(table, **columns):
    return pa.table({name: table[name] for name in table.column_names} | columns)


def simple(is_faulty, ratio=3.0):
    random = np.random.default_rng(1)
    logits = random.normal(-1.5, 1, len(is_faulty))
    label = random.random(len(logits)) < expit(logits)
    return {"label": label, "score": expit(logits + np.log(ratio) * is_faulty)}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_pair_is_reported_once_and_named(fault):
    assert found(planted(LOG, PAIR, fault, 3).table) == [(CONDITION, fault)]


def test_scores_that_differ_too_little_are_not_called_badly_ordered():
    logits = np.where(PAIR, (LOG.logits + 1) / 3 - 1, LOG.logits)
    assert found(with_columns(LOG.table, score=expit(logits))) == [(CONDITION, "too flat")]


def test_hard_slices_and_those_with_many_positives_are_not_broken():
    assert found(LOG.table, feature=FEATURES) == []


def test_the_figures_are_scikit_learns():
    (spot,) = spots_of(FAULTY, feature=SOME, threshold=0.3)
    label, score = FAULTY["label"].to_numpy(), FAULTY["score"].to_numpy()
    assert (spot["rank"], spot["rows"], spot["positives"]) == (1, PAIR.sum(), label[PAIR].sum())
    for prefix, y, p in (("", label[PAIR], score[PAIR]), ("rest_", label[~PAIR], score[~PAIR])):
        expected = {
            "positive_rate": y.mean(),
            "calibration_ratio": p.sum() / y.sum(),
            "log_loss": sk.log_loss(y, p),
            "precision": sk.precision_score(y, p >= 0.3),
            "recall": sk.recall_score(y, p >= 0.3),
        }
        assert {name: spot[prefix + name] for name in expected} == pytest.approx(expected)
        assert spot[f"{prefix}roc_auc"] == pytest.approx(sk.roc_auc_score(y, p), abs=1e-4)
    y, logits = label[PAIR], logit(score[PAIR])[:, None]
    refitted = LogisticRegression(C=1e9).fit(logits, y).predict_proba(logits)[:, 1]
    saved = len(y) * (sk.log_loss(y, score[PAIR]) - sk.log_loss(y, refitted))
    assert spot["excess_loss"] == pytest.approx(saved, rel=0.01)
    assert f"they predict {score[PAIR].sum():,.0f} positives, and there were {y.sum():,}." in spot["message"]


def test_order_and_partitions_play_no_part(tmp_path):
    shuffled = FAULTY.take(np.random.default_rng(0).permutation(len(FAULTY)))
    for index in range(5):
        write(tmp_path / f"part={index}/f.parquet", shuffled.slice(index * 20_000, 20_000))
    with in_tasks(3):
        split = bm.diagnose(tmp_path, feature=SOME, engine="local")
    assert_same_tables(split, bm.diagnose(FAULTY, feature=SOME, engine="local"), ["weak_spots"])


def test_spark_finds_the_same(spark, tmp_path):
    path = write(tmp_path / "in/f.parquet", FAULTY)
    local = bm.diagnose(path, feature=SOME, engine="local")
    on_spark = bm.diagnose(spark.read.parquet(str(path)), feature=SOME, output=tmp_path / "out")
    assert_same_tables(on_spark, local, ["weak_spots"])
    (spot,) = on_spark.weak_spots.collect()
    assert spark.read.parquet(str(path)).where(spot.condition).count() == spot.rows == PAIR.sum()


_THIRD = np.arange(9000) % 3
_RISING = np.random.default_rng(2).permutation(9000)
COLUMNS = {
    "quotes": ("shop", pa.array(['it\'s \\ "a"\n%', "b", ""]).take(_THIRD)),
    "empty text": ("shop", pa.array(["", "b", None]).take(_THIRD)),
    "null": ("select", pa.array([None, "b", "c"]).take(_THIRD)),
    "nan": ("a `b`.c", pa.array([np.nan, 1, 2]).take(_THIRD)),
    "boolean": ("true", pa.array(_THIRD == 0)),
    "date": ("opened", pa.array([date(2026, 1, day) for day in (1, 2, 3)]).take(_THIRD)),
    "float32": ("rate", pa.array([0.1, 0.7, 0.3], pa.float32()).take(_THIRD)),
    "decimal": ("price", pa.array(["0.10", "2.50", "3.00"]).cast(pa.decimal128(5, 2)).take(_THIRD)),
    "huge": ("shop", pa.array([2**62 + 1, 2**62, 5]).take(_THIRD)),
    "infinite": ("ratio", pa.array([np.inf, 1, -np.inf]).take(_THIRD)),
    "negative": ("change", pa.array(np.where(_THIRD == 0, -2e-7, 0) - _RISING * 1e-11)),
    "dictionary": ("shop", pa.array(["a", "b", "c"]).take(_THIRD).dictionary_encode()),
}


@pytest.mark.parametrize(("name", "column"), COLUMNS.values(), ids=COLUMNS)
def test_where_takes_the_condition_and_selects_the_same_rows(name, column):
    table = pa.table(simple(_THIRD == 0) | {name: column})
    (spot,) = spots_of(table, feature=name)
    balance = row_of(bm.evaluate(table, where=spot["condition"], engine="local"), "class_balance")
    assert (balance["rows"], balance["positives"]) == (spot["rows"], spot["positives"])
    assert spot["rows"] == pytest.approx(3000, rel=0.1 if name == "change" else 0)


def test_a_folder_is_a_feature_and_so_is_a_column_whose_type_changed(tmp_path):
    rows = pa.table(simple(_THIRD == 0) | {"shop": _THIRD + 7})
    write(tmp_path / "zone=a/f.parquet", rows[:6000])
    write(tmp_path / "zone=b/f.parquet", with_columns(rows, shop=rows["shop"].cast(pa.string()))[6000:])
    write(tmp_path / "zone=c/f.parquet", pa.table(simple(np.ones(1500), 0.2)))
    spots = spots_of(tmp_path, feature="zone,shop")
    assert [(spot["condition"], spot["rows"]) for spot in spots] in (
        [("shop = '7'", 3000), (other, 1500)] for other in ("zone = 'c'", "shop IS NULL")
    )


@pytest.mark.parametrize("stuck_at", [0.0, 0.6, 0.61, 1.0])
def test_a_stuck_score_is_found_although_its_rows_are_all_equal(stuck_at):
    score = np.where(LOG.columns["country"] == 4, stuck_at, LOG.columns["score"])
    kind = "too high" if stuck_at else "too low"
    assert found(with_columns(LOG.table, score=score), feature="country") == [("country = 'c4'", kind)]


def test_the_broken_majority_is_blamed_and_not_the_rest():
    assert found(planted(LOG, LOG.columns["amount"] >= 20, "too high", 8).table) == [
        ("amount >= 20", "too high")
    ]


@pytest.mark.parametrize("overall", [1.35, 20])
def test_an_error_in_all_rows_is_one_spot_and_hides_no_other(overall):
    shifted = LOG._replace(logits=LOG.logits + np.log(overall))
    assert found(planted(shifted, PAIR, "too high", 1).table) == [("TRUE", "too high")]
    table = planted(shifted, PAIR, "badly ordered").table
    assert sorted(found(table)) == [
        (f"NOT coalesce({CONDITION}, FALSE)", "too high"),
        (CONDITION, "badly ordered"),
    ]


def test_scores_that_are_too_sure_everywhere_have_no_other_spot():
    for seed in range(3):
        log = calibrated(50_000, seed, level=-2)
        table = with_columns(log.table, score=expit(2 * log.logits))
        assert [condition for condition, _ in found(table, feature=["device", "distance"])] == ["TRUE"]


@pytest.mark.parametrize(
    ("ratios", "said"),
    [
        ((1, 2.5, 2.5), ["too high overall, except where plan = 'free': they"]),
        (
            (3, 0.5, 0.5),
            ["too high where plan = 'free': they", "too low outside the other weak spots: they"],
        ),
        ((3, 3, 3), ["too high overall: they"]),
    ],
)
def test_the_remainder_says_which_rows_it_is(ratios, said):
    table = with_columns(LOG.table, score=expit(LOG.logits + np.log(ratios)[LOG.columns["plan"]]))
    for spot, words in zip(spots_of(table, feature="plan"), said, strict=True):
        assert words in spot["message"]
        assert (spot["calibration_ratio"] > 1) == (spot["kind"] == "too high")
        selected = bm.evaluate(table, where=spot["condition"], engine="local")
        assert row_of(selected, "class_balance")["rows"] == spot["rows"]


def test_a_forest_is_warned_of_and_no_rows_serve_two_spots(caplog):
    votes = np.random.default_rng(0).binomial(20, LOG.columns["score"]) / 20
    table = with_columns(LOG.table, score=votes)
    spots = spots_of(table, feature=["device", "distance", "amount", "country"], max_spots=60)
    assert "a score of exactly 0" in caplog.text
    logits = logit(np.clip(votes, 2.0**-52, 1 - 2.0**-52))
    loss = np.logaddexp(0, np.where(LOG.columns["label"], -logits, logits)).sum()
    losses = [round(spot["excess_loss"], 3) for spot in spots]
    assert len({*losses}) == len(losses) > 0
    assert sum(losses) < loss


def test_labels_that_are_only_partly_in_are_warned_of(caplog):
    day = np.arange(len(PAIR)) % 2
    label = pa.array(LOG.columns["label"], mask=(day == 1) & (LOG.columns["label"] == 0))
    assert found(with_columns(LOG.table, label=label, day=day), feature="plan", period="day")
    assert "% of the rows of 1 have no label yet" in caplog.text


def test_faults_are_ranked_by_harm_and_the_list_is_cut(caplog):
    country = LOG.columns["country"]
    ratios = np.array([1, 3, 1, 1, 1 / 6, 1, 2, 12, 1, 1 / 2.5, 4.5, 1])
    table = with_columns(LOG.table, score=expit(LOG.logits + np.log(ratios)[country]))
    spots = spots_of(table, feature=SOME)
    assert [spot["condition"] for spot in spots] == [f"country = 'c{at}'" for at in (7, 4, 10, 1, 9, 6)]
    assert [spot["rows"] for spot in spots] == [(country == at).sum() for at in (7, 4, 10, 1, 9, 6)]
    assert len(found(table, max_spots=2)) == 2
    assert "has 4 more weak spots" in caplog.text


def test_a_small_error_is_left_alone_however_certain():
    columns = simple(np.arange(3000) % 2, 1) | {"shop": np.arange(3000) % 2}
    chance, label = np.tile(columns["score"], 2), np.repeat([0, 1], 3000)
    score = expit(logit(chance) + np.log(1.05) * np.tile(columns["shop"], 2))
    rows = {"label": label, "score": score, "shop": np.tile(columns["shop"], 2)}
    table = pa.table(rows | {"n": 1e5 * np.where(label, chance, 1 - chance)})
    settings = {"feature": "shop", "weight": "n", "weight_kind": "frequency"}
    assert found(table, **settings) == []
    assert found(table, min_odds_ratio=1.02, **settings) == [("shop = 1", "too high")]


@pytest.mark.parametrize("as_text", [True, False])
def test_three_advertisers_of_2000_come_first(as_text):
    table, faulty = advertisers(500_000, 1, as_text, ratio=3)
    assert {condition for condition, _ in found(table, feature="advertiser")} == {
        f"advertiser = {name!r}" for name in faulty
    }


def test_down_sampled_negatives_and_training_are_allowed_for():
    is_kept = (LOG.columns["label"] == 1) | (np.arange(len(PAIR)) % 4 == 1)
    assert found(LOG.table.filter(is_kept), negatives_kept=0.25) == []
    assert found(FAULTY.filter(is_kept), negatives_kept=0.25) == [(CONDITION, "too high")]
    trained = with_columns(FAULTY, score=expit(logit(FAULTY["score"].to_numpy()) + np.log(4)))
    assert found(trained, negatives_kept_in_training=0.25) == [(CONDITION, "too high")]


def test_each_model_is_searched_on_its_own_rows():
    is_new = np.arange(len(PAIR)) % 2 == 0
    shadow = with_columns(LOG.table, new=pa.array(FAULTY["score"].to_numpy(), mask=~is_new))
    score, version = np.where(is_new, FAULTY["score"], LOG.columns["score"]), np.where(is_new, "new", "old")
    for table, settings in (
        (shadow, {"score": ["score", "new"], "baseline": "score"}),
        (with_columns(LOG.table, score=score, version=version), {"model_column": "version"}),
    ):
        (spot,) = spots_of(table, feature=SOME, **settings)
        assert (spot["model"], spot["condition"], spot["rows"]) == ("new", CONDITION, (PAIR & is_new).sum())


@pytest.mark.parametrize("probe_megabytes", [100, 0])
def test_labels_apart_a_range_and_a_filter_equal_the_prepared_rows(probe_megabytes):
    ids = np.arange(len(PAIR))
    log = with_columns(FAULTY, id=ids, day=np.datetime64("2026-01-01") + ids % 5)
    settings = {"period": "day", "since": "2026-01-02", "where": "age >= 20", "id": "id", "engine": "local"}
    labels = log.select(["id", "label"])
    joined = bm.diagnose(
        log.drop_columns("label"), labels=labels, feature=SOME, probe_megabytes=probe_megabytes, **settings
    )
    prepared = bm.diagnose(
        FAULTY.filter((ids % 5 > 0) & (LOG.columns["age"] >= 20)), feature=SOME, engine="local"
    )
    assert len(prepared.to_arrow("weak_spots")) == 1
    assert_same_tables(joined, prepared, ["weak_spots"])


def test_the_number_of_scans_does_not_depend_on_the_features(monkeypatch):
    scans, batches = [], FrameSource.batches
    monkeypatch.setattr(FrameSource, "batches", lambda *given: scans.append(1) or batches(*given))
    for features in (["channel"], FEATURES):
        scans.clear()
        assert found(FAULTY, feature=features)
        assert len(scans) == 5


_IDS = np.arange(30_000)


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"x": _IDS.astype(str)}, {}, '"x" looks like an id: it has more than 10,000 values'),
        ({"x": (_IDS % 20).astype(str)}, {"max_feature_values": 19}, "raise `max_feature_values`"),
        ({"x": _IDS + 7}, {}, '"x" looks like an id: most rows have a value of their own'),
        ({"x": _IDS * 1.0}, {"where": "x < 2000"}, '"x" looks like an id'),
        ({"user_id": _IDS // 2}, {"feature": "user_id"}, '"user_id" looks like an id'),
        ({"x": _IDS.astype("datetime64[s]")}, {}, "give a date or a number"),
        ({"x": [[1]] * len(_IDS)}, {}, "not single values"),
        ({"x": _IDS % 2}, {"feature": "y"}, 'no column "y"'),
        ({"x": _IDS % 2}, {"feature": []}, "say which columns"),
        ({"x": _IDS % 2}, {"feature": "label"}, "cannot be a `feature`"),
        ({"x": _IDS % 2}, {"feature": "x,score", "max_features": 1}, "raise `max_features`"),
        ({"x": _IDS % 2}, {"lower_is_positive": True}, "`lower_is_positive` rules out"),
        ({"x": _IDS % 2}, {"segment": "x"}, 'no setting "segment" of diagnose'),
        ({"x": _IDS % 2, "score": _IDS - 5.0}, {}, "needs probabilities.*from -5 to"),
        ({"x": _IDS % 2, "label": _IDS * 0}, {}, "both classes"),
        (
            {f"x{at}": _IDS % 64 for at in range(40)},
            {"feature": [f"x{at}" for at in range(40)]},
            "limit is 256",
        ),
    ],
)
def test_what_cannot_be_searched_is_refused_and_publishes_nothing(columns, settings, message, tmp_path):
    with pytest.raises(bm.BinmetricsError, match=message):
        spots_of(pa.table(simple(_IDS * 0) | columns), **{"feature": "x", "output": tmp_path} | settings)
    assert not list(tmp_path.rglob("*.parquet"))


def test_many_amounts_are_no_id_and_an_empty_feature_is_named(caplog):
    table = pa.table(simple(_IDS >= 24_000) | {"cents": _IDS * 5, "none": pa.nulls(len(_IDS), pa.float64())})
    assert found(table, feature=["cents", "none"]) == [("cents >= 120000", "too high")]
    assert '"none" is NULL in every row' in caplog.text


def test_the_command_prints_and_stores_its_spots(tmp_path, capsys):
    def run(table):
        path = write(tmp_path / "in/f.parquet", table)
        assert (
            main(["diagnose", "--input", str(path), "--output", str(tmp_path / "out"), "--feature", *SOME])
            == 0
        )
        return capsys.readouterr().out, bm.load(tmp_path / "out").to_arrow("weak_spots")[
            "condition"
        ].to_pylist()

    printed, stored = run(FAULTY)
    assert (f"spot: score: Scores are too high where {CONDITION}:" in printed, stored) == (True, [CONDITION])
    printed, stored = run(LOG.table)
    assert ("ok: No weak spot was confirmed in country, channel" in printed, stored) == (True, [])


@needs_public_data
def test_the_census_model_does_not_know_that_nobody_in_an_institution_is_employed():
    folder = PUBLIC_DATA / "census_log"
    settings = {
        "labels": folder / "labels",
        "id": "id",
        "label": "employed",
        "score": "predicted_probability",
    }
    spots = spots_of(folder / "predictions", feature=["RELP", "SEX"], **settings)
    (spot,) = [spot for spot in spots if spot["condition"] == "RELP = '16'"]
    assert (spot["kind"], spot["positives"]) == ("too high", 0)


def test_a_part_of_a_fault_that_the_search_took_first_gives_way_to_the_whole(monkeypatch):
    def part_first(found, tables):
        whole, *others = shortlist(found, tables)
        return [whole._replace(conditions=(*whole.conditions, Condition("plan", 0, 1))), whole, *others]

    monkeypatch.setattr("binmetrics_spark.pipeline.diagnose.shortlist", part_first)
    table = planted(LOG, LOG.columns["channel"] == 1, "too high").table
    assert found(table, feature=["channel", "plan"]) == [("channel = 'direct'", "too high")]
