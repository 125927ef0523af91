import pyarrow as pa
import pytest

import binmetrics_spark as bm
from tests.heads.logs import ADS, MODERATION, ads, posts
from tests.support.files import row_of, write

GOOD = {"label": ["a", "b", "c"], "score": [[0.8, 0.1, 0.1], [0.2, 0.5, 0.3], [0.1, 0.2, 0.7]]}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (
            {"score": [[0.8, 0.1, 0.1], [0.4, 0.6], None]},
            r'"score" of .*f.parquet has a vector of 2 elements, but `classes` names 3. '
            r"Its row has label = b, score = \[0.4, 0.6\]",
        ),
        (
            {"label": ["a", "bird", "c"]},
            r'value "bird", which is not in `classes` \(a, b, c\). Its row has label = bird, score = \[0.2,',
        ),
        ({"score": [[0.8, 0.1, 0.1], [], None]}, "a vector of 0 elements"),
        ({"label": [0.0, 1.0, 2.0]}, 'value "0", which is not in `classes`'),
        ({"label": [["a"], ["b", "x"], []]}, r"value \"x\", .* Its row has label = \['b', 'x'\]"),
        ({"label": [[1, 0, 0], [0, 1], [0, 0, 1]]}, r"a vector of 2 elements, .* label = \[0, 1\]"),
        ({"score": [0.1, 0.2, 0.3]}, "holds single values, and `score` has 1 column for 3 classes"),
        (
            {"score": [GOOD["score"][0], None, [0.1, None, 0.3]]},
            '2 invalid rows of 3 for "score": 2 rows with a NULL score',
        ),
    ],
)
def test_bad_rows_are_refused_with_an_example_and_nothing_is_written(columns, message, tmp_path):
    path = write(tmp_path / "f.parquet", pa.table(GOOD | columns))
    with pytest.raises(bm.InputError, match=message):
        bm.evaluate(path, classes=["a", "b", "c"], engine="local", output=tmp_path / "out")
    assert not list(tmp_path.glob("out/**/*.parquet"))


def test_a_label_outside_classes_may_be_skipped_and_is_one_warning():
    rows = pa.table(GOOD | {"label": ["a", "b", "x"]})
    result = bm.evaluate(rows, classes=["a", "b", "c"], max_invalid=0.5, engine="local")
    assert row_of(result, "class_balance", head="a")["invalid"] == 1
    assert sum("not in `classes`" in text for text in result.to_pandas("runs").warnings[0]) == 1


def test_lists_of_zeros_and_ones_are_ambiguous_for_the_classes_0_and_1():
    with pytest.raises(bm.InputError, match="may list the classes 0 and 1"):
        bm.evaluate(pa.table({"label": [[0, 1]], "score": [[0.2, 0.3]]}), classes=[0, 1], engine="local")


def test_lists_and_single_classes_do_not_mix(tmp_path):
    write(tmp_path / "a.parquet", pa.table(GOOD))
    write(tmp_path / "b.parquet", pa.table(GOOD | {"label": [["a"], ["b"], []]}))
    with pytest.raises(bm.InputError, match="lists in some files"):
        bm.evaluate(tmp_path, classes=["a", "b", "c"], engine="local")


def test_each_label_must_be_binary():
    with pytest.raises(bm.InputError, match='column "country" has values'):
        bm.evaluate(ads(50), label=["click", "country"], score=ADS["score"], engine="local")


@pytest.mark.parametrize(
    ("job", "settings", "message"),
    [
        (bm.evaluate, ADS | {"score": "p_click"}, r"2 labels \(click, conversion\) and 1 score"),
        (bm.evaluate, ADS | {"negatives_kept": 0.1}, "`negatives_kept` does not work with several labels"),
        (bm.evaluate, ADS | {"labels": ads(5), "id": "user"}, "`labels` does not work with several labels"),
        (bm.evaluate, ADS | {"threshold": "conversoin=0.1"}, 'Did you mean "conversion"'),
        (bm.evaluate, ADS | {"check": "roc_auc > 0.5 of clik"}, 'Did you mean "click"'),
        (bm.evaluate, MODERATION | {"positive": "spam"}, "`positive` does not work with `classes`"),
        (bm.evaluate, MODERATION | {"classes": "a,b"}, "at least two names"),
        (bm.evaluate, MODERATION | {"classes": ["a", "b", "a"]}, "each class once"),
        (bm.evaluate, MODERATION | {"classes": {"a", "b"}}, "cannot be a set"),
        (bm.evaluate, ADS | {"score": {*ADS["score"]}}, "`score` goes by position"),
        (
            bm.evaluate,
            MODERATION | {"classes": ["a", "b"], "score": {"p_a", "p_b"}},
            "`score` goes by position",
        ),
        (bm.evaluate, MODERATION | {"classes": ["a", "all"]}, 'no label or class can be called "all"'),
        (bm.evaluate, MODERATION | {"classes": range(1001)}, "raise `max_classes`"),
        (bm.evaluate, {"check": "macro_roc_auc > 0.5"}, "needs the setting `classes`"),
        (bm.compare, ADS, "`compare` takes one label or class at a time, and not several labels"),
        (
            bm.diagnose,
            MODERATION | {"feature": "country"},
            "`diagnose` takes one label or class at a time, and not `classes`",
        ),
    ],
)
def test_settings_are_refused_by_name(job, settings, message):
    with pytest.raises(bm.SettingsError, match=message):
        job(posts(5), engine="local", **settings)


def test_a_model_cannot_be_named_like_that_of_a_class():
    rows = pa.table(GOOD | {"version": ["v2", "v2", "a (v2)"]})
    with pytest.raises(bm.InputError, match="named like a class"):
        bm.evaluate(rows, classes=["a", "b", "c"], model_column="version", engine="local")
